"""The AWSAutoScaling provider: launches in a node's own Auto Scaling group and zone, and terminates its instance."""

import hashlib
import re
from typing import NamedTuple

from drainlog.kube.answers import StoredMetadata
from drainlog.kube.client import Api
from drainlog.kube.outcomes import Refused, Stop
from drainlog.model import names
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.facts import NodeFact
from drainlog.model.inputs import BEING_REMOVED, Group, Outcome, Result
from drainlog.providers.aws import calls
from drainlog.providers.aws.calls import LaunchAnswer, Member, ScalingGroup
from drainlog.providers.aws.sdk import AwsError, Failure

# A zone's name starts with its region's, also in a Local Zone such as us-west-2-lax-1a.
_PROVIDER_ID = re.compile(r"aws:///(?P<zone>(?P<region>[a-z]+(?:-[a-z]+)+-\d+)[a-z0-9-]+)/(?P<id>i-[0-9a-f]+)")
_THROTTLED = re.compile("RequestLimitExceeded|Throttl")
_SOLD_OUT = re.compile("Capacity|Insufficient|LimitExceeded|CountExceeded|PriceTooLow")


class _Machine(NamedTuple):
    region: str
    zone: str
    id: str


async def check(api: Api, action: CheckGroup, node: NodeFact, stored: StoredMetadata) -> Outcome:
    machine = _machine(node.provider_id)
    name = (await _staying(machine)).auto_scaling_group_name
    group = await calls.group(machine.region, name)
    if group is None or group.status:
        raise Refused(BEING_REMOVED, f"its group {name} is being deleted.")
    if not group.counts_instances:
        message = f"{name} counts weights, CPUs or memory, and drainlog counts instances. Remove its instance weights"
        raise Refused("group-unsafe", f"{message}, and set its desired capacity type to units.")
    if group.operator:
        raise Refused("group-unsafe", f"only {group.operator.principal} may change {name}. Leave its nodes to that.")
    if await calls.refreshing(machine.region, name):
        raise Refused("group-unsafe", f"an instance refresh is replacing the instances of {name}. Wait for its end.")
    if action.launches and _rebalanced(group, node):
        raise Refused(BEING_REMOVED, f"{name} launches this one's replacement itself, under Capacity Rebalancing.")
    if action.launches and (obstacle := _why_no_launch(group, machine.zone)):
        raise Refused("group-unsafe", f"LaunchInstances cannot be used on {name}, since {obstacle}")
    warning = ""
    if len(group.availability_zones) > 1 and not group.suspended("AZRebalance"):
        warning = f"AZRebalance is on in {name}, so AWS may terminate instances to even out its zones. Suspend it."
    bounds = group.desired_capacity, group.min_size, group.max_size
    return Outcome(Result.OK, group=Group(f"{machine.region}/{name}", *bounds, warning, _stalled(group, name)))


async def launch(api: Api, action: Launch) -> Outcome:
    source, token = _machine(action.provider_id), _token(action.replacement.key)
    name = action.group.partition("/")[2]
    # First, since a launch whose answer was lost stands, whatever has become of its source or its token.
    if earlier := await calls.instance(source.region, "client-token", token):
        return Outcome(Result.OK, provider_id=earlier.provider_id)
    await _staying(source)
    api.check_write(f"the launch in {name}")
    try:
        answer = await calls.launch(source.region, name, source.zone, token)
    except AwsError as error:
        if error.failure is not Failure.INVALID:
            raise
        # The bounds are read only now: a full group may be full with this very launch, which EC2 does not list yet.
        group = await calls.group(source.region, name)
        if group and group.desired_capacity >= group.max_size:
            raise Refused("group-full", f"{name} is at its maximum size of {group.max_size}.") from None
        raise Refused("group-unsafe", str(error)) from None
    if answer.instance_id is None:
        raise _not_launched(answer, name, source.zone)
    return Outcome(Result.OK, provider_id=calls.provider_id(source.zone, answer.instance_id))


async def discard(api: Api, action: Discard) -> Outcome:
    region = action.group.partition("/")[0]
    if not action.provider_id:
        # Sending the launch again would name its instance too, but would start one if there was none.
        if not (found := await calls.instance(region, "client-token", _token(action.key))):
            return Outcome(Result.GONE)
        # It may have joined and been given pods meanwhile, which the rules can tell once they know its id.
        message = f"the launch started {found.instance_id}, whose node is looked for first."
        return Outcome(Result.REFUSED, cause="provider", message=message, provider_id=found.provider_id)
    instance_id = _machine(action.provider_id).id
    if await _remove(api, region, instance_id, shrink=True):
        return Outcome(Result.OK)
    # Whether the group has replaced it or an earlier discard has shrunk the group, no other machine is ours to remove.
    message = f"instance {instance_id} is gone already. If its group replaced it, the group is one larger than before."
    return Outcome(Result.GONE, message=message)


async def terminate(api: Api, action: Terminate, node: NodeFact, stored: StoredMetadata) -> Outcome:
    machine = _machine(node.provider_id)
    shrink = action.shrink
    if (member := await calls.member(machine.region, machine.id)) and not member.going:
        name = member.auto_scaling_group_name
        if group := await calls.group(machine.region, name):
            set_back = action.size_before is not None and group.desired_capacity <= action.size_before
            shrink = shrink and not set_back and not _rebalanced(group, node)
            if not shrink and (cause := _stalled(group, name)):
                raise Refused("group-unsafe", cause)
    if await _remove(api, machine.region, machine.id, shrink):
        return Outcome(Result.OK)
    return Outcome(Result.OK, message=f"instance {machine.id} is being terminated already.")


async def _remove(api: Api, region: str, instance_id: str, shrink: bool) -> bool:
    """Terminates an instance, and returns False if it was going already. A group at its minimum keeps its size."""
    member = await calls.member(region, instance_id)
    if member is None:
        instance = await calls.instance(region, "instance-id", instance_id)
        if instance and not instance.going:
            raise _in_no_group(instance_id)
    if member is None or member.going:
        return False
    _check_counted(member, instance_id)
    api.check_write(f"the termination of {instance_id}")
    try:
        await calls.terminate(region, instance_id, shrink)
    except AwsError as error:
        # AWS alone can judge the minimum without a race against other drains and Cluster Autoscaler.
        if not (shrink and error.failure is Failure.INVALID):
            raise
        group = await calls.group(region, member.auto_scaling_group_name)
        if group is None or group.desired_capacity > group.min_size:
            raise
        return await _remove(api, region, instance_id, shrink=False)
    return True


def _machine(provider_id: str) -> _Machine:
    if not (match := _PROVIDER_ID.fullmatch(provider_id)):
        raise Refused("no-group", f"its providerID is {provider_id!r}, and an EC2 instance's is aws:///ZONE/i-ID.")
    return _Machine(**match.groupdict())


def _token(key: str) -> str:
    """A key may hold dots, which a token may not."""
    return f"drainlog-{hashlib.sha256(key.encode()).hexdigest()[:40]}"


async def _staying(machine: _Machine) -> Member:
    """Reads an instance's place in its group, and refuses one that has none or is leaving it."""
    member = await calls.member(machine.region, machine.id)
    if member is None:
        instance = await calls.instance(machine.region, "instance-id", machine.id)
        if instance is None:
            message = f"there is no instance {machine.id} in {machine.region}"
            raise Refused("no-group", f"{message}. Check that drainlog's IAM role is in the node's account.")
        if not instance.going:
            raise _in_no_group(machine.id)
        raise Refused(BEING_REMOVED, f"instance {machine.id} is {instance.state.name}.")
    if member.going:
        raise Refused(BEING_REMOVED, f"instance {machine.id} is {member.lifecycle_state}.")
    _check_counted(member, machine.id)
    return member


def _in_no_group(instance_id: str) -> Refused:
    return Refused("no-group", f"instance {instance_id} is in no Auto Scaling group.")


def _check_counted(member: Member, instance_id: str) -> None:
    """Refuses an instance that someone has set aside, since its group's size may not include it."""
    if member.lifecycle_state != "InService" and not member.lifecycle_state.startswith("Pending"):
        message = f"instance {instance_id} is {member.lifecycle_state} in {member.auto_scaling_group_name}"
        remedy = "Its termination hook failed, so terminate it by hand" if member.retained else "Put it back in service"
        raise Refused("group-unsafe", f"{message}. {remedy}.")


def _rebalanced(group: ScalingGroup, node: NodeFact) -> bool:
    """Whether the group replaces the instance by itself, at its present size. Resizing it would cost another one."""
    return group.capacity_rebalance and any(map(node.has_taint, (names.REBALANCE_TAINT, names.SPOT_TAINT)))


def _stalled(group: ScalingGroup, name: str) -> str:
    return (
        f"{name} replaces no instance, since its Launch process is suspended. Resume it."
        if group.suspended("Launch")
        else ""
    )


def _why_no_launch(group: ScalingGroup, zone: str) -> str:
    if group.launch_configuration_name:
        return "it has a launch configuration. Give it a launch template."
    if group.mixes_markets:
        return "it mixes spot and on-demand instances. Use one group for each."
    if group.warm_pool_configuration is not None:
        return "it has a warm pool. Delete the warm pool."
    if group.suspended("Launch"):
        return "its Launch process is suspended. Resume it."
    if zone not in group.availability_zones:
        return f"it no longer covers {zone}. Give it a subnet there."
    return ""


def _not_launched(answer: LaunchAnswer, name: str, zone: str) -> Stop:
    if not answer.errors:  # AWS gave up waiting for EC2, which may still deliver
        return Stop(Result.ERROR, "", f"AWS has not yet said which instance {name} launched.")
    throttled = [error for error in answer.errors if _THROTTLED.search(error.error_code)]
    sold_out = [error for error in answer.errors if _SOLD_OUT.search(error.error_code)]
    error = (throttled or sold_out or answer.errors)[0]
    message = f"{name} launched nothing in {zone}: {error.error_code}: {error.error_message}"
    return Refused("throttled" if throttled else "no-capacity" if sold_out else "provider", message)
