"""A policy's offerings, worked out from its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.audit.lookup import UnknownName
from drainlog.errors import BadInput
from drainlog.manifests.values import label_value
from drainlog.model import names, notices
from drainlog.model.facts import DaemonSetFact, PodFact, PvFact
from drainlog.model.policy import Offering
from drainlog.model.scheduling import Selector, Taint, exact_labels
from drainlog.model.units import Resources, format_price
from drainlog.model.wording import count, some
from drainlog.prices.machine import ON_DEMAND, RESERVED, SPOT, Machine, Prices
from drainlog.rules.placement.launchable import like_for_like
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.records import Node

_ARCH, _OS, _REGION = "kubernetes.io/arch", "kubernetes.io/os", "topology.kubernetes.io/region"
_OWN_FIELDS = (names.INSTANCE_TYPE, names.CAPACITY_TYPE, names.ZONE)
# How a cloud's own node groups say that a machine is spot.
_SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "node.kubernetes.io/lifecycle": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}


class Shape(NamedTuple):
    """An offering with the price that it has had so far, if any, and the machines by which to price it."""

    offering: Offering
    machines: list[Machine]

    @property
    def title(self) -> str:
        offering = self.offering
        return f"{offering.instance_type} ({', '.join(filter(None, (offering.capacity_type, offering.zone)))})"


def shapes_of(state: State, policy_name: str | None) -> tuple[list[Shape], list[str]]:
    """Returns the offerings that the policy has and those that its nodes add, with notices about them."""
    policy = _chosen(state, policy_name)
    nodes = [node for _, node in sorted(state.nodes.items()) if node.policy.uid == policy.uid]
    if not policy.uid:
        nodes = [node for node in nodes if node.fact.labels.keys().isdisjoint(names.CONTROL_PLANE)]
    flaws = {node.name: flaw for node in nodes if (flaw := _flaw(node))}
    notes = [
        f"left out {_some([name for name in flaws if flaws[name] == flaw])}: {flaw}."
        for flaw in sorted(set(flaws.values()))
    ]
    nodes = [node for node in nodes if node.name not in flaws]
    regions = {node.fact.labels.get(_REGION, "") for node in state.nodes.values()} - {""}
    region = min(regions) if len(regions) == 1 else ""

    shapes = []
    for offering in policy.settings.offerings:
        idle = Machine(offering.instance_type, offering.capacity_type, offering.zone, region, _os(offering.labels))
        shapes.append(Shape(offering, [_machine(node) for node in nodes if _covers(offering, node)] or [idle]))
    groups: dict[tuple[str, ...], list[Node]] = {}
    for node in nodes:
        if not any(_covers(offering, node) for offering in policy.settings.offerings):
            groups.setdefault((*_kind(node), _os(node.fact.labels), repr(_taints(node))), []).append(node)
    wanted = _labels_wanted(state, policy) if groups else set()
    shapes += [Shape(_offering(group, wanted), list(map(_machine, group))) for _, group in sorted(groups.items())]
    if not shapes:
        whose = f"policy {policy.name}" if policy.uid else "the cluster"
        raise BadInput(f"{whose} has no node to make an offering from." + "".join(f" It {note}" for note in notes))
    if unlabelled := [n.name for n in nodes if _machine(n).capacity_type != _kind(n)[1]]:
        notes.append(
            f"{_some(unlabelled)}: spot, but without the label {names.CAPACITY_TYPE}=spot, so drainlog matches them "
            "with on-demand offerings. Those get the spot price, unless on-demand nodes share them. Add the label."
        )
    return shapes, notes


def priced(shapes: Iterable[Shape], prices: Prices, source: str) -> tuple[list[Offering], list[str]]:
    """Gives each shape the highest price of its machines. `source` names where the prices came from, if anywhere."""
    offerings, notes = [], []
    for shape in shapes:
        found = max((prices[machine] for machine in shape.machines if machine in prices), default=None)
        offerings.append(replace(shape.offering, price=found or shape.offering.price))
        if (price := offerings[-1].price) is None:
            lack = f"no price in {source}" if source else "no price"
            notes.append(f"{shape.title} has {lack}, so consolidation neither buys nor replaces it.")
        elif found is None and source:
            notes.append(f"{shape.title} has no price in {source}, and keeps the {format_price(price)} that it had.")
    return offerings, list(dict.fromkeys(notes))


def _chosen(state: State, name: str | None) -> Policy:
    # A DisruptionPolicy comes last, and so takes the name from a NodePool that it governs.
    policies = {p.name: p for p in sorted(state.policies.by_uid.values(), key=lambda p: p.kind != "NodePool") if p.uid}
    if name is None:
        in_use = sorted({node.policy.name for node in state.nodes.values() if node.policy.uid}) or sorted(policies)
        if len(in_use) > 1:
            raise BadInput(f"there are several policies. Name one of: {', '.join(in_use)}.")
        if not in_use:
            return state.policies.by_uid[""]
        name = in_use[0]
    if name not in policies:
        raise UnknownName("policy", name, policies)
    if problem := policies[name].problem:
        raise BadInput(f"policy {name} cannot be used: {problem}")
    return policies[name]


def _flaw(node: Node) -> str:
    instance_type, capacity_type, zone = _kind(node)
    if not instance_type:
        return f"no label {names.INSTANCE_TYPE}"
    try:
        label_value(instance_type), label_value(zone)
    except ValueError as error:
        return str(error)
    if capacity_type not in (ON_DEMAND, SPOT, RESERVED):
        return f"{names.CAPACITY_TYPE} is not on-demand, spot or reserved"
    return "" if node.fact.allocatable.get("cpu") else "no allocatable CPU"


def _some(nodes: Sequence[str]) -> str:
    return f"{count(len(nodes), 'node')} ({some(nodes, counted=False)})"


def _kind(node: Node) -> tuple[str, str, str]:
    """The instance type, capacity type and zone by which a node is matched with an offering."""
    labels = node.fact.labels
    return labels.get(names.INSTANCE_TYPE, ""), labels.get(names.CAPACITY_TYPE, ON_DEMAND), labels.get(names.ZONE, "")


def _covers(offering: Offering, node: Node) -> bool:
    instance_type, capacity_type, zone = _kind(node)
    same_type = offering.instance_type == instance_type and offering.capacity_type == capacity_type
    return same_type and offering.zone in ("", zone)


def _os(labels: Mapping[str, str]) -> str:
    return labels.get(_OS, "linux")


def _machine(node: Node) -> Machine:
    labels = node.fact.labels
    instance_type, capacity_type, zone = _kind(node)
    if names.CAPACITY_TYPE not in labels and any(labels.get(key) == value for key, value in _SPOT_LABELS.items()):
        capacity_type = SPOT
    return Machine(instance_type, capacity_type, zone, labels.get(_REGION, ""), _os(labels), node.name)


def _taints(node: Node) -> tuple[Taint, ...]:
    """The taints that a new node like it would keep. A NodePool's template adds its own."""
    taints = () if node.policy.template else like_for_like(node).taints
    lasting = (t for t in taints if t.key not in notices.TAINTS and not t.key.endswith(names.START_UP_TAINTS))
    return tuple(sorted(lasting, key=lambda taint: (taint.key, taint.effect)))


def _offering(nodes: Sequence[Node], wanted: set[str]) -> Offering:
    """What all these nodes of one kind have in common, so that a new one has at least that."""
    twins = [like_for_like(node) for node in nodes]
    # A node that is starting may not have reported its devices yet.
    settled = [node.fact for node in nodes if node.fact.ready and not node.fact.starting_up]
    labels = {
        key: value
        for key, value in twins[0].labels.items()
        if key in wanted and value != nodes[0].name and all(twin.labels.get(key) == value for twin in twins)
    }
    instance_type, capacity_type, zone = _kind(nodes[0])
    return Offering(
        instance_type=instance_type,
        allocatable=_least([fact.allocatable for fact in settled or [node.fact for node in nodes]]),
        capacity_type=capacity_type,
        price=max((twin.price for twin in twins if twin.price), default=None),
        zone=zone,
        labels={key: value for key, value in labels.items() if (key, value) != (_OS, "linux")},
        taints=_taints(nodes[0]),
    )


def _least(amounts: Sequence[Resources]) -> Resources:
    least = {name: min(each.get(name, 0) for each in amounts) for name in amounts[0]}
    return {name: amount for name, amount in least.items() if amount}


def _labels_wanted(state: State, policy: Policy) -> set[str]:
    """The keys of the node labels that something in the cluster goes by, less those that the policy sets."""
    keys = {_ARCH, _OS}
    selectors: list[Selector] = [policy.selector or ()]
    for needs in (fact.needs for facts in (state.of(PodFact), state.of(DaemonSetFact)) for fact in facts.values()):
        keys.update(needs.node_selector)
        keys.update(term.topology for terms in (needs.affinity, needs.anti_affinity, needs.spread) for term in terms)
        selectors += needs.node_affinity or ()
    selectors += [term for volume in state.of(PvFact).values() for term in volume.node_affinity or ()]
    keys.update(requirement.key for selector in selectors for requirement in selector)
    # A node may have drifted from `desiredNode`, and its successor will not have.
    desired = policy.settings.desired_node.selector if policy.settings.desired_node else ()
    return keys.difference(_OWN_FIELDS, exact_labels(policy.selector), (requirement.key for requirement in desired))
