"""Writes and reads the projected tables. Rows travel as JSON, so a table takes one statement per batch."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Column, ColumnElement, Table, func, literal_column, select
from sqlalchemy.dialects.postgresql import JSONB

from drainlog.model.rows import Deletion, Row
from drainlog.model.units import MONEY
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.instants import as_instant, as_timestamp
from drainlog.store.selects import fetch

R = TypeVar("R", bound=Row)

ROW_CLASSES = {row_class.TABLE: row_class for row_class in Row.__subclasses__()}

_ESCAPE = re.compile(r"\\(?:u0000|.)")


def plan_changes(changes: Iterable[Row | Deletion], into: str = "drainlog") -> list[tuple[str, str]]:
    """Statements that apply the last change to each key. Each takes the cluster and the JSON beside it."""
    latest: dict[tuple[type[Row], tuple[str | int, ...]], Row | None] = {}
    for change in changes:
        if isinstance(change, Deletion):
            latest[change.row, change.key] = None
        else:
            latest[type(change), tuple(getattr(change, name) for name in change.KEY)] = change
    work: defaultdict[str, list[object]] = defaultdict(list)
    for (row_class, key), row in latest.items():
        if row is None:
            work[_delete(row_class, into)].append(dict(zip(row_class.KEY, key, strict=True)))
        else:
            work[_upsert(row_class, into)].append(row)
    return [(statement, _to_json(values)) for statement, values in work.items()]


async def write_rows(conn: Connection, cluster: str, changes: Iterable[Row | Deletion], into: str = "drainlog") -> None:
    for statement, values in plan_changes(changes, into):
        await conn.execute(statement, cluster, values)


def select_json(table: str) -> str:
    """An SQL expression that gives a row of the table as the JSON of its class."""
    row_class = ROW_CLASSES[table]
    columns = _table(row_class).c
    fields = ", ".join(f"'{name}', {_loaded(columns[name])}" for name in row_class.__struct_fields__)
    return f"json_build_object({fields})::text"


async def read_rows(conn: Connection, cluster: str, row_class: type[R], **equal: str | int | None) -> list[R]:
    """The rows whose fields have the given values, in the order of their key."""
    table = _table(row_class)
    fields = {name: _loaded(table.c[name]) for name in row_class.__struct_fields__}
    rows = (
        select(*(field.label(name) for name, field in fields.items()))
        .where(table.c.cluster == cluster, *(fields[name] == value for name, value in equal.items()))
        .subquery()
    )
    decode = msgspec.json.Decoder(row_class).decode
    found = await fetch(conn, select(func.to_json(rows.table_valued())))
    return sorted((decode(text) for (text,) in found), key=attrgetter(*row_class.KEY))


def _table(row_class: type[Row]) -> Table:
    return schema.metadata.tables[f"drainlog.{row_class.TABLE}"]


def _to_json(values: list[object]) -> str:
    """Postgres text cannot hold NUL. It becomes U+FFFD, or its batch could never be committed."""
    text = msgspec.json.encode(values).decode()
    if r"\u0000" not in text:
        return text
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[0] == r"\u0000" else escape[0], text)


def _loaded(column: Column[Any]) -> ColumnElement[Any]:
    if column.type is schema.INSTANT:
        return literal_column(as_instant(f'"{column.name}"'), schema.INT)
    if column.type is schema.PRICE:
        return literal_column(f'("{column.name}" * {MONEY})::bigint', schema.INT)
    return literal_column(f'"{column.name}"', column.type)


def _stored(column: Column[Any]) -> str:
    given = f'given."{column.name}"'
    if column.type is schema.INSTANT:
        return as_timestamp(given)
    if column.type is schema.PRICE:
        return f"{given}::numeric(30, 6) / {MONEY}"
    return given


def _given(columns: list[Column[Any]]) -> str:
    def wire_type(column: Column[Any]) -> str:
        if column.type is schema.INSTANT or column.type is schema.PRICE:
            return "bigint"
        return "jsonb" if isinstance(column.type, JSONB) else str(column.type)

    fields = ", ".join(f'"{column.name}" {wire_type(column)}' for column in columns)
    return f"jsonb_to_recordset($2) AS given({fields})"


@cache
def _upsert(row_class: type[Row], into: str) -> str:
    table = _table(row_class)
    columns = [table.c[name] for name in row_class.__struct_fields__]
    names = ", ".join(f'"{column.name}"' for column in columns)
    key = ", ".join(f'"{name}"' for name in row_class.KEY)
    updates = ", ".join(f'"{c.name}" = excluded."{c.name}"' for c in columns if c.name not in row_class.KEY)
    return (
        f"INSERT INTO {into}.{table.name} (cluster, {names}) "
        f"SELECT $1::text, {', '.join(map(_stored, columns))} FROM {_given(columns)} "
        f"ON CONFLICT (cluster, {key}) DO UPDATE SET {updates}"
    )


@cache
def _delete(row_class: type[Row], into: str) -> str:
    table = _table(row_class)
    key = [table.c[name] for name in row_class.KEY]
    matches = " AND ".join(f'kept."{column.name}" = {_stored(column)}' for column in key)
    return f"DELETE FROM {into}.{table.name} kept USING {_given(key)} WHERE kept.cluster = $1 AND {matches}"
