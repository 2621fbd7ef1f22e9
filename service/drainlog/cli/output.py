"""Prints results. Text from the cluster is never markup, and never reaches the terminal as control codes."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from time import monotonic
from typing import TypeVar

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from drainlog.audit.timeline import Line
from drainlog.cli.options import Format
from drainlog.model.units import Instant, format_duration, format_second
from drainlog.model.wording import printable

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
_PIPED_WIDTH = 10_000  # in a pipe nothing is wrapped, so that grep sees whole rows
_GAP = "  "
_NARROWEST = 2  # of a column, since a wide character cannot be split
_ROWS_AT_A_TIME = 1000
_TONES = {"start": "bold", "end": "bold green", "blocked": "yellow", "forced": "red", "minor": "dim"}

console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
encode_json = msgspec.json.Encoder(decimal_format="number").encode


def emit_json(value: object) -> None:
    encoded = msgspec.json.format(encode_json(value))
    sys.stdout.flush()
    sys.stdout.buffer.write(encoded + b"\n")  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()


def emit(output: Format, report: T, print_text: Callable[[T], None]) -> None:
    """Prints a report in the format that was asked for."""
    (emit_json if output is Format.JSON else print_text)(report)


def say(text: str = "", style: str = "") -> None:
    """Prints one line. A newline in it is escaped, since it may have come from the cluster."""
    console.print(Text(printable(text), style), soft_wrap=True)


def say_lines(text: str, style: str = "") -> None:
    """Prints several lines, of drainlog's own words or of text that has been escaped already."""
    for line in text.split("\n"):
        say(line, style)


def notice(text: str) -> None:
    errors.print(printable(text))


def only_news(tell: Callable[[str], None]) -> Callable[[list[str]], None]:
    """Makes a function that tells those of some lines which it was not given the time before."""
    before: list[str] = []

    def tell_news(lines: list[str]) -> None:
        for line in lines:
            if line not in before:
                tell(line)
        before[:] = lines

    return tell_news


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], most: int | None = None) -> None:
    """Prints aligned columns. Rich's `Table` would take a millisecond for each row."""
    rows = iter(rows)
    head = [printable(heading) for heading in headings]
    body = [["-" if cell is None else printable(str(cell)) for cell in row] for row in islice(rows, most)]
    widths = _narrowed([max(map(_width, column)) for column in zip_longest(head, *body, fillvalue="")])
    console.print("".join(_lines(head, widths)), style="bold", end="", soft_wrap=True)
    for first in range(0, len(body), _ROWS_AT_A_TIME):
        text = "".join(line for row in body[first : first + _ROWS_AT_A_TIME] for line in _lines(row, widths))
        console.print(Segments([Segment(text)]), crop=False)
    if more := sum(1 for _ in rows):
        say(f"... and {more:,} more; --output json lists them all.")


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _narrowed(widths: list[int]) -> list[int]:
    """Narrows the widest columns until the table fits the console."""
    room = console.width - len(_GAP) * (len(widths) - 1)
    for done, column in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
        widths[column] = min(widths[column], max(_NARROWEST, room // (len(widths) - done)))
        room -= widths[column]
    return widths


def _lines(row: list[str], widths: list[int]) -> Iterator[str]:
    """Lays out one row, in which a cell that is wider than its column is wrapped."""
    cells = [
        [cell] if _width(cell) <= width else [line.plain for line in Text(cell).wrap(console, width, overflow="fold")]
        for cell, width in zip(row, widths, strict=False)
    ]
    for parts in zip_longest(*cells, fillvalue=""):
        padded = [part + " " * (width - _width(part)) for part, width in zip(parts, widths, strict=False)]
        yield _GAP.join(padded).rstrip(" ") + "\n"


def print_details(details: Sequence[tuple[str, str]]) -> None:
    """Prints labels in a column, with the text wrapped beside them on a terminal."""
    width = max((len(label) for label, _ in details), default=0)
    for label, text in details:
        lines = textwrap.wrap(printable(text), max(40, console.width - width - 4), break_on_hyphens=False) or [""]
        body = ("\n" + " " * (width + 4)).join(lines)
        console.print(Text.assemble((f"  {printable(label):<{width}}  ", "cyan"), body), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Shows a progress bar, moved by the function of (done, total) that it yields. Only for slow work on a terminal."""
    from rich.progress import Progress

    bar = Progress(console=console if console.is_terminal else errors, transient=True, redirect_stdout=False)
    task, show_at = bar.add_task(title), monotonic() + _PATIENCE_SECONDS

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if bar.console.is_terminal and monotonic() > show_at:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def print_timeline(lines: Iterable[Line], origin: Instant | None = None) -> None:
    """Prints each line with its time, counted from `origin` if there is one."""
    for at, node, text, tone in lines:
        stamp = format_second(at) if origin is None else format_duration(round(at - origin, -2))
        styled = Text.assemble((f"{stamp:>12}  ", "dim"), (f"{printable(node) or '-':<10}  ", "cyan"))
        console.print(styled.append(printable(text), _TONES.get(tone, "")), soft_wrap=True)
