"""What `drainlog drain` checks and shows before it touches a node."""

from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from drainlog.audit.plan import PodPlan
from drainlog.audit.preview import NodePreview, preview
from drainlog.audit.reports import present
from drainlog.cli.acting import watching
from drainlog.cli.choosing import check_not_held
from drainlog.cli.obstacles import Obstacles
from drainlog.cli.options import Log, now
from drainlog.cli.output import emit_json, notice
from drainlog.cli.plan import pod_text
from drainlog.cli.present import given_policies
from drainlog.errors import BadInput
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.losses import losses_on
from drainlog.kube.reads import read_cluster
from drainlog.model.decisions import Mark
from drainlog.model.facts import NodeFact
from drainlog.model.marks import marks_on
from drainlog.model.policy import Mode
from drainlog.model.units import format_instant
from drainlog.model.wording import count, some, time_left
from drainlog.state.cluster import State
from drainlog.store.states import load_state


async def check_drainable(api: Api, nodes: list[NodeFact], force: bool, delete_data: bool) -> str | None:
    """Refuses a node on hold, and what kubectl would on one that is not closed. Returns the annotation for --force."""
    for node in nodes:
        check_not_held(node)
    with api.explained():
        try:
            found = {node.name: [loss async for loss in losses_on(api, node.name)] for node in nodes}
        except Rejected as error:
            if not error.status.denied_by_rbac or force or not delete_data:
                raise
            return None  # a pod with no owner is then awaited
    losses = [loss for node in nodes if Mark.TAINT not in marks_on(node) for loss in found[node.name]]
    refusals = []
    if not force and (pods := [loss.pod.subject() for loss in losses if loss.ownerless]):
        refusals.append(f"no owner would bring back {some(pods)} (--force evicts such pods)")
    if not delete_data and (pods := [loss.pod.subject() for loss in losses if loss.volumes]):
        refusals.append(f"what is in an emptyDir would be lost with {some(pods)} (--delete-emptydir-data allows that)")
    if refusals:
        raise BadInput(f"no node was touched: {', and '.join(refusals)}.")
    made = [loss.pod.created for each in found.values() for loss in each if loss.ownerless or loss.pod.unproven]
    return format_instant(max(made)) if force and made else None


async def read_preview(
    api: Api,
    log: Log,
    nodes: list[NodeFact],
    request: Mapping[str, str | None],
    files: list[Path] | None,
    required: bool,
) -> list[NodePreview]:
    """Goes by the log of a `serve` that acts, which knows its policy files, or else by the cluster."""
    policies = given_policies(files)
    try:
        report = await Obstacles(api).report()
        if report and (state := await _recorded(api, log)):
            return preview(state, max(now(), state.stored.now), (), (), nodes, request)
        found = preview(State(), now(), await read_cluster(api), policies, nodes, request)
    except BadInput as error:
        if required:
            raise
        notice(f"What will happen to each pod cannot be shown: {error}")
        return []
    governing = {each.name for node in nodes for each in report.policies_of(node.labels)} if report else set()
    if unknown := sorted(governing - {"", *(each.policy for each in found)}):
        notice(f"The leader also follows the policy {some(unknown)} from a file. To see its effect, give --policy.")
    return found


async def _recorded(api: Api, log: Log) -> State | None:
    async with watching(api, log) as found:
        if conn := found.obstacles.log:
            head, _, live = await present(conn, found.obstacles.cluster, now())
            if live and head.mode is not Mode.OBSERVE:
                return await load_state(conn, found.obstacles.cluster, head.position)
    return None


def print_preview(previews: list[NodePreview], tell: Callable[[str], None]) -> None:
    at = now()
    for each in previews:
        policy = f", under the policy {each.policy}" if each.policy else ""
        deadline = f". Deadline: {time_left(each.deadline, '', at)}" if each.deadline else ""
        deadline += ", if its turn came now" if each.deadline and len(previews) > 1 else ""
        tell(f"{each.node} has {count(len(each.pods), 'pod')}{policy}{deadline}.")
        for pod in each.pods:
            tell(f"  {pod_text(_in_full(pod), at)}")
    if down := sorted({pod.outage for each in previews for pod in each.pods if pod.outage}):
        tell(f"An outage cannot be avoided for {', '.join(down)}.")


def _in_full(pod: PodPlan) -> PodPlan:
    return pod if pod.note else replace(pod, note="it is evicted")


def emit_outcomes(previews: list[NodePreview], outcomes: Mapping[str, str], dry_run: bool) -> None:
    known = {each.node: each for each in previews}
    nodes = [replace(known.get(name) or NodePreview(name), outcome=outcome) for name, outcome in outcomes.items()]
    emit_json({"dryRun": dry_run, "nodes": nodes})
