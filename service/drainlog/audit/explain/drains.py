"""Explains one drain, open or ended, as it stood at a moment."""

from msgspec.structs import replace

from drainlog.audit.explain.answer import DrainFacts, Explanation, PodFacts
from drainlog.audit.explain.leaving import tell_missing
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.phrases import EMPTIED, RETURNED, budget_text, cause_text, end_text, pods_text, why_text
from drainlog.audit.explain.remedies import open_to_takeover, way_to_end
from drainlog.audit.reports import money, shown
from drainlog.model import names
from drainlog.model.actions import WriteDeadline
from drainlog.model.blockers import blocker_of, blocker_text, describe, importance
from drainlog.model.decisions import Blocker, ClocksStopped, DeadlineSet, DrainEnded, DrainStarted, Phase, Reprieved
from drainlog.model.rows import (
    BlockerRow,
    DecisionRow,
    DeferralRow,
    DrainRow,
    DrainStateRow,
    PodDisruptionRow,
    PolicyHistoryRow,
)
from drainlog.model.units import SECOND, Instant, format_second, parse_instant, to_datetime, to_instant
from drainlog.model.wording import CLOCKS_STOPPED_BY, count, due_in, request_text, roughly
from drainlog.state.projection import drain_state_row

_TOLD = 3  # blockers of an ended drain
_GIVEN_UP = ("surge-timeout", "cooperate-timeout", "last-ready", "returning")


async def explain_drain(moment: Moment, answer: Explanation, row: DrainRow) -> None:
    ended_at = moment.reached(row.ended_at)
    drain = answer.drain = await drain_facts(moment, row)
    blockers = [b for b in await moment.rows(BlockerRow, disruption_id=row.id) if b.since <= moment.at]
    pods = [p for p in await moment.rows(PodDisruptionRow, disruption_id=row.id) if p.at <= moment.at]
    answer.pods = [pod_facts(pod, moment.at) for pod in sorted(pods, key=lambda pod: pod.at)]
    answer.summary = _summary(moment, row, drain, ended_at)

    if ended_at is None:
        blockers = sorted(moment.current(blockers), key=lambda b: (importance(blocker_of(b)), b.since))
        await _tell_what_waits(moment, answer, row, blockers)
    else:
        blockers.sort(key=lambda blocker: -moment.lasted(blocker))
        for blocker in blockers[:_TOLD]:
            lasted = f"for {roughly(moment.lasted(blocker))} from {format_second(blocker.since)}"
            answer.add("Held by", f"{blocker_text(blocker_of(blocker))} ({lasted})")
    answer.blockers = [moment.obstacle(blocker) for blocker in blockers]

    # The row has the policy at the drain's start, but the rules go by the one that selects the node now.
    governed = (None if ended_at else await moment.activity(row.node)) or row
    when = row.started_at if ended_at else moment.at
    policy = await moment.policy(governed.policy_uid, when)
    if ended_at is not None:
        await tell_what_was_given_up(moment, answer, row)
    stop = None if drain.deadline else await _clock_stop(moment, row)
    unset = not drain.deadline and (_stopped_clock_text(stop) if stop else await _not_taken_over_text(moment, drain))
    answer.add("Deadline", unset or _deadline_text(moment, row, drain, ended_at, policy))
    answer.add("Reprieve", await _reprieve_text(moment, row))
    answer.add("Karpenter", await _handed_over_text(moment, row, drain, ended_at))
    answer.add("Pods", await pods_text(moment, pods))
    await tell_missing(moment, answer, disruption_id=row.id)
    answer.add("Why", why_text(drain))
    answer.add("Asked by", request_text(drain))
    answer.add("Budget", budget_text(drain.evidence))
    await _tell_wait(moment, answer, row)
    if ended_at is None:
        await moment.tell_stops(answer, row.node, governed.policy)
    await moment.tell_policy(answer, governed.policy_uid, when)
    await moment.tell_gaps(answer, row.started_at, ended_at or moment.at)
    if ended_at is None:
        answer.add("To end it", await way_to_end(moment, row, drain, next(iter(blockers), None), policy, stop))


async def drain_facts(moment: Moment, row: DrainRow) -> DrainFacts:
    start = await moment.row(DecisionRow, position=row.id)
    phase, deadline, source = row.phase, row.deadline, row.deadline_source
    if not moment.is_present and moment.reached(row.ended_at) is None:
        last = await _last_decision(moment, row, DeadlineSet.TYPE)
        written, named = (last.evidence.get("deadline"), last.evidence.get("source")) if last else (None, None)
        deadline, source = parse_instant(written) if isinstance(written, str) else None, str(named) if named else None
        node = await moment.node(row.node)
        phase = node.drain.phase if node and node.drain and node.drain.id == row.id else Phase.DRAINING
    return shown(
        DrainFacts,
        row,
        phase=phase,
        ended_at=moment.reached(row.ended_at),
        deadline=deadline,
        deadline_source=source,
        evidence=start.evidence if start and start.type == DrainStarted.TYPE else {},
        hourly_price=money(row.hourly_price or 0),
        hourly_saving=money(row.hourly_saving or 0),
    )


async def _last_decision(moment: Moment, row: DrainRow, kind: str) -> DecisionRow | None:
    return next(reversed(await moment.decisions(row, kind)), None)


def pod_facts(row: PodDisruptionRow, at: Instant) -> PodFacts:
    if row.replacement_ready_at is not None and row.replacement_ready_at > at:
        row = replace(row, replacement_node=None, replacement_ready_at=None)
    overrode = row.overrode.split(",") if row.overrode else []
    return shown(PodFacts, row, pod=f"{row.namespace}/{row.pod}", overrode=overrode)


def _summary(moment: Moment, row: DrainRow, drain: DrainFacts, ended_at: Instant | None) -> str:
    took, cause = roughly((ended_at or moment.at) - row.started_at), cause_text(drain)
    if ended_at is None:
        lead = f"{row.node} has" if moment.is_present else f"At {format_second(moment.at)}, {row.node} had"
        phase = f" It {'is' if moment.is_present else 'was'} in the phase {drain.phase}."
        return f"{lead} been draining for {took} ({cause}).{'' if drain.phase == Phase.DRAINING else phase}"
    at = format_second(ended_at)
    if row.end_cause == RETURNED:
        return f"{row.node} went back into service at {at}, after {took} ({cause})."
    if row.end_cause == EMPTIED:
        return f"{row.node} was emptied at {at}, after a drain of {took}, and stayed cordoned ({cause})."
    if row.phase == Phase.DONE:
        how = "without being drained" if ended_at == row.started_at else f"after a drain of {took}"
        return f"{row.node} was removed at {at}, {how} ({cause})."
    return f"The drain of {row.node} was cancelled at {at}, after {took}: {end_text(row)} ({cause})."


async def _tell_what_waits(moment: Moment, answer: Explanation, row: DrainRow, blockers: list[BlockerRow]) -> None:
    if blockers:
        others = f" ({count(len(blockers) - 1, 'more blocker')} besides)" if len(blockers) > 1 else ""
        answer.add("Held by", blocker_text(blocker_of(blockers[0], moment.at)) + others)
    now: DrainStateRow | None = None
    if moment.is_present:
        now = await moment.row(DrainStateRow, id=row.id)
    elif (node := await moment.node(row.node)) and node.drain:
        now = drain_state_row(await moment.state(), node, node.drain)
    if now and (waiting := now.pods_waiting - now.pods_blocking) > 0:
        daemons = min(waiting, now.daemon_pods_waiting)
        kinds = [count(n, noun) for n, noun in ((waiting - daemons, "pod"), (daemons, "DaemonSet pod")) if n]
        answer.add("Waiting", " and ".join(kinds) + (", behind it" if blockers and daemons == waiting else ""))


async def tell_what_was_given_up(moment: Moment, answer: Explanation, row: DrainRow) -> None:
    if row.end_cause in _GIVEN_UP and (ended := await _last_decision(moment, row, DrainEnded.TYPE)):
        blocker = Blocker(ended.rule, str(ended.evidence.get("name")), figures=ended.evidence)
        answer.add("Not moved", f"{ended.evidence.get('pod')}: {describe(blocker).sentence}")


async def _tell_wait(moment: Moment, answer: Explanation, row: DrainRow) -> None:
    """Adds how long the node was due before its drain could start, and what stood longest in the way."""
    waits: list[DeferralRow] = []
    for wait in reversed(await moment.rows(DeferralRow, node=row.node)):
        if wait.until == (waits[-1].since if waits else row.started_at):
            waits.append(wait)
    if waits and waits[-1].since < row.started_at:
        cause = blocker_text(blocker_of(max(waits, key=moment.lasted)))
        answer.add("Waited", f"{roughly(row.started_at - waits[-1].since)} to start: {cause}")


async def _clock_stop(moment: Moment, row: DrainRow) -> DecisionRow | None:
    """The decision by which the time to the drain's deadline stands still, if it does."""
    last = await _last_decision(moment, row, ClocksStopped.TYPE)
    return last if last and last.rule in CLOCKS_STOPPED_BY else None


def _stopped_clock_text(stop: DecisionRow) -> str:
    cause = CLOCKS_STOPPED_BY[stop.rule]
    return f"none while {cause}: the time to any deadline stands still from {format_second(stop.at)}"


async def _reprieve_text(moment: Moment, row: DrainRow) -> str:
    if (last := await _last_decision(moment, row, Reprieved.TYPE)) is None:
        return ""
    length = last.evidence.get("for")
    return f"{length} from {format_second(last.at)} for pods that could still leave safely, as it was found overdue"


async def _not_taken_over_text(moment: Moment, drain: DrainFacts) -> str:
    if (node := await open_to_takeover(moment, drain)) is None:
        return ""
    adopts = await moment.adoption(node) is not None
    return "none until drainlog adopts the cordon" if adopts else "none. drainlog only records this drain"


def _deadline_text(
    moment: Moment, row: DrainRow, drain: DrainFacts, ended_at: Instant | None, policy: PolicyHistoryRow | None
) -> str:
    if drain.deadline:
        deadline = to_instant(drain.deadline)
        left = deadline - (ended_at or moment.at)
        if ended_at is None:
            drained = drain.phase == Phase.DRAINED
            when = "the node is drained" if drained else due_in(left)
        else:
            when = "not reached" if left > 0 else "kept" if left > -SECOND else f"it ended {roughly(left)} after"
        return f"{format_second(deadline)} ({when}), from {drain.deadline_source}"
    if drain.phase in (Phase.PROPOSED, Phase.PREPARING):
        return "none yet; it is set when pods begin to be evicted"
    period = policy.settings.get("terminationGracePeriod") if policy else None
    if policy is None:
        return "none, and the node has no policy that gives one"
    title = f"{policy.kind} {policy.policy}"
    if period is None:
        return f"none. {title} has no terminationGracePeriod"
    if row.actor == names.DRAINLOG:
        return f"none. {title} has terminationGracePeriod {period}, but this reason or request sets it aside"
    if row.nodeclaim:
        return f"none. {title} has terminationGracePeriod {period}, but NodeClaim {row.nodeclaim} predates it"
    return f"none. The terminationGracePeriod of {title} counts only from a deletion, and only in Guard or Manage"


async def _handed_over_text(moment: Moment, row: DrainRow, drain: DrainFacts, ended_at: Instant | None) -> str:
    """Names the earliest deadline that the NodeClaim has had. For an ended drain, only if it is not the drain's."""
    if not row.nodeclaim:
        return ""
    given = [
        (parse_instant(text), decision.type == WriteDeadline.TYPE)
        for decision in await moment.decisions(row, WriteDeadline.TYPE, DeadlineSet.TYPE)
        if isinstance(text := decision.evidence.get("deadline"), str)
        if decision.type == WriteDeadline.TYPE or str(decision.evidence.get("source")).startswith("NodeClaim/")
    ]
    if not given:
        return ""
    deadline, ours = min(given)
    if ended_at is not None and drain.deadline == to_datetime(deadline):
        return ""
    origin = "that drainlog sent to" if ours else "of"
    return (
        f"keeps the deadline {format_second(deadline)} {origin} NodeClaim {row.nodeclaim} once it has seen it. "
        "No hold, longer grace period or lower mode takes that back"
    )
