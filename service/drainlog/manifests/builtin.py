"""The fact of each kind of object that is not a policy.

`flaws` are the paths of values that had the wrong shape and were left out. What is lost is read in the way that
disrupts least.
"""

import re
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from drainlog.manifests import wire
from drainlog.manifests.needs import LABEL_OPERATORS, needs_of, node_terms_of, resources_of, selector_of
from drainlog.manifests.owners import MIRROR, ownership
from drainlog.model import facts, names
from drainlog.model.facts import Condition, Owner
from drainlog.model.policy import Share
from drainlog.model.scheduling import Requirement, Taint
from drainlog.model.units import (
    MAX_DURATION,
    SECOND,
    Duration,
    Instant,
    Resources,
    parse_duration,
    parse_instant,
    read_instant,
)

MAX_ANNOTATION_CHARS = 256
MAX_MESSAGE_CHARS = 512
MAX_GRACE_SECONDS = MAX_DURATION // SECOND
# Age starts drains, so a node of unknown age counts as not born yet.
UNKNOWN_CREATION = parse_instant("2200-01-01T00:00:00Z")

_MAX_CACHED_VALUES = 16384
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_REPLICA_SET = re.compile(r"([-.a-z0-9]{1,253}(?<=[a-z0-9]))/([!-~]{1,400})")
_SHARE = re.compile(r"([0-9]{1,10})(%?)")
_VM_EVENT = re.compile(r"([A-Za-z]{1,20}) (?:Scheduled|Started)\b(?:: ([\w ,:]{1,40} GMT))?")
_REGION = "topology.kubernetes.io/region"
_VOLUME_TOPOLOGY = {
    names.ZONE: names.ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": names.ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
_MIGRATED_TO = {
    "aws_elastic_block_store": "ebs.csi.aws.com",
    "azure_disk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "gce_persistent_disk": "pd.csi.storage.gke.io",
    "portworx_volume": "pxd.portworx.com",
}
_AUTOSCALERS = ("karpenter", "autoscaler", "termination-handler", "kured")
_AUTOSCALER_REASONS = ("Disruption", "ScaleDown", "TerminatingOnInterruption", "SpotInterrupted")

Flaws = tuple[str, ...]
_instant = lru_cache(_MAX_CACHED_VALUES)(read_instant)


def _created(meta: wire.Meta) -> Instant:
    created = _instant(meta.creation_timestamp)
    return UNKNOWN_CREATION if created is None else created


def _duration(text: str) -> Duration | None:
    try:
        return parse_duration(text)
    except ValueError:
        return None


@lru_cache(_MAX_CACHED_VALUES)
def _condition(name: str, status: str, reason: str, since: wire.Time) -> Condition:
    return Condition(intern(name), intern(status), intern(reason[:MAX_ANNOTATION_CHARS]), _instant(since))


def _conditions(written: Iterable[wire.Condition]) -> tuple[Condition, ...]:
    by_type = {c.type: _condition(c.type, c.status, c.reason, c.last_transition_time) for c in written if c.type}
    return tuple([by_type[name] for name in sorted(by_type)])


def _labels(meta: wire.Meta) -> dict[str, str]:
    return {intern(key): intern(value) for key, value in meta.labels.items()}


def _annotations(meta: wire.Meta, allowed: frozenset[str]) -> dict[str, str]:
    return {key: value[:MAX_ANNOTATION_CHARS] for key, value in meta.annotations.items() if key in allowed}


def _lost(flaws: Flaws, *paths: str) -> bool:
    """Whether the value at one of these paths, a part of it or something that holds it was left out."""
    return any(flaw.startswith(path) or path.startswith(flaw + ".") for flaw in flaws for path in paths)


def _detached_from(meta: wire.ManagedMeta, owner: Owner | None) -> Owner | None:
    """The ReplicaSet from which a surge has taken the pod, unless it is back or another controller has adopted it."""
    if names.DETACHED_FROM not in meta.annotations or names.TEMPLATE_HASH in meta.labels:
        return None
    if (match := _REPLICA_SET.fullmatch(meta.annotations[names.DETACHED_FROM])) is None:
        return None
    former = Owner("ReplicaSet", match[1], match[2])
    if owner is None or owner == former:  # it has lost its Deployment, or else someone has copied the annotation
        return former if any(entry.manager == names.DRAINLOG for entry in meta.managed_fields) else None
    return former if (owner.kind, owner.name) == ("Deployment", former.name.rpartition("-")[0]) else None


def _finished(status: wire.PodStatus) -> Instant | None:
    containers = status.container_statuses + status.init_container_statuses
    exits = [_instant(container.state.terminated.finished_at) for container in containers]
    changes = [_instant(condition.last_transition_time) for condition in status.conditions]
    return max(filter(None, exits), default=None) or max(filter(None, changes), default=None)


def _initializing(status: wire.PodStatus) -> bool:
    states = [container.state for container in status.init_container_statuses]
    if not any(state.running or state.terminated.finished_at for state in states):
        return False
    states += [container.state for container in status.container_statuses]
    return all(state.waiting.reason in ("", "PodInitializing", "ContainerCreating") for state in states)


def pod(obj: wire.Pod, flaws: Flaws) -> facts.PodFact:
    meta, spec, status = obj.metadata, obj.spec, obj.status
    annotations = _annotations(meta, names.POD_ANNOTATIONS)
    if flaws:
        if _lost(flaws, f"metadata.annotations.{names.DO_NOT_DISRUPT}"):
            annotations[names.DO_NOT_DISRUPT] = "true"
        if any(flaw.endswith(f"annotations.{names.DISRUPT_WINDOW}") for flaw in flaws):
            annotations[names.DISRUPT_WINDOW] = ""
        if _lost(flaws, "spec.tolerations"):
            # A toleration that lost its key would tolerate the drain, and the pod would die with its node.
            obj = replace(obj, spec=replace(spec, tolerations=()))
    created, started = _instant(meta.creation_timestamp), _instant(status.start_time)
    deleted = _instant(meta.deletion_timestamp)
    bad_time = (
        (created is None and meta.creation_timestamp)
        or (started is None and status.start_time)
        or (deleted is None and meta.deletion_timestamp)
    )
    owner, disowned, unproven = ownership(meta.owner_references, MIRROR in meta.annotations)
    former = _detached_from(meta, owner)
    return facts.PodFact(
        uid=meta.uid,
        name=meta.name,
        namespace=intern(meta.namespace),
        created=created or 0,
        node=intern(spec.node_name),
        phase=intern(status.phase or "Pending"),
        owner=former or owner,
        labels=_labels(meta),
        annotations=annotations,
        grace_seconds=max(0, min(spec.termination_grace_period_seconds, MAX_GRACE_SECONDS)),
        priority=spec.priority,
        critical=spec.priority_class_name in _CRITICAL_CLASSES,
        started=started,
        finished=_finished(status) if status.phase in ("Succeeded", "Failed") else None,
        deleted=deleted,
        deletion_grace_seconds=max(0, min(meta.deletion_grace_period_seconds, MAX_GRACE_SECONDS)),
        needs=needs_of(obj, damaged=bool(flaws or bad_time)),
        conditions=_conditions([c for c in status.conditions if c.type in names.POD_CONDITIONS]),
        nominated="" if spec.node_name else status.nominated_node_name,
        detached=former is not None,
        completes=spec.restart_policy in ("Never", "OnFailure") or _lost(flaws, "spec.restartPolicy"),
        initializing=status.phase == "Pending" and _initializing(status),
        resized=meta.generation > 1,
        disowned=disowned,
        unproven=unproven,
    )


def node(obj: wire.Node, flaws: Flaws) -> facts.NodeFact:
    meta = obj.metadata
    annotations = _annotations(meta, names.NODE_ANNOTATIONS)
    annotations |= {key: "" for key in meta.annotations if key.startswith(names.HOOK_PREFIX)}
    if _lost(flaws, "metadata.labels", *(f"metadata.annotations.{a}" for a in names.NODE_ANNOTATIONS)):
        annotations[names.HOLD] = "true"
    return facts.NodeFact(
        uid=meta.uid,
        name=intern(meta.name),
        created=_created(meta),
        deleted=_instant(meta.deletion_timestamp),
        labels=_labels(meta),
        annotations=annotations,
        finalizers=meta.finalizers,
        taints=tuple(Taint(taint.key, taint.effect, taint.value) for taint in obj.spec.taints),
        unschedulable=obj.spec.unschedulable or _lost(flaws, "spec.taints", "spec.unschedulable"),
        allocatable=resources_of(obj.status.allocatable, set()),
        provider_id=obj.spec.provider_id,
        kubelet_version=obj.status.node_info.kubelet_version,
        conditions=_conditions(_vm_event(c) if c.type == names.VM_EVENT else c for c in obj.status.conditions),
    )


def _vm_event(condition: wire.WordedCondition) -> wire.Condition:
    """Keeps the event and its time from a message like `Preempt Scheduled: Mon, 02 Mar 2026 19:01:45 GMT`."""
    if not (found := _VM_EVENT.match(condition.message)):
        return condition
    try:
        return replace(condition, reason=f"{found[1]} {parsedate_to_datetime(found[2] or '').isoformat()}")
    except (ValueError, OverflowError):
        return replace(condition, reason=found[1])


def pdb(obj: wire.Pdb, flaws: Flaws) -> facts.PdbFact:
    meta, spec, status = obj.metadata, obj.spec, obj.status
    selector = selector_of(spec.selector)
    if _lost(flaws, "spec.selector") or any(r.op not in LABEL_OPERATORS for r in selector or ()):
        selector = ()
    return facts.PdbFact(
        uid=meta.uid,
        name=meta.name,
        namespace=meta.namespace,
        selector=selector,
        min_available=str(spec.min_available),
        max_unavailable=str(spec.max_unavailable),
        always_allow_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        allowed=status.disruptions_allowed,
        healthy=status.current_healthy,
        desired=status.desired_healthy,
        expected=status.expected_pods,
        stale=status.observed_generation < meta.generation,
        sync_failed=any((c.type, c.reason) == ("DisruptionAllowed", "SyncFailed") for c in status.conditions),
    )


def attachment(obj: wire.Attachment, flaws: Flaws) -> facts.AttachmentFact:
    meta = obj.metadata
    return facts.AttachmentFact(meta.uid, meta.name, obj.spec.node_name, obj.spec.source.persistent_volume_name)


def pvc(obj: wire.Pvc, flaws: Flaws) -> facts.PvcFact:
    meta = obj.metadata
    ephemeral = any(owner.kind == "Pod" and owner.controller for owner in meta.owner_references)
    return facts.PvcFact(meta.uid, meta.name, meta.namespace, obj.spec.volume_name, ephemeral, obj.spec.access_modes)


def pv(obj: wire.Pv, flaws: Flaws) -> facts.PvFact:
    meta, spec = obj.metadata, obj.spec
    terms = node_terms_of(spec.node_affinity.required)
    topology = tuple(
        Requirement(key, "In", tuple(meta.labels[label].split("__")))
        for label, key in _VOLUME_TOPOLOGY.items()
        if label in meta.labels
    )
    if topology:
        terms = (topology,) if terms is None else tuple(term + topology for term in terms)
    local = spec.local is not None or spec.host_path is not None
    driver = next((name for field, name in _MIGRATED_TO.items() if getattr(spec, field)), spec.csi.driver)
    return facts.PvFact(
        meta.uid, meta.name, () if flaws else terms, local, access_modes=spec.access_modes, driver=driver
    )


def csi_node(obj: wire.CsiNode, flaws: Flaws) -> facts.CsiNodeFact:
    limits = {d.name: d.allocatable.count for d in obj.spec.drivers or () if d.allocatable.count is not None}
    return facts.CsiNodeFact(obj.metadata.uid, obj.metadata.name, limits)


def paused_names(listed: str) -> tuple[str, ...]:
    return tuple(sorted({name[:MAX_ANNOTATION_CHARS] for name in listed.replace(",", " ").split()}))


def pauses_in(listed: str) -> dict[str, tuple[str, Instant | None]]:
    """For each name, its longest entry and when that ends. One whose end cannot be read has none."""
    entries = [(entry, read_instant(entry.partition("=")[2])) for entry in paused_names(listed)]
    entries.sort(key=lambda each: (each[1] is None, each[1]))
    return {entry.partition("=")[0]: (entry, end) for entry, end in entries}


def namespace(obj: wire.Object, flaws: Flaws) -> facts.NamespaceFact:
    meta = obj.metadata
    annotations = meta.annotations if meta.name == names.PAUSE_NAMESPACE else {}
    pauses, resumed = pauses_in(annotations.get(names.PAUSED, "")), paused_names(annotations.get(names.RESUMED, ""))
    ends = {name: end for name, (_, end) in pauses.items() if end is not None}
    return facts.NamespaceFact(meta.uid, meta.name, meta.labels, tuple(sorted(pauses)), resumed, ends)


def daemon_set(obj: wire.Controller, flaws: Flaws) -> facts.DaemonSetFact:
    meta, template = obj.metadata, obj.spec.template
    needs = needs_of(template, damaged=bool(flaws))
    return facts.DaemonSetFact(meta.uid, meta.name, meta.namespace, template.metadata.labels, needs)


def _controller(obj: wire.Controller) -> tuple[str, str, str, int, int, Resources]:
    meta, spec = obj.metadata, obj.spec
    min_ready = max(0, min(spec.min_ready_seconds, MAX_GRACE_SECONDS))
    return meta.uid, meta.name, meta.namespace, spec.replicas, min_ready, needs_of(spec.template, False).requests


def deployment(obj: wire.Controller, flaws: Flaws) -> facts.DeploymentFact:
    strategy = obj.spec.strategy
    rolls = strategy.type == "RollingUpdate" and not _lost(flaws, "spec.strategy", "spec.replicas", "spec.minReady")
    surges = rolls and bool(str(strategy.rolling_update.max_surge).strip("0%"))
    share = _SHARE.fullmatch(str(strategy.rolling_update.max_unavailable)) if rolls else None
    return facts.DeploymentFact(*_controller(obj), surges, Share(int(share[1]), bool(share[2])) if share else Share(0))


def stateful_set(obj: wire.Controller, flaws: Flaws) -> facts.StatefulSetFact:
    return facts.StatefulSetFact(*_controller(obj))


def replica_set(obj: wire.Controller, flaws: Flaws) -> facts.ReplicaSetFact | None:
    deployed = any(owner.controller and owner.kind == "Deployment" for owner in obj.metadata.owner_references)
    return None if deployed else facts.ReplicaSetFact(*_controller(obj))


def node_claim(obj: wire.NodeClaim, flaws: Flaws) -> facts.NodeClaimFact:
    meta, status = obj.metadata, obj.status
    # Karpenter 1.2.0 to 1.3.0 repeat the type as the reason, and put the cause in the message.
    conditions = (
        replace(c, reason=c.message) if c.type == "DisruptionReason" and c.reason in ("", c.type) else c
        for c in status.conditions
    )
    return facts.NodeClaimFact(
        uid=meta.uid,
        name=meta.name,
        created=_created(meta),
        deleted=_instant(meta.deletion_timestamp),
        node=status.node_name,
        provider_id=status.provider_id,
        labels=_labels(meta),
        annotations=_annotations(meta, names.NODE_CLAIM_ANNOTATIONS),
        expire_after=None if _lost(flaws, "spec.expireAfter") else _duration(obj.spec.expire_after),
        termination_grace_period=_duration(obj.spec.termination_grace_period),
        capacity=resources_of(status.capacity, set()),
        conditions=_conditions(conditions),
    )


def notice(obj: wire.Event, flaws: Flaws) -> facts.KubeEventFact | None:
    about, source = obj.involved_object, obj.source.component or obj.reporting_component
    if about.kind not in ("Node", "NodeClaim") or names.DRAINLOG in source or source == "kubelet":
        return None
    if not (any(word in source.lower() for word in _AUTOSCALERS) or obj.reason.startswith(_AUTOSCALER_REASONS)):
        return None
    first_seen = _instant(obj.first_timestamp) or _instant(obj.event_time) or _instant(obj.metadata.creation_timestamp)
    return facts.KubeEventFact(
        uid=obj.metadata.uid,
        name=about.name[:MAX_ANNOTATION_CHARS],
        about_kind=about.kind,
        about_uid=about.uid[:MAX_ANNOTATION_CHARS],
        source=source[:MAX_ANNOTATION_CHARS],
        reason=obj.reason[:MAX_ANNOTATION_CHARS],
        message=obj.message[:MAX_MESSAGE_CHARS],
        first_seen=first_seen or 0,
    )
