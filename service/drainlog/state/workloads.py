"""The pods of each workload, and a count of them that is kept until one changes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from drainlog.model.decisions import Delete, Evict
from drainlog.model.facts import PodFact, find_condition
from drainlog.model.units import Instant
from drainlog.state.records import Attempt


class Census(NamedTuple):
    ready: set[str]  # UIDs; a detached pod is none of the workload's own
    leaving: set[str]  # those of them for which an eviction or a delete may be on its way
    unready: int
    down_at: Instant | None  # when a replica that is not Ready last went down
    detached: bool
    ready_since: list[tuple[Instant, str]]  # with each Ready pod's UID, the earliest first


class Workloads:
    def __init__(self, pods: Mapping[str, PodFact]) -> None:
        self._pods = pods
        self._members: dict[str, set[str]] = {}
        self._counted: dict[str, Census] = {}
        self.detached: dict[str, set[str]] = {}  # UIDs by node name

    def add(self, pod: PodFact) -> None:
        self._members.setdefault(pod.workload, set()).add(pod.uid)
        if pod.detached:
            self.detached.setdefault(pod.node, set()).add(pod.uid)

    def remove(self, pod: PodFact) -> None:
        for groups, key in ((self._members, pod.workload), (self.detached, pod.node)):
            if key in groups:
                groups[key].discard(pod.uid)
                if not groups[key]:
                    del groups[key]

    def forget(self, workload: str) -> None:
        self._counted.pop(workload, None)

    def census(self, workload: str, attempts: Mapping[str, Mapping[str, Attempt]]) -> Census:
        if workload not in self._counted:
            self._counted[workload] = _count((self._pods[uid] for uid in self._members.get(workload, ())), attempts)
        return self._counted[workload]


def _count(pods: Iterable[PodFact], attempts: Mapping[str, Mapping[str, Attempt]]) -> Census:
    ready, down, unready, detached = set(), [], 0, False
    ready_since = []
    for pod in pods:
        condition = find_condition(pod.conditions, "Ready")
        since = (condition and condition.since) or pod.created
        if pod.detached:
            detached = detached or pod.active
        elif pod.active and pod.ready:
            ready.add(pod.uid)
            ready_since.append((since, pod.uid))
        elif pod.active:
            unready += 1
            down.append(since)
        elif pod.deleted is not None and pod.reschedulable:  # its successor is made only once it has gone
            down.append(pod.deleted)
    leaving = {uid for uid in ready if uid in attempts and sent_away(attempts[uid])}
    return Census(ready, leaving, unready, max(down, default=None), detached, sorted(ready_since))


def sent_away(attempts: Mapping[str, Attempt]) -> bool:
    """Whether a pod with these attempts may have been evicted or deleted, although the watch does not show it."""
    return any(slot in attempts and attempts[slot].may_have_landed for slot in (Evict.TYPE, Delete.TYPE))
