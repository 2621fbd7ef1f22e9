"""Takes nodes through maintenance: asks for it, runs the command on each that is drained, and returns them."""

import asyncio
import os
from contextlib import suppress
from time import monotonic

from drainlog.cli.follow import PAUSED, POLL_SECONDS, Obstacles, not_taken_up
from drainlog.cli.output import notice, only_news, say
from drainlog.errors import DrainlogError, Unreachable
from drainlog.kube.client import Api
from drainlog.kube.maintenance import Seen, read_nodes
from drainlog.model import names
from drainlog.model.actions import Progress
from drainlog.model.decisions import Mark
from drainlog.model.facts import NodeFact
from drainlog.model.marks import hooks_on, marks_on
from drainlog.model.rows import DeferralRow
from drainlog.model.wording import count

REST_PER_READ = 4  # it rests this many times as long as reading took, so that a large pool is read less often
_RETURN = f"`kubectl annotate node NODE {names.MAINTENANCE}-` returns a node."


class Maintenance:
    def __init__(self, api: Api, chosen: dict[str, Seen], selector: str | None, obstacles: Obstacles) -> None:
        self._api, self._selector, self._obstacles = api, selector, obstacles
        self._left = dict(chosen)  # as last read, until they are back in service
        self._asked: dict[str, str | None] = {}  # the annotation that each had before
        self._begun: set[str] = set()
        self._finished: set[str] = set()  # the command has succeeded
        self._process: asyncio.subprocess.Process | None = None
        self._say_news = only_news(say)

    async def run(self, value: str, command: list[str] | None, patience_seconds: float) -> bool:
        """Returns whether all went well. However else it ends, what has not begun is withdrawn."""
        well = False
        try:
            await self._ask(value)
            await self._await_pickup(patience_seconds)
            say(f"{count(len(self._left), 'node')} queued for maintenance: {', '.join(self._left)}.")
            if command:
                well = await self._work_through(command)
            else:
                for line in await self._waits():
                    say(line)
                say(f"A node is ready for the work once its condition Drained is True. {_RETURN}")
                well = True
        finally:
            try:
                if not well:
                    await self._withdraw()
            finally:
                if self._process and self._process.returncode is None:
                    self._process.terminate()
                    await self._process.wait()
        return well

    async def _ask(self, value: str) -> None:
        for name, (node, _) in self._left.items():
            self._asked[name] = before = node.annotations.get(names.MAINTENANCE)
            if before == value and not marks_on(node):
                # After someone has removed the taint, the same request counts again only once it has been taken off.
                await self._annotate(node, None)
            await self._annotate(node, value)

    async def _await_pickup(self, patience_seconds: float) -> None:
        """Waits until each node drains or has the taint of one that waits its turn, for as long as more get one."""
        ignored, limit = set(self._left), monotonic() + patience_seconds
        while True:
            await self._read()
            still = {name for name in ignored if name in self._left and not marks_on(self._left[name].node)}
            if not still:
                return
            if still != ignored:
                ignored, limit = still, monotonic() + patience_seconds
            elif monotonic() > limit:
                why = await self._obstacles.recorded(min(ignored), DeferralRow)
                raise not_taken_up(f"{', '.join(sorted(ignored))} within {patience_seconds:g}s", "them", why)
            await asyncio.sleep(POLL_SECONDS / 2)

    async def _work_through(self, command: list[str]) -> bool:
        while self._left:
            began = monotonic()
            try:
                await self._read()
                await self._return_finished()
                if stopped := next(filter(self._called_off, self._left), None):
                    notice(f"The maintenance of {stopped} was called off. `drainlog explain node/{stopped}` says why.")
                    return False
                if node := await self._next_drained():
                    if not await self._run_on(node, command):
                        return False
                    continue
                lines = await self._waits()
            except Unreachable as error:  # the node that reboots may be one that the API server runs on
                lines = [f"  waiting for the API server: {error}"]
            self._say_news(lines)
            if self._left:
                await asyncio.sleep(max(POLL_SECONDS, REST_PER_READ * (monotonic() - began)))
        say(f"Maintenance is done on {count(len(self._finished), 'node')}.")
        return True

    async def _read(self) -> None:
        fresh = await read_nodes(self._api, self._selector, self._left)
        for name, earlier in list(self._left.items()):
            if (seen := fresh.get(name)) is None or seen.node.uid != earlier.node.uid:
                say(f"{name} is gone, and is left out.")
                del self._left[name]
            else:
                self._left[name] = seen
                if seen.progress:
                    self._begun.add(name)

    async def _return_finished(self) -> None:
        for name in sorted(self._finished & self._left.keys()):
            node, progress = self._left[name]
            if names.MAINTENANCE in node.annotations:
                await self._annotate(node, None)
            elif progress is None:
                say(f"{name} is back in service.")
                del self._left[name]

    def _called_off(self, name: str) -> bool:
        node, progress = self._left[name]
        withdrawn = names.MAINTENANCE not in node.annotations or node.held
        return name not in self._finished and (withdrawn or (name in self._begun and progress is None))

    async def _next_drained(self) -> NodeFact | None:
        if any(not self._left[name].node.ready for name in self._finished & self._left.keys()):
            return None  # the command may be what broke it
        for name, (node, progress) in self._left.items():
            due = progress is Progress.DRAINED and name not in self._finished
            if due and not await self._obstacles.paused([node]):
                return node
        return None

    async def _run_on(self, node: NodeFact, command: list[str]) -> bool:
        say(f"{node.name} is drained. Running {command[0]}.")
        try:
            self._process = await asyncio.create_subprocess_exec(*command, env={**os.environ, "NODE": node.name})
        except OSError as error:
            notice(f"drainlog: cannot run {command[0]} for {node.name}: {error.strerror}.")
            return False
        if status := await self._process.wait():
            how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            notice(f"drainlog: {command[0]} {how} for {node.name}, so maintenance stops.")
            return False
        self._finished.add(node.name)
        return True

    async def _waits(self) -> list[str]:
        """Says what each node that has a drain waits for, or if none has, what the first of the others does."""
        tainted = [seen for seen in self._left.values() if Mark.TAINT in marks_on(seen.node)]
        shown = tainted or list(self._left.values())[:1]
        paused = await self._obstacles.paused([seen.node for seen in shown])
        return [
            f"  {seen.node.name}: {PAUSED if seen.node.name in paused else await self._wait_of(seen)}" for seen in shown
        ]

    async def _wait_of(self, seen: Seen) -> str:
        node, progress = seen
        if node.name in self._finished:
            return "waiting for its marks to come off" if node.ready else "waiting for it to be Ready"
        if Mark.TAINT not in marks_on(node):
            return ": ".join(["waiting its turn", *await self._obstacles.recorded(node.name, DeferralRow)])
        if hooks := hooks_on(node):
            return f"waiting for the hook {', '.join(hooks)}"
        if progress is Progress.DRAINED:
            return "drained"
        if progress is None and names.DRAIN in node.annotations:
            return f"waiting for its drain by hand to be withdrawn, with `drainlog drain {node.name} --cancel`"
        return "; ".join(["draining", *await self._obstacles.holding(node.name)])

    async def _withdraw(self) -> None:
        with suppress(DrainlogError):  # then it goes by what it last read
            await self._read()
        groups: dict[str, list[str]] = {}
        # Those that wait go first, or one could take the place of a node that is returned here.
        for name in sorted(self._asked.keys() & self._left.keys(), key=lambda name: (name in self._finished, name)):
            groups.setdefault(await self._leave(name), []).append(name)
        for outcome, nodes in groups.items():
            notice(f"{outcome}: {', '.join(nodes)}")
        if groups.keys() - {"Withdrawn"}:
            notice(f"{_RETURN} `drainlog maintain` with its name takes it up again.")

    async def _leave(self, name: str) -> str:
        """Withdraws the request unless the node's drain is under way, and says how the node is left."""
        node, progress = self._left[name]
        if progress and name not in self._finished:
            return "Still drained" if progress is Progress.DRAINED else "Still draining"
        restored = None if name in self._finished else self._asked[name]
        try:
            await self._annotate(node, restored)
        except DrainlogError as error:
            return f"Could not be withdrawn ({error})"
        if name in self._finished:
            return "Done, and returned once Ready"
        return "Withdrawn" if restored is None else "Left as asked for earlier"

    async def _annotate(self, node: NodeFact, value: str | None) -> None:
        await self._api.annotate_node(node.name, node.uid, {names.MAINTENANCE: value})
