"""The part of a checkpoint that is neither a fact nor a node. Add fields only with defaults."""

from msgspec import field

from drainlog.model import names
from drainlog.model.decisions import CircuitBreaker, Stall
from drainlog.model.facts import Kind, NodeClaimFact
from drainlog.model.inputs import STUCK_AFTER, LaunchingDrain, Lifelines
from drainlog.model.policy import Mode, Window
from drainlog.model.rows import PolicyHistoryRow, ShortfallRow, StopRow, WatchGapRow
from drainlog.model.units import Duration, Instant
from drainlog.state.records import (
    Attempt,
    Cooldown,
    Displaced,
    LaunchState,
    Missing,
    MoveInFlight,
    OpenSurge,
    Planning,
    Remembered,
    RolloutState,
    SoldOut,
    UsedWindow,
)

JUDGED_MOVES = 20
TOLERATED_MISSES = 4  # among those


class Breakers(Remembered):
    on: list[CircuitBreaker] = []
    repair_resumed: Instant = 0
    drift_began: Instant | None = None  # the first Drifted drain since the policy last changed
    consolidated_at: Instant | None = None
    joined: tuple[str, Instant, Instant] | None = None  # a node that others added, when, and `consolidated_at` then
    undone_until: Instant = 0
    backoff_count: int = field(default=0, name="setbacks")
    domain: str | None = None  # under `oneDomainAtATime`, that of the latest drain


class Leader(Remembered):
    """The latest one."""

    max_mode: Mode = Mode.OBSERVE  # from --mode
    simulated: bool = False
    started_at: Instant = 0
    rules: int = 0
    keep_namespaces: tuple[str, ...] = (names.DRAINLOG,)
    stuck_after: Duration = STUCK_AFTER
    outage_notice: Duration = 0
    surge_lacks: tuple[str, ...] = ()
    steering: bool = False
    unsteered: tuple[str, ...] = names.UNSTEERED
    lifelines: Lifelines = Lifelines()
    only: dict[str, None] = {}  # the nodes that it was given, if it is a command
    lent: dict[str, None] = {}  # those of all commands since a `serve` last acted

    def leaves(self, node: str) -> bool:
        """Whether it leaves this node, and any drain that is open there, to the next command that is given it."""
        return node not in self.only if self.only else node in self.lent


class Watches(Remembered):
    stale: dict[Kind, WatchGapRow] = {}
    unreadable: dict[Kind, str] = {}


class Clock(Remembered):
    skew: Duration = 0
    windows: list[tuple[Window, bool]] = []
    windows_until: list[tuple[Window, Instant]] = []  # when each opens or closes next
    pod_windows: dict[str, dict[str, UsedWindow]] = {}  # by namespace and text, the oldest first


class OfPods(Remembered):
    """By pod UID."""

    bound_at: dict[str, Instant] = {}  # by drainlog's clock if it saw it happen, like the next
    terminating_at: dict[str, Instant] = {}
    first_grace: dict[str, int] = {}  # in seconds, of a terminating pod whose grace was shortened
    displaced: dict[str, Displaced] = {}
    undone_overrides: dict[str, str] = {}  # those of an end that a restore has undone
    stranded: dict[str, None] = {}  # the UIDs of those whose node has gone, until they are collected
    resettled: dict[str, Instant] = {}  # when consolidation evicted the pod that it replaces


class OfWorkloads(Remembered):
    surges: dict[str, OpenSurge] = {}
    missing: dict[str, dict[str, Missing]] = {}  # then by pod UID. See `state/missing.py`
    unreplaced: dict[str, None] = {}  # a pod of theirs got no successor, and none has been made since
    turned_ready: dict[str, list[tuple[Instant, str]]] = {}  # when its pods lately did, in order, with their UIDs
    moved_at: dict[str, Instant] = {}  # when consolidation last moved it
    lost_ready: dict[str, tuple[Instant, Instant]] = {}  # when it lost its last Ready pod, and its last change
    ended_unseen: dict[str, None] = {}  # it wanted no pod for a time while its pods were not watched
    shortfalls: dict[str, ShortfallRow] = {}  # the open intervals, by kind and name


class OfMachines(Remembered):
    joined_at: Instant = 0  # when a node last turned Ready, or was opened to pods
    last_pod_event: dict[str, Instant] = {}  # by node name
    launches: dict[str, LaunchState] = {}  # by key
    found: dict[str, LaunchingDrain] = {}  # by node UID, until its drain is open again. See `state/found.py`
    sold_out: dict[str, SoldOut] = {}  # by NodePool, type, capacity type and zone
    lone_claims: dict[str, tuple[NodeClaimFact, Instant]] = {}  # by provider id: gone before their Node was seen


class OfPools(Remembered):
    paused: tuple[str, ...] = ()  # by `drainlog pause`; it outlasts a watch that is lost
    resumed: tuple[str, ...] = ()  # the entries of `drainlog.dev/resumed` that have been acted on
    rollouts: dict[str, RolloutState] = {}  # the latest of each policy, by UID like the next three
    breakers: dict[str, Breakers] = {}
    progress_at: dict[str, Instant] = {}  # of any of its drains
    stalls: dict[str, dict[str, Stall]] = {}  # then by key
    cooldowns: dict[str, list[Cooldown]] = {}  # by the policy's title, oldest first
    policy_rows: dict[str, PolicyHistoryRow] = {}  # the open intervals


class OfSteering(Remembered):
    in_flight: dict[str, dict[str, MoveInFlight]] = {}  # by the UID of the owner, then of the pod
    landings: list[tuple[Instant, bool]] = []  # of the latest moves: when, and whether on the planned node

    @property
    def misses(self) -> int:
        return sum(not landed for _, landed in self.landings)


class PersistentState(Remembered):
    """All that cannot be worked out from the facts and the nodes."""

    position: int = 0
    now: Instant = 0
    sweep_at: Instant = 0
    room_version: int = 0  # counts the changes that bear on where pods fit
    room_changed_at: Instant = 0
    attempts: dict[str, dict[str, Attempt]] = {}  # by target, then slot
    stops: dict[str, StopRow] = {}  # the holds and pauses that are in force, by kind and name
    leader: Leader = field(default_factory=Leader)
    watches: Watches = field(default_factory=Watches)
    clock: Clock = field(default_factory=Clock)
    pods: OfPods = field(default_factory=OfPods)
    workloads: OfWorkloads = field(default_factory=OfWorkloads)
    machines: OfMachines = field(default_factory=OfMachines)
    pools: OfPools = field(default_factory=OfPools)
    steering: OfSteering = field(default_factory=OfSteering)
    plan: Planning = field(default_factory=Planning)
