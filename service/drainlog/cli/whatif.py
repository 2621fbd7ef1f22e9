"""`drainlog whatif`."""

from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

from msgspec import to_builtins

from drainlog.cli import options
from drainlog.cli.options import Format, From, Log, Output, PolicyFiles, To, setting
from drainlog.cli.output import emit, print_table, progress_bar, say
from drainlog.cli.present import given_policies
from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.units import SECOND, Instant, format_instant, to_instant
from drainlog.model.wording import roughly

if TYPE_CHECKING:
    from drainlog.sim.whatif import Comparison
    from drainlog.sim.whatif.recorded import Recorded


def _number(amount: Decimal) -> str:
    return f"{amount:,}"


def _time(seconds: Decimal) -> str:
    return roughly(int(seconds) * SECOND)


# The title, the name in JSON, and how a figure is written.
_ROWS: tuple[tuple[str, str, Callable[[Decimal], str]], ...] = (
    ("Evictions", "evictions", _number),
    ("Forced deletions", "forcedDeletions", _number),
    ("Node-hours", "nodeHours", _number),
    ("Cost", "cost", _number),
    ("Longest drain", "longestDrainSeconds", _time),
    ("Time pending", "pendingPodSeconds", _time),
    ("No Ready pod", "zeroReadySeconds", _time),
)


def whatif(
    log: Log,
    policy: PolicyFiles = None,
    start: From = None,
    end: To = None,
    autoscale: Annotated[
        bool, setting("--autoscale", "Add nodes for pending pods, though the log shows none added.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Run the recorded workload under another policy, beside what happened and the simulator's own error.

    Example: `drainlog whatif --policy new.yaml --from 7d`
    """
    from drainlog.sim.whatif import compare, read_span

    if not policy:
        raise BadInput("whatif needs the policy to try. Give --policy FILE.")
    since, until = options.parse_span(start, end)
    given = given_policies(policy)

    async def read() -> tuple["Recorded", Instant]:
        async with log.reader() as conn:
            with progress_bar("Reading the log") as advance:
                return await read_span(conn, log.cluster, since, until, options.now(), advance)

    recorded, last = run_tidily(read())
    with progress_bar("Simulating") as advance:
        comparison = compare(recorded, last, given, advance, autoscale)
    emit(output, comparison, _print)


def _print(comparison: "Comparison") -> None:
    start, end = to_instant(comparison.start), to_instant(comparison.end)
    say(f"{roughly(end - start)}, from {format_instant(start)} to {format_instant(end)}", "bold")
    say()
    print_table(
        ("", "HAPPENED", "SIMULATED, RECORDED POLICY", "SIMULATED, NEW POLICY", "CHANGE"),
        [(title, *_cells(comparison, name, written)) for title, name, written in _ROWS],
    )
    say()
    say("The first two columns differ by the simulator's error, and the next differs by the policy.")
    if any(change.withheld for change in comparison.changes.values()):
        say("A comparison is withheld where that error is larger than the difference.")
    say()
    say("What this cannot know", "bold")
    for text in comparison.cannot_know:
        say(f"  - {text}")


def _cells(comparison: "Comparison", name: str, written: Callable[[Decimal], str]) -> list[str]:
    columns = (comparison.happened, comparison.recorded_policy, comparison.new_policy)
    figures = (to_builtins(column)[name] for column in columns)
    cells = ["unknown" if figure is None else written(Decimal(figure)) for figure in figures]
    if (change := comparison.changes.get(name)) is None:
        return [*cells, "unknown"]
    if change.difference is None:
        return [*cells[:2], "withheld", f"within the error of {written(change.error)}"]
    text = f"{'+' if change.difference > 0 else '-'}{written(abs(change.difference))}" if change.difference else "none"
    return [*cells, f"{text}, give or take {written(change.error)}" if change.error else text]
