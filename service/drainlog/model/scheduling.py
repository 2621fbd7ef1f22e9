"""Selectors, taints and the other things by which a pod says where it may run."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

from drainlog.model.base import Value
from drainlog.model.units import Resources

NAME_FIELD = "metadata.name"  # the key of a requirement that came from `matchFields`
STEERING_WEIGHT = 100  # of the preference for its planned node that a successor is given: the most that a term can have
SCHEDULER_NAME = "schedulerName"
KUBE_SCHEDULERS = ("default-scheduler", "gke.io/optimize-utilization-scheduler")  # GKE's differs only in its scores


class Requirement(Value, frozen=True):
    key: str
    op: str  # In, NotIn, Exists, DoesNotExist, Gt, Lt; a NodePool may also say Gte and Lte
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value (None: no such label) meets the requirement."""
        match self.op:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            have, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": have > bound, "Lt": have < bound, "Gte": have >= bound, "Lte": have <= bound}.get(self.op, False)

    def __str__(self) -> str:
        return f"{self.key} {self.op} {','.join(self.values)}"


Selector: TypeAlias = tuple[Requirement, ...]  # all must hold; `matchLabels` are stored as `In`


def selects(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    """Whether the selector matches. As in Kubernetes, an empty one matches everything and an absent one nothing."""
    if selector is None:
        return False
    for requirement in selector:  # noqa: SIM110 (the hottest loop there is; all() doubles its cost)
        if not requirement.accepts(labels.get(requirement.key)):
            return False
    return True


def having(labels: Mapping[str, str]) -> Selector:
    """The selector that `matchLabels` stands for."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def exact_labels(selector: Selector | None) -> dict[str, str]:
    """The labels to which a selector allows one value only."""
    return {r.key: r.values[0] for r in selector or () if r.op == "In" and len(r.values) == 1}


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Value, frozen=True):
    key: str = ""
    op: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        return self.op == "Exists" or (self.op == "Equal" and self.value == taint.value)


class PodTerm(Value, frozen=True):
    """A term of pod affinity or anti-affinity."""

    topology: str
    selector: Selector | None = None
    namespaces: tuple[str, ...] = ()  # with `namespace_selector` absent too: the pod's own
    namespace_selector: Selector | None = None
    weight: int = 0  # if it is only preferred


class NodePreference(Value, frozen=True):
    weight: int
    term: Selector


def steering_to(node: str) -> NodePreference:
    return NodePreference(STEERING_WEIGHT, (Requirement(NAME_FIELD, "In", (node,)),))


class Spread(Value, frozen=True):
    """A topology spread constraint. `matchLabelKeys` are merged into the selector."""

    topology: str
    max_skew: int
    selector: Selector | None = None
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = ""  # empty: every address


class SchedulingConstraints(Value, frozen=True):
    """All that the scheduler must satisfy for a pod, and what the pod only prefers."""

    requests: Resources = {}  # the effective sum: containers, init and sidecars, pod level, overhead; not `pods`
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = {}
    node_affinity: tuple[Selector, ...] | None = None  # any one term; an empty term matches no node
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    claims: tuple[str, ...] = ()  # names of PersistentVolumeClaims, those of ephemeral volumes too
    unmodelled: tuple[str, ...] = ()  # constraints that drainlog cannot check, such as `resourceClaims`
    ephemeral: tuple[str, ...] = ()  # those of `claims` that go with the pod, and are made anew for its successor
    pinned: bool = False  # its owner wrote `nodeName`, so its successor skips the scheduler and comes back
    scheduler: str = ""  # its name, if `unmodelled` has `schedulerName`
    soft_spread: tuple[Spread, ...] = ()
    soft_anti_affinity: tuple[PodTerm, ...] = ()
    soft_node_affinity: tuple[NodePreference, ...] = ()  # without the term that steering added

    def unchecked(self, schedulers: Collection[str]) -> tuple[str, ...]:
        """What is left of `unmodelled` if these schedulers filter as kube-scheduler does."""
        if self.scheduler not in schedulers:
            return self.unmodelled
        return tuple(name for name in self.unmodelled if name != SCHEDULER_NAME)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)
