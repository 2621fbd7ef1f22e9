"""Workloads that lack a protection which their kind needs, and PDBs that protect none."""

from collections.abc import Callable

from drainlog.audit import advice
from drainlog.audit.lint.findings import Code, Findings
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.scheduling import selects
from drainlog.model.wording import some
from drainlog.state.cluster import State

SMALLEST_QUORUM = 3


def check_workload(found: Findings, state: State, pod: PodFact) -> None:
    """Checks the workload of a pod that a drain would evict."""
    if pod.of_job and pod.workload in found.chart.without_retry:
        # A podFailurePolicy for DisruptionTarget is no remedy, since a delete does not set that condition.
        problem = "It has backoffLimit 0, so it fails for good if a drain's deadline deletes its pod."
        found.on_pod(Code.JOB_WITHOUT_RETRY, pod, problem, "Raise backoffLimit, if it is safe to run again.", {})
    if advice.owner_kind(pod) != "StatefulSet" or state.index.pdbs.selecting(pod):
        return
    if (members := state.index.workloads[pod.workload].wanted) >= SMALLEST_QUORUM:
        problem = (
            f"It has {members} members and no PDB. If they form a quorum, any drain that does not go one pod at a "
            "time, such as kubectl's or Karpenter's, can break it."
        )
        fix = "Give its pods a PDB with maxUnavailable: 1."
        found.on_pod(Code.QUORUM_WITHOUT_PDB, pod, problem, fix, {"members": members})


def check_selectors(found: Findings, state: State, notify: Callable[[str], None]) -> None:
    """Finds PDBs that select no pod, and no template from which one could come."""
    chart = found.chart
    idle = {uid: pdb for uid, pdb in state.of(PdbFact).items() if not (pdb.expected or pdb.healthy)}
    for pod in state.of(PodFact).values() if idle else ():
        for pdb in state.index.pdbs.selecting(pod):
            idle.pop(pdb.uid, None)
    # The log has no templates, so there a PDB may be for any workload that is switched off.
    resting = {w.controller.namespace for w in state.index.workloads.values() if w.controller and not w.wanted}
    for pdb in idle.values():
        templates = chart.templates.get(pdb.namespace)
        if any(selects(pdb.selector, labels) for labels in templates) if templates else pdb.namespace in resting:
            continue
        if resources := sorted(chart.operated.get(pdb.namespace, ())):
            notify(f"PDB {pdb.subject()} is not judged: an operator may make its pods, for {some(resources)}.")
            continue
        selector = ", ".join(str(requirement).strip() for requirement in pdb.selector or ())
        problem = f"No pod in {pdb.namespace} has {selector}" if selector else "It selects no pod"
        fix = "Match its selector and namespace to the pods that it is for, or delete it."
        subject = f"pdb/{pdb.subject()}"
        found.add(Code.PDB_SELECTS_NOTHING, subject, f"{problem}, so it protects nothing.", fix, {"selector": selector})
