"""Which of a draining node's pods are evicted now, and what holds the others."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from drainlog.model.actions import Delete, Evict, Surge
from drainlog.model.decisions import Blocker, Decision
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import OnDrain
from drainlog.model.units import SECOND
from drainlog.rules.pods import protection
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.protection import PDB
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import cause_of, failure, may_send, under_way
from drainlog.rules.subjects import on_pod
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Attempt, Drain, Node


def tier(pod: PodFact) -> int:
    """Ranks pods as Karpenter does: ordinary ones first, then their DaemonSets', and the critical ones likewise."""
    return 1 + 2 * pod.critical + pod.daemon


def rank(verdict: Verdict) -> tuple[bool, bool, bool, int]:
    """A sort key. DaemonSets' and critical pods come late, since the others may need them to stop."""
    order = verdict.rule.order if verdict.rule else 0
    return verdict.pod.daemon, verdict.pod.critical, not (_cooperates(verdict) and order <= 0), order


def _cooperates(verdict: Verdict) -> bool:
    return verdict.rule is not None and verdict.rule.action is OnDrain.COOPERATE


def first_tier(drain: Drain, awaited: list[Verdict]) -> list[Verdict]:
    """Picks the pods whose turn it is. One that is not on its way keeps only DaemonSets' pods waiting.

    One that keeps coming back has no turn.
    """
    returning = drain.pods.returning
    pods = [verdict for verdict in awaited if verdict.pod.uid not in returning]
    if not drain.own:  # its actor knows no pod rules
        earliest = min((tier(verdict.pod) for verdict in pods), default=0)
        return [verdict for verdict in pods if tier(verdict.pod) == earliest]
    if any(not verdict.pod.daemon for verdict in awaited):
        pods = [verdict for verdict in pods if not verdict.pod.daemon]
    first = min((rank(verdict) for verdict in pods if verdict.moving or verdict.pod.daemon), default=None)
    return sorted((verdict for verdict in pods if first is None or rank(verdict) <= first), key=rank, reverse=True)


def in_planned_order(drain: Drain, pods: Iterable[Verdict]) -> list[Verdict]:
    """The scheduler takes successors as they come, and this is the order in which they are known to fit."""
    planned = {move.uid: index for index, move in enumerate(drain.pods.moves)}
    return sorted(pods, key=lambda verdict: planned.get(verdict.pod.uid, len(planned)))


def due_evictions(state: State, node: Node, drain: Drain, pods: list[Verdict], ctx: Context) -> list[Decision]:
    decisions: list[Decision] = []
    pending = (each for each in pods if (sent := state.attempt(each.pod.uid, Evict.TYPE)) and sent.pending)
    asked = Counter(pdb.uid for verdict in pending for pdb in verdict.pdbs)  # evictions on their way, by PDB
    due = (verdict for verdict in pods if verdict.fate is Fate.EVICT and not under_way(state, verdict.pod, Delete.TYPE))
    for verdict in in_planned_order(drain, due):
        pod, _, protections, pdbs, *_ = verdict
        attempt = state.attempt(pod.uid, Evict.TYPE)
        unblocked = attempt is not None and _unblocked(pod, pdbs, attempt, asked)
        action = Evict(
            **on_pod(node, drain, pod),
            overrode=tuple(blocker.kind for blocker in protections),
            ready=ready_before(state, pod),
            grace_seconds=None if state.skewed else _grace(drain, verdict, ctx),
            rule="pdb-allows" if unblocked else "retry" if attempt else "tier",
            evidence={"tier": tier(pod), "attempt": attempt.tries + 1 if attempt else 1},
        )
        if unblocked or may_send(state, action, ctx):
            decisions.append(action)
            asked.update(pdb.uid for pdb in pdbs)
    return decisions


def _grace(drain: Drain, verdict: Verdict, ctx: Context) -> int | None:
    """Cuts a grace period that would outlast the deadline. It cannot be done later: a kubelet keeps to the first."""
    if drain.deadline.at is None:
        return None
    seconds = max(1, -(-max(drain.deadline.at - ctx.now, verdict.allowance) // SECOND))
    return seconds if seconds < verdict.pod.grace_seconds else None


def ready_before(state: State, pod: PodFact) -> int:
    """How many Ready pods its workload must have again before the pod is no longer missing. 0 if it never will be."""
    if not (pod.active and pod.ready and pod.comes_back):
        return 0
    if pod.detached and (surge := state.stored.workloads.surges.get(pod.workload)) and surge.pod == pod.uid:
        return surge.ready
    workload = state.index.workloads[pod.workload]
    # A detached pod serves too, but it and its second pod are one.
    return max(ready := len(workload.alive), min(ready + workload.detached, workload.wanted))


def _unblocked(pod: PodFact, pdbs: Sequence[PdbFact], attempt: Attempt, asked: Counter[str]) -> bool:
    """Whether a refusal is out of date. Only as many pods skip their back-off as the PDB has room for."""
    if attempt.pending or not attempt.retry_now or cause_of(attempt) != PDB or protection.would_refuse(pod, pdbs):
        return False
    return protection.free_to_evict(pod, pdbs) or asked[pdbs[0].uid] < pdbs[0].allowed


def pod_blockers(state: State, drain: Drain, awaited: list[Verdict]) -> list[Blocker]:
    """Lists what holds the pods whose turn it is. Those of later tiers merely wait behind them."""
    blockers = []
    turn = {verdict.pod.uid for verdict in first_tier(drain, awaited)}
    for verdict in awaited:
        if verdict.fate is Fate.STOPPING:
            continue
        pod = verdict.pod
        if pod.uid in drain.pods.returning:
            blockers.append(Blocker("returning", pod.workload, pod.namespace, pod.name))
        blockers += failure(state.attempt(pod.uid, Delete.TYPE), "delete", pod.namespace, pod.name)
        if verdict.fate in (Fate.SURGE, Fate.UNSURGE):
            blockers += failure(state.attempt(pod.uid, Surge.SLOT), verdict.fate, pod.namespace, pod.name)
        if pod.uid in turn:
            blockers += _eviction_blockers(drain, verdict, state.attempt(pod.uid, Evict.TYPE))
    return blockers


def _eviction_blockers(drain: Drain, verdict: Verdict, attempt: Attempt | None) -> Sequence[Blocker]:
    pod, pdbs = verdict.pod, verdict.pdbs
    if verdict.fate is Fate.HELD:
        return verdict.protections
    if verdict.fate is Fate.ANNOUNCE:  # `outages` says whether it waits
        return []
    if verdict.wait and (drain.own or verdict.wait.kind.startswith("surge")):
        return [verdict.wait] if drain.own else [verdict.wait, *verdict.refusals]
    if pdbs and (cause_of(attempt) == PDB if drain.own else verdict.refusals):
        retrying = attempt is not None and not verdict.refusals and (attempt.pending or attempt.retry_now)
        return [each for each in protection.pdb_blockers(pod, pdbs) if not retrying or each.key in drain.blockers]
    if attempt is None or cause_of(attempt) != PDB:
        return failure(attempt, "evict", pod.namespace, pod.name)
    # The API server names a PDB that the log lacks. One that has only just been deleted gets a retry first.
    unseen = [replace(refusal, kind="unseen-pdb") for refusal in failure(attempt, "", pod.namespace, pod.name)]
    settled = not (attempt.pending or attempt.retry_now)
    return [blocker for blocker in unseen if not pdbs and (settled or blocker.key in drain.blockers)]
