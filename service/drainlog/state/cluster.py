"""The state of one cluster at one position of its log."""

from typing import Any, TypeVar

from drainlog.model.actions import Action, Delete, Evict
from drainlog.model.decisions import Phase, Stage
from drainlog.model.facts import VITAL, Fact, Kind, PodFact
from drainlog.model.policy import Provider, ProviderType
from drainlog.model.rows import Deletion, Row
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.assessments import Assessments
from drainlog.state.indexes import Indexes
from drainlog.state.persistent import TOLERATED_MISSES, Breakers, PersistentState
from drainlog.state.policies import Policies, Policy
from drainlog.state.pools import Pool
from drainlog.state.queue import PLANNER, Context, Level, Topic, WorkQueue
from drainlog.state.records import Attempt, Drain, Missing, Node, PlannedStep, RolloutState
from drainlog.state.reservations import Leaving

F = TypeVar("F", bound=Fact)

MAX_CLOCK_SKEW: Duration = MINUTE
WATCH_LAG: Duration = 10 * SECOND  # by which an eviction may be seen before the taint or cordon that it followed
STUCK_AFTER: Duration = MINUTE  # past the end of its grace period, a terminating pod is no longer awaited


class Outbox:
    """What has changed since the tables were last written."""

    def __init__(self) -> None:
        self.rows: list[Row | Deletion] = []
        self.nodes: dict[str, None] = {}  # names
        self.machines: dict[str, Node] = {}  # by UID, like the next
        self.drains: dict[str, Node] = {}


class State:
    def __init__(self) -> None:
        # What a checkpoint holds. Only the fold changes it.
        self.stored = PersistentState()
        self.facts: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}  # by UID; `of` gives them typed
        self.nodes: dict[str, Node] = {}  # by name
        self.departed: dict[str, Node] = {}  # by UID, for a while, since evidence of why may still come
        self.pending: dict[int, Action] = {}  # by position

        # What follows from that.
        self.policies = Policies((), self.stored.leader.max_mode)
        self.pools = {uid: Pool(policy) for uid, policy in self.policies.by_uid.items()}
        self.index = Indexes(self.facts)
        self._reserved_at = 0

        self.queue = WorkQueue()
        self.assessments = Assessments(self.queue)
        self.outbox = Outbox()

    def of(self, fact: type[F]) -> dict[str, F]:
        return self.facts[fact.KIND]

    @property
    def snapshot(self) -> ClusterSnapshot:
        """Where pods are, or will be once their recorded moves are done. Change it only in a trial."""
        snapshot = self.index.snapshot()
        snapshot.schedulers = self.policies.schedulers
        if self._reserved_at != self.stored.position and not snapshot.in_trial:
            live = (node for node in self.index.draining.values() if node.removed_at is None)
            self.index.reservations.update(snapshot, {n.name: self._leaving(n, n.drain) for n in live if n.drain})
            self._reserved_at = self.stored.position
        return snapshot

    def _leaving(self, node: Node, drain: Drain) -> Leaving:
        moves = () if drain.phase is Phase.DRAINED else drain.pods.moves
        machines = {r.key: self.destination(r.key) for r in drain.machines.replacements}
        return Leaving(drain.id, node.fact, self.index.node_pods(node.name), moves, machines)

    @property
    def current(self) -> bool:
        """Whether the view may be acted on at all. For what waits for the other kinds, see `rules/staleness.py`."""
        return self.stored.position > 0 and VITAL.isdisjoint(self.stored.watches.stale)

    @property
    def syncing(self) -> bool:
        """Whether a watch has yet to report since the start. Autoscalers' Events only explain, and are not awaited."""
        return any(
            gap.cause == "start" and kind is not Kind.KUBE_EVENT for kind, gap in self.stored.watches.stale.items()
        )

    @property
    def steers(self) -> bool:
        """Whether a plan may count on pods landing where it says."""
        return self.stored.leader.steering and self.stored.steering.misses <= TOLERATED_MISSES

    @property
    def skewed(self) -> bool:
        return abs(self.stored.clock.skew) > MAX_CLOCK_SKEW

    def node(self, name: str, uid: str) -> Node | None:
        node = self.nodes.get(name)
        return node if node is not None and node.fact.uid == uid else self.departed.get(uid)

    def pods(self, node: str) -> list[PodFact]:
        return sorted(self.index.pods_on.get(node, {}).values(), key=lambda pod: (pod.namespace, pod.name, pod.uid))

    def attempt(self, target: str, slot: str) -> Attempt | None:
        return self.stored.attempts.get(target, {}).get(slot)

    def breakers(self, policy_uid: str) -> Breakers:
        return self.stored.pools.breakers.get(policy_uid) or Breakers()

    def open_rollout(self, policy_uid: str) -> RolloutState | None:
        rollout = self.stored.pools.rollouts.get(policy_uid)
        return rollout if rollout and rollout.progress.stage is not Stage.DONE else None

    def last_pod_event_time(self, node: Node) -> Instant:
        last = self.stored.machines.last_pod_event.get(node.name, node.fact.created)
        if not node.policy.settings.ignore_jobs_shorter_than:
            return last
        # The fold leaves out a Job's pod until its length is known, so one that still runs is counted here.
        running = (pod for pod in self.index.pods_on.get(node.name, {}).values() if pod.of_job and not pod.terminal)
        return max([last, *(self.stored.pods.bound_at.get(pod.uid, last) for pod in running)])

    def consolidatable_at(self, node: Node) -> Instant | None:
        if node.policy.settings.consolidate_after is None:
            return None
        return self.visible_at(node) or self.last_pod_event_time(node)

    def visible_at(self, node: Node) -> Instant:
        """When the node's quiet time ends. Until then, consolidation neither empties it nor counts on its room."""
        settings = node.policy.settings
        wait = max(settings.consolidate_after or 0, settings.consolidation_grace_period)
        return self.last_pod_event_time(node) + wait if wait else 0

    def planned_step(self, node: str) -> PlannedStep | None:
        plan = self.stored.plan
        return plan.steps[plan.step_of[node]] if node in plan.step_of else None

    def awaits(self, pod: PodFact, ctx: Context) -> bool:
        """Whether a drain waits for the pod. It gives up on one that is stuck terminating."""
        if not pod.evictable or pod.deleted is None or self.skewed:
            return pod.evictable
        return not ctx.reached(
            self.stored.pods.terminating_at[pod.uid] + pod.deletion_grace_seconds * SECOND + STUCK_AFTER
        )

    def arrived_during(self, drain: Drain, pod: PodFact) -> bool:
        """Whether the pod was bound after the drain began to evict."""
        if drain.draining_at is None or (bound_at := self.stored.pods.bound_at[pod.uid]) < drain.draining_at:
            return False
        return bound_at > drain.draining_at or pod.uid in drain.pods.same_moment

    def provider(self, node: Node) -> Provider:
        named = node.policy.settings.provider
        if self.stored.leader.simulated and not (named and named.capabilities.grouped):
            return Provider(ProviderType.SIMULATED)
        return named or Provider(ProviderType.KARPENTER if node.claim else ProviderType.NONE)

    def destination(self, to: str) -> str:
        """The node that a move leads to, which for a replacement's key is known only once it has been launched."""
        launch = self.stored.machines.launches.get(to)
        return self.index.launched.get(to) or (launch.node if launch else "") or to

    def replacement_ready(self, key: str) -> bool:
        node = self.nodes.get(self.destination(key))
        return node is not None and node.fact.ready and node.initialized and not node.fact.starting_up

    def missing(self, workload: str) -> dict[str, Missing]:
        return self.stored.workloads.missing.get(workload, {})

    def missing_in(self, policy: Policy) -> dict[str, dict[str, Missing]]:
        """The missing pods of a policy's drains, by the UID of the node that they left.

        Those of a policy that has been deleted belong to the nodes that have none.
        """
        if policy.uid or not self.index.missing:
            return self.index.missing.get(policy.title, {})
        titles = {other.title for uid, other in self.policies.by_uid.items() if uid}
        orphans = (by_node for title, by_node in sorted(self.index.missing.items()) if title not in titles)
        return {uid: entries for by_node in orphans for uid, entries in by_node.items()}

    def count_pod(self, workload: str, old: PodFact | None, new: PodFact | None) -> None:
        """Updates the view of a workload, with what is known to be happening to the pod before its watch shows it."""
        attempts = self.stored.attempts.get(new.uid) if new else None
        sent = attempts and any(
            kind in attempts and attempts[kind].may_have_landed for kind in (Evict.TYPE, Delete.TYPE)
        )
        # A pod shows as Ready until about a minute after its machine has gone.
        node = self.nodes.get(new.node) if new else None
        terminating = node is not None and node.drain is not None and node.drain.phase is Phase.TERMINATING
        node_gone = new is not None and new.uid in self.stored.pods.stranded
        self.index.workloads.count(workload, old, new, bool(sent), terminating, node_gone)

    def recount_pod(self, uid: str) -> None:
        """Call it when a request about the pod, or the fate of its machine, has changed."""
        if pod := self.of(PodFact).get(uid):
            self.count_pod(workload := pod.workload, pod, pod)
            self.workload_changed(workload)

    def workload_changed(self, workload: str) -> None:
        self.queue.notify(Topic.WORKLOAD, workload)
        # Consolidation leaves some last Ready pods. To subscribe would wake a node for each replica that changes.
        if self.policies.consolidating and len(ready := self.index.workloads[workload].alive) <= 2:
            for name in ready.values():
                if node := self.nodes.get(name):
                    self.queue.add(node.key)

    def unsettled(self, workload: str, ctx: Context) -> set[str]:
        """The UIDs of the workload's Ready pods that have not been so for long enough to be relied on."""
        found: set[str] = set()
        view = self.index.workloads[workload]
        for at, uid in reversed(self.stored.workloads.turned_ready.get(workload, ())):
            if ctx.reached(at + view.settle):
                break
            if uid in view.ready:
                found.add(uid)
        return found

    def touch(self, name: str) -> None:
        """Queues the node of this name, on which something has changed."""
        if node := self.nodes.get(name):
            self.touch_node(node)

    def touch_node(self, node: Node) -> None:
        self._queue_node(node)
        if node.drain:
            self.outbox.drains[node.uid] = node

    def touch_pool(self, policy_uid: str) -> None:
        if pool := self.pools.get(policy_uid):
            self.queue.add(pool.key)

    def _queue_node(self, node: Node) -> None:
        self.queue.add_by_deadline(node.key, node.drain.deadline.at if node.drain else None)

    def room_changed(self) -> None:
        self.stored.room_version += 1
        self.queue.notify(Topic.ROOM)

    def review_everything(self) -> None:
        self.queue = WorkQueue()
        self.assessments = Assessments(self.queue)
        self.queue.add(PLANNER)
        for node in (*self.nodes.values(), *self.departed.values()):
            self._queue_node(node)
        for workload in self.stored.workloads.missing:
            self.queue.add((Level.WORKLOAD, workload, ""))
        for pool in self.pools.values():
            self.queue.add(pool.key)
