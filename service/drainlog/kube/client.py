"""A connection to one cluster, and the few questions that commands ask of it."""

import difflib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from drainlog.errors import BadInput, Unreachable
from drainlog.kube.answers import Head, Page, Rejected
from drainlog.kube.kubeconfig import find_access
from drainlog.kube.resources import Target, collection, discovery, member
from drainlog.kube.transport import Reply, Transport
from drainlog.manifests.objects import RESOURCES, decode_fact
from drainlog.model.facts import Fact, Kind, NodeFact
from drainlog.model.units import SECOND, Duration, Instant

PAGE_OBJECTS = 500
PAGE_TIMEOUT_SECONDS = 65.0  # the API server gives up after 60

F = TypeVar("F", bound=Fact)


class _Resources(msgspec.Struct):
    class Entry(msgspec.Struct):
        name: str

    resources: list[Entry]


class Api(Transport):
    async def cluster_uid(self) -> str:
        with self.explained():
            return (await self.get(member(Kind.NAMESPACE, "kube-system"))).decode(Head).metadata.uid

    async def clock_skew(self, clock: Callable[[], Instant]) -> Duration:
        """Measures the server's clock minus ours. Latency and the rounding of the Date header never count as skew."""
        with self.explained():
            await self.authenticate()
            before = clock()
            reply = await self.get(Target("/version"))
            after = clock()
        stamped = reply.server_time()
        return min(max(0, stamped - after), stamped + SECOND - before)

    async def find(self, target: Target) -> Reply | None:
        """Gets an object, or None if it does not exist."""
        try:
            return await self.get(target)
        except Rejected as error:
            if error.status.missing:
                return None
            raise

    async def patch(self, target: Target, version: str, metadata: Mapping[str, object] = {}, **parts: object) -> Reply:
        """Changes an object if it is still at the version that was read, which no namesake has. Otherwise: 409."""
        return await self.write("PATCH", target, {"metadata": {**metadata, "resourceVersion": version}, **parts})

    async def get_node(self, name: str) -> NodeFact:
        with self.explained():
            if reply := await self.find(member(Kind.NODE, name)):
                return fact_in(reply.body, NodeFact)
            raise BadInput(f"there is no node named {name!r}.{await self._suggest_node(name)}")

    async def annotate_node(self, name: str, uid: str, annotations: Mapping[str, str | None]) -> None:
        """Sets annotations on the node with that name and UID. A value of None removes one."""
        patch = {"metadata": {"uid": uid, "annotations": dict(annotations)}}
        with self.explained():
            try:
                await self.write("PATCH", member(Kind.NODE, name), patch)
            except Rejected as error:
                status = error.status
                if status.missing or status.conflict or (status.code == 422 and "metadata.uid" in status.message):
                    raise BadInput(f"node {name} has just been removed or replaced, and was not changed.") from None
                raise

    async def pages(
        self, kind: Kind | Target, field_selector: str = "", version: str = "", *, label_selector: str = ""
    ) -> AsyncIterator[Page]:
        """Lists a kind page by page, from one consistent snapshot: the current one, or that of `version`."""
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        query = {"limit": str(PAGE_OBJECTS)} | {key: value for key, value in selectors.items() if value}
        start = {"resourceVersion": version, "resourceVersionMatch": "Exact"} if version else {}
        target = kind if isinstance(kind, Target) else collection(kind)
        while True:
            page = (await self.get(target, query | start, seconds=PAGE_TIMEOUT_SECONDS)).decode(Page)
            yield page
            if not page.metadata.next_page:
                return
            start = {"continue": page.metadata.next_page}

    async def items(
        self, kind: Kind | Target, field_selector: str = "", *, label_selector: str = ""
    ) -> AsyncIterator[msgspec.Raw]:
        async for page in self.pages(kind, field_selector, label_selector=label_selector):
            for item in page.items or ():
                yield item

    async def serves(self, kind: Kind) -> bool:
        """Asks discovery whether the kind exists. A list cannot tell, as RBAC answers 403 before any 404."""
        try:
            reply = await self.get(discovery(RESOURCES[kind].group, RESOURCES[kind].version))
        except Rejected as error:
            if error.status.code not in (403, 404):
                raise
            return error.status.code == 403
        return any(entry.name == RESOURCES[kind].plural for entry in reply.decode(_Resources).resources)

    async def _suggest_node(self, name: str) -> str:
        try:
            names = [msgspec.json.decode(item, type=Head).metadata.name async for item in self.items(Kind.NODE)]
        except Rejected:  # someone who may get a node need not be allowed to list them
            return ""
        nearest = difflib.get_close_matches(name, names) or [known for known in names if name in known][:3]
        return f" Did you mean {' or '.join(nearest)}?" if nearest else " `kubectl get nodes` lists them."

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the server's refusals into errors for the user of a command."""
        try:
            yield
        except Rejected as error:
            raise error.for_user() from None
        except msgspec.DecodeError:
            raise Unreachable(f"{self.server} does not answer as a Kubernetes API server does.") from None


def fact_in(body: bytes, kind: type[F]) -> F:
    if not isinstance(fact := decode_fact(kind.KIND, body), kind):
        raise Unreachable(f"the API server sent a {RESOURCES[kind.KIND].name} that cannot be read.")
    return fact


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None, *, read_only: bool) -> AsyncIterator[Api]:
    """Opens a connection: checks the kubeconfig and fetches the credentials, but does not call the server yet."""
    api = Api(await find_access(kubeconfig, context), read_only=read_only)
    try:
        await api.authenticate()
        yield api
    finally:
        await api.close()
