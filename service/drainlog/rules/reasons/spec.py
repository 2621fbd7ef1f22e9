"""What the rules need to know of a reason to drain. What it overrides is in its rows of `rules/table.py`."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from drainlog.model.decisions import CircuitBreaker, Evidence
from drainlog.model.policy import Mode, Reason, Settings
from drainlog.model.units import Duration
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from drainlog.state.records import Node

Period: TypeAlias = tuple[Duration | None, str]  # how long a drain may take, and the policy's field that says so


class Cause(NamedTuple):
    """A reason that applies to a node, before anything that may stop it is considered."""

    reason: Reason
    order: tuple[int, ...]  # among nodes with this reason, the least goes first
    evidence: Evidence


class ReasonSpec(NamedTuple):
    reason: Reason
    detect: Callable[[State, Node, Context], Cause | None]
    why_off: Callable[[Policy], str | None] = lambda policy: None  # why a policy never gives this reason
    clauses: tuple[str, ...] = ()  # its evidence in words: see `wording.evidence_text`
    period: Callable[[Settings, Period], Period] = lambda settings, given: given  # may replace the policy's
    breaker: CircuitBreaker | None = None  # stops its drains from starting
    annotation: str = ""  # by which a person asks for it
    mode: Mode = Mode.MANAGE  # the lowest in which it starts drains
    lapses: bool = False  # its drain is cancelled once it no longer applies
    urgent: bool = False  # as an extra reason, it ends a drain's wait for replacements
    planned: bool = False  # the planner picks its nodes, and its room is checked against the plan

    @property
    def by_hand(self) -> bool:
        """Whether a person asks for it. It then passes `keep`, back-offs and the control plane's label."""
        return bool(self.annotation)
