"""How long each workload's pods were seen to take to start and to stop."""

from collections import deque
from statistics import median_low

from drainlog.model.facts import PodFact, find_condition
from drainlog.model.names import TEMPLATE_HASH
from drainlog.model.units import MAX_DURATION, MINUTE, SECOND, Duration, Instant
from drainlog.sim.cluster import Traits
from drainlog.state.cluster import STUCK_AFTER, State

MAX_SAMPLES = 31  # the latest, of each figure
LONGEST_START: Duration = 10 * MINUTE  # a pod that has waited longer, and was never Ready, never will be

_WHOLE_GRACE = MAX_DURATION
_NEVER = MAX_DURATION + 1


def revision_of(pod: PodFact) -> str:
    return pod.labels.get(TEMPLATE_HASH) or pod.labels.get("controller-revision-hash", "")


class Timings:
    def __init__(self) -> None:
        self._starts: dict[tuple[str, str], deque[Duration]] = {}  # by workload and revision
        self._stops: dict[str, deque[Duration]] = {}
        self._starting: dict[str, Instant] = {}  # by pod UID: when it was bound
        self._stopping: dict[str, Instant] = {}

    def seen_stopping(self, workload: str) -> bool:
        return workload in self._stops

    def begin(self, state: State, pod: PodFact) -> None:
        """A pod that was there before: its own timestamps are all that there is."""
        bound, ready = (find_condition(pod.conditions, name) for name in ("PodScheduled", "Ready"))
        if pod.ready and bound and bound.since and ready and ready.since:
            if 0 < ready.since - bound.since <= LONGEST_START:
                self._started(pod, ready.since - bound.since)
        elif pod.node and pod.active and pod.phase == "Pending":
            self._starting[pod.uid] = state.stored.pods.bound_at[pod.uid]
        if pod.deleted is not None and not pod.terminal:
            self._stopping[pod.uid] = state.stored.pods.terminating_at[pod.uid]

    def changed(self, state: State, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
        if new and new.node and new.active and not (old and old.node):
            self._starting[new.uid] = at
        if new and new.ready and new.uid in self._starting:
            self._started(new, at - self._starting.pop(new.uid))
        if new and new.node and new.deleted is not None and old and old.active:
            self._stopping[new.uid] = at
        if old and (new is None or new.terminal):
            self.close(state, old, at, gone=True)

    def close(self, state: State, pod: PodFact, at: Instant, gone: bool) -> None:
        """The pod has stopped, or the log has ended."""
        if at - self._starting.pop(pod.uid, at) > LONGEST_START:
            self._started(pod, _NEVER)
        if (since := self._stopping.pop(pod.uid, None)) is None:
            return
        node, grace = state.nodes.get(pod.node), pod.deletion_grace_seconds * SECOND
        if node and not node.fact.ready:
            return  # that says nothing about the pod
        if at - since > grace + STUCK_AFTER:
            took = _NEVER if node is None or not gone else _WHOLE_GRACE
        elif gone and node:
            took = at - since if at - since < grace else _WHOLE_GRACE
        else:
            return
        self._stops.setdefault(pod.workload, deque(maxlen=MAX_SAMPLES)).append(took)

    def _started(self, pod: PodFact, took: Duration) -> None:
        for revision in {revision_of(pod), ""}:
            self._starts.setdefault((pod.workload, revision), deque(maxlen=MAX_SAMPLES)).append(took)

    def traits(self, workload: str, revision: str = "", run_for: Duration | None = None) -> Traits:
        """A revision that was not seen to start takes after the others, unless they never did."""
        others = [took for took in self._starts.get((workload, ""), ()) if took != _NEVER]
        start = median_low(self._starts.get((workload, revision)) or others or [0])
        stop = median_low(self._stops.get(workload) or [_WHOLE_GRACE])
        return Traits(None if start == _NEVER else start, None if stop == _NEVER else stop, run_for)
