"""Where each kind lives in the API, and the RBAC rule that reaches it."""

from typing import NamedTuple
from urllib.parse import quote

from drainlog.errors import BadInput
from drainlog.manifests.objects import KINDS
from drainlog.model.facts import Kind


class Target(NamedTuple):
    """A collection, an object or a subresource; with no `resource`, a path such as /version."""

    path: str
    group: str = ""
    resource: str = ""

    def rule(self, verbs: str) -> str:
        what = f'apiGroups: ["{self.group}"], resources: [{self.resource}]'
        return f"{{{what if self.resource else f'nonResourceURLs: [{self.path}]'}, verbs: [{verbs}]}}"


_COLLECTIONS = {entry.kind: Target(entry.path, entry.group, entry.plural) for entry in KINDS.values()}


def collection(kind: Kind) -> Target:
    return _COLLECTIONS[kind]


def discovery(kind: Kind) -> Target:
    return Target(collection(kind).path.rpartition("/")[0])


def member(kind: Kind, name: str, *, namespace: str = "", subresource: str = "") -> Target:
    _, group, plural = collection(kind)
    scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
    tail = f"/{subresource}" if subresource else ""
    return Target(f"{discovery(kind).path}{scope}/{plural}/{_segment(name)}{tail}", group, plural + tail)


def namespaced(group: str, plural: str, namespace: str, name: str = "", version: str = "v1") -> Target:
    """A collection or an object of a kind that drainlog does not watch."""
    base = f"/apis/{group}/{version}" if group else f"/api/{version}"
    tail = f"/{_segment(name)}" if name else ""
    return Target(f"{base}/namespaces/{_segment(namespace)}/{plural}{tail}", group, plural)


def cluster_wide(group: str, plural: str, name: str) -> Target:
    """An object that has no namespace, of a kind that drainlog does not watch."""
    return Target(f"/apis/{group}/v1/{plural}/{_segment(name)}", group, plural)


def _segment(name: str) -> str:
    # Quoting is not enough for these: the server unquotes a path before it splits it.
    if name in ("", ".", "..") or "/" in name or "%" in name or not name.isprintable():
        raise BadInput(f"{name!r} cannot be the name of a Kubernetes object. Give the bare name.")
    return quote(name, safe="")
