"""Takes nodes through maintenance: asks for it, runs the command on each that is drained, and returns them."""

import asyncio
import os
from contextlib import suppress
from time import monotonic

from drainlog.cli.acting import POLL_SECONDS, Acting
from drainlog.cli.choosing import check_not_held
from drainlog.cli.follow import REST_PER_READ
from drainlog.cli.obstacles import END_MAINTENANCE, PAUSED, not_taken_up
from drainlog.cli.options import now
from drainlog.cli.output import notice, only_news, say
from drainlog.cli.rollout_watch import RolloutStopped, RolloutWatch
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.client import Api
from drainlog.kube.identity import OwnPod
from drainlog.kube.maintenance import DONE, RUN, Seen, read_nodes
from drainlog.kube.pauses import read_report
from drainlog.kube.signature import unsigned
from drainlog.model import names
from drainlog.model.actions import Progress
from drainlog.model.decisions import Mark
from drainlog.model.facts import NodeFact
from drainlog.model.marks import hooks_on, marks_on, others_report_progress
from drainlog.model.rows import DeferralRow
from drainlog.model.wording import count

_RETURN = f"`kubectl annotate node NODE {names.MAINTENANCE}-` returns a node."


def check_maintainable(chosen: dict[str, Seen], run: str) -> None:
    for name, seen in chosen.items():
        node = seen.node
        if seen.worked_on_in(run):
            continue
        check_not_held(node)
        if others_report_progress(node):
            raise BadInput(f"another drainer sets the condition Drained on {name}, so its drain cannot be followed.")
        # Its condition may still say Drained when its taint is about to come off.
        if seen.progress and node.ready and names.MAINTENANCE not in node.annotations:
            raise BadInput(
                f"{name} is being returned from earlier maintenance. Try again once its taint is off. "
                f"With no `serve`, `drainlog drain {name} --cancel` takes that off."
            )


class Maintenance:
    def __init__(
        self,
        api: Api,
        chosen: dict[str, Seen],
        selector: str | None,
        acting: Acting,
        request: dict[str, str | None],
        patience_seconds: float,
        pod: OwnPod | None = None,
        run: str = "",
    ) -> None:
        self._api, self._chosen, self._selector, self._obstacles = api, chosen, selector, acting.obstacles
        self._acting = acting
        self._request, self._patience, self._pod, self._run = request, patience_seconds, pod, run
        self._rollout = RolloutWatch(api, (seen.node for seen in chosen.values()))
        self._left: dict[str, Seen] = {}  # those that are taken up, as last read, until they are back in service
        self._asked: dict[str, str | None] = {}  # the annotation that each had before
        self._begun: set[str] = set()
        self._finished = {name for name, seen in chosen.items() if seen.worked_on_in(run)}  # the command has succeeded
        self._stopped = False
        self._process: asyncio.subprocess.Process | None = None
        self._say_news = only_news(say)

    async def carry_out(self, command: list[str] | None) -> bool:
        """Returns whether all went well. However else it ends, what has not begun is withdrawn."""
        well = False
        try:
            if command:
                well = await self._work_through(command)
            else:
                await self._take_up(list(self._chosen))
                for line in await self._waits():
                    say(line)
                say(f"A node is ready for the work once its condition Drained is True. {_RETURN}")
                well = True
        except RolloutStopped:
            self._stopped = True
            raise
        finally:
            try:
                if not well:
                    await self._withdraw()
            finally:
                if self._process and self._process.returncode is None:
                    self._process.terminate()
                    await self._process.wait()
        return well

    async def _work_through(self, command: list[str]) -> bool:
        await self._rollout.begin()
        if self._finished:
            say(f"An earlier try of this Job has done {', '.join(sorted(self._finished))}.")
        # The command may end this process along with its node. A node that is asked for already may hold the budget.
        own = self._chosen.get(self._pod.node) if self._pod and self._pod.node not in self._finished else None
        last = own if own and len(self._chosen) > 1 and names.MAINTENANCE not in own.node.annotations else None
        await self._take_up([name for name, seen in self._chosen.items() if seen is not last])
        await self._await_report()
        if not await self._follow(command, last):
            return False
        for name in sorted(self._finished) if self._run else ():
            with suppress(DrainlogError):  # the record means nothing to another Job
                await self._api.annotate_node(name, self._chosen[name].node.uid, {RUN: None})
        say(f"Maintenance is done on {count(len(self._finished), 'node')}.")
        return True

    async def _take_up(self, nodes: list[str]) -> None:
        self._left = {name: self._chosen[name] for name in nodes}
        if wanted := [name for name in nodes if name not in self._finished]:
            for name in wanted:
                await self._ask(self._left[name].node)
            await self._await_pickup(set(wanted))
            say(f"{count(len(wanted), 'node')} queued for maintenance: {', '.join(wanted)}.")
        self._rollout.expect_news()

    async def _ask(self, node: NodeFact) -> None:
        self._asked[node.name] = before = node.annotations.get(names.MAINTENANCE)
        if before == self._request[names.MAINTENANCE] and not marks_on(node):
            # After someone has removed the taint, the same request counts again only once it has been taken off.
            await self._annotate(node, None)
        await self._annotate(node, self._request[names.MAINTENANCE], signed=True)

    async def _await_pickup(self, ignored: set[str]) -> None:
        """Waits until each node drains or has the taint of one that waits its turn, for as long as more get one."""
        limit = monotonic() + self._patience
        while True:
            await self._read()
            still = {name for name in ignored if name in self._left and not marks_on(self._left[name].node)}
            if not still:
                return
            if still != ignored:
                ignored, limit = still, monotonic() + self._patience
            elif monotonic() > limit:
                why = await self._obstacles.recorded(min(ignored), DeferralRow)
                raise not_taken_up(f"{', '.join(sorted(ignored))} within {self._patience:g}s", "them", why)
            await asyncio.sleep(POLL_SECONDS / 2)

    async def _await_report(self) -> None:
        """Makes sure, before any command runs, that a rollout that stops would be noticed."""
        limit = monotonic() + self._patience
        while not (await read_report(self._api)).recent:
            if monotonic() > limit:
                raise Unreachable("the leader does not report how the rollout goes. May it write its Lease?")
            await asyncio.sleep(POLL_SECONDS)

    async def _follow(self, command: list[str], last: Seen | None) -> bool:
        """Works until the nodes and their pods are back."""
        while True:
            began = monotonic()
            self._acting.check()
            try:
                # Before the others are returned, or the rollout would end, and this node would wait for no soak.
                if last and self._left.keys() <= {*self._finished, last.node.name}:
                    self._left[last.node.name] = last
                    await self._ask(last.node)
                    say(f"{last.node.name}, on which this runs, is queued last.")
                    last = None
                await self._read()
                await self._return_finished()
                await self._rollout.read()
                if stopped := next(filter(self._called_off, self._left), None):
                    explain = self._obstacles.advise(f"explain node/{stopped}")
                    notice(f"The maintenance of {stopped} was called off. {explain} says why.")
                    return False
                if self._finished.isdisjoint(self._left):  # a node that is on its way back changes the rollout
                    self._rollout.raise_if_stopped(finished=not self._left)
                if seen := await self._next_drained():
                    if not await self._run_on(seen, command):
                        return False
                    continue
                lines = await self._waits() or [f"  {line}" for line in self._rollout.unfinished]
                if not (lines or last):
                    return True
            except Unreachable as error:  # the node that reboots may be one that the API server runs on
                lines = [f"  waiting for the API server: {error}"]
            self._say_news(lines)
            await asyncio.sleep(max(POLL_SECONDS, REST_PER_READ * (monotonic() - began)))

    async def _read(self) -> None:
        fresh = await read_nodes(self._api, self._selector, self._left) if self._left else {}
        for name, earlier in list(self._left.items()):
            if (seen := fresh.get(name)) is None or seen.node.uid != earlier.node.uid:
                say(f"{name} is gone, and is left out.")
                del self._left[name]
                self._rollout.expect_news(returned=True)
            else:
                self._left[name] = seen
                if seen.progress:
                    self._begun.add(name)
                if seen.worked_on_in(self._run):
                    self._finished.add(name)

    async def _return_finished(self) -> None:
        for name in sorted(self._finished & self._left.keys()):
            seen = self._left[name]
            if names.MAINTENANCE in seen.node.annotations:
                await self._annotate(seen.node, None)
            elif seen.progress is None:
                say(f"{name} is back in service.")
                del self._left[name]
                self._rollout.expect_news(returned=True)

    def _called_off(self, name: str) -> bool:
        seen = self._left[name]
        withdrawn = names.MAINTENANCE not in seen.node.annotations or seen.node.held_at(now())
        return name not in self._finished and (withdrawn or (name in self._begun and seen.progress is None))

    async def _next_drained(self) -> Seen | None:
        if any(not self._left[name].node.ready for name in self._finished & self._left.keys()):
            return None  # the command may be what broke it
        for name, seen in self._left.items():
            due = seen.progress is Progress.DRAINED and name not in self._finished and not self._rebooting(seen)
            if due and not await self._obstacles.paused([seen.node]):
                return seen
        return None

    def _rebooting(self, seen: Seen) -> bool:
        """Whether an earlier try's command has taken the node down. Its boot ID changes only once it is up again."""
        return bool(self._run) and seen.record.startswith(self._run) and not seen.node.ready

    async def _run_on(self, seen: Seen, command: list[str]) -> bool:
        node = seen.node
        if self._run and self._pod and self._pod.node == node.name:
            await self._api.annotate_node(node.name, node.uid, {RUN: f"{self._run} {seen.boot}"})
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
        node, progress = seen.node, seen.progress
        if node.name in self._finished or self._rebooting(seen):
            return "waiting for its marks to come off" if node.ready else "waiting for it to be Ready"
        if Mark.TAINT not in marks_on(node):
            why = await self._obstacles.recorded(node.name, DeferralRow) or self._rollout.waits
            return ": ".join(["waiting its turn", *why])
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
            advice = END_MAINTENANCE if self._acting.itself else _RETURN
            notice(f"{advice} `drainlog maintain` with its name takes it up again.")

    async def _leave(self, name: str) -> str:
        """Withdraws the request unless the node's drain is under way, and says how the node is left.

        A rollout that has stopped gets its nodes back, but for one on which an earlier command may have failed.
        """
        node, progress = self._left[name].node, self._left[name].progress
        over = name in self._finished or (self._stopped and self._chosen[name].progress is not Progress.DRAINED)
        over |= self._acting.itself and progress is not Progress.DRAINED  # nobody would go on with it
        if progress and not over:
            return "Still drained" if progress is Progress.DRAINED else "Still draining"
        restored = None if over else self._asked[name]
        try:
            await self._annotate(node, restored)
        except DrainlogError as error:
            return f"Could not be withdrawn ({error})"
        if name in self._finished:
            return "Done, and returned once Ready"
        return "Withdrawn" if restored is None else "Left as asked for earlier"

    async def _annotate(self, node: NodeFact, value: str | None, signed: bool = False) -> None:
        """Sets or removes the request, and in the same patch what goes with it."""
        annotations = {**(self._request if signed else unsigned(names.MAINTENANCE)), names.MAINTENANCE: value}
        if value is None:
            annotations[names.MAINTAINED_BY] = None
        elif self._pod and self._pod.node == node.name:
            annotations[names.MAINTAINED_BY] = f"{self._pod.namespace}/{self._pod.name}"
        if self._run and node.name in self._finished:
            annotations[RUN] = f"{self._run} {DONE}"
        await self._api.annotate_node(node.name, node.uid, annotations)
