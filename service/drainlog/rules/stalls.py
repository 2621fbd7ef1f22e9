"""The one rule for stalls: whatever is due, and has made no progress for `--stuck-after`, is recorded with its cause.

That is an open drain, the nodes that wait for one thing, missing pods, a rollout that has stopped, or a detached pod.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from drainlog.model.blockers import blocker_of, importance
from drainlog.model.decisions import Blocker, Phase, Stage, Stall, Stalled
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.units import Instant, format_instant
from drainlog.rules.limits.out import missing_blocker, missing_pods
from drainlog.rules.subjects import on_policy
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Missing, Node
from drainlog.state.stalls import excused, idle_since


def report_stalls(state: State, pool: Pool, ctx: Context) -> list[Stalled]:
    recorded, found = state.stored.pools.stalls.get(pool.policy.uid, {}), _grouped(_stalls(state, pool, ctx))
    about = on_policy(pool.policy)
    return [Stalled(**about, rule="over", key=key) for key in sorted(recorded.keys() - found.keys())] + [
        Stalled(
            **about,
            rule=stall.blocker.kind,
            evidence={"node": stall.node, "nodes": stall.nodes, "since": format_instant(stall.since)},
            key=key,
            stall=stall,
        )
        for key, stall in sorted(found.items())
        if key not in recorded or replace(recorded[key], since=stall.since) != stall
    ]


def cause(drain: Drain) -> Blocker:
    """What to name first of all that holds the drain."""
    blockers = (blocker_of(row) for row in sorted(drain.blockers.values(), key=lambda row: row.position))
    return min(blockers, key=importance, default=Blocker("phase", drain.phase))


def is_old(node: Node, ctx: Context) -> bool:
    return drift(node) is not None or (node.expires_at is not None and ctx.reached(node.expires_at))


def _finished(drain: Drain) -> bool:
    """Whether it is a drain by hand that has done all that was asked."""
    return drain.reason == Reason.MANUAL and drain.phase is Phase.DRAINED and not drain.blockers


def _grouped(stalls: Iterable[Stall]) -> dict[str, Stall]:
    """Makes one of those with a kind of cause in a namespace, so that thousands of nodes are one piece of news."""
    found: dict[str, Stall] = {}
    for stall in stalls:
        key = f"{stall.blocker.kind}/{stall.blocker.namespace}" if stall.drain is None else f"drain/{stall.drain}"
        if other := found.get(key):
            stall = replace(min(stall, other, key=lambda each: (each.since, each.node)), nodes=other.nodes + 1)
        found[key] = stall
    return found


def _overdue(state: State, since: Instant, ctx: Context) -> bool:
    return ctx.reached(since + state.stored.leader.stuck_after)


def _stalls(state: State, pool: Pool, ctx: Context) -> Iterator[Stall]:
    yield from _of_nodes(state, pool, ctx)
    if not pool.policy.settings.paused:
        yield from _of_missing_pods(state, pool, ctx)
        yield from _of_rollout(state, pool, ctx)
    yield from _of_detached_pods(state, pool, ctx)


def _of_nodes(state: State, pool: Pool, ctx: Context) -> Iterator[Stall]:
    rollout = state.open_rollout(pool.policy.uid)
    for node in (state.nodes[name] for name in pool.members):
        drain, row = node.drain, node.deferral
        if not (drain or row) or not _overdue(state, since := idle_since(state, node), ctx) or excused(state, node):
            continue
        if drain and _finished(drain):  # it rests as was asked, unless a rollout needs its node
            if rollout and is_old(node, ctx) and _overdue(state, rollout.started_at, ctx):
                yield Stall(max(since, rollout.started_at), cause(drain), node.name, drain.reason, drain=drain.id)
        elif drain:
            yield Stall(since, cause(drain), node.name, drain.reason, drain=drain.id)
        elif row and row.kind != "missing":
            yield Stall(since, blocker_of(row), node.name, row.reason)


def _of_missing_pods(state: State, pool: Pool, ctx: Context) -> Iterator[Stall]:
    if late := [entry for entry in missing_pods(state, pool) if _overdue(state, _expected_since(state, entry), ctx)]:
        since, node = min((_expected_since(state, entry), entry.node) for entry in late)
        yield Stall(since, missing_blocker(late), node, nodes=len({entry.node_uid for entry in late}))


def _expected_since(state: State, entry: Missing) -> Instant:
    """A pod that can run only on the node that it left for maintenance has had no chance until that was over."""
    last = node.last_drain if (node := state.nodes.get(entry.node)) else None
    return max(entry.since, last.ended_at or 0) if last and last.reason == Reason.MAINTENANCE else entry.since


def _of_rollout(state: State, pool: Pool, ctx: Context) -> Iterator[Stall]:
    """Finds one that has stopped for a node that is not the pool's any more, or because its policy is broken."""
    rollout = state.open_rollout(pool.policy.uid)
    if rollout is None or (now := rollout.progress).stage is not Stage.STOPPED or not now.blocker:
        return
    outside = now.blocker.kind in ("mode", "left-pool") and now.node not in pool.members
    if outside and _overdue(state, rollout.changed_at, ctx):
        yield Stall(rollout.changed_at, now.blocker, now.node, nodes=now.waiting + now.exempt or 1)


def _of_detached_pods(state: State, pool: Pool, ctx: Context) -> Iterator[Stall]:
    """Looks at the first of each node that has no drain."""
    for name, uids in state.index.workloads.detached.items():
        if name in pool.members and (node := state.nodes[name]).drain is None:
            ctx.depend_on(Topic.ROOM)
            pod = min((state.of(PodFact)[uid] for uid in uids), key=PodFact.subject)
            ctx.depend_on(Topic.WORKLOAD, pod.workload)
            if _overdue(state, since := node.aborted_at or state.stored.leader.started_at, ctx):
                yield Stall(since, Blocker("detached", "", pod.namespace, pod.name), name)
