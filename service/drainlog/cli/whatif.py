"""`drainlog whatif`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from drainlog.cli import options
from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, Format, From, Output, PolicyFiles, To
from drainlog.cli.output import emit_json, notice, print_table, progress_bar, say
from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.units import SECOND, Instant, format_instant, to_instant
from drainlog.model.wording import roughly

if TYPE_CHECKING:
    from drainlog.sim.whatif import Comparison
    from drainlog.sim.whatif.recorded import Recorded
    from drainlog.sim.whatif.tally import Figures

_ROWS: dict[str, Callable[["Figures"], str]] = {
    "Evictions": lambda figures: f"{figures.evictions:,}",
    "Forced deletions": lambda figures: f"{figures.forced_deletions:,}",
    "Node-hours": lambda figures: f"{figures.node_hours:,}",
    "Cost": lambda figures: "unknown" if figures.cost is None else f"{figures.cost:,}",
    "Longest drain": lambda figures: roughly(int(figures.longest_drain_seconds) * SECOND),
    "Time pending": lambda figures: roughly(int(figures.pending_pod_seconds) * SECOND),
    "No Ready pod": lambda figures: roughly(int(figures.zero_ready_seconds) * SECOND),
}


def whatif(
    policy: PolicyFiles = None,
    start: From = None,
    end: To = None,
    autoscale: Annotated[
        bool,
        Option(
            "--autoscale",
            envvar="DRAINLOG_AUTOSCALE",
            help="Add nodes for pending pods, though the log shows none added.",
        ),
    ] = False,
    output: Output = Format.TABLE,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: ClusterName = "default",
) -> None:
    """Run the recorded workload under another policy, beside what happened and the simulator's own error.

    Example: `drainlog whatif --policy new.yaml --from 7d`
    """
    from drainlog.manifests.policy import load_policies
    from drainlog.sim.whatif import compare, read_span

    if not policy:
        raise BadInput("whatif needs the policy to try. Give --policy FILE.")
    since, until = options.parse_span(start, end)
    given, notices = load_policies(policy)
    for text in notices:
        notice(text)

    async def read() -> tuple["Recorded", Instant]:
        async with options.log_reader(database_url, data_dir) as conn:
            with progress_bar("Reading the log") as advance:
                return await read_span(conn, cluster, since, until, options.now(), advance)

    recorded, last = run_tidily(read())
    with progress_bar("Simulating") as advance:
        comparison = compare(recorded, last, given, advance, autoscale)
    if output is Format.JSON:
        emit_json(comparison)
    else:
        _print(comparison)


def _print(comparison: "Comparison") -> None:
    start, end = to_instant(comparison.start), to_instant(comparison.end)
    say(f"{roughly(end - start)}, from {format_instant(start)} to {format_instant(end)}\n", "bold")
    columns = (comparison.happened, comparison.recorded_policy, comparison.new_policy)
    print_table(
        ("", "HAPPENED", "SIMULATED, RECORDED POLICY", "SIMULATED, NEW POLICY"),
        [(title, *map(cell, columns)) for title, cell in _ROWS.items()],
    )
    say("\nThe first two columns differ by the simulator's error, and the last two by the policy.")
    say("\nWhat this cannot know", "bold")
    for text in comparison.cannot_know:
        say(f"  - {text}")
