"""Merge patches, and the manifests that they apply to for objects that the run has changed."""

from typing import Any

from drainlog.model import names
from drainlog.model.facts import NodeClaimFact, NodeFact, PodFact
from drainlog.model.units import Instant, Resources, format_duration, format_instant
from drainlog.sim.cluster import Traits
from drainlog.sim.reading import Body


def merged(target: object, patch: object) -> Any:
    """Applies a JSON merge patch (RFC 7386) to a copy: a null removes its key, and a list replaces the whole list."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def manifest_of(fact: NodeFact | PodFact | NodeClaimFact, traits: Traits) -> Body:
    """Turns a fact back into a manifest, leaving out a pod's scheduling constraints, which cannot change."""
    metadata: dict[str, object] = {
        "name": fact.name,
        "creationTimestamp": _time(fact.created),
        "deletionTimestamp": _time(fact.deleted),
        "labels": fact.labels,
        "annotations": fact.annotations,
        "finalizers": fact.finalizers if isinstance(fact, NodeFact) else traits.finalizers,
    }
    spec: dict[str, object]
    status: dict[str, object] = {
        "conditions": [
            {"type": c.type, "status": c.status, "reason": c.reason, "lastTransitionTime": _time(c.since)}
            for c in fact.conditions
        ]
    }
    if isinstance(fact, NodeFact):
        taints = [{"key": taint.key, "effect": taint.effect, "value": taint.value} for taint in fact.taints]
        spec = {"taints": taints, "unschedulable": fact.unschedulable, "providerID": fact.provider_id}
        status |= {"allocatable": _quantities(fact.allocatable), "nodeInfo": {"kubeletVersion": fact.kubelet_version}}
    elif isinstance(fact, NodeClaimFact):
        spec = {
            "expireAfter": format_duration(fact.expire_after),
            "terminationGracePeriod": format_duration(fact.termination_grace_period),
        }
        status |= {"nodeName": fact.node, "providerID": fact.provider_id, "capacity": _quantities(fact.capacity)}
    else:
        status["nominatedNodeName"] = fact.nominated
        owners = [{"kind": o.kind, "name": o.name, "uid": o.uid, "controller": True} for o in (fact.owner,) if o]
        annotations = fact.annotations | dict(traits.annotations)
        if fact.detached and fact.owner:
            owners, annotations[names.DETACHED_FROM] = [], f"{fact.owner.name}/{fact.owner.uid}"
            metadata["managedFields"] = [{"manager": names.DRAINLOG}]
        metadata |= {
            "namespace": fact.namespace,
            "annotations": annotations,
            "ownerReferences": owners,
            "deletionGracePeriodSeconds": fact.deletion_grace_seconds,
        }
        spec = {"nodeName": fact.node, "terminationGracePeriodSeconds": fact.grace_seconds}
        status |= {"phase": fact.phase, "startTime": _time(fact.started)}
    return {"metadata": metadata, "spec": spec, "status": status}


def _time(instant: Instant | None) -> str | None:
    return None if instant is None else format_instant(instant)


def _quantities(resources: Resources) -> dict[str, str]:
    return {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in resources.items()}
