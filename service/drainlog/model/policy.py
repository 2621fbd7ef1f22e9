"""What a DisruptionPolicy or a NodePool asks for."""

from enum import StrEnum
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.base import Value
from drainlog.model.scheduling import Selector, Taint
from drainlog.model.units import MINUTE, SECOND, Duration, Price, Resources


class Mode(StrEnum):
    OBSERVE = "Observe"
    GUARD = "Guard"
    MANAGE = "Manage"

    def capped(self, max_mode: "Mode") -> "Mode":
        return min(self, max_mode, key=_MODES.index)


_MODES = list(Mode)


class Reason(StrEnum):
    EMPTY = "Empty"
    UNDERUTILIZED = "Underutilized"
    DRIFTED = "Drifted"
    EXPIRED = "Expired"
    UNHEALTHY = "Unhealthy"
    MANUAL = "Manual"
    MAINTENANCE = "Maintenance"
    INTERRUPTED = "Interrupted"
    AT_RISK = "AtRisk"
    CORDONED = "Cordoned"


# No budget or window holds these back. Either may name any other reason, and covers it if it names none.
UNLIMITED_REASONS = (Reason.MANUAL, Reason.INTERRUPTED, Reason.UNHEALTHY, Reason.CORDONED)
LIMITED_REASONS = tuple(reason for reason in Reason if reason not in UNLIMITED_REASONS)


class Consolidation(StrEnum):
    WHEN_EMPTY = "WhenEmpty"
    WHEN_EMPTY_OR_UNDERUTILIZED = "WhenEmptyOrUnderutilized"
    BALANCED = "Balanced"


class ProviderType(StrEnum):
    KARPENTER = "Karpenter"
    WEBHOOK = "Webhook"
    CLUSTER_API = "ClusterAPI"
    AWS_AUTO_SCALING = "AWSAutoScaling"
    DELETE_NODE = "DeleteNode"
    NONE = "None"
    SIMULATED = "Simulated"  # no policy can name it; in the simulator it replaces all that have no groups


class Capabilities(NamedTuple):
    """What a provider can do, and what it needs first. The rules ask these, and name no provider."""

    can_terminate: bool = True
    launches_in_flight: int = 0  # the most for the cluster; 0 if it cannot launch
    needs_claim: bool = False  # it terminates only a node that has a NodeClaim
    needs_stopped_pods: bool = False  # it leaves the machine on, so the node must be Ready or out of service
    takes_url: bool = False
    grouped: bool = False  # it grows and shrinks the node's own group, so it cannot choose a type or set a label
    drainer: str = ""  # who cordons and drains a machine that someone else has deleted, and leaves no other sign
    reads_lag: bool = False  # only a read tells it what it has done already, and a read may be some seconds behind


CAPABILITIES = {
    # Karpenter launches and disrupts nothing while any claim lacks a machine, so drainlog must leave it gaps.
    ProviderType.KARPENTER: Capabilities(launches_in_flight=3, needs_claim=True),
    ProviderType.WEBHOOK: Capabilities(launches_in_flight=20, takes_url=True),
    ProviderType.CLUSTER_API: Capabilities(launches_in_flight=20, grouped=True, drainer=names.CLUSTER_API),
    ProviderType.AWS_AUTO_SCALING: Capabilities(launches_in_flight=20, grouped=True, reads_lag=True),
    ProviderType.DELETE_NODE: Capabilities(needs_stopped_pods=True),
    ProviderType.NONE: Capabilities(can_terminate=False),
    ProviderType.SIMULATED: Capabilities(launches_in_flight=20),
}


class Provider(Value, frozen=True):
    type: ProviderType
    url: str = ""

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES[self.type]

    @property
    def can_launch(self) -> bool:
        return self.capabilities.launches_in_flight > 0


class Share(Value, frozen=True):
    """A number of nodes, or a percentage of them."""

    amount: int
    percent: bool = False

    def of(self, size: int) -> int:
        return -(-size * self.amount // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class Window(Value, frozen=True):
    """Open from each firing of a cron schedule, for a duration."""

    schedule: str
    duration: Duration
    time_zone: str = "UTC"


def _covers(limit: "Budget | DrainWindow", reason: str) -> bool:
    """Whether it limits the reason. One that names none limits all that can be limited."""
    return reason in (LIMITED_REASONS if limit.reasons is None else limit.reasons)


class Budget(Value, frozen=True):
    nodes: Share
    reasons: tuple[Reason, ...] | None = None  # a NodePool's always names them, since Karpenter knows only three
    window: Window | None = None

    covers = _covers


class DrainWindow(Value, frozen=True):
    """Drains for these reasons start only while one of their windows is open."""

    window: Window
    reasons: tuple[Reason, ...] | None = None

    covers = _covers


class Replace(StrEnum):
    AS_NEEDED = "AsNeeded"
    ONE_FOR_ONE = "OneForOne"


class Rollout(Value, frozen=True):
    replace: Replace = Replace.AS_NEEDED
    one_domain_at_a_time: str = ""  # a node label
    canary: int = 0
    soak: Duration = 0


class Before(StrEnum):
    DRAIN = "Drain"
    TERMINATE = "Terminate"


class Hook(Value, frozen=True):
    name: str
    before: Before
    timeout: Duration | None = None


class DesiredNode(Value, frozen=True):
    selector: Selector = ()
    kubelet_version: str = ""  # a prefix of whole components: v1.34 takes v1.34.3 and not v1.340


class Repair(Value, frozen=True):
    condition: str
    status: str
    after: Duration


class Interruption(Value, frozen=True):
    deadline: Duration = 100 * SECOND  # for a notice that gives no time


class OnDrain(StrEnum):
    """How a pod leaves a node."""

    EVICT = "Evict"
    SURGE = "Surge"
    WAIT_COMPLETED = "WaitCompleted"
    COOPERATE = "Cooperate"
    SKIP = "Skip"


TIMEOUTS = {OnDrain.SURGE: 10 * MINUTE, OnDrain.COOPERATE: 30 * MINUTE}  # the defaults; other actions have none


class PodRule(Value, frozen=True):
    name: str
    action: OnDrain = OnDrain.EVICT
    selector: Selector = ()
    namespace_selector: Selector = ()
    owner_kinds: tuple[str, ...] = ()  # empty for all
    order: int = 0
    timeout: Duration = 0


class Offering(Value, frozen=True):
    instance_type: str
    allocatable: Resources
    capacity_type: str = "on-demand"
    price: Price | None = None
    zone: str = ""
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()


KARPENTER_REASONS = (Reason.EMPTY, Reason.UNDERUTILIZED, Reason.DRIFTED)
ROLLOUT_REASONS = (Reason.DRIFTED, Reason.EXPIRED)
TAKING_TURNS = (*ROLLOUT_REASONS, Reason.MAINTENANCE)  # the reasons that go through a whole pool
BUDGETED_REASONS = (*KARPENTER_REASONS, Reason.EXPIRED)


class Settings(Value, frozen=True):
    """A policy's values, with a DisruptionPolicy's defaults. None stands for `Never`."""

    mode: Mode = Mode.MANAGE
    expire_after: Duration | None = None
    enforce_expire_after: bool = False
    termination_grace_period: Duration | None = None
    termination_grace_period_by_reason: dict[Reason, Duration | None] = {}
    min_drain_time: Duration = 5 * SECOND
    consolidation_policy: Consolidation = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    consolidate_after: Duration | None = None
    consolidation_grace_period: Duration = 0
    ignore_jobs_shorter_than: Duration = 0
    workload_cooldown: Duration = 0
    min_savings: int = 0  # thousandths of a percent of the removed nodes' price
    move_price: int = 20_000  # likewise, of the pool's price for each unit of its disruption
    spot_to_spot: bool = True
    budgets: tuple[Budget, ...] = (Budget(Share(10, percent=True)),)
    max_disrupted: Share = Share(25, percent=True)
    force_cooldown: Duration = 10 * MINUTE
    desired_node: DesiredNode | None = None
    repair: tuple[Repair, ...] = ()
    provider: Provider | None = None  # Karpenter for a node with a NodeClaim, otherwise None
    offerings: tuple[Offering, ...] = ()
    cordon: bool = True
    pod_rules: tuple[PodRule, ...] = ()
    paused: bool = False
    windows: tuple[DrainWindow, ...] = ()
    force_outside_windows: bool = True
    min_nodes: int = 0
    min_nodes_per_zone: int = 0
    rollout: Rollout = Rollout()
    hooks: tuple[Hook, ...] = ()
    interruption: Interruption | None = None
    adopt_cordons_after: Duration | None = None
    schedulers: tuple[str, ...] = ()  # they filter as kube-scheduler does

    @property
    def grouped(self) -> bool:
        """Whether new machines come from the template of a node's group. Offerings then only give prices."""
        return self.provider is not None and self.provider.capabilities.grouped

    @property
    def schedules(self) -> list[Window]:
        """Lists the windows of its budgets, and its own."""
        return [b.window for b in self.budgets if b.window] + [entry.window for entry in self.windows]


class PoolTemplate(Value, frozen=True):
    """What a NodePool says about the machines that it may launch."""

    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    requirements: Selector = ()
    limits: Resources = {}
    static: bool = False
