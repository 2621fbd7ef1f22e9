"""What people write in Kubernetes' and Karpenter's own shapes. `settings.py` generates the rest of a policy's."""

from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from drainlog.model.policy import KARPENTER_REASONS, Consolidation

# These are read as text. The marks say which unquoted spellings the API server must let through.
IntOrText = Annotated[str, Meta(extra_json_schema={"x-kubernetes-int-or-string": True})]
Scalar = Annotated[str, Meta(extra_json_schema={"x-kubernetes-preserve-unknown-fields": True})]


def about(description: str) -> Meta:
    return Meta(description=description)


class Written(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A part of a hand-written manifest. Unknown fields are refused, and None stands for one that was left out."""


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


class Taint(Written, frozen=True):
    key: Annotated[str, about("The taint's key.")] = ""
    value: Annotated[str, about("The taint's value.")] = ""
    effect: Annotated[Effect | None, about("What it does to pods that do not tolerate it.")] = None


class PolicyNodes(Written, frozen=True):
    node_selector: Annotated[LabelSelector | None, about("The policy's nodes; {} is all. Or give nodePool.")] = None
    node_pool: Annotated[str | None, about("A Karpenter NodePool whose nodes and values to take.")] = None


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


class PoolBudget(Written, frozen=True):
    nodes: str | None = None
    reasons: tuple[str, ...] = KARPENTER_REASONS
    schedule: str | None = None
    duration: str | None = None


class PoolDisruption(Written, frozen=True):
    consolidation_policy: Consolidation = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    consolidate_after: str = "0s"
    consolidation_grace_period: str | None = None
    budgets: tuple[PoolBudget, ...] = (PoolBudget(),)


class PoolSpec(Written, frozen=True):
    disruption: PoolDisruption = PoolDisruption()
    template: PoolTemplate = PoolTemplate()
    limits: dict[str, str] = {}
    replicas: int | None = None
    weight: Any = None
