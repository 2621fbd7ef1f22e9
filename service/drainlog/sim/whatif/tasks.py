"""Pods that are wanted one by one, for as long as their work takes: those that run to completion or have no owner."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low

from msgspec.structs import replace

from drainlog.model.facts import Owner, PodFact
from drainlog.model.units import Duration, Instant
from drainlog.sim.whatif.replicas import REACTION
from drainlog.sim.whatif.script import AddPod, EndPod, PodRef, Timed, Unwant, Want, carried
from drainlog.sim.whatif.timings import Timings
from drainlog.sim.workloads import WorkloadSpec, workload_key
from drainlog.state.displaced import REPLACEMENT_WAIT


@dataclass(slots=True)
class _Task:
    at: Instant
    pod: PodFact  # the first that tried
    present: bool  # at the start
    number: int
    after: "_Task | None"  # its Job began it when that one had finished
    run_for: Duration | None = None
    ran: Duration = 0  # the longest try that did not finish
    withdrawn_at: Instant | None = None
    disrupted_at: Instant | None = None  # while no pod has taken over

    @property
    def job(self) -> str:
        """Each gets a Job of its own, which starts it afresh if the simulation disrupts it."""
        assert self.pod.owner
        return f"{self.pod.owner.name}#{self.number}"


def is_task(pod: PodFact) -> bool:
    return pod.owner is None or not (pod.comes_back or pod.daemon or pod.mirror)


class Tasks:
    def __init__(self) -> None:
        self._all: list[_Task] = []
        self._running: dict[str, _Task] = {}  # by the UID of its present pod
        self._interrupted: dict[str, list[_Task]] = {}  # by the UID of their Job
        self._finished: dict[str, deque[tuple[Instant, _Task]]] = {}  # likewise
        self.unknown_length = 0  # cut short, and never seen to finish

    def created(self, pod: PodFact, at: Instant, present: bool = False) -> None:
        waiting = self._interrupted.get(pod.owner.uid, []) if pod.owner else []
        task = next((t for t in waiting if at - (t.disrupted_at or 0) <= REPLACEMENT_WAIT), None)
        if task:
            waiting.remove(task)
            task.disrupted_at = None
        else:
            finished = self._finished.get(pod.owner.uid) if pod.owner else None
            while finished and at - finished[0][0] > REACTION:
                finished.popleft()
            task = _Task(at, pod, present, len(self._all), finished.popleft()[1] if finished else None)
            self._all.append(task)
        self._running[pod.uid] = task

    def ended(self, pod: PodFact, at: Instant, disrupted: bool) -> None:
        if (task := self._running.pop(pod.uid, None)) is None:
            return
        ran = max(0, (pod.finished or at) - (pod.started or at))
        if disrupted:
            task.disrupted_at, task.ran = at, max(task.ran, ran)
            if pod.owner:
                self._interrupted.setdefault(pod.owner.uid, []).append(task)
        elif pod.terminal:
            task.run_for = ran
            if pod.owner:
                self._finished.setdefault(pod.owner.uid, deque()).append((at, task))
        else:
            task.withdrawn_at = at

    def changes(self, timings: Timings, pods: dict[str, PodFact], start: Instant, end: Instant) -> Iterator[Timed]:
        for uid, task in self._running.items():
            task.ran = max(task.ran, end - (pods[uid].started or end))
        lengths: dict[str, list[Duration]] = {}
        for task in self._all:
            if task.run_for is not None:
                lengths.setdefault(task.pod.workload, []).append(task.run_for)
        usual = {workload: median_low(runs) for workload, runs in lengths.items()}
        for task in self._all:
            if task.run_for is None and task.withdrawn_at is None:
                if usual.get(task.pod.workload, 0) > task.ran:
                    task.run_for = usual[task.pod.workload]
                elif task.disrupted_at is not None:
                    self.unknown_length += 1
                    task.withdrawn_at = task.disrupted_at if task.pod.owner else None  # its Job gave up
            yield from _changes(task, timings, start)


def _changes(task: _Task, timings: Timings, start: Instant) -> Iterator[Timed]:
    pod, traits = task.pod, timings.traits(task.pod.workload, run_for=task.run_for)
    if pod.owner is None:
        yield task.at, AddPod(replace(pod, uid=carried(pod)), traits)
        if task.withdrawn_at is not None:
            yield task.withdrawn_at, EndPod(PodRef.of(pod))
        return
    owner = Owner("Job", task.job, f"task-{task.number}")
    spec = WorkloadSpec("Job", pod.namespace, owner.name, owner.uid, replace(pod, node=""), traits, completions=1)
    if task.after:
        yield start, Want(spec, after=workload_key("Job", pod.namespace, task.after.job))
    else:
        yield task.at, Want(spec)
    if task.present:
        yield task.at, AddPod(replace(pod, uid=carried(pod), owner=owner), traits)
    if task.withdrawn_at is not None:
        yield task.withdrawn_at, Unwant(spec.key)
