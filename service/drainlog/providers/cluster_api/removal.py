"""Removes one Machine, and no other.

A MachineSet that is too large picks its own victim, from a cache that may not yet show a mark on the intended one. But
it counts a deleted Machine as a replica, and always picks that first. So the Machine is deleted first, and hooks keep
it and its Node there until the size has followed. While the Node is there, an interrupted termination is sent again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from drainlog.kube.answers import Rejected
from drainlog.kube.outcomes import Stop
from drainlog.model import names
from drainlog.model.inputs import Result
from drainlog.providers.cluster_api.groups import Group, machines_in, read_group, refuse_if_going, refuse_if_unsafe
from drainlog.providers.cluster_api.ledger import Ledger, staying
from drainlog.providers.cluster_api.management import Management
from drainlog.providers.cluster_api.objects import HOOKS, Machine

CONTROLLER_SECONDS = 20.0
FIRST_POLL_SECONDS = 0.05
LAST_POLL_SECONDS = 1.0


async def delete_held(management: Management, group: Group, machine: Machine, labels: Mapping[str, str]) -> None:
    """Hooks a Machine and deletes it. If that is refused, no hook stays behind to hold up someone else's deletion."""
    if machine.deleting:
        return
    try:
        refuse_if_going(machine)
        await refuse_if_unsafe(management, group, machine)
        hooks = dict.fromkeys(HOOKS, names.DRAINLOG)
        machine = await management.patch(machine, {"annotations": hooks, "labels": labels})
        await management.delete(machine)
    except (Stop, Rejected):
        if (now := await _again(management, machine)) and now.hooked and not now.deleting:
            await management.patch(now, {"annotations": dict.fromkeys(HOOKS)})
        raise


async def shrink_for(management: Management, name: str, machine: Machine, discarded: str = "") -> str:
    """Lowers the size once for a Machine that is deleted and held. Says why, if it leaves the size as it is."""

    async def seen_deleted() -> bool:  # the controller that writes the phase shares its cache with the MachineSet's
        now = await _again(management, machine)
        return now is None or now.status.phase == "Deleting"

    async def passed_on() -> bool:  # until then, the MachineSet would replace the Machine
        group = await read_group(management, name)
        return group is None or all(each.spec.replicas <= group.size for each in group.sets)

    await _await_controller(seen_deleted, f"the deletion of {machine}")
    if (group := await read_group(management, name)) is None:
        return ""
    ledger, kept = Ledger.of(group), ""
    if machine.metadata.uid not in ledger.shrunk:
        machines = await machines_in(management, group)
        ledger.shrunk.append(machine.metadata.uid)
        ledger.grown.pop(discarded, None)
        _close_launches(ledger, machine, machines)
        kept = why_not_smaller(group, staying(machines, ledger), 0 if discarded else group.minimum)
        await ledger.write(management, group, machines, group.size if kept else group.size - 1)
    await _await_controller(passed_on, f"the size of {group.deployment}")
    return kept


def why_not_smaller(group: Group, needed: int, minimum: int) -> str:
    if group.size <= minimum:
        return f"{group.deployment} keeps its size, which is its minimum."
    if group.size <= needed:
        return f"{group.deployment} keeps its size, since a smaller one would remove another Machine."
    if group.rolling:
        return f"{group.deployment} keeps its size, since Cluster API has begun to roll it out."
    return ""


async def release(management: Management, machine: Machine, exclusions: Sequence[str]) -> None:
    """Takes the hooks off. The exclusions come only now, so that none is ever left on a Machine that stays."""
    if (now := await _again(management, machine)) and now.hooked:
        signed = dict.fromkeys(exclusions, names.DRAINLOG)  # Cluster API reads only the keys
        await management.patch(now, {"annotations": dict.fromkeys(HOOKS) | signed})


def _close_launches(ledger: Ledger, removed: Machine, machines: list[Machine]) -> None:
    """Forgets the launches that have replaced this Machine. One whose machine has not come may yet be discarded."""
    for machine in machines:
        key = machine.metadata.labels.get(names.LAUNCH, "")
        if machine.status.node_ref and key in ledger.grown and ledger.grown[key].source == removed.metadata.uid:
            del ledger.grown[key]


async def _again(management: Management, machine: Machine) -> Machine | None:
    now = await management.find(Machine, machine.metadata.namespace, machine.metadata.name)
    return now if now and now.metadata.uid == machine.metadata.uid else None


async def _await_controller(done: Callable[[], Awaitable[bool]], what: str) -> None:
    clock, pause = asyncio.get_running_loop().time, FIRST_POLL_SECONDS
    deadline = clock() + CONTROLLER_SECONDS
    while not await done():
        if clock() >= deadline:
            remedy = "See that it runs, and that nothing is paused."
            raise Stop(Result.ERROR, "", f"Cluster API's controller has not taken up {what}. {remedy}")
        await asyncio.sleep(pause)
        pause = min(2 * pause, LAST_POLL_SECONDS)
