"""The phase table, which takes one of drainlog's own drains from start to end. It also draws the manual's diagram."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model.decisions import Decision, DrainEnded, Phase, PhaseChanged
from drainlog.model.units import HOUR, MINUTE, Duration
from drainlog.rules.drain import cancel, deadline, emptying, groups, hooks, preparing, replacements, termination
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.drain.marks import mark_drain
from drainlog.rules.retry import doubled
from drainlog.rules.subjects import on_node
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

FIRST_REST: Duration = 5 * MINUTE  # for a node whose drain was cancelled with a back-off
LONGEST_REST: Duration = 6 * HOUR


class Transition(NamedTuple):
    during: tuple[Phase, ...]
    to: Phase
    trigger: Callable[[Visit], Trigger | None]
    label: str


class Work(NamedTuple):
    during: tuple[Phase, ...]
    decide: Callable[[Visit], list[Decision] | None]  # an empty list means that the drain waits here


PROPOSED, PREPARING, DRAINING, DETACHING, DRAINED, TERMINATING, DONE, CANCELLED = Phase
EARLY, EMPTYING = (PROPOSED, PREPARING), (DRAINING, DETACHING, DRAINED, TERMINATING)
OPEN = (*EARLY, *EMPTYING)

# In order of priority. The first step of the drain's phase that gives anything but None is the only one taken.
# Once its decisions are folded, the table is gone through again.
STEPS = (
    Transition(OPEN, CANCELLED, cancel.gone_unasked, "someone else removes the node"),
    Transition(EMPTYING, DONE, termination.node_gone, "the node is gone"),
    Transition((TERMINATING,), CANCELLED, termination.abandoned, "called off"),
    Transition((TERMINATING,), DRAINED, termination.machine_spared, "the machine is to stay"),
    Work((TERMINATING,), termination.await_provider),
    Transition(OPEN, CANCELLED, cancel.deleted_unasked, "someone else removes the node"),
    Transition(EMPTYING[:-1], DONE, emptying.returned, "maintenance is over"),
    Work(EMPTYING[:-1], emptying.await_ready),
    Transition((DRAINED,), DONE, cancel.given_back, "given back"),
    Transition(OPEN[:-1], CANCELLED, cancel.called_off, "called off"),
    Work((TERMINATING,), termination.held_back),
    Transition((TERMINATING,), CANCELLED, cancel.called_off_late, "called off"),
    Work(OPEN, deadline.wait_while_paused),
    Work(OPEN, deadline.escalate),
    Transition(OPEN[1:-1], CANCELLED, cancel.outdated, "the policy has changed"),
    Transition((PROPOSED,), CANCELLED, preparing.superseded, "an urgent reason"),
    Transition((PREPARING,), CANCELLED, groups.superseded, "a person asks"),
    Transition((PREPARING,), CANCELLED, groups.being_removed, "someone else removes the node"),
    Transition((PREPARING,), CANCELLED, groups.refused, "its group refuses"),
    Work((PREPARING,), groups.await_group),
    Transition((PREPARING,), DRAINING, groups.cleared, "its group allows it"),
    Transition((PREPARING,), DRAINING, preparing.hurried, "an urgent reason"),
    Work(EARLY, preparing.await_watches),
    Transition((PREPARING,), CANCELLED, replacements.given_up, "no replacement"),
    Work(EARLY, preparing.await_pdb),
    Transition(EARLY, CANCELLED, preparing.check_failed, "a check fails"),
    Transition((PROPOSED,), PREPARING, preparing.check_passed, "still worth it"),
    Transition((PREPARING,), DRAINING, preparing.check_passed, "the pods have room"),
    Work((PREPARING,), replacements.launch),
    Work(EMPTYING, deadline.follow_policy),
    Transition((DRAINING,), CANCELLED, cancel.pod_cannot_move, "a pod cannot be moved"),
    Work(OPEN, mark_drain),
    Work((DRAINING,), emptying.await_database),
    Work(EMPTYING, emptying.force_pods),
    Work(EMPTYING, replacements.launch_meanwhile),
    Work((DRAINING,), hooks.before_drain),
    Work((DRAINED,), hooks.before_terminate),
    Transition((DRAINING,), DETACHING, emptying.may_go_on, "pods gone, or deadline"),
    Transition((DETACHING,), DRAINED, emptying.may_go_on, "volumes detached, or deadline"),
    Transition((DRAINED,), TERMINATING, emptying.may_go_on, "the machine is to go"),
    Transition(EMPTYING[1:], DRAINING, partial(emptying.must_wait_in, DRAINING), "a pod to wait for"),
    Transition(EMPTYING[2:], DETACHING, partial(emptying.must_wait_in, DETACHING), "a volume to wait for"),
    Transition((TERMINATING,), DRAINED, partial(emptying.must_wait_in, DRAINED), "the machine is to stay"),
    Transition((DRAINED,), DONE, emptying.adoption_over, "an adopted cordon"),
    Transition((DRAINING,), CANCELLED, emptying.room_gone, "a pod cannot be moved"),
    Work((DRAINING,), emptying.reroute),
    Work((DRAINING,), emptying.evict),
    Work((DETACHING, DRAINED), emptying.wait),
    Work((TERMINATING,), termination.terminate),
)
_STEPS_DURING = {phase: [step for step in STEPS if phase in step.during] for phase in OPEN}


def advance(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    visit = Visit(state, node, drain, ctx)
    for step in _STEPS_DURING[drain.phase]:
        if isinstance(step, Work):
            if (decisions := step.decide(visit)) is not None:
                return decisions
        elif trigger := step.trigger(visit):
            return [_enter(node, step.to, trigger)]
    return []


def _enter(node: Node, phase: Phase, trigger: Trigger) -> Decision:
    rule, evidence = trigger.rule, trigger.evidence or {}
    if phase in OPEN:
        return PhaseChanged(**on_node(node), rule=rule, evidence=evidence, phase=phase, moves=trigger.moves)
    ended = DrainEnded(
        **on_node(node), rule=rule, evidence=evidence, phase=phase, dismissed=trigger.dismissed, refusal=trigger.refusal
    )
    return replace(ended, back_off=doubled(FIRST_REST, node.backoff_count, LONGEST_REST)) if trigger.back_off else ended
