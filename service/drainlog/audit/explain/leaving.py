"""Words for what a pod rule did with a pod, or will do."""

from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.audit.timeline import back_text, is_news
from drainlog.model import names
from drainlog.model.actions import AnnounceOutage, Surge, Unsurge
from drainlog.model.blockers import describe
from drainlog.model.decisions import PodBack
from drainlog.model.facts import PodFact
from drainlog.model.rows import DecisionRow, PodDisruptionRow
from drainlog.model.units import format_second
from drainlog.model.wording import roughly
from drainlog.rules.pods import force, last_resort
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import verdicts
from drainlog.state.queue import Context
from drainlog.state.shortfalls import AFTERMATH
from drainlog.store.missing import missing_text, read_missing

_TOLD = 3  # missing pods


async def moved_without_outage(moment: Moment, row: PodDisruptionRow) -> bool:
    """Whether a second pod was Ready before this one left, and the workload stayed up from then until well after."""
    if not row.surged or (ready_at := row.replacement_ready_at) is None or ready_at > row.at:
        return False
    return not any(each.since <= row.at + AFTERMATH for each in await moment.outages(row.workload, ready_at))


async def tell_surges(moment: Moment, answer: Explanation, subject: str) -> None:
    """Adds the pod's latest surge, and its undoing. These are decisions, so a request may still have failed."""
    rows = [
        row
        for kind in (Surge.TYPE, Unsurge.TYPE)
        for row in await moment.rows(DecisionRow, subject=subject, type=kind)
        if row.at <= moment.at
    ]
    surge = max((row for row in rows if row.type == Surge.TYPE), key=lambda row: row.position, default=None)
    if surge is None:
        return
    why = "it was its workload's last Ready pod" if surge.rule == "last-ready" else "its PDB needs every pod"
    answer.add("Surge", f"a second pod was asked for at {format_second(surge.at)}, since {why}")
    if undone := next((row for row in rows if row.type == Unsurge.TYPE and row.position > surge.position), None):
        cause = undone.evidence.get("cause") or "its drain no longer wanted it"
        answer.add("Undone", f"{roughly(undone.at - surge.at)} later: {cause}")


async def tell_recovery(moment: Moment, answer: Explanation, row: PodDisruptionRow) -> None:
    """Adds that the pod's outage was announced, and whether it is missing or was for long."""
    subject = f"{row.namespace}/{row.pod}"
    announced = await moment.rows(DecisionRow, subject=subject, type=AnnounceOutage.TYPE, node=row.node)
    for each in [each for each in announced if (row.disruption_id or 0) < each.position and each.at <= row.at][-1:]:
        answer.add(
            "Outage", f"announced at {format_second(each.at)}. No second pod could run: {each.evidence['cause']}"
        )
    backs = await moment.rows(DecisionRow, subject=subject, type=PodBack.TYPE, node=row.node)
    for back in [each for each in backs if row.at <= each.at <= moment.at][:1]:
        if is_news(back.rule, back.evidence):
            answer.add("Missing", f"until {format_second(back.at)}: it {back_text(back.rule, back.evidence)}")
    await tell_missing(moment, answer, key=row.pod_uid)


async def tell_missing(moment: Moment, answer: Explanation, **equal: str | int) -> None:
    """Adds the pods with these values that are missing now."""
    rows = await read_missing(moment.conn, moment.cluster, **equal) if moment.is_present else []
    for row in rows[:_TOLD]:
        answer.add("Missing", f"for {roughly(moment.at - row.since)}: {missing_text(row)}")
    if len(rows) > _TOLD:
        answer.add("Missing", f"{len(rows) - _TOLD:,} more, which `drainlog status` lists")


def lost_work_text(row: PodDisruptionRow) -> str:
    if not row.workload.startswith("job/"):
        return ""
    text = "the work of this run. "
    if row.replacement_pod:
        text += "Its Job made a new pod, which starts from the beginning"
    else:
        text += "No new pod of its Job is on record; one that has reached its backoffLimit has failed"
    if row.actor == names.DRAINLOG and row.method == "forced":
        return f"{text}. To let a Job finish, give drains a longer deadline"
    if row.actor != names.DRAINLOG and row.method == "evicted":
        return f"{text}. drainlog's own drains wait for a Job to finish"
    return text


async def tell_fate(moment: Moment, answer: Explanation, pod: PodFact, draining: bool) -> None:
    """Adds the rule of a pod that is still there, and what the drain of its node does with it."""
    if (node := await moment.node(pod.node)) is None:
        return
    state = await moment.state()
    judged = verdicts(state, node, Context(moment.at))
    if (verdict := next((each for each in judged if each.pod.uid == pod.uid), None)) is None:
        return
    if verdict.rule:
        answer.add("Rule", f"{verdict.rule.name or 'the default'} ({verdict.rule.action})")
    if not draining or node.drain is None:
        return
    if verdict.wait:
        answer.add("Outage" if verdict.fate is Fate.ANNOUNCE else "Waits", describe(verdict.wait).sentence)
    if verdict.fate is Fate.LEFT and node.drain.by_cordon:
        answer.add("Fate", "it is not evicted, and stays on the node")
    elif pod.left_by_drains:
        answer.add("Fate", "it belongs to its node, so it is not evicted, and dies with the node")
    elif node.drain.leaves(pod):
        answer.add("Fate", "it tolerates the taint, so another's drain does not evict it, and it dies with the node")
    elif verdict.fate is Fate.LEFT:
        answer.add("Fate", "it is not evicted, and dies with the node")
    elif spared := last_resort.spared(state, node.drain, [verdict], Context(moment.at)):
        answer.add("Fate", describe(spared[pod.uid]).sentence)
    elif pod.active and (at := force.deletion_time(state, node.drain, verdict)) is not None:
        answer.add("Fate", f"if it is still there at {format_second(at)}, it is deleted for the deadline")
