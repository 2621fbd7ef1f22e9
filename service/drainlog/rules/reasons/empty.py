"""Empty: no pod on the node would need a new home, and none has come or gone lately."""

from drainlog.model.policy import Reason
from drainlog.model.units import format_instant
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


def is_empty(state: State, node: Node) -> bool:
    return not any(pod.reschedulable for pod in state.index.pods_on.get(node.name, {}).values())


def holds_buffer(state: State, node: Node, ctx: Context) -> bool:
    """Whether it is spare on purpose. A CapacityBuffer's pods exist only inside Karpenter, which tells by an Event."""
    ctx.depend_on(Topic.KUBE_EVENT, node.name)
    return any(
        event.reason == "Unconsolidatable" and event.message.endswith("has buffer pods")
        for event in state.index.kube_events.get(node.name, {}).values()
    )


def quiet(state: State, node: Node, ctx: Context) -> bool:
    """Whether consolidation may take pods off it."""
    consolidatable_at = state.consolidatable_at(node)
    return consolidatable_at is not None and ctx.reached(consolidatable_at) and not holds_buffer(state, node, ctx)


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    if node.policy.settings.consolidate_after is None or not is_empty(state, node) or not quiet(state, node, ctx):
        return None
    since = state.last_pod_event_time(node)
    return Cause(Reason.EMPTY, (since,), {"lastPodEventTime": format_instant(since)})


SPEC = ReasonSpec(
    Reason.EMPTY,
    _detect,
    why_off=lambda policy: "consolidateAfter is Never" if policy.settings.consolidate_after is None else None,
    clauses=("it {had} no pod to move, and none {had} come or gone since {lastPodEventTime}",),
)
