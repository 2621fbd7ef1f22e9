"""The state of one cluster at one position of its log."""

from collections.abc import Iterator
from typing import Any, TypeVar

from msgspec import field

from drainlog.model.decisions import Action, CircuitBreaker, Phase
from drainlog.model.facts import (
    AttachmentFact,
    Fact,
    Kind,
    KubeEventFact,
    NodeClaimFact,
    PodFact,
    PvcFact,
    PvFact,
    find_condition,
)
from drainlog.model.policy import Mode, Provider, ProviderType, Window
from drainlog.model.rows import Deletion, PolicyHistoryRow, Row, ShortfallRow, WatchGapRow
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.scheduling.snapshot import KINDS as SNAPSHOT_KINDS
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.node_pods import NodePods, list_tenants
from drainlog.state.pdbs import PdbIndex
from drainlog.state.policies import Policies, Policy
from drainlog.state.queue import PLANNER, ROOM, Level, WorkQueue
from drainlog.state.records import Attempt, Displaced, LaunchState, Node, PlannedStep, Planning, Remembered

F = TypeVar("F", bound=Fact)

MAX_CLOCK_SKEW: Duration = MINUTE
STUCK_AFTER: Duration = MINUTE  # past the end of its grace period, a terminating pod is no longer awaited


class Breakers(Remembered):
    on: list[CircuitBreaker] = []
    repair_resumed: Instant = 0
    drift_began: Instant | None = None  # the first Drifted drain since the policy last changed
    consolidated_at: Instant | None = None
    joined: tuple[str, Instant, Instant] | None = None  # a node that others added, when, and `consolidated_at` then
    undone_until: Instant = 0
    backoff_count: int = field(default=0, name="setbacks")


class PersistentState(Remembered):
    """All that cannot be worked out from the facts and the nodes."""

    position: int = 0
    now: Instant = 0
    max_mode: Mode = field(default=Mode.OBSERVE, name="ceiling")  # from --mode
    simulated: bool = False
    rules: int = 0
    skew: Duration = 0
    stale: dict[Kind, WatchGapRow] = {}
    unreadable: dict[Kind, str] = {}
    windows: list[tuple[Window, bool]] = []
    bound_at: dict[str, Instant] = {}  # by pod UID, like the next; by drainlog's clock if it saw it happen
    terminating_at: dict[str, Instant] = {}
    last_pod_event: dict[str, Instant] = {}  # by node name
    attempts: dict[str, dict[str, Attempt]] = {}  # by target, then slot
    displaced: dict[str, Displaced] = {}  # by pod UID
    moved_at: dict[str, Instant] = {}  # by workload: when consolidation last moved it
    resettled: dict[str, Instant] = {}  # by pod UID: when consolidation evicted the pod that it replaces
    launches: dict[str, LaunchState] = {}  # by key
    lone_claims: dict[str, tuple[NodeClaimFact, Instant]] = {}  # by provider id: gone before their Node was seen
    breakers: dict[str, Breakers] = field(default_factory=dict, name="brakes")  # by policy UID
    plan: Planning = field(default_factory=Planning)
    room_version: int = 0  # counts the changes that bear on where pods fit
    room_changed_at: Instant = 0
    policy_rows: dict[str, PolicyHistoryRow] = {}  # the open intervals, like the next
    shortfalls: dict[str, ShortfallRow] = {}
    lost_ready: dict[
        str, tuple[Instant, Instant]
    ] = {}  # by workload: when its last Ready pod went, and its last change
    sweep_at: Instant = 0


class Pool:
    """The nodes of one policy, by name, sorted into what budgets count."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.key = (Level.POOL, policy.name, policy.uid)
        self.members: set[str] = set()
        self.counted: set[str] = set()
        self.unavailable: set[str] = set()
        self.disrupted: set[str] = set()
        self.proposed: set[str] = set()
        self.sick: set[str] = set()

    def file(self, node: Node, member: bool = True) -> bool:
        """Puts the node in the right sets, and says whether that changed any."""
        phase = node.drain.phase if node.drain else None
        disrupted = member and (node.deleting or phase not in (None, Phase.PROPOSED))
        counted = member and node.initialized
        changed = False
        for names, belongs in (
            (self.members, member),
            (self.counted, counted),
            (self.unavailable, disrupted or (counted and not node.fact.ready)),
            (self.disrupted, disrupted),
            (self.proposed, member and phase is Phase.PROPOSED),
            (self.sick, member and self._is_sick(node)),
        ):
            if belongs != (node.name in names):
                names.symmetric_difference_update((node.name,))
                changed = True
        return changed

    def _is_sick(self, node: Node) -> bool:
        return any(
            (condition := find_condition(node.fact.conditions, repair.condition)) and condition.status == repair.status
            for repair in self.policy.settings.repair
        )


class State:
    def __init__(self) -> None:
        self.stored = PersistentState()
        self.facts: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}  # by UID; `of` gives them typed
        self.nodes: dict[str, Node] = {}  # by name
        self.departed: dict[str, Node] = {}  # by UID, for a while, since evidence of why may still come
        self.pending: dict[int, Action] = {}  # by position

        # Indexes.
        self.policies = Policies((), self.stored.max_mode)
        self.pools = {uid: Pool(policy) for uid, policy in self.policies.by_uid.items()}
        self.pods_on: dict[str, dict[str, PodFact]] = {}  # by node name ("" for unscheduled ones), then UID
        self.pdbs = PdbIndex()
        self.attachments: dict[str, dict[str, AttachmentFact]] = {}  # by node name, then UID
        self.pvcs: dict[tuple[str, str], PvcFact] = {}
        self.pvs: dict[str, PvFact] = {}
        self.claims: dict[str, NodeClaimFact] = {}  # by provider id
        self.machines: dict[str, Node] = {}  # by provider id, departed ones too
        self.launched: dict[str, str] = {}  # node names by launch key
        self.kube_events: dict[str, dict[str, KubeEventFact]] = {}  # by the name of what they are about, then UID
        self.draining: dict[str, Node] = {}  # nodes with an open drain, by UID
        self.replicas: dict[str, tuple[int, int]] = {}  # by workload: how many are active, and how many of those Ready
        self.awaiting: dict[str, list[str]] = {}  # displaced pods with no replacement yet, by owner
        self.replacing: dict[str, Displaced] = {}  # by the UID of a replacement that is not Ready yet
        self.known_tenants: dict[str, NodePods] = {}  # by node name, until its pods or their PDBs change
        self._layout: ClusterSnapshot | None = (
            None  # a cluster that is only observed, or only expires nodes, never pays for it
        )
        self._unlaid: list[Fact] = []

        self.queue = WorkQueue()

        # What has changed since the tables were last written.
        self.changed_rows: list[Row | Deletion] = []
        self.changed_nodes: dict[str, None] = {}
        self.changed_machines: dict[str, Node] = {}  # by UID
        self.changed_drains: dict[str, Node] = {}

    def of(self, fact: type[F]) -> dict[str, F]:
        return self.facts[fact.KIND]

    @property
    def snapshot(self) -> ClusterSnapshot:
        """Change it only inside a trial, and fold no fact before that has ended."""
        if self._layout is None or self._unlaid:
            self.build_snapshot(sum(map(len, self.facts.values())) + len(self._unlaid))
        assert self._layout is not None
        return self._layout

    def build_snapshot(self, facts: int) -> bool:
        """Builds that much more of the layout ahead of its first use, and says whether any is left to build."""
        if self._layout is None:
            self._layout = ClusterSnapshot()
            self._unlaid = [fact for kind in sorted(SNAPSHOT_KINDS, reverse=True) for fact in self.facts[kind].values()]
        for _ in range(min(facts, len(self._unlaid))):
            fact = self._unlaid.pop()
            if self.facts[fact.KIND].get(fact.uid) is fact:  # else `lay` has been told of the change
                self._layout.add(fact)
        return bool(self._unlaid)

    def lay(self, fact: Fact, present: bool) -> None:
        if self._layout is not None:
            (self._layout.add if present else self._layout.remove)(fact)

    @property
    def current(self) -> bool:
        """Whether the view may be acted on. Autoscalers' Events only explain, so no deadline waits for them."""
        return self.stored.position > 0 and all(kind is Kind.KUBE_EVENT for kind in self.stored.stale)

    @property
    def skewed(self) -> bool:
        return abs(self.stored.skew) > MAX_CLOCK_SKEW

    def node(self, name: str, uid: str) -> Node | None:
        node = self.nodes.get(name)
        return node if node is not None and node.fact.uid == uid else self.departed.get(uid)

    def pods(self, node: str) -> list[PodFact]:
        return sorted(self.pods_on.get(node, {}).values(), key=lambda pod: (pod.namespace, pod.name, pod.uid))

    def tenants(self, node: str) -> NodePods:
        if (found := self.known_tenants.get(node)) is None:
            found = list_tenants(self.pods(node), self.pdbs)
            if node in self.pods_on:
                self.known_tenants[node] = found
        return found

    def attempt(self, target: str, slot: str) -> Attempt | None:
        return self.stored.attempts.get(target, {}).get(slot)

    def breakers(self, policy_uid: str) -> Breakers:
        return self.stored.breakers.get(policy_uid) or Breakers()

    def last_pod_event_time(self, node: Node) -> Instant:
        return self.stored.last_pod_event.get(node.name, node.fact.created)

    def consolidatable_at(self, node: Node) -> Instant | None:
        if node.policy.settings.consolidate_after is None:
            return None
        return self.visible_at(node) or self.last_pod_event_time(node)

    def visible_at(self, node: Node) -> Instant:
        """Until then, consolidation neither empties it nor counts on its room."""
        settings = node.policy.settings
        wait = max(settings.consolidate_after or 0, settings.consolidation_grace_period)
        return self.last_pod_event_time(node) + wait if wait else 0

    def planned_step(self, node: str) -> PlannedStep | None:
        plan = self.stored.plan
        return plan.steps[plan.step_of[node]] if node in plan.step_of else None

    def stuck_at(self, pod: PodFact) -> Instant | None:
        if pod.deleted is None:
            return None
        return self.stored.terminating_at[pod.uid] + pod.deletion_grace_seconds * SECOND + STUCK_AFTER

    def provider(self, node: Node) -> Provider:
        if self.stored.simulated:
            return Provider(ProviderType.SIMULATED)
        return node.policy.settings.provider or Provider(ProviderType.KARPENTER if node.claim else ProviderType.NONE)

    def destination(self, to: str) -> str:
        """The node that a move leads to, which for a replacement's key is known only once it has been launched."""
        launch = self.stored.launches.get(to)
        return self.launched.get(to) or (launch.node if launch else "") or to

    def replacement_ready(self, key: str) -> bool:
        node = self.nodes.get(self.destination(key))
        return node is not None and node.fact.ready and node.initialized and not node.fact.starting_up

    def stranded(self, policy_uid: str) -> Iterator[Displaced]:
        """Pods that this policy's drains displaced, and whose replacements have no node."""
        return (d for d in self.replacing.values() if d.policy_uid == policy_uid and d.row.replacement_node is None)

    def touch(self, name: str) -> None:
        """Something on the node has changed."""
        if node := self.nodes.get(name):
            self.touch_node(node)

    def touch_node(self, node: Node) -> None:
        self.queue.add(node.key)
        if node.drain:
            self.changed_drains[node.uid] = node

    def room_changed(self) -> None:
        self.stored.room_version += 1
        self.queue.notify(ROOM)

    def review_everything(self) -> None:
        self.queue = WorkQueue()
        self.queue.add(PLANNER)
        for node in (*self.nodes.values(), *self.departed.values()):
            self.queue.add(node.key)
        for pool in self.pools.values():
            self.queue.add(pool.key)
