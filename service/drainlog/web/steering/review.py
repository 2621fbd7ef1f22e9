"""Reads the API server's AdmissionReview of a new pod, and writes the answer."""

import msgspec

from drainlog.model import names
from drainlog.model.scheduling import steering_to

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class _Owner(msgspec.Struct):
    uid: str
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    annotations: dict[str, str] | None = None
    owner_references: list[_Owner] = []


class _NodeAffinity(msgspec.Struct):
    preferred: list[msgspec.Raw] | None = msgspec.field(default=None, name=_PREFERRED)


class _Affinity(msgspec.Struct, rename="camel"):
    node_affinity: _NodeAffinity | None = None


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    affinity: _Affinity | None = None


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


class Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str
    pod: _Pod = msgspec.field(name="object")
    dry_run: bool = False

    @property
    def owner(self) -> str:
        """The UID of the pod's controller. It is empty for a pod that cannot be steered, or has been."""
        metadata = self.pod.metadata
        if self.operation != "CREATE" or self.pod.spec.node_name or names.STEERED_TO in (metadata.annotations or ()):
            return ""
        return next((owner.uid for owner in metadata.owner_references if owner.controller), "")


class _Review(msgspec.Struct):
    request: Request


def read(body: bytes) -> Request:
    return msgspec.json.decode(body, type=_Review).request


def answer(request: Request, node: str) -> bytes:
    """Admits the pod, and steers it if a node is named."""
    response: dict[str, object] = {"uid": request.uid, "allowed": True}
    if node:
        additions = _annotation(request.pod, node), _preference(request.pod, node)
        patch = [{"op": "add", "path": path, "value": value} for path, value in additions]
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}  # bytes are written in base64
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _annotation(pod: _Pod, node: str) -> tuple[str, object]:
    if not pod.metadata.annotations:
        return "/metadata/annotations", {names.STEERED_TO: node}
    return f"/metadata/annotations/{names.STEERED_TO.replace('/', '~1')}", node


def _preference(pod: _Pod, node: str) -> tuple[str, object]:
    """Adds the term at the first level that the pod lacks, so that it replaces nothing."""
    preference = steering_to(node)
    fields = [{"key": each.key, "operator": each.op, "values": each.values} for each in preference.term]
    term = {"weight": preference.weight, "preference": {"matchFields": fields}}
    if (affinity := pod.spec.affinity) is None:
        return "/spec/affinity", {"nodeAffinity": {_PREFERRED: [term]}}
    if affinity.node_affinity is None:
        return "/spec/affinity/nodeAffinity", {_PREFERRED: [term]}
    if not affinity.node_affinity.preferred:
        return f"/spec/affinity/nodeAffinity/{_PREFERRED}", [term]
    return f"/spec/affinity/nodeAffinity/{_PREFERRED}/-", term
