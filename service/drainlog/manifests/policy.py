"""DisruptionPolicies and NodePools as facts. A bad one in a file raises; one in the cluster carries its error."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.manifests import wire, written
from drainlog.manifests.files import Document, iter_documents, visible_entries
from drainlog.manifests.nodepool import V1BETA1, as_v1, read_node_pool
from drainlog.manifests.reshape import reshape, shown, suggest
from drainlog.manifests.settings import PolicySpec, settings_of
from drainlog.manifests.values import BadField, label_value, parsed, selector_of
from drainlog.model import names
from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.policy import Mode, PoolTemplate, Settings
from drainlog.model.scheduling import Selector, having

F = TypeVar("F", bound=PolicyFact)

API_VERSIONS = {"DisruptionPolicy": "drainlog.dev/v1alpha1", "NodePool": "karpenter.sh/v1"}
MAX_ERROR_CHARS = 1024

_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?")
_OBSERVE_ONLY = Settings(mode=Mode.OBSERVE)


def cluster_policy(head: wire.Policy, flaws: tuple[str, ...]) -> PolicyFact:
    ready = next((c for c in head.status.conditions if c.type == "Ready"), None)
    fact = PolicyFact(
        uid=head.metadata.uid,
        name=head.metadata.name,
        generation=head.metadata.generation,
        reported_generation=head.status.observed_generation if ready else 0,
        reported_error=ready.message[:MAX_ERROR_CHARS] if ready and ready.status != "True" else "",
    )
    return _with_policy(fact, head.spec)


def cluster_node_pool(head: wire.Policy, flaws: tuple[str, ...]) -> NodePoolFact:
    fact = NodePoolFact(uid=head.metadata.uid, name=head.metadata.name, generation=head.metadata.generation)
    return _with_node_pool(fact, head, in_cluster=True)


def is_policy(document: Document) -> bool:
    """Whether it is a DisruptionPolicy or Karpenter's NodePool. No apiVersion counts too, so that its error shows."""
    group = str(document.body.get("apiVersion") or "karpenter.sh").partition("/")[0]
    return document.kind == "DisruptionPolicy" or (document.kind == "NodePool" and group == "karpenter.sh")


def policy_of(document: Document) -> PolicyFileFact:
    """Reads a document for which `is_policy` holds. Raises BadInput if the policy is invalid."""
    kind = document.kind
    head, head_flaws = reshape(document.body, wire.Policy)
    name = head.metadata.name
    flaws = reshape(document.body, written.Manifest)[1] + [f for f in head_flaws if f.path.startswith("metadata")]
    fact = PolicyFileFact(uid=f"file:{kind}/{name}", name=name)
    version = document.body.get("apiVersion")
    if (kind, version) == ("NodePool", V1BETA1):
        head, version = replace(head, spec=as_v1(head.spec)), API_VERSIONS[kind]
    if flaws:
        error = flaws[0].message
    elif version != API_VERSIONS[kind]:
        error = f"apiVersion is {shown(version) if version else 'missing'}. Write {API_VERSIONS[kind]}."
    elif not _NAME.fullmatch(name):
        error = f"metadata.name is {shown(name) if name else 'missing'}. Use lower-case letters, digits, '-' and '.'."
    else:
        fact = _with_node_pool(fact, head, in_cluster=False) if kind == "NodePool" else _with_policy(fact, head.spec)
        error = fact.error
    if error:
        raise BadInput(f"{document.source}: {kind}{f' {name}' if _NAME.fullmatch(name) else ''}: {error}")
    return fact


def policy_notices(document: Document) -> list[str]:
    """Says what `policy_of` converted or left out in a policy that it has read."""
    where = f"{document.source}: NodePool {document.body['metadata']['name']}"
    match document.body:
        case {"kind": "NodePool", "apiVersion": version} if version == V1BETA1:
            return [f"{where} is {V1BETA1}, and is read with the meanings of {API_VERSIONS['NodePool']}."]
        case {"kind": "NodePool", "spec": {"template": {"spec": dict(machine)}}}:
            left = [field for field in ("kubelet", "resources") if field in machine]
            return [f"{where}: passed over spec.template.spec.{field}, which v1 no longer has." for field in left]
    return []


def load_policies(paths: Iterable[str | Path]) -> tuple[list[PolicyFileFact], list[str]]:
    """The policies in these files and directories, and notices of what was passed over."""
    policies: dict[str, tuple[PolicyFileFact, Document]] = {}
    notices = []
    for path in paths:
        before = len(policies)
        others: Counter[str] = Counter()
        for document in iter_documents(path, subfolders=False):  # a draft in one must not come into force
            if not is_policy(document):
                others[_other_kind(document)] += 1
                continue
            fact = policy_of(document)
            if fact.uid in policies:
                first = policies[fact.uid][1].where
                raise BadInput(
                    f"{document.where}: {document.kind} {fact.name} is also at {first}. Rename or remove one."
                )
            policies[fact.uid] = fact, document
            notices += policy_notices(document)
        passed = ", ".join(f"{count} {kind}" for kind, count in sorted(others.items()))
        if len(policies) == before:
            raise BadInput(f"{path}: it holds no DisruptionPolicy or NodePool{f', only {passed}' if passed else ''}.")
        if passed:
            notices.append(f"{path}: passed over what is not a policy: {passed}.")
        if Path(path).is_dir() and (folders := [each.name for each in visible_entries(Path(path)) if each.is_dir()]):
            notices.append(f"{path}: passed over its subfolders: {', '.join(folders)}. Give each its own --policy.")
    return [fact for fact, _ in policies.values()], notices


def _other_kind(document: Document) -> str:
    """Names a kind that is not a policy. A misspelt one raises, or nodes would silently lose their policy."""
    kind, version = document.kind, document.body.get("apiVersion")
    if not kind:
        raise BadInput(f"{document.where}: this document has no kind. Add one, like kind: DisruptionPolicy.")
    if version in API_VERSIONS.values() and kind not in ("Scenario", "NodeClaim"):
        raise BadInput(f"{document.where}: {version} has no kind {shown(kind)}. {suggest(kind, API_VERSIONS)}")
    return shown(kind)[1:-1]


def _selector(spec: written.PolicyNodes) -> Selector:
    if spec.node_selector is not None:
        return selector_of("spec.nodeSelector", spec.node_selector)
    if not spec.node_pool:
        raise BadField("spec.nodeSelector is missing. Add it ({} selects every node), or name a nodePool.")
    return having({names.NODE_POOL: parsed("spec.nodePool", label_value, spec.node_pool)})


def _with_policy(fact: F, body: object) -> F:
    spec, flaws = reshape(body, PolicySpec, "spec")
    # A selector with a part left out would select more nodes than were meant.
    if not any(flaw.path.startswith("spec.nodeSelector") for flaw in flaws):
        with suppress(BadField):
            fact = replace(fact, selector=_selector(spec), node_pool=spec.node_pool or "")
    try:
        if flaws:
            raise BadField(flaws[0].message)
        _selector(spec)
        if spec.node_selector is not None and spec.node_pool is not None:
            raise BadField("spec has both nodeSelector and nodePool. Keep one.")
        settings, given = settings_of(spec)
    except BadField as error:
        return replace(fact, settings=_OBSERVE_ONLY, error=str(error)[:MAX_ERROR_CHARS])
    return replace(fact, settings=settings, given=given)


def _with_node_pool(fact: F, head: wire.Policy, in_cluster: bool) -> F:
    fact = replace(fact, selector=having({names.NODE_POOL: fact.name}))
    try:
        settings, template = read_node_pool(head.spec, head.metadata.annotations, in_cluster)
    except BadField as error:
        return replace(fact, settings=_OBSERVE_ONLY, template=PoolTemplate(), error=str(error)[:MAX_ERROR_CHARS])
    return replace(fact, settings=settings, template=template)
