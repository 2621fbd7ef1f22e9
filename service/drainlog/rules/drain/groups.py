"""Makes sure, before a drain touches its node, that the node's group can take what the drain will do to it."""

from drainlog.model.actions import CheckGroup, Launch, Terminate
from drainlog.model.decisions import Blocker, Decision, Evidence, GroupCleared
from drainlog.model.inputs import BEING_REMOVED, Group, Result
from drainlog.model.policy import Reason
from drainlog.model.units import DAY, MINUTE, SECOND, Duration
from drainlog.rules.drain.cancel import asked_by_hand, make_way, overtaken
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.machine import removes_machine
from drainlog.rules.retry import cause_of, failure, may_send
from drainlog.rules.subjects import in_drain, on_node
from drainlog.rules.table import SPECS, case_of
from drainlog.state.cluster import State
from drainlog.state.queue import Topic
from drainlog.state.records import Attempt, Drain, Node

CHECK_AGAIN: Duration = 30 * SECOND
PATIENCE: Duration = 10 * MINUTE  # then a drain that its group refuses gives its place in the budget to another
CACHED_FOR: Duration = 90 * SECOND  # Cluster Autoscaler's minute, one turn of its loop, and the launch itself
SURPLUS_FOR: Duration = DAY  # after that, a cancelled drain's machine is capacity that the group may need


def checked_first(state: State, node: Node, reason: str) -> bool:
    """Whether a drain for this reason waits for its group before it marks or evicts. An interruption cannot wait."""
    grouped = state.provider(node).capabilities.grouped
    return grouped and reason != Reason.INTERRUPTED and removes_machine(state, node, reason)


def _waits(visit: Visit) -> bool:
    drain = visit.drain
    if drain.machines.group or Reason.INTERRUPTED in drain.extra_reasons:
        return False
    # A person may hurry a removal that someone else has begun, since that changes no size.
    if SPECS[drain.reason].by_hand and cause_of(visit.attempt(CheckGroup.TYPE)) == BEING_REMOVED:
        return False
    return checked_first(visit.state, visit.node, drain.reason)


def superseded(visit: Visit) -> Trigger | None:
    """Makes way for a person's request, which needs the group only if it is to remove the machine."""
    return make_way(visit.drain) if asked_by_hand(visit.drain) and _waits(visit) else None


def being_removed(visit: Visit) -> Trigger | None:
    """Yields if someone else has deleted the machine since the check. Its group will replace it."""
    drain = visit.drain
    if not drain.machines.group or overtaken(drain) or SPECS[drain.reason].by_hand:
        return None
    refusals = (cause_of(visit.launch_attempt(r.key)) == BEING_REMOVED for r in drain.machines.replacements)
    return Trigger("yielded", back_off=True) if visit.node.removal_seen is not None or any(refusals) else None


def await_group(visit: Visit) -> list[Decision] | None:
    if not _waits(visit):
        return None
    steps, blockers = visit.once(check)
    return visit.blocked_by(blockers) + steps


def refused(visit: Visit) -> Trigger | None:
    """Cancels a drain that its group will not take. One that a person asked for stays, and says why it waits."""
    drain, attempt = visit.drain, visit.attempt(CheckGroup.TYPE)
    if not _waits(visit) or SPECS[drain.reason].by_hand or attempt is None or attempt.outcome is None:
        return None
    steps, blockers = visit.once(check)
    if steps or attempt.pending or not blockers:  # an answer that is not fresh cancels nothing
        return None
    [blocker] = blockers
    if attempt.outcome.result is Result.ERROR or blocker.kind in ("group-busy", "group-settling"):
        return None  # the next node would fare no better
    if blocker.kind != BEING_REMOVED and not visit.case.consolidates:
        # It counts from this blocker, so that the wait for a sibling uses none of it up.
        row = drain.blockers.get(blocker.key)
        if row is None or not visit.ctx.reached(row.since + PATIENCE):
            return None
    return Trigger(blocker.kind, blocker.figures, back_off=True, refusal=blocker)


def cleared(visit: Visit) -> Trigger | None:
    """Moves on a drain that is in Preparing for its group alone. It comes after `await_group` in the table."""
    return Trigger("group-cleared") if visit.attempt(CheckGroup.TYPE) and not visit.case.must_fit else None


def check(visit: Visit) -> tuple[list[Decision], list[Blocker]]:
    """Asks about the group until it can take the drain, and says why it cannot."""
    state, node, drain, ctx = visit.state, visit.node, visit.drain, visit.ctx
    wanted = sum(not state.replacement_ready(r.key) for r in drain.machines.replacements)
    action = CheckGroup(
        **in_drain(node, drain),
        rule="group-first",
        provider=state.provider(node),
        provider_id=node.fact.provider_id,
        launches=wanted > 0,
    )
    attempt = visit.attempt(action.slot())
    if attempt and attempt.request != action.request():
        attempt = None
    group = attempt.outcome.group if attempt and attempt.outcome else None
    if attempt is None or group is None:
        steps: list[Decision] = [action] if may_send(state, action, ctx, CHECK_AGAIN, undoable=True) else []
        return steps, failure(attempt, "check the node's group")
    blocker = _stalled(visit, group, wanted) or _out_of_bounds(visit, group, attempt, wanted)
    if not blocker and wanted and not may_grow(visit, group.name):  # here, so that it uses up none of launchTimeout
        blocker = Blocker("group-settling", group.name)
    blockers = [blocker] if blocker else []
    if attempt.pending:
        return [], blockers
    if attempt.lost or ctx.reached(attempt.answered_at + CHECK_AGAIN):
        return [action], blockers
    if blocker:
        return [], blockers
    evidence: Evidence = {"size": group.size, "minimum": group.minimum, "maximum": group.maximum}
    evidence |= {"warning": group.warning} if group.warning else {}
    return [GroupCleared(**on_node(node), rule="within-bounds", evidence=evidence, group=group.name)], []


def may_grow(visit: Visit, group: str) -> bool:
    """Whether the group may grow again. If Cluster Autoscaler had missed two launches, its next size would undo one.

    The cloud would then terminate a machine of its own choice. A node that cannot wait takes that risk.
    """
    state, drain = visit.state, visit.drain
    if not state.provider(visit.node).capabilities.size_cached or visit.node.interrupted or drain.enforced:
        return True
    visit.ctx.depend_on(Topic.NODES)
    growing = [d.machines for n in state.index.draining.values() if (d := n.drain) and d.machines.group == group]
    times = [machines.launched_at for machines in growing]
    if not drain.machines.group:  # one that has been cleared goes first
        times += [machines.cleared_at for machines in growing if machines.replacements]
    return visit.ctx.reached(max(times, default=0) + CACHED_FOR)


def _stalled(visit: Visit, group: Group, wanted: int) -> Blocker | None:
    """Refuses a drain that needs a machine, now or in place of its own, from a group that makes none."""
    needs_one = wanted or not (visit.drain.machines.replacements or _finds_room(visit.node, visit.drain))
    if group.stalled and needs_one:
        return Blocker("group-unsafe", group.name, figures={"message": group.stalled})
    return None


def _finds_room(node: Node, drain: Drain) -> bool:
    """Whether a drain with no replacement has room for its pods. An expiry keeps the group's size all the same."""
    return drain.reason != Reason.EXPIRED and case_of(drain.reason, node.policy.settings).must_fit


def _out_of_bounds(visit: Visit, group: Group, read: Attempt, wanted: int) -> Blocker | None:
    """Judges the size that the group will have once the drains before this one have done what the read did not show."""
    state = visit.state
    visit.ctx.depend_on(Topic.NODES)
    siblings = [(n, n.drain) for n in state.index.draining.values() if n.drain and n.drain.machines.group == group.name]

    def unread(node: Node, slot: str) -> bool:
        attempt = state.attempt(node.uid, slot)
        return not (attempt and attempt.succeeded and attempt.answered_at < read.decided_at)

    def coming(node: Node, key: str) -> bool:
        slot = f"{Launch.TYPE}/{key}"
        return unread(node, slot) if state.attempt(node.uid, slot) else not state.replacement_ready(key)

    if wanted and group.maximum is not None:
        more = wanted + sum(coming(node, r.key) for node, drain in siblings for r in drain.machines.replacements)
        if group.size + more > group.maximum:
            if any(drain.machines.replacements or shrinks(state, node, drain) for node, drain in siblings):
                return Blocker("group-busy", group.name, figures={"maximum": group.maximum})
            message = f"{group.name} has a size of {group.size} and a maximum of {group.maximum}"
            return Blocker("group-full", group.name, figures={"message": f"{message}, and {more} must come"})
    if visit.case.consolidates:
        leaving = sum(shrinks(state, node, drain) and unread(node, Terminate.TYPE) for node, drain in siblings)
        if group.size - leaving <= group.minimum:
            figures: Evidence = {"size": group.size, "leaving": leaving, "minimum": group.minimum}
            return Blocker("group-at-minimum", group.name, figures=figures)
    return None


def shrinks(state: State, node: Node, drain: Drain) -> bool:
    """Whether the group gets smaller when the machine goes: only if it has grown for it, or the pods had room."""
    if _grew_earlier(state, node, drain) and _pods_placed(state, drain):
        return True
    if not drain.machines.group:
        return False
    if not drain.machines.replacements:
        return _finds_room(node, drain)
    return any(
        state.replacement_ready(r.key) or ((launch := state.stored.machines.launches.get(r.key)) and launch.accepted)
        for r in drain.machines.replacements
    )


def _grew_earlier(state: State, node: Node, drain: Drain) -> bool:
    """Whether a machine that came for the node's last, cancelled drain is there to stay, and cannot be discarded."""
    last = node.last_drain
    if last is None or not last.machines.group or drain.started_at >= (last.ended_at or 0) + SURPLUS_FOR:
        return False
    ready = (r.key for r in last.machines.replacements if state.replacement_ready(r.key))
    kept = (key for key in ready if key not in state.stored.machines.launches)
    return any(state.nodes[state.destination(key)].drain is None for key in kept)


def _pods_placed(state: State, drain: Drain) -> bool:
    """Whether each pod that the drain has displaced, and that is to come back, has a successor with a node."""
    ours = (each for each in state.stored.pods.displaced.values() if each.row.disruption_id == drain.id)
    return all(each.row.replacement_node or not each.owner for each in ours)


def in_doubt(visit: Visit, key: str) -> bool:
    """Whether the group may have grown for this launch, and has not said so."""
    launch, attempt = visit.state.stored.machines.launches.get(key), visit.launch_attempt(key)
    if launch is None or attempt is None or not launch.group or launch.accepted:
        return False
    return attempt.pending or attempt.lost or attempt.outcome is None or attempt.outcome.result is not Result.REFUSED
