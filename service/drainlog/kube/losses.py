"""What a drain would destroy for good. `drainlog drain` refuses that unless it is told not to, as kubectl does."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from drainlog.kube.answers import StoredMetadata
from drainlog.kube.client import Api
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.facts import Kind, PodFact
from drainlog.state.pod_rules import marked

_MAY_LOSE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


class _Volume(msgspec.Struct, rename="camel"):
    name: str
    empty_dir: dict[str, object] | None = None

    @property
    def on_disk(self) -> bool:
        return self.empty_dir is not None and not self.empty_dir.get("medium")


class _Pod(msgspec.Struct):
    class Spec(msgspec.Struct):
        volumes: list[_Volume] | None = None

    metadata: StoredMetadata
    spec: Spec


class Loss(NamedTuple):
    pod: PodFact
    ownerless: bool  # and it does not say itself how it is to leave
    volumes: list[str]  # its emptyDirs on disk


async def losses_on(api: Api, node: str) -> AsyncIterator[Loss]:
    async for item in api.items(Kind.POD, f"spec.nodeName={node}"):
        pod = decode_fact(Kind.POD, item)
        if not isinstance(pod, PodFact) or not pod.active or pod.daemon or pod.mirror:
            continue
        if pod.annotations.get(names.SAFE_TO_EVICT) in ("true", "on-completion"):
            continue
        stored = msgspec.json.decode(item, type=_Pod)
        spared = {name.strip() for name in stored.metadata.annotations.get(_MAY_LOSE_VOLUMES, "").split(",")}
        on_disk = [each.name for each in stored.spec.volumes or () if each.on_disk and each.name not in spared]
        tended = pod.owner or (pod.disowned and pod.completes)  # as a Spark executor is, by its driver's pod
        yield Loss(pod, not tended and marked(pod) is None, on_disk)
