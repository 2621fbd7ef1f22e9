"""Every node's kubelet: it starts pods, lets them finish, and stops them."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from drainlog.model.facts import Fact, NodeFact, PodFact, find_condition
from drainlog.model.units import SECOND, Duration, Instant
from drainlog.sim.cluster import Cluster

UNREACHABLE_AFTER: Duration = 50 * SECOND  # the node controller's --node-monitor-grace-period
SHORTEST_GRACE: Duration = 2 * SECOND  # a kubelet gives no less, whatever was asked
_FAILS_PROBE = "ContainersNotReady"


class Kubelets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._missed: dict[str, list[Callable[[], None]]] = {}  # by a silent or deleted node: work for its return
        cluster.watchers.append(self._observe)

    def stop(self, node: NodeFact) -> None:
        self._missed.setdefault(node.name, [])
        self._cluster.after(UNREACHABLE_AFTER, node, self._declare_unreachable)

    def _declare_unreachable(self, node: NodeFact) -> None:
        if node.name in self._missed:
            self._cluster.put(self._cluster.conditioned(node, "Ready", "Unknown", "NodeStatusUnknown"))

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(old, NodeFact) and isinstance(new, NodeFact) and old.labels != new.labels:
            for pod in self._cluster.pods_on(new.name):
                if self._fails_on(pod, old) != self._fails_on(pod, new):
                    self._at(self._cluster.clock.api_now, pod, self.probe)
        if isinstance(new, PodFact):
            self._pod_changed(old if isinstance(old, PodFact) else None, new)
        elif isinstance(node := new or old, NodeFact) and (new is None or _unreachable(node)):
            self._missed.setdefault(node.name, [])
        elif isinstance(new, NodeFact) and (not isinstance(old, NodeFact) or _unreachable(old)):
            for schedule in self._missed.pop(new.name, ()):
                schedule()

    def _pod_changed(self, old: PodFact | None, pod: PodFact) -> None:
        if not pod.node or pod.terminal:
            return
        traits, now = self._cluster.traits(pod), self._cluster.clock.api_now
        # A pod that is given as Pending on its node, or as overdue, stays so: that is what the file says of it.
        if pod.phase == "Pending" and traits.start_after is not None and (not old.node if old else traits.start_after):
            self._at(now + traits.start_after, pod, self.start)
        if pod.phase == "Running" and traits.run_for is not None and (old is None or old.phase != "Running"):
            self._at((pod.started or now) + traits.run_for, pod, self._finish)
        if pod.deleted is None or traits.stop_after is None or (old is None and pod.deleted < now):
            return
        # A real kubelet does not interrupt a stop that is under way, so a second, shorter grace period changes nothing.
        if old is None or old.deleted is None:
            signalled = pod.deleted - pod.deletion_grace_seconds * SECOND
            killed = max(pod.deleted, signalled + SHORTEST_GRACE)
            self._at(min(killed, signalled + traits.stop_after), pod, self._cluster.release_pod)

    def _at(self, api_time: Instant, pod: PodFact, work: Callable[[PodFact], None]) -> None:
        def attempt(live: PodFact) -> None:
            if live.node in self._missed:
                self._missed[live.node].append(partial(self._at, api_time, live, work))
            else:
                work(live)

        self._cluster.after(api_time - self._cluster.clock.api_now, pod, attempt)

    def start(self, pod: PodFact) -> None:
        if pod.active:
            self.probe(replace(pod, phase="Running", initializing=False, started=self._cluster.clock.api_now))

    def probe(self, pod: PodFact) -> None:
        if pod.phase == "Running":
            fails = self._fails_on(pod, self._cluster.named(NodeFact, pod.node))
            self._cluster.put(self._cluster.conditioned(pod, "Ready", str(not fails), _FAILS_PROBE if fails else ""))

    def _fails_on(self, pod: PodFact, node: NodeFact | None) -> bool:
        key, _, value = self._cluster.traits(pod).never_ready_on.partition("=")
        return node is not None and node.labels.get(key) == value

    def _finish(self, pod: PodFact) -> None:
        if pod.terminal:
            return
        pod = self._cluster.conditioned(pod, "Ready", "False", "PodCompleted")
        pod = replace(pod, phase="Succeeded", finished=self._cluster.clock.api_now)
        self._cluster.put(pod)
        if pod.deleted is not None:
            self._cluster.release_pod(pod)


def _unreachable(node: NodeFact) -> bool:
    ready = find_condition(node.conditions, "Ready")
    return ready is not None and ready.status == "Unknown"
