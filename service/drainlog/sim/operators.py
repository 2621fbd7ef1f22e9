"""Operators that move their own pods off a node, when it is cordoned or when their webhook sees an eviction."""

from drainlog.model.facts import Fact, NodeFact, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.sim.cluster import Cluster

CORDON = "Cordon"
WEBHOOK_STATUS = {"Eviction429": 429, "Eviction500": 500}
SIGNALS = (CORDON, *WEBHOOK_STATUS)


class Operators:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._moving: set[str] = set()  # the UIDs of pods that have had their signal
        cluster.watchers.append(self._observe)

    def refusal(self, pod: PodFact) -> Outcome | None:
        """The answer of the pod's webhook to an eviction, if it has one. That is asked before any PDB."""
        status = WEBHOOK_STATUS.get(self._cluster.traits(pod).moved_on)
        if status is None or not pod.active:
            return None
        self._move(pod)
        return Outcome(Result.REFUSED, status, "admission", "admission webhook denied it: its operator will move it")

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, NodeFact) and new.unschedulable:
            for pod in self._cluster.pods_on(new.name):
                if self._cluster.traits(pod).moved_on == CORDON:
                    self._move(pod)
        elif isinstance(new, PodFact) and self._cluster.traits(new).moved_on == CORDON:
            node = self._cluster.named(NodeFact, new.node)
            if node and node.unschedulable:
                self._move(new)
        elif isinstance(old, PodFact) and new is None:
            self._moving.discard(old.uid)

    def _move(self, pod: PodFact) -> None:
        if pod.active and pod.uid not in self._moving and (delay := self._cluster.traits(pod).move_after) is not None:
            self._moving.add(pod.uid)
            self._cluster.after(delay, pod, self._cluster.delete_pod)
