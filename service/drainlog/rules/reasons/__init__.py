"""Which reasons to drain apply to a node, before anything that may stop them is considered."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Evidence
from drainlog.model.facts import NodeFact, find_condition
from drainlog.model.policy import Reason
from drainlog.model.units import Duration, format_duration, format_instant, format_price, parse_duration
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


class Cause(NamedTuple):
    reason: Reason
    order: tuple[int, ...]  # among nodes with this reason, the least goes first
    evidence: Evidence


class Request(NamedTuple):
    """What the annotation `drainlog.dev/drain` asks for."""

    valid: bool
    replaces_period: bool = False
    period: Duration | None = None


def requested(node: NodeFact) -> Request | None:
    value = node.annotations.get(names.DRAIN, "").strip()
    if value.lower() in ("", "false"):
        return None
    if value.lower() == "true":
        return Request(valid=True)
    try:
        # A bare 0 is far more likely to mean "no" than "delete every pod this second".
        return Request(value != "0", replaces_period=True, period=parse_duration(value))
    except ValueError:
        return Request(valid=False)


def causes(state: State, node: Node, ctx: Context) -> list[Cause]:
    found = (_manual(node), _unhealthy(state, node, ctx), _expired(node, ctx), _drifted(state, node))
    return [cause for cause in (*found, _empty(state, node, ctx), _planned(state, node, ctx)) if cause]


def _manual(node: Node) -> Cause | None:
    if names.DRAIN not in node.fact.annotations or node.dismissed is not None or not requested(node.fact):
        return None
    return Cause(Reason.MANUAL, (), {"annotation": node.fact.annotations[names.DRAIN]})


def _unhealthy(state: State, node: Node, ctx: Context) -> Cause | None:
    for repair in node.policy.settings.repair:
        condition = find_condition(node.fact.conditions, repair.condition)
        if condition is None or condition.status != repair.status:
            continue
        since = node.fact.created if condition.since is None else condition.since
        if ctx.reached(max(since, state.breakers(node.policy.uid).repair_resumed) + repair.after):
            evidence: Evidence = {
                "condition": f"{repair.condition}={repair.status}",
                "since": format_instant(since),
                "after": format_duration(repair.after),
            }
            return Cause(Reason.UNHEALTHY, (since,), evidence)
    return None


def _expired(node: Node, ctx: Context) -> Cause | None:
    if (expires_at := node.expires_at) is None or not ctx.reached(expires_at):
        return None
    lifetime = format_duration(node.policy.settings.expire_after)
    return Cause(Reason.EXPIRED, (node.born,), {"created": format_instant(node.born), "expireAfter": lifetime})


def drift(node: Node) -> Evidence | None:
    """How the node differs from what it should be."""
    if desired := node.policy.settings.desired_node:
        for requirement in desired.selector:
            if not requirement.accepts(value := node.fact.labels.get(requirement.key)):
                wanted = f"{requirement.op} {','.join(requirement.values)}".strip()
                return {"label": requirement.key, "has": value, "wanted": wanted}
        have, want = node.fact.kubelet_version, desired.kubelet_version
        if want and have and not _version_matches(have.removeprefix("v"), want.removeprefix("v")):
            return {"kubeletVersion": have, "wanted": want}
    if node.claim and (condition := find_condition(node.claim.conditions, "Drifted")) and condition.status == "True":
        return {"nodeClaim": node.claim.name, "condition": condition.reason}
    return None


def _version_matches(have: str, want: str) -> bool:
    return have == want or (have.startswith(want) and have[len(want)] in ".-+")


def _drifted(state: State, node: Node) -> Cause | None:
    evidence = drift(node)
    return None if evidence is None else Cause(Reason.DRIFTED, (not is_empty(state, node), node.born), evidence)


def is_empty(state: State, node: Node) -> bool:
    return not any(pod.reschedulable for pod in state.index.pods_on.get(node.name, {}).values())


def quiet(state: State, node: Node, ctx: Context) -> bool:
    """Whether consolidation may take pods off it."""
    consolidatable_at = state.consolidatable_at(node)
    return consolidatable_at is not None and ctx.reached(consolidatable_at)


def _empty(state: State, node: Node, ctx: Context) -> Cause | None:
    if node.policy.settings.consolidate_after is None or not is_empty(state, node) or not quiet(state, node, ctx):
        return None
    since = state.last_pod_event_time(node)
    return Cause(Reason.EMPTY, (since,), {"lastPodEventTime": format_instant(since)})


def _planned(state: State, node: Node, ctx: Context) -> Cause | None:
    step = state.planned_step(node.name)
    if step is None or not node.policy.consolidates or not ctx.reached(step.since) or not quiet(state, node, ctx):
        return None
    evidence: Evidence = {"step": step.id, "lastPodEventTime": format_instant(state.last_pod_event_time(node))}
    if step.price:
        evidence |= {"price": format_price(step.price), "saving": format_price(step.saving)}
    return Cause(Reason.UNDERUTILIZED, (*step.order, step.nodes.index(node.name)), evidence)
