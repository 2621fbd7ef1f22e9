"""Why a node, pod or workload was disrupted, or is not being.

History is read from the tables, which are quick and outlive pruning. The log is folded only for what they lack.
"""

from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.nodes import explain_node
from drainlog.audit.explain.pods import explain_pod, explain_workload
from drainlog.audit.explain.prevention import tell_prevention
from drainlog.audit.explain.search import Ambiguous, explain_podless, is_whole, listed, nothing_found, search
from drainlog.audit.explain.subjects import Subject, parse_subject
from drainlog.audit.lookup import UnknownName
from drainlog.model.units import Instant
from drainlog.store.database import Connection


async def explain(
    conn: Connection, cluster: str, subject: str, now: Instant, at: Instant | None = None, since: Instant | None = None
) -> Explanation:
    """Explains the subject. One that is not a full name is searched for, and raises `Ambiguous` if several fit.

    A workload's disruptions and outages count from `since`.
    """
    wanted = parse_subject(subject)
    async with conn.transaction(isolation="repeatable_read"):
        moment = await Moment.open(conn, cluster, now, at)
        moment.since = since or 0
        try:
            answer = await _explain(moment, wanted.likeliest)
        except UnknownName:
            if wanted.is_full:
                raise
            answer = await _explain_best_match(moment, wanted)
    if moment.note:
        answer.add("As of", moment.note)
    return answer


async def _explain(moment: Moment, subject: Subject) -> Explanation:
    if subject.kind == "node":
        answer = await explain_node(moment, subject.name, await moment.life(subject.name))
    elif subject.kind == "pod":
        answer = await explain_pod(moment, f"{subject.namespace}/{subject.name}")
    else:
        try:
            answer = await explain_workload(moment, str(subject))
        except UnknownName:
            if (podless := await explain_podless(moment, subject)) is None:
                raise
            answer = podless
    await tell_prevention(moment, answer, subject)
    return answer


async def _explain_best_match(moment: Moment, wanted: Subject) -> Explanation:
    matches = await search(moment, wanted)
    if not matches:
        raise await nothing_found(moment, wanted)
    best, *others = matches
    if others and (is_whole(wanted, others[0].subject) or not is_whole(wanted, best.subject)):
        raise Ambiguous(wanted, matches)
    answer = await _explain(moment, best.subject)
    if not is_whole(wanted, best.subject):
        answer.add("Found by", f"a part of its name, {str(wanted)!r}")
    answer.add("Also matches", listed(others))
    return answer
