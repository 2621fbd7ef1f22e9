"""Reads afresh what an action rests on before it is sent, and has the watches list again if the log is wrong."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from msgspec.structs import replace

from drainlog.kube.client import Api, F
from drainlog.kube.outcomes import outcome_of
from drainlog.kube.reads import read_all, read_fact
from drainlog.kube.watch import Doubts
from drainlog.model.actions import Action, NodeAction, PodAction, Terminate
from drainlog.model.facts import Kind, NodeClaimFact, NodeFact, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.rules.actions import still_wanted
from drainlog.rules.contradictions import (
    answer_differs,
    claim_differs,
    claim_relied_on,
    node_differs,
    overrides,
    pods_differ,
)
from drainlog.state.cluster import State

WATCH_LAG_SECONDS = 3.0  # an answer often overtakes a healthy watch, so only a difference that lasts counts

log = structlog.get_logger()


class Confirmation:
    def __init__(self, api: Api, state: State) -> None:
        self._api, self._state = api, state
        self.doubts = Doubts()

    async def send(self, action: Action, perform: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Performs the action, unless a fresh read contradicts the log or fails."""
        if isinstance(action, NodeAction):
            check = await outcome_of(partial(self._check, action))
            if check.result is Result.WITHDRAWN:
                return check
            if check.result is not Result.OK:
                # The rules would take a 500 for a webhook's refusal of the action itself, and stop waiting for the pod.
                status = 0 if check.status == 500 else check.status
                return replace(check, result=Result.ERROR, status=status, cause="")
        outcome = await perform()
        self._suspect(partial(answer_differs, self._state, action, outcome))
        return outcome

    async def _check(self, action: NodeAction) -> Outcome:
        differs = await self.read_afresh(action, Kind.POD in self.doubts.unconfirmed)
        if differs is None:
            return Outcome(Result.OK)
        if difference := self._suspect(differs):
            return Outcome(Result.WITHDRAWN, message=difference)
        wanted = still_wanted(self._state, action)  # news may have come meanwhile
        return Outcome(Result.OK if wanted else Result.WITHDRAWN)

    async def read_afresh(self, action: NodeAction, pods_in_doubt: bool) -> Callable[[], str | None] | None:
        """Reads what the action rests on, and gives what compares that with the log. None if it needs no read."""
        state, forceful = self._state, overrides(action)
        unconfirmed = pods_in_doubt and isinstance(action, PodAction | Terminate)
        if not (forceful or unconfirmed):
            return None
        pods = await self._read_pods(action) if unconfirmed else []
        node: NodeFact | None = await self._read(NodeFact, action.node) if forceful else None
        logged = claim_relied_on(state, action) if forceful else None
        claim = await self._read(NodeClaimFact, logged.name) if logged else None

        def differs() -> str | None:
            of_node = node_differs(state, action, node) if forceful else None
            return of_node or claim_differs(state, action, claim) or pods_differ(state, pods)

        return differs

    async def _read_pods(self, action: NodeAction) -> list[PodFact]:
        if not isinstance(action, PodAction):
            return await self._pods_on(action.node)
        pod = await self._read(PodFact, action.pod, action.namespace)
        return [pod] if pod and pod.uid == action.pod_uid else []

    async def _read(self, kind: type[F], name: str, namespace: str = "") -> F | None:
        return await read_fact(self._api, kind, name, namespace)

    async def _pods_on(self, node: str) -> list[PodFact]:
        return [pod async for pod in read_all(self._api, PodFact, f"spec.nodeName={node}")]

    def _suspect(self, differs: Callable[[], str | None]) -> str | None:
        """Returns the difference, if there is one, and looks at it again when the watches have had their time."""
        if difference := differs():
            asyncio.get_running_loop().call_later(WATCH_LAG_SECONDS, self._doubt, differs)
        return difference

    def _doubt(self, differs: Callable[[], str | None]) -> None:
        if (difference := differs()) and self.doubts.raise_doubt():
            log.warning("an answer contradicts the log, so listing again", detail=difference)
