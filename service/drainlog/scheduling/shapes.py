"""What a pod asks of a node's labels and taints, whatever else runs there."""

from typing import TypeAlias

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact
from drainlog.model.scheduling import NAME_FIELD, Requirement, SchedulingConstraints, Selector, Taint, Toleration

PLANNED = "planned:"  # begins the UID of a node that has not been launched yet
# A new machine will have these labels, but which values is known only if its offering says so.
CHOSEN_AT_LAUNCH = (
    names.ZONE,
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "kubernetes.io/arch",
)
MAX_REMEMBERED_NODES = 20_000  # for each shape

ShapeKey: TypeAlias = tuple[tuple[Toleration, ...], tuple[tuple[str, str], ...], tuple[Selector, ...] | None]

_CORDON = Taint(names.UNSCHEDULABLE_TAINT, "NoSchedule")
_CORDONED = Blocker("cordoned")
_NODE_AFFINITY = Blocker("node-affinity")


def unknown_label(node: NodeFact, key: str) -> bool:
    return key in CHOSEN_AT_LAUNCH and key not in node.labels and node.uid.startswith(PLANNED)


def meets_any(terms: tuple[Selector, ...], node: NodeFact, if_unknown: bool = False) -> bool:
    return any(all(_meets(requirement, node, if_unknown) for requirement in term) for term in terms)


def _meets(requirement: Requirement, node: NodeFact, if_unknown: bool) -> bool:
    if requirement.key == NAME_FIELD:
        return requirement.accepts(node.name)
    value = node.labels.get(requirement.key)
    if value is None and unknown_label(node, requirement.key):
        return if_unknown
    return requirement.accepts(value)


def shape_key(needs: SchedulingConstraints) -> ShapeKey:
    return needs.tolerations, tuple(sorted(needs.node_selector.items())), needs.node_affinity


class Shape:
    """Checks nodes against tolerations, a node selector and node affinity, for all pods that share them."""

    def __init__(self, key: ShapeKey) -> None:
        self.key = key
        self._tolerations, selector, self._affinity = key
        self._selector = [(Requirement(k, "In", (v,)), Blocker("node-affinity", k)) for k, v in selector]
        self._checked: dict[str, NodeFact] = {}
        self._refused: dict[str, Blocker | None] = {}

    def refusal(self, node: NodeFact) -> Blocker | None:
        name = node.name
        if self._checked.get(name) is not node:
            if len(self._checked) >= MAX_REMEMBERED_NODES:
                self._checked, self._refused = {}, {}
            self._checked[name] = node
            cordoned = node.unschedulable and not self._tolerates(_CORDON)
            self._refused[name] = _CORDONED if cordoned else self.taint_refusal(node) or self.label_refusal(node)
        return self._refused[name]

    def taint_refusal(self, node: NodeFact) -> Blocker | None:
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not self._tolerates(taint):
                return Blocker("taint", taint.key)
        return None

    def label_refusal(self, node: NodeFact, if_unknown: bool = False) -> Blocker | None:
        for requirement, blocker in self._selector:
            if not _meets(requirement, node, if_unknown):
                return blocker
        if self._affinity is not None and not meets_any(self._affinity, node, if_unknown):
            return _NODE_AFFINITY
        return None

    def _tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self._tolerations)
