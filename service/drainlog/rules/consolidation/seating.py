"""Places the pods of a consolidation: where the plan sends them if they fit there, and else as the scheduler would."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import NodeFact, PodFact
from drainlog.scheduling.placing import place
from drainlog.scheduling.ranking import Ranking


class Seating(Ranking):
    @cached_property
    def _placed(self) -> dict[str, Move]:
        return {}  # by pod UID, in the order of their last placing

    def put(self, pod: PodFact, node: NodeFact) -> None:
        super().put(pod, node)
        self._placed.pop(pod.uid, None)
        self._placed[pod.uid] = Move(pod.uid, pod.subject(), node.name)

    def home_of(self, pod: PodFact, homes: Mapping[str, str]) -> NodeFact | None:
        """Gives the node that is planned for the pod, if that takes it."""
        node = self.snapshot.nodes[homes[pod.uid]] if self.is_open(homes[pod.uid]) else None
        return None if node is None or self.snapshot.filter_for(pod).refusal(node) else node

    def seat(self, pods: Sequence[PodFact], homes: Mapping[str, str], explain: bool) -> tuple[Move, ...] | Blocker:
        """Moves pods off a closed node, inside a trial, and gives the moves in an order in which they fit.

        Those that have a home come first, in the order of `pods`.
        """
        self._placed.clear()
        for pod in pods if homes else ():
            self.snapshot.remove(pod)
        planned = (pod for pod in pods if pod.uid in homes)
        seated = place(planned, lambda pod: self.home_of(pod, homes), self.put, all_or_none=False).placed
        rest = [pod for pod in pods if pod.uid not in seated]
        return (self.reschedule(rest, explain) if rest else None) or tuple(self._placed.values())


def in_order(pods: Sequence[PodFact], uids: Iterable[str]) -> list[PodFact]:
    """Puts first the pods that have these UIDs, in their order."""
    left = {pod.uid: pod for pod in pods}
    return [*(left.pop(uid) for uid in uids if uid in left), *left.values()]
