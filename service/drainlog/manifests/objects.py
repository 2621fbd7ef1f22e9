"""From a Kubernetes object to its fact. An odd object never raises, since that would stop a watch."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from drainlog.manifests import builtin, wire
from drainlog.manifests.policy import cluster_node_pool, cluster_policy
from drainlog.manifests.reshape import reshape
from drainlog.manifests.signatures import managed, with_signatures
from drainlog.manifests.syntax import MAX_DEPTH
from drainlog.model.facts import Fact, Kind

_STORAGE = "storage.k8s.io"


class Resource(NamedTuple):
    """Where the API server keeps the objects of a kind, and how they are read."""

    kind: Kind
    group: str  # empty for the core group
    version: str
    name: str
    namespaced: bool
    shape: type[wire.Object]
    read: Callable[[Any, builtin.Flaws], Fact | None]

    @property
    def plural(self) -> str:
        return re.sub("y$", "ie", self.name.lower()) + "s"


RESOURCES = {
    resource.kind: resource
    for resource in (
        Resource(Kind.NODE, "", "v1", "Node", False, wire.Node, builtin.node),
        Resource(Kind.POD, "", "v1", "Pod", True, wire.Pod, builtin.pod),
        Resource(Kind.PDB, "policy", "v1", "PodDisruptionBudget", True, wire.Pdb, builtin.pdb),
        Resource(Kind.ATTACHMENT, _STORAGE, "v1", "VolumeAttachment", False, wire.Attachment, builtin.attachment),
        Resource(Kind.PVC, "", "v1", "PersistentVolumeClaim", True, wire.Pvc, builtin.pvc),
        Resource(Kind.PV, "", "v1", "PersistentVolume", False, wire.Pv, builtin.pv),
        Resource(Kind.CSI_NODE, _STORAGE, "v1", "CSINode", False, wire.CsiNode, builtin.csi_node),
        Resource(Kind.NAMESPACE, "", "v1", "Namespace", False, wire.Object, builtin.namespace),
        Resource(Kind.DAEMON_SET, "apps", "v1", "DaemonSet", True, wire.Controller, builtin.daemon_set),
        Resource(Kind.DEPLOYMENT, "apps", "v1", "Deployment", True, wire.Controller, builtin.deployment),
        Resource(Kind.STATEFUL_SET, "apps", "v1", "StatefulSet", True, wire.Controller, builtin.stateful_set),
        Resource(Kind.REPLICA_SET, "apps", "v1", "ReplicaSet", True, wire.Controller, builtin.replica_set),
        Resource(Kind.POLICY, "drainlog.dev", "v1alpha1", "DisruptionPolicy", False, wire.Policy, cluster_policy),
        Resource(Kind.NODE_POOL, "karpenter.sh", "v1", "NodePool", False, wire.Policy, cluster_node_pool),
        Resource(Kind.NODE_CLAIM, "karpenter.sh", "v1", "NodeClaim", False, wire.NodeClaim, builtin.node_claim),
        Resource(Kind.KUBE_EVENT, "", "v1", "Event", True, wire.Event, builtin.notice),
    )
}
KINDS = {(resource.group, resource.name): resource for resource in RESOURCES.values()}

_DECODERS = {kind: msgspec.json.Decoder(resource.shape).decode for kind, resource in RESOURCES.items()}
_decode_managed = msgspec.json.Decoder(wire.Managed).decode
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_encode = msgspec.json.Encoder().encode
# Between them: a wrong shape, a null, bad UTF-8, half a surrogate pair, NUL and an integer past 64 bits.
_ODD = (msgspec.MsgspecError, ValueError, OverflowError, RecursionError)


def decode_fact(kind: Kind, raw: bytes | msgspec.Raw) -> Fact | None:
    """The fact of one object's JSON. None if it is not recorded, or is not an object with a name."""
    try:
        return strict_fact(kind, _DECODERS[kind](raw), lambda: _decode_managed(raw).metadata)
    except _ODD:
        pass
    text = bytes(raw).decode(errors="replace")
    try:
        parsed = json.loads(_shallow(text), strict=False, parse_int=_bounded_int)
    except ValueError:
        return None
    return _lenient_fact(kind, parsed)


def fact_of(kind: Kind, obj: Mapping[str, Any]) -> Fact | None:
    """The fact of an object that is already parsed, or None as for `decode_fact`."""
    with suppress(*_ODD):
        return strict_fact(kind, msgspec.convert(obj, RESOURCES[kind].shape), lambda: managed(obj))
    return _lenient_fact(kind, obj)


def strict_fact(kind: Kind, obj: wire.Object, metadata: Callable[[], wire.ManagedMeta]) -> Fact | None:
    """The fact of an object that was decoded with no flaw. It raises if only `decode_fact` can read it."""
    fact = with_signatures(RESOURCES[kind].read(obj, ()), metadata) if obj.metadata.name else None
    # Searching the small fact is quicker than cleaning each string, and hardly any object needs it.
    if b"\\u0000" in _encode(fact):
        raise ValueError("NUL in a string")
    return fact


def _lenient_fact(kind: Kind, parsed: object) -> Fact | None:
    obj, flaws = reshape(parsed, RESOURCES[kind].shape)
    fact = RESOURCES[kind].read(obj, tuple(flaw.path for flaw in flaws)) if obj.metadata.name else None
    return with_signatures(fact, lambda: managed(parsed))


def _shallow(text: str) -> str:
    """Empties the lists and objects that lie deeper than any field that is read.

    The API server allows 10,000 levels. On Python 3.11, `json` and msgspec both raise RecursionError at 1,100 nested
    lists, even in a field that is skipped, and the whole object would be lost.
    """
    kept = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == MAX_DEPTH:
                kept.append(text[start : token.end()])
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == MAX_DEPTH:
                start = token.start()
            depth -= 1
    return "".join(kept) + text[start:]


def _bounded_int(digits: str) -> int | str:
    """Parses an integer, but keeps a long one as text: Python refuses thousands of digits, losing the object."""
    return int(digits) if len(digits) < 20 else digits
