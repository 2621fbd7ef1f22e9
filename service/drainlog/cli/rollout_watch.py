"""Follows, for `drainlog maintain`, what the leader's Lease says of the rollouts that its nodes are part of."""

from collections.abc import Iterable
from time import monotonic

from drainlog.errors import DrainlogError
from drainlog.kube.client import Api
from drainlog.kube.pauses import PolicyReport, read_report
from drainlog.model.facts import NodeFact
from drainlog.model.units import SECOND


class RolloutStopped(DrainlogError):
    pass


class RolloutWatch:
    def __init__(self, api: Api, nodes: Iterable[NodeFact]) -> None:
        self._api, self._labels = api, [node.labels for node in nodes]
        self._policies: list[PolicyReport] = []
        self._stuck_after_seconds = 0.0
        self._outdated: str | None = None  # the Lease's version when a node was last taken up or returned
        self._returned_at: float | None = None
        self._earlier_failures: set[str] = set()
        self.current = False  # whether the report was written since then

    async def begin(self) -> None:
        """Notes a canary that has failed already, since going back must be possible after that."""
        await self.read()
        self._earlier_failures = {policy.canary_failure for policy in self._policies}

    def expect_news(self, returned: bool = False) -> None:
        self._outdated, self.current = None, False
        if returned:
            self._returned_at = monotonic()

    async def read(self) -> None:
        version, report, recent = await read_report(self._api)
        self._outdated = version if self._outdated is None else self._outdated
        self.current = report is not None and recent and version != self._outdated
        if report:
            found = {id(policy): policy for labels in self._labels for policy in report.policies_of(labels)}
            self._policies, self._stuck_after_seconds = list(found.values()), report.stuck_after / SECOND

    def raise_if_stopped(self, finished: bool) -> None:
        """Missing pods get --stuck-after from the last return: some can run only there, and going back mends others."""
        patient = self._returned_at is not None and monotonic() < self._returned_at + self._stuck_after_seconds
        for policy in self._policies if self.current else ():
            new_failure = policy.canary_failure and policy.canary_failure not in self._earlier_failures
            stuck = (policy.stopped or (finished and policy.not_back)) and not (policy.missing and patient)
            if new_failure or stuck:
                causes = "; ".join(filter(None, (policy.canary_failure, policy.not_back))) or policy.waits
                raise RolloutStopped(
                    f"maintenance stops: {causes or 'the rollout has stopped'}. To go back, run `drainlog maintain` "
                    f"again on a node that has been patched. To go on, first run `drainlog resume {policy.name}`."
                )

    @property
    def waits(self) -> list[str]:
        return [policy.waits for policy in self._policies if policy.waits]

    @property
    def unfinished(self) -> list[str]:
        """Says what is still awaited once every node is back."""
        if not self.current:
            return ["waiting for the leader to say that the pods are back"]
        return [f"waiting: {p.not_back or p.waits}" for p in self._policies if p.not_back or p.stopped]
