"""Launches and terminates machines: makes the checks that all providers share, then calls the provider's driver."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from drainlog.kube.answers import Stored, StoredMetadata
from drainlog.kube.client import Api
from drainlog.kube.outcomes import Refused
from drainlog.kube.reads import target_node
from drainlog.kube.resources import member
from drainlog.kube.writes import unseen_pod
from drainlog.model import names
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.facts import Kind, NodeFact
from drainlog.model.inputs import BEING_REMOVED, Outcome, Result
from drainlog.model.policy import ProviderType
from drainlog.providers import cluster_api, karpenter, webhook
from drainlog.providers.aws import auto_scaling


class Driver(NamedTuple):
    """What a provider implements. Each function may raise, and is run again after a conflict."""

    terminate: Callable[[Api, Terminate, NodeFact, StoredMetadata], Awaitable[Outcome]]  # the node as just read
    launch: Callable[[Api, Launch], Awaitable[Outcome]] | None = None
    discard: Callable[[Api, Discard], Awaitable[Outcome]] | None = None
    permissions: tuple[str, ...] = ()  # "verb resource"
    check: Callable[[Api, CheckGroup, NodeFact, StoredMetadata], Awaitable[Outcome]] | None = None  # if it has groups


async def _delete_node(api: Api, action: Terminate, node: NodeFact, stored: StoredMetadata) -> Outcome:
    """Removes the Node object, and leaves the machine to whoever runs it."""
    # With the version too, a hold that lands after the read still stops the deletion.
    options = {"preconditions": {"uid": node.uid, "resourceVersion": stored.resource_version}}
    return Outcome(Result.OK, (await api.write("DELETE", member(Kind.NODE, node.name), options)).status)


DRIVERS = {
    ProviderType.KARPENTER: Driver(karpenter.terminate, karpenter.launch, karpenter.discard, karpenter.PERMISSIONS),
    ProviderType.WEBHOOK: Driver(webhook.terminate, webhook.launch, webhook.discard),
    ProviderType.AWS_AUTO_SCALING: Driver(
        auto_scaling.terminate, auto_scaling.launch, auto_scaling.discard, check=auto_scaling.check
    ),
    ProviderType.CLUSTER_API: Driver(
        cluster_api.terminate, cluster_api.launch, cluster_api.discard, cluster_api.PERMISSIONS, cluster_api.check
    ),
    ProviderType.DELETE_NODE: Driver(_delete_node, permissions=("delete nodes",)),
}


async def check(api: Api, action: CheckGroup) -> Outcome:
    if not (driver := DRIVERS.get(action.provider.type)) or not driver.check:
        return Outcome(Result.ERROR, message=f"provider {action.provider.type} has no groups.")
    node, reply = await target_node(api, action, unless_held=False)
    return await driver.check(api, action, node, reply.decode(Stored).metadata)


async def launch(api: Api, action: Launch) -> Outcome:
    if (driver := DRIVERS.get(action.provider.type)) and driver.launch:
        return await driver.launch(api, action)
    return Outcome(Result.ERROR, message=f"provider {action.provider.type} cannot launch machines.")


async def discard(api: Api, action: Discard) -> Outcome:
    driver = DRIVERS.get(action.provider.type)
    return await driver.discard(api, action) if driver and driver.discard else Outcome(Result.GONE)


async def terminate(api: Api, action: Terminate) -> Outcome:
    if (driver := DRIVERS.get(action.provider.type)) is None:
        return Outcome(Result.ERROR, message=f"provider {action.provider.type} is not supported.")
    if action.known_pods is not None and (pod := await unseen_pod(api, action.node, action.known_pods)):
        raise Refused("unseen-pod", f"pod {pod} is on the node and not yet in the log")
    node, reply = await target_node(api, action, unless_held=True)
    capabilities = action.provider.capabilities
    if capabilities.grouped and node.has_taint(names.AUTOSCALER_TAINT):
        raise Refused(BEING_REMOVED, "the node has Cluster Autoscaler's taint.")
    if capabilities.needs_claim and not action.claim:
        return Outcome(Result.REFUSED, cause="no-nodeclaim")
    if capabilities.needs_stopped_pods and node.may_still_run:
        advice = f"Once the machine is off, taint the node {names.OUT_OF_SERVICE_TAINT}:NoExecute"
        raise Refused("not-ready", f"the node is not Ready, so its pods may still be running. {advice}")
    return await driver.terminate(api, action, node, reply.decode(Stored).metadata)
