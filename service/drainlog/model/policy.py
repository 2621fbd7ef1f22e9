"""What a DisruptionPolicy or a NodePool asks for. Each field is declared here, and nowhere else.

The docstring under a field is its entry in docs/policy.md and in the CRD, which `make manifests` writes.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.base import Value
from drainlog.model.fields import Field, Form, Part
from drainlog.model.scheduling import Selector, Taint
from drainlog.model.units import MINUTE, SECOND, Duration, Price, Resources, format_duration

_NODES = (0, 1_000_000)


class Mode(StrEnum):
    OBSERVE = "Observe"
    GUARD = "Guard"
    MANAGE = "Manage"

    def capped(self, max_mode: "Mode") -> "Mode":
        return min(self, max_mode, key=_MODES.index)

    def allows(self, needed: "Mode") -> bool:
        return _MODES.index(self) >= _MODES.index(needed)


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
    size_cached: bool = False  # Cluster Autoscaler sets a group's size from one that it read up to a minute ago


CAPABILITIES = {
    # Karpenter launches and disrupts nothing while any claim lacks a machine, so drainlog must leave it gaps.
    ProviderType.KARPENTER: Capabilities(launches_in_flight=3, needs_claim=True),
    ProviderType.WEBHOOK: Capabilities(launches_in_flight=20, takes_url=True),
    ProviderType.CLUSTER_API: Capabilities(launches_in_flight=20, grouped=True, drainer=names.CLUSTER_API),
    ProviderType.AWS_AUTO_SCALING: Capabilities(launches_in_flight=20, grouped=True, reads_lag=True, size_cached=True),
    ProviderType.DELETE_NODE: Capabilities(needs_stopped_pods=True),
    ProviderType.NONE: Capabilities(can_terminate=False),
    ProviderType.SIMULATED: Capabilities(launches_in_flight=20),
}


NAMED_PROVIDERS = tuple(kind for kind in ProviderType if kind is not ProviderType.SIMULATED)


class Provider(Part, frozen=True):
    type: Annotated[ProviderType, Field(Form.PROVIDER, choices=NAMED_PROVIDERS)]
    """What launches and terminates machines."""
    url: Annotated[str, Field(Form.URL, blank=True)] = ""
    """The http(s) address that `Webhook` needs. It is logged, so it may hold no credentials, query or fragment."""

    def checked(self, written: Collection[str]) -> Self:
        if self.capabilities.takes_url and not self.url:
            raise ValueError(".url is missing. Add it.")
        if self.url and not self.capabilities.takes_url:
            raise ValueError(".url is only for type Webhook. Remove it, or change the type.")
        return self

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


class Window(Part, frozen=True):
    """Open from each firing of a cron schedule, for a duration."""

    schedule: Annotated[str, Form.SCHEDULE]
    """A [cron schedule](#budgets), at each firing of which it begins."""
    duration: Annotated[Duration, Form.FINITE]
    """How long it lasts each time. It goes with `schedule`."""
    time_zone: Annotated[str, Field(Form.TIME_ZONE, blank=True)] = "UTC"
    """The schedule's IANA time zone."""

    def __str__(self) -> str:
        return f"from '{self.schedule}' {self.time_zone} for {format_duration(self.duration)}"


def _covers(limit: "Budget | DrainWindow", reason: str) -> bool:
    """Whether it limits the reason. One that names none limits all that can be limited."""
    return reason in (LIMITED_REASONS if limit.reasons is None else limit.reasons)


def _for_reasons(reasons: tuple[Reason, ...] | None) -> str:
    return "" if reasons is None else f"for {'/'.join(reasons) or 'no reason'}"


class Budget(Part, frozen=True):
    nodes: Annotated[Share, Field(Form.SHARE, absent="10%")]
    """A number, or a percentage of the policy's nodes rounded up."""
    # A NodePool's always names them, since Karpenter knows only three.
    reasons: Annotated[tuple[Reason, ...] | None, Field(choices=LIMITED_REASONS, default="all")] = None
    """The reasons that it covers. `[]` covers none."""
    window: Annotated[Window | None, Field(inline=True, default="always in force")] = None

    covers = _covers

    def __str__(self) -> str:
        return " ".join(str(words) for words in (self.nodes, _for_reasons(self.reasons), self.window) if words)


class DrainWindow(Part, frozen=True):
    """Drains for these reasons start only while one of their windows is open."""

    window: Annotated[Window, Field(Form.OPENING, inline=True)]
    reasons: Annotated[
        tuple[Reason, ...] | None,
        Field(
            choices=LIMITED_REASONS, default="all", not_zero="it would limit nothing. Name a reason, or leave it out"
        ),
    ] = None
    """The reasons that it is for."""

    covers = _covers

    def __str__(self) -> str:
        return f"{_for_reasons(self.reasons)} {self.window}".lstrip()


class Replace(StrEnum):
    AS_NEEDED = "AsNeeded"
    ONE_FOR_ONE = "OneForOne"


class Rollout(Part, frozen=True):
    replace: Replace = Replace.AS_NEEDED
    """`OneForOne` [replaces each node first](upgrade-a-pool.md#capacity)."""
    one_domain_at_a_time: Annotated[str, Field(Form.LABEL_KEY, blank=True)] = ""
    """A node label. [One value is finished](upgrade-a-pool.md#zone-by-zone) before the next begins."""
    canary: Annotated[int, Field(bounds=_NODES)] = 0
    """The number of nodes that [go first](upgrade-a-pool.md#a-canary)."""
    soak: Annotated[Duration, Field(Form.FINITE, blank=True)] = 0
    """How long the canary's pods must stay Ready. It needs `canary`."""

    def checked(self, written: Collection[str]) -> Self:
        if "soak" in written and not self.canary:
            raise ValueError(".soak is the wait after a canary, and there is none. Add canary: 1, or remove it.")
        return self


class Before(StrEnum):
    DRAIN = "Drain"
    TERMINATE = "Terminate"


class Hook(Part, frozen=True):
    name: Annotated[str, Form.LABEL_VALUE]
    """Unique. The drain waits while the node has the annotation `hook.drainlog.dev/NAME`."""
    before: Before
    """`Drain` is the first eviction."""
    timeout: Annotated[Duration | None, Field(Form.DURATION, blank=True)] = None
    """The longest wait."""

    def __str__(self) -> str:
        text = f"{self.name} before {self.before}"
        return text if self.timeout is None else f"{text} for at most {format_duration(self.timeout)}"


class DesiredNode(Part, frozen=True):
    selector: Annotated[Selector, Field(Form.SELECTOR, inline=True)] = ()
    kubelet_version: Annotated[str, Field(Form.KUBELET_VERSION, blank=True)] = ""
    """A version or its first components: `v1.34` matches `v1.34.3`."""

    def words(self) -> tuple[str, ...]:
        return tuple(filter(None, (*map(str, self.selector), self.kubelet_version)))


class Repair(Part, frozen=True):
    condition: Annotated[str, Form.LABEL_KEY]
    """The type of a node condition, like `Ready`."""
    status: Annotated[str, Form.STATUS]
    """`True`, `False` or `Unknown`. `Ready` `True` is refused."""
    after: Annotated[Duration, Form.FINITE]
    """How long the condition must have had that status."""

    def checked(self, written: Collection[str]) -> Self:
        if (self.condition, self.status) == ("Ready", "True"):
            raise ValueError(": Ready True would remove every healthy node. Write status False or Unknown.")
        return self

    def __str__(self) -> str:
        return f"{self.condition}={self.status} after {format_duration(self.after)}"


class Interruption(Part, frozen=True):
    deadline: Annotated[
        Duration, Field(Form.FINITE, not_zero="no pod could stop cleanly. Write a length of time, like 100s")
    ] = 100 * SECOND
    """For a notice that gives no time."""

    def __str__(self) -> str:
        return f"deadline {format_duration(self.deadline)}"


class OnDrain(StrEnum):
    """How a pod leaves a node."""

    EVICT = "Evict"
    SURGE = "Surge"
    WAIT_COMPLETED = "WaitCompleted"
    COOPERATE = "Cooperate"
    SKIP = "Skip"


TIMEOUTS = {OnDrain.SURGE: 10 * MINUTE, OnDrain.COOPERATE: 30 * MINUTE}  # the defaults; other actions have none


class PodRule(Part, frozen=True):
    name: Annotated[str, Form.LABEL_VALUE]
    """Unique in the policy, and valid as a label value."""
    action: OnDrain = OnDrain.EVICT
    """How its pods leave a node."""
    selector: Annotated[Selector, Field(Form.SELECTOR, default="all")] = ()
    """`matchLabels` and `matchExpressions`, on the pod."""
    namespace_selector: Annotated[Selector, Field(Form.SELECTOR, default="all")] = ()
    """The same, on its namespace."""
    owner_kinds: Annotated[
        tuple[str, ...],
        Field(
            Form.OWNER_KIND, not_zero="it would match no pod. Name a kind, or leave it out to match all", default="all"
        ),
    ] = ()
    """The kind of the pod's controller. `Deployment` also works; for a CronJob's pods write `Job`."""
    order: Annotated[int, Field(bounds=(-1_000_000, 1_000_000))] = 0
    """Within a [tier](drains.md#the-order-of-pods), lower goes first."""
    timeout: Annotated[
        Duration,
        Field(
            Form.FINITE,
            not_zero="no pod could move. Write a length of time, like 10m",
            default=", ".join(f"`{format_duration(length)}` for `{action}`" for action, length in TIMEOUTS.items()),
        ),
    ] = 0
    """How long the pod has to move. Other actions take no timeout."""

    def checked(self, written: Collection[str]) -> Self:
        if self.timeout and self.action not in TIMEOUTS:
            raise ValueError(f".timeout is only for {' and '.join(TIMEOUTS)}. Remove it, or change the action.")
        return replace(self, timeout=self.timeout or TIMEOUTS.get(self.action, 0))

    def __str__(self) -> str:
        return f"{self.name} ({self.action})"


class Offering(Part, frozen=True):
    instance_type: Annotated[str, Form.LABEL_VALUE]
    """Matched with a node's `node.kubernetes.io/instance-type`."""
    allocatable: Annotated[Resources, Form.ALLOCATABLE]
    """Kubernetes quantities. `pods` defaults to 110."""
    # With `absent`, events spell it out for whoever reads them, even where it is the default.
    capacity_type: Annotated[str, Field(choices=names.CAPACITY_TYPES, absent=names.CAPACITY_TYPES[0])] = "on-demand"
    """How it is bought."""
    price: Annotated[Price | None, Field(Form.PRICE, default="unknown")] = None
    """For one hour, in any one currency."""
    zone: Annotated[str, Field(Form.LABEL_VALUE, default="any")] = ""
    """Matched with `topology.kubernetes.io/zone`."""
    labels: Annotated[dict[str, str], Form.LABELS] = {}
    """What the node will have, besides the `matchLabels` of `nodeSelector` and `desiredNode`."""
    taints: Annotated[tuple[Taint, ...], Form.TAINTS] = ()
    """The taints that the node will have."""


KARPENTER_REASONS = (Reason.EMPTY, Reason.UNDERUTILIZED, Reason.DRIFTED)
ROLLOUT_REASONS = (Reason.DRIFTED, Reason.EXPIRED, Reason.MAINTENANCE)  # they go through a whole pool


class Settings(Part, frozen=True):
    """A policy's values, with a DisruptionPolicy's defaults. The log stores these attributes' names in `given`."""

    mode: Annotated[Mode, Field(recorded=lambda _: False)] = Mode.MANAGE  # it has a column of its own
    """`Observe` records. `Guard` also makes others' drains end on time. `Manage` also starts drains. The `--mode` flag
    sets the highest mode that any policy gets."""
    expire_after: Annotated[Duration | None, Form.DURATION] = None
    """The age at which a node is `Expired`."""
    enforce_expire_after: bool = False
    """Expiry ignores budgets and pods' do-not-disrupt. With no `terminationGracePeriod`, the drain gets 10m."""
    termination_grace_period: Annotated[Duration | None, Form.DURATION] = None
    """The time from the start of draining to the deadline."""
    termination_grace_period_by_reason: Annotated[dict[Reason, Duration | None], Form.DURATION] = {}
    """Replaces `terminationGracePeriod` for each [reason](drains.md#reasons) that it names. An entry for `Unhealthy`
    has no effect, and one for `Interrupted` is refused."""
    min_drain_time: Annotated[Duration, Field(Form.FINITE, recorded=lambda _: True)] = 5 * SECOND
    """The least time from the taint, and from leaving load balancers, to the end of draining."""
    consolidation_policy: Annotated[
        Consolidation, Field(recorded=lambda settings: settings.consolidate_after is not None)
    ] = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    """Which nodes are consolidated. `Balanced` weighs the saving against the disruption."""
    consolidate_after: Annotated[Duration | None, Form.DURATION] = None
    """How long after its last pod event a node may be consolidated, or take pods from one that is."""
    consolidation_grace_period: Annotated[Duration, Form.FINITE] = 0
    """How long after its last pod event a node is neither a source nor a destination of consolidation."""
    ignore_jobs_shorter_than: Annotated[Duration, Form.FINITE] = 0
    """A Job's pod that ends sooner than this is no pod event, so a CronJob does not keep an idle node. While it runs,
    it counts like any other pod."""
    workload_cooldown: Annotated[Duration, Form.FINITE] = 0
    """How long consolidation leaves a workload alone after moving it."""
    min_savings: Annotated[int, Field(Form.PERCENT, default="any saving")] = 0
    """A percentage of the removed nodes' price, like `2.5%`."""
    move_price: Annotated[int, Form.PERCENT] = 20_000
    """What consolidation must save for each pod that it [moves](consolidation.md#replacing), as a share of what the
    pool pays for an average pod."""
    headroom: Annotated[int, Form.PERCENT] = 5_000
    """The share of the pool's CPU and memory that consolidation [leaves free](overrides.md#headroom)."""
    spot_to_spot: bool = True
    """Consolidation may replace spot nodes with cheaper spot nodes, within a
    [safeguard](consolidation.md#replacing)."""
    budgets: Annotated[tuple[Budget, ...], Field(most=50, default="`[{nodes: 10%}]`", recorded=lambda _: True)] = (
        Budget(Share(10, percent=True)),
    )
    """[Limits](#budgets) on the nodes that are out at once. `[]` is no limit."""
    max_disrupted: Annotated[Share, Field(Form.SHARE, recorded=lambda _: True)] = Share(25, percent=True)
    """The most nodes that may be [out](overrides.md#budgets) at once: a number, or a percentage rounded up. Only
    `Manual` and `Interrupted` drains may exceed it."""
    force_cooldown: Annotated[Duration, Form.FINITE] = 10 * MINUTE
    """How long a drain that cut a pod's grace period short still [counts against the budgets](overrides.md#budgets)
    after it ends. `0s` turns it off."""
    desired_node: Annotated[DesiredNode | None, Field(words=DesiredNode.words)] = None
    """A node that differs from this is `Drifted`."""
    repair: tuple[Repair, ...] = ()
    """A node that matches one of these conditions for long enough is `Unhealthy`."""
    provider: Annotated[
        Provider | None,
        Field(default="`Karpenter` with a NodeClaim, else `None`", words=lambda provider: str(provider.type)),
    ] = None
    """The [provider](providers.md) that launches and terminates machines."""
    offerings: Annotated[tuple[Offering, ...], Field(words=len)] = ()
    """The [machines](#offerings) that may be launched."""
    launch_timeout: Annotated[
        Duration, Field(Form.FINITE, not_zero="no machine could come. Write a length of time, like 15m")
    ] = 15 * MINUTE
    """How long a drain waits for its replacement to be Ready."""
    discard_local_volumes: bool = False
    """A machine may be terminated although it holds a [Bound local volume](drains.md#local-volumes).
    Consolidation still leaves it."""
    cordon: bool = True
    """A node is [cordoned](drains.md#phases) as well as tainted, from `Draining` on."""
    pod_rules: Annotated[tuple[PodRule, ...], Field(most=100)] = ()
    """[How pods leave](#pod-rules). A pod gets the first that matches it. With none, it gets `Surge`."""
    paused: bool = False
    """[Nothing is started, evicted, forced or terminated](upgrade-a-pool.md#pause)."""
    windows: Annotated[tuple[DrainWindow, ...], Field(most=50)] = ()
    """[When drains may start](upgrade-a-pool.md#windows). One that would never open is refused."""
    force_outside_windows: bool = True
    """If `false`, the time to a deadline runs only inside a window of its reason."""
    min_nodes: Annotated[int, Field(bounds=_NODES)] = 0
    """The number of Ready nodes that [voluntary drains must leave](upgrade-a-pool.md#capacity)."""
    min_nodes_per_zone: Annotated[int, Field(bounds=_NODES)] = 0
    """As `minNodes`, in each zone."""
    rollout: Rollout = Rollout()
    """How `Drifted` and `Expired` nodes, and those due for `Maintenance`, are worked through."""
    hooks: Annotated[tuple[Hook, ...], Field(most=20)] = ()
    """[Points at which a drain waits](patch-and-reboot.md#hooks) for someone else."""
    interruption: Interruption | None = None
    """If set, even to `{}`, a node with [a cloud's notice](spot-nodes.md) is drained."""
    adopt_cordons_after: Annotated[
        Duration | None,
        Field(
            Form.DURATION,
            not_zero="it would drain every node the moment it is cordoned. Write a length of time, or Never",
        ),
    ] = None
    """How long someone else may keep a node cordoned before drainlog [drains it](drains.md#drains-by-cordon)."""
    schedulers: Annotated[tuple[str, ...], Field(Form.SCHEDULER, most=20)] = ()
    """The names of [other schedulers](providers.md#other-schedulers) that filter as kube-scheduler does."""

    def checked(self, written: Collection[str]) -> Self:
        if Reason.INTERRUPTED in self.termination_grace_period_by_reason:
            raise ValueError(
                ".terminationGracePeriodByReason.Interrupted: the notice sets that deadline. "
                "Write spec.interruption.deadline instead."
            )
        return self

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
