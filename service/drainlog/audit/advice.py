"""Remedies that depend on what kind of pod it is. `lint`, `plan` and `explain` all give these."""

from collections.abc import Sequence

from drainlog.model.blockers import pdb_never_allows
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import OnDrain
from drainlog.rules.pods import surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.state.cluster import State
from drainlog.state.queue import Context

REPLICATED = frozenset({"ReplicaSet", "StatefulSet", "ReplicationController"})  # owners with a number of replicas
_UNREPLICATED = frozenset({"", "Job", "DaemonSet", "Node"})
_PRIMARY = frozenset({"primary", "master", "leader"})


def owner_kind(pod: PodFact) -> str:
    return pod.owner.kind if pod.owner else ""


def give_rule(action: OnDrain) -> str:
    return f"give its pods a pod rule with action: {action}"


def never_allows(pod: PodFact, pdb: PdbFact) -> bool:
    """Whether the PDB would refuse this pod even with all of its pods healthy. One with no status may yet get one."""
    if pdb.stale or pdb.sync_failed:
        needs_replicas = bool(pdb.max_unavailable) or pdb.min_available.endswith("%")
        return needs_replicas and (pdb.sync_failed or owner_kind(pod) in ("Job", "DaemonSet"))
    return pdb.allowed <= 0 and pdb_never_allows(pdb.desired, pdb.expected)


def pdb_remedies(state: State, pod: PodFact, pdb: PdbFact) -> list[str]:
    """Lists the ways past a PDB that never allows an eviction, the least disruptive first. Each is enough alone."""
    kind, subject = owner_kind(pod), f"PDB {pdb.subject()}"
    guards_primary = any(r.op == "In" and _PRIMARY.intersection(r.values) for r in pdb.selector or ())
    if guards_primary or kind not in REPLICATED | _UNREPLICATED:
        # Such a PDB is there to hold the pod until its operator has acted, and the operator would put it back.
        return [f"keep {subject} and {give_rule(OnDrain.COOPERATE)}, so that their operator moves them"]
    if kind not in REPLICATED:
        lower = str(pdb.expected - 1) if pdb.expected else "a whole number below the number of pods"
        instead = " in place of maxUnavailable" if pdb.max_unavailable else ""
        finish = [f"{give_rule(OnDrain.WAIT_COMPLETED)}, so that they finish first"] if kind == "Job" else []
        return [*finish, f"set minAvailable on {subject} to {lower}{instead}"]
    if pdb.sync_failed:  # this pod's owner has replicas, so another's is at fault
        return [f"narrow the selector of {subject} to leave out pods whose owner has no replicas, such as a Job's"]
    remedies = []
    if pdb.desired == pdb.expected > 0 and not surge.obstacle(state, pod, [pdb], Context(state.stored.now)):
        remedies.append(f"{give_rule(OnDrain.SURGE)}, which starts a second pod first")
    remedies.append(f"set maxUnavailable: 1 on {subject}" + (" in place of minAvailable" if pdb.min_available else ""))
    if pdb.min_available.isdigit():  # any other kind of PDB asks for more pods as there are more
        remedies.append(f"scale {pod.argo_rollout or pod.workload} to {pdb.desired + 1}")
    return remedies


def left_without_ready_pod(state: State, judged: Sequence[Verdict]) -> list[Verdict]:
    """Picks, of one node's pods, those of workloads whose Ready pods its drain would all evict at once."""
    going: dict[str, list[Verdict]] = {}
    for verdict in judged:
        pod, cooperates = verdict.pod, verdict.rule and verdict.rule.action is OnDrain.COOPERATE
        guarded = len(verdict.pdbs) > 1 or any(pdb.desired or not pdb.allowed for pdb in verdict.pdbs)
        serves = pod.ready or (pod.phase == "Pending" and verdict.rule is None)  # or is about to
        if verdict.fate is Fate.EVICT and serves and owner_kind(pod) in REPLICATED and not (guarded or cooperates):
            going.setdefault(pod.workload, []).append(verdict)
    return [verdict for pods in going.values() if _are_all(state, pods) for verdict in pods]


def _are_all(state: State, pods: list[Verdict]) -> bool:
    """Whether these are all of a workload's Ready pods or, while it has none, all of its pods."""
    workload = state.index.workloads[pods[0].pod.workload]
    return workload.ready.keys() <= {each.pod.uid for each in pods} if workload.ready else workload.unready == len(pods)


def outage_remedy(state: State, verdict: Verdict) -> str:
    """Says how a workload that `left_without_ready_pod` names can keep one."""
    pod = verdict.pod
    why_not = surge.obstacle(state, pod, verdict.pdbs, Context(state.stored.now))
    workload = state.index.workloads[pod.workload]
    if (len(workload.ready) or workload.unready) > 1:
        return f"{give_rule(OnDrain.SURGE)}, which moves them one by one, or a PDB with maxUnavailable: 1"
    second = "run 2 replicas under a PDB with maxUnavailable: 1"
    if why_not:
        return f"{second}; it cannot be surged, since {why_not}"
    return f"{give_rule(OnDrain.SURGE)}, which starts a second pod first, or {second}"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
