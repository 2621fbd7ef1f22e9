"""A DisruptionPolicy and a NodePool as people write them. The CRD is generated from these types."""

from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from drainlog.model.policy import LIMITED_REASONS, Before, Consolidation, Mode, OnDrain, ProviderType, Reason, Replace

# These are read as text. The marks say which unquoted spellings the API server must let through.
IntOrText = Annotated[str, Meta(extra_json_schema={"x-kubernetes-int-or-string": True})]
Scalar = Annotated[str, Meta(extra_json_schema={"x-kubernetes-preserve-unknown-fields": True})]


def about(description: str) -> Meta:
    return Meta(description=description)


class Written(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A part of a hand-written manifest. Unknown fields are refused, and None stands for one that was left out."""


ProviderName = StrEnum("ProviderName", {t.name: t for t in ProviderType if t is not ProviderType.SIMULATED})  # type: ignore[misc]


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Expression(Written, frozen=True):
    key: Annotated[str, about("The label's key.")] = ""
    operator: Annotated[str, about("In, NotIn, Exists or DoesNotExist.")] = ""
    values: Annotated[tuple[str, ...], about("For In and NotIn.")] = ()


class LabelSelector(Written, frozen=True):
    match_labels: Annotated[dict[str, str], about("Labels that it must have.")] = {}
    match_expressions: Annotated[tuple[Expression, ...], about("Requirements that must all hold.")] = ()


class DesiredNode(LabelSelector, frozen=True):
    kubelet_version: Annotated[str, about("A version or its first components, like v1.34.")] = ""


class Budget(Written, frozen=True):
    nodes: Annotated[IntOrText, about("A number, or a percentage that is rounded up. Default 10%.")] = "10%"
    reasons: Annotated[tuple[str, ...] | None, about(f"Of {', '.join(LIMITED_REASONS)}.")] = None
    schedule: Annotated[str | None, about("Cron: when the budget comes into force. Default always.")] = None
    duration: Annotated[IntOrText | None, about("How long it stays in force. Goes with schedule.")] = None


class ZonedBudget(Budget, frozen=True):
    time_zone: Annotated[str | None, about("The schedule's IANA time zone. Default UTC.")] = None


class Repair(Written, frozen=True):
    condition: Annotated[str, about("The type of a node condition, like Ready.")] = ""
    status: Annotated[Scalar, about("True, False or Unknown.")] = ""
    after: Annotated[IntOrText | None, about("How long the condition must have had that status.")] = None


class Provider(Written, frozen=True):
    type: Annotated[ProviderName | None, about("What launches and terminates machines.")] = None
    url: Annotated[str, about("For Webhook: an http(s) address with no credentials or query.")] = ""


class Taint(Written, frozen=True):
    key: Annotated[str, about("The taint's key.")] = ""
    value: Annotated[str, about("The taint's value.")] = ""
    effect: Annotated[Effect | None, about("What it does to pods that do not tolerate it.")] = None


class Offering(Written, frozen=True):
    instance_type: Annotated[str, about("The value of the node's instance-type label.")] = ""
    capacity_type: Annotated[str, about("on-demand (the default), spot or reserved.")] = "on-demand"
    zone: Annotated[str, about("The value of the node's zone label.")] = ""
    price: Annotated[Scalar | None, about("The cost of one hour.")] = None
    allocatable: Annotated[dict[str, Scalar], about("Room for pods: cpu, memory, pods (default 110) and others.")] = {}
    labels: Annotated[dict[str, str], about("Further labels that the node will have.")] = {}
    taints: Annotated[tuple[Taint, ...], about("Taints that the node will have.")] = ()


class PodRule(Written, frozen=True):
    name: Annotated[str, about("Names the rule in explanations and in SQL.")] = ""
    action: Annotated[OnDrain, about("How its pods leave a node. Default Evict.")] = OnDrain.EVICT
    selector: Annotated[LabelSelector | None, about("The pods' labels. Default all.")] = None
    namespace_selector: Annotated[LabelSelector | None, about("Their namespace's labels. Default all.")] = None
    owner_kinds: Annotated[tuple[str, ...] | None, about("Like Deployment, StatefulSet or Job. Default all.")] = None
    order: Annotated[int, about("Within a tier, lower goes first. Default 0.")] = 0
    timeout: Annotated[IntOrText | None, about("For Surge (default 10m) and Cooperate (default 30m).")] = None


class Window(Written, frozen=True):
    schedule: Annotated[str | None, about("Cron: when it opens.")] = None
    duration: Annotated[IntOrText | None, about("How long it stays open.")] = None
    time_zone: Annotated[str | None, about("The schedule's IANA time zone. Default UTC.")] = None
    reasons: Annotated[tuple[str, ...] | None, about("The reasons that it is for, as in a budget. Default all.")] = None


class Rollout(Written, frozen=True):
    replace: Annotated[Replace, about("OneForOne replaces each node first. Default AsNeeded.")] = Replace.AS_NEEDED
    one_domain_at_a_time: Annotated[str, about("A node label. One value is finished before the next begins.")] = ""
    canary: Annotated[int, about("The number of nodes that go first. Default 0.")] = 0
    soak: Annotated[IntOrText | None, about("How long the canary's pods must stay Ready. Default 0s.")] = None


class Hook(Written, frozen=True):
    name: Annotated[str, about("The drain waits while the node has the annotation hook.drainlog.dev/NAME.")] = ""
    before: Annotated[Before | None, about("Drain, which is the first eviction, or Terminate.")] = None
    timeout: Annotated[IntOrText | None, about("The longest wait. Default Never.")] = None


class Interruption(Written, frozen=True):
    deadline: Annotated[IntOrText | None, about("For a notice that gives no time. Default 100s.")] = None


class PolicySpec(Written, frozen=True):
    mode: Annotated[Mode | None, about("Manage (the default) starts drains; Guard only ends others' on time.")] = None
    node_selector: Annotated[LabelSelector | None, about("The policy's nodes; {} is all. Or give nodePool.")] = None
    node_pool: Annotated[str | None, about("A Karpenter NodePool whose nodes and values to take.")] = None
    expire_after: Annotated[IntOrText | None, about("The age at which a node is drained. Default Never.")] = None
    enforce_expire_after: Annotated[bool | None, about("Expiry ignores budgets and do-not-disrupt.")] = None
    termination_grace_period: Annotated[IntOrText | None, about("The longest a drain lasts. Default Never.")] = None
    termination_grace_period_by_reason: Annotated[
        dict[Reason, IntOrText] | None, about("Replaces terminationGracePeriod for the reasons named.")
    ] = None
    min_drain_time: Annotated[IntOrText | None, about("The shortest a drain lasts. Default 5s.")] = None
    consolidation_policy: Annotated[Consolidation | None, about("Default WhenEmptyOrUnderutilized.")] = None
    consolidate_after: Annotated[
        IntOrText | None, about("Time since a node's last pod event before it is consolidated. Default Never.")
    ] = None
    consolidation_grace_period: Annotated[
        IntOrText | None,
        about("Time since its last pod event in which a node is no source or destination. Default 0s."),
    ] = None
    ignore_jobs_shorter_than: Annotated[
        IntOrText | None, about("A Job's pod that ends sooner than this is no pod event. Default 0s.")
    ] = None
    workload_cooldown: Annotated[
        IntOrText | None, about("Time before consolidation moves the same workload again. Default 0s.")
    ] = None
    min_savings: Annotated[IntOrText | None, about("The least saving, as a percentage of the removed price.")] = None
    move_price: Annotated[
        IntOrText | None, about("What moving a pod must save, as a percentage of an average pod's cost. Default 20%.")
    ] = None
    spot_to_spot: Annotated[bool | None, about("Spot nodes may be replaced with cheaper spot nodes.")] = None
    budgets: Annotated[tuple[ZonedBudget, ...] | None, about("Limits on nodes down at once. Default 10%.")] = None
    max_disrupted: Annotated[
        IntOrText | None, about("A limit that only Manual and Interrupted drains pass. Default 25%.")
    ] = None
    force_cooldown: Annotated[
        IntOrText | None, about("Time for which a drain that cut a pod's grace short keeps its place. Default 10m.")
    ] = None
    desired_node: Annotated[DesiredNode | None, about("A node that differs from this is Drifted.")] = None
    repair: Annotated[tuple[Repair, ...] | None, about("Conditions that make a node Unhealthy.")] = None
    provider: Annotated[Provider | None, about("Default Karpenter for a node with a NodeClaim, else None.")] = None
    offerings: Annotated[tuple[Offering, ...] | None, about("The machines that may be launched, and prices.")] = None
    cordon: Annotated[bool | None, about("A node is also cordoned from Draining on. Default true.")] = None
    pod_rules: Annotated[tuple[PodRule, ...] | None, about("How pods leave. The first that matches counts.")] = None
    paused: Annotated[bool | None, about("Nothing is started, evicted, forced or terminated.")] = None
    windows: Annotated[tuple[Window, ...] | None, about("When drains may start. Default always.")] = None
    force_outside_windows: Annotated[
        bool | None, about("If false, the time to a deadline runs only inside a window. Default true.")
    ] = None
    min_nodes: Annotated[int | None, about("Ready nodes that voluntary drains leave. Default 0.")] = None
    min_nodes_per_zone: Annotated[int | None, about("The same in each zone. Default 0.")] = None
    rollout: Annotated[Rollout | None, about("How Drifted and Expired nodes are worked through.")] = None
    hooks: Annotated[tuple[Hook, ...] | None, about("Points at which a drain waits for someone else.")] = None
    interruption: Annotated[Interruption | None, about("If set, a node with a cloud's notice is drained.")] = None
    adopt_cordons_after: Annotated[
        IntOrText | None, about("Time after which a node that someone else cordoned is drained. Default Never.")
    ] = None
    schedulers: Annotated[tuple[str, ...] | None, about("Other schedulers that filter as kube-scheduler does.")] = None


class Manifest(Written, frozen=True):
    api_version: Any = None
    kind: Any = None
    metadata: Any = None
    spec: Any = None
    status: Any = None


class PoolRequirement(Expression, frozen=True):
    min_values: Any = None


class PoolTaint(Taint, frozen=True):
    time_added: Any = None


class PoolMachine(Written, frozen=True):
    expire_after: str = "720h"
    termination_grace_period: str = "Never"
    enforce_expire_after: bool | None = None
    requirements: tuple[PoolRequirement, ...] = ()
    taints: tuple[PoolTaint, ...] = ()
    startup_taints: Any = None
    node_class_ref: Any = None
    kubelet: Any = None  # of v1beta1, and often left over in v1
    resources: Any = None  # of v1beta1


class PoolMeta(Written, frozen=True):
    labels: dict[str, str] = {}
    annotations: Any = None


class PoolTemplate(Written, frozen=True):
    metadata: PoolMeta = PoolMeta()
    spec: PoolMachine = PoolMachine()


class PoolDisruption(Written, frozen=True):
    consolidation_policy: Consolidation = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    consolidate_after: str = "0s"
    consolidation_grace_period: str | None = None
    budgets: tuple[Budget, ...] = (Budget(),)


class PoolSpec(Written, frozen=True):
    disruption: PoolDisruption = PoolDisruption()
    template: PoolTemplate = PoolTemplate()
    limits: dict[str, str] = {}
    replicas: int | None = None
    weight: Any = None
