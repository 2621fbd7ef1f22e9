"""Works out how many pods an owner wanted, and of which template, from the pods that it had.

A pod that ends leaves a vacancy. If a new pod fills it, demand has not changed; if none does, the owner scaled down.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model.facts import ControllerFact, DeploymentFact, PodFact
from drainlog.model.policy import Share
from drainlog.model.units import MAX_DURATION, SECOND, Duration, Instant
from drainlog.sim.whatif.script import EndPod, PodRef, Timed, Want
from drainlog.sim.whatif.timings import Timings, revision_of
from drainlog.sim.workloads import WorkloadSpec
from drainlog.state.displaced import REPLACEMENT_WAIT

REACTION: Duration = 10 * SECOND  # a controller has replaced a deleted pod by then

_PERSONAL_LABELS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")
_KINDS = {"deployment": "Deployment", "statefulset": "StatefulSet"}


@dataclass(eq=False, slots=True)
class _Step:
    """One pod more or less. Until `open_until`, the opposite can still show that it was no change of scale."""

    at: Instant
    size: int
    open_until: Instant
    pod: PodRef
    revision: str
    disrupted: bool = False


@dataclass(slots=True)
class _Template:
    at: Instant
    pod: PodFact
    claim_templates: tuple[str, ...]
    surge: int = 0  # the most that its rollout was seen to use
    unavailable: int = 0


class Declared(NamedTuple):
    at: Instant
    controller: ControllerFact


class Replicas:
    """One Deployment, ReplicaSet or StatefulSet; any other kind of owner is taken for a ReplicaSet."""

    def __init__(self, first: PodFact, at: Instant, present: list[PodFact]) -> None:
        self.workload = first.workload
        kind, self._namespace, self._name = self.workload.split("/", 2)
        self._kind = _KINDS.get(kind, "ReplicaSet")
        self._named = self._kind == "StatefulSet"
        self._active = Counter(revision_of(pod) for pod in present if pod.active)
        self._ready: dict[str, set[str]] = {}  # pod UIDs, by revision
        for pod in present:
            self.readiness(pod, pod.active and pod.ready)
        ordinals = [_ordinal(pod) for pod in present or [first]]
        self._first_ordinal = min(ordinals) if self._named and min(ordinals) > 1 else 0
        self._initial = self._active.total()
        if self._named and present:
            self._initial = max(ordinals) + 1 - self._first_ordinal
        self._wanted = self._initial
        self._ordered = True
        self._steps: dict[_Step, None] = {}
        self._open: list[_Step] = []
        self._rolled: int | None = None  # during a rollout: pods made less pods ended, which is mostly surge
        self._deleted_by_hand: list[Timed] = []
        # An annotation that only some of its pods have was put there by hand.
        shared = {k: v for k, v in first.annotations.items() if all(p.annotations.get(k) == v for p in present)}
        self._templates = [_template(replace(first, annotations=shared), at)]

    def created(self, pod: PodFact, at: Instant) -> None:
        revision, current = revision_of(pod), self._templates[-1]
        vacancy = self._cancel(-1, pod, at)
        template = _template(pod, vacancy.at if vacancy else at)
        fresh = revision != revision_of(current.pod) and not self._active[revision]
        if fresh:
            self._templates.append(template)
            if not self._named and self._active.total() and self._rolled is None:
                self._rolled = 0
        elif revision == revision_of(current.pod) and _differ(template.pod, current.pod):
            template.surge, template.unavailable = current.surge, current.unavailable
            self._templates.append(template)
        if self._named:
            self._ordered &= sum(map(len, self._ready.values())) >= _ordinal(pod) - self._first_ordinal
        self._active[revision] += 1
        if vacancy is None:
            missing = _ordinal(pod) + 1 - self._first_ordinal - self._wanted if self._named else 1
            self._change(max(0, missing), pod, at, at + REACTION)
        elif not vacancy.disrupted and vacancy.revision == revision and self._rolled is None:
            self._deleted_by_hand.append((vacancy.at, EndPod(vacancy.pod)))
        if fresh or self._rolled is not None:
            self._measure_rollout()
        self.readiness(pod, pod.ready)

    def readiness(self, pod: PodFact, ready: bool) -> None:
        uids = self._ready.setdefault(revision_of(pod), set())
        (uids.add if ready else uids.discard)(pod.uid)

    def _measure_rollout(self) -> None:
        """An old pod counts as available for as long as the rollout leaves it, whether it is Ready or not."""
        template = self._templates[-1]
        revision, total = revision_of(template.pod), self._active.total()
        available = total - self._active[revision] + len(self._ready.get(revision, ()))
        template.surge = max(template.surge, total - self._wanted)
        template.unavailable = max(template.unavailable, self._wanted - available)

    def ended(self, pod: PodFact, at: Instant, disrupted: bool) -> None:
        self._active[revision_of(pod)] -= 1
        self._active = +self._active
        self.readiness(pod, False)
        if self._rolled is not None and not disrupted:
            self._measure_rollout()
        if self._named or self._rolled is not None or not self._cancel(1, pod, at):
            # A StatefulSet waits until the pod is gone.
            wait = MAX_DURATION if self._named else REPLACEMENT_WAIT if disrupted else REACTION
            self._change(-1, pod, at, at + wait, disrupted)
        if self._rolled is not None and len(self._active) <= 1:
            rolled, self._rolled = self._rolled, None
            self._change(rolled, pod, at, at + REACTION, disrupted=True)
            earlier = (t for t in reversed(self._templates) if revision_of(t.pod) in self._active)
            if (left := next(earlier, None)) and left is not self._templates[-1]:  # it was rolled back
                self._templates.append(_Template(at, left.pod, left.claim_templates, left.surge, left.unavailable))

    def gone(self, pod: PodFact, at: Instant) -> None:
        for step in self._open if self._named else ():
            if step.size < 0 and step.pod.uid == pod.uid:
                step.open_until = at + (REPLACEMENT_WAIT if step.disrupted else REACTION)

    def _change(self, size: int, pod: PodFact, at: Instant, open_until: Instant, disrupted: bool = False) -> None:
        if self._rolled is not None:
            self._rolled += size
            return
        self._wanted += size
        for _ in range(abs(size)):
            step = _Step(at, 1 if size > 0 else -1, open_until, PodRef.of(pod), revision_of(pod), disrupted)
            self._steps[step] = None
            if size < 0 or not self._named:
                self._open.append(step)

    def _cancel(self, size: int, pod: PodFact, at: Instant) -> _Step | None:
        if not self._named and self._open and self._open[-1].size != size and self._open[-1].open_until >= at:
            return None  # open steps all go one way, so there is no need to look through them
        self._open = [step for step in self._open if step.open_until >= at]
        fitting = (s for s in self._open if s.size == size and (not self._named or s.pod.name == pod.name))
        if step := next(fitting, None):
            self._open.remove(step)
            del self._steps[step]
            self._wanted -= size
        return step

    def changes(self, timings: Timings, end: Instant, declared: list[Declared]) -> Iterator[Timed]:
        """`declared` has the versions of its controller that the log shows, the oldest first."""
        undecided = {step for step in self._open if step.size < 0 and step.open_until >= end}
        began = self._templates[0].at
        moments: list[_Step | _Template | Declared] = [
            *self._templates,
            *(s for s in self._steps if s not in undecided),
        ]
        moments += [each._replace(at=max(each.at, began)) for each in declared]
        template, wanted, controller = self._templates[0], self._initial, None
        for at, group in groupby(sorted(moments, key=lambda moment: moment.at), lambda moment: moment.at):
            for moment in group:
                if isinstance(moment, _Step):
                    wanted += moment.size
                elif isinstance(moment, Declared):
                    controller = moment.controller
                else:
                    template = moment
            spec = self._spec(template, max(0, wanted), timings)
            yield at, Want(_as_declared(spec, controller) if controller else spec, self.workload)
        yield from self._deleted_by_hand

    def _spec(self, template: _Template, replicas: int, timings: Timings) -> WorkloadSpec:
        revision = revision_of(template.pod)
        return WorkloadSpec(
            kind=self._kind,
            namespace=self._namespace,
            name=self._name,
            uid=self.workload,
            template=template.pod,
            traits=timings.traits(self.workload, revision),
            revision=revision,
            replicas=replicas,
            max_surge=Share(template.surge or (0 if template.unavailable else 1)),
            max_unavailable=Share(template.unavailable),
            ordered=self._ordered,
            first_ordinal=self._first_ordinal,
            claim_templates=template.claim_templates,
        )


def _as_declared(spec: WorkloadSpec, controller: ControllerFact) -> WorkloadSpec:
    """Puts what the controller says in place of what its pods suggest, since a drain goes by that."""
    spec = replace(spec, min_ready_seconds=controller.min_ready_seconds)
    if spec.template.resized:
        needs = replace(spec.template.needs, requests=spec.template.needs.requests | controller.requests)
        spec = replace(spec, template=replace(spec.template, needs=needs))
    if not isinstance(controller, DeploymentFact):
        return spec
    return replace(
        spec,
        surges=controller.surges,
        strategy="RollingUpdate" if controller.surges or controller.max_unavailable.amount else "Recreate",
        max_surge=Share(max(1, spec.max_surge.amount) if controller.surges else 0),
        max_unavailable=controller.max_unavailable,
    )


def _ordinal(pod: PodFact) -> int:
    digits = pod.name.rpartition("-")[2]
    return int(digits) if digits.isascii() and digits.isdigit() else 0


def _template(pod: PodFact, at: Instant) -> _Template:
    """Without what belongs to that one pod: its node, its name in labels, and its own volumes."""
    suffix = f"-{pod.name}"
    own = tuple(claim.removesuffix(suffix) for claim in pod.needs.claims if claim.endswith(suffix))
    shared = tuple(c for c in pod.needs.claims if not c.endswith(suffix) and not c.startswith(f"{pod.name}-"))
    labels = {key: value for key, value in pod.labels.items() if key not in _PERSONAL_LABELS}
    return _Template(at, replace(pod, node="", labels=labels, needs=replace(pod.needs, claims=shared)), own)


def _differ(a: PodFact, b: PodFact) -> bool:
    return (a.needs, a.labels, a.annotations, a.grace_seconds) != (b.needs, b.labels, b.annotations, b.grace_seconds)
