"""PodDisruptionBudgets that will hold a drain however long it waits."""

from drainlog.audit import advice
from drainlog.audit.lint.findings import Code, Findings
from drainlog.model.decisions import Evidence
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, Duration, Instant, format_duration
from drainlog.rules.pods.filters import rule_frees
from drainlog.rules.pods.protection import would_refuse
from drainlog.state.cluster import State
from drainlog.state.pod_rules import named_rule
from drainlog.state.queue import Context
from drainlog.state.records import Node
from drainlog.state.workloads import readiness_since

UNREADY_FOR_LONG: Duration = 10 * MINUTE  # anything shorter may be a start or a restart


def check_pdbs(found: Findings, state: State, node: Node, pod: PodFact, now: Instant) -> None:
    """Checks the PDBs that select a pod that a drain would evict."""
    pdbs = state.index.pdbs.selecting(pod)
    if len(pdbs) > 1:
        listed = tuple(pdb.name for pdb in pdbs)
        problem = f"PDBs {' and '.join(listed)} select the same pods, and the API server refuses to evict those."
        fix = "Delete all but one, or narrow their selectors."
        found.on_pod(Code.PDB_OVERLAP, pod, problem, fix, {"pdbs": listed})
    for pdb in pdbs:
        if pdb.allowed > 0:
            continue
        if node.policy.mode is not Mode.OBSERVE and rule_frees(state, node, pod, pdbs, Context(now)):
            continue
        subject = f"pdb/{pdb.subject()}"
        figures: Evidence = {"needs": pdb.desired, "healthy": pdb.healthy, "expected": pdb.expected}
        long_unready = not pod.ready and readiness_since(pod) + UNREADY_FOR_LONG <= now
        if advice.never_allows(pod, pdb):
            rule, observed = named_rule(state, node, pod, Context(now)), node.policy.mode is Mode.OBSERVE
            fix = advice.sentence(", or ".join(advice.pdb_remedies(state, pod, pdb, rule, observed)))
            found.add(Code.PDB_NEVER_ALLOWS, subject, _why_never(pdb), fix, figures, pod.subject())
        elif len(pdbs) == 1 and not pdb.stale and long_unready and would_refuse(pod, pdbs):
            problem = (
                f"It has {pdb.healthy} of the {pdb.desired} healthy pods that it needs, so it also holds pods that "
                f"have been unready for over {format_duration(UNREADY_FOR_LONG)}."
            )
            fix = "Set unhealthyPodEvictionPolicy: AlwaysAllow."
            found.add(Code.PDB_HOLDS_UNREADY, subject, problem, fix, figures, pod.subject())


def _why_never(pdb: PdbFact) -> str:
    if not (pdb.min_available or pdb.max_unavailable):
        return "It sets neither minAvailable nor maxUnavailable, so it allows no eviction."
    rule = f"maxUnavailable {pdb.max_unavailable}" if pdb.max_unavailable else f"minAvailable {pdb.min_available}"
    if pdb.stale or pdb.sync_failed or not pdb.expected:
        return (
            f"{rule} needs a number of replicas, and the owner of one of its pods has none, so it allows no eviction."
        )
    return f"{rule} needs {pdb.desired} of {pdb.expected} pods, so it can never allow an eviction."
