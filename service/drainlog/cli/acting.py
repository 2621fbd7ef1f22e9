"""Finds who is to carry out a command's requests: a leader that acts already, or else the command itself."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from enum import Enum, auto
from pathlib import Path

from drainlog.cli.obstacles import AWAITING_ANOTHER, Obstacles, taken_by
from drainlog.cli.options import Log
from drainlog.cli.output import notice, only_news
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.lease import RENEW_SECONDS, Lease, read_lease
from drainlog.kube.reads import read_node
from drainlog.kube.rights import READ_LEASE, lacking_to_lead
from drainlog.kube.unmark import has_leftovers, unmark_node
from drainlog.model.facts import Kind
from drainlog.model.units import SECOND
from drainlog.model.wording import roughly
from drainlog.store.log import read_head

POLL_SECONDS = 0.5


class Actor(Enum):
    LEADER = auto()  # `serve`, or a command that has been given all of these nodes
    ITSELF = auto()
    BUSY = auto()  # a command leads for other nodes


async def find_actor(api: Api, nodes: Collection[str], patience_seconds: float, repeats: bool = False) -> Actor:
    """`repeats` says that the command would ask for nothing new. It raises if it could not lead, but would have to."""
    with api.explained():
        try:
            lease = await _settled_lease(api, patience_seconds)
        except Rejected as error:
            if not error.status.denied_by_rbac:
                raise
            if await api.serves(Kind.POLICY):  # someone who may ask an install for a drain need not see its Lease
                return Actor.LEADER
            raise BadInput(
                f"this needs permission to {READ_LEASE}, to see whether a `drainlog serve` acts. "
                f"To do the work itself, it needs permission to {', '.join(await lacking_to_lead(api))}."
            ) from None
    theirs = lease.command_nodes if lease.acting else ()
    if shared := sorted(set(nodes).intersection(theirs)):
        if repeats or len(shared) < len(nodes):
            raise taken_by(lease, shared)
        return Actor.LEADER
    if lease.acting and not lease.by_command:
        return Actor.LEADER
    served = lease.holder and not lease.by_command
    if lacks := await lacking_to_lead(api):
        needs = f"to do the work itself this needs permission to {', '.join(lacks)}"
        raise (Unreachable if served else BadInput)(f"no `drainlog serve` acts on this cluster, and {needs}.")
    if served:
        since = roughly(lease.silent_for)
        notice(f"`drainlog serve` last acted {since} ago. Its policy files apply here only if --policy names them.")
    return Actor.BUSY if theirs else Actor.ITSELF


async def _settled_lease(api: Api, patience_seconds: float) -> Lease:
    """Gives a `serve` that has just stopped time to be back, and tells a command that runs from one that was killed."""
    first = lease = await read_lease(api)
    while lease.holder:
        if lease.by_command and lease.acting and lease.version == first.version:
            if lease.silent_for > (2 * RENEW_SECONDS + 1) * SECOND:
                return lease._replace(holder="")
        elif lease.acting or lease.by_command or abs(lease.silent_for) >= patience_seconds * SECOND:
            break
        await asyncio.sleep(POLL_SECONDS)
        lease = await read_lease(api)
    return lease


class Acting:
    """What a command has to go by while a leader carries out its requests. `OwnLeader` is for when it leads."""

    itself = False  # whether all work stops when the command does

    def __init__(self, obstacles: Obstacles) -> None:
        self.obstacles = obstacles

    def check(self) -> None:
        """Raises what has made the command's own leader fail."""

    async def await_pods(self, tell: Callable[[str], None]) -> list[str]:
        """Lets its own leader see the pods come back, for a while. Returns those that have not."""
        return []


@asynccontextmanager
async def watching(api: Api, log: Log) -> AsyncIterator[Acting]:
    """For requests that a leader carries out. It goes on without the log if that is of no use, unless it was named."""
    async with AsyncExitStack() as stack:
        obstacles = Obstacles(api)
        with suppress(*(() if log.database_url else (DrainlogError,))):
            conn = await stack.enter_async_context(log.reader())
            cluster = await log.name_for(api, conn)
            if (await read_head(conn, cluster)).uid != await api.cluster_uid():
                raise BadInput(f"the log of cluster {cluster!r} is not that of the cluster in the kubeconfig.")
            obstacles = Obstacles(api, conn, cluster)
        yield Acting(obstacles)


async def await_turn(api: Api, nodes: Collection[str], patience_seconds: float, repeats: bool) -> Actor:
    """Waits while another command leads."""
    tell = only_news(notice)
    while (actor := await find_actor(api, nodes, patience_seconds, repeats)) is Actor.BUSY:
        tell([AWAITING_ANOTHER])
        await asyncio.sleep(RENEW_SECONDS)
    return actor


def acting(
    actor: Actor, api: Api, log: Log, nodes: Collection[str], policies: list[Path] | None, patience_seconds: float
) -> AbstractAsyncContextManager[Acting]:
    if actor is Actor.LEADER:
        return watching(api, log)
    from drainlog.cli.leading import leading

    return leading(api, log, tuple(nodes), policies or [], patience_seconds)


async def return_node(api: Api, name: str) -> None:
    """Gives a node back with no engine, as `unmark` does."""
    with api.explained():
        node = await read_node(api, name)
        if node is None or node.request is not None or not await has_leftovers(api, node):
            return
    if not node.ready:
        notice(f"{name} is not Ready, and stays closed. Once it is, run `drainlog drain {name} --cancel`.")
    elif failures := await unmark_node(api, node):
        raise DrainlogError(f"{name} could not be given back: {failures[0]}. Try `drainlog drain {name} --cancel`.")
