"""A node's active pods, in order and matched with their PDBs.

It is kept until they change. Without it, a look at every node would go through every pod of the cluster.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.state.pdbs import PdbIndex
from drainlog.state.queue import Topic
from drainlog.state.workloads import Workloads

T = TypeVar("T")


def successor(pod: PodFact, workloads: Workloads) -> PodFact:
    """Gives the pod with what its successor will ask for. A resize in place does not outlive the pod."""
    if not pod.resized or (controller := workloads[pod.workload].controller) is None:
        return pod
    own = pod.needs.requests
    more = {resource: amount for resource, amount in controller.requests.items() if amount > own.get(resource, 0)}
    return replace(pod, needs=replace(pod.needs, requests=own | more)) if more else pod


def _is_sociable(pod: PodFact) -> bool:
    """Whether it bears on where a second may go. Its requests, ports and anti-affinity by host end at its own node."""
    needs = pod.needs
    apart = needs.anti_affinity and any(term.topology != names.HOSTNAME for term in needs.anti_affinity)
    return bool(needs.spread or needs.soft_spread or needs.affinity or apart)


class NodePods:
    def __init__(self, pods: Iterable[PodFact], index: PdbIndex, workloads: Workloads) -> None:
        pods = list(pods)
        self.movers = [successor(pod, workloads) for pod in pods if pod.owner and pod.reschedulable]
        self.sociable = [(pod, pod.workload) for pod in self.movers if _is_sociable(pod)]
        self.active = sorted((pod for pod in pods if pod.active), key=lambda pod: (pod.namespace, pod.name, pod.uid))
        self.pdbs = {  # UIDs by pod UID, for the pods that a drain would evict
            pod.uid: [pdb.uid for pdb in found]
            for pod in self.active
            if (found := index.selecting(pod)) and not pod.left_by_drains
        }
        self.topics = {(Topic.PDBS, pod.namespace) for pod in self.active}  # of those PDBs, and of any that may come
        self.topics.update((Topic.PDB, uid) for uids in self.pdbs.values() for uid in uids)
        self.topics.update((Topic.WORKLOAD, pod.workload) for pod in self.movers if pod.resized)
        self._derived: dict[Hashable, Any] = {}

    def derive(self, work: Callable[..., T], *more: Hashable) -> T:
        """Gives `work(self, *more)`, and remembers it. It must depend on nothing else."""
        if (key := (work, more)) not in self._derived:
            self._derived[key] = work(self, *more)
        return self._derived[key]  # type: ignore[no-any-return]
