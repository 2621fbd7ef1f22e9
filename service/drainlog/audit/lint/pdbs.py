"""PodDisruptionBudgets that will hold a drain however long it waits."""

from drainlog.audit import advice
from drainlog.audit.lint.exposure import Exposure
from drainlog.audit.lint.findings import Code, Findings
from drainlog.model.decisions import Evidence
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import Mode, OnDrain
from drainlog.model.units import MINUTE, Duration, Instant, format_duration
from drainlog.rules.pods.filters import rule_frees
from drainlog.rules.pods.protection import cannot_count, would_refuse
from drainlog.state.cluster import State
from drainlog.state.pod_rules import named_rule, rule_for
from drainlog.state.queue import Context
from drainlog.state.workloads import readiness_since

UNREADY_FOR_LONG: Duration = 10 * MINUTE  # anything shorter may be a start or a restart
_BY_EVICTION = (OnDrain.SURGE, OnDrain.EVICT)


def check_pdbs(found: Findings, state: State, place: Exposure, pod: PodFact, now: Instant) -> None:
    """Checks the PDBs that select a pod that a drain would evict."""
    node, pdbs, ctx = place.node, state.index.pdbs.selecting(pod), Context(now)
    observed = node.policy.mode is Mode.OBSERVE
    if not (observed or place.karpenter_drains) and cannot_count(pod, pdbs):  # it is left to go with its node
        return
    if len(pdbs) > 1:
        listed = tuple(pdb.name for pdb in pdbs)
        problem = f"PDBs {' and '.join(listed)} select the same pods, and the API server refuses to evict those."
        fix = "Delete all but one, or narrow their selectors."
        found.on_pod(Code.PDB_OVERLAP, pod, problem, fix, {"pdbs": listed}, *(f"pdb/{pdb.subject()}" for pdb in pdbs))
    for pdb in pdbs:
        if pdb.allowed > 0 or (found.stand_ins and pod.daemon and pdb.min_available.isdigit()):
            continue  # how many pods a DaemonSet has depends on the cluster
        # A chart does not know its cluster's drainer, and only drainlog's surge gets past a PDB that no size satisfies.
        absolute = found.stand_ins and _wants_all(pdb) and rule_for(state, node, pod, ctx).action in _BY_EVICTION
        if not (observed or absolute) and rule_frees(state, node, pod, pdbs, ctx):
            continue
        subject = f"pdb/{pdb.subject()}"
        figures: Evidence = {"needs": pdb.desired, "healthy": pdb.healthy, "expected": pdb.expected}
        long_unready = not pod.ready and readiness_since(pod) + UNREADY_FOR_LONG <= now
        if advice.never_allows(pod, pdb):
            _, scaler = found.chart.scalers.get(pod.argo_rollout or pod.workload, (0, ""))
            remedies = advice.pdb_remedies(state, pod, pdb, named_rule(state, node, pod, ctx), observed, scaler)
            fix = advice.sentence(", or ".join(remedies[-1:] if absolute and pod.comes_back else remedies))
            found.on_pod(Code.PDB_NEVER_ALLOWS, pod, _why_never(pdb), fix, figures, subject=subject)
        elif len(pdbs) == 1 and not pdb.stale and long_unready and would_refuse(pod, pdbs):
            problem = (
                f"It has {pdb.healthy} of the {pdb.desired} healthy pods that it needs, so it also holds pods that "
                f"have been unready for over {format_duration(UNREADY_FOR_LONG)}."
            )
            fix = "Set unhealthyPodEvictionPolicy: AlwaysAllow."
            found.on_pod(Code.PDB_HOLDS_UNREADY, pod, problem, fix, figures, subject=subject)


def _wants_all(pdb: PdbFact) -> bool:
    return pdb.max_unavailable in ("0", "0%") or pdb.min_available == "100%"


def _why_never(pdb: PdbFact) -> str:
    if not (pdb.min_available or pdb.max_unavailable):
        return "It sets neither minAvailable nor maxUnavailable, so it allows no eviction."
    rule = f"maxUnavailable {pdb.max_unavailable}" if pdb.max_unavailable else f"minAvailable {pdb.min_available}"
    if pdb.stale or pdb.sync_failed or not pdb.expected:
        return (
            f"{rule} needs a number of replicas, and the owner of one of its pods has none, so it allows no eviction."
        )
    return f"{rule} needs {pdb.desired} of {pdb.expected} pods, so it can never allow an eviction."
