"""What the outside world did to a recorded cluster: all that would have happened under any policy."""

from typing import NamedTuple, TypeAlias

from drainlog.model.facts import Fact, NodeClaimFact, NodeFact, PodFact, PolicyFact
from drainlog.model.inputs import Removed
from drainlog.model.policy import Mode, Offering
from drainlog.model.units import Duration, Instant
from drainlog.sim.cluster import Traits
from drainlog.sim.workloads import WorkloadSpec


class AddPod(NamedTuple):
    pod: PodFact
    traits: Traits


class Want(NamedTuple):
    """An owner's wishes, from now on."""

    spec: WorkloadSpec
    alias: str = ""  # the workload that its recorded pods name, if the simulator knows it by another
    after: str = ""  # the key of a Job that has to finish first


class Unwant(NamedTuple):
    key: str


class PodRef(NamedTuple):
    """Enough of a recorded pod to find the simulated one that stands for it."""

    uid: str
    name: str
    workload: str
    node: str

    @classmethod
    def of(cls, pod: PodFact) -> "PodRef":
        return cls(pod.uid, pod.name, pod.workload, pod.node)


class EditPod(NamedTuple):
    pod: PodRef
    annotations: dict[str, str] | None = None
    ready: bool | None = None


class EndPod(NamedTuple):
    pod: PodRef
    disruption: str = ""  # the reason of its DisruptionTarget condition
    grace_seconds: int | None = None


class EditNode(NamedTuple):
    """Only the difference is applied, since the simulated node has a history of its own. None: it comes, or goes."""

    old: NodeFact | None
    new: NodeFact | None


class EditClaim(NamedTuple):
    node: NodeFact
    claim: NodeClaimFact


class SetPolicies(NamedTuple):
    facts: tuple[PolicyFact, ...]
    max_mode: Mode


Change: TypeAlias = Fact | Removed | AddPod | Want | Unwant | EditPod | EndPod | EditNode | EditClaim | SetPolicies
Timed: TypeAlias = tuple[Instant, Change]


class Script(NamedTuple):
    start: Instant
    end: Instant
    changes: list[Timed]  # in order of time; those at the start make up the cluster
    launched: set[str]  # the UIDs of recorded nodes whose launch is left to the simulation
    autoscale: bool
    launch_time: Duration
    steering: bool
    shapes: list[Offering]  # of the nodes that an autoscaler may add


def carried(pod: PodFact | PodRef) -> str:
    """A recorded pod's UID in the simulation, where it must not meet one that the simulator hands out."""
    return f"recorded/{pod.uid}"
