"""The machines that a policy may launch, with the labels and taints that they will have."""

from collections.abc import Iterator

from msgspec.structs import replace

from drainlog.model import names, notices
from drainlog.model.policy import ROLLOUT_REASONS, Offering, PoolTemplate, Replace
from drainlog.model.scheduling import Selector, exact_labels
from drainlog.rules.table import Case
from drainlog.scheduling.new_nodes import own_labels
from drainlog.state.policies import Policy, price_of
from drainlog.state.records import Node

# What a node gets for being that one machine, or from what has happened to it since its launch.
_PERSONAL_LABELS = (
    names.HOSTNAME,
    names.LAUNCH,
    names.INITIALIZED,
    names.EXCLUDE_FROM_BALANCERS,
    names.GKE_MAINTENANCE,
    "karpenter.sh/registered",
)
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "drainlog.dev/")
_REMOVAL_TAINTS = (names.AUTOSCALER_TAINT, "DeletionCandidateOfClusterAutoscaler", *notices.TAINTS)


def offerings_of(policy: Policy) -> tuple[Offering, ...]:
    return tuple(_offered(policy))


def offerings_for(node: Node) -> Iterator[Offering]:
    """What may replace this node. Each is worked out only when it is taken, since most callers need only the first."""
    if node.policy.settings.grouped:
        if twin := twin_of(node):
            yield twin
    elif node.policy.settings.offerings or node.claim is None:
        yield from _offered(node.policy)
    elif (twin := like_for_like(node)).instance_type and _allowed(twin, node.policy):
        yield twin


def _offered(policy: Policy) -> Iterator[Offering]:
    completed = (_completed(offering, policy) for offering in policy.settings.offerings)
    return (offering for offering in completed if _allowed(offering, policy))


def one_for_one(node: Node, case: Case) -> bool:
    return (
        case.must_fit and case.reason in ROLLOUT_REASONS and node.policy.settings.rollout.replace is Replace.ONE_FOR_ONE
    )


def twin_of(node: Node) -> Offering | None:
    """A machine of the node's type and zone, if the policy allows one. An offering that fits says what it is like."""
    like = like_for_like(node)
    for offering in () if node.policy.settings.grouped else _offered(node.policy):
        same_type = like.instance_type in ("", offering.instance_type) and offering.capacity_type == like.capacity_type
        as_large = like.instance_type or all(
            offering.allocatable.get(r, 0) >= like.allocatable.get(r, 0) for r in ("cpu", "memory")
        )
        if same_type and as_large and offering.zone in ("", like.zone):
            return _completed(replace(offering, zone=like.zone), node.policy)
    # A label that has made the node drift is the provider's to choose anew.
    outdated = {r.key for r in _wanted(node.policy) if not r.accepts(like.labels.get(r.key))} - own_labels(like).keys()
    twin = replace(like, labels={key: value for key, value in like.labels.items() if key not in outdated})
    return twin if _allowed(twin, node.policy) else None


def like_for_like(node: Node) -> Offering:
    fact, template = node.fact, node.policy.template
    labels = {key: value for key, value in fact.labels.items() if key not in _PERSONAL_LABELS}
    lasting = (t for t in fact.taints if not t.key.startswith(_PASSING_TAINTS) and t.key not in _REMOVAL_TAINTS)
    twin = Offering(
        instance_type=labels.get(names.INSTANCE_TYPE, ""),
        allocatable=fact.allocatable,
        capacity_type=labels.get(names.CAPACITY_TYPE, "on-demand"),
        price=price_of(fact, node.policy.settings),
        zone=labels.get(names.ZONE, ""),
        labels=labels,
        taints=() if template else tuple(lasting),
    )
    return _completed(twin, node.policy)


def _wanted(policy: Policy) -> Selector:
    """What a new node must meet to belong to the policy and not be born drifted."""
    desired = policy.settings.desired_node
    return (policy.selector or ()) + (desired.selector if desired else ())


def _completed(offering: Offering, policy: Policy) -> Offering:
    template = policy.template or PoolTemplate()
    labels = exact_labels(template.requirements) | offering.labels | template.labels | exact_labels(_wanted(policy))
    if policy.node_pool:
        labels[names.NODE_POOL] = policy.node_pool
    labels |= own_labels(offering)
    taints = tuple(dict.fromkeys(template.taints + offering.taints))
    return replace(offering, zone=labels.get(names.ZONE, ""), labels=dict(sorted(labels.items())), taints=taints)


def _allowed(offering: Offering, policy: Policy) -> bool:
    """Whether the offering meets the policy's requirements. A label that it leaves open is the provider's to choose."""
    requirements = (policy.template.requirements if policy.template else ()) + _wanted(policy)
    return all(r.accepts(offering.labels[r.key]) for r in requirements if r.key in offering.labels)
