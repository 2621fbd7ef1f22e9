"""Explains a pod, or all the pods of a workload."""

from drainlog.audit.entries import skim
from drainlog.audit.explain.answer import Detail, Explanation, actor_name
from drainlog.audit.explain.drains import drain_facts, pod_facts
from drainlog.audit.explain.leaving import (
    lost_work_text,
    moved_without_outage,
    tell_fate,
    tell_missing,
    tell_recovery,
    tell_surges,
)
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.nodes import explain_node
from drainlog.audit.explain.phrases import cause_text, overrode_text, tally, why_text
from drainlog.audit.lookup import UnknownName, disrupted_names
from drainlog.errors import BadInput
from drainlog.manifests.windows import pod_window
from drainlog.model import names
from drainlog.model.blockers import blocker_of, blocker_text, describe
from drainlog.model.decisions import Blocker, DrainEscalated
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.rows import BlockerRow, DeferralRow, DrainRow, PodDisruptionRow
from drainlog.model.units import Instant, format_second, to_datetime, to_instant
from drainlog.model.wording import count, request_text, roughly, some
from drainlog.rules.pods.filters import asks_to_be_kept, first_protection, is_kept
from drainlog.rules.pods.protection import protected_for
from drainlog.rules.pods.windows import outside
from drainlog.state.pod_rules import marked
from drainlog.state.queue import Context
from drainlog.store.states import nearest_state

_TOLD = 10  # of a workload's disruptions
_LISTED = 1000  # in JSON
_HAPPENED = {
    "evicted": "was evicted",
    "forced": "was force-deleted",
    "deleted": "was deleted",
    "preempted": "was preempted",
    "taint-evicted": "was evicted, for a NoExecute taint,",
    "kubelet-evicted": "was ended",
    "garbage-collected": "was garbage-collected",
}


async def explain_pod(moment: Moment, subject: str) -> Explanation:
    answer = Explanation(f"pod/{subject}", to_datetime(moment.at))
    namespace, name = subject.split("/")
    rows = await moment.rows(PodDisruptionRow, namespace=namespace, pod=name)
    row = max((row for row in rows if row.at <= moment.at), key=lambda row: row.at, default=None)
    pod, exists = await moment.last_seen(subject)
    if pod is None and row is None:
        pods = (await moment.state()).of(PodFact).values()
        if rows or await moment.comes_later(subject):
            raise BadInput(f"pod {subject} had not been seen yet at {format_second(moment.at)}.")
        known = await disrupted_names(moment.conn, moment.cluster, "pod")
        raise UnknownName("pod", subject, [*known, *(pod.subject() for pod in pods)])
    if row:
        await _disrupted(moment, answer, row)
        if pod and exists and pod.uid != row.pod_uid:
            answer.add("Now", f"a new pod of that name is {_whereabouts(pod)}")
            if (node := await _its_node(moment, pod)) and node.drain and not node.drain.ended_at:
                answer.add("Its node", node.summary)
    elif pod and exists:
        await _undisturbed(moment, answer, pod)
    elif pod:
        answer.summary = f"{subject} is gone from {pod.node or 'the cluster'}, and no drain or eviction took it."
        answer.add("Why", "it finished, or was deleted in the ordinary way, as in a rollout or a scale-down")
    return answer


async def _its_node(moment: Moment, pod: PodFact) -> Explanation | None:
    """None also if the pod's node had gone before the log began."""
    life = await moment.life(pod.node)
    return await explain_node(moment, pod.node, life) if life else None


def _whereabouts(pod: PodFact) -> str:
    return f"on {pod.node}" if pod.node else "waiting for a node"


async def _happened(moment: Moment, row: PodDisruptionRow) -> str:
    if row.method == "abandoned":
        return f"died with its node, {row.node}, at {format_second(row.at)}"
    moved = ", and moved with no outage" if await moved_without_outage(moment, row) else ""
    verb = _HAPPENED.get(row.method, row.method)
    return f"{verb} by {actor_name(row.actor)} at {format_second(row.at)}, on {row.node}{moved}"


async def _disrupted(moment: Moment, answer: Explanation, row: PodDisruptionRow) -> None:
    subject = f"{row.namespace}/{row.pod}"
    facts = pod_facts(row, moment.at)
    answer.summary, answer.pods = f"{subject} {await _happened(moment, row)}.", [facts]
    pod, _ = await moment.last_seen(subject, row.at)
    if pod and pod.uid != row.pod_uid:  # a namesake took its place at once
        pod, _ = await moment.last_seen(subject, row.at - 1)
    pod = pod if pod and pod.uid == row.pod_uid else None
    if drain := await moment.drain_of(row):
        answer.drain = await drain_facts(moment, drain)
        answer.add("Drain", f"of {row.node} since {format_second(drain.started_at)} ({cause_text(answer.drain)})")
        answer.add("Why", why_text(answer.drain))
        answer.add("Asked by", request_text(drain))
        if deadline := answer.drain.deadline:
            answer.add("Deadline", f"{format_second(to_instant(deadline))}, from {answer.drain.deadline_source}")
    elif row.method == "evicted":
        answer.add("Drain", "none that drainlog knows of. It was an eviction through the API, as by `kubectl drain`")
    await _tell_blockers(moment, answer, row.namespace, row.pod, row.disruption_id)
    answer.add("Rule", row.rule or "")
    await tell_surges(moment, answer, subject)
    answer.add("Overrode", overrode_text(row))
    if row.grace_seconds is not None:
        cut = f", though it asks for {pod.grace_seconds}s" if pod and pod.grace_seconds > row.grace_seconds else ""
        answer.add("Grace", f"{row.grace_seconds}s{cut}")
    if pod:
        answer.add("Protection", _protection_text(pod, row, await _was_interrupted(moment, row, drain)))
    if facts.replacement_ready_at and row.replacement_ready_at is not None:
        wait = row.replacement_ready_at - row.at
        took = f"{roughly(wait)} {'later' if wait > 0 else 'earlier'}" if wait else "at once"
        answer.add("Replaced", f"by {row.replacement_pod} on {row.replacement_node}, Ready {took}")
    elif row.replacement_pod and moment.is_present:
        answer.add("Replaced", f"by {row.replacement_pod}, which {await _unready_replacement_text(moment, row)}")
    await tell_recovery(moment, answer, row)
    answer.add("Lost", lost_work_text(row))
    answer.add("Workload", row.workload)
    if drain:
        await moment.tell_policy(answer, drain.policy_uid, row.at)
    await moment.tell_gaps(answer, drain.started_at if drain else row.at, row.at)


async def _unready_replacement_text(moment: Moment, row: PodDisruptionRow) -> str:
    """What became of a replacement that was never Ready. The row is not updated when that one ends."""
    namesakes = await moment.rows(PodDisruptionRow, namespace=row.namespace, pod=row.replacement_pod)
    later = [other for other in namesakes if other.pod_uid != row.pod_uid and other.at >= row.at]
    if later:
        return f"{await _happened(moment, min(later, key=lambda other: other.at))}, before it was Ready"
    pod = await moment.existing(PodFact, f"{row.namespace}/{row.replacement_pod}")
    if pod is None:
        return "is gone, and was never Ready"
    if pod.terminal:
        return f"ended as {pod.phase} without having been Ready"
    return f"is on {row.replacement_node} and not Ready" if row.replacement_node else "has no node yet"


async def _tell_blockers(moment: Moment, answer: Explanation, namespace: str, pod: str, drain: int | None) -> None:
    rows = await moment.rows(BlockerRow, namespace=namespace, pod=pod, disruption_id=drain) if drain else []
    answer.blockers = [moment.obstacle(row) for row in rows if row.since <= moment.at]
    for row in [row for row in rows if moment.lasted(row) > 0 and row.kind != "surge"][-2:]:
        answer.add("It held", f"the drain for {roughly(moment.lasted(row))}: {describe(blocker_of(row)).sentence}")


async def _was_interrupted(moment: Moment, row: PodDisruptionRow, drain: DrainRow | None) -> bool:
    """Whether an interruption was among the reasons of the drain that took the pod past a protection."""
    if not (drain and row.overrode):
        return False
    further = [each for each in await moment.decisions(drain, DrainEscalated.TYPE) if each.at <= row.at]
    return drain.reason == Reason.INTERRUPTED or any("notice" in each.evidence for each in further[-1:])


def _outside_window(pod: PodFact, at: Instant) -> Blocker | None:
    """Works the window out anew, which is quicker than folding the log."""
    window = pod.annotations.get(names.DISRUPT_WINDOW)
    return None if window is None else outside(pod_window(pod.namespace, window, at), pod, Context(at))


def _protection_text(pod: PodFact, row: PodDisruptionRow, interrupted: bool) -> str:
    """Whether an annotation was there at that time, and why it did not keep the pod."""
    annotations = pod.annotations
    protected = first_protection(pod, Context(row.at)) or _outside_window(pod, row.at)
    if protected is None and names.DISRUPT_WINDOW in annotations:
        return f"none: its {names.DISRUPT_WINDOW} was open"
    if protected is None and asks_to_be_kept(pod):
        return f"it had the label {names.KEEP}, which holds only in some namespaces, and not against every drain"
    if protected is None:
        if (value := annotations.get(names.DO_NOT_DISRUPT)) is None:
            if names.DO_NOT_EVICT in annotations:
                return f"{names.DO_NOT_EVICT} is obsolete, and protects nothing"
            return "none: it had no do-not-disrupt annotation"
        if protected_for(value):
            return f"{names.DO_NOT_DISRUPT}: {value!r} had run out"
        return f'{names.DO_NOT_DISRUPT} was {value!r}, which protects nothing. Write "true", or a duration such as 24h'
    if protected.name in (names.SAFE_TO_EVICT, names.DISRUPT_WINDOW) and row.actor == names.KARPENTER:
        return f"it had {protected.name}, which Karpenter ignores"
    lifted_by = "an interruption" if interrupted else "enforceExpireAfter"
    reasons = {
        "forced": "a drain's deadline overrides that",
        "abandoned": "that does not keep a node alive",
        "evicted": f"{lifted_by} lifts that" if row.actor == names.DRAINLOG else "the eviction API knows nothing of it",
    }
    return f"it had {protected.name}, but {reasons.get(row.method, 'only drainers honour that')}"


async def _undisturbed(moment: Moment, answer: Explanation, pod: PodFact) -> None:
    name, where = pod.subject(), _whereabouts(pod)
    answer.summary = f"{name} is {where}, and has not been disrupted."
    if not moment.is_present:
        answer.summary = f"At {format_second(moment.at)}, {name} was {where}, and had not been disrupted."
    if protected := first_protection(pod, Context(moment.at)):
        answer.add("Protection", describe(protected).sentence)
    elif asks_to_be_kept(pod) and moment.has_state:
        kept = is_kept(await moment.state(), pod)
        effect = "its node is drained only by hand" if kept else "in this namespace that is a do-not-disrupt"
        answer.add("Protection", f"it has the label {names.KEEP}; {effect}")
    if names.DISRUPT_WINDOW in pod.annotations:
        closed = _outside_window(pod, moment.at)
        answer.add("Window", describe(closed).sentence if closed else f"its {names.DISRUPT_WINDOW} is open")
    if not pod.node:
        return
    if (node := await _its_node(moment, pod)) is None:
        answer.add("Node", f"{pod.node} does not exist, so the pod counts as down")
        return
    answer.add("Node", node.summary)
    draining = node.drain is not None and node.drain.ended_at is None
    if draining or "podRules" in node.settings or marked(pod):  # it loads the whole state
        await tell_fate(moment, answer, pod, draining)
    await tell_surges(moment, answer, pod.subject())
    answer.details += [Detail("Node's pods", d.text) if d.label == "Pods" else d for d in node.details]
    answer.drain, answer.blockers, answer.gaps = node.drain, node.blockers, node.gaps
    answer.policy, answer.settings, answer.hold, answer.pauses = node.policy, node.settings, node.hold, node.pauses


async def explain_workload(moment: Moment, workload: str) -> Explanation:
    answer = Explanation(workload, to_datetime(moment.at))
    ever = [row for row in await moment.rows(PodDisruptionRow, workload=workload) if row.at <= moment.at]
    rows = sorted((row for row in ever if row.at >= moment.since), key=lambda row: (-row.at, row.pod))
    if rows:
        await _tell_disruptions(moment, answer, rows)
        answer.add("Lost", lost_work_text(rows[0]))
    elif ever:
        answer.summary = f"No pod of {workload} has been disrupted since {format_second(moment.since)}."
    else:
        state, _ = await nearest_state(moment.conn, moment.cluster, moment.position)
        await skim(moment.conn, moment.cluster, state, moment.position, {workload})
        pods = list(state.of(PodFact).values())
        namespace = workload.split("/")[1]
        own = [pod for pod in pods if pod.namespace == namespace and pod.workload == workload]
        nodes = sorted({pod.node if pod.node in state.nodes else f"{pod.node} (gone)" for pod in own if pod.node})
        if not own:
            known = {*await disrupted_names(moment.conn, moment.cluster, "workload"), *(pod.workload for pod in pods)}
            namesakes = [other for other in known if other.rpartition("/")[2] == workload.rpartition("/")[2]]
            raise UnknownName("workload", workload, namesakes or known)
        answer.summary = f"No pod of {workload} has been disrupted."
        for pod in own[:_TOLD]:
            await tell_surges(moment, answer, pod.subject())
        answer.add("Runs on", some(nodes, _TOLD, counted=False))
        if closed := next(filter(None, (_outside_window(pod, moment.at) for pod in own[:_TOLD])), None):
            answer.add("Window", blocker_text(closed))
    await tell_missing(moment, answer, workload=workload)
    await _tell_what_it_holds(moment, answer, workload)
    if outages := await moment.outages(workload, moment.since):
        last = outages[-1]
        text = f"for {roughly(moment.lasted(last))} from {format_second(last.since)}"
        if moment.current([last]):
            text += ", and still"
        if len(outages) > 1:
            text += f"; {len(outages):,} times and {roughly(sum(map(moment.lasted, outages)))} in all"
        answer.add("No Ready pod", text)
    await moment.tell_gaps(answer, rows[:_TOLD][-1].at if rows else None, moment.at)
    return answer


async def _tell_disruptions(moment: Moment, answer: Explanation, rows: list[PodDisruptionRow]) -> None:
    since = format_second(rows[-1].at)
    answer.summary = f"{answer.subject} has had {count(len(rows), 'pod')} disrupted since {since}: {tally(rows)}."
    answer.pods = [pod_facts(row, moment.at) for row in rows[:_LISTED]]
    for row in rows[:_TOLD]:
        text = f"{row.pod} {await _happened(moment, row)}" + (f", despite {overrode_text(row)}" if row.overrode else "")
        if drain := await moment.drain_of(row):
            text += f" ({drain.reason}{'; inferred' if drain.inferred else ''})"
        if pod_facts(row, moment.at).replacement_ready_at:
            text += f". Moved to {row.replacement_node}"
        answer.add(f"{roughly(moment.at - row.at)} ago", text)


async def _tell_what_it_holds(moment: Moment, answer: Explanation, workload: str) -> None:
    namespace = workload.split("/")[1]
    still: dict[str, None] = {"until": None} if moment.is_present else {}
    holding: list[BlockerRow | DeferralRow] = [
        *moment.current(await moment.rows(BlockerRow, namespace=namespace, **still)),
        *moment.current(await moment.rows(DeferralRow, namespace=namespace, **still)),
    ]
    for row in holding[:_LISTED]:
        pod, _ = await moment.last_seen(f"{namespace}/{row.pod}")
        if pod and pod.workload == workload:
            answer.blockers.append(moment.obstacle(row))
            if len(answer.blockers) <= _TOLD:
                answer.add("Holds", f"{row.node} since {format_second(row.since)}: {blocker_text(blocker_of(row))}")
