"""The part of a checkpoint that is neither a fact nor a node. Add fields only with defaults."""

from msgspec import field

from drainlog.model.decisions import CircuitBreaker
from drainlog.model.facts import Kind, NodeClaimFact
from drainlog.model.policy import Mode, Window
from drainlog.model.rows import PolicyHistoryRow, ShortfallRow, WatchGapRow
from drainlog.model.units import Duration, Instant
from drainlog.state.records import (
    Attempt,
    Cooldown,
    Displaced,
    LaunchState,
    OpenSurge,
    Planning,
    Remembered,
    RolloutState,
    SoldOut,
)


class Breakers(Remembered):
    on: list[CircuitBreaker] = []
    repair_resumed: Instant = 0
    drift_began: Instant | None = None  # the first Drifted drain since the policy last changed
    consolidated_at: Instant | None = None
    joined: tuple[str, Instant, Instant] | None = None  # a node that others added, when, and `consolidated_at` then
    undone_until: Instant = 0
    backoff_count: int = field(default=0, name="setbacks")
    domain: str | None = None  # under `oneDomainAtATime`, that of the latest drain


class PersistentState(Remembered):
    """All that cannot be worked out from the facts and the nodes."""

    position: int = 0
    now: Instant = 0
    max_mode: Mode = field(default=Mode.OBSERVE, name="ceiling")  # from --mode
    simulated: bool = False
    started_at: Instant = 0  # of the latest leader
    rules: int = 0
    skew: Duration = 0
    stale: dict[Kind, WatchGapRow] = {}
    unreadable: dict[Kind, str] = {}
    windows: list[tuple[Window, bool]] = []
    windows_until: list[tuple[Window, Instant]] = []  # when each opens or closes next
    paused: tuple[str, ...] = ()  # by `drainlog pause`; it outlasts a watch that is lost
    rollouts: dict[str, RolloutState] = {}  # the latest of each policy, by UID
    bound_at: dict[str, Instant] = {}  # by pod UID, like the next; by drainlog's clock if it saw it happen
    terminating_at: dict[str, Instant] = {}
    undone_overrides: dict[str, str] = {}  # by pod UID: those of an end that a restore has undone
    first_grace: dict[str, int] = {}  # in seconds, by the UID of a terminating pod whose grace was shortened
    last_pod_event: dict[str, Instant] = {}  # by node name
    attempts: dict[str, dict[str, Attempt]] = {}  # by target, then slot
    displaced: dict[str, Displaced] = {}  # by pod UID
    surges: dict[str, OpenSurge] = {}  # by workload
    moved_at: dict[str, Instant] = {}  # by workload: when consolidation last moved it
    resettled: dict[str, Instant] = {}  # by pod UID: when consolidation evicted the pod that it replaces
    launches: dict[str, LaunchState] = {}  # by key
    sold_out: dict[str, SoldOut] = {}  # by NodePool, type, capacity type and zone
    lone_claims: dict[str, tuple[NodeClaimFact, Instant]] = {}  # by provider id: gone before their Node was seen
    breakers: dict[str, Breakers] = field(default_factory=dict, name="brakes")  # by policy UID
    cooldowns: dict[str, list[Cooldown]] = {}  # by the policy's title, oldest first
    plan: Planning = field(default_factory=Planning)
    room_version: int = 0  # counts the changes that bear on where pods fit
    room_changed_at: Instant = 0
    policy_rows: dict[str, PolicyHistoryRow] = {}  # the open intervals, like the next
    shortfalls: dict[str, ShortfallRow] = {}
    lost_ready: dict[str, tuple[Instant, Instant]] = {}  # by workload: when it lost its last Ready pod; its last change
    sweep_at: Instant = 0
