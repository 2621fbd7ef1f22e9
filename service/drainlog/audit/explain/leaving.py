"""Words for what a pod rule did with a pod, or will do."""

from drainlog.audit import advice
from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.model.actions import Surge, Unsurge
from drainlog.model.blockers import describe
from drainlog.model.facts import PodFact
from drainlog.model.policy import OnDrain
from drainlog.model.rows import DecisionRow, PodDisruptionRow
from drainlog.model.units import format_second
from drainlog.model.wording import roughly
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import verdicts
from drainlog.state.queue import Context


def moved_without_outage(row: PodDisruptionRow) -> bool:
    return row.surged and row.replacement_ready_at is not None and row.replacement_ready_at <= row.at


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


def lost_work_text(row: PodDisruptionRow) -> str:
    if not row.workload.startswith("job/"):
        return ""
    text = "the work of this run. "
    if row.replacement_pod:
        text += "Its Job made a new pod, which starts from the beginning"
    else:
        text += "No new pod of its Job is on record; one that has reached its backoffLimit has failed"
    return text if row.rule else f"{text}. To let a Job finish, {advice.give_rule(OnDrain.WAIT_COMPLETED)}"


async def tell_fate(moment: Moment, answer: Explanation, pod: PodFact, draining: bool) -> None:
    """Adds the rule of a pod that is still there, and what the drain of its node does with it."""
    node = await moment.node(pod.node)
    judged = verdicts(await moment.state(), node, Context(moment.at)) if node else ()
    if node is None or (verdict := next((each for each in judged if each.pod.uid == pod.uid), None)) is None:
        return
    if verdict.rule:
        answer.add("Rule", f"{verdict.rule.name} ({verdict.rule.action})")
    if not draining:
        return
    if verdict.wait:
        answer.add("Waits", describe(verdict.wait).sentence)
    if verdict.fate is Fate.LEFT and node.drain and node.drain.by_cordon:
        answer.add("Fate", "it is not evicted, and stays on the node")
    elif pod.left_by_drains:
        answer.add("Fate", "it tolerates the drain's taint or is static, so it is not evicted, and dies with the node")
    elif verdict.fate is Fate.LEFT:
        answer.add("Fate", "it is not evicted, and dies with the node")
    elif verdict.force_at is not None and pod.active:
        answer.add("Fate", f"if it is still there at {format_second(verdict.force_at)}, it is deleted for the deadline")
