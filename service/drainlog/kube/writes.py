"""Carries out actions. Each names its target by UID, and is run through `outcome_of`."""

from collections.abc import Collection

import msgspec

from drainlog.kube.answers import Head, Metadata, Stored
from drainlog.kube.claims import try_to_unshield_claim
from drainlog.kube.client import Api
from drainlog.kube.outcomes import stop_if_replaced
from drainlog.kube.policy_status import policy_status
from drainlog.kube.reads import target_node
from drainlog.kube.resources import member
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.actions import Delete, Evict, Progress, ReportPolicy, SetConditions, SetHook, SetMarks
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.marks import ANNOTATIONS, LABELS, TAINTS, marks_to_change
from drainlog.model.units import format_instant

MIN_GRACE_SECONDS = 1  # 0 removes the pod at once, while its containers may still be running


async def evict(api: Api, action: Evict) -> Outcome:
    # The server charges the PDB before it checks the UID, and a namesake's would stay spent for two minutes.
    reply = await api.get(member(Kind.POD, action.pod, namespace=action.namespace))
    stop_if_replaced(reply.decode(Head).metadata.uid, action.pod_uid)
    grace = {} if action.grace_seconds is None else {"gracePeriodSeconds": action.grace_seconds}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": action.pod, "namespace": action.namespace},
        "deleteOptions": {"preconditions": {"uid": action.pod_uid}, **grace},
    }
    target = member(Kind.POD, action.pod, namespace=action.namespace, subresource="eviction")
    return Outcome(Result.OK, (await api.write("POST", target, eviction)).status)


async def delete_pod(api: Api, action: Delete) -> Outcome:
    grace = max(MIN_GRACE_SECONDS, action.grace_seconds)
    options = {"gracePeriodSeconds": grace, "preconditions": {"uid": action.pod_uid}}
    reply = await api.write("DELETE", member(Kind.POD, action.pod, namespace=action.namespace), options)
    return Outcome(Result.OK, reply.status)


async def set_marks(api: Api, action: SetMarks) -> Outcome:
    node, reply = await target_node(api, action, unless_held=bool(action.add))
    # The claim goes first: while the Node has the mark, the rules ask again, even after a restart.
    if Mark.SHIELD in action.remove and (key := node.labels.get(names.LAUNCH)):
        await try_to_unshield_claim(api, key)
    add, remove = marks_to_change(node, action)
    if not (add or remove):
        return Outcome(Result.OK, reply.status)
    stored, metadata = reply.decode(Stored), {}
    for section, table in (("labels", LABELS), ("annotations", ANNOTATIONS)):
        entries: dict[str, str | None] = {key: None for mark in remove for key in table.get(mark, {})}
        entries.update(entry for mark in add for entry in table.get(mark, {}).items())
        if entries:
            metadata[section] = entries
    dropped = {TAINTS[mark].key for mark in remove if mark in TAINTS}
    taints = [taint for taint in stored.spec.taints or () if taint["key"] not in dropped]
    taints += [{"key": taint.key, "effect": taint.effect} for mark, taint in TAINTS.items() if mark in add]
    cordon = {"unschedulable": Mark.CORDON in add} if Mark.CORDON in add + remove else {}
    target, spec = member(Kind.NODE, action.node), {"taints": taints, **cordon}
    return Outcome(Result.OK, (await api.patch(target, stored.metadata.resource_version, metadata, spec=spec)).status)


async def set_hook(api: Api, action: SetHook) -> Outcome:
    node, reply = await target_node(api, action, unless_held=action.on)
    if ((key := names.HOOK_PREFIX + action.hook) in node.annotations) != action.on:
        metadata = {"annotations": {key: "true" if action.on else None}}
        reply = await api.patch(member(Kind.NODE, action.node), reply.decode(Head).metadata.resource_version, metadata)
    return Outcome(Result.OK, reply.status)


def for_the_reason(reason: str) -> str:
    """The part of a condition's message by which `drainlog maintain` knows a drain's reason."""
    return f"for the reason {reason},"


async def set_conditions(api: Api, action: SetConditions) -> Outcome:
    _, reply = await target_node(api, action, unless_held=False)
    stored = reply.decode(Stored)
    conditions = [c for c in stored.status.conditions or () if c.get("reason") != names.CONDITION_REASON]
    taken = {condition.get("type") for condition in conditions}
    conditions += [
        {
            "type": name,
            "status": str(action.progress is progress),
            "reason": names.CONDITION_REASON,
            "message": f"Drain {action.drain}, {for_the_reason(action.reason)} is {action.progress}.",
            "lastTransitionTime": format_instant(reply.server_time()),
        }
        for name, progress in ((names.DRAIN_IN_PROGRESS, Progress.DRAINING), (names.DRAINED, Progress.DRAINED))
        if action.progress and name not in taken
    ]
    return await _patch_status(api, Kind.NODE, stored.metadata, conditions=conditions)


async def report_policy(api: Api, action: ReportPolicy) -> Outcome:
    reply = await api.get(member(Kind.POLICY, action.policy))
    stored = reply.decode(Stored)
    stop_if_replaced(stored.metadata.uid, action.policy_uid)
    status = policy_status(action, stored.status.conditions or [], reply.server_time())
    return await _patch_status(api, Kind.POLICY, stored.metadata, **status)


async def _patch_status(api: Api, kind: Kind, read: Metadata, **status: object) -> Outcome:
    reply = await api.patch(member(kind, read.name, subresource="status"), read.resource_version, status=status)
    return Outcome(Result.OK, reply.status)


async def unseen_pod(api: Api, node: str, known_uids: Collection[str]) -> str | None:
    """Finds a pod that a drain would wait for but has not seen, as `namespace/name`. Raises if it cannot tell."""
    async for item in api.items(Kind.POD, f"spec.nodeName={node}"):
        metadata = msgspec.json.decode(item, type=Head).metadata
        if metadata.uid in known_uids:
            continue
        pod = decode_fact(Kind.POD, item)
        if not isinstance(pod, PodFact) or pod.evictable:
            return f"{metadata.namespace}/{metadata.name}"
    return None
