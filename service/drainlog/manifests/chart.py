"""Manifests as they will run once they are applied, and what they say that no fact records."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from drainlog.errors import BadInput
from drainlog.manifests import wire
from drainlog.manifests.files import Document
from drainlog.manifests.objects import KINDS
from drainlog.manifests.policy import is_policy
from drainlog.manifests.reshape import reshape

LINT_IGNORE = "drainlog.dev/lint-ignore"

_HOOKS = ("helm.sh/hook", "argocd.argoproj.io/hook")
_CLUSTER_WIDE = {kind for (_, kind), resource in KINDS.items() if not resource.namespaced}
_WORKLOADS = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    *(("batch", kind) for kind in ("Job", "CronJob")),
    ("argoproj.io", "Rollout"),
}
_SCALERS = {("autoscaling", "HorizontalPodAutoscaler"): "minReplicas", ("keda.sh", "ScaledObject"): "minReplicaCount"}
_ASKS_FOR_PODS = re.compile("replicas|replicaCount|instances|numberOfInstances|nodeSets|image")


class _JobTemplate(wire.Wire, frozen=True):
    spec: dict[str, Any] = {}


class _Spec(wire.Wire, frozen=True):
    """Of a workload or an autoscaler."""

    template: wire.Object = wire.Object()
    job_template: _JobTemplate = _JobTemplate()
    backoff_limit: int | None = None
    scale_target_ref: wire.Reference = wire.Reference()
    min_replicas: int = 1
    min_replica_count: int = 1


class _Object(wire.Object, frozen=True):
    spec: _Spec = _Spec()


@dataclass
class Chart:
    """What `read` has found in the files. Objects are named as lint's subjects are, like `pdb/default/web`."""

    namespace: str = ""  # of the manifests that name none
    has_nodes: bool = False
    has_dump: bool = False
    manifests: set[str] = field(default_factory=set)
    only_policies: bool = True  # among the manifests
    ignores: dict[str, list[str]] = field(default_factory=dict)  # the codes that each object passes over
    templates: dict[str, list[dict[str, str]]] = field(default_factory=dict)  # their labels, by namespace
    operated: dict[str, set[str]] = field(default_factory=dict)  # by namespace: resources whose pods cannot be seen
    without_retry: set[str] = field(default_factory=set)  # Jobs
    scalers: dict[str, tuple[int, str]] = field(default_factory=dict)  # by workload: its least size, and what sets it

    def read(self, documents: Iterable[Document], notify: Callable[[str], None]) -> Iterator[Document]:
        """Passes on a dump as it comes, and then the manifests, each with its namespace and its smallest size."""
        written = []
        for document in documents:
            self.has_nodes |= _group_kind(document) == ("", "Node")
            if document.dumped:
                self.has_dump = True
                yield from self._note(document)
            elif document.body.keys() != {"Pulled", "Digest"}:  # Helm prints that before a chart from a registry
                written.append(document)
        if not (written or self.has_dump):
            raise BadInput("the files hold no objects. Give manifests or a dump; if a command made them, check it.")
        lasting = [each for each in written if not _is_hook(each)]
        if hooks := len(written) - len(lasting):
            notify(f"passed over hooks and tests, which run only during a release: {hooks}.")
        namespace = self.namespace or _release_namespace(lasting, notify)
        noted = [kept for each in lasting for kept in self._note(_as_job(_within(namespace, each)))]
        for document in noted:
            self.manifests.add(subject := _subject(document))
            self.only_policies &= is_policy(document)
            # An autoscaler leaves alone a workload that is switched off.
            if subject in self.scalers and _part(document.body, "spec").get("replicas") != 0:
                document = _with(document, "spec", replicas=self.scalers[subject][0])
            yield document
        for target in () if self.has_dump else sorted(self.scalers.keys() - self.manifests):
            notify(f"passed over the {self.scalers[target][1]}: it is for {target}, which is not in the files.")

    def _note(self, document: Document) -> Iterator[Document]:
        """Records what lint needs of an object, and yields it unless that is all there is to it."""
        metadata, kind = _part(document.body, "metadata"), _group_kind(document)
        namespace, ignored = (
            str(metadata.get("namespace") or "default"),
            _part(metadata, "annotations").get(LINT_IGNORE),
        )
        if kind in _SCALERS:
            spec = _spec(document)
            target = f"{(spec.scale_target_ref.kind or 'Deployment').lower()}/{namespace}/{spec.scale_target_ref.name}"
            source = f"{_SCALERS[kind]} of {document.kind} {namespace}/{metadata.get('name')}"
            self.scalers[target] = max(1, spec.min_replicas, spec.min_replica_count), source
            return
        if kind in _WORKLOADS:
            spec = _spec(document)
            self.templates.setdefault(namespace, []).append(spec.template.metadata.labels)
            ignored = f"{ignored or ''} {spec.template.metadata.annotations.get(LINT_IGNORE, '')}".strip()
            (self.without_retry.add if spec.backoff_limit == 0 else self.without_retry.discard)(_subject(document))
        elif kind not in KINDS and kind[1] != "CustomResourceDefinition" and _asks_for_pods(document.body.get("spec")):
            self.operated.setdefault(namespace, set()).add(f"{document.kind} {metadata.get('name')}")
        if ignored or not document.dumped:  # a manifest also takes away what its dumped namesake passes over
            self.ignores[_subject(document)] = str(ignored or "").replace(",", " ").split()
        yield document


def _part(body: dict[str, Any], name: str) -> dict[str, Any]:
    """A misshapen part reads as empty here. Whoever reads the object in full names the flaw."""
    return part if isinstance(part := body.get(name), dict) else {}


def _with(document: Document, part: str, **fields: object) -> Document:
    if not isinstance(document.body.get(part), dict):
        return document
    return document._replace(body=document.body | {part: document.body[part] | fields})


def _spec(document: Document) -> _Spec:
    read, flaws = reshape(document.body, _Object)
    if flaws:
        raise BadInput(f"{document.where}: {document.kind} {read.metadata.name}: {flaws[0].message}")
    return read.spec


def _group_kind(document: Document) -> tuple[str, str]:
    return str(document.body.get("apiVersion")).rpartition("/")[0], document.kind


def _subject(document: Document) -> str:
    metadata, kind = _part(document.body, "metadata"), document.kind.replace("PodDisruptionBudget", "pdb").lower()
    namespace = "" if document.kind in _CLUSTER_WIDE else f"{metadata.get('namespace') or 'default'}/"
    return f"{kind}/{namespace}{metadata.get('name')}"


def _is_hook(document: Document) -> bool:
    annotations = _part(_part(document.body, "metadata"), "annotations")
    return document.kind in ("Job", "Pod") and any(key in annotations for key in _HOOKS)


def _release_namespace(documents: list[Document], notify: Callable[[str], None]) -> str:
    """Helm fills in the namespace only when it installs, so many charts name it on just some of their objects."""
    placed = [(each.kind, _part(each.body, "metadata").get("namespace")) for each in documents]
    named = Counter(str(namespace) for _, namespace in placed if namespace)
    if not named or any(kind == "Node" for kind, _ in placed):  # nodes are in no chart
        return "default"
    [(commonest, _)] = named.most_common(1)
    matter = {"PodDisruptionBudget", *(kind for _, kind in _WORKLOADS)}
    if commonest != "default" and any(kind in matter and not namespace for kind, namespace in placed):
        notify(f"took objects with no namespace to be in {commonest}, like most others. --namespace sets it.")
    return commonest


def _within(namespace: str, document: Document) -> Document:
    if document.kind in _CLUSTER_WIDE or _part(document.body, "metadata").get("namespace"):
        return document
    return _with(document, "metadata", namespace=namespace)


def _as_job(document: Document) -> Document:
    """Turns a CronJob into one of its Jobs. A `*` stands for the part of a name that Kubernetes will make up."""
    metadata = _part(document.body, "metadata")
    if _group_kind(document) == ("batch", "CronJob") and "name" in metadata:
        job = document.body | {"kind": "Job", "spec": _spec(document).job_template.spec}
        return _with(document._replace(body=job), "metadata", name=f"{metadata['name']}-*")
    if "generateName" in metadata and not metadata.get("name"):
        return _with(document, "metadata", name=f"{metadata['generateName']}*")
    return document


def _asks_for_pods(spec: object) -> bool:
    if isinstance(spec, dict):
        return any(_ASKS_FOR_PODS.fullmatch(key) or _asks_for_pods(value) for key, value in spec.items())
    return isinstance(spec, list) and any(map(_asks_for_pods, spec))
