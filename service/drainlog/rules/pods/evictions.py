"""Which of a draining node's pods are evicted now, and what holds the others."""

from msgspec.structs import replace

from drainlog.model.decisions import Blocker, Decision, Delete, Evict
from drainlog.model.facts import PdbFact, PodFact
from drainlog.rules.pods import protection
from drainlog.rules.retry import failure, may_send
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Attempt, Drain, Node


def awaited_pods(state: State, node: Node, ctx: Context) -> list[PodFact]:
    return [
        pod
        for pod in state.pods(node.name)
        if not pod.terminal and not pod.left_by_drains
        if (stuck_at := state.stuck_at(pod)) is None or state.skewed or not ctx.reached(stuck_at)
    ]


def tier(pod: PodFact) -> int:
    """Ordinary pods go first and critical DaemonSets last, since the earlier may need the later in order to stop."""
    return 1 + 2 * pod.critical + pod.daemon


def first_tier(drain: Drain, awaited: list[PodFact]) -> list[PodFact]:
    """A pod that keeps coming back would never let the next tier start, so it holds only the drain's end."""
    pods = [pod for pod in awaited if pod.uid not in drain.returning]
    first = min(map(tier, pods), default=0)
    return [pod for pod in pods if tier(pod) == first]


def due_evictions(state: State, node: Node, drain: Drain, pods: list[PodFact], ctx: Context) -> list[Decision]:
    decisions: list[Decision] = []
    asked: dict[str, int] = {}  # evictions on their way, by PDB
    for pod in pods:
        if (attempt := state.attempt(pod.uid, Evict.TYPE)) and attempt.pending and pod.active:
            for pdb in state.index.pdbs.selecting(pod):
                asked[pdb.uid] = asked.get(pdb.uid, 0) + 1
    # The scheduler takes replacements as they come, and this is the order in which they are known to fit.
    planned = {move.uid: index for index, move in enumerate(drain.moves)}
    for pod in sorted(pods, key=lambda pod: planned.get(pod.uid, len(planned))):
        deletion = state.attempt(pod.uid, Delete.TYPE)
        if not pod.active or (deletion and (deletion.pending or deletion.succeeded)):
            continue
        protected = _protection(state, pod, ctx)
        if protected and not drain.enforced:
            continue
        attempt = state.attempt(pod.uid, Evict.TYPE)
        pdbs = protection.pdbs_of(state, pod, ctx)
        unblocked = attempt is not None and _unblocked(pod, pdbs, attempt, asked)
        action = Evict(
            node=node.name,
            node_uid=node.uid,
            drain=drain.id,
            reason=drain.reason,
            namespace=pod.namespace,
            pod=pod.name,
            pod_uid=pod.uid,
            overrode=(protection.DO_NOT_DISRUPT,) if protected else (),
            rule="pdb-allows" if unblocked else "retry" if attempt else "tier",
            evidence={"tier": tier(pod), "attempt": attempt.tries + 1 if attempt else 1},
        )
        if unblocked or may_send(state, action, ctx):
            decisions.append(action)
            for pdb in pdbs:
                asked[pdb.uid] = asked.get(pdb.uid, 0) + 1
    return decisions


def _protection(state: State, pod: PodFact, ctx: Context) -> Blocker | None:
    """A clock that may be wrong does not get to say that a timed protection has run out."""
    return protection.pod_protection(pod, Context(0) if state.skewed else ctx)


def _unblocked(pod: PodFact, pdbs: list[PdbFact], attempt: Attempt, asked: dict[str, int]) -> bool:
    """The refusal is out of date. Only as many pods skip their back-off as the PDB has room for."""
    if attempt.pending or not attempt.retry_now or not refused_by_pdb(attempt) or protection.would_refuse(pod, pdbs):
        return False
    return protection.free_to_evict(pod, pdbs) or asked.get(pdbs[0].uid, 0) < pdbs[0].allowed


def refused_by_pdb(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.outcome is not None and attempt.outcome.cause == protection.PDB


def pod_blockers(state: State, drain: Drain, awaited: list[PodFact], ctx: Context) -> list[Blocker]:
    """Only pods whose turn it is can block. Those of later tiers merely wait behind them."""
    blockers = []
    turn = {pod.uid for pod in first_tier(drain, awaited)}
    for pod in awaited:
        if not pod.active:
            continue
        if pod.uid in drain.returning:
            blockers.append(Blocker("returning", pod.workload, pod.namespace, pod.name))
        blockers += failure(state.attempt(pod.uid, Delete.TYPE), "delete", pod.namespace, pod.name)
        if pod.uid not in turn:
            continue
        attempt = state.attempt(pod.uid, Evict.TYPE)
        pdbs = protection.pdbs_of(state, pod, ctx)
        if not drain.enforced and (protected := _protection(state, pod, ctx)):
            blockers.append(protected)
        elif pdbs and (refused_by_pdb(attempt) if drain.own else protection.would_refuse(pod, pdbs)):
            blockers += protection.pdb_blockers(pod, pdbs)
        elif not refused_by_pdb(attempt):
            blockers += failure(attempt, "evict", pod.namespace, pod.name)
        elif attempt and not pdbs:
            blockers += _unseen_pdb(drain, pod, attempt)
    return blockers


def _unseen_pdb(drain: Drain, pod: PodFact, attempt: Attempt) -> list[Blocker]:
    """The API server names a PDB that the log lacks. One that has only just been deleted gets a retry first."""
    [refusal] = failure(attempt, "", pod.namespace, pod.name)
    blocker = replace(refusal, kind="unseen-pdb")
    return [blocker] if not (attempt.pending or attempt.retry_now) or blocker.key in drain.blockers else []
