"""`drainlog simulate`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drainlog.audit.timeline import lines
from drainlog.cli.options import ClusterName, Format, ModeOption, Output, parse_length, setting
from drainlog.cli.output import emit, notice, print_timeline, say
from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import format_duration, format_instant, format_price
from drainlog.model.wording import some

if TYPE_CHECKING:
    from drainlog.sim.report import Summary
    from drainlog.sim.simulation import Simulation


def simulate(
    files: Annotated[
        list[Path],
        Argument(help="Manifests or a dump, policies, and at most one Scenario. - is stdin; example:NAME is built in."),
    ],
    mode: ModeOption = Mode.MANAGE,
    duration: Annotated[
        str | None, setting("--duration", "How long to run, instead of the scenario's: 2h, 7d.")
    ] = None,
    output: Output = Format.TABLE,
    # Not from the environment, where it names the database of a real cluster.
    database_url: Annotated[
        str | None, Option(metavar="URL", help="Record the run there, as an ordinary log.", rich_help_panel="The log")
    ] = None,
    cluster: ClusterName = "default",
) -> None:
    """Run a scenario in virtual time. It needs no cluster and no database.

    Example: `drainlog simulate example:pdb-blocks-termination`
    """
    from drainlog.manifests.files import iter_documents
    from drainlog.manifests.values import finite
    from drainlog.sim.report import report
    from drainlog.sim.script import play

    documents = (document for file in files for document in iter_documents(_resolve_example(file)))
    length = None if duration is None else parse_length("--duration", duration, finite)
    simulation = play(documents, mode, notice, length)
    if database_url:
        from drainlog.sim.recording import record

        asyncio.run(record(simulation.controller.log, database_url, cluster, simulation.world.clock.now))
        notice(f"recorded {simulation.controller.state.stored.position} events as cluster {cluster}.")
    emit(output, report(simulation), lambda found: _tell(simulation, found.summary))


def _resolve_example(file: Path) -> Path:
    """Finds the scenario that comes with the package, if `example:NAME` stands in place of a file."""
    if not str(file).startswith("example:") or file.exists():
        return file
    package = Path(__file__).parents[1]
    # The wheel holds a copy of the checkout's folder.
    folder = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"
    examples = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    name = str(file).removeprefix("example:").removesuffix(".yaml")
    if name not in examples:
        raise BadInput(f"there is no example {name!r}. Choose from {', '.join(sorted(examples))}.")
    return examples[name]


def _tell(simulation: "Simulation", summary: "Summary") -> None:
    world = simulation.world
    print_timeline(lines(simulation.entries), world.start)
    say()
    say(f"After {format_duration(world.clock.now - world.start)} from {format_instant(world.start)}", "bold")
    say(f"  Nodes     {summary.nodes_terminated} terminated, {summary.nodes_launched} launched")
    say(f"  Pods      {summary.evictions} evicted, {summary.forced_deletions} deleted by force")
    say(f"  Pending   {format_duration(world.meter.pending_time)}, summed over pods")
    if outages := world.outages.by_workload:
        where = some(sorted(outages, key=lambda workload: (-outages[workload], workload)))
        say(f"  Outages   {format_duration(sum(outages.values()))} with no Ready pod, summed over {where}")
    if world.owners.lost_jobs:
        say(f"  Jobs lost {some(list(world.owners.lost_jobs))}: more pods failed than backoffLimit allows")
    if world.meter.cost:
        unpriced = world.meter.unpriced_time
        rest = f", and an unknown amount for {format_duration(unpriced)} of nodes with no price" if unpriced else ""
        say(f"  Cost      {format_price(round(world.meter.cost, -4) or world.meter.cost)}{rest}")
    if draining := sorted(node.name for node in simulation.controller.state.index.draining.values()):
        say(f"  Draining  {', '.join(draining)}")
