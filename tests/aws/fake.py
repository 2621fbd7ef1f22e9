"""EC2 Auto Scaling on loopback, for what moto lacks. Each request and answer must fit botocore's service model.

Where AWS's manual is silent it assumes the worse: a token remembers a failure too, and terminating an instance that is
Terminating already lowers its group's size again.
"""

import contextlib
import itertools
import json
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from xml.sax.saxutils import escape

import botocore.session
from aiohttp import web
from aiohttp.test_utils import TestServer
from botocore import xform_name
from botocore.validate import validate_parameters

from tests.test_manual import ROOT, blocks

REGION = "eu-west-1"
ZONES = [f"{REGION}{letter}" for letter in "abc"]
LAUNCH, TERMINATE = "LaunchInstances", "TerminateInstanceInAutoScalingGroup"
ALSO_NEEDS = {LAUNCH: ["ec2:CreateFleet", "ec2:DescribeLaunchTemplateVersions"]}
DOCUMENTED_ACTIONS = [
    action
    for statement in json.loads(blocks(ROOT / "docs/eks.md", "json")[0])["Statement"]
    for action in statement["Action"]
]


@cache
def model(service):
    return botocore.session.get_session().get_service_model(service)


class Fault(Exception):
    def __init__(self, code, message="", status=400):
        self.code, self.message, self.status = code, message, status


class Dropped(Exception):
    """Closes the connection with no answer."""


@dataclass
class Instance:
    id: str
    zone: str
    group: str | None
    state: str = "InService"
    token: str = ""
    listed: bool = True  # by EC2, whose reads lag

    @property
    def provider_id(self):
        return f"aws:///{self.zone}/{self.id}"


class Aws:
    def __init__(self):
        self.url = ""
        self.groups, self.instances, self.tokens = {}, {}, {}
        self.allowed = set(DOCUMENTED_ACTIONS)
        self.refreshes = []  # the statuses of every group's instance refreshes, the newest first
        self.launch_errors = []  # the codes with which every launch fails
        # By operation: exceptions to raise or functions to run, one for each request, before or after it takes effect.
        self.before, self.after = defaultdict(deque), defaultdict(deque)
        self.requests = []  # (operation, region)
        self.changes = []  # (operation, instance id, change of size)
        self.misfits = []
        self._numbers = itertools.count(1)

    def add_group(self, name="web", zones=ZONES, **fields):
        self.groups[name] = {
            "AutoScalingGroupName": name,
            "MinSize": 0,
            "MaxSize": 10,
            "DesiredCapacity": 0,
            "DefaultCooldown": 300,
            "AvailabilityZones": list(zones),
            "HealthCheckType": "EC2",
            "CreatedTime": "2026-01-01T00:00:00Z",
            **fields,
        }
        return self.groups[name]

    def add_instance(self, zone=ZONES[0], group="web", **fields):
        instance = Instance(f"i-{next(self._numbers):017x}", zone, group, **fields)
        self.instances[instance.id] = instance
        if group:
            self.groups[group]["DesiredCapacity"] += 1
        return instance

    def size(self, group="web"):
        return self.groups[group]["DesiredCapacity"]

    def sent(self, operation):
        return sum(each == operation for each, _ in self.requests)

    def describe_auto_scaling_instances(self, InstanceIds):
        found = [i for i in self.instances.values() if i.id in InstanceIds and i.group and i.state != "Terminated"]
        return {"AutoScalingInstances": [_details(instance) for instance in found]}

    def describe_auto_scaling_groups(self, AutoScalingGroupNames, IncludeInstances):
        assert not IncludeInstances
        return {"AutoScalingGroups": [self.groups[name] for name in AutoScalingGroupNames if name in self.groups]}

    def describe_instance_refreshes(self, AutoScalingGroupName):
        if AutoScalingGroupName not in self.groups:
            raise Fault("ValidationError", "No such group")
        return {"InstanceRefreshes": [{"Status": status} for status in self.refreshes]}

    def describe_instances(self, Filters):
        [only] = Filters
        known = model("ec2").operation_model("DescribeInstances").input_shape.members["Filters"].documentation
        assert f"<code>{only['Name']}</code>" in known
        field = {"client-token": "token", "instance-id": "id"}[only["Name"]]
        found = [i for i in self.instances.values() if i.listed and getattr(i, field) in only["Values"]]
        return {"Reservations": [{"Instances": [_as_ec2(instance)]} for instance in found]}

    def launch_instances(self, ClientToken, **request):
        if ClientToken not in self.tokens:
            self.tokens[ClientToken] = request, self._launch(ClientToken, **request)
        first, answer = self.tokens[ClientToken]
        if first != request:
            raise Fault("IdempotentParameterMismatch")
        return answer

    def _launch(self, token, AutoScalingGroupName, RequestedCapacity, AvailabilityZones, RetryStrategy):
        assert (RequestedCapacity, RetryStrategy) == (1, "none")
        [zone], group = AvailabilityZones, self.groups.get(AutoScalingGroupName)
        if group is None or zone not in group["AvailabilityZones"]:
            raise Fault("ValidationError", f"No such group in {zone}")
        _check_operator(group)
        if group["DesiredCapacity"] >= group["MaxSize"]:
            raise Fault("ValidationError", "The request would pass the max size")
        if self.launch_errors:
            return {"Instances": [], "Errors": [{"ErrorCode": c, "ErrorMessage": "Sorry"} for c in self.launch_errors]}
        instance = self.add_instance(zone, AutoScalingGroupName, state="Pending", token=token, listed=False)
        self.changes.append((LAUNCH, instance.id, 1))
        return {"Instances": [{"AvailabilityZone": zone, "InstanceIds": [instance.id]}], "Errors": []}

    def terminate_instance_in_auto_scaling_group(self, InstanceId, ShouldDecrementDesiredCapacity):
        if not self.describe_auto_scaling_instances([InstanceId])["AutoScalingInstances"]:
            raise Fault("ValidationError", "Instance Id not found")
        instance = self.instances[InstanceId]
        group = self.groups[instance.group]
        _check_operator(group)
        if instance.state == "Pending":
            raise Fault("ScalingActivityInProgress")
        if ShouldDecrementDesiredCapacity and group["DesiredCapacity"] <= group["MinSize"]:
            raise Fault("ValidationError", "Currently, desiredSize equals minSize")
        instance.state = "Terminating"
        group["DesiredCapacity"] -= ShouldDecrementDesiredCapacity
        self.changes.append((TERMINATE, InstanceId, -ShouldDecrementDesiredCapacity))
        return {}

    async def handle(self, request):
        form = await request.post()
        region, service = request.headers["Authorization"].split("/")[2:4]
        name = form["Action"]
        self.requests.append((name, region))
        try:
            operation = model(service).operation_model(name)
            parameters = _read(operation.input_shape, form, "", service)
            validate_parameters(parameters, operation.input_shape)
            for action in (f"{service}:{name}", *ALSO_NEEDS.get(name, ())):
                if action not in self.allowed:
                    code = "UnauthorizedOperation" if service == "ec2" else "AccessDenied"
                    raise Fault(code, f"User: drainlog is not authorized to perform: {action} on resource: *", 403)
            _run(self.before[name])
            answer = getattr(self, xform_name(name))(**parameters)
            _run(self.after[name])
            body = _write(operation.output_shape, answer)
        except Fault as fault:
            error = f"<Error><Code>{fault.code}</Code><Message>{escape(fault.message)}</Message></Error>"
            body = f"<Errors>{error}</Errors>" if service == "ec2" else error
            return web.Response(status=fault.status, text=f"<ErrorResponse>{body}</ErrorResponse>")
        except Dropped:
            if request.transport:
                request.transport.abort()
            return web.Response()
        except web.HTTPException:
            raise
        except Exception as error:
            self.misfits.append(error)
            raise
        if wrapper := operation.output_shape.serialization.get("resultWrapper"):
            body = f"<{wrapper}>{body}</{wrapper}>"
        return web.Response(text=f"<{name}Response>{body}</{name}Response>")


def _check_operator(group):
    if "Operator" in group:
        raise Fault("ValidationError", "Only the group's operator may change it")


def _details(instance):
    return {
        "InstanceId": instance.id,
        "AutoScalingGroupName": instance.group,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.state,
        "HealthStatus": "HEALTHY",
        "ProtectedFromScaleIn": False,
    }


def _as_ec2(instance):
    assert instance.state in model("autoscaling").shape_for("LifecycleState").enum
    state = {"Pending": "pending", "Terminated": "terminated"}.get(instance.state, "running")
    return {"InstanceId": instance.id, "State": {"Name": state}, "Placement": {"AvailabilityZone": instance.zone}}


def _run(script):
    step = script.popleft() if script else None
    if isinstance(step, Exception):
        raise step
    if step:
        step()


def _query_name(shape, name, service):
    name = shape.serialization.get("name", name)
    return name[0].upper() + name[1:] if service == "ec2" else name


def _read(shape, form, path, service):
    """Reads a value of the query protocol from a form, or gives None."""
    if shape.type_name == "structure":
        found = {
            name: _read(member, form, f"{path}.{_query_name(member, name, service)}".lstrip("."), service)
            for name, member in shape.members.items()
        }
        return {name: value for name, value in found.items() if value is not None} or None
    if shape.type_name == "list":
        stem = path if service == "ec2" else f"{path}.member"
        items = (_read(shape.member, form, f"{stem}.{n}", service) for n in itertools.count(1))
        return list(itertools.takewhile(lambda item: item is not None, items)) or None
    if (text := form.get(path)) is None:
        return None
    if shape.type_name == "timestamp":
        return datetime.fromisoformat(text)
    if shape.type_name != "string":
        return json.loads(text)
    _check_text(shape, text)
    return text


def _write(shape, value):
    if shape.type_name == "structure":
        assert set(shape.required_members) <= value.keys(), shape.name
        members = ((shape.members[name], name) for name in value)
        return "".join(_tag(member, name, value[name]) for member, name in members)
    if shape.type_name == "list":
        return "".join(_tag(shape.member, "member", item) for item in value)
    if shape.type_name == "string":
        _check_text(shape, value)
    return escape(value) if isinstance(value, str) else json.dumps(value)


def _tag(shape, name, value):
    name = shape.serialization.get("name", name)
    return f"<{name}>{_write(shape, value)}</{name}>"


def _check_text(shape, text):
    """Checks what botocore's own validation leaves to the server."""
    assert not shape.enum or text in shape.enum, (shape.name, text)
    assert len(text) <= shape.metadata.get("max", len(text)), (shape.name, text)
    if shape.name == "ClientToken":  # the other patterns only say "any text", in Java's syntax
        assert re.fullmatch(shape.metadata["pattern"], text), text


@contextlib.asynccontextmanager
async def fake_aws(kind=Aws):
    aws, app = kind(), web.Application()
    app.router.add_post("/", aws.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        aws.url = f"http://127.0.0.1:{server.port}"
        yield aws
    assert aws.misfits == []
