"""The connection to the management cluster, and what its failures mean."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from drainlog.errors import BadInput
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api, connect
from drainlog.kube.identity import may
from drainlog.kube.outcomes import Stop
from drainlog.kube.resources import Target, located
from drainlog.model.inputs import Result
from drainlog.providers.cluster_api.objects import GROUP, VERSIONS, Object

KUBECONFIG_VARIABLE = "DRAINLOG_CLUSTER_API_KUBECONFIG"
WRITES = ("patch machinedeployments", "patch machines", "delete machines")
PERMISSIONS = (
    "get clusters",
    "get machinedeployments",
    "get machinesets",
    "list machinesets",
    "get machines",
    "list machines",
    *WRITES,
)

_GRANT = "Set the chart's rbac.clusterAPI, or grant that in the management cluster."

T = TypeVar("T", bound=Object)


class _Served(msgspec.Struct):
    class Version(msgspec.Struct):
        version: str

    versions: list[Version]


class Management(NamedTuple):
    api: Api
    version: str

    async def find(self, kind: type[T], namespace: str, name: str) -> T | None:
        reply = await self.api.find(self._target(kind, namespace, name))
        return reply.decode(kind) if reply else None

    async def select(self, kind: type[T], namespace: str, labels: Mapping[str, str]) -> list[T]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        items = self.api.items(self._target(kind, namespace), label_selector=selector)
        return [msgspec.json.decode(item, type=kind) async for item in items]

    async def patch(self, read: T, metadata: Mapping[str, object], replicas: int | None = None) -> T:
        """Changes an object if nobody has since it was read, and returns it. A conflict runs the action again."""
        resized = {} if replicas is None else {"spec": {"replicas": replicas}}
        target = self._target(type(read), read.metadata.namespace, read.metadata.name)
        return (await self.api.patch(target, read.metadata.resource_version, metadata, **resized)).decode(type(read))

    async def delete(self, read: Object) -> None:
        target = self._target(type(read), read.metadata.namespace, read.metadata.name)
        options = {"preconditions": {"uid": read.metadata.uid, "resourceVersion": read.metadata.resource_version}}
        await self.api.write("DELETE", target, options)

    async def check_rights(self, namespace: str, deployment: str) -> None:
        """Asks about the writes, which would otherwise be refused only once the pods have been evicted."""
        for verb, resource in map(str.split, WRITES):
            name = deployment if resource == "machinedeployments" else ""
            if not await may(self.api, verb, GROUP, resource, namespace, name):
                rule = Target("", GROUP, resource).rule(verb)
                raise Stop(Result.ERROR, "provider-access", f"it needs the RBAC rule {rule} in {namespace}. {_GRANT}")

    def _target(self, kind: type[Object], namespace: str, name: str | None = None) -> Target:
        return located(GROUP, f"{kind.__name__.lower()}s", namespace, name, self.version)


@asynccontextmanager
async def connect_management(workload: Api) -> AsyncIterator[Management]:
    """Connects for one action. The kubeconfig is read each time, so that a renewed Secret needs no restart."""
    try:
        async with AsyncExitStack() as stack:
            api = workload
            if path := os.environ.get(KUBECONFIG_VARIABLE):
                api = await stack.enter_async_context(_other_cluster(workload, Path(path)))
            yield Management(api, await _best_version(api))
    except BadInput as error:
        raise Stop(Result.ERROR, "provider-access", str(error)) from None
    except Rejected as error:
        if error.status.conflict and "UID in " not in error.status.message:
            raise
        raise _explained(error) from None


@asynccontextmanager
async def _other_cluster(workload: Api, path: Path) -> AsyncIterator[Api]:
    def may_write() -> bool:
        workload.check_write("a write to the management cluster")
        return True

    if not os.path.exists(path):
        raise BadInput(f"there is no kubeconfig at {path}, which {KUBECONFIG_VARIABLE} names.")
    async with connect(path, None, read_only=False) as api:
        api.may_write = may_write
        yield api


async def _best_version(api: Api) -> str:
    try:
        served = (await api.get(Target(f"/apis/{GROUP}"))).decode(_Served).versions
    except Rejected as error:
        if error.status.code != 404:
            raise
        served = []
    for version in VERSIONS:
        if any(each.version == version for each in served):
            return version
    remedy = f"Name the management cluster's kubeconfig in {KUBECONFIG_VARIABLE}."
    raise BadInput(f"{api.server} does not serve {GROUP} as {' or '.join(VERSIONS)}. {remedy}")


def _explained(error: Rejected) -> Stop:
    """Makes every refusal an error. It may have come after a write, so it cannot say that nothing was done."""
    code = error.status.code
    if code == 401:
        return Stop(Result.ERROR, "provider-access", f"in the management cluster, {error}", code)
    if error.status.denied_by_rbac:
        return Stop(Result.ERROR, "provider-access", f"{error}. {_GRANT}", code)
    return Stop(Result.ERROR, "throttled" if code == 429 else "", str(error), code, error.retry_after)
