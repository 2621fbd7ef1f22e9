"""Which kinds the cluster serves, by aggregated discovery, which every user may read."""

import msgspec

from drainlog.kube.resources import Target
from drainlog.kube.transport import Transport

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class _Named(msgspec.Struct):
    name: str = ""
    kind: str = ""


class _Resource(msgspec.Struct, rename="camel"):
    response_kind: _Named = msgspec.field(default_factory=_Named)


class _Version(msgspec.Struct):
    version: str
    resources: tuple[_Resource, ...] = ()
    freshness: str = ""


class _Group(msgspec.Struct):
    metadata: _Named
    versions: tuple[_Version, ...] = ()


class _Groups(msgspec.Struct):
    items: list[_Group]


class Served:
    def __init__(self, groups: list[_Group]) -> None:
        self._versions = {group.metadata.name: group.versions for group in groups}

    def lacks(self, api_version: str, kind: str, any_version: bool) -> bool:
        """Whether it is sure not to serve the kind. Of an aggregated API that is down, it cannot be."""
        group, _, version = api_version.rpartition("/")
        return not any(
            each.freshness == "Stale" or any(resource.response_kind.kind == kind for resource in each.resources)
            for each in self._versions.get(group, ())
            if any_version or each.version == version
        )


async def read_served(api: Transport) -> Served:
    replies = [await api.get(Target(path, accept=_AGGREGATED)) for path in ("/api", "/apis")]
    return Served([group for reply in replies for group in reply.decode(_Groups).items])
