"""The deadline rule: when a pod is deleted past whatever protects it, with how much grace, and when waiting ends."""

from collections import Counter

from drainlog.model.actions import Delete, Evict
from drainlog.model.decisions import Decision, Evidence
from drainlog.model.facts import PodFact
from drainlog.model.units import SECOND, Duration, Instant, format_duration, format_instant
from drainlog.rules.pods import last_resort, protection
from drainlog.rules.pods.evictions import ready_before
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import URGENT_BACK_OFF, cause_of, may_send, under_way
from drainlog.rules.subjects import on_pod
from drainlog.state.cluster import STUCK_AFTER, State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

# A pod is seen to turn terminating a moment after the request, which is no reason to shorten its grace.
_OVERRUN_TOLERATED: Duration = SECOND


def forced_deletes(state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context) -> list[Decision]:
    deadline = drain.deadline.at
    if deadline is None or state.skewed:
        return []
    if reprieved := last_resort.reprieve(state, node, drain, awaited, ctx):
        return reprieved
    decisions: list[Decision] = []
    spared = last_resort.spared(state, drain, awaited, ctx)
    taken: Counter[str] = Counter()  # Ready pods that these decisions delete, by PDB
    for verdict in awaited:
        pod, due_at = verdict.pod, deletion_time(state, drain, verdict)
        if due_at is None or (pod.deleted is None and not ctx.deadline_reached(due_at)):
            continue
        if pod.deleted is None and (pod.uid in spared or (spared and pod.daemon)):
            continue
        evidence: Evidence = {"deadline": format_instant(deadline), "allowance": format_duration(verdict.allowance)}
        if pod.deleted is None:
            grace, rule = _grace(state, verdict, drain, deadline, ctx.now), "deadline"
            overrode = _overrides(state, verdict, taken)
            evidence["late"] = format_duration(ctx.now - max(due_at, state.stored.pods.bound_at[pod.uid]))
        else:
            since = state.stored.pods.terminating_at[pod.uid]
            grace, rule, overrode = _grace(state, verdict, drain, deadline, since), "outlasts-deadline", ("grace",)
            ends_at = since + pod.deletion_grace_seconds * SECOND
            if grace >= pod.deletion_grace_seconds or ends_at <= deadline + _OVERRUN_TOLERATED:
                continue
            evidence["terminatingSince"] = format_instant(since)
        action = Delete(
            **on_pod(node, drain, pod),
            overrode=overrode,
            ready=ready_before(state, pod),
            grace_seconds=grace,
            rule=rule,
            evidence=evidence,
        )
        if may_send(state, action, ctx, URGENT_BACK_OFF):
            decisions.append(action)
            taken.update(pdb.uid for pdb in verdict.pdbs if pod.ready)
    return decisions


def deletion_time(state: State, drain: Drain, verdict: Verdict) -> Instant | None:
    """When the deadline takes the pod, if it does."""
    uid, due_at = verdict.pod.uid, verdict.force_at
    # One that keeps coming back is stopped once, in time. Its successors would only be deleted in a loop.
    if due_at is None or (uid in drain.pods.returning and state.stored.pods.bound_at[uid] >= due_at):
        return None
    until = drain.deadline.reprieved_until
    return max(due_at, until) if until and (verdict.pod.daemon or last_resort.may_yet_leave(drain, verdict)) else due_at


def _arrived_during(state: State, pod: PodFact, drain: Drain) -> bool:
    return pod.uid in drain.pods.returning or state.arrived_during(drain, pod)


def _grace(state: State, verdict: Verdict, drain: Drain, deadline: Instant, counted_from: Instant) -> int:
    """Gives the seconds of grace to ask for. Never 0, which would drop the pod while its containers still run."""
    left, allowed, late = deadline - counted_from, verdict.allowance, _arrived_during(state, verdict.pod, drain)
    if verdict.pod.deleted is not None:
        return max(1, (left if late else max(left, allowed)) // SECOND)
    return max(1, (min(left, allowed) if late else allowed) // SECOND)


def _overrides(state: State, verdict: Verdict, taken: Counter[str]) -> tuple[str, ...]:
    if verdict.pdbs:
        refused = bool(verdict.refusals) or (verdict.pod.ready and _spare(state, verdict) <= taken[verdict.pdbs[0].uid])
    else:
        refused = cause_of(state.attempt(verdict.pod.uid, Evict.TYPE)) == protection.PDB
    kinds = tuple(blocker.kind for blocker in verdict.protections)
    return (*kinds, protection.PDB) if refused else kinds


def _spare(state: State, verdict: Verdict) -> int:
    """How many pods the PDB can spare, after the requests that its status does not show yet."""
    pdb, workload, pods = verdict.pdbs[0], state.index.workloads[verdict.pod.workload], state.of(PodFact)
    surge = state.stored.workloads.surges.get(verdict.pod.workload)
    asked = workload.leaving | {surge.pod} if surge else workload.leaving
    going = workload.doomed | {uid for uid in asked if under_way(state, pods[uid], Delete.TYPE, Evict.TYPE)}
    deleted = len(going - {verdict.pod.uid})
    # A number in `minAvailable` has the PDB expect every pod that it selects, terminating ones too.
    own = max(workload.wanted, workload.pods) if pdb.min_available.isdigit() else workload.wanted
    if pdb.expected > own:  # it selects other workloads too
        return pdb.allowed - deleted
    return min(pdb.allowed, len(workload.ready) + workload.detached - pdb.desired) - deleted


def still_running(state: State, node: Node, ctx: Context) -> list[PodFact]:
    """Lists the pods whose grace was shortened, and whose first has yet to run out. A kubelet keeps to the first."""
    stored = state.stored
    return [
        pod
        for pod in state.pods(node.name)
        if pod.evictable
        and (grace := stored.pods.first_grace.get(pod.uid))
        and not ctx.reached(stored.pods.terminating_at[pod.uid] + grace * SECOND + STUCK_AFTER)
    ]


def last_allowance_ends(state: State, drain: Drain, awaited: list[Verdict]) -> Instant | None:
    """The deadline, or later if a pod was deleted late. None while some pod has yet to be given its allowance."""
    deadline = drain.deadline.at
    if deadline is None:
        return None
    end = deadline
    for verdict in awaited:
        if _arrived_during(state, pod := verdict.pod, drain):
            continue
        attempt = state.attempt(pod.uid, Delete.TYPE)
        if pod.deleted is not None:
            since = state.stored.pods.terminating_at[pod.uid]
            grace = min(pod.deletion_grace_seconds, _grace(state, verdict, drain, deadline, since))
        elif attempt and (attempt.succeeded or attempt.turned_down):
            # A webhook that refuses the delete buys the pod its allowance, and no more.
            since = attempt.answered_at if attempt.succeeded else attempt.trying_since
            grace = attempt.grace_seconds or 1
        else:
            return None
        end = max(end, since + grace * SECOND, attempt.trying_since + SECOND if attempt else end)
    return end
