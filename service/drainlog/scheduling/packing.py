"""The order in which pods are placed, and first fit, which says what nodes could hold and not where pods will go."""

from collections import Counter
from collections.abc import Iterable, Sequence

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import SCHEDULER_NAME
from drainlog.scheduling.placing import Packing, place
from drainlog.scheduling.snapshot import ClusterSnapshot


def largest_first(pods: Iterable[PodFact]) -> list[PodFact]:
    def size(pod: PodFact) -> tuple[int, int, str, str, str]:
        requests = pod.needs.requests
        return -requests.get("cpu", 0), -requests.get("memory", 0), pod.namespace, pod.name, pod.uid

    return sorted(pods, key=size)


def no_room(pod: PodFact, counts: Counter[tuple[str, str]]) -> Blocker:
    """Makes a `no-room` blocker from the number of nodes that each constraint, by kind and name, refuses."""
    kinds: Counter[str] = Counter()
    for (kind, _), count in sorted(counts.items()):
        kinds[kind] += count
    commonest = max(kinds, key=kinds.__getitem__, default="no-destination")
    figures: Evidence = dict(kinds)
    details = [(-count, name) for (kind, name), count in counts.items() if kind == commonest and name]
    if details:
        figures["detail"] = min(details)[1]
    if pod.needs.scheduler and ("unmodelled", SCHEDULER_NAME) in counts:
        figures["scheduler"] = pod.needs.scheduler
    return Blocker("no-room", commonest, pod.namespace, pod.name, figures)


class Packer:
    """Places pods on the first node that takes them, inside a trial, as an autoscaler does to size a machine."""

    def __init__(self, snapshot: ClusterSnapshot, nodes: Sequence[NodeFact]) -> None:
        self._snapshot, self._nodes = snapshot, nodes

    def pack(self, pods: Sequence[PodFact], all_or_none: bool = False) -> Packing:
        return place(pods, self._first_fit, lambda pod, node: self._snapshot.move(pod, node.name), all_or_none)

    def _first_fit(self, pod: PodFact) -> NodeFact | None:
        filters = self._snapshot.filter_for(pod)
        return next((node for node in self._nodes if not filters.refusal(node)), None)
