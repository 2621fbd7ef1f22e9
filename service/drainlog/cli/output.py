"""Prints results. Text from the cluster is never markup, and never reaches the terminal as control codes."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from drainlog.audit.timeline import Line
from drainlog.cli.options import Format
from drainlog.model.units import Instant, format_duration, format_second
from drainlog.model.wording import printable

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
_PIPED_WIDTH = 10_000  # in a pipe nothing is wrapped, so that grep sees whole rows
_TONES = {"start": "bold", "end": "bold green", "blocked": "yellow", "forced": "red", "minor": "dim"}

console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def emit_json(value: object) -> None:
    encoded = msgspec.json.format(msgspec.json.Encoder(decimal_format="number").encode(value))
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
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows[:most]:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console.print(table)
    if most is not None and len(rows) > most:
        say(f"... and {len(rows) - most:,} more; --output json lists them all.")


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
