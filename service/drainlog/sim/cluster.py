"""The simulated API server: facts, their indexes, how they are deleted, and who is told of a change."""

from collections import Counter
from collections.abc import Callable, Container
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace

from drainlog.model.base import Value
from drainlog.model.facts import (
    Condition,
    Fact,
    Kind,
    NodeClaimFact,
    NodeFact,
    PodFact,
    PolicyFact,
    find_condition,
)
from drainlog.model.policy import Mode
from drainlog.model.scheduling import Toleration
from drainlog.model.units import SECOND, Duration
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.sim.clock import Clock
from drainlog.state.objects import with_condition
from drainlog.state.policies import Policies

F = TypeVar("F", bound=Fact)
Conditioned = TypeVar("Conditioned", NodeFact, PodFact)

# Called with the fact before and after, one of which may be None. It may take notes and set timers, but never writes.
Watcher: TypeAlias = Callable[[Fact | None, Fact | None], None]

_POLICY_KINDS = (Kind.POLICY, Kind.POLICY_FILE, Kind.NODE_POOL)


class Traits(Value, frozen=True):
    """What the cluster knows of a pod or a NodeClaim, and drainlog does not record. None stands for `Never`."""

    start_after: Duration | None = 0
    stop_after: Duration | None = 2**62  # it is killed when its grace period ends
    run_for: Duration | None = None
    move_after: Duration | None = 30 * SECOND
    moved_on: str = ""  # the signal on which its operator moves it
    never_ready_on: str = ""  # a node label, as key=value
    annotations: tuple[tuple[str, str], ...] = ()  # from which those above were read, for a patch to apply to
    finalizers: tuple[str, ...] = ()
    timed_tolerations: tuple[tuple[Toleration, Duration], ...] = ()


_PLAIN = Traits()


class Quotas:
    """ResourceQuotas on the number of pods."""

    def __init__(self) -> None:
        self._limits: dict[str, dict[str, int | None]] = {}  # by namespace, then the quota's name
        self._used: Counter[str] = Counter()

    def set(self, namespace: str, name: str, pods: int | None) -> None:
        self._limits.setdefault(namespace, {})[name] = pods

    def count(self, old: PodFact | None, new: PodFact | None) -> None:
        """Follows a change of a pod. One that is terminating still counts."""
        for pod, change in ((old, -1), (new, 1)):
            if pod and not pod.terminal:
                self._used[pod.namespace] += change

    def admit(self, namespace: str) -> bool:
        return all(most is None or self._used[namespace] < most for most in self._limits.get(namespace, {}).values())


class Cluster:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.facts: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}  # by UID; `of` gives them typed
        self.snapshot = ClusterSnapshot()
        self.policies = Policies((), Mode.MANAGE)
        self.quotas = Quotas()
        self.watchers: list[Watcher] = []
        self.webhook: Callable[[PodFact], str] = lambda pod: ""  # names the node to which a new pod is steered
        self.version = 0  # counts changes
        self._traits: dict[str, Traits] = {}
        self._named: dict[tuple[Kind, str], Any] = {}
        self._pods_on: dict[str, dict[str, PodFact]] = {}
        self._serials: Counter[str] = Counter()

    def of(self, fact: type[F]) -> dict[str, F]:
        return self.facts[fact.KIND]

    def named(self, fact: type[F], subject: str) -> F | None:
        """Looks an object up by `name` or `namespace/name`."""
        return self._named.get((fact.KIND, subject))

    def pods_on(self, node: str) -> list[PodFact]:
        return list(self._pods_on.get(node, {}).values())

    def pods_off(self, nodes: Container[str]) -> list[PodFact]:
        """The pods that are on none of these nodes."""
        return [pod for node, pods in self._pods_on.items() if node not in nodes for pod in pods.values()]

    def claims_of(self, node: NodeFact) -> list[NodeClaimFact]:
        claims = self.of(NodeClaimFact).values() if node.provider_id else ()
        return [claim for claim in claims if claim.provider_id == node.provider_id]

    def traits(self, fact: Fact) -> Traits:
        return self._traits.get(fact.uid, _PLAIN)

    def new_uid(self, kind: str) -> str:
        self._serials["uid"] += 1
        return f"sim-{kind.lower()}-{self._serials['uid']}"

    def new_name(self, fact: type[Fact], prefix: str, namespace: str = "") -> str:
        """Returns a name `prefix-N` that has not been used before."""
        stem = f"{namespace}/{prefix}-" if namespace else f"{prefix}-"
        while True:
            self._serials[stem] += 1
            if self.named(fact, f"{stem}{self._serials[stem]}") is None:
                return f"{prefix}-{self._serials[stem]}"

    def conditioned(self, fact: Conditioned, name: str, status: str, reason: str = "") -> Conditioned:
        """Returns the fact with a condition set. The condition's time moves only if its status changes."""
        old = find_condition(fact.conditions, name)
        since = old.since if old and old.status == status else self.clock.api_now
        return replace(fact, conditions=with_condition(fact.conditions, Condition(name, status, reason, since)))

    def after(self, delay: Duration, fact: F, work: Callable[[F], object]) -> None:
        """Calls `work` after `delay` with the object as it then is, unless it has gone."""
        stored, uid = self.facts[fact.KIND], fact.uid

        def ring() -> None:
            if uid in stored:
                work(stored[uid])

        self.clock.after(delay, ring)

    def put(self, fact: Fact, traits: Traits | None = None) -> None:
        if traits is not None:
            self._traits[fact.uid] = traits
        old = self.facts[fact.KIND].get(fact.uid)
        if old == fact:
            return
        self.facts[fact.KIND][fact.uid] = self._named[fact.KIND, fact.subject()] = fact
        if isinstance(fact, PodFact):
            if old is not None and old.node != fact.node:
                del self._pods_on[old.node][old.uid]
            self._pods_on.setdefault(fact.node, {})[fact.uid] = fact
            self.quotas.count(old, fact)
        self.snapshot.add(fact)
        self._changed(fact.KIND, old, fact)

    def remove(self, fact: Fact) -> None:
        old = self.facts[fact.KIND].pop(fact.uid)
        self._named.pop((old.KIND, old.subject()), None)
        if isinstance(old, PodFact):
            del self._pods_on[old.node][old.uid]
            self.quotas.count(old, None)
        self.snapshot.remove(old)
        self._changed(old.KIND, old, None)
        self._traits.pop(old.uid, None)

    def delete_pod(self, pod: PodFact, grace_seconds: int | None = None, disruption: str = "") -> None:
        """Deletes a pod gracefully. A later request can only shorten the grace period, which counts from the first.

        `disruption` is the reason of the DisruptionTarget condition, if the caller sets one.
        """
        now = self.clock.api_now
        if disruption:
            pod = self.conditioned(pod, "DisruptionTarget", "True", disruption)
        grace = pod.grace_seconds if grace_seconds is None else grace_seconds
        if pod.terminal or not pod.node:
            grace = 0
        if pod.deleted is None:
            pod = replace(pod, deleted=now + grace * SECOND, deletion_grace_seconds=grace)
        elif grace < pod.deletion_grace_seconds and (grace_seconds is not None or grace == 0):
            end = pod.deleted - (pod.deletion_grace_seconds - grace) * SECOND
            pod = replace(pod, deleted=max(end, now), deletion_grace_seconds=grace if end >= now else min(grace, 1))
        self.put(pod)
        if grace == 0 and not self.traits(pod).finalizers:
            self.remove(pod)

    def release_pod(self, pod: PodFact) -> None:
        """Removes a pod whose containers have stopped. If it has a finalizer, it stays as a finished pod."""
        if not self.traits(pod).finalizers:
            self.remove(pod)
            return
        if not pod.terminal:
            pod = replace(self.conditioned(pod, "Ready", "False"), phase="Failed", finished=self.clock.api_now)
        self.delete_pod(pod, 0)

    def delete_machine_object(self, fact: NodeFact | NodeClaimFact) -> None:
        """Deletes a node or NodeClaim. One with a finalizer stays until drainlog or a step acts."""
        if fact.finalizers if isinstance(fact, NodeFact) else self.traits(fact).finalizers:
            self.put(replace(fact, deleted=fact.deleted or self.clock.api_now))
        else:
            self.remove(fact)

    def _changed(self, kind: Kind, old: Fact | None, new: Fact | None) -> None:
        self.version += 1
        if kind in _POLICY_KINDS:
            policies: list[PolicyFact] = [fact for kind in _POLICY_KINDS for fact in self.facts[kind].values()]
            self.policies = Policies(policies, Mode.MANAGE)
        for watcher in self.watchers:
            watcher(old, new)
