"""Asks for the machines that a drain needs before it evicts, and gives up those that never came."""

from drainlog.model.decisions import Decision, Discard, Launch, Replacement, SetMarks
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, Duration
from drainlog.rules.blockers import record_blockers
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.placement.launches import lost_launch, requests_for
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.retry import failure, may_send
from drainlog.rules.subjects import in_drain, on_node
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

REPLACEMENT_TIMEOUT: Duration = 10 * MINUTE


def missing(visit: Visit) -> list[Replacement]:
    if visit.drain.replacements:
        visit.ctx.depend_on(Topic.NODES)
    return [r for r in visit.drain.replacements if not visit.state.replacement_ready(r.key)]


def given_up(visit: Visit) -> Trigger | None:
    """Cancels a drain whose taint or replacement is lost or late."""
    drain, keys = visit.drain, tuple(r.key for r in missing(visit))
    if lost := lost_launch(visit.state, drain):
        return Trigger("replacement-lost", lost, back_off=True)
    if (drain.tainted_at is None or keys) and visit.ctx.reached(drain.phase_at + REPLACEMENT_TIMEOUT):
        rule = "taint-timeout" if drain.tainted_at is None else "replacement-timeout"
        return Trigger(rule, {"missing": keys}, back_off=True)
    return None


def launch(visit: Visit) -> list[Decision] | None:
    """Once the node is tainted, launches what is missing. It records what refuses either."""
    state, node, drain = visit.state, visit.node, visit.drain
    wanted = missing(visit) if drain.tainted_at is not None else []
    launches = [
        Launch(
            **in_drain(node, drain),
            rule="replacement-first",
            evidence={"instanceType": replacement.offering.instance_type},
            provider=state.provider(node),
            replacement=replacement,
            requests=requests_for(state, drain, replacement.key),
            policy=node.policy.node_pool or node.policy.name,
        )
        for replacement in wanted
    ]
    blockers = failure(visit.attempt(SetMarks.TYPE), "taint") if wanted or drain.tainted_at is None else []
    for action in launches:
        blockers += failure(visit.attempt(action.slot()), f"launch {action.replacement.key}")
    return (
        record_blockers(node, drain, blockers) + [a for a in launches if may_send(state, a, visit.ctx, MINUTE)] or None
    )


def discard_replacements(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Gives up the machines that an ended drain asked for and never got. One that is in use is left alone."""
    decisions: list[Decision] = []
    if node.last_drain is None or not state.stored.launches or state.stored.max_mode is Mode.OBSERVE:
        return decisions
    for key, launch in sorted(state.stored.launches.items()):
        if launch.source_uid != node.uid or (node.drain and node.drain.id == launch.drain):
            continue
        asking = state.attempt(node.uid, f"{Launch.TYPE}/{key}")
        arrived = state.nodes.get(state.destination(key))
        if arrived:
            ctx.depend_on(Topic.ROOM)
        in_use = arrived and (state.replacement_ready(key) or arrived.fact.held or not is_empty(state, arrived))
        if in_use or (asking and asking.pending):
            continue
        action = Discard(**on_node(node), drain=launch.drain, rule="never-came", provider=launch.provider, key=key)
        if may_send(state, action, ctx):
            decisions.append(action)
    return decisions
