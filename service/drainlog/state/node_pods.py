"""A node's active pods, matched with their PDBs.

It is a cache. Without it, whatever makes the rules look at every node would go through every pod of the cluster.
"""

from collections.abc import Iterable
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.state.pdbs import PdbIndex
from drainlog.state.queue import Topic


class NodePods(NamedTuple):
    pods: list[PodFact]  # in order
    notable: list[PodFact]  # those with an annotation, the label `keep`, no owner, or several PDBs
    pdbs: dict[str, list[str]]  # UIDs by pod UID, for pods that a drain would evict
    all_pdbs: frozenset[str]
    topics: frozenset[Topic]  # of those PDBs, and of any that may come


def list_tenants(pods: Iterable[PodFact], index: PdbIndex) -> NodePods:
    active = [pod for pod in pods if pod.active]
    pdbs = {
        pod.uid: [pdb.uid for pdb in found]
        for pod in active
        if (found := index.selecting(pod)) and not pod.left_by_drains
    }
    notable = [
        pod
        for pod in active
        if pod.annotations or names.KEEP in pod.labels or pod.owner is None or len(pdbs.get(pod.uid, ())) > 1
    ]
    all_pdbs = frozenset(uid for uids in pdbs.values() for uid in uids)
    topics = {("pdbs", pod.namespace) for pod in active} | {("pdb", uid) for uid in all_pdbs}
    return NodePods(active, notable, pdbs, all_pdbs, frozenset(topics))
