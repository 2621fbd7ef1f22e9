"""The one rule for stalls: whatever is due, and has made no progress for `--stuck-after`, is recorded with its cause.

That is an open drain, the nodes that wait for one thing, missing pods, a rollout that has stopped, or a detached pod.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from drainlog.model.blockers import blocker_of, importance
from drainlog.model.decisions import Blocker, Phase, Stage, Stall, Stalled
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.units import Instant, format_instant
from drainlog.rules.limits.out import missing_blocker
from drainlog.rules.subjects import on_policy
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Missing, Node
from drainlog.state.stalls import excused, idle_since


def report_stalls(state: State, pool: Pool, ctx: Context) -> list[Stalled]:
    recorded, found = state.stored.pools.stalls.get(pool.policy.uid, {}), _Search(state, pool, ctx).stalls()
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


class _Search:
    def __init__(self, state: State, pool: Pool, ctx: Context) -> None:
        self._state, self._pool, self._ctx = state, pool, ctx
        self._open = state.open_rollout(pool.policy.uid)
        self._found: dict[str, Stall] = {}

    def stalls(self) -> dict[str, Stall]:
        state = self._state
        for node in (state.nodes[name] for name in self._pool.members):
            if (node.drain or node.deferral) and self._overdue(idle_since(state, node)) and not excused(state, node):
                self._node(node)
        if not self._pool.policy.settings.paused:
            self._missing_pods()
            self._rollout()
        for node, pod in self._detached_pods():
            if self._overdue(since := node.aborted_at or state.stored.leader.started_at):
                self._add(Stall(since, Blocker("detached", "", pod.namespace, pod.name), node.name))
        return self._found

    def _overdue(self, since: Instant) -> bool:
        return self._ctx.reached(since + self._state.stored.leader.stuck_after)

    def _add(self, stall: Stall) -> None:
        """Makes one of those with a kind of cause in a namespace, so that thousands of nodes are one piece of news."""
        key = f"{stall.blocker.kind}/{stall.blocker.namespace}" if stall.drain is None else f"drain/{stall.drain}"
        if other := self._found.get(key):
            stall = replace(min(stall, other, key=lambda each: (each.since, each.node)), nodes=other.nodes + 1)
        self._found[key] = stall

    def _node(self, node: Node) -> None:
        since, drain, row = idle_since(self._state, node), node.drain, node.deferral
        if drain and _finished(drain):  # it rests as was asked, unless a rollout needs its node
            if not (self._open and is_old(node, self._ctx)):
                return
            since = max(since, self._open.started_at)
            if not self._overdue(since):
                return
        if drain:
            self._add(Stall(since, cause(drain), node.name, drain.reason, drain=drain.id))
        elif row and row.kind != "missing":
            self._add(Stall(since, blocker_of(row), node.name, row.reason))

    def _missing_pods(self) -> None:
        entries = (
            entry for entries in self._state.missing_in(self._pool.policy).values() for entry in entries.values()
        )
        if late := [entry for entry in entries if self._overdue(self._expected_since(entry))]:
            since, node = min((self._expected_since(entry), entry.node) for entry in late)
            self._add(Stall(since, missing_blocker(late), node, nodes=len({entry.node_uid for entry in late})))

    def _expected_since(self, entry: Missing) -> Instant:
        """A pod that can run only on the node that it left for maintenance has had no chance until that was over."""
        last = node.last_drain if (node := self._state.nodes.get(entry.node)) else None
        return max(entry.since, last.ended_at or 0) if last and last.reason == Reason.MAINTENANCE else entry.since

    def _rollout(self) -> None:
        """Adds one that has stopped for a node that is not the pool's any more, or because its policy is broken."""
        if (rollout := self._open) is None or (now := rollout.progress).stage is not Stage.STOPPED or not now.blocker:
            return
        outside = now.blocker.kind in ("mode", "left-pool") and now.node not in self._pool.members
        if outside and self._overdue(rollout.changed_at):
            self._add(Stall(rollout.changed_at, now.blocker, now.node, nodes=now.waiting + now.exempt or 1))

    def _detached_pods(self) -> Iterator[tuple[Node, PodFact]]:
        """Gives the first of each node that has no drain."""
        state = self._state
        for name, uids in state.index.workloads.detached.items():
            if name in self._pool.members and (node := state.nodes[name]).drain is None:
                self._ctx.depend_on(Topic.ROOM)
                pod = min((state.of(PodFact)[uid] for uid in uids), key=PodFact.subject)
                self._ctx.depend_on(Topic.WORKLOAD, pod.workload)
                yield node, pod
