"""Cordoned: someone else has kept the node cordoned for `adoptCordonsAfter`, and pods still run on it."""

from drainlog.model.decisions import Evidence
from drainlog.model.policy import Mode, OnDrain, Reason
from drainlog.model.units import Instant, format_duration, format_instant
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context
from drainlog.state.records import Node


def adoption_time(node: Node) -> Instant | None:
    """When the node's cordon is adopted if pods are left, under a policy and a mode that do so."""
    wait, since = node.policy.settings.adopt_cordons_after, node.cordoned_since
    if wait is None or since is None or node.policy.mode is Mode.OBSERVE:
        return None
    return _counted_from(node, since) + wait


def _counted_from(node: Node, cordoned_since: Instant) -> Instant:
    """After a drain of drainlog's own, the pods that are left or have come since get the whole wait again."""
    return max(cordoned_since, node.aborted_at) if node.last_drain and node.last_drain.own else cordoned_since


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    wait, since = node.policy.settings.adopt_cordons_after, node.cordoned_since
    if wait is None or since is None:
        return None
    if not (node.drain and node.drain.reason == Reason.CORDONED):
        since = _counted_from(node, since)
        if not ctx.reached(since + wait) or not _in_use(state, node, ctx):
            return None
    evidence: Evidence = {"since": format_instant(since), "adoptCordonsAfter": format_duration(wait)}
    return Cause(Reason.CORDONED, (since,), evidence)


def _in_use(state: State, node: Node, ctx: Context) -> bool:
    return any(
        pod.active and pod.evictable and not pod.ignores_cordon
        for pod in state.index.pods_on.get(node.name, {}).values()
        if not ((rule := rule_for(state, node, pod, ctx)) and rule.action is OnDrain.SKIP)
    )


SPEC = ReasonSpec(
    Reason.CORDONED,
    _detect,
    why_off=lambda policy: "adoptCordonsAfter is Never" if policy.settings.adopt_cordons_after is None else None,
    describe=lambda evidence: "someone else has kept it cordoned since {since}".format_map(evidence),
    mode=Mode.GUARD,
    lapses=True,
)
