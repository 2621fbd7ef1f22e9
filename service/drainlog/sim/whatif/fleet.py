"""Sorts what happened to nodes into outside causes, which are repeated, and what the simulation decides anew."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.actions import Discard, Terminate
from drainlog.model.decisions import Decision, Mark, Phase
from drainlog.model.facts import NodeClaimFact, NodeFact, NodePoolFact, PodFact, find_condition
from drainlog.model.marks import ANNOTATIONS, TAINTS, marks_on, set_by_others
from drainlog.model.policy import KARPENTER_REASONS, Mode, Offering, Reason
from drainlog.model.rows import DrainRow, PodDisruptionRow
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.rules.placement.launchable import like_for_like
from drainlog.sim.whatif.script import EditClaim, EditNode, Timed
from drainlog.state.cluster import State
from drainlog.state.records import Node

LONGEST_LAUNCH: Duration = 15 * MINUTE  # a node that comes later than this was not launched for that pod

# The simulator derives the last from the cordon, whoever has set that.
_OWN_TAINTS = (*(taint.key for taint in TAINTS.values()), names.UNSCHEDULABLE_TAINT)
_KARPENTER_TAINTS = tuple(key for key, actor in names.PEER_TAINTS.items() if actor == names.KARPENTER)


@dataclass(slots=True)
class _Life:
    """One recorded node."""

    pool: str  # its policy's name
    arrived: Instant | None  # None if it was there at the start
    seen: NodeFact | None = None
    claim: NodeClaimFact | None = None
    shape: Offering | None = None
    karpenters: bool = False  # one of a recorded NodePool
    launch_key: str = ""
    asked_at: Instant | None = None  # when it was launched, or the first of its pods found no room
    usable_at: Instant | None = None
    after_pending: bool = False  # it came soon after some pod had found no room
    for_pending: bool = False  # and then took such a pod
    leaving: bool = False
    terminated: bool = False  # drainlog has asked for that
    refill: bool = False  # its group launched it in the place of one that drainlog removed
    driven_out: bool = False  # by drainlog or by Karpenter's policy


class Fleet:
    def __init__(self, state: State, start: Instant) -> None:
        self._state = state
        self._lives: dict[str, _Life] = {}  # by UID
        self._changes: list[tuple[Instant, _Life, EditNode | EditClaim]] = []
        self._waiting: dict[str, Instant] = {}  # by pod UID: since when it has had no room
        self._last_refusal: Instant | None = None
        self._owed: dict[tuple[str | None, ...], list[Instant]] = {}  # when machines went that groups will replace
        self._driven_drains: set[int] = set()
        self.unlike_their_pool: set[str] = set()  # NodeClaims
        for pod in state.index.pods_on.get("", {}).values():
            self.pod_changed(pod, pod, start)
        for node in state.nodes.values():
            self._lives[node.uid] = _Life(node.policy.name, None)
            self.node_changed(node, start)
            if node.drain:
                self._drain_seen(node.uid, node.drain.id, node.drain.actor, node.drain.reason)
                self._lives[node.uid].driven_out |= (
                    node.drain.own and node.drain.phase is Phase.TERMINATING and not node.interrupted
                )

    def node_changed(self, node: Node, at: Instant) -> None:
        state, fact, claim = self._state, node.fact, node.claim
        if (life := self._lives.get(node.uid)) is None:
            life = self._lives[node.uid] = _Life(node.policy.name, at)
            life.after_pending = self._last_refusal is not None and at - self._last_refusal <= LONGEST_LAUNCH
            if not node.launch_key and (owed := self._owed.get(_kind_of(node.policy.name, fact))):
                life.refill, life.asked_at = True, owed.pop(0)
        life.pool = node.policy.name
        life.leaving |= node.deleting
        pool = next((p for p in state.of(NodePoolFact).values() if p.name == fact.labels.get(names.NODE_POOL)), None)
        life.karpenters |= pool is not None
        # A group's launch may be matched to its node only after that is Ready.
        if life.arrived is not None and (life.usable_at is None or (node.launch_key and not life.launch_key)):
            life.launch_key = node.launch_key or fact.labels.get(names.LAUNCH, "")
            launch = state.stored.machines.launches.get(life.launch_key)
            life.asked_at = launch.asked_at if launch else claim.created if claim else life.asked_at
        if life.usable_at is None and fact.ready and node.initialized and not fact.starting_up:
            life.usable_at = at
            if not any(label in fact.labels for label in names.CONTROL_PLANE):
                life.shape = like_for_like(node)
        if (seen := _without_marks(fact, state.stored.leader.max_mode)) != life.seen:
            self._changes.append((at, life, EditNode(life.seen, seen)))
            life.seen = seen
        if claim and (bare := _without_progress(claim)) != life.claim:
            self._changes.append((at, life, EditClaim(seen, bare)))
            life.claim = bare
            own = (claim.expire_after, claim.termination_grace_period)
            if pool and own != (pool.settings.expire_after, pool.settings.termination_grace_period):
                self.unlike_their_pool.add(claim.name)

    def node_removed(self, fact: NodeFact, at: Instant) -> None:
        life = self._lives[fact.uid]
        life.leaving = True
        self._changes.append((at, life, EditNode(life.seen, None)))

    def pod_changed(self, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
        if new and not new.node:
            scheduled = find_condition(new.conditions, "PodScheduled")
            if scheduled and scheduled.status == "False" and not new.daemon and new.uid not in self._waiting:
                self._waiting[new.uid] = self._last_refusal = at
        elif old and (since := self._waiting.pop(old.uid, None)) is not None and new:
            node = self._state.nodes.get(new.node)
            life = self._lives.get(node.uid) if node else None
            if life and life.arrived is not None and 0 <= life.arrived - since <= LONGEST_LAUNCH:
                life.for_pending = True
                if not (life.launch_key or life.claim):
                    life.asked_at = min(since, life.asked_at or since)

    def decided(self, decision: Decision) -> None:
        if isinstance(decision, Terminate) and decision.node_uid in self._lives:
            life = self._lives[decision.node_uid]
            repeated = life.driven_out or life.terminated
            if decision.provider.capabilities.grouped and life.seen and not (decision.shrink or repeated):
                self._owed.setdefault(_kind_of(life.pool, life.seen), []).append(self._state.stored.now)
            node = self._state.node(decision.node, decision.node_uid)
            # The cloud would have taken an interrupted machine under any policy.
            life.terminated, life.driven_out = True, not (node and node.interrupted)
        elif isinstance(decision, Discard):
            for life in self._lives.values():
                life.driven_out |= life.launch_key == decision.key

    def drain_changed(self, row: DrainRow) -> None:
        if row.node_uid in self._lives:
            self._drain_seen(row.node_uid, row.id, row.actor, "" if row.phase == Phase.CANCELLED else row.reason)

    def _drain_seen(self, node_uid: str, drain: int, actor: str, reason: str) -> None:
        life = self._lives[node_uid]
        if actor != names.DRAINLOG and life.karpenters:
            life.driven_out = actor == names.KARPENTER and reason in (*KARPENTER_REASONS, Reason.EXPIRED)
            (self._driven_drains.add if life.driven_out else self._driven_drains.discard)(drain)

    def simulated(self, row: PodDisruptionRow) -> bool:
        return row.disruption_id in self._driven_drains

    def _growing_pools(self) -> set[str]:
        lives = self._lives.values()
        return {
            life.pool
            for life in lives
            if life.karpenters or (life.for_pending and not (life.launch_key or life.refill))
        }

    @property
    def autoscaled(self) -> bool:
        return bool(self._growing_pools())

    def launched(self) -> set[str]:
        growing = self._growing_pools()
        return {
            uid
            for uid, life in self._lives.items()
            if life.arrived is not None
            if life.launch_key or life.refill or life.karpenters or (life.after_pending and life.pool in growing)
        }

    def launch_time(self) -> Duration | None:
        lives = [self._lives[uid] for uid in self.launched()]
        times = [max(0, life.usable_at - life.asked_at) for life in lives if life.usable_at and life.asked_at]
        return median_low(times) if times else None

    def shapes(self, everywhere: bool) -> list[Offering]:
        """One of each kind of node in the pools that grew. Nodes with no policy are no pool, unless they were added."""
        growing, shapes = self._growing_pools(), {}
        for life in self._lives.values():
            if (shape := life.shape) and (everywhere or (life.pool in growing and (life.pool or life.for_pending))):
                kind = shape.instance_type or f"like-{'-'.join(map(str, shape.allocatable.values()))}-{shape.price}"
                shapes[life.pool, kind, shape.capacity_type, shape.zone] = replace(shape, instance_type=kind)
        return list(shapes.values())

    def changes(self) -> Iterator[Timed]:
        launched = self.launched()
        for at, life, change in self._changes:
            assert life.seen
            if life.seen.uid in launched and (life.usable_at is None or at <= life.usable_at):
                continue
            if life.leaving and not life.driven_out:
                yield at, change
            elif isinstance(change, EditClaim):
                yield at, EditClaim(change.node, replace(change.claim, deleted=None, annotations={}))
            elif change.new:
                old, new = change.old and _staying(change.old), _staying(change.new)
                if old != new:
                    yield at, EditNode(old, new)


def _kind_of(pool: str, node: NodeFact) -> tuple[str | None, ...]:
    return pool, node.labels.get(names.INSTANCE_TYPE), node.labels.get(names.ZONE)


def _without_marks(node: NodeFact, max_mode: Mode) -> NodeFact:
    """A request for a drain that drainlog was not allowed to take up goes too."""
    dropped = [key for mark in marks_on(node) for key in ANNOTATIONS.get(mark, {})]
    dropped += [key for key in node.annotations if key.startswith(names.HOOK_PREFIX)]
    if max_mode is not Mode.MANAGE:
        dropped += [names.DRAIN, names.MAINTENANCE]
    return replace(
        node,
        unschedulable=Mark.CORDON in set_by_others(node),
        labels={key: value for key, value in node.labels.items() if key != names.EXCLUDE_FROM_BALANCERS},
        annotations={key: value for key, value in node.annotations.items() if key not in dropped},
        taints=tuple(taint for taint in node.taints if taint.key not in _OWN_TAINTS),
        conditions=tuple(c for c in node.conditions if c.reason != names.CONDITION_REASON),
    )


def _staying(node: NodeFact) -> NodeFact:
    return replace(node, deleted=None, taints=tuple(t for t in node.taints if t.key not in _KARPENTER_TAINTS))


def _without_progress(claim: NodeClaimFact) -> NodeClaimFact:
    """Of all that Karpenter notes on a claim, only drift has a cause outside the policy."""
    annotations = {} if names.OWNS_DEADLINE in claim.annotations else claim.annotations
    return replace(claim, annotations=annotations, conditions=tuple(c for c in claim.conditions if c.type == "Drifted"))
