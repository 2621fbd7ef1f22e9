"""Builds the NodeClaim by which an offering joins a NodePool, so that Karpenter counts it and finds no drift."""

import msgspec

from drainlog.manifests import wire
from drainlog.model import names
from drainlog.model.actions import Launch
from drainlog.model.decisions import Mark
from drainlog.model.marks import ANNOTATIONS
from drainlog.model.policy import Offering
from drainlog.model.scheduling import Requirement, Selector
from drainlog.model.units import parse_quantity
from drainlog.scheduling.shapes import CHOSEN_AT_LAUNCH

API_VERSION = "karpenter.sh/v1"
# They hash Go structures, so they can only be copied.
HASH_ANNOTATIONS = ("karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version")
_PINNED = (names.INSTANCE_TYPE, names.CAPACITY_TYPE, names.ZONE)
# Karpenter's well-known labels and their aliases, with those that its AWS and Azure providers add.
_WELL_KNOWN = frozenset(
    {
        *_PINNED,
        *CHOSEN_AT_LAUNCH,
        names.HOSTNAME,
        "kubernetes.io/os",
        "node.kubernetes.io/windows-build",
        *(f"beta.kubernetes.io/{name}" for name in ("arch", "os", "instance-type")),
        "nvidia.com/gpu.present",
        *(
            f"kubernetes.azure.com/{name}"
            for name in ("sku-cpu", "sku-memory", "cluster", "mode", "scalesetpriority", "priority", "os-sku")
        ),
        "kubernetes.azure.com/fips_enabled",
    }
)
_PROVIDERS_DOMAINS = ("karpenter.sh", "k8s.aws", "topology.ebs.csi.aws.com", "topology.disk.csi.azure.com")


class Unfit(Exception):
    """The pool cannot take this machine now."""


class _Template(msgspec.Struct):
    spec: dict[str, object]  # passed on whole, with the fields of later releases
    metadata: wire.Meta = wire.Meta()


class _PoolSpec(msgspec.Struct):
    template: _Template
    limits: dict[str, str | int] = {}
    replicas: int | None = None


class _PoolStatus(msgspec.Struct):
    resources: dict[str, str | int] = {}


class Pool(msgspec.Struct):
    metadata: wire.Meta
    spec: _PoolSpec
    status: _PoolStatus = msgspec.field(default_factory=_PoolStatus)


class _ClassRef(msgspec.Struct):
    group: str


class _MachineSpec(msgspec.Struct, rename="camel"):
    node_class_ref: _ClassRef
    requirements: list[wire.Expression] = []  # without `minValues`, which asks for a choice of types where there is one


def claim_for(pool: Pool, action: Launch) -> dict[str, object]:
    """Builds the NodeClaim for a launch from the pool's template. Raises `Unfit` if the pool cannot take it."""
    key, offering, template = action.replacement.key, action.replacement.offering, pool.spec.template
    _check_pool(pool, offering)
    machine = msgspec.convert(template.spec, _MachineSpec)
    node_class = machine.node_class_ref
    # Karpenter adds the node class's label itself, in the releases that know it.
    labels = template.metadata.labels | {names.NODE_POOL: pool.metadata.name}
    allowed = tuple(Requirement(e.key, e.operator, e.values) for e in machine.requirements)
    pinned = {name: value for name in _PINNED if (value := labels.get(name) or offering.labels.get(name))}
    for name in dict.fromkeys(r.key for r in allowed):
        if name not in labels and _is_custom(name, node_class) and (value := _value_for(name, allowed, offering)):
            labels[name] = value
    chosen = labels | pinned
    for requirement in allowed:
        if requirement.key in chosen and not requirement.accepts(chosen[requirement.key]):
            raise Unfit(f"its requirements do not allow {requirement.key}={chosen[requirement.key]}")
    requirements = [wire.Expression(r.key, r.op, r.values) for r in allowed if r.key not in chosen]
    requirements += [wire.Expression(name, "In", (value,)) for name, value in sorted(chosen.items())]
    requests = _requests(action, has_type=names.INSTANCE_TYPE in pinned)

    annotations = template.metadata.annotations | {name: pool.metadata.annotations[name] for name in HASH_ANNOTATIONS}
    if names.DO_NOT_DISRUPT not in annotations:  # or Karpenter removes it as empty before its pods have come
        annotations |= ANNOTATIONS[Mark.SHIELD]
    owner = {"apiVersion": API_VERSION, "kind": "NodePool", "name": pool.metadata.name, "uid": pool.metadata.uid}
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeClaim",
        "metadata": {
            "name": key,
            "labels": labels | {names.LAUNCH: key},
            "annotations": annotations,
            # No blockOwnerDeletion: under OwnerReferencesPermissionEnforcement, that takes a right to the NodePool.
            "ownerReferences": [owner],
        },
        "spec": template.spec
        | {"requirements": msgspec.to_builtins(requirements), "resources": {"requests": requests}},
    }


def _check_pool(pool: Pool, offering: Offering) -> None:
    if pool.metadata.deletion_timestamp:
        raise Unfit("it is being deleted")
    if pool.spec.replicas is not None:
        raise Unfit("it has a fixed number of replicas, so Karpenter would remove one more at once")
    if any(name not in pool.metadata.annotations for name in HASH_ANNOTATIONS):
        raise Unfit(f"it has no {HASH_ANNOTATIONS[0]} yet. Is Karpenter running?")
    # Karpenter checks limits only for claims of its own making.
    for resource, limit in sorted(pool.spec.limits.items()):
        used = pool.status.resources.get(resource, 0)
        wanted = 1 if resource == "nodes" else offering.allocatable.get(resource, 0)
        if wanted and parse_quantity(resource, str(used)) + wanted > parse_quantity(resource, str(limit)):
            raise Unfit(f"it uses {used} of its limit of {limit} {resource}")


def _is_custom(label: str, node_class: _ClassRef) -> bool:
    """Whether the claim must bring the label. The others describe the machine, and are the cloud provider's to set."""
    domain = "." + label.rpartition("/")[0]
    reserved = any(domain.endswith(f".{theirs}") for theirs in (*_PROVIDERS_DOMAINS, node_class.group))
    return not reserved and label not in _WELL_KNOWN


def _value_for(label: str, allowed: Selector, offering: Offering) -> str | None:
    """Picks a value that the requirements allow: the offering's, else none at all, else the first that fits."""
    own = [r for r in allowed if r.key == label]
    named = [value for r in own for value in r.values]
    beside = [str(int(value) + step) for value in named if value.isdecimal() for step in (1, -1)]
    for value in (offering.labels.get(label), None, *named, *beside, "true"):
        if all(r.accepts(value) for r in own):
            return value
    raise Unfit(f"no value of {label} meets its requirements")


def _requests(action: Launch, has_type: bool) -> dict[str, str]:
    """Writes a claim's requests, as few as will do.

    Karpenter refuses a type that by its own estimate has less than is requested, even the one that the pods run on
    now. It knows nothing of time-slicing, say, or of a pod limit that a boot script has raised. One of each device is
    enough for it to attach the device and wait for it.
    """
    requests = dict.fromkeys(action.known_devices, "1")
    if not has_type:  # Karpenter chooses one by them
        requests |= {"cpu": f"{action.requests.get('cpu', 0)}m", "pods": str(action.requests.get("pods", 0))}
    return requests
