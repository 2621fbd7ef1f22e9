"""Calls the AWSAutoScaling driver as the workers do, but with no API server."""

import json
from types import SimpleNamespace

from drainlog.kube.client import fact_in
from drainlog.kube.outcomes import Stop
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.decisions import Replacement
from drainlog.model.facts import NodeFact
from drainlog.model.policy import Offering, Provider, ProviderType
from drainlog.providers.aws import auto_scaling
from tests.aws.fake import REGION

LEADER = SimpleNamespace(check_write=lambda request: None)
COMMON = {"rule": "test", "node": "a", "node_uid": "a", "provider": Provider(ProviderType.AWS_AUTO_SCALING)}
GROUP = f"{REGION}/web"
KEY = "web.example-812-0-9f3a1c"


def node(provider_id, taint=None):
    metadata = {"name": "a", "uid": "a", "creationTimestamp": "2026-01-01T00:00:00Z"}
    spec = {"providerID": provider_id, "taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}
    return fact_in(json.dumps({"metadata": metadata, "spec": spec}).encode(), NodeFact)


async def answer(steps):
    try:
        return await steps
    except Stop as stop:
        return stop.outcome


async def check(provider_id, launches=True, taint=None):
    action = CheckGroup(**COMMON, provider_id=provider_id, launches=launches)
    return await answer(auto_scaling.check(LEADER, action, node(provider_id, taint), None))


async def launch(provider_id, key=KEY, api=LEADER):
    replacement = Replacement(key, Offering(instance_type="m5.large", allocatable={}))
    action = Launch(**COMMON, replacement=replacement, policy="web", group=GROUP, provider_id=provider_id)
    return await answer(auto_scaling.launch(api, action))


async def discard(provider_id="", api=LEADER):
    return await answer(auto_scaling.discard(api, Discard(**COMMON, key=KEY, group=GROUP, provider_id=provider_id)))


async def terminate(provider_id, shrink=True, api=LEADER, taint=None, **fields):
    action = Terminate(**COMMON, provider_id=provider_id, shrink=shrink, **fields)
    return await answer(auto_scaling.terminate(api, action, node(provider_id, taint), None))
