"""Which owner of a pod to believe, since whoever makes a pod can name any.

Kubernetes deletes a pod whose owners do not exist, and its controllers let go of one that they do not select. That
leaves owners that make no pods, and references that the garbage collector cannot follow: one is enough to stop it.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from drainlog.manifests.wire import Reference
from drainlog.model.facts import Owner

MIRROR = "kubernetes.io/config.mirror"  # a kubelet deletes a pod with this annotation, unless it is one of its own

_MAKE_PODS = {
    *(("apps/v1", kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "Deployment")),
    *(("v1", kind) for kind in ("ReplicationController", "Service")),  # a Service stands for a vcluster
    ("batch/v1", "Job"),
}
_PATH_SEGMENT = re.compile(r"(?!\.\.?$)[^/%]{1,253}")


class Ownership(NamedTuple):
    """These are fields of `PodFact`."""

    owner: Owner | None = None
    disowned: Owner | None = None
    unproven: tuple[tuple[str, str], ...] = ()


@lru_cache(16384)
def ownership(references: tuple[Reference, ...], mirrored: bool) -> Ownership:
    """Judges what it can without the cluster. Only a file can leave out `apiVersion`, and it is taken at its word."""
    named = [each for each in references if each.kind in ("Node", "DaemonSet")]
    named += [each for each in references if each.controller]
    written = [each for each in references if each.api_version]
    believed = [each for each in named if _may_make_pods(each, mirrored)]
    if not (believed and all(_PATH_SEGMENT.fullmatch(each.name) for each in written)):
        return Ownership(disowned=_owner(named[0]) if named else None)
    unproven = {(each.api_version, each.kind) for each in written} - _MAKE_PODS - {("v1", "Node")}
    return Ownership(_owner(believed[0]), unproven=tuple(sorted(unproven)))


def _may_make_pods(reference: Reference, mirrored: bool) -> bool:
    kind = reference.api_version, reference.kind
    custom = "." in reference.api_version.rpartition("/")[0]  # as the group of every CRD is
    return custom or not reference.api_version or kind in _MAKE_PODS or (kind == ("v1", "Node") and mirrored)


def _owner(reference: Reference) -> Owner:
    return Owner(reference.kind, reference.name, reference.uid)
