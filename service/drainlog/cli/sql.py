"""`drainlog sql`."""

import csv
import io
import re
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from drainlog.cli.options import OUTPUT, DatabaseUrl, DataDir, Log, setting
from drainlog.cli.output import emit_json, encode_json, notice, print_table
from drainlog.cli.signals import run_with
from drainlog.errors import BadInput
from drainlog.model.units import Duration, format_duration, parse_duration
from drainlog.model.wording import count, printable

if TYPE_CHECKING:
    from drainlog.store.adhoc import Result

TABLE_ROWS = 1000
FILE_ROWS = 100_000
_CLUSTER_HELP = "The value of current_setting('drainlog.cluster'). A query sees every cluster."

# A spreadsheet set for another language splits at semicolons, so a formula could begin after one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def sql(
    query: Annotated[str, Argument(help="One SELECT over the schema drainlog. - is stdin.")],
    output: Annotated[Format, OUTPUT] = Format.TABLE,
    timeout: Annotated[str, setting("--timeout", "How long the query may take.")] = "30s",
    limit: Annotated[
        int | None, setting("--limit", "The most rows.", show_default=f"{TABLE_ROWS} as a table, or {FILE_ROWS}")
    ] = None,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: Annotated[str, setting("--cluster", _CLUSTER_HELP, panel="The log")] = "default",
) -> None:
    """Run a read-only query on the log and its tables.

    Example: `drainlog sql "SELECT * FROM workload_churn ORDER BY disrupted DESC" -o csv`
    """
    from drainlog.store import adhoc

    allowed = _timeout(timeout, adhoc.MAX_TIMEOUT)
    most = limit if limit is not None else TABLE_ROWS if output is Format.TABLE else FILE_ROWS
    if not 1 <= most <= adhoc.MAX_ROWS:
        raise BadInput(f"--limit {most} is not from 1 to {adhoc.MAX_ROWS}.")
    text = _from_stdin(adhoc.MAX_QUERY_CHARS) if query == "-" else query
    adhoc.check_query(text)
    result = run_with(
        Log(database_url, data_dir).database(), lambda url: adhoc.run_query(url, text, cluster, allowed, most)
    )
    if output is Format.JSON:
        names = _distinct(result.columns)
        emit_json([dict(zip(names, row, strict=True)) for row in result.rows])
    elif output is Format.CSV:
        _print_csv(result)
    else:
        print_table(result.columns, ([None if cell is None else _text(cell) for cell in row] for row in result.rows))
    if result.cut_short:
        notice(f"There is more than these {count(most, 'row')}. Raise --limit.")


def _timeout(text: str, most: Duration) -> Duration:
    try:
        timeout = parse_duration(text)
    except ValueError:
        timeout = None
    if not timeout or timeout > most:
        raise BadInput(f"--timeout {text[:80]!r} is not a duration up to {format_duration(most)}. Write it like 30s.")
    return timeout


def _from_stdin(most_chars: int) -> str:
    most_bytes = 4 * (most_chars + 2)
    data = sys.stdin.buffer.read(most_bytes)
    try:
        return data.decode("utf-8-sig", "replace" if len(data) == most_bytes else "strict")
    except UnicodeDecodeError:
        raise BadInput("the query on stdin is not UTF-8.") from None


def _distinct(columns: list[str]) -> list[str]:
    """An object has one value for each name, so a second `node` becomes `node_2`."""
    names: list[str] = []
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


def _text(value: object) -> str:
    return value if isinstance(value, str) else encode_json(value).decode()


def _cell(value: object) -> str:
    if isinstance(value, str | list | dict):
        return _FORMULA.sub(r"\1'", printable(_text(value)))
    return "" if value is None else _text(value)


def _print_csv(result: "Result") -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, result.columns))
    writer.writerows(map(_cell, row) for row in result.rows)
    sys.stdout.buffer.write(text.getvalue().encode())  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()
