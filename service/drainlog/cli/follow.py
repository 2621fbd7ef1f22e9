"""Asks for drains and follows them through the nodes themselves, which works for anyone who may annotate those."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from time import monotonic

from drainlog.cli import options
from drainlog.cli.acting import POLL_SECONDS, Acting, Actor, acting, find_actor, return_node
from drainlog.cli.obstacles import END_MAINTENANCE, PAUSED, UNMARK, Obstacles, not_taken_up
from drainlog.cli.options import Log
from drainlog.cli.output import notice, only_news
from drainlog.errors import DrainlogError, Unreachable
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.maintenance import read_nodes
from drainlog.kube.reads import read_all
from drainlog.kube.rights import lacking_to_lead
from drainlog.kube.signature import unsigned
from drainlog.kube.unmark import has_leftovers
from drainlog.model import names
from drainlog.model.actions import Progress
from drainlog.model.decisions import Mark
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.marks import marks_on, progress_on
from drainlog.model.rows import BlockerRow, DeferralRow
from drainlog.model.wording import count, some

REQUEST_SETTLE_SECONDS = 2.0  # for drainlog to see --terminate on a node that already says Drained
REST_PER_READ = 4  # it rests this many times as long as reading took, so that many nodes are read less often
_WITHDRAWN = dict.fromkeys((names.DRAIN, names.TERMINATE, names.IN_TURN, names.FORCE)) | unsigned(names.DRAIN)


class Outcome(StrEnum):
    UNTOUCHED = auto()
    DRAINING = auto()  # it goes on without the command
    DRAINED = auto()
    GONE = auto()
    CANCELLED = auto()  # by someone else
    WITHDRAWN = auto()  # and nobody has given the node back yet
    RETURNED = auto()


def given_back(node: NodeFact) -> bool:
    return {Mark.TAINT, Mark.CORDON}.isdisjoint(marks_on(node)) and progress_on(node) is None


def succeeded(node: NodeFact, terminate: bool) -> bool | None:
    """How a drain that has begun has turned out, by its node. None while it goes on."""
    if Mark.TAINT not in marks_on(node):
        return False
    return not terminate if progress_on(node) is Progress.DRAINED else None


def request_for(node: NodeFact, request: Mapping[str, str | None]) -> dict[str, str | None]:
    """What to change on this node. A drain that has begun waits for no turn, and keeps what --force has allowed."""
    begun = Mark.TAINT in marks_on(node)
    kept = (names.IN_TURN, *(() if request.get(names.FORCE) else (names.FORCE,))) if begun else ()
    return {key: value for key, value in request.items() if key not in kept and node.annotations.get(key) != value}


class Follower:
    def __init__(
        self,
        api: Api,
        nodes: list[NodeFact],
        selector: str | None,
        patience_seconds: float,
        tell: Callable[[str], None],
    ) -> None:
        self._api, self._selector, self._patience, self.tell = api, selector, patience_seconds, tell
        self._open = {node.name: node for node in nodes}  # as last read, until each has an outcome
        self.outcomes = dict.fromkeys(self._open, Outcome.UNTOUCHED)
        self._before: dict[str, dict[str, str | None]] = {}  # what to set again in order to give a node back
        self._pods: dict[str, dict[str, str]] = {}  # by node, once its drain has begun: the last word on each pod
        self._tell_news = only_news(tell)
        self._acting = Acting(Obstacles(api))

    async def cancel(self, log: Log, policies: list[Path] | None) -> bool:
        """Withdraws the requests, and returns whether the nodes are given back."""
        api, nodes = self._api, list(self._open.values())
        asked = [node.name for node in nodes if names.DRAIN in node.annotations]
        closed = asked + [node.name for node in nodes if node.request is None and await has_leftovers(api, node)]
        actor = await find_actor(api, closed, self._patience) if closed else Actor.LEADER
        if actor is Actor.LEADER and not asked:
            maintained = any(names.MAINTENANCE in node.annotations for node in nodes)
            advice = END_MAINTENANCE if maintained else "To stop any other, use `drainlog hold NODE`."
            self.tell(f"No drain of {some(list(self._open))} has been asked for. {advice}")
            return all(map(given_back, nodes))
        for node in nodes:
            await self._annotate(node, _WITHDRAWN)
            self.outcomes[node.name] = Outcome.WITHDRAWN
        if actor is Actor.ITSELF:
            async with acting(actor, api, log, closed, policies, self._patience) as at_work:
                self._acting = at_work  # it gives the nodes back on its way out
        for name in closed if actor is Actor.BUSY else ():  # that other drain may be waiting for their room
            await return_node(api, name)
        return await self.await_returns()

    async def await_returns(self) -> bool:
        """Sees whether the nodes whose requests it has withdrawn are given back, or go on to maintenance."""
        self._open = {name: node for name, node in self._open.items() if self.outcomes[name] is Outcome.WITHDRAWN}
        closed = await self._within_patience(_handed_on) if self._open else []
        for name, node in self._open.items():
            if given_back(node):
                self.outcomes[name] = Outcome.RETURNED
                self.tell(f"{name} is given back{', but someone else has cordoned it' if node.unschedulable else ''}.")
            elif name not in closed:
                self.tell(f"{name} is left to the maintenance that has been asked for.")
        if closed:
            status, again = self._acting.obstacles.advise("status"), f"drainlog drain {' '.join(closed)} --cancel"
            notice(f"Withdrawn, but still closed: {', '.join(closed)}. {status} says why. Or try `{again}`.")
            notice(f"{UNMARK}.")
        return not closed

    async def renew(self, request: Mapping[str, str | None], signed: Mapping[str, str | None]) -> None:
        """Replaces the requests that are there already, before a leader starts and acts on their old deadlines."""
        for node in self._open.values():
            if names.DRAIN in node.annotations:
                change = request_for(node, request)
                await self._annotate(node, {**change, **(signed if names.DRAIN in change else {})})

    async def drain(
        self, at_work: Acting, request: Mapping[str, str | None], signed: Mapping[str, str | None], wait: bool
    ) -> bool:
        """Returns whether all went well. However else it ends, it gives back the nodes that are not drained yet."""
        self._acting = at_work
        for node in self._open.values():
            if await self._acting.obstacles.stopped(node):
                raise DrainlogError(f"no drain of {node.name} was asked for: {PAUSED}.")
        terminate = bool(request[names.TERMINATE])
        try:
            await self._ask(request, signed)
            if not wait:
                self._leave(*self._open)
                return True
            if terminate and any(progress_on(node) is Progress.DRAINED for node in self._open.values()):
                await asyncio.sleep(REQUEST_SETTLE_SECONDS)
            return await self._follow(terminate)
        finally:
            await self._give_back()

    async def _ask(self, request: Mapping[str, str | None], signed: Mapping[str, str | None]) -> None:
        # After someone has opened a node by hand, a request counts again only once it has been taken off.
        if opened := [node for node in self._open.values() if _opened_by_hand(node)]:
            for node in opened:
                await self._annotate(node, _WITHDRAWN)
            await self._within_patience(lambda node: not _opened_by_hand(node) and (node.request or given_back(node)))

        async def ask(node: NodeFact) -> None:
            change = request_for(node, request)
            own = self._acting.itself and progress_on(node) is not Progress.DRAINED  # nobody else would go on with it
            earlier = _WITHDRAWN if own else {key: node.annotations.get(key) for key in change}
            signs = signed if names.DRAIN in change else {}
            self._before[node.name] = earlier | (unsigned(names.DRAIN) if names.DRAIN in earlier else {})
            await self._annotate(node, {**change, **signs})

        # Together, so that the nodes that wait are marked before the first pod moves.
        for failure in await asyncio.gather(*map(ask, self._open.values()), return_exceptions=True):
            if failure:
                raise failure
        taken_up = {Mark.TAINT, *((Mark.PLANNED,) if request[names.IN_TURN] else ())}
        if ignored := await self._within_patience(lambda node: not taken_up.isdisjoint(marks_on(node))):
            self._acting.check()
            why = await self._acting.obstacles.why_not_started(ignored[0])
            error = not_taken_up(f"the request for {some(ignored)} within {self._patience:g}s", "it", why)
            if not why and (lacks := await lacking_to_lead(self._api)):
                error.add_note(f"To do the work itself, this needs permission to {', '.join(lacks)}.")
            raise error
        for node in self._open.values():
            self.outcomes[node.name] = Outcome.DRAINING
        self.tell(f"Draining {some(list(self._open))}{', in turn' if request[names.IN_TURN] else ''}.")

    async def _follow(self, terminate: bool) -> bool:
        well = True
        while self._open:
            began, lines = monotonic(), []
            self._acting.check()
            try:
                await self.read()
                for node in list(self._open.values()):
                    if Mark.TAINT in marks_on(node):
                        await self._tell_of_pods(node)
                    if (success := await self._outcome(node, terminate)) is None:
                        lines += await self._waits(node)
                    well &= success is not False
                lines += await self._acting.obstacles.unattended() if self._open else []
            except Unreachable as error:
                lines = [f"  waiting for the API server: {error}"]
            self._tell_news(lines)
            await asyncio.sleep(max(POLL_SECONDS, REST_PER_READ * (monotonic() - began)) if self._open else 0)
        return well

    async def _outcome(self, node: NodeFact, terminate: bool) -> bool | None:
        name, queued = node.name, node.in_turn and node.name not in self._pods and not node.held_at(options.now())
        if Mark.TAINT not in marks_on(node) and not queued:
            if self._acting.itself:  # or the request would lie in wait for the next leader
                await self._annotate(node, _WITHDRAWN)
            self._end(name, Outcome.CANCELLED)
            history = self._acting.obstacles.advise(f"history --node {name}")
            notice(f"The drain of {name} was cancelled. {history} says why.")
            return False
        if Mark.TAINT in marks_on(node) and (success := succeeded(node, terminate)) is not None:
            self._end(name, Outcome.DRAINED)
            self.tell(f"{name} is drained, and takes no new pods until `drainlog drain {name} --cancel`.")
            if terminate:
                held = await self._acting.obstacles.recorded(name, BlockerRow)
                notice(f"It was not terminated: {'; '.join(held) or 'its provider is None, or cannot do so now'}.")
            return success
        if not self._acting.itself and await self._acting.obstacles.stopped(node):
            self._end(name, Outcome.DRAINING)
            notice(f"The drain of {name} stands still: {PAUSED}. It then goes on without this command.")
            return False
        return None

    async def _waits(self, node: NodeFact) -> list[str]:
        if node.name in self._pods:
            held = await self._acting.obstacles.holding(node.name)
            unread = not self._acting.obstacles.log and "" in self._pods[node.name].values()
            held += [f"`kubectl describe node {node.name}` says what a pod waits for."] if unread else []
            return [f"  {self._label(node)}{text}" for text in held]
        if self._pods.keys() & self._open.keys() or node.name != min(self._open):
            return []
        why = await self._acting.obstacles.recorded(node.name, DeferralRow) or ["it waits its turn"]
        return [f"  {self._label(node)}{text}" for text in why]

    async def _tell_of_pods(self, node: NodeFact) -> None:
        before = self._pods.setdefault(node.name, {})
        with suppress(Rejected):  # someone who may annotate a node need not be allowed to list every pod
            pods = [pod async for pod in read_all(self._api, PodFact, f"spec.nodeName={node.name}")]
            now = {pod.subject(): _progress(pod) for pod in pods if pod.evictable}
            done = {pod.subject(): f"has ended ({pod.phase})" for pod in pods if pod.terminal and not pod.deleted}
            for name, word in now.items():
                if word and word != before.get(name):
                    self.tell(f"  {self._label(node)}{name} {word}")
            for left, name in reversed(list(enumerate(sorted(before.keys() - now.keys(), reverse=True), len(now)))):
                self.tell(f"  {self._label(node)}{name} {done.get(name, 'is gone')}; {count(left, 'pod')} left")
            self._pods[node.name] = now

    def _label(self, node: NodeFact) -> str:
        return f"{node.name}: " if len(self.outcomes) > 1 else ""

    def _leave(self, *nodes: str) -> None:
        for name in nodes:
            self._end(name, Outcome.DRAINING)
        self.tell(f"It goes on without this command. `drainlog drain {' '.join(nodes)} --cancel` stops it.")

    def _end(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        del self._open[name]

    async def _give_back(self) -> None:
        """A request that is left lying would drain its node by surprise. Nothing is printed until all are off."""
        said: dict[str, list[str]] = {}
        # Those that wait go first, or one could take the place of a node that is returned here.
        for name in sorted(self._before.keys() & self._open.keys(), key=lambda name: name in self._pods):
            before, outcome = self._before[name], "Left as asked for earlier"
            try:
                await self._annotate(self._open[name], before)
                if before.get(names.DRAIN, "") is None:
                    self.outcomes[name], outcome = Outcome.WITHDRAWN, "Withdrawn"
            except DrainlogError as error:
                outcome = f"Could not be withdrawn ({error})"
            said.setdefault(outcome, []).append(name)
        drained = [name for name, outcome in self.outcomes.items() if outcome is Outcome.DRAINED]
        for outcome, nodes in (said | {"Still drained": drained} if said and drained else said).items():
            notice(f"{outcome}: {', '.join(nodes)}")

    async def _within_patience(self, condition: Callable[[NodeFact], object]) -> list[str]:
        """Waits for as long as more nodes come to meet the condition. Returns those that do not."""
        limit, fewest = monotonic() + self._patience, len(self._open)
        while True:
            await self.read()
            left = [name for name, node in self._open.items() if not condition(node)]
            if len(left) < fewest:
                limit, fewest = monotonic() + self._patience, len(left)
            if not left or monotonic() > limit:
                return left
            await asyncio.sleep(POLL_SECONDS / 4)

    async def read(self) -> list[NodeFact]:
        """Gives the nodes that have no outcome yet, as they are now."""
        fresh = await read_nodes(self._api, self._selector, self._open)
        for name, earlier in list(self._open.items()):
            if (seen := fresh.get(name)) and seen.node.uid == earlier.uid:
                self._open[name] = seen.node
            else:
                self._end(name, Outcome.GONE)
                self.tell(f"{name} is gone.")
        return list(self._open.values())

    async def _annotate(self, node: NodeFact, annotations: Mapping[str, str | None]) -> None:
        if annotations:
            await self._api.annotate_node(node.name, node.uid, annotations)


def _handed_on(node: NodeFact) -> bool:
    """Maintenance takes a node over from a drain without opening it in between."""
    return given_back(node) or names.MAINTENANCE in node.annotations


def _opened_by_hand(node: NodeFact) -> bool:
    """Whether it has a request, but has lost the taint or the cordon that go with that."""
    marks = marks_on(node)
    lifted = Mark.CORDON in marks and not node.unschedulable
    return names.DRAIN in node.annotations and (lifted or {Mark.TAINT, Mark.PLANNED}.isdisjoint(marks))


def _progress(pod: PodFact) -> str:
    return "is stopping" if pod.deleted is not None else "serves on while a second pod starts" if pod.detached else ""
