"""Asks for the machines that a drain needs before it evicts, and gives up those that never came."""

from drainlog.model.actions import Discard, Launch, SetMarks, Terminate
from drainlog.model.decisions import Blocker, Decision, Phase, Replacement
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.rules.drain import groups
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.placement.launches import devices_for, lost_launch, requests_for
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.retry import doubled, failure, may_send, quiet_since
from drainlog.rules.subjects import in_drain, on_node
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, LaunchState, Node

LONGEST_POLL: Duration = 15 * SECOND
LISTED_WITHIN: Duration = 30 * SECOND  # of its launch, a machine is listed by a provider whose reads lag


def missing(visit: Visit) -> list[Replacement]:
    for replacement in visit.drain.machines.replacements:
        visit.ctx.depend_on(Topic.MACHINE, replacement.key)
        visit.ctx.depend_on(Topic.MACHINE, visit.state.destination(replacement.key))
    return [r for r in visit.drain.machines.replacements if not visit.state.replacement_ready(r.key)]


def lacking(visit: Visit) -> list[tuple[str, str]]:
    """Lists the devices, each with its replacement's key, that are not on offer although the node is Ready."""
    state = visit.state
    return [
        (r.key, device)
        for r in visit.drain.machines.replacements
        if state.replacement_ready(r.key)
        for device in devices_for(state, visit.drain, r.key)
        if not state.nodes[state.destination(r.key)].fact.allocatable.get(device)
    ]


def given_up(visit: Visit) -> Trigger | None:
    """Cancels a drain whose taint or replacement is lost or late."""
    drain, keys = visit.drain, tuple(r.key for r in missing(visit))
    if lost := lost_launch(visit.state, drain):
        # Then it is the offering that waits, and the node may have another at once.
        launches = (visit.state.stored.machines.launches.get(r.key) for r in drain.machines.replacements)
        sold_out = any(launch and launch.sold_out for launch in launches)
        return Trigger("replacement-lost", lost, back_off=not sold_out)
    keys += tuple(dict(lacking(visit)))
    began = max(drain.phase_at, drain.machines.cleared_at)
    if (drain.progress.tainted_at is None or keys) and visit.ctx.reached(began + _timeout(visit.node)):
        rule = "taint-timeout" if drain.progress.tainted_at is None else "replacement-timeout"
        refusal = next(iter(failures(visit, missing(visit))), None) if drain.machines.group else None
        return Trigger(rule, {"missing": keys}, back_off=True, refusal=refusal)
    return None


def launch(visit: Visit) -> list[Decision] | None:
    """Once the node is tainted, launches what is missing. It records what refuses either."""
    drain = visit.drain
    wanted = missing(visit) if drain.progress.tainted_at is not None else []
    blockers = failure(visit.attempt(SetMarks.TYPE), "taint") if wanted or drain.progress.tainted_at is None else []
    blockers += [Blocker("device", name, figures={"on": visit.state.destination(key)}) for key, name in lacking(visit)]
    return visit.blocked_by(blockers + failures(visit, wanted)) + _due(visit, wanted) or None


def launch_meanwhile(visit: Visit) -> list[Decision] | None:
    """Launches for an interruption or an enforced expiry, which do not wait, and asks again about a launch in doubt."""
    state, node, drain = visit.state, visit.node, visit.drain
    hurried = node.interrupted or drain.enforced
    if not (drain.machines.replacements and (drain.machines.group or hurried)):
        return None
    wanted = missing(visit)
    # Once the machine may have gone with its group's size kept, a launch would add to that.
    if not hurried or drain.phase is Phase.TERMINATING or visit.attempt(Terminate.TYPE):
        wanted = [r for r in wanted if groups.in_doubt(visit, r.key)]
    if wanted and state.provider(node).capabilities.grouped and not drain.machines.group:
        return groups.check(visit)[0] or None
    return _due(visit, wanted) or None


def failures(visit: Visit, wanted: list[Replacement]) -> list[Blocker]:
    return [b for r in wanted for b in failure(visit.launch_attempt(r.key), f"launch {r.key}")]


def _due(visit: Visit, wanted: list[Replacement]) -> list[Decision]:
    state, node, drain = visit.state, visit.node, visit.drain
    capacity = node.claim.capacity if node.claim else {}
    launches = (
        Launch(
            **in_drain(node, drain),
            rule="replacement-first" if drain.phase is Phase.PREPARING else "replacement",
            evidence={"instanceType": replacement.offering.instance_type},
            provider=state.provider(node),
            replacement=replacement,
            requests=requests_for(state, drain, replacement.key),
            known_devices=tuple(name for name in devices_for(state, drain, replacement.key) if capacity.get(name)),
            policy=node.policy.node_pool or node.policy.name,
            group=drain.machines.group,
            provider_id=node.fact.provider_id if drain.machines.group else "",
        )
        for replacement in wanted
        if not _settled(visit, replacement.key)
    )
    due = [action for action in launches if may_send(state, action, visit.ctx, MINUTE) or _unidentified(visit, action)]
    if state.provider(node).capabilities.size_cached:
        again = [action for action in due if action.replacement.key in state.stored.machines.launches]
        due = again or (due[:1] if due and groups.may_grow(visit, drain.machines.group) else [])
    return [*due]


def _settled(visit: Visit, key: str) -> bool:
    """Whether its group has named the machine, or grew long ago and still has not.

    Asking on could launch another, once the provider forgets the key. Preparing has a timeout of its own.
    """
    launch, attempt = visit.state.stored.machines.launches.get(key), visit.launch_attempt(key)
    if launch is None or not launch.group or not launch.accepted:
        return False
    overdue = attempt is not None and attempt.answered_at >= launch.asked_at + _timeout(visit.node)
    return bool(launch.provider_id) or (overdue and visit.drain.phase is not Phase.PREPARING)


def _unidentified(visit: Visit, action: Launch) -> bool:
    """Whether it is time to ask a group again which machine it has launched, as long as no node has shown it."""
    attempt = visit.attempt(action.slot())
    if not (action.group and attempt and attempt.succeeded) or action.replacement.key in visit.state.index.launched:
        return False
    return visit.ctx.reached(attempt.answered_at + doubled(SECOND, attempt.tries - 1, LONGEST_POLL))


def discard_replacements(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Gives up the machines that an ended drain asked for and never got. One that is in use is left alone."""
    decisions: list[Decision] = []
    if node.last_drain is None or not state.stored.machines.launches or state.stored.leader.max_mode is Mode.OBSERVE:
        return decisions
    for key, launch in sorted(state.stored.machines.launches.items()):
        if launch.source_uid != node.uid or (node.drain and node.drain.id == launch.drain):
            continue
        if launch.drain == node.last_drain.id and _paid_for(node, node.last_drain, launch, ctx):
            continue
        asking = state.attempt(node.uid, f"{Launch.TYPE}/{key}")
        arrived = state.nodes.get(state.destination(key))
        if arrived:
            ctx.depend_on(Topic.ROOM)
        in_use = arrived and (state.replacement_ready(key) or arrived.held or not is_empty(state, arrived))
        if in_use or (asking and asking.pending):
            continue
        if launch.provider.capabilities.reads_lag:
            ended_at = node.last_drain.ended_at or 0
            if not ctx.reached(max(ended_at, quiet_since(state, asking)) + LISTED_WITHIN):
                continue
        action = Discard(
            **on_node(node),
            drain=launch.drain,
            rule="never-came",
            provider=launch.provider,
            key=key,
            group=launch.group,
            zone=launch.zone,
            provider_id=launch.provider_id,
        )
        if may_send(state, action, ctx):
            decisions.append(action)
    return decisions


def _paid_for(node: Node, drain: Drain, launch: LaunchState, ctx: Context) -> bool:
    """Whether the machine is still wanted, since its source has gone without waiting for it."""
    if launch.group:  # a group that has not shrunk for the source replaces that by itself
        return False
    hurried = Reason.INTERRUPTED in drain.reasons or drain.enforced
    return hurried and drain.phase is Phase.DONE and not ctx.reached(launch.asked_at + _timeout(node))


def _timeout(node: Node) -> Duration:
    return node.policy.settings.launch_timeout
