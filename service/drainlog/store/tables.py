"""Writes and reads the projected tables. Rows travel as JSON, so a table takes one statement per batch."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from sqlalchemy import Column, ColumnElement, Table, literal_column, select

from drainlog.model.rows import Deletion, Row
from drainlog.model.storable import MAX_INDEXED_BYTES, indexable, to_json
from drainlog.model.units import MAX_INSTANT, MIN_INSTANT, MONEY
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.instants import as_instant, as_timestamp
from drainlog.store.selects import fetch

R = TypeVar("R", bound=Row)

ROW_CLASSES = {row_class.TABLE: row_class for row_class in Row.__subclasses__()}

MAX_JSON_CHARS = 16_000_000  # of one statement's rows. A jsonb value holds 256 MB

_MAX_BIGINT = 2**63 - 1
# These share an index with a name, and get the room that it leaves.
_MAX_BYTES = {"namespace": 300, "kind": 300, "key": 300}
_ESCAPE = re.compile(r"\\(?:u0000|.)")
# JSON has instants and prices as integers.
_FROM_INTEGER: dict[object, str] = {schema.INSTANT: as_timestamp("{}"), schema.PRICE: f"{{}}::numeric(30, 6) / {MONEY}"}


def plan_changes(changes: Iterable[Row | Deletion], into: str = "drainlog") -> list[tuple[str, str]]:
    """Statements that apply the last change to each key. Each takes the cluster and the JSON beside it."""
    tables: defaultdict[type[Row], list[Row | Deletion]] = defaultdict(list)
    for change in changes:
        tables[change.row if isinstance(change, Deletion) else type(change)].append(change)
    work: defaultdict[str, list[object]] = defaultdict(list)
    for row_class, of_table in tables.items():
        for row in _latest(row_class, of_table):
            if isinstance(row, Deletion):
                work[_delete(row_class, into)].append(dict(zip(row_class.KEY, row.key, strict=True)))
            else:
                work[_upsert(row_class, into)].append(row)
    return [(statement, text) for statement, values in work.items() for text in _in_pieces(values)]


async def write_rows(conn: Connection, cluster: str, changes: Iterable[Row | Deletion], into: str = "drainlog") -> None:
    for statement, values in plan_changes(changes, into):
        await conn.execute(statement, cluster, values)


def column_list(names: Iterable[str], prefix: str = "") -> str:
    """Lists `cluster` and these columns. Statements name theirs, since a later release may have added others."""
    return ", ".join(f'{prefix}"{name}"' for name in ("cluster", *names))


def select_json(table: str) -> str:
    """An SQL expression that gives a row of the table as the JSON of its class."""
    row_class = ROW_CLASSES[table]
    columns = _table(row_class).c
    fields = ", ".join(f"'{name}', {_loaded(columns[name])}" for name in row_class.__struct_fields__)
    return f"json_build_object({fields})::text"


async def read_rows(conn: Connection, cluster: str, row_class: type[R], **equal: str | int | None) -> list[R]:
    """The rows whose fields have the given values, in the order of their key."""
    table = _table(row_class)
    wanted = (_loaded(table.c[name]) == _fitted(row_class, name, value) for name, value in equal.items())
    rows = select(literal_column(select_json(row_class.TABLE), schema.TEXT)).where(table.c.cluster == cluster, *wanted)
    decode = msgspec.json.Decoder(row_class).decode
    found = await fetch(conn, rows)
    return sorted((decode(text) for (text,) in found), key=attrgetter(*row_class.KEY))


def _table(row_class: type[Row]) -> Table:
    return schema.metadata.tables[f"drainlog.{row_class.TABLE}"]


@cache
def _fitters(row_class: type[Row]) -> dict[str, Callable[[Any], Any]]:
    """For each column that cannot hold every value of its type, what gives the nearest one that it can."""
    table = _table(row_class)
    b_trees = [index for index in table.indexes if not index.dialect_options["postgresql"]["using"]]
    indexed = {*row_class.KEY, *(column.name for index in b_trees for column in index.columns)}
    fitters: dict[str, Callable[[Any], Any]] = {}
    for name in row_class.__struct_fields__:
        kind = table.c[name].type
        if kind is schema.INSTANT:
            fitters[name] = partial(_clamp, MIN_INSTANT, MAX_INSTANT)
        elif kind is schema.INT or kind is schema.PRICE:
            fitters[name] = partial(_clamp, -_MAX_BIGINT, _MAX_BIGINT)
        elif kind is schema.TEXT and name in indexed:
            fitters[name] = partial(indexable, max_bytes=_MAX_BYTES.get(name, MAX_INDEXED_BYTES))
    return fitters


def _clamp(low: int, high: int, value: int) -> int:
    return low if value < low else high if value > high else value


def _fitted(row_class: type[Row], name: str, value: Any) -> Any:
    fit = _fitters(row_class).get(name)
    return value if fit is None or value is None else fit(value)


def _latest(row_class: type[Row], changes: list[Row | Deletion]) -> Iterable[Row | Deletion]:
    """The last change to each key, as the table can hold it. The state shares the rows, so none is changed in place."""
    rows = [change for change in changes if not isinstance(change, Deletion)]
    unfit = [
        name
        for name, fit in _fitters(row_class).items()
        if any(value is not None and fit(value) != value for value in set(map(attrgetter(name), rows)))
    ]
    latest: dict[object, Row | Deletion] = {}
    key_of = attrgetter(*row_class.KEY)
    for change in changes:
        if isinstance(change, Deletion):
            key = tuple(map(partial(_fitted, row_class), row_class.KEY, change.key))
            latest[key if len(key) > 1 else key[0]] = Deletion(row_class, key)  # as attrgetter gives it
            continue
        if unfit:
            change = replace(change, **{name: _fitted(row_class, name, getattr(change, name)) for name in unfit})
        latest[key_of(change)] = change
    return latest.values()


def _in_pieces(values: list[object]) -> list[str]:
    text, half = _to_json(values), len(values) // 2
    return [text] if len(text) <= MAX_JSON_CHARS or not half else _in_pieces(values[:half]) + _in_pieces(values[half:])


def _to_json(values: list[object]) -> str:
    """Encodes rows as JSON. NUL becomes U+FFFD, since Postgres would refuse it and so the whole batch."""
    text = to_json(values).decode()
    if r"\u0000" not in text:
        return text
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[0] == r"\u0000" else escape[0], text)


def _loaded(column: Column[Any]) -> ColumnElement[Any]:
    if column.type is schema.INSTANT:
        return literal_column(as_instant(f'"{column.name}"'), schema.INT)
    if column.type is schema.PRICE:
        return literal_column(f'("{column.name}" * {MONEY})::bigint', schema.INT)
    return literal_column(f'"{column.name}"', column.type)


def _given(row_class: type[Row], names: Iterable[str]) -> str:
    """A query that gives the cluster in `$1`, and the named columns of the JSON rows in `$2`."""
    kinds = {f'"{name}"': _table(row_class).c[name].type for name in names}
    sent = ", ".join(f"{name} {schema.INT if kind in _FROM_INTEGER else kind}" for name, kind in kinds.items())
    values = ", ".join(_FROM_INTEGER.get(kind, "{}").format(name) for name, kind in kinds.items())
    return f"SELECT $1::text, {values} FROM jsonb_to_recordset($2) AS given({sent})"


@cache
def _upsert(row_class: type[Row], into: str) -> str:
    fields, key = row_class.__struct_fields__, row_class.KEY
    updates = ", ".join(f'"{name}" = excluded."{name}"' for name in fields if name not in key)
    insert = f"INSERT INTO {into}.{row_class.TABLE} ({column_list(fields)}) {_given(row_class, fields)}"
    return f"{insert} ON CONFLICT ({column_list(key)}) DO UPDATE SET {updates}"


@cache
def _delete(row_class: type[Row], into: str) -> str:
    key = row_class.KEY
    return f"DELETE FROM {into}.{row_class.TABLE} WHERE ({column_list(key)}) IN ({_given(row_class, key)})"
