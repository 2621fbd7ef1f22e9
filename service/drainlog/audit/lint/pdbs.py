"""PodDisruptionBudgets that will hold a drain however long it waits."""

from drainlog.audit.lint.findings import Code, Findings
from drainlog.model.blockers import pdb_never_allows
from drainlog.model.decisions import Evidence
from drainlog.model.facts import PdbFact, PodFact, find_condition
from drainlog.model.units import MINUTE, Duration, Instant, format_duration
from drainlog.rules.pods.protection import would_refuse

UNREADY_FOR_LONG: Duration = 10 * MINUTE  # anything shorter may be a start or a restart


def check_pdbs(found: Findings, pod: PodFact, pdbs: list[PdbFact], now: Instant) -> None:
    """Checks the PDBs that select a pod that a drain would evict."""
    if len(pdbs) > 1:
        listed = tuple(pdb.name for pdb in pdbs)
        problem = f"PDBs {' and '.join(listed)} select the same pods, and the API server refuses to evict those."
        fix = "Delete all but one, or narrow their selectors."
        found.add(Code.PDB_OVERLAP, pod.workload, problem, fix, {"pdbs": listed}, pod.subject())
    for pdb in pdbs:
        if pdb.allowed > 0 or pdb.stale:
            continue
        subject = f"pdb/{pdb.subject()}"
        figures: Evidence = {"needs": pdb.desired, "healthy": pdb.healthy, "expected": pdb.expected}
        if pdb_never_allows(pdb.desired, pdb.expected):
            found.add(Code.PDB_NEVER_ALLOWS, subject, *_why_never(pdb), figures, pod.subject())
        elif len(pdbs) == 1 and _long_unready(pod, now) and would_refuse(pod, pdbs):
            problem = (
                f"It has {pdb.healthy} of the {pdb.desired} healthy pods that it needs, so it also holds pods that "
                f"have been unready for over {format_duration(UNREADY_FOR_LONG)}."
            )
            fix = "Set unhealthyPodEvictionPolicy: AlwaysAllow."
            found.add(Code.PDB_HOLDS_UNREADY, subject, problem, fix, figures, pod.subject())


def _why_never(pdb: PdbFact) -> tuple[str, str]:
    if not (pdb.min_available or pdb.max_unavailable):
        return "It sets neither minAvailable nor maxUnavailable, so it allows no eviction.", "Set maxUnavailable: 1."
    rule = f"maxUnavailable {pdb.max_unavailable}" if pdb.max_unavailable else f"minAvailable {pdb.min_available}"
    if not pdb.expected:
        problem = f"{rule} needs a number of replicas, and its pods' owner has none, so it allows no eviction."
        return problem, "Use minAvailable with a whole number below the number of pods."
    fix = "Set maxUnavailable: 1"
    if pdb.min_available:
        fix += " instead" if pdb.min_available.endswith("%") else f" instead, or run {pdb.desired + 1} replicas"
    return f"{rule} needs {pdb.desired} of {pdb.expected} pods, so it can never allow an eviction.", f"{fix}."


def _long_unready(pod: PodFact, now: Instant) -> bool:
    ready = find_condition(pod.conditions, "Ready")
    return not pod.ready and ((ready and ready.since) or pod.created) + UNREADY_FOR_LONG <= now
