"""From a Kubernetes object to its fact. An odd object never raises, since that would stop a watch."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from drainlog.manifests import builtin, policy, wire
from drainlog.manifests.reshape import reshape
from drainlog.manifests.signatures import managed, with_signatures
from drainlog.manifests.syntax import MAX_DEPTH
from drainlog.model.facts import Fact, Kind


class Resource(NamedTuple):
    """Where the API server keeps the objects of a kind."""

    kind: Kind
    group: str  # empty for the core group
    version: str
    plural: str
    namespaced: bool

    @property
    def path(self) -> str:
        """The URL path of the collection, across all namespaces."""
        return (
            f"/apis/{self.group}/{self.version}/{self.plural}" if self.group else f"/api/{self.version}/{self.plural}"
        )


KINDS: dict[tuple[str, str], Resource] = {
    (group, name): Resource(kind, group, version, plural, namespaced)
    for kind, group, version, name, plural, namespaced in (
        (Kind.NODE, "", "v1", "Node", "nodes", False),
        (Kind.POD, "", "v1", "Pod", "pods", True),
        (Kind.PDB, "policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets", True),
        (Kind.ATTACHMENT, "storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments", False),
        (Kind.PVC, "", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", True),
        (Kind.PV, "", "v1", "PersistentVolume", "persistentvolumes", False),
        (Kind.CSI_NODE, "storage.k8s.io", "v1", "CSINode", "csinodes", False),
        (Kind.NAMESPACE, "", "v1", "Namespace", "namespaces", False),
        (Kind.DAEMON_SET, "apps", "v1", "DaemonSet", "daemonsets", True),
        (Kind.DEPLOYMENT, "apps", "v1", "Deployment", "deployments", True),
        (Kind.STATEFUL_SET, "apps", "v1", "StatefulSet", "statefulsets", True),
        (Kind.REPLICA_SET, "apps", "v1", "ReplicaSet", "replicasets", True),
        (Kind.POLICY, "drainlog.dev", "v1alpha1", "DisruptionPolicy", "disruptionpolicies", False),
        (Kind.NODE_POOL, "karpenter.sh", "v1", "NodePool", "nodepools", False),
        (Kind.NODE_CLAIM, "karpenter.sh", "v1", "NodeClaim", "nodeclaims", False),
        (Kind.KUBE_EVENT, "", "v1", "Event", "events", True),
    )
}

_READERS: dict[Kind, tuple[type[wire.Object], Callable[[Any, builtin.Flaws], Fact | None]]] = {
    Kind.NODE: (wire.Node, builtin.node),
    Kind.POD: (wire.Pod, builtin.pod),
    Kind.PDB: (wire.Pdb, builtin.pdb),
    Kind.ATTACHMENT: (wire.Attachment, builtin.attachment),
    Kind.PVC: (wire.Pvc, builtin.pvc),
    Kind.PV: (wire.Pv, builtin.pv),
    Kind.CSI_NODE: (wire.CsiNode, builtin.csi_node),
    Kind.NAMESPACE: (wire.Object, builtin.namespace),
    Kind.DAEMON_SET: (wire.DaemonSet, builtin.daemon_set),
    Kind.DEPLOYMENT: (wire.Controller, builtin.deployment),
    Kind.STATEFUL_SET: (wire.Controller, builtin.stateful_set),
    Kind.REPLICA_SET: (wire.Controller, builtin.replica_set),
    Kind.POLICY: (wire.Policy, policy.cluster_policy),
    Kind.NODE_POOL: (wire.Policy, policy.cluster_node_pool),
    Kind.NODE_CLAIM: (wire.NodeClaim, builtin.node_claim),
    Kind.KUBE_EVENT: (wire.Event, builtin.notice),
}
_DECODERS = {kind: msgspec.json.Decoder(shape).decode for kind, (shape, _) in _READERS.items()}
_decode_managed = msgspec.json.Decoder(wire.Managed).decode
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_encode = msgspec.json.Encoder().encode
# Between them: a wrong shape, a null, bad UTF-8, half a surrogate pair, NUL and an integer past 64 bits.
_ODD = (msgspec.MsgspecError, ValueError, OverflowError, RecursionError)


def decode_fact(kind: Kind, raw: bytes | msgspec.Raw) -> Fact | None:
    """The fact of one object's JSON. None if it is not recorded, or is not an object with a name."""
    try:
        return _strict_fact(kind, _DECODERS[kind](raw), lambda: _decode_managed(raw).metadata)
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
        return _strict_fact(kind, msgspec.convert(obj, _READERS[kind][0]), lambda: managed(obj))
    return _lenient_fact(kind, obj)


def _strict_fact(kind: Kind, obj: wire.Object, metadata: Callable[[], wire.ManagedMeta]) -> Fact | None:
    fact = with_signatures(_READERS[kind][1](obj, ()), metadata) if obj.metadata.name else None
    # Searching the small fact is quicker than cleaning each string, and hardly any object needs it.
    if b"\\u0000" in _encode(fact):
        raise ValueError("NUL in a string")
    return fact


def _lenient_fact(kind: Kind, parsed: object) -> Fact | None:
    shape, read = _READERS[kind]
    obj, flaws = reshape(parsed, shape)
    fact = read(obj, tuple(flaw.path for flaw in flaws)) if obj.metadata.name else None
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
