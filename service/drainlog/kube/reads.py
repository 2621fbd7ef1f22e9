"""Reads objects as they are now, past the watches. Each function raises if it cannot tell."""

from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api, node_fact
from drainlog.kube.resources import Target, member
from drainlog.kube.stream import read_items
from drainlog.manifests.objects import decode_fact
from drainlog.model.facts import Kind, NodeFact, PodFact


async def read_node(api: Api, name: str) -> NodeFact | None:
    body = await _read(api, member(Kind.NODE, name))
    return None if body is None else node_fact(body)


async def read_pod(api: Api, namespace: str, name: str) -> PodFact | None:
    body = await _read(api, member(Kind.POD, name, namespace=namespace))
    pod = None if body is None else decode_fact(Kind.POD, body)
    return pod if isinstance(pod, PodFact) else None


async def read_pods_on(api: Api, node: str) -> list[PodFact]:
    pods = []
    async for page in api.pages(Kind.POD, f"spec.nodeName={node}"):
        facts, _ = read_items(Kind.POD, page.items or ())
        pods += [fact for fact in facts if isinstance(fact, PodFact)]
    return pods


async def _read(api: Api, target: Target) -> bytes | None:
    try:
        return (await api.get(target)).body
    except Rejected as error:
        if error.status.missing:
            return None
        raise
