"""Takes a pod from its ReplicaSet and gives it back. Each is one patch, so a crash leaves nothing half done."""

from collections.abc import Awaitable

import msgspec

from drainlog.kube.answers import Head, Metadata, Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.outcomes import REPLACED, Settled, never_raises
from drainlog.kube.resources import Target, member, namespaced
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.actions import Surge, SurgeAction, Unsurge
from drainlog.model.facts import Kind, PodFact, template_hash
from drainlog.model.inputs import Outcome, Result

_GRANT = "Surge needs the chart value rbac.surge=true"


class _PodMetadata(Metadata):
    owner_references: list[dict[str, object]] | None = None  # kept as they came: a merge patch replaces the list


class _Pod(msgspec.Struct):
    metadata: _PodMetadata


class _Service(Head):
    class Spec(msgspec.Struct):
        selector: dict[str, str] | None = None

    spec: Spec


@never_raises
async def surge(api: Api, action: Surge) -> Outcome:
    return await _naming_the_chart_value(_detach(api, action))


@never_raises
async def unsurge(api: Api, action: Unsurge) -> Outcome:
    return await _naming_the_chart_value(_give_back(api, action))


async def _naming_the_chart_value(steps: Awaitable[Outcome]) -> Outcome:
    try:
        return await steps
    except Rejected as error:
        if not error.status.denied_by_rbac:
            raise
        return Outcome(Result.ERROR, error.status.code, message=clean(f"{_GRANT}: {error}"))


async def _detach(api: Api, action: Surge) -> Outcome:
    pod, stored = await _read_pod(api, action)
    if pod.detached:
        return Outcome(Result.OK)
    if not pod.active:
        return _refused("the pod is terminating or has finished")
    owner = pod.owner
    if owner is None or (owner.kind, owner.name) != ("ReplicaSet", action.replica_set):
        return _refused(f"the pod no longer belongs to ReplicaSet {action.replica_set}")
    if pod.labels.get(names.TEMPLATE_HASH) != template_hash(owner.name):
        return _refused(f"its label {names.TEMPLATE_HASH} is not that of {owner.name}, so it could not be put back")
    if service := await _service_that_selects_the_hash(api, pod):
        return _refused(f"Service {service} selects the pod by {names.TEMPLATE_HASH}, and would stop using it")
    return await _patch(api, pod, stored, label=None, detached_from=f"{owner.name}/{owner.uid}")


async def _give_back(api: Api, action: Unsurge) -> Outcome:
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


async def _read_pod(api: Api, action: SurgeAction) -> tuple[PodFact, _PodMetadata]:
    """Gives the pod and its stored metadata. It ends the action if a namesake has taken its place."""
    body = (await api.get(member(Kind.POD, action.pod, namespace=action.namespace))).body
    pod = decode_fact(Kind.POD, body)
    if not isinstance(pod, PodFact) or pod.uid != action.pod_uid:
        raise Settled(REPLACED)
    return pod, msgspec.json.decode(body, type=_Pod).metadata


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
    metadata = msgspec.json.decode(reply.body, type=Head).metadata
    return None if metadata.deletion_timestamp else metadata.uid


async def _patch(
    api: Api, pod: PodFact, stored: Metadata, *, label: str | None, detached_from: str | None, **more: object
) -> Outcome:
    metadata = {
        "resourceVersion": stored.resource_version,  # no namesake has it either
        "labels": {names.TEMPLATE_HASH: label},
        "annotations": {names.DETACHED_FROM: detached_from},
        **more,
    }
    return Outcome(Result.OK, (await api.write("PATCH", _target(pod), {"metadata": metadata})).status)


def _target(pod: PodFact) -> Target:
    return member(Kind.POD, pod.name, namespace=pod.namespace)


def _refused(why: str) -> Outcome:
    return Outcome(Result.REFUSED, message=clean(why))
