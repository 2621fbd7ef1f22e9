"""Takes a pod from its ReplicaSet and gives it back. Each is one patch, so a crash leaves nothing half done."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from drainlog.kube.answers import Head, Metadata, Rejected, Stored, StoredMetadata
from drainlog.kube.client import Api
from drainlog.kube.outcomes import Refused, Stop, stop_if_replaced
from drainlog.kube.resources import Target, member, namespaced
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.actions import Surge, SurgeAction, Unsurge
from drainlog.model.facts import Kind, PodFact, template_hash
from drainlog.model.inputs import Outcome, Result

_GRANT = "Surge needs the chart value rbac.surge=true"


class _Service(Head):
    class Spec(msgspec.Struct):
        selector: dict[str, str] | None = None

    spec: Spec


@asynccontextmanager
async def _naming_the_chart_value() -> AsyncIterator[None]:
    try:
        yield
    except Rejected as error:
        if not error.status.denied_by_rbac:
            raise
        raise Stop(Result.ERROR, "", f"{_GRANT}: {error}", error.status.code) from None


@_naming_the_chart_value()
async def surge(api: Api, action: Surge) -> Outcome:
    pod, stored = await _read_pod(api, action)
    if pod.detached:
        return Outcome(Result.OK)
    if not pod.active:
        raise Refused("", "the pod is terminating or has finished")
    owner = pod.owner
    if owner is None or (owner.kind, owner.name) != ("ReplicaSet", action.replica_set):
        raise Refused("", f"the pod no longer belongs to ReplicaSet {action.replica_set}")
    if pod.labels.get(names.TEMPLATE_HASH) != template_hash(owner.name):
        raise Refused("", f"its label {names.TEMPLATE_HASH} is not that of {owner.name}, so it could not be put back")
    if service := await _service_that_selects_the_hash(api, pod):
        raise Refused("", f"Service {service} selects the pod by {names.TEMPLATE_HASH}, and would stop using it")
    return await _patch(api, pod, stored, label=None, detached_from=f"{owner.name}/{owner.uid}")


@_naming_the_chart_value()
async def unsurge(api: Api, action: Unsurge) -> Outcome:
    pod, stored = await _read_pod(api, action)
    if not pod.detached or pod.owner is None or pod.deleted is not None:
        return Outcome(Result.OK)
    if uid := await _living_replica_set(api, pod.namespace, pod.owner.name):
        # Not left to adoption: a ReplicaSet that is deleted a moment later adopts nothing, and the pod would stay.
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": pod.owner.name, "uid": uid, "controller": True}
        owners = stored.owner_references or []
        if not any(reference.get("controller") for reference in owners):
            owners = [*owners, owner]
        label = template_hash(pod.owner.name)
        return await _patch(api, pod, stored, label=label, detached_from=None, ownerReferences=owners)
    options = {"preconditions": {"uid": pod.uid, "resourceVersion": stored.resource_version}}
    reply = await api.write("DELETE", _target(pod), options)
    return Outcome(Result.OK, reply.status, message=f"ReplicaSet {pod.owner.name} is gone, so the pod was deleted")


async def _read_pod(api: Api, action: SurgeAction) -> tuple[PodFact, StoredMetadata]:
    """Gives the pod and its stored metadata. It ends the action if a namesake has taken its place."""
    reply = await api.get(member(Kind.POD, action.pod, namespace=action.namespace))
    pod = decode_fact(Kind.POD, reply.body)
    stop_if_replaced(pod.uid if pod else None, action.pod_uid)
    assert isinstance(pod, PodFact)
    return pod, reply.decode(Stored).metadata


async def _service_that_selects_the_hash(api: Api, pod: PodFact) -> str | None:
    async for item in api.items(namespaced("", "services", pod.namespace)):
        service = msgspec.json.decode(item, type=_Service)
        selector = service.spec.selector or {}
        if names.TEMPLATE_HASH in selector and selector.items() <= pod.labels.items():
            return service.metadata.name
    return None


async def _living_replica_set(api: Api, namespace: str, replica_set: str) -> str | None:
    """Gives its UID, or None if it is gone or being deleted."""
    if (reply := await api.find(namespaced("apps", "replicasets", namespace, replica_set))) is None:
        return None
    metadata = reply.decode(Head).metadata
    return None if metadata.deletion_timestamp else metadata.uid


async def _patch(
    api: Api, pod: PodFact, stored: Metadata, *, label: str | None, detached_from: str | None, **more: object
) -> Outcome:
    metadata = {"labels": {names.TEMPLATE_HASH: label}, "annotations": {names.DETACHED_FROM: detached_from}, **more}
    return Outcome(Result.OK, (await api.patch(_target(pod), stored.resource_version, metadata)).status)


def _target(pod: PodFact) -> Target:
    return member(Kind.POD, pod.name, namespace=pod.namespace)
