"""What shields a pod or a node from disruption: do-not-disrupt in its spellings, and PDBs."""

from collections.abc import Sequence
from functools import lru_cache

from drainlog.model import names
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import NodeFact, PdbFact, PodFact, find_condition
from drainlog.model.units import Duration, format_instant, parse_duration
from drainlog.state.queue import Context

DO_NOT_DISRUPT = "do-not-disrupt"
PDB = "pdb"


@lru_cache(maxsize=1024)
def protected_for(value: str) -> Duration:
    """Reads how long a timed do-not-disrupt lasts. Karpenter reads Go's grammar, so `1d` protects nothing."""
    try:
        return 0 if "d" in value or value != value.strip() else parse_duration(value) or 0
    except ValueError:
        return 0


def do_not_disrupt(pod: PodFact, ctx: Context) -> Blocker | None:
    if not pod.annotations:
        return None
    value = pod.annotations.get(names.DO_NOT_DISRUPT, "")
    if value == "true":
        return _protected(pod, names.DO_NOT_DISRUPT, {})
    if pod.annotations.get(names.SAFE_TO_EVICT) == "false":
        return _protected(pod, names.SAFE_TO_EVICT, {})
    if not (duration := protected_for(value)):
        return None
    if pod.started is None:
        return _protected(pod, names.DO_NOT_DISRUPT, {"for": value})
    if ctx.reached(until := pod.started + duration):
        return None
    return _protected(pod, names.DO_NOT_DISRUPT, {"for": value, "until": format_instant(until)})


def _protected(pod: PodFact, annotation: str, figures: Evidence) -> Blocker:
    return Blocker(DO_NOT_DISRUPT, annotation, pod.namespace, pod.name, figures)


def node_protection(node: NodeFact) -> Blocker | None:
    annotations = node.annotations
    if annotations.get(names.DO_NOT_DISRUPT) == "true" and names.OWNS_DO_NOT_DISRUPT not in annotations:
        return Blocker("node-do-not-disrupt", names.DO_NOT_DISRUPT)
    if annotations.get(names.SCALE_DOWN_DISABLED) == "true" and names.OWNS_SCALE_DOWN_DISABLED not in annotations:
        return Blocker("node-do-not-disrupt", names.SCALE_DOWN_DISABLED)
    return None


def exempt_at_start(pod: PodFact, pdbs: Sequence[PdbFact]) -> bool:
    """Whether a spent PDB lets a drain start all the same. Like Karpenter, it is stricter than the API server."""
    ready = find_condition(pod.conditions, "Ready")
    return len(pdbs) == 1 and pdbs[0].always_allow_unhealthy and ready is not None and ready.status == "False"


def cannot_count(pod: PodFact, pdbs: Sequence[PdbFact]) -> bool:
    """Whether a DaemonSet's pod is under PDBs that mean to let some go, and never will.

    `maxUnavailable` and percentages need a number of replicas, which a DaemonSet lacks. Such a pod is left to go with
    its node, as `kubectl drain` leaves it.
    """
    return pod.daemon and bool(pdbs) and all(_uncounted(pdb) and _means_to_allow(pdb) for pdb in pdbs)


def _uncounted(pdb: PdbFact) -> bool:
    return pdb.sync_failed or not (pdb.expected or pdb.stale)


def _means_to_allow(pdb: PdbFact) -> bool:
    if pdb.max_unavailable:
        return pdb.max_unavailable not in ("0", "0%")
    return pdb.min_available.endswith("%") and pdb.min_available != "100%"


def free_to_evict(pod: PodFact, pdbs: Sequence[PdbFact]) -> bool:
    """Whether the API server would let it go without spending any budget."""
    if not pdbs or pod.phase == "Pending":
        return True
    if len(pdbs) > 1 or pod.ready:
        return False
    return pdbs[0].always_allow_unhealthy or pdbs[0].healthy >= pdbs[0].desired > 0


def would_refuse(pod: PodFact, pdbs: Sequence[PdbFact]) -> bool:
    """What the API server would answer to an eviction, as far as the log can tell."""
    return not free_to_evict(pod, pdbs) and (len(pdbs) > 1 or pdbs[0].stale or pdbs[0].allowed <= 0)


def pdb_blockers(pod: PodFact, pdbs: Sequence[PdbFact]) -> list[Blocker]:
    blockers = []
    for pdb in pdbs:
        figures: Evidence = {"needs": pdb.desired, "healthy": pdb.healthy, "expected": pdb.expected}
        if len(pdbs) > 1:
            figures["overlaps"] = tuple(other.name for other in pdbs if other is not pdb)
        if not pod.ready:
            figures["podReady"] = False
        blockers.append(Blocker(PDB, pdb.name, pod.namespace, pod.name, figures))
    return blockers
