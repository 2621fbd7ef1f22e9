"""What a drain by hand would do with each pod. The real rules run on a state of its own, and nothing is sent."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from drainlog.audit.plan import PodPlan, assume_groups_agree, look_again, pod_plans
from drainlog.audit.reports import Shown, moment
from drainlog.model import names
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.facts import Fact, NodeFact, PolicyFileFact
from drainlog.model.policy import Mode
from drainlog.model.units import Instant
from drainlog.rules.pods.fate import Fate
from drainlog.state.cluster import State
from drainlog.state.records import Node

_DISREGARDED = dict.fromkeys((names.IN_TURN, names.HOLD))  # a hold whose time is not up has been refused already


class NodePreview(Shown):
    node: str
    policy: str | None = None
    deadline: datetime | None = None
    refusal: str | None = None  # why its drain would not begin
    pods: list[PodPlan] = []
    outcome: str | None = None  # the command fills it in


def preview(
    state: State,
    now: Instant,
    facts: Sequence[Fact],
    policies: Sequence[PolicyFileFact],
    nodes: Sequence[NodeFact],
    request: Mapping[str, str | None],
) -> list[NodePreview]:
    """All the nodes are shown as if they went at once, since no pod is to land on another of them."""
    asked = [replace(node, annotations=_with(node.annotations, {**request, **_DISREGARDED})) for node in nodes]
    only = tuple(node.name for node in nodes)
    for known in map(state.nodes.get, only):
        if known:
            known.dismissed = None  # the command asks anew
    look_again(state, Mode.MANAGE, now, [*facts, *asked], policies, only)
    assume_groups_agree(state, now)
    found = [_of_node(state, state.nodes[name], now) for name in only]
    _note_forced_outages(state, {plan.pod: plan for each in found for plan in each.pods}, only)
    return found


def _note_forced_outages(state: State, plans: Mapping[str, PodPlan], nodes: Sequence[str]) -> None:
    """Marks the workloads whose Ready pods are all held on these nodes, until a deadline deletes them."""
    pods = (pod for name in nodes for pod in state.pods(name) if pod.comes_back and pod.subject() in plans)
    doomed = {pod.uid: pod for pod in pods if (plan := plans[pod.subject()]).delete_at and plan.fate is Fate.HELD}
    for pod in doomed.values():
        if pod.ready and state.index.workloads[pod.workload].alive.keys() <= doomed.keys():
            plans[pod.subject()].outage = pod.workload


def _with(annotations: Mapping[str, str], patch: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in {**annotations, **patch}.items() if value is not None}


def _of_node(state: State, node: Node, now: Instant) -> NodePreview:
    found = NodePreview(node.name, node.policy.name or None, pods=pod_plans(state, node, now, every=True))
    if node.drain and node.drain.own:
        found.deadline = moment(node.drain.deadline.at)
    elif node.drain:
        found.refusal = f"{node.drain.actor} is removing it"
    elif node.deferral and node.deferral.kind != "marks":  # those are about to come off
        entry = describe(blocker_of(node.deferral), node.name)
        found.refusal = entry.sentence + (entry.remedy and f". To go ahead, {entry.remedy}")
    return found
