"""What a pod asks of the scheduler, computed as kube-scheduler computes it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec

from drainlog.manifests import wire
from drainlog.model import names
from drainlog.model.scheduling import (
    KUBE_SCHEDULERS,
    NAME_FIELD,
    SCHEDULER_NAME,
    HostPort,
    NodePreference,
    PodTerm,
    Requirement,
    SchedulingConstraints,
    Selector,
    Spread,
    Toleration,
    having,
    steering_to,
)
from drainlog.model.units import Resources, parse_quantity

LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
NODE_OPERATORS = (*LABEL_OPERATORS, "Gt", "Lt")
UNREADABLE = "unreadable"
MAX_SCHEDULER_CHARS = 253

_MAX_CACHED_VALUES = 8192
# Inline volumes that the scheduler checks for conflicts or counts against a node's attach limit.
_DISKS = tuple((f.name, f.encode_name) for f in msgspec.structs.fields(wire.Volume) if f.name != "name")
_NO_AFFINITY = wire.Affinity()
_encode = msgspec.msgpack.Encoder().encode
_decode_needs = lru_cache(_MAX_CACHED_VALUES)(msgspec.msgpack.Decoder(SchedulingConstraints).decode)


@lru_cache(_MAX_CACHED_VALUES)
def _amount(resource: str, quantity: str | int | float) -> int | None:
    try:
        return parse_quantity(resource, str(quantity))
    except ValueError:
        return None


def resources_of(quantities: wire.Quantities, unmodelled: set[str]) -> Resources:
    """Parses quantities. One that cannot be read is left out, and noted in `unmodelled`."""
    resources = {}
    for name, quantity in quantities.items():
        amount = _amount(name, quantity)
        if amount is None:
            unmodelled.add("quantity")
        else:
            resources[name] = amount
    return resources


def requirements_of(expressions: Iterable[wire.Expression]) -> Selector:
    return tuple([Requirement(e.key, e.operator, e.values) for e in expressions])


def selector_of(written: wire.LabelSelector | None) -> Selector | None:
    if written is None:
        return None
    return having(written.match_labels) + requirements_of(written.match_expressions)


def node_terms_of(written: wire.NodeSelector | None) -> tuple[Selector, ...] | None:
    if written is None:
        return None
    return tuple(filter(None, map(_node_term, written.node_selector_terms)))  # an empty term matches no node


def _node_term(term: wire.NodeTerm) -> Selector:
    fields = tuple(Requirement(NAME_FIELD, e.operator, e.values) for e in term.match_fields)
    return requirements_of(term.match_expressions) + fields


def needs_of(pod: wire.Pod, damaged: bool) -> SchedulingConstraints:
    """Reads a pod's scheduling constraints. Equal results share one object, since most pods are replicas."""
    spec, labels = pod.spec, pod.metadata.labels
    unmodelled = {UNREADABLE} if damaged else set()
    scheduler = "" if spec.scheduler_name in KUBE_SCHEDULERS else spec.scheduler_name[:MAX_SCHEDULER_CHARS]
    if scheduler:
        unmodelled.add(SCHEDULER_NAME)
    if spec.resource_claims:
        unmodelled.add("resourceClaims")
    if spec.scheduling_group is not None:
        unmodelled.add("schedulingGroup")
    if spec.scheduling_gates:
        unmodelled.add("schedulingGates")

    tolerations = []
    for written in spec.tolerations:
        operator = written.operator or "Equal"
        if operator != "Equal" and operator != "Exists":
            unmodelled.add("operator")
        tolerations.append(Toleration(written.key, operator, written.value, written.effect))

    node_affinity: tuple[Selector, ...] | None = None
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    soft_anti_affinity: tuple[PodTerm, ...] = ()
    soft_node_affinity: tuple[NodePreference, ...] = ()
    if spec.affinity != _NO_AFFINITY:
        node_affinity = node_terms_of(spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution)
        if any(r.op not in NODE_OPERATORS for term in node_affinity or () for r in term):
            unmodelled.add("operator")
        affinity = _pod_terms(spec.affinity.pod_affinity, labels, unmodelled)
        anti_affinity = _pod_terms(spec.affinity.pod_anti_affinity, labels, unmodelled)
        soft_anti_affinity = tuple(
            _pod_term(each.pod_affinity_term, labels, set(), each.weight)
            for each in spec.affinity.pod_anti_affinity.preferred_during_scheduling_ignored_during_execution
            if each.weight > 0
        )
        soft_node_affinity = _node_preferences(pod)

    spread, soft_spread = list[Spread](), list[Spread]()
    for each in spec.topology_spread_constraints:
        if each.when_unsatisfiable == "ScheduleAnyway":
            soft_spread.append(_spread(each, labels, set()))  # an odd preference must not keep a pod from moving
        else:
            spread.append(_spread(each, labels, unmodelled))
    needs = SchedulingConstraints(
        requests=_requests(spec, pod.status, unmodelled),
        tolerations=tuple(tolerations),
        node_selector=spec.node_selector,
        node_affinity=node_affinity,
        affinity=affinity,
        anti_affinity=anti_affinity,
        spread=tuple(spread),
        ports=_host_ports(spec),
        claims=_claims(pod, unmodelled),
        unmodelled=tuple(sorted(unmodelled)),
        ephemeral=tuple([f"{pod.metadata.name}-{volume.name}" for volume in spec.volumes if volume.ephemeral]),
        pinned=_pinned(pod.metadata),
        scheduler=scheduler,
        soft_spread=tuple(soft_spread),
        soft_anti_affinity=soft_anti_affinity,
        soft_node_affinity=soft_node_affinity,
    )
    return _decode_needs(_encode(needs))


def _pinned(meta: wire.ManagedMeta) -> bool:
    """Whether an owner wrote `nodeName`. The scheduler's binding leaves no entry in `managedFields`."""
    for entry in meta.managed_fields:
        # The first apply to an object that has no entries gives every field to this made-up manager.
        if entry.fields_v1.spec.node_name and entry.manager != "before-first-apply":
            return any(owner.controller for owner in meta.owner_references)
    return False


def _spread(written: wire.Spread, labels: Mapping[str, str], unmodelled: set[str]) -> Spread:
    return Spread(
        topology=written.topology_key,
        max_skew=written.max_skew,
        selector=_pod_selector(written.label_selector, unmodelled, labels, written.match_label_keys),
        min_domains=written.min_domains,
        honor_affinity=written.node_affinity_policy != "Ignore",
        honor_taints=written.node_taints_policy == "Honor",
    )


def _node_preferences(pod: wire.Pod) -> tuple[NodePreference, ...]:
    """Leaves out the one that steering added, so that replicas still share their needs."""
    written = pod.spec.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    found = (NodePreference(each.weight, _node_term(each.preference)) for each in written)
    steering = steering_to(pod.metadata.annotations.get(names.STEERED_TO, ""))
    return tuple(each for each in found if each.term and each.weight > 0 and each != steering)


def _pod_terms(written: wire.PodAffinity, labels: Mapping[str, str], unmodelled: set[str]) -> tuple[PodTerm, ...]:
    terms = written.required_during_scheduling_ignored_during_execution
    return tuple(_pod_term(term, labels, unmodelled) for term in terms)


def _pod_term(term: wire.PodTerm, labels: Mapping[str, str], unmodelled: set[str], weight: int = 0) -> PodTerm:
    return PodTerm(
        term.topology_key,
        _pod_selector(term.label_selector, unmodelled, labels, term.match_label_keys, term.mismatch_label_keys),
        term.namespaces,
        _pod_selector(term.namespace_selector, unmodelled, labels),
        weight,
    )


def _pod_selector(
    written: wire.LabelSelector | None,
    unmodelled: set[str],
    labels: Mapping[str, str],
    match: tuple[str, ...] = (),
    mismatch: tuple[str, ...] = (),
) -> Selector | None:
    selector = selector_of(written)
    if selector is None:
        return None
    if any(requirement.op not in LABEL_OPERATORS for requirement in selector):
        unmodelled.add("operator")
    # Newer API servers merge these keys when the pod is made, and that value stands if the label changes later.
    for key in match:
        if key in labels and not any(r.key == key and r.op == "In" and len(r.values) == 1 for r in selector):
            selector += (Requirement(key, "In", (labels[key],)),)
    for key in mismatch:
        if key in labels and (other := Requirement(key, "NotIn", (labels[key],))) not in selector:
            selector += (other,)
    return selector


def _add(total: Resources, more: Resources) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: Resources, floor: Resources) -> None:
    for name, amount in floor.items():
        if amount >= total.get(name, 0):
            total[name] = amount


def _container_requests(
    container: wire.Container, statuses: tuple[wire.ContainerStatus, ...], infeasible: bool, unmodelled: set[str]
) -> Resources:
    written = container.resources.limits | container.resources.requests
    requests = resources_of(written, unmodelled)
    for status in statuses:
        if status.name == container.name:
            if infeasible and (status.resources.requests or status.allocated_resources):
                written, requests = {}, {}  # the kubelet has refused what the spec asks for
            # While a resize is under way, the container holds the larger of the old and the new amount.
            for held in (status.resources.requests, status.allocated_resources):
                if held and held != written:
                    _raise_to(requests, resources_of(held, unmodelled))
    return requests


def _requests(spec: wire.PodSpec, status: wire.PodStatus, unmodelled: set[str]) -> Resources:
    total: Resources = {}
    infeasible = status.resize == "Infeasible" or any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible" for condition in status.conditions
    )
    for container in spec.containers:
        _add(total, _container_requests(container, status.container_statuses, infeasible, unmodelled))

    if spec.init_containers:
        sidecars: Resources = {}
        peak: Resources = {}
        for container in spec.init_containers:
            if container.restart_policy == "Always":
                _add(sidecars, _container_requests(container, status.init_container_statuses, infeasible, unmodelled))
            else:
                running = _container_requests(container, (), False, unmodelled)
                _add(running, sidecars)  # only those that started before it
                _raise_to(peak, running)
        _add(total, sidecars)
        _raise_to(total, peak)

    if spec.resources:
        # A pod-level limit stands in for the request only where no container asks for the resource.
        limits = {n: q for n, q in spec.resources.limits.items() if n not in total or n.startswith("hugepages-")}
        for name, amount in resources_of(limits | spec.resources.requests, unmodelled).items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = amount
        _raise_to(total, resources_of(status.allocated_resources, unmodelled))  # while the whole pod is being resized
    if spec.overhead:
        _add(total, resources_of(spec.overhead, unmodelled))
    for served in status.extended_resource_claim_status.request_mappings:  # by a DRA driver, so no node lists it
        total.pop(served.resource_name, None)
        unmodelled.add("resourceClaims")
    return {name: min(amount, 2**63 - 1) for name, amount in sorted(total.items()) if amount}


def _host_ports(spec: wire.PodSpec) -> tuple[HostPort, ...]:
    ports = []
    for container in (*[c for c in spec.init_containers if c.restart_policy == "Always"], *spec.containers):
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                ports.append(HostPort(number, port.protocol or "TCP", address))
    return tuple(ports)


def _claims(pod: wire.Pod, unmodelled: set[str]) -> tuple[str, ...]:
    claims = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            claims.append(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral:
            claims.append(f"{pod.metadata.name}-{volume.name}")
        elif volume != wire.Volume(name=volume.name):
            unmodelled.update(spelling for field, spelling in _DISKS if getattr(volume, field))
    return tuple(claims)
