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

    def lacks(self, api_version: str, kind: str, lenient: bool) -> bool:
        """Whether it does not serve the kind now or, with `lenient`, can never have served it.

        That takes any version of the kind, and any kind of an aggregated API that is down.
        """
        group, _, version = api_version.rpartition("/")
        return not any(
            lenient if each.freshness == "Stale" else any(one.response_kind.kind == kind for one in each.resources)
            for each in self._versions.get(group, ())
            if lenient or each.version == version
        )


async def read_served(api: Transport) -> Served:
    replies = [await api.get(Target(path, accept=_AGGREGATED)) for path in ("/api", "/apis")]
    return Served([group for reply in replies for group in reply.decode(_Groups).items])
