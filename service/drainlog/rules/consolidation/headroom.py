"""Keeps a share of a pool's CPU and memory free, whatever consolidation removes."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from drainlog.model.decisions import Blocker, Evidence, Move, Replacement
from drainlog.model.facts import PodFact
from drainlog.scheduling.headroom import RESOURCES, Machine, PoolUsage, Usage
from drainlog.scheduling.new_nodes import add_machine
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


def short_of_headroom(
    state: State, node: Node, moves: Sequence[Move], machines: Sequence[Replacement], ctx: Context
) -> Blocker | None:
    """Refuses a consolidation that takes room away and leaves too little, once all that is under way is done.

    A step is judged as a whole, with the first of its nodes, which asks for its `machines`.
    """
    pool, step = state.pools[node.policy.uid], state.planned_step(node.name)
    if not (headroom := pool.policy.settings.headroom) or (step and step.key and not machines):
        return None
    ctx.depend_on(Topic.ROOM)
    ctx.depend_on(Topic.POOL, pool.policy.uid)
    usage = _pool_usage(state, pool)
    going = set(step.nodes if step else (node.name,))
    begun = {name for each in state.stored.plan.steps.values() if each.key for name in each.nodes}
    gone = ((pool.disrupted | pool.proposed | begun) & pool.members) - going
    drains = [drain for name in gone if (drain := state.nodes[name].drain)]
    waiting = [
        pod
        for pod in state.index.unscheduled_replacements()
        if state.index.replacing[pod.uid].policy_uid == pool.policy.uid
    ]
    moving = _staying(state, pool, gone, [move for drain in drains for move in drain.pods.moves])
    coming = _coming(state, usage, [each for drain in drains for each in drain.machines.replacements])
    before = usage.after(usage.total, gone, waiting + moving, coming)
    after = usage.after(before, going, _staying(state, pool, going, moves), _coming(state, usage, machines))
    return shortage(before, after, headroom)


def shortage(before: Usage, after: Usage, headroom: int) -> Blocker | None:
    spare = before.spare(headroom), after.spare(headroom)
    for name, had, has, room, used in zip(RESOURCES, *spare, *after, strict=True):
        if headroom and has < min(0, had):
            free = max(0, room - used) * 1000 // (room or 1)
            figures: Evidence = {"free": f"{Decimal(free) / 10}%", "headroom": f"{Decimal(headroom) / 1000}%"}
            return Blocker("headroom", name, figures=figures)
    return None


def _pool_usage(state: State, pool: Pool) -> PoolUsage:
    if pool.usage is None or pool.usage[0] != state.stored.room_version:
        nodes = [(state.nodes[name].fact, state.index.node_pods(name).active) for name in pool.counted]
        pool.usage = state.stored.room_version, PoolUsage(nodes, state.index.turn.spend)
    return pool.usage[1]


def _staying(state: State, pool: Pool, names: Iterable[str], moves: Iterable[Move]) -> list[PodFact]:
    """Lists the pods of these nodes, but for those that are bound for another pool."""
    away = {move.uid for move in moves if move.to in state.nodes and move.to not in pool.members}
    return [pod for name in names for pod in state.index.node_pods(name).movers if pod.uid not in away]


def _coming(state: State, usage: PoolUsage, machines: Iterable[Replacement]) -> list[Machine]:
    """Lists the replacements that add nothing to the pool yet, as their offerings describe them."""
    found: list[Machine] = []
    for each in machines:
        if not usage.adds(name := state.destination(each.key)):
            with (snapshot := state.snapshot).trial():
                found.append((add_machine(snapshot, each.offering, name), snapshot.pods_on(name)))
    return found
