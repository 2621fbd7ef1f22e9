"""Folds plans, and follows their steps as drains carry them out."""

from collections.abc import Iterable

from drainlog.model.decisions import DrainStarted, Phase
from drainlog.model.plans import PlanMade, PlanRequested, Step, machine_name
from drainlog.model.policy import Reason
from drainlog.model.units import SECOND, Instant
from drainlog.state.cluster import State
from drainlog.state.persistent import Breakers
from drainlog.state.queue import PLANNER
from drainlog.state.records import Drain, Node, PlannedStep

NODES_PER_SECOND = 50  # of a new plan, that the rules take up; thousands at once would hold up the loop


def requested(state: State, position: int, at: Instant, decision: PlanRequested) -> None:
    plan = state.stored.plan
    plan.request, plan.requested_at = position, at
    plan.searched = (state.stored.room_version, decision.status_checksum)


def made(state: State, at: Instant, event: PlanMade, per_second: int) -> None:
    """Changes the plan, and gives each new step the time at which the rules take it up."""
    plan = state.stored.plan
    plan.request, plan.answered_at = None, at
    plan.loads = {uid: load for uid, load in (plan.loads | event.loads).items() if uid in state.pools}
    plan.rates = {uid: rate for uid, rate in (plan.rates | event.rates).items() if uid in plan.loads}
    for name in event.dropped:
        if name not in state.nodes or state.nodes[name].drain is None:  # one may have started while the planner ran
            drop(state, name)
    added, empty = [], _empty_homes(state, event.added)
    for step in event.added:
        nodes = [state.nodes.get(removal.node) for removal in step.removals]
        if all(
            node and node.uid == removal.uid and not node.drain and node.name not in plan.step_of
            for node, removal in zip(nodes, step.removals, strict=True)
        ):
            plan.last_step += 1
            members = [removal.node for removal in step.removals]
            planned = PlannedStep(plan.last_step, members, at, step.price, step.saving, step.offering, more=step.more)
            moves = [move for removal in step.removals for move in removal.moves]
            planned.homes = tuple(sorted({empty[move.to] for move in moves if move.to in empty}))
            if state.steers:
                planned.to = {move.uid: move.to for move in moves}
            plan.steps[planned.id] = planned
            added.append(planned)
            for name in members:
                plan.step_of[name] = plan.last_step
                state.touch(name)
    ahead = 0
    for planned in sorted(added, key=lambda planned: planned.order):
        planned.since += ahead // per_second * SECOND
        ahead += len(planned.nodes)
    state.queue.add(PLANNER)


def _empty_homes(state: State, steps: Iterable[Step]) -> dict[str, str]:
    """Names the node of each destination that has only daemons. A plan's many moves share few destinations."""
    homes = {move.to for step in steps for removal in step.removals for move in removal.moves}
    named, pods_on = {to: state.destination(to) for to in homes}, state.index.pods_on
    return {to: name for to, name in named.items() if not any(p.reschedulable for p in pods_on.get(name, {}).values())}


def _rename_homes(state: State, renamed: dict[str, str]) -> None:
    for step in state.stored.plan.steps.values() if renamed else ():
        step.homes = tuple(renamed.get(home, home) for home in step.homes)
        step.to = {uid: renamed.get(home, home) for uid, home in step.to.items()}


def drop(state: State, name: str) -> None:
    plan = state.stored.plan
    if (step := state.planned_step(name)) is None:
        return
    # Until its replacement has been asked for, a step pays only as a whole.
    for member in [name] if step.key else list(step.nodes):
        del plan.step_of[member]
        step.nodes.remove(member)
        state.touch(member)
    if not step.nodes:
        del plan.steps[step.id]
    state.room_changed()


def drain_started(state: State, node: Node, decision: DrainStarted) -> None:
    if decision.reason != Reason.UNDERUTILIZED or node.drain is None or not node.drain.own:
        drop(state, node.name)
    elif decision.replacements and (step := state.planned_step(node.name)):
        step.key, step.more_keys = decision.replacements[0].key, tuple(r.key for r in decision.replacements[1:])
        _rename_homes(state, {machine_name(step.nodes[0], index): key for index, key in enumerate(step.keys)})


def drain_ended(state: State, node: Node, drain: Drain, at: Instant) -> None:
    _rename_homes(state, {r.key: state.destination(r.key) for r in drain.machines.replacements})
    for step in state.stored.plan.steps.values() if drain.machines.replacements else ():
        if step.key == drain.machines.replacements[0].key:  # the launch is about to be forgotten
            # Only this drain checks that the machine is worth its price, so the others need it to have passed.
            accepted = drain.draining_at is not None and all(map(state.replacement_ready, step.keys))
            step.more_keys = tuple(map(state.destination, step.more_keys))
            step.key = state.destination(step.key) if accepted else ""
            if not step.key:
                drop(state, step.nodes[0])
            break
    if node.removed_at is None:
        drop(state, node.name)
    if drain.phase is Phase.DONE:
        note_consolidation(state, drain, at)


def note_consolidation(state: State, drain: Drain, at: Instant) -> None:
    if drain.own and drain.reason == Reason.UNDERUTILIZED and drain.policy_uid in state.pools:
        state.stored.pools.breakers.setdefault(drain.policy_uid, Breakers()).consolidated_at = at


def node_joined(state: State, node: Node, at: Instant) -> None:
    """Remembers a node that somebody else added after a consolidation, which may have undone it."""
    breakers = state.stored.pools.breakers.get(node.policy.uid)
    ours = node.name in map(state.destination, state.stored.machines.launches)
    if breakers and breakers.consolidated_at is not None and not ours:
        breakers.joined = (node.name, min(at, node.fact.created), breakers.consolidated_at)
        state.touch_pool(node.policy.uid)
