"""A Karpenter NodePool as a policy, with Karpenter's defaults and meanings."""

from collections.abc import Mapping
from typing import Any

from drainlog.manifests import settings, values, written
from drainlog.manifests.needs import NODE_OPERATORS
from drainlog.manifests.reshape import reshape
from drainlog.manifests.values import BadField, parsed
from drainlog.model.policy import KARPENTER_REASONS, Budget, Consolidation, PoolTemplate, Settings, Share

V1BETA1 = "karpenter.sh/v1beta1"
GRACE_ANNOTATION = "drainlog.dev/consolidation-grace-period"
ENFORCE_ANNOTATION = "drainlog.dev/enforce-expire-after"

_BUDGETS = "spec.disruption.budgets"
_FROZEN = (Budget(Share(0), KARPENTER_REASONS),)


def as_v1(spec: Any) -> Any:
    """Converts the spec of a v1beta1 NodePool. What has the wrong shape is left for `read_node_pool` to report."""
    match spec:
        case {"disruption": dict(old)}:
            disruption, template = dict(old), spec.get("template") or {}
        case _:
            return spec
    if disruption.get("consolidationPolicy") == "WhenUnderutilized":
        disruption["consolidationPolicy"] = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED.value
    age = disruption.pop("expireAfter", None)
    if age is not None and isinstance(template, dict) and isinstance(machine := template.get("spec") or {}, dict):
        template = template | {"spec": machine | {"expireAfter": age}}
    return spec | {"disruption": disruption, "template": template}


def _budgets(budgets: tuple[written.PoolBudget, ...]) -> tuple[Budget, ...]:
    for i, budget in enumerate(budgets):
        for reason in budget.reasons:
            parsed(f"{_BUDGETS}[{i}].reasons", values.one_of([*map(str, KARPENTER_REASONS)]), reason)
    return tuple(settings.read_setting("budgets", _BUDGETS, budgets))


def read_node_pool(body: object, annotations: Mapping[str, str], in_cluster: bool) -> tuple[Settings, PoolTemplate]:
    """Reads a NodePool's spec. In the cluster, unknown fields are ignored, since Karpenter may be a later release."""
    spec, flaws = reshape(body, written.PoolSpec, "spec")
    if in_cluster:
        flaws = [flaw for flaw in flaws if not flaw.unknown_field]
    for flaw in flaws:
        if flaw.path == "spec.disruption.expireAfter":
            raise BadField(f"{flaw.path} has moved in karpenter.sh/v1. Write it as spec.template.spec.expireAfter.")
        if not (in_cluster and flaw.path.startswith(_BUDGETS)):
            raise BadField(flaw.message)
    try:
        budgets = _FROZEN if flaws else _budgets(spec.disruption.budgets)
    except BadField:
        if not in_cluster:
            raise
        budgets = _FROZEN  # what Karpenter does with a budget that it cannot read

    disruption, machine = spec.disruption, spec.template.spec
    enforce = machine.enforce_expire_after
    if enforce is None:
        text = annotations.get(ENFORCE_ANNOTATION, "false").strip().lower()
        enforce = parsed(f"annotation {ENFORCE_ANNOTATION}", values.one_of(("true", "false")), text) == "true"
    if disruption.consolidation_grace_period is None:
        grace = f"annotation {GRACE_ANNOTATION}", annotations.get(GRACE_ANNOTATION, "0s")
    else:
        grace = "spec.disruption.consolidationGracePeriod", disruption.consolidation_grace_period

    path = "spec.template.spec"
    read = Settings(
        expire_after=parsed(f"{path}.expireAfter", values.duration, machine.expire_after),
        enforce_expire_after=enforce,
        termination_grace_period=parsed(
            f"{path}.terminationGracePeriod", values.duration, machine.termination_grace_period
        ),
        consolidation_policy=disruption.consolidation_policy,
        consolidate_after=parsed("spec.disruption.consolidateAfter", values.duration, disruption.consolidate_after),
        consolidation_grace_period=parsed(grace[0], values.finite, grace[1]),
        budgets=budgets,
    )
    operators = (*NODE_OPERATORS, "Gte", "Lte")
    template = PoolTemplate(
        labels=values.labels_of("spec.template.metadata.labels", spec.template.metadata.labels),
        taints=values.taints_of(f"{path}.taints", machine.taints),
        requirements=values.requirements_of(f"{path}.requirements", machine.requirements, operators),
        limits=values.resources_of("spec.limits", spec.limits),
        static=spec.replicas is not None,
    )
    return read, template
