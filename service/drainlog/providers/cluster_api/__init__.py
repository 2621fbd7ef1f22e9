"""The ClusterAPI provider: grows a node's MachineDeployment, and removes exactly the Machine that was drained."""

import asyncio
from weakref import WeakValueDictionary

from drainlog.kube.answers import StoredMetadata, clean
from drainlog.kube.client import Api
from drainlog.kube.outcomes import Refused, Stop
from drainlog.model import inputs, names
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.facts import NodeFact
from drainlog.model.inputs import BEING_REMOVED, Outcome, Result
from drainlog.providers.cluster_api import groups, objects, removal
from drainlog.providers.cluster_api.groups import Group
from drainlog.providers.cluster_api.ledger import Growth, Ledger, staying
from drainlog.providers.cluster_api.management import PERMISSIONS, Management, connect_management
from drainlog.providers.cluster_api.objects import Machine

__all__ = ["PERMISSIONS", "check", "discard", "launch", "terminate"]

# Every write is conditional, so these only keep drainlog's own workers from conflicting with each other.
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def _turn(group: str) -> asyncio.Lock:
    return _locks.setdefault(group, asyncio.Lock())


async def check(api: Api, action: CheckGroup, node: NodeFact, stored: StoredMetadata) -> Outcome:
    async with connect_management(api) as capi:
        if (machine := await groups.machine_of(capi, node, stored.annotations)) is None:
            message = f"{capi.api.server} has no Machine of the name in its annotation {objects.MACHINE_NAME}."
            raise groups.no_group(message)
        groups.refuse_if_going(machine)
        group = await groups.group_of(capi, machine)
        await groups.refuse_if_unsafe(capi, group, machine)
        Ledger.of(group)
        await capi.check_rights(machine.metadata.namespace, group.deployment.metadata.name)
        warning = ""
        if action.launches and names.ZONE in node.labels and not group.deployment.spec.template.spec.failure_domain:
            warning = f"{group.deployment} fixes no failureDomain, so the replacement may come in another zone."
        bounds = group.size, group.minimum, group.maximum
        return Outcome(Result.OK, group=inputs.Group(group.name, *bounds, warning, await groups.stalled(capi, group)))


async def launch(api: Api, action: Launch) -> Outcome:
    async with connect_management(api) as capi:
        key = action.replacement.key
        for machine in await capi.select(Machine, action.group.partition("/")[0], {names.LAUNCH: key}):
            if not machine.deleting:
                return _progress(machine)
        async with _turn(action.group):
            if (group := await groups.read_group(capi, action.group)) is None:
                raise groups.no_group(f"MachineDeployment {action.group} no longer exists.")
            ledger, machines = Ledger.of(group), await groups.machines_in(capi, group)
            if key not in ledger.grown:
                return await _grow(capi, action, group, ledger, machines)
            for machine in _launched_for(key, machines) or ledger.unclaimed(key, machines):
                return _progress(await capi.patch(machine, {"labels": {names.LAUNCH: key}}))
        if group.obstacle:
            raise Stop(Result.ERROR, "", group.obstacle)
        return Outcome(Result.OK)


async def _grow(capi: Management, action: Launch, group: Group, ledger: Ledger, machines: list[Machine]) -> Outcome:
    source = next((machine for machine in machines if machine.spec.provider_id == action.provider_id), None)
    if source is None:
        raise Refused(BEING_REMOVED, f"the node's Machine has left {group.deployment}.")
    groups.refuse_if_going(source)
    await groups.refuse_if_unsafe(capi, group, source)
    if group.maximum is not None and group.size >= group.maximum:
        message = f"{group.deployment} has {group.size} replicas, and its {objects.MAX_SIZE} is {group.maximum}."
        raise Refused("group-full", message)
    if group.size < staying(machines, ledger):  # one more would only call that off, and bring no new Machine
        raise Stop(Result.ERROR, "", f"someone else is scaling down {group.deployment}.")
    ledger.grown[action.replacement.key] = Growth.of(source, machines)
    await ledger.write(capi, group, machines, group.size + 1)
    return Outcome(Result.OK)


def _launched_for(key: str, machines: list[Machine]) -> list[Machine]:
    return [machine for machine in machines if machine.metadata.labels.get(names.LAUNCH) == key and not machine.going]


def _progress(machine: Machine) -> Outcome:
    if machine.failure and not machine.spec.provider_id:
        return Outcome(Result.ERROR, cause="no-capacity", message=clean(f"{machine} failed: {machine.failure}"))
    return Outcome(Result.OK, provider_id=machine.spec.provider_id)


async def discard(api: Api, action: Discard) -> Outcome:
    async with connect_management(api) as capi, _turn(action.group):
        if not action.group or (group := await groups.read_group(capi, action.group)) is None:
            return Outcome(Result.GONE)
        ledger, machines = Ledger.of(group), await groups.machines_in(capi, group)
        found, growth = _launched_for(action.key, machines), ledger.grown.get(action.key)
        if not found and growth:
            # If its own machine has gone, the group may have made another. One that has a Node may be anyone's.
            found = [
                m for m in ledger.unclaimed(action.key, machines) if not (action.provider_id and m.status.node_ref)
            ]
        if not found:
            return await _call_off(capi, action.key, group, ledger, machines) if growth else Outcome(Result.GONE)
        if found[0].spec.provider_id and not action.provider_id and not found[0].hooked:
            # It may have joined and been given pods meanwhile, which the rules can tell once they know its id.
            machine = await capi.patch(found[0], {"labels": {names.LAUNCH: action.key}})
            message = f"the launch made {machine}, whose node is looked for first."
            return Outcome(Result.REFUSED, cause="provider", message=message, provider_id=machine.spec.provider_id)
        await removal.delete_held(capi, group, found[0], {names.LAUNCH: action.key})
        kept = await removal.shrink_for(capi, group.name, found[0], action.key)
        await removal.release(capi, found[0], ())  # pods may have come, and Cluster API drains them
        return Outcome(Result.OK, message=kept)


async def _call_off(capi: Management, key: str, group: Group, ledger: Ledger, machines: list[Machine]) -> Outcome:
    """Takes back a replica that has no Machine."""
    await groups.refuse_if_unsafe(capi, group, None)
    kept = removal.why_not_smaller(group, staying(machines, ledger), 0)
    if not kept and len(machines) < group.size and not any(each.obstacle for each in group.sets):
        # If it came just as the size fell, the MachineSet would choose which one to remove.
        raise Stop(Result.ERROR, "", f"{group.deployment} is about to make the Machine, which will then be removed.")
    del ledger.grown[key]
    await ledger.write(capi, group, machines, group.size if kept else group.size - 1)
    return Outcome(Result.OK, message=kept)


async def terminate(api: Api, action: Terminate, node: NodeFact, stored: StoredMetadata) -> Outcome:
    async with connect_management(api) as capi:
        if (machine := await groups.machine_of(capi, node, stored.annotations)) is None:
            return Outcome(Result.GONE, message="the node's Machine no longer exists")
        if machine.released:
            return Outcome(Result.OK)
        if machine.going:
            raise Refused(BEING_REMOVED, f"{machine} is being deleted.")
        async with _turn((await groups.group_of(capi, machine)).name):
            group = await groups.group_of(capi, machine)  # as it is after the wait
            if not (action.shrink or machine.deleting) and (cause := await groups.stalled(capi, group)):
                raise groups.unsafe(cause)
            await removal.delete_held(capi, group, machine, {})
            kept = await removal.shrink_for(capi, group.name, machine) if action.shrink else ""
            exclusions = [objects.EXCLUDE_DRAINING]
            if action.known_pods is None:
                exclusions.append(objects.EXCLUDE_VOLUME_WAIT)
            await removal.release(capi, machine, exclusions)
        return Outcome(Result.OK, message=kept)
