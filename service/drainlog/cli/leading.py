"""Runs the engine inside a command, as the leader for that command's nodes alone."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from drainlog.cli.acting import Acting, return_node
from drainlog.cli.logs import warn_in_words
from drainlog.cli.obstacles import AWAITING_ANOTHER, Obstacles, taken_by
from drainlog.cli.options import Log
from drainlog.cli.output import notice, only_news
from drainlog.errors import BadInput, DrainlogError
from drainlog.kube.client import Api
from drainlog.kube.lease import Lease, read_lease
from drainlog.kube.reads import read_node
from drainlog.model.marks import hooks_on, marks_on, progress_on
from drainlog.model.policy import Mode
from drainlog.model.wording import some
from drainlog.runtime.clock import Clock
from drainlog.runtime.health import Health
from drainlog.runtime.leader import Shared
from drainlog.runtime.metrics import Metrics
from drainlog.runtime.policy_files import PolicyFiles
from drainlog.runtime.presence import identity
from drainlog.runtime.service import run_service
from drainlog.store.database import reading
from drainlog.store.migrate import migrate

LOOK_SECONDS = 0.02  # at its own state
LEASE_POLL_SECONDS = 1.0
PODS_BACK_SECONDS = 60.0  # some can come back only to the node that has just been drained


@asynccontextmanager
async def leading(
    api: Api, log: Log, nodes: tuple[str, ...], policies: list[Path], patience_seconds: float
) -> AsyncIterator["OwnLeader"]:
    """Enters the block once it leads. On the way out, it first gives back each node whose request has gone."""
    warn_in_words()
    files, health = PolicyFiles(policies), Health(Clock())
    shared = Shared(api, Mode.MANAGE, files, health, Metrics(health, files), asyncio.Event(), only=nodes)
    async with log.database(create=True) as url:
        await migrate(url)
        async with reading(url) as conn:
            leader = OwnLeader(shared, url, Obstacles(api, conn, await log.name_for(api, conn)), patience_seconds)
            try:
                await leader.await_lead()
                yield leader
            finally:
                await leader.stop()


class OwnLeader(Acting):
    def __init__(self, shared: Shared, url: str, obstacles: Obstacles, patience_seconds: float) -> None:
        super().__init__(obstacles)
        self._shared, self._patience = shared, patience_seconds
        self.itself = True  # until a `serve` takes over
        self._led = False
        self._rival: Lease | None = None  # of another command that is at work
        self._engine = asyncio.create_task(run_service(shared, url, obstacles.cluster))
        self._lookout = asyncio.create_task(self._watch_lease(identity(url, obstacles.cluster)))

    def check(self) -> None:
        if self._engine.done():
            self._engine.result()

    async def await_lead(self) -> None:
        health, clock = self._shared.health, asyncio.get_running_loop().time
        limit, tell = clock() + self._patience, only_news(notice)
        while self.itself and (health.not_ready() or health.standing_by):
            self.check()
            if rival := self._rival:  # it has started at the same moment
                if shared := sorted(set(rival.command_nodes).intersection(self._shared.only)):
                    raise taken_by(rival, shared)
                tell([AWAITING_ANOTHER])
                limit = clock() + self._patience
            elif clock() > limit and health.failure:
                raise BadInput(f"cannot use the log: {health.failure}. Give another --cluster, --data-dir or database.")
            elif clock() > limit and health.standing_by:
                raise BadInput("another drainlog keeps the log to itself. Let it write its Lease, or stop it.")
            await asyncio.sleep(LOOK_SECONDS)
        self._led = True

    async def _watch_lease(self, holder: str) -> None:
        first = None
        while self.itself:
            with suppress(DrainlogError):
                lease = await read_lease(self._shared.api)
                first = lease.version if first is None else first  # one that was killed leaves it as it is
                self.itself = lease.by_command or not lease.acting
                self._rival = lease if lease.acting and lease.holder != holder and lease.version != first else None
            await asyncio.sleep(LEASE_POLL_SECONDS if self.itself else 0)
        self._shared.stop.set()
        self.obstacles.log = None  # it may keep another
        notice("`drainlog serve` has begun to act, and takes over.")

    async def await_pods(self, tell: Callable[[str], None]) -> list[str]:
        missing, news = list[str](), only_news(tell)
        with suppress(TimeoutError):
            async with asyncio.timeout(PODS_BACK_SECONDS):
                while missing := self._missing():
                    news([f"  waiting for the successors of {some(missing)} to be Ready"])
                    await asyncio.sleep(LOOK_SECONDS)
        return missing

    def _missing(self) -> list[str]:
        state = self._shared.health.state
        filed = state.stored.workloads.missing.values() if state else ()
        return sorted(each.pod for pods in filed for each in pods.values() if each.node in self._shared.only)

    async def stop(self) -> None:
        try:
            if self._led and self.itself:
                await self._await_returns()
        finally:
            self._lookout.cancel()
            self._shared.stop.set()
            await asyncio.wait([self._engine])
        # Its view may have been behind, so that it marked a node in its last turn.
        for name in self._shared.only if self._led and self.itself else ():
            await return_node(self._shared.api, name)
        self.check()

    async def _await_returns(self) -> None:
        """Gives the engine time for the nodes that have no request."""
        api = self._shared.api
        with api.explained():
            nodes = await asyncio.gather(*(read_node(api, name) for name in self._shared.only))
        left = [node.name for node in nodes if node and node.request is None]
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                while (left := [name for name in left if not self._is_back(name)]) and not self._engine.done():
                    await asyncio.sleep(LOOK_SECONDS)

    def _is_back(self, name: str) -> bool:
        if (state := self._shared.health.state) is None or state.syncing:
            return False
        if (node := state.nodes.get(name)) is None:
            return True
        fact, own = node.fact, node.drain and node.drain.own
        marked = marks_on(fact) or progress_on(fact) or hooks_on(fact) or state.index.workloads.detached.get(name)
        return not (own or marked or fact.request is not None)
