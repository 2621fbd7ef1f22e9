"""Cordoned: someone else has kept the node cordoned for `adoptCordonsAfter`, and pods still run on it."""

from drainlog.model.decisions import Evidence
from drainlog.model.policy import Mode, OnDrain, Reason
from drainlog.model.units import Duration, Instant, format_duration, format_instant
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context
from drainlog.state.records import Node


def adoption_time(node: Node) -> Instant | None:
    """When the node's cordon is adopted if pods are left, under a policy and a mode that do so."""
    return adopted_at(node.policy.mode, node.policy.settings.adopt_cordons_after, node.cordoned_since, _ended(node))


def adopted_at(mode: Mode, wait: Duration | None, since: Instant | None, own_drain_ended: Instant) -> Instant | None:
    """After a drain of drainlog's own, the pods that are left or have come get the whole wait again."""
    if wait is None or since is None or mode is Mode.OBSERVE:
        return None
    return max(since, own_drain_ended) + wait


def _ended(node: Node) -> Instant:
    return node.aborted_at if node.last_drain and node.last_drain.own else 0


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    wait, since = node.policy.settings.adopt_cordons_after, node.cordoned_since
    if wait is None or since is None:
        return None
    if not (node.drain and node.drain.reason == Reason.CORDONED):
        since = max(since, _ended(node))
        if not ctx.reached(since + wait) or not _in_use(state, node, ctx):
            return None
    evidence: Evidence = {"since": format_instant(since), "adoptCordonsAfter": format_duration(wait)}
    return Cause(Reason.CORDONED, (since,), evidence)


def _in_use(state: State, node: Node, ctx: Context) -> bool:
    return any(
        pod.active and pod.evictable and not pod.ignores_cordon
        for pod in state.index.pods_on.get(node.name, {}).values()
        if rule_for(state, node, pod, ctx).action is not OnDrain.SKIP
    )


SPEC = ReasonSpec(
    Reason.CORDONED,
    _detect,
    why_off=lambda policy: "adoptCordonsAfter is Never" if policy.settings.adopt_cordons_after is None else None,
    clauses=("someone else {had} kept it cordoned since {since}, and adoptCordonsAfter {was} {adoptCordonsAfter}",),
    mode=Mode.GUARD,
    lapses=True,
)
