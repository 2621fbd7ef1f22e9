"""What the pods that the scheduler could not place ask of a node. Pods that ask the same count as one."""

from collections import Counter
from typing import NamedTuple

from drainlog.model.facts import NodeFact, PodFact, find_condition
from drainlog.model.scheduling import NAME_FIELD, Selector, having


class Demand(NamedTuple):
    terms: tuple[Selector, ...]  # any one will do
    requests: tuple[tuple[str, int], ...]

    def may_be_met_by(self, node: NodeFact) -> bool:
        """Whether a new node could come to meet it. It may yet gain labels and devices, and lose taints."""
        labels = {**node.labels, NAME_FIELD: node.name}
        return all(amount <= node.allocatable.get(resource, amount) for resource, amount in self.requests) and any(
            all(wanted.key not in labels or wanted.accepts(labels[wanted.key]) for wanted in term)
            for term in self.terms
        )


def _demand(pod: PodFact) -> Demand | None:
    scheduled = None if pod.node or not pod.active else find_condition(pod.conditions, "PodScheduled")
    if scheduled is None or scheduled.status != "False" or pod.daemon:
        return None
    needs = pod.needs
    selector = having(needs.node_selector)
    return Demand(
        tuple(selector + term for term in needs.node_affinity or ((),)),
        tuple((resource, needs.requests.get(resource, 0)) for resource in ("cpu", "memory")),
    )


class Unschedulable:
    def __init__(self) -> None:
        self.demands: Counter[Demand] = Counter()
        self._of_pod: dict[str, Demand] = {}  # by UID
        self._changed = False

    def put(self, pod: PodFact) -> None:
        if (demand := _demand(pod)) == self._of_pod.get(pod.uid):
            return
        self.remove(pod)
        if demand is not None:
            self._changed |= demand not in self.demands
            self._of_pod[pod.uid] = demand
            self.demands[demand] += 1

    def remove(self, pod: PodFact) -> None:
        if (demand := self._of_pod.pop(pod.uid, None)) is not None:
            self.demands[demand] -= 1
            if not self.demands[demand]:
                del self.demands[demand]
                self._changed = True

    def take_change(self) -> bool:
        """Says whether a demand has come or gone since it was last asked."""
        changed, self._changed = self._changed, False
        return changed
