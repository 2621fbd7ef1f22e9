"""The six requests that the AWSAutoScaling provider makes, and what it reads of their answers."""

import msgspec

from drainlog.providers.aws.sdk import call


class _Shape(msgspec.Struct, rename="pascal", frozen=True):
    pass


class Member(_Shape, frozen=True):
    """An instance, as its group sees it."""

    auto_scaling_group_name: str
    lifecycle_state: str

    @property
    def going(self) -> bool:
        return self.lifecycle_state.startswith("Terminat") and not self.retained

    @property
    def retained(self) -> bool:
        """Whether it runs on until a person terminates it. Its group has replaced it already."""
        return self.lifecycle_state.endswith(":Retained")


class _Override(_Shape, frozen=True):
    weighted_capacity: str = "1"


class _Template(_Shape, frozen=True):
    overrides: tuple[_Override, ...] = ()


class _Distribution(_Shape, frozen=True):
    on_demand_base_capacity: int = 0
    on_demand_percentage_above_base_capacity: int = 100


class _Mix(_Shape, frozen=True):
    launch_template: _Template = _Template()
    instances_distribution: _Distribution = _Distribution()


class _Process(_Shape, frozen=True):
    process_name: str


class _Operator(_Shape, frozen=True):
    principal: str


class ScalingGroup(_Shape, frozen=True):
    desired_capacity: int
    min_size: int
    max_size: int
    availability_zones: tuple[str, ...]
    status: str = ""  # set only while the group is being deleted
    desired_capacity_type: str = "units"
    launch_configuration_name: str = ""
    mixed_instances_policy: _Mix = _Mix()
    warm_pool_configuration: _Shape | None = None
    suspended_processes: tuple[_Process, ...] = ()
    capacity_rebalance: bool = False
    operator: _Operator | None = None  # the only one who may change the group

    def suspended(self, process: str) -> bool:
        return _Process(process) in self.suspended_processes

    @property
    def counts_instances(self) -> bool:
        weights = {override.weighted_capacity for override in self.mixed_instances_policy.launch_template.overrides}
        return self.desired_capacity_type == "units" and weights <= {"1"}

    @property
    def mixes_markets(self) -> bool:
        split = self.mixed_instances_policy.instances_distribution
        on_demand = split.on_demand_percentage_above_base_capacity
        return on_demand < 100 and (on_demand > 0 or split.on_demand_base_capacity > 0)


class _State(_Shape, frozen=True):
    name: str


class _Placement(_Shape, frozen=True):
    availability_zone: str


class Instance(_Shape, frozen=True):
    """An instance, as EC2 sees it. One that is terminated stays listed for about an hour."""

    instance_id: str
    state: _State
    placement: _Placement

    @property
    def provider_id(self) -> str:
        return provider_id(self.placement.availability_zone, self.instance_id)

    @property
    def going(self) -> bool:
        return self.state.name in ("shutting-down", "terminated")


class _Launched(_Shape, frozen=True):
    instance_ids: tuple[str, ...] = ()


class _LaunchError(_Shape, frozen=True):
    error_code: str = ""
    error_message: str = ""


class LaunchAnswer(_Shape, frozen=True):
    instances: tuple[_Launched, ...] = ()
    errors: tuple[_LaunchError, ...] = ()

    @property
    def instance_id(self) -> str | None:
        return next((each for launched in self.instances for each in launched.instance_ids), None)


class _Members(_Shape, frozen=True):
    auto_scaling_instances: tuple[Member, ...]


class _Groups(_Shape, frozen=True):
    auto_scaling_groups: tuple[ScalingGroup, ...]


class _Refresh(_Shape, frozen=True):
    status: str


class _Refreshes(_Shape, frozen=True):
    instance_refreshes: tuple[_Refresh, ...] = ()


class _Reservation(_Shape, frozen=True):
    instances: tuple[Instance, ...]


class _Reservations(_Shape, frozen=True):
    reservations: tuple[_Reservation, ...]


def provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


async def member(region: str, instance_id: str) -> Member | None:
    found = await call("autoscaling", region, "DescribeAutoScalingInstances", _Members, InstanceIds=[instance_id])
    return next(iter(found.auto_scaling_instances), None)


async def group(region: str, name: str) -> ScalingGroup | None:
    found = await call(
        "autoscaling",
        region,
        "DescribeAutoScalingGroups",
        _Groups,
        AutoScalingGroupNames=[name],
        IncludeInstances=False,
    )
    return next(iter(found.auto_scaling_groups), None)


async def refreshing(region: str, name: str) -> bool:
    """Whether an instance refresh is under way. That is the newest, so it is on the first page."""
    found = await call("autoscaling", region, "DescribeInstanceRefreshes", _Refreshes, AutoScalingGroupName=name)
    return not all(each.status.endswith(("Successful", "Failed", "Cancelled")) for each in found.instance_refreshes)


async def instance(region: str, by: str, value: str) -> Instance | None:
    """Finds an instance by one of EC2's filters."""
    found = await call("ec2", region, "DescribeInstances", _Reservations, Filters=[{"Name": by, "Values": [value]}])
    return next((each for reservation in found.reservations for each in reservation.instances), None)


async def launch(region: str, name: str, zone: str, token: str) -> LaunchAnswer:
    """Launches one instance, and grows the group for it. For 8 hours a token gets its first answer again."""
    return await call(
        "autoscaling",
        region,
        "LaunchInstances",
        LaunchAnswer,
        AutoScalingGroupName=name,
        RequestedCapacity=1,
        AvailabilityZones=[zone],
        ClientToken=token,
        RetryStrategy="none",  # the other grows the group even when nothing was launched
    )


async def terminate(region: str, instance_id: str, shrink: bool) -> None:
    """Terminates an instance. There is no token: each request with `shrink` may lower the size again."""
    await call(
        "autoscaling",
        region,
        "TerminateInstanceInAutoScalingGroup",
        _Shape,
        InstanceId=instance_id,
        ShouldDecrementDesiredCapacity=shrink,
    )
