"""Explains a node: its drain, or else why it has none and when that changes."""

from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.drains import explain_drain, tell_what_was_given_up
from drainlog.audit.explain.leaving import tell_missing
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.phrases import EMPTIED, end_text, removed_its_node
from drainlog.audit.explain.remedies import remedy
from drainlog.audit.lookup import require_node
from drainlog.errors import BadInput
from drainlog.model.blockers import blocker_of, blocker_text
from drainlog.model.decisions import Blocker, Phase
from drainlog.model.facts import find_condition
from drainlog.model.notices import notice_of, unheeded_text
from drainlog.model.policy import Consolidation, Mode
from drainlog.model.rows import DeferralRow, DrainRow, NodeActivityRow, NodeHistoryRow
from drainlog.model.units import format_second, to_datetime
from drainlog.model.wording import request_text, roughly
from drainlog.rules.consolidation.status import consolidation_status
from drainlog.state.queue import Context


async def explain_node(moment: Moment, name: str, life: NodeHistoryRow | None) -> Explanation:
    """`life` is what `Moment.life` gives for the name."""
    answer = Explanation(f"node/{name}", to_datetime(moment.at))
    drains = [row for row in await moment.rows(DrainRow, node=name) if row.started_at <= moment.at]
    if life is None and not drains:
        await require_node(moment.conn, moment.cluster, name)
        raise BadInput(f"node {name} did not exist yet at {format_second(moment.at)}.")
    drains = [row for row in drains if life is None or row.node_uid == life.node_uid]
    last = drains[-1] if drains else None
    if last and (removed_its_node(last) or last.ended_at is None or last.ended_at > moment.at):
        await explain_drain(moment, answer, last)
        drains.pop()
        if drains and drains[-1].end_cause == EMPTIED and last.ended_at == last.started_at:
            answer.summary = f"{name} was removed at {format_second(last.started_at)}, after it had been emptied."
    elif life and life.removed_at is not None and life.removed_at <= moment.at:
        answer.summary = f"{name} was removed at {format_second(life.removed_at)}, with no drain on record."
        await moment.tell_gaps(answer, life.removed_at, life.removed_at)
    else:
        await _not_draining(moment, answer, name)
    for row in drains[-1:]:
        more = f" It is the last of {len(drains)} such." if len(drains) > 1 else ""
        ending = "is done" if row.phase == Phase.DONE else "was cancelled"
        began = format_second(row.started_at)
        answer.add("Earlier", f"a drain ({row.reason}) from {began} {ending}: {end_text(row)}.{more}")
        answer.add("Asked then by", request_text(row))
        await tell_what_was_given_up(moment, answer, row)
        await tell_missing(moment, answer, disruption_id=row.id)
    return answer


async def _not_draining(moment: Moment, answer: Explanation, name: str) -> None:
    deferral = next(iter(moment.current(await moment.rows(DeferralRow, node=name))), None)
    lead = f"{name} is" if moment.is_present else f"At {format_second(moment.at)}, {name} was"
    if deferral:
        deferral = await moment.up_to_date(deferral)
        blocker = blocker_of(deferral, moment.at)
        waited = f"{'has' if moment.is_present else 'had'} waited {roughly(moment.lasted(deferral))}"
        answer.summary = f"{lead} due to be drained ({deferral.reason}), and {waited}."
        answer.blockers = [moment.obstacle(deferral)]
        answer.add("Held by", blocker_text(blocker))
    elif moment.has_state:
        answer.summary = f"{lead} not being drained: no reason {'applies' if moment.is_present else 'applied'}."
    else:
        answer.summary = f"No drain of {name} is on record for {format_second(moment.at)}."

    if activity := await moment.activity(name):
        await moment.tell_stops(answer, name, activity.policy)
        await _tell_outlook(moment, answer, activity, deferral)
        await moment.tell_policy(answer, activity.policy_uid, moment.at)
    await moment.tell_gaps(answer, deferral.since if deferral else None, moment.at)
    if deferral:
        answer.add("To start it", await remedy(moment, blocker, name))


async def _tell_outlook(
    moment: Moment, answer: Explanation, node: NodeActivityRow, deferral: DeferralRow | None
) -> None:
    policy = await moment.policy(node.policy_uid, moment.at)
    if node.cordoned_since is not None:
        ahead = f"A cordon starts no clock; `drainlog drain {node.node} --deadline 1h` does"
        if (adoption := await moment.adoption(node)) is not None:
            ahead = f"From {format_second(adoption)}, adoptCordonsAfter has it drained if it has pods to move"
        answer.add("Cordoned", f"for {roughly(moment.at - node.cordoned_since)}. {ahead}")
    fact = (await moment.node_facts([node.node])).get(node.node)
    if fact and not fact.ready:
        ready = find_condition(fact.conditions, "Ready")
        answer.add("NotReady", f"since {format_second(ready.since if ready and ready.since else fact.created)}")
    notice = notice_of(fact) if fact else None
    if notice and not (policy and "interruption" in policy.settings):
        answer.add("Notice", unheeded_text(notice))
    if node.mode != Mode.MANAGE and not (deferral and deferral.kind == "mode"):
        limit = Blocker("mode", node.mode_cause or "", figures={"mode": node.mode, "problem": node.problem})
        adopts = node.mode == Mode.GUARD and policy is not None and "adoptCordonsAfter" in policy.settings
        but = ", but for a cordon that is adopted" if adopts else ""
        answer.add("Mode", f"no drain would start here{but}: {blocker_text(limit)}")
    if policy is None:
        answer.add("Policy", "none, so it is drained only by hand" if node.problem is None else "")
        return
    if node.expires_at is None:
        answer.add("Expires", "never")
    elif node.expires_at > moment.at:
        answer.add("Expires", f"in {roughly(node.expires_at - moment.at)}, at {format_second(node.expires_at)}")
    if node.consolidatable_at is None or deferral:
        return
    if node.consolidatable_at > moment.at:
        last, left = format_second(node.last_pod_event_time), roughly(node.consolidatable_at - moment.at)
        answer.add("Consolidation", f"not for another {left}: a pod last came or went at {last}")
    elif policy.settings.get("consolidationPolicy") == Consolidation.WHEN_EMPTY:
        answer.add("Consolidation", "only once it is empty")
    elif node.mode == Mode.MANAGE:
        answer.add("Consolidation", await _planner_verdict(moment, node.node))


async def _planner_verdict(moment: Moment, name: str) -> str:
    state = await moment.state()
    plan = state.stored.plan
    if blocker := consolidation_status(state, state.nodes[name], (), Context(moment.at)).blocker:
        return blocker_text(blocker)
    if state.planned_step(name):
        return "it is in the plan"
    if plan.answered_at < (state.consolidatable_at(state.nodes[name]) or 0):
        return "the planner has not examined it yet"
    return f"the planner found no way to remove it that pays; `drainlog plan --node {name}` says what stops it"
