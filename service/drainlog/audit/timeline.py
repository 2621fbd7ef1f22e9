"""Tells a stretch of the log as a story. It leaves out the cluster's chatter and folds repeats."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model import inputs, names
from drainlog.model.blockers import blocker_text, held_text
from drainlog.model.facts import Kind, NamespaceFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.log import Entry
from drainlog.model.plans import PlanMade, machines_text
from drainlog.model.units import (
    MINUTE,
    Duration,
    Instant,
    format_duration,
    format_instant,
    format_price,
    parse_duration,
)
from drainlog.model.wording import CLOCKS_STOPPED_BY, figures_text, roughly
from drainlog.rules.actions import spec_of

_TOLD_STEPS = 8
_LONG_MISSING: Duration = 5 * MINUTE  # it is no news that a pod is back sooner
_BACK = {
    "ready": "is back",
    "written-off": "is written off",
    "scaled-down": "is no longer wanted: its workload was scaled down",
    "owner-gone": "is no longer wanted: its owner has gone",
    "no-successor": "is no longer awaited: it got no successor",
    "node-gone": "is no longer awaited: the node has gone",
}


class Line(NamedTuple):
    at: Instant
    node: str
    text: str
    tone: str = ""  # start, end, blocked, forced or minor


def lines(entries: Iterable[Entry]) -> Iterator[Line]:
    teller = Teller()
    return (line for entry in entries if (line := teller.tell(entry)))


class Teller:
    """Turns entries into lines, an action's once its outcome is known. With `node`, cluster-wide lines are kept too."""

    def __init__(self, evidence: bool = False, node: str | None = None) -> None:
        self._evidence, self._node = evidence, node
        self._pending: dict[int, a.Action] = {}
        self._told: dict[tuple[str, str], tuple[Result, str]] = {}
        self._stages: dict[str, d.Stage] = {}
        self._paused: tuple[str, ...] = ()
        self._started = False

    def tell(self, entry: Entry) -> Line | None:
        event = entry.event
        told: tuple[str, str] | None = None
        if isinstance(event, a.Action):
            self._pending[entry.position] = event
        elif isinstance(event, inputs.Answered):
            action = self._pending.pop(event.action, None)
            told = self._answer(action, event.outcome) if action else None
            if action and told and self._evidence:
                told = f"{told[0]} [{figures_text({'rule': action.rule} | action.evidence)}]", told[1]
        elif isinstance(event, d.RolloutChanged):  # its counts move with every drain
            if self._stages.get(event.policy_uid) is not event.progress.stage and not self._node:
                told = decision_text(event, entry.at)
            self._stages[event.policy_uid] = event.progress.stage
        elif isinstance(event, NamespaceFact) and event.name == names.PAUSE_NAMESPACE and event.paused != self._paused:
            self._paused = event.paused
            told = (f"paused: {', '.join(event.paused)}", "blocked") if event.paused else ("resumed", "")
        elif isinstance(event, d.PodBack):
            told = decision_text(event, entry.at) if is_news(event.rule, event.evidence) else None
        elif isinstance(event, d.Decision):
            told = decision_text(event, entry.at)
        elif isinstance(event, inputs.ControllerStarted):
            told = (f"drainlog restarted in mode {event.mode}", "minor") if self._started else None
            self._started = True
            self._pending.clear()
        elif isinstance(event, inputs.WatchLost) and event.kind in (Kind.NODE, Kind.POD):
            told = f"lost sight of {event.kind}s: {event.cause}", "blocked"
        elif isinstance(event, PlanMade) and (text := _plan_text(event, self._node)):
            told = text, ""
        elif isinstance(event, inputs.WindowChanged):
            until = "" if event.until is None else f" until {format_instant(event.until)}"
            told = f"the window '{event.window.schedule}' is {'open' if event.open else 'closed'}{until}", "minor"
        elif isinstance(event, inputs.Lapsed):
            told = f"the time of the {event.kind} of {event.name} is up", ""
        elif isinstance(event, inputs.PodWindow) and event.problem and not self._node:
            told = f"{names.DISRUPT_WINDOW} '{event.window}' in {event.namespace}: {event.problem}", "blocked"
        elif isinstance(event, inputs.Lifelines) and event.database:
            told = f"drainlog's database is served by {', '.join(event.database)}", "minor"
        elif isinstance(event, inputs.LogRewound):
            told = f"{inputs.REWOUND}, from event {event.reached} or later to {event.kept}", "blocked"
        elif isinstance(event, inputs.ClockSkew):
            told = f"the API server's clock differs by {format_duration(event.skew)}", "minor"
        wanted = not self._node or event.node_name() in (self._node, "")
        return Line(entry.at, event.node_name(), *told) if told and wanted else None

    def _answer(self, action: a.Action, outcome: Outcome) -> tuple[str, str] | None:
        key, spec = (action.target(), action.slot()), spec_of(action)
        if outcome.result is Result.WITHDRAWN:
            return None
        if outcome.result in (Result.REFUSED, Result.ERROR):
            if self._told.get(key) == (outcome.result, outcome.cause):
                return None
            self._told[key] = outcome.result, outcome.cause
            verdict = "refused" if outcome.result is Result.REFUSED else "failed"
            return f"{spec.text(action)}: {verdict}, will retry ({outcome.message})", "blocked"
        repeated = self._told.pop(key, None) == (outcome.result, "")
        if isinstance(action, a.Launch) and action.group:  # it is sent again until the group has named the machine
            self._told[key] = outcome.result, ""
            if repeated:
                return None
        gone = ": already gone" if outcome.result is Result.GONE else ""
        return None if spec.tone is None else (spec.text(action) + gone, spec.tone)


def _plan_text(plan: PlanMade, node: str | None) -> str:
    dropped = [name for name in plan.dropped if not node or name == node]
    parts = [f"keep {', '.join(dropped)} after all"] if dropped else []
    for step in plan.added:
        removed = [removal.node for removal in step.removals]
        if node and node not in removed:
            continue
        nodes = " and ".join(removed)
        what = f"replace {nodes} with {machines_text(step.offerings)}" if step.offering else f"remove {nodes}"
        parts.append(what + (f", saving {format_price(step.saving)} an hour" if step.saving else ""))
    if len(parts) > _TOLD_STEPS:
        parts[_TOLD_STEPS:] = [f"and {len(parts) - _TOLD_STEPS} more"]
    return f"plan: {'; '.join(parts)}" if parts else ""


def is_news(rule: str, evidence: d.Evidence) -> bool:
    """Whether the end of a pod's being missing is worth telling."""
    return rule == "written-off" or _missing_for(evidence) >= _LONG_MISSING


def back_text(rule: str, evidence: d.Evidence) -> str:
    verb, colon, cause = _BACK.get(rule, rule).partition(":")
    return verb + (f" after {roughly(after)}" if (after := _missing_for(evidence)) else "") + colon + cause


def _missing_for(evidence: d.Evidence) -> Duration:
    return parse_duration(str(evidence.get("after", 0))) or 0


def _reason_text(drain: d.DrainStarted | d.DrainAttributed) -> str:
    return f"{drain.reason}, inferred" if drain.inferred else drain.reason


def decision_text(decision: d.Decision, at: Instant) -> tuple[str, str] | None:
    figures = figures_text(decision.evidence)
    because = f" ({figures})" if figures else ""
    match decision:
        case d.DrainStarted():
            actor = "" if decision.actor == names.DRAINLOG else f" by {decision.actor}"
            verb = "proposed" if decision.phase is d.Phase.PROPOSED else "started"
            saving = f", to save {format_price(decision.saving)} an hour" if decision.saving else ""
            return f"drain {verb}{actor}: {_reason_text(decision)}{saving}{because}", "start"
        case d.DrainAttributed():
            return f"the drain is {decision.actor}'s: {_reason_text(decision)}{because}", ""
        case d.DrainEscalated():
            enforced = ", enforced" if decision.enforced else ""
            return f"further reasons: {', '.join(decision.extra_reasons) or 'none'}{enforced}", ""
        case d.PhaseChanged(rule="volume-timeout"):
            return f"{decision.phase}: the node is not Ready, and the wait for its volumes timed out{because}", ""
        case d.PhaseChanged():
            return f"{decision.phase}{because}", "minor"
        case d.DeadlineSet():
            if decision.deadline is None:
                return "no deadline any more", ""
            left = round(decision.deadline - at, -2)
            when = f"in {format_duration(left)}" if left >= 0 else f"was {format_duration(-left)} ago"
            return f"deadline {when}, from {decision.source}{'; drainlog enforces it' if decision.guarded else ''}", ""
        case d.DueChanged():
            return f"the node is {'also' if decision.due else 'no longer'} drifted or expired", "minor"
        case d.Rerouted():
            return f"the room for its pods has been taken, and they get other nodes{because}", "minor"
        case d.Reprieved():
            length = format_duration(round(decision.until - at, -2))
            return f"the deadline is overdue; pods that can still leave safely get {length} before they are forced", ""
        case d.PodBack():
            return f"{decision.pod} {back_text(decision.rule, decision.evidence)}", ""
        case d.PodSurvived():
            return f"{decision.pod} still runs: its node registered again in time", ""
        case d.ClocksStopped(reasons=()):
            return "the time to the deadline runs again", ""
        case d.ClocksStopped():
            cause = CLOCKS_STOPPED_BY[decision.rule]
            return f"the time to the deadline stands still for {', '.join(decision.reasons)}: {cause}", ""
        case d.Stalled(stall=d.Stall() as stall):
            return f"stuck for {roughly(at - stall.since)}: {stall.node}: {blocker_text(stall.blocker)}", "blocked"
        case d.RolloutChanged(progress=d.RolloutProgress(d.Stage.STOPPED, blocker=d.Blocker() as why)):
            return f"policy {decision.policy}: the rollout is Stopped: {blocker_text(why)}", "blocked"
        case d.RolloutChanged(progress=progress):
            counts = "" if progress.stage is d.Stage.DONE else because
            return f"policy {decision.policy}: the rollout is {progress.stage}{counts}", "minor"
        case d.CanaryJudged(failure=d.Blocker() as failure):
            return f"policy {decision.policy}: {blocker_text(failure)}", "blocked"
        case d.CanaryJudged():
            verdict = f"has passed{because}" if decision.passed else "moved no pod, so another follows"
            return f"policy {decision.policy}: the canary {verdict}", ""
        case d.DrainEnded(rule="returned"):
            return "Done: the node is back in service", "end"
        case d.DrainEnded(rule="emptied"):
            return "Done: the node is empty, and stays cordoned", "end"
        case d.DrainEnded():
            if decision.phase is d.Phase.DONE:
                return "Done: the node is gone", "end"
            return f"Cancelled: {decision.rule}{because}", "end"
        case d.BlockerRaised(blocker=d.Blocker(kind="surge" | "one-at-a-time")):
            return blocker_text(decision.blocker), ""
        case d.BlockerRaised():
            return held_text(decision.blocker), "blocked"
        case d.Deferred(blocker=d.Blocker() as blocker):
            return f"{decision.reason}, but not drained: {blocker_text(blocker)}", "blocked"
        case d.BreakerSet():
            position = "on" if decision.on else "off"
            return f"policy {decision.policy}: brake {decision.breaker} is {position}{because}", ""
    return None
