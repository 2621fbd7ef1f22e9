"""Picks the node to which a new pod is steered, for the webhook and the simulator alike."""

from drainlog.model.units import SECOND, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.steering import awaiting

# The watch shows a pod well within this time. If it does not, the pod was refused later, and its owner tries again.
HANDED_OUT_FOR: Duration = 2 * SECOND


class Steering:
    def __init__(self) -> None:
        self._handed_out: dict[str, tuple[str, Instant]] = {}  # by the old pod's UID: to which request, and until when

    def node_for(self, state: State, owner: str, name: str, request: str, now: Instant, dry_run: bool = False) -> str:
        """Names the planned node of a pod that is being made, or none. A request that is repeated gets the same."""
        self._handed_out = {uid: taken for uid, taken in self._handed_out.items() if now < taken[1]}
        for move in awaiting(state, owner, name, now):
            taken = self._handed_out.get(move.pod)
            if move.to and (taken is None or taken[0] == request or move.name):  # only one pod can have the name
                if not dry_run:
                    self._handed_out[move.pod] = request, now + HANDED_OUT_FOR
                return move.to
        return ""
