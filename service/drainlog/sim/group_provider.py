"""Answers for the providers that have groups, as their drivers do."""

from drainlog.model import names
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.facts import NodeFact
from drainlog.model.inputs import BEING_REMOVED, Group, Outcome, Result
from drainlog.sim.groups import Machine
from drainlog.sim.world import World

_OK = Outcome(Result.OK, 200)
_NO_GROUP = Outcome(Result.REFUSED, cause="no-group", message="none of the scenario's groups selects it")
_GOING = Outcome(Result.REFUSED, cause=BEING_REMOVED, message="its machine has been deleted")
_SCALED_DOWN = Outcome(Result.REFUSED, cause=BEING_REMOVED, message="the node has Cluster Autoscaler's taint")
_SOLD_OUT = Outcome(Result.REFUSED, cause="no-capacity", message="the scenario's launchTime is Never")
_SUSPENDED = Outcome(Result.REFUSED, cause="group-unsafe", message="the scenario's suspendedAfter has passed")


class GroupProvider:
    def __init__(self, world: World) -> None:
        self._world, self._groups = world, world.groups
        self._launched: dict[str, Machine] = {}  # by key
        self._terminated: set[str] = set()  # node UIDs

    def check(self, action: CheckGroup) -> Outcome:
        if (machine := self._groups.machine_of(action.node_uid)) is None:
            return _NO_GROUP
        if machine.going:
            return _GOING
        group, spec = machine.group, machine.group.spec
        stalled = _SUSPENDED.message if self._groups.suspended(group) else ""
        return Outcome(Result.OK, 200, group=Group(spec.name, group.size, spec.minimum, spec.maximum, stalled=stalled))

    def launch(self, action: Launch) -> Outcome:
        key, launch_time = action.replacement.key, self._world.machines.launch_time
        if key not in self._launched:
            source = self._groups.machine_of(action.node_uid)
            if source is None or source.going:
                return _GOING
            if (group := source.group).full:
                message = f"{group.spec.name} is at its maximum of {group.spec.maximum}"
                return Outcome(Result.REFUSED, cause="group-full", message=message)
            if self._groups.suspended(group):
                return _SUSPENDED
            if launch_time is None:
                return _SOLD_OUT
            self._launched[key] = self._groups.grow(group, key)
        machine = self._launched[key]
        # A Machine of Cluster API's gets its provider id only once its infrastructure is there.
        wait = (launch_time or 0) // 2 if action.provider.capabilities.drainer else 0
        known = self._world.clock.now >= machine.asked_at + wait
        return Outcome(Result.OK, 200, provider_id=machine.node.provider_id if known else "")

    def discard(self, action: Discard) -> Outcome:
        if (machine := self._launched.get(action.key)) is None or machine.going:
            return Outcome(Result.GONE)
        if not action.provider_id and machine.node.uid in self._world.cluster.of(NodeFact):
            message = "its machine has a node, which may be in use"
            return Outcome(Result.REFUSED, cause="provider", message=message, provider_id=machine.node.provider_id)
        self._groups.remove(machine, shrink=True)
        return _OK

    def terminate(self, action: Terminate, node: NodeFact) -> Outcome:
        if node.has_taint(names.AUTOSCALER_TAINT):
            return _SCALED_DOWN
        if (machine := self._groups.machine_of(node.uid)) is None:
            return _NO_GROUP
        if not machine.going:
            shrink = action.shrink and (action.size_before is None or machine.group.size > action.size_before)
            if not shrink and self._groups.suspended(machine.group):
                return _SUSPENDED
            self._groups.remove(machine, shrink)
            self._terminated.add(node.uid)
        elif action.provider.capabilities.drainer and node.uid not in self._terminated:
            return _GOING
        return _OK
