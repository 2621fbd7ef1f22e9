"""From a scenario's manifests to facts, with what they leave out filled in. Unlike a watch, it refuses odd values."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from drainlog.manifests import builtin, wire
from drainlog.manifests.nodepool import V1BETA1
from drainlog.manifests.reshape import reshape
from drainlog.manifests.signatures import managed, with_signatures
from drainlog.manifests.values import BadField, duration, parsed
from drainlog.model import names
from drainlog.model.facts import Condition, NodeClaimFact, NodeFact, Owner, PodFact, find_condition
from drainlog.model.policy import Share
from drainlog.model.scheduling import Toleration
from drainlog.model.units import SECOND, Instant, parse_instant, parse_quantity
from drainlog.sim.cluster import Traits
from drainlog.sim.operators import SIGNALS
from drainlog.sim.pdbs import share_of
from drainlog.sim.workloads import WorkloadSpec

T = TypeVar("T")
Body: TypeAlias = Mapping[str, Any]

DEFAULT_ALLOCATABLE = {"cpu": 4000, "memory": 16 * 2**30, "pods": 110}
_DURATIONS = {  # the fields of `Traits`, by annotation
    "sim.drainlog.dev/start-after": "start_after",
    "sim.drainlog.dev/stop-after": "stop_after",
    "sim.drainlog.dev/run-for": "run_for",
    "sim.drainlog.dev/move-after": "move_after",
}
MOVED_ON = "sim.drainlog.dev/moved-on"
NEVER_READY_ON = "sim.drainlog.dev/never-ready-on"


class _Rolling(wire.RollingUpdate, frozen=True):
    max_unavailable: int | str = ""


class _Strategy(wire.Strategy, frozen=True):
    rolling_update: _Rolling = _Rolling()
    canary: _Rolling | None = None  # of an Argo Rollout


class _Ordinals(wire.Wire, frozen=True):
    start: int = 0


class _FailureRule(wire.Wire, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[wire.Condition, ...] = ()


class _FailurePolicy(wire.Wire, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class _WorkloadSpec(wire.Wire, frozen=True):
    template: wire.Pod = wire.Pod()
    workload_ref: wire.Reference | None = None  # where an Argo Rollout has its template
    replicas: int = 1
    min_ready_seconds: int = 0
    strategy: _Strategy | None = None
    update_strategy: _Strategy = _Strategy()
    pod_management_policy: str = "OrderedReady"
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[wire.Object, ...] = ()
    parallelism: int | None = None
    completions: int | None = None
    suspend: bool = False
    backoff_limit: int = 6
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _WorkloadStatus(wire.Wire, frozen=True):
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[wire.Condition, ...] = ()


class _Workload(wire.Object, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()


class _ServiceSpec(wire.Wire, frozen=True):
    selector: dict[str, str] = {}


class _Service(wire.Object, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()


class _QuotaSpec(wire.Wire, frozen=True):
    hard: wire.Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Any = None


class _Quota(wire.Object, frozen=True):
    spec: _QuotaSpec = _QuotaSpec()


def shaped(body: Body, shape: type[T]) -> T:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError:
        value, flaws = reshape(body, shape)
    if flaws:
        raise BadField(flaws[0].message)
    return value


def _created(meta: wire.Meta, now: Instant) -> Instant:
    if meta.deletion_timestamp:
        parsed("metadata.deletionTimestamp", parse_instant, meta.deletion_timestamp)
    if not meta.creation_timestamp:
        return now
    return parsed("metadata.creationTimestamp", parse_instant, meta.creation_timestamp)


def _dated(
    given: tuple[Condition, ...], defaults: list[Condition], before: tuple[Condition, ...], now: Instant
) -> tuple[Condition, ...]:
    """Merges conditions over the defaults. One with no time keeps its old time, unless its status has changed."""
    by_type = {c.type: find_condition(before, c.type) or c for c in defaults} | {c.type: c for c in given}
    for name, condition in by_type.items():
        if condition.since is None:
            old = find_condition(before, name)
            by_type[name] = replace(condition, since=old.since if old and old.status == condition.status else now)
    return tuple(by_type[name] for name in sorted(by_type))


def read_node(body: Body, uid: str, now: Instant, before: NodeFact | None) -> NodeFact:
    written = shaped(body, wire.Node)
    node, created = with_signatures(builtin.node(written, ()), lambda: managed(body)), _created(written.metadata, now)
    allocatable = DEFAULT_ALLOCATABLE | {
        name: parsed("status.allocatable", partial(parse_quantity, name), str(quantity))
        for name, quantity in (written.status.allocatable or written.status.capacity).items()
    }
    ready = Condition("Ready", "True", since=created)
    return replace(
        node,
        uid=uid,
        created=created,
        labels={names.HOSTNAME: node.name} | node.labels,
        allocatable=allocatable,
        conditions=_dated(node.conditions, [ready], before.conditions if before else (), now),
    )


def read_claim(body: Body, uid: str, now: Instant, before: NodeClaimFact | None) -> tuple[NodeClaimFact, Traits]:
    written = shaped(body, wire.NodeClaim)
    parsed("spec.expireAfter", duration, written.spec.expire_after)
    parsed("spec.terminationGracePeriod", duration, written.spec.termination_grace_period)
    claim = builtin.node_claim(written, ())
    if body.get("apiVersion") == V1BETA1:  # it expires by its NodePool alone
        claim = replace(claim, expire_after=None)
    conditions = _dated(claim.conditions, [], before.conditions if before else (), now)
    finalizers = written.metadata.finalizers or (() if before else (names.KARPENTER_FINALIZER,))
    claim = replace(claim, uid=uid, created=_created(written.metadata, now), conditions=conditions)
    return claim, Traits(finalizers=finalizers)


def read_pod(body: Body, uid: str, now: Instant, before: PodFact | None) -> tuple[PodFact, Traits]:
    written = shaped(body, wire.Pod)
    pod, created = _pod(written), _created(written.metadata, now)
    phase = written.status.phase or ("Running" if pod.node else "Pending")
    defaults = [Condition("PodScheduled", "True", since=created)] if pod.node else []
    if phase == "Running":
        defaults.append(Condition("Ready", "True", since=created))
    grace = pod.deletion_grace_seconds
    if pod.deleted is not None and "deletionGracePeriodSeconds" not in body["metadata"]:
        grace = pod.grace_seconds
    pod = replace(
        pod,
        uid=uid,
        created=created,
        phase=phase,
        owner=_identified(pod.owner, pod.namespace),
        started=pod.started or (created if phase != "Pending" else None),
        finished=(pod.finished or now) if pod.terminal else None,
        deletion_grace_seconds=grace,
        conditions=_dated(pod.conditions, defaults, before.conditions if before else (), now),
    )
    return pod, _traits(written)


def _identified(owner: Owner | None, namespace: str) -> Owner | None:
    return replace(owner, uid=f"sim-{owner.kind}/{namespace}/{owner.name}") if owner and not owner.uid else owner


def _pod(written: wire.Pod) -> PodFact:
    pod = builtin.pod(written, ())
    if "quantity" in pod.needs.unmodelled:
        raise BadField("a request or limit is not a quantity. Write it like 4, 500m or 15Gi.")
    return pod


def _traits(written: wire.Pod) -> Traits:
    annotations = {k: text for k, text in written.metadata.annotations.items() if k.startswith("sim.drainlog.dev/")}
    known = (*_DURATIONS, MOVED_ON, NEVER_READY_ON)
    for key in annotations:
        if key not in known:
            raise BadField(f"unknown annotation {key[:64]!r}. Use one of: {', '.join(known)}.")
    if (moved_on := annotations.get(MOVED_ON, "")) not in ("", *SIGNALS):
        raise BadField(f"{MOVED_ON} cannot be {moved_on[:64]!r}. Use one of: {', '.join(SIGNALS)}.")
    label = annotations.get(NEVER_READY_ON, "")
    if NEVER_READY_ON in annotations and label.find("=") < 1:
        raise BadField(f"{NEVER_READY_ON} cannot be {label[:64]!r}. Write a node's label, like image=v2.")
    traits = Traits(
        moved_on=moved_on,
        never_ready_on=label,
        annotations=tuple(annotations.items()),
        finalizers=written.metadata.finalizers,
        timed_tolerations=tuple(
            (Toleration(t.key, t.operator or "Equal", t.value, t.effect), max(0, t.toleration_seconds) * SECOND)
            for t in written.spec.tolerations
            if t.toleration_seconds is not None
        ),
    )
    given = {field: key for key, field in _DURATIONS.items() if key in annotations}
    return replace(traits, **{field: parsed(key, duration, annotations[key]) for field, key in given.items()})


def read_workload(body: Body, kind: str, uid: str) -> WorkloadSpec:
    written = shaped(body, _Workload)
    meta, spec, status = written.metadata, written.spec, written.status
    for field in ("replicas", "parallelism", "completions"):
        if (getattr(spec, field) or 0) < 0:
            raise BadField(f"spec.{field} cannot be negative.")
    replicas, completions = spec.replicas, spec.completions
    if kind == "Job":
        ended = any(c.type in ("Complete", "Failed") and c.status == "True" for c in status.conditions)
        replicas = 0 if ended or spec.suspend else 1 if spec.parallelism is None else spec.parallelism
    strategy = spec.strategy or spec.update_strategy
    rolling = strategy.canary or strategy.rolling_update
    unavailable = Share(1) if kind == "DaemonSet" else Share(25, percent=True)
    if rolling.max_unavailable != "":
        unavailable = parsed("maxUnavailable", share_of, str(rolling.max_unavailable))
    template = (body.get("spec") or {}).get("template")
    if not template:
        raise BadField("spec.template is missing.")
    max_surge = parsed("maxSurge", share_of, str(rolling.max_surge))
    on_disruption = (
        rule.action
        for rule in spec.pod_failure_policy.rules
        if any(condition.type == "DisruptionTarget" for condition in rule.on_pod_conditions)
    )
    return WorkloadSpec(
        kind=kind,
        namespace=meta.namespace,
        name=meta.name,
        uid=uid,
        template=replace(_pod(spec.template), namespace=meta.namespace),
        traits=_traits(spec.template),
        revision=hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:8],
        replicas=replicas,
        strategy=strategy.type,
        max_surge=max_surge,
        surges=strategy.type == "RollingUpdate" and max_surge.amount > 0,
        max_unavailable=unavailable,
        min_ready_seconds=max(0, spec.min_ready_seconds),
        ordered=spec.pod_management_policy != "Parallel",
        first_ordinal=spec.ordinals.start,
        claim_templates=tuple(claim.metadata.name for claim in spec.volume_claim_templates),
        completions=completions,
        succeeded=status.succeeded,
        failed=status.failed,
        backoff_limit=spec.backoff_limit,
        ignores_disruptions=next(on_disruption, "") == "Ignore",
    )


def read_workload_reference(rollout: Body) -> wire.Reference | None:
    return shaped(rollout, _Workload).spec.workload_ref


def read_selector(service: Body) -> dict[str, str]:
    return shaped(service, _Service).spec.selector


def read_pod_limit(quota: Body) -> int | None:
    """The number of pods that a ResourceQuota allows. One with scopes is taken to allow any number."""
    spec = shaped(quota, _Quota).spec
    if "pods" not in spec.hard or spec.scopes or spec.scope_selector:
        return None
    return parsed("spec.hard.pods", partial(parse_quantity, "pods"), str(spec.hard["pods"]))
