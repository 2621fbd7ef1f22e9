"""What the steps of the phase table are given, and what a transition gives back."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from drainlog.model.actions import Launch
from drainlog.model.decisions import Blocker, Decision, Evidence, Move
from drainlog.model.units import Duration
from drainlog.rules.blockers import record_blockers
from drainlog.rules.pods.verdict import Verdict, awaited_pods
from drainlog.rules.reasons.spec import Cause
from drainlog.rules.table import Case, case_for, causes
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Attempt, Drain, Node

T = TypeVar("T")


class Trigger(NamedTuple):
    """Why a drain changes phase now."""

    rule: str
    evidence: Evidence | None = None
    moves: tuple[Move, ...] | None = None  # if the pods were placed anew
    back_off: bool = False  # of a cancellation: the node is left alone for a while
    dismissed: str | None = None  # of a cancellation: a request for a drain that no longer counts
    refusal: Blocker | None = None  # of a cancellation: what the back-off is for, if someone must mend it


class Visit:
    """One reconcile of one of drainlog's own drains. Steps share what it works out."""

    def __init__(self, state: State, node: Node, drain: Drain, ctx: Context) -> None:
        self.state, self.node, self.drain, self.ctx = state, node, drain, ctx
        self._known: dict[object, Any] = {}

    def once(self, work: Callable[[Self], T]) -> T:
        if work not in self._known:
            self._known[work] = work(self)
        return self._known[work]  # type: ignore[no-any-return]

    @property
    def case(self) -> Case:
        return case_for(self.state, self.node, self.drain.reason)

    @cached_property
    def reasons(self) -> dict[str, Cause]:
        return {cause.reason: cause for cause in causes(self.state, self.node, self.ctx)}

    @cached_property
    def awaited(self) -> list[Verdict]:
        return awaited_pods(self.state, self.node, self.ctx)

    def attempt(self, slot: str) -> Attempt | None:
        return self.state.attempt(self.node.uid, slot)

    def launch_attempt(self, key: str) -> Attempt | None:
        return self.attempt(f"{Launch.TYPE}/{key}")

    def blocked_by(self, blockers: list[Blocker]) -> list[Decision]:
        """Records that these, and no others, hold the drain."""
        return record_blockers(self.node, self.drain, blockers)

    def settled(self) -> bool:
        """Whether the taint has been on for `minDrainTime`, so that pods which were being bound have landed."""
        tainted_at = self.drain.progress.tainted_at
        return tainted_at is not None and self.ctx.reached(tainted_at + self.node.policy.settings.min_drain_time)

    def out_of_balancers(self) -> bool:
        """Whether load balancers have had `minDrainTime` to stop sending traffic to the node."""
        since = self.drain.progress.unbalanced_at
        return since is not None and self.ctx.reached(since + self.node.policy.settings.min_drain_time)

    def past_deadline(self, by: Duration = 0) -> bool:
        at, reprieve = self.drain.deadline.at, self.drain.deadline.reprieved_until
        return at is not None and not self.state.skewed and self.ctx.reached(max(at, reprieve or at) + by)
