"""One spec for each action: its queue, its permissions, its wording, and when it may still be sent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model.facts import PodFact
from drainlog.model.policy import Mode, OnDrain
from drainlog.model.units import format_instant
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.filters import protections
from drainlog.rules.pods.verdict import follows_pod_rules, verdicts
from drainlog.rules.staleness import drain_waits
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

A = TypeVar("A", bound=a.Action)


@dataclass(frozen=True, eq=False)
class ActionSpec(Generic[A]):
    type: type[A]
    at_once: int  # the workers of its queue
    per_second: int
    permissions: tuple[str, ...]  # "verb resource"; a provider declares its own
    text: Callable[[A], str]
    mode: Mode = Mode.MANAGE  # the lowest that has the permissions
    optional: bool = False  # its permissions are granted only on request
    tone: str | None = ""  # of a success in the timeline; None leaves it out
    precondition: Callable[[State, Node, Drain, A], bool] = lambda *_: True  # beyond a running drain and no hold
    harmless: Callable[[A], bool] = lambda _: False  # if so, it is sent whatever the drain, hold and precondition
    covers: Callable[[A], bool] = lambda _: True  # for a type with several queues: the first spec that covers it wins


def spec_of(action: a.Action) -> ActionSpec[Any]:
    return next(spec for spec in SPECS if spec.type is type(action) and spec.covers(action))


def still_wanted(state: State, action: a.Action) -> bool:
    """Checks an action once more as it leaves its queue, since news may have overtaken it."""
    spec = spec_of(action)
    if not state.current or spec.harmless(action):
        return state.current
    if not isinstance(action, a.NodeAction) or not (node := state.node(action.node, action.node_uid)):
        return False
    if node.held or node.paused or (drain := node.drain) is None or drain.id != action.drain:
        return False
    try:
        ours = drain.own or drain.guard.on or (isinstance(action, a.Surge) and follows_pod_rules(node))
        return ours and not drain_waits(state, node, drain) and spec.precondition(state, node, drain, action)
    except Exception:  # the rules will fail on this node too, and report it
        return False


def _may_evict(state: State, node: Node, drain: Drain, action: a.Evict) -> bool:
    if (pod := state.of(PodFact).get(action.pod_uid)) is None:
        return False
    ctx = Context(state.stored.now)
    if pod.detached or rule_for(state, node, pod, ctx).action is not OnDrain.EVICT:
        return _fate(state, node, action) is Fate.EVICT
    return drain.enforced or not protections(state, pod, ctx)


def _fate(state: State, node: Node, action: a.AnnounceOutage | a.Evict | a.Surge) -> Fate | None:
    judged = verdicts(state, node, Context(state.stored.now))
    return next((verdict.fate for verdict in judged if verdict.pod.uid == action.pod_uid), None)


def _may_delete(state: State, node: Node, drain: Drain, action: a.Delete) -> bool:
    if action.pod_uid not in state.of(PodFact) or state.skewed or drain.deadline.at is None:
        return False
    # Its time and grace came from that deadline.
    return action.evidence["deadline"] == format_instant(drain.deadline.at)


def _overriding(action: a.PodAction) -> str:
    return f", overriding {' and '.join(action.overrode)}" if action.overrode else ""


def _delete_text(action: a.Delete) -> str:
    if "grace" in action.overrode:
        return f"shorten the grace of {action.subject()} to {action.grace_seconds}s, to meet the deadline"
    return f"delete {action.subject()} with {action.grace_seconds}s of grace{_overriding(action)}"


def _marks_text(action: a.SetMarks) -> str:
    changes = (("mark the node: ", action.add), ("unmark the node: ", action.remove))
    return "; ".join(verb + ", ".join(marks) for verb, marks in changes if marks)


def _launch_text(action: a.Launch) -> str:
    return f"launch a {action.replacement.offering.instance_type or 'machine'} as {action.replacement.key}"


def _terminate_text(action: a.Terminate) -> str:
    left = action.evidence.get("left")
    return "terminate the node" + (f", with {', '.join(left)} still on it" if isinstance(left, tuple) else "")


def _deadline_text(action: a.WriteDeadline) -> str:
    what = "no deadline" if action.deadline is None else f"the deadline {format_instant(action.deadline)}"
    return f"write {what} on NodeClaim {action.claim}"


# fmt: off
SPECS: tuple[ActionSpec[Any], ...] = (
    ActionSpec(a.AnnounceOutage, at_once=8, per_second=50, mode=Mode.GUARD, permissions=("create events",),
        text=lambda action: f"announce an outage of {action.workload}, since {action.cause}",
        precondition=lambda state, node, drain, action: _fate(state, node, action) is Fate.ANNOUNCE),
    ActionSpec(a.Evict, at_once=24, per_second=50, mode=Mode.GUARD, permissions=("get pods", "create pods/eviction"),
        text=lambda action: f"evict {action.subject()}{_overriding(action)}", precondition=_may_evict),
    ActionSpec(a.Delete, at_once=32, per_second=200, mode=Mode.GUARD, permissions=("delete pods",),
        text=_delete_text, tone="forced", precondition=_may_delete),
    ActionSpec(a.Surge, at_once=8, per_second=20, mode=Mode.GUARD, optional=True,
        permissions=("get pods", "patch pods", "list services", "get replicasets"),
        text=lambda action: f"detach {action.subject()} from ReplicaSet {action.replica_set}, to start a second pod",
        precondition=lambda state, node, drain, action: _fate(state, node, action) is Fate.SURGE),
    ActionSpec(a.Unsurge, at_once=4, per_second=20, mode=Mode.GUARD, optional=True, harmless=lambda _: True,
        permissions=("get pods", "patch pods", "delete pods", "get replicasets"),
        text=lambda action: f"give {action.subject()} back to ReplicaSet {action.replica_set}"),
    # A plan marks thousands of nodes, and the taint of a drain must not wait for that.
    ActionSpec(a.SetMarks, at_once=4, per_second=50, permissions=("get nodes", "patch nodes"), text=_marks_text,
        harmless=lambda _: True, covers=lambda action: action.add + action.remove == (d.Mark.PLANNED,)),
    ActionSpec(a.SetMarks, at_once=8, per_second=50, text=_marks_text,
        permissions=("get nodes", "patch nodes", "get nodeclaims", "patch nodeclaims"),
        harmless=lambda action: d.Mark.TAINT not in action.add),
    ActionSpec(a.SetConditions, at_once=2, per_second=20, permissions=("get nodes", "patch nodes/status"), tone=None,
        text=lambda action: f"set the node's conditions to {action.progress or 'none'}", harmless=lambda _: True),
    ActionSpec(a.SetHook, at_once=2, per_second=20, permissions=("get nodes", "patch nodes"),
        text=lambda action: f"{'set' if action.on else 'remove'} the hook {action.hook}",
        harmless=lambda action: not action.on),
    ActionSpec(a.Terminate, at_once=16, per_second=50, permissions=("get nodes", "list pods"), text=_terminate_text,
        precondition=lambda state, node, drain, action: drain.phase is d.Phase.TERMINATING),
    ActionSpec(a.CheckGroup, at_once=2, per_second=5, permissions=("get nodes",), tone=None, harmless=lambda _: True,
        text=lambda action: "ask the provider about the node's group"),
    ActionSpec(a.Launch, at_once=4, per_second=10, permissions=(), text=_launch_text),
    ActionSpec(a.Discard, at_once=2, per_second=10, permissions=(),
        text=lambda action: f"give up the replacement {action.key}", harmless=lambda _: True),
    ActionSpec(a.WriteDeadline, at_once=4, per_second=50, mode=Mode.GUARD, text=_deadline_text,
        permissions=("get nodes", "get nodeclaims", "patch nodeclaims"), harmless=lambda action: action.basis is None,
        precondition=lambda state, node, drain, action: action.basis == drain.deadline.at),
    ActionSpec(a.ReportPolicy, at_once=1, per_second=5, mode=Mode.GUARD, tone=None, harmless=lambda _: True,
        permissions=("get disruptionpolicies", "patch disruptionpolicies/status"),
        text=lambda action: f"report the status of policy {action.subject()}"),
)
# fmt: on
