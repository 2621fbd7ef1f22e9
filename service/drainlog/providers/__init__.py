"""Launches and terminates machines, with one module for each provider."""

from collections.abc import Awaitable, Callable

from drainlog.kube.client import Api
from drainlog.kube.outcomes import outcome_of
from drainlog.kube.writes import unseen_pod
from drainlog.model.decisions import Discard, Launch, Terminate
from drainlog.model.inputs import Outcome, Result
from drainlog.model.policy import ProviderType
from drainlog.providers import delete_node, karpenter, webhook

# Each may raise, and is run again after a conflict.
_TERMINATORS: dict[ProviderType, Callable[[Api, Terminate], Awaitable[Outcome]]] = {
    ProviderType.DELETE_NODE: delete_node.terminate,
    ProviderType.KARPENTER: karpenter.terminate,
    ProviderType.WEBHOOK: webhook.terminate,
}
_LAUNCHERS: dict[ProviderType, Callable[[Api, Launch], Awaitable[Outcome]]] = {
    ProviderType.KARPENTER: karpenter.launch,
    ProviderType.WEBHOOK: webhook.launch,
}
_DISCARDERS: dict[ProviderType, Callable[[Api, Discard], Awaitable[Outcome]]] = {
    ProviderType.KARPENTER: karpenter.discard,
    ProviderType.WEBHOOK: webhook.discard,
}


async def launch(api: Api, action: Launch) -> Outcome:
    """Never raises."""
    launcher = _LAUNCHERS.get(action.provider.type)
    if launcher is None:
        return Outcome(
            Result.ERROR, message=f"provider {action.provider.type} cannot launch machines. Use Karpenter or Webhook."
        )
    return await outcome_of(lambda: launcher(api, action))


async def discard(api: Api, action: Discard) -> Outcome:
    """Never raises. A provider that cannot launch has nothing to give up."""
    discarder = _DISCARDERS.get(action.provider.type)
    return Outcome(Result.GONE) if discarder is None else await outcome_of(lambda: discarder(api, action))


async def terminate(api: Api, action: Terminate) -> Outcome:
    """Never raises."""
    terminator = _TERMINATORS.get(action.provider.type)
    if terminator is None:
        return Outcome(
            Result.ERROR,
            message=f"provider {action.provider.type} is not supported. Use Karpenter, Webhook or DeleteNode.",
        )

    async def steps() -> Outcome:
        if action.known_pods is not None and (pod := await unseen_pod(api, action.node, action.known_pods)):
            return Outcome(
                Result.REFUSED, cause="unseen-pod", message=f"pod {pod} is on the node and not yet in the log"
            )
        return await terminator(api, action)

    return await outcome_of(steps)
