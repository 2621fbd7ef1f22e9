"""The cluster as it is now, from a dump, the log or its API server, for the commands that take any of them."""

from pathlib import Path
from typing import TYPE_CHECKING

from drainlog.cli import options
from drainlog.cli.options import Kube, Log
from drainlog.cli.output import notice
from drainlog.cli.signals import run_tidily, run_with
from drainlog.errors import DrainlogError
from drainlog.model.facts import DeploymentFact, Fact, PodFact, PolicyFileFact
from drainlog.model.policy import Mode
from drainlog.model.units import Instant, format_instant
from drainlog.state.cluster import State

if TYPE_CHECKING:
    from drainlog.manifests.chart import Chart
    from drainlog.store.database import Connection


def given_policies(files: list[Path] | None) -> list[PolicyFileFact]:
    """Loads the policies of --policy, and says what was passed over."""
    from drainlog.manifests.policy import load_policies

    policies, notices = load_policies(files or ())
    for text in notices:
        notice(text)
    return policies


def present_state(
    dump: list[Path] | None,
    policy_files: list[Path] | None,
    mode: Mode,
    log: Log,
    keep_namespaces: list[str] | None = None,
    nodes_only: bool = False,
    chart: "Chart | None" = None,
    steering: bool = False,
) -> tuple[State, Instant, str]:
    """Loads the cluster from a dump, the log or else its API server, and runs the rules in that mode on it.

    Returns the state, its time, and why the recorded drainlog starts no drains, if so. With `nodes_only`, nothing is
    said about missing pods or Deployments. With a `chart`, the files are read as lint reads them.
    """
    from drainlog.audit.plan import look_again
    from drainlog.manifests.files import iter_documents
    from drainlog.sim.dump import DUMP_COMMAND, read_dump

    policies, keeping = given_policies(policy_files), options.parse_namespaces(keep_namespaces)
    state, now, idle = State(), options.now(), ""
    if dump:
        documents = (document for path in dump for document in iter_documents(path))
        facts = read_dump(documents, now, notice, nodes_only, chart, policies)
    elif recorded := log.has_database and run_with(log.reader(), lambda conn: _from_log(conn, log)):
        (state, now, idle), facts = recorded, []
    else:
        facts = run_tidily(_from_cluster(log.kube))
    state.stored.leader.keep_namespaces = tuple(sorted(keeping.union(state.stored.leader.keep_namespaces)))
    state.stored.leader.steering |= steering
    look_again(state, mode, now, facts, policies)
    deployed = (pod.workload.startswith("deployment/") for pod in state.of(PodFact).values())
    if not nodes_only and not state.of(DeploymentFact) and any(deployed):
        remake = f" Make it with: {DUMP_COMMAND}" if dump else ""
        notice(f"the {'dump' if dump else 'log'} has no Deployments, so no pod can be surged.{remake}")
    return state, now, idle


async def _from_cluster(kube: Kube) -> list[Fact]:
    from drainlog.kube.reads import read_cluster

    try:
        async with kube.connect(read_only=True) as api:
            return await read_cluster(api)
    except DrainlogError as error:
        error.add_note("With no log, this reads the cluster. To read something else, give -f or --database-url.")
        raise


async def _from_log(conn: "Connection", log: Log) -> tuple[State, Instant, str] | None:
    """Gives None if the embedded Postgres has no record that `serve` has made of the cluster."""
    from drainlog.audit.reports import present
    from drainlog.store.log import UnknownCluster
    from drainlog.store.states import load_state

    asked_for = log.database_url or log.named
    try:
        head, now, live = await present(conn, log.cluster, options.now())
    except UnknownCluster:
        if asked_for:
            raise
        return None
    state = await load_state(conn, log.cluster, head.position)
    if state.stored.leader.only and not asked_for:
        return None
    if not live:
        notice(f"drainlog is not recording this cluster, so this is as of {format_instant(now)}.")
    idle = "drainlog is not running" if head.mode and not live else ""
    if head.mode not in (None, Mode.MANAGE):
        idle = f"drainlog runs with --mode {str(head.mode).lower()}"
    return state, max(now, state.stored.now), idle
