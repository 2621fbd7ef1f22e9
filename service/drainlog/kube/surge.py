"""Takes a pod from its ReplicaSet and gives it back. Each is one patch, so a crash leaves nothing half done."""

from collections.abc import Awaitable, Mapping

import msgspec

from drainlog.kube.answers import Head, Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.outcomes import REPLACED, never_raises
from drainlog.kube.resources import Target, member, namespaced
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.decisions import Surge, SurgeAction, Unsurge
from drainlog.model.facts import Kind, PodFact, template_hash
from drainlog.model.inputs import Outcome, Result

_GRANT = "Surge needs the chart value rbac.surge=true"


class _Services(msgspec.Struct):
    class Service(Head):
        class Spec(msgspec.Struct):
            selector: dict[str, str] | None = None

        spec: Spec

    items: list[Service] | None = None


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
    pod, version = await _read_pod(api, action)
    if pod is None:
        return REPLACED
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
    return await _patch(api, pod, version, label=None, detached_from=f"{owner.name}/{owner.uid}")


async def _give_back(api: Api, action: Unsurge) -> Outcome:
    pod, version = await _read_pod(api, action)
    if pod is None:
        return REPLACED
    if not pod.detached or pod.owner is None or pod.deleted is not None:
        return Outcome(Result.OK)
    if await _can_adopt(api, pod.namespace, pod.owner.name):
        return await _patch(api, pod, version, label=template_hash(pod.owner.name), detached_from=None)
    options = {"preconditions": {"uid": pod.uid, "resourceVersion": version}}
    reply = await api.write("DELETE", _target(pod), options)
    return Outcome(Result.OK, reply.status, message=f"ReplicaSet {pod.owner.name} is gone, so the pod was deleted")


async def _read_pod(api: Api, action: SurgeAction) -> tuple[PodFact | None, str]:
    """Gives the pod and its resourceVersion. The pod is None if a namesake has taken its place."""
    body = (await api.get(member(Kind.POD, action.pod, namespace=action.namespace))).body
    pod = decode_fact(Kind.POD, body)
    version = msgspec.json.decode(body, type=Head).metadata.resource_version
    return (pod if isinstance(pod, PodFact) and pod.uid == action.pod_uid else None), version


async def _service_that_selects_the_hash(api: Api, pod: PodFact) -> str | None:
    def selects(selector: Mapping[str, str]) -> bool:
        return names.TEMPLATE_HASH in selector and selector.items() <= pod.labels.items()

    reply = await api.get(namespaced("", "services", pod.namespace))
    services = msgspec.json.decode(reply.body, type=_Services).items or ()
    return next((service.metadata.name for service in services if selects(service.spec.selector or {})), None)


async def _can_adopt(api: Api, namespace: str, replica_set: str) -> bool:
    try:
        reply = await api.get(namespaced("apps", "replicasets", namespace, replica_set))
    except Rejected as error:
        if error.status.missing:
            return False
        raise
    return msgspec.json.decode(reply.body, type=Head).metadata.deletion_timestamp is None


async def _patch(api: Api, pod: PodFact, version: str, *, label: str | None, detached_from: str | None) -> Outcome:
    metadata = {
        "resourceVersion": version,  # no namesake has it either
        "labels": {names.TEMPLATE_HASH: label},
        "annotations": {names.DETACHED_FROM: detached_from},
    }
    return Outcome(Result.OK, (await api.write("PATCH", _target(pod), {"metadata": metadata})).status)


def _target(pod: PodFact) -> Target:
    return member(Kind.POD, pod.name, namespace=pod.namespace)


def _refused(why: str) -> Outcome:
    return Outcome(Result.REFUSED, message=clean(why))
