"""Follows a requested drain through the node itself, which works for anyone who may annotate it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

from drainlog.cli.options import Log
from drainlog.cli.output import notice, only_news, say
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api, NoSuchNode
from drainlog.kube.pauses import PauseReport, read_report
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.actions import Progress
from drainlog.model.blockers import blocker_of, blocker_text, held_text
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeFact, PodFact
from drainlog.model.marks import marks_on, progress_on
from drainlog.model.rows import BlockerRow, DeferralRow, DrainStateRow, Row
from drainlog.model.wording import count, some
from drainlog.store.database import Connection
from drainlog.store.log import read_head
from drainlog.store.tables import read_rows

POLL_SECONDS = 0.5
REQUEST_SETTLE_SECONDS = 2.0  # for drainlog to see --terminate on a node that already says Drained
PAUSED = "it is paused, until `drainlog resume` or until paused: true is taken out of its policy"
UNMARK = "If drainlog or its database is down, `drainlog unmark` gives nodes back without them"
NOT_TAKEN_OVER = (
    "someone else is draining the node. drainlog takes that over only in mode Manage, "
    "and never from Karpenter, Cluster Autoscaler or a deletion"
)

R = TypeVar("R", bound=Row)


def _given_back(node: NodeFact) -> bool:
    return {Mark.TAINT, Mark.CORDON}.isdisjoint(marks_on(node))


def succeeded(node: NodeFact, terminate: bool) -> bool | None:
    """How a drain that has begun has turned out, by its node. None while it goes on."""
    if Mark.TAINT not in marks_on(node):
        return False
    return not terminate if progress_on(node) is Progress.DRAINED else None


def not_taken_up(what: str, nodes: str, why: list[str]) -> DrainlogError:
    """The error for a request that waits. With no obstacle on record, it is likely that no drainlog has seen it."""
    cause = "; ".join(why) or f"is `drainlog serve --mode manage` running, and may it manage {nodes}?"
    return (DrainlogError if why else Unreachable)(f"nothing took up {what}: {cause}")


@asynccontextmanager
async def read_obstacles(api: Api, log: Log) -> AsyncIterator["Obstacles"]:
    """Goes on without the log if that cannot be used, unless its URL was given."""
    async with AsyncExitStack() as stack:
        obstacles = Obstacles(api)
        with suppress(*(() if log.database_url else (DrainlogError,))):
            conn = await stack.enter_async_context(log.reader())
            if (await read_head(conn, log.cluster)).uid != await api.cluster_uid():
                raise BadInput(f"the log of cluster {log.cluster!r} is not that of the cluster in the kubeconfig.")
            obstacles = Obstacles(api, conn, log.cluster)
        yield obstacles


class Obstacles:
    """What holds a node, as far as this user may read it: from the leader's Lease, and from the log."""

    def __init__(self, api: Api, log: "Connection | None" = None, cluster: str = "") -> None:
        self._api, self._log, self._cluster = api, log, cluster

    @property
    def has_log(self) -> bool:
        return self._log is not None

    async def recorded(self, node: str, row: type[BlockerRow | DeferralRow]) -> list[str]:
        return [blocker_text(blocker_of(found)) for found in await self._rows(row, node=node, until=None)]

    async def holding(self, node: str) -> list[str]:
        return [held_text(blocker_of(row)) for row in await self._rows(BlockerRow, node=node, until=None)]

    async def why_not_started(self, node: str) -> list[str]:
        """Says what keeps a request waiting. The blockers of someone else's drain are not that."""
        if any(drain.actor != names.DRAINLOG for drain in await self._rows(DrainStateRow, node=node)):
            return [NOT_TAKEN_OVER]
        return await self.recorded(node, DeferralRow) + await self.recorded(node, BlockerRow)

    async def _rows(self, row: type[R], **equal: str | None) -> list[R]:
        if self._log is None:
            return []
        try:
            return await read_rows(self._log, self._cluster, row, **equal)
        except Exception:
            if not self._log.is_closed():
                raise
            notice("The connection to the log is lost, so this goes on without saying all that holds a node.")
            notice(f"{UNMARK}.")
            self._log = None
            return []

    async def paused(self, nodes: list[NodeFact]) -> set[str]:
        """Gives the names of those that the leader says are paused."""
        report = await self._report()
        return {node.name for node in nodes if report and report.pauses(node.labels)}

    async def stopped(self, node: NodeFact) -> bool:
        """Whether a pause holds the node's drain."""
        return (report := await self._report()) is not None and report.stops(node)

    async def unattended(self) -> list[str]:
        """Says so if the last leader has stopped writing its Lease."""
        with suppress(BadInput):
            _, report, recent = await read_report(self._api)
            return [f"  No drainlog is acting. {UNMARK}."] if report and not recent else []
        return []

    async def _report(self) -> PauseReport | None:
        with suppress(BadInput):  # someone who may annotate a node need not be allowed to read the Lease
            _, report, recent = await read_report(self._api)
            return report if recent else None
        return None


class Follower:
    def __init__(self, api: Api, node: NodeFact, obstacles: Obstacles, patience_seconds: float) -> None:
        self._api, self._node, self._obstacles, self._patience = api, node, obstacles, patience_seconds
        self._say_news = only_news(say)

    async def cancel(self) -> bool:
        node = self._node
        if names.DRAIN not in node.annotations:
            say(f"No drain of {node.name} has been asked for. To stop any other, use `drainlog hold {node.name}`.")
            return _given_back(node)
        await self._annotate({names.DRAIN: None, names.TERMINATE: None})
        if await self._within_patience(_given_back):
            say(f"The request is withdrawn, and {node.name} has no taint or cordon of drainlog's.")
            return True
        notice(f"The request is withdrawn, but {node.name} is still tainted or cordoned. `drainlog status` says why.")
        notice(f"{UNMARK}.")
        return False

    async def drain(self, value: str, terminate: bool, wait: bool) -> bool:
        node = self._node
        if await self._obstacles.stopped(node):
            notice(f"drainlog: no drain of {node.name} was asked for: {PAUSED}.")
            return False
        before = {key: node.annotations.get(key) for key in (names.DRAIN, names.TERMINATE)}
        if before[names.DRAIN] == value and Mark.TAINT not in marks_on(node):
            # After someone has removed the taint, the same request counts again only once it has been taken off.
            await self._annotate({names.DRAIN: None})
            before = dict.fromkeys(before)
        await self._annotate({names.DRAIN: value, names.TERMINATE: "true" if terminate else None})
        started = False
        try:
            started = await self._within_patience(lambda fresh: Mark.TAINT in marks_on(fresh))
            why = [] if started else await self._obstacles.why_not_started(node.name)
        finally:
            if not started:  # a request left lying would drain the node by surprise, on the day someone starts Manage
                await self._annotate(before)
        if not started:
            raise not_taken_up(f"the request within {self._patience:g}s, so it was withdrawn", "this node", why)
        say(f"Draining {node.name}. It goes on without this command; `drainlog drain {node.name} --cancel` stops it.")
        if terminate and progress_on(node) is Progress.DRAINED:
            await asyncio.sleep(REQUEST_SETTLE_SECONDS)
        return await self._follow(terminate) if wait else True

    async def _follow(self, terminate: bool) -> bool:
        name = self._node.name
        while node := await self._fresh():
            if Mark.TAINT not in marks_on(node):
                notice(f"The drain of {name} was cancelled. `drainlog history --node {name}` says why.")
                return False
            if (success := succeeded(node, terminate)) is not None:
                say(f"{name} is drained, and takes no new pods until `drainlog drain {name} --cancel`.")
                if terminate:
                    held = await self._obstacles.recorded(name, BlockerRow)
                    notice(f"It was not terminated: {'; '.join(held) or 'its provider is None, or cannot do so now'}.")
                return success
            if await self._obstacles.stopped(node):
                notice(f"The drain of {name} stands still: {PAUSED}. It then goes on without this command.")
                return False
            held = [f"  {text}" for text in await self._obstacles.holding(name)]
            self._say_news([*await self._pods_left(), *held, *await self._obstacles.unattended()])
            await asyncio.sleep(POLL_SECONDS)
        say(f"{name} is gone.")
        return True

    async def _within_patience(self, condition: Callable[[NodeFact], bool]) -> bool:
        loop = asyncio.get_running_loop()
        limit = loop.time() + self._patience
        while (node := await self._fresh()) and not condition(node):
            if loop.time() > limit:
                return False
            await asyncio.sleep(POLL_SECONDS / 2)
        return True

    async def _fresh(self) -> NodeFact | None:
        try:
            node = await self._api.get_node(self._node.name)
        except NoSuchNode:
            return None
        return node if node.uid == self._node.uid else None

    def _annotate(self, annotations: dict[str, str | None]) -> Awaitable[None]:
        return self._api.annotate_node(self._node.name, self._node.uid, annotations)

    async def _pods_left(self) -> list[str]:
        with suppress(Rejected):  # someone who may annotate a node need not be allowed to list every pod
            pods = [
                pod
                async for page in self._api.pages(Kind.POD, f"spec.nodeName={self._node.name}")
                for item in page.items or ()
                if isinstance(pod := decode_fact(Kind.POD, item), PodFact) and pod.evictable
            ]
            named = some([pod.subject() for pod in pods], counted=False)
            lines = [f"  {count(len(pods), 'pod')} left{f': {named}' if pods else ''}"]
            if not self._obstacles.has_log and any(pod.deleted is None for pod in pods):
                lines.append(f"  `kubectl describe node {self._node.name}` says what a pod waits for.")
            return lines
        return []
