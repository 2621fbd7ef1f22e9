"""Where each kind lives in the API, and the RBAC rule that reaches it."""

from typing import NamedTuple
from urllib.parse import quote

from drainlog.errors import BadInput
from drainlog.manifests.objects import RESOURCES
from drainlog.model.facts import Kind


class Target(NamedTuple):
    """A collection, an object or a subresource; with no `resource`, a path such as /version."""

    path: str
    group: str = ""
    resource: str = ""
    accept: str = "application/json"

    def rule(self, verbs: str) -> str:
        what = f'apiGroups: ["{self.group}"], resources: [{self.resource}]'
        return f"{{{what if self.resource else f'nonResourceURLs: [{self.path}]'}, verbs: [{verbs}]}}"


def discovery(group: str, version: str) -> Target:
    return Target(f"/apis/{group}/{version}" if group else f"/api/{version}")


def located(
    group: str, plural: str, namespace: str | None = None, name: str | None = None, version: str = "v1"
) -> Target:
    """An object of any kind, or with no name their collection."""
    scope = "" if namespace is None else f"/namespaces/{_segment(namespace)}"
    tail = "" if name is None else f"/{_segment(name)}"
    return Target(f"{discovery(group, version).path}{scope}/{plural}{tail}", group, plural)


def collection(kind: Kind) -> Target:
    """The objects of a kind that drainlog watches, in all namespaces."""
    resource = RESOURCES[kind]
    return located(resource.group, resource.plural, version=resource.version)


def member(kind: Kind, name: str, *, namespace: str = "", subresource: str = "") -> Target:
    resource, tail = RESOURCES[kind], f"/{subresource}" if subresource else ""
    whole = located(resource.group, resource.plural, namespace or None, name, resource.version)
    return Target(whole.path + tail, whole.group, whole.resource + tail)


def _segment(name: str) -> str:
    # Quoting is not enough for these: the server unquotes a path before it splits it.
    if name in ("", ".", "..") or "/" in name or "%" in name or not name.isprintable():
        raise BadInput(f"{name!r} cannot be the name of a Kubernetes object. Give the bare name.")
    return quote(name, safe="")
