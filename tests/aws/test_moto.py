"""The driver against moto, which others wrote, for the calls that moto does faithfully."""

import asyncio
import os
import socket
import subprocess
import sys
from unittest.mock import AsyncMock

import pytest
from aiobotocore.session import get_session

from drainlog.model.inputs import Group, Result
from drainlog.sandbox.client import wait_for
from drainlog.sandbox.ports import LOOPBACK, free_ports
from tests.aws.driver import GROUP, check, discard, terminate
from tests.aws.fake import REGION, ZONES

IMAGE = "ami-12345678"


@pytest.fixture
async def moto(monkeypatch):
    async def listening():
        assert server.returncode is None
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    monkeypatch.setattr("drainlog.providers.aws.calls.refreshing", AsyncMock(return_value=False))  # moto lacks it
    [port] = free_ports(1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{port}")
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", str(port)]
    env = os.environ | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
    server = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.DEVNULL)
    try:
        await wait_for(listening, 60, "moto listening")
        session = get_session()
        async with session.create_client("ec2", REGION) as ec2, session.create_client("autoscaling", REGION) as scaling:
            yield ec2, scaling
    finally:
        if server.returncode is None:
            server.kill()
        await server.wait()


async def test_groups_are_read_and_exactly_the_named_instances_go(moto):
    async def members():
        [group] = (await scaling.describe_auto_scaling_groups())["AutoScalingGroups"]
        assert group["DesiredCapacity"] == len(group["Instances"])
        return [f"aws:///{each['AvailabilityZone']}/{each['InstanceId']}" for each in group["Instances"]]

    ec2, scaling = moto
    machine = {"ImageId": IMAGE, "InstanceType": "m5.large"}
    await ec2.create_launch_template(LaunchTemplateName="web", LaunchTemplateData=machine)
    await scaling.create_auto_scaling_group(
        AutoScalingGroupName="web",
        LaunchTemplate={"LaunchTemplateName": "web", "Version": "1"},
        AvailabilityZones=ZONES[:1],
        MinSize=1,
        MaxSize=5,
        DesiredCapacity=4,
    )
    shrunk, replaced, discarded, kept = await members()
    assert (await check(shrunk)).group == Group(GROUP, size=4, minimum=1, maximum=5)

    assert [(await terminate(shrunk)).result for _ in range(2)] == [Result.OK] * 2
    assert await members() == [replaced, discarded, kept]
    assert (await check(shrunk)).cause == "being-removed"

    assert [(await discard(discarded)).result for _ in range(2)] == [Result.OK, Result.GONE]
    assert await members() == [replaced, kept]

    assert (await terminate(replaced, shrink=False)).result is Result.OK
    left = await members()
    assert (len(left), kept in left, replaced in left) == (2, True, False)

    [alone] = (await ec2.run_instances(**machine, MinCount=1, MaxCount=1))["Instances"]
    assert (await terminate(f"aws:///{ZONES[0]}/{alone['InstanceId']}")).cause == "no-group"
