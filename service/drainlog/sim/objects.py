"""Applies, patches and deletes a scenario's objects. Manifests go no further into the simulator than this."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from sys import intern
from typing import NamedTuple
from unicodedata import normalize

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.manifests import wire
from drainlog.manifests.crd import EMPTIED_SELECTOR
from drainlog.manifests.files import Document
from drainlog.manifests.objects import KINDS, fact_of
from drainlog.manifests.policy import API_VERSIONS, is_policy, policy_notices, policy_of
from drainlog.manifests.reshape import shown, suggest
from drainlog.manifests.values import BadField, parsed
from drainlog.model import names
from drainlog.model.facts import Fact, NodeClaimFact, NodeFact, PdbFact, PodFact, PvFact, find_condition
from drainlog.model.units import Instant
from drainlog.sim import workloads
from drainlog.sim.cluster import Traits
from drainlog.sim.patching import manifest_of, merged
from drainlog.sim.pdbs import share_of
from drainlog.sim.reading import (
    Body,
    read_claim,
    read_node,
    read_pod,
    read_pod_limit,
    read_selector,
    read_workload,
    read_workload_reference,
    shaped,
)
from drainlog.sim.scenario import API_VERSION, Deletion, Patch, Target
from drainlog.sim.world import World

_RESOURCES = {kind: resource for (_, kind), resource in KINDS.items()}
_UNWATCHED = {"Service": "", "ResourceQuota": ""}  # their groups; these bear only on a surge
_GROUPS = (
    _UNWATCHED
    | dict.fromkeys(workloads.KINDS, "apps")
    | {"Job": "batch", "Rollout": "argoproj.io"}
    | {kind: group for group, kind in KINDS}
)
_SPELLINGS = {kind.lower(): kind for kind in _GROUPS}
# Each after what it refers to.
_LOAD_ORDER = {"Rollout": 1, "ReplicaSet": 2, "NodeClaim": 2, "Pod": 3, "PodDisruptionBudget": 4}
_LIVE: dict[str, type[NodeFact | PodFact | NodeClaimFact]] = {
    "Node": NodeFact,
    "Pod": PodFact,
    "NodeClaim": NodeClaimFact,
}
_INITIALIZED = {names.INITIALIZED: "true"}


class _Key(NamedTuple):
    kind: str
    namespace: str  # empty for a kind that has none
    name: str

    @classmethod
    def of(cls, kind: str, namespace: str, name: str) -> "_Key":
        namespaced = kind in workloads.KINDS or kind in _UNWATCHED or _RESOURCES[kind].namespaced
        return cls(kind, namespace if namespaced else "", name)

    @property
    def subject(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {shown(self.subject)[1:-1]}"


class Objects:
    def __init__(self, world: World) -> None:
        self._world = world
        self._cluster = world.cluster
        self.passed_over: Counter[str] = Counter()  # by kind
        self.notices: list[str] = []
        # Nodes, pods and NodeClaims change during the run, so their manifests are made from their facts instead.
        self._written: dict[_Key, tuple[str, Body]] = {}  # with the UID
        self._facts: dict[_Key, Fact] = {}
        self._loaded: dict[_Key, str] = {}  # with where each is written
        self._dumped: set[_Key] = set()  # those that came from an API server
        self._later: list[tuple[int, Callable[[], None]]] = []  # by _LOAD_ORDER
        self._rolled_out: set[str] = set()  # workloads

    def load(self, documents: Iterable[Document]) -> None:
        """Creates the objects that the cluster has at the start."""
        self.read(documents)
        self.finish_loading()

    def read(self, documents: Iterable[Document]) -> None:
        """Creates the objects that refer to no others. It keeps no pod's manifest, since they are many."""
        seen, later = self._loaded, self._later
        for document in documents:
            if (key := self._key_of(document)) is None:
                continue
            dumped = document.dumped
            if key in seen and (key.kind in _LIVE or dumped == (key in self._dumped)):
                raise BadInput(f"{document.where}: {key} is also at {seen[key]}. Rename or remove one.")
            if key in seen and dumped:  # a manifest replaces the dumped object, whichever comes first
                continue
            (self._dumped.add if dumped else self._dumped.discard)(key)
            seen[key] = where = intern(document.where)
            if key.kind == "Pod":
                try:
                    pod, traits = read_pod(document.body, _written_uid(document.body), self._world.start, None)
                except BadField as error:
                    raise BadInput(f"{where}: {key}: {error}") from None
                later.append((_LOAD_ORDER["Pod"], partial(self._load_pod, where, key, pod, traits)))
            elif key.kind in _LOAD_ORDER:
                later.append((_LOAD_ORDER[key.kind], partial(self._write, key, document, self._world.start)))
            else:
                self._write(key, document, self._world.start)

    def finish_loading(self, rolled_out: bool = False) -> None:
        """With `rolled_out`, it leaves out the dumped pods of a workload that a manifest replaces."""
        written = (key for key in self._loaded if key.kind in workloads.KINDS and key not in self._dumped)
        self._rolled_out = {workloads.workload_key(*key) for key in written if rolled_out}
        later, self._later = self._later, []
        for _, write in sorted(later, key=itemgetter(0)):
            write()
        self._world.owners.show_implied()
        for key in [key for key in self._written if key not in self._dumped]:
            self._provision(key)

    def _load_pod(self, where: str, key: _Key, pod: PodFact, traits: Traits) -> None:
        if self._rolled_out and key in self._dumped and (pod.argo_rollout or pod.workload) in self._rolled_out:
            self._dumped.remove(key)  # a StatefulSet's next pod has the same name
            return
        if not pod.uid or pod.uid in self._cluster.of(PodFact):
            with _blaming(f"{where}: {key}"):
                pod = replace(pod, uid=self._uid(key, pod.uid))
        self._cluster.put(pod, traits)
        self._world.owners.adopt(pod, show=False)

    def has_dumped(self, *kinds: str) -> bool:
        return any(key.kind in kinds for key in self._dumped)

    @property
    def has_manifests(self) -> bool:
        """Whether anything but a policy was written by hand."""
        return any(key.kind not in API_VERSIONS for key in self._loaded.keys() - self._dumped)

    def is_dumped(self, kind: str, namespace: str, name: str) -> bool:
        """Whether a loaded object came from an API server, and was not written by hand."""
        return _Key.of(kind, namespace, name) in self._dumped

    def tell_passed_over(self, notify: Callable[[str], None]) -> None:
        for text in self.notices:
            notify(text)
        if kinds := ", ".join(f"{count} {kind}" for kind, count in sorted(self.passed_over.items())):
            notify(f"passed over kinds that drainlog does not model: {kinds}.")

    def tell_stranded(self, notify: Callable[[str], None]) -> None:
        cluster = self._world.cluster
        if off := [pod for pod in cluster.pods_off(cluster.snapshot.nodes) if pod.node and pod.active]:
            example = " on ".join(map(shown, min((pod.subject(), pod.node) for pod in off)))
            notify(f"pods on nodes that the files lack count as down: {len(off):,}, such as {example}.")

    def apply(self, document: Document) -> None:
        if key := self._key_of(document):
            self._write(key, document, self._world.clock.api_now)
            self._provision(key)

    def patch(self, where: str, patch: Patch) -> None:
        key = self._existing(where, patch)
        body = patch.merge if self._live(key) else merged(self._written[key][1], patch.merge)
        metadata = patch.merge.get("metadata", {})
        if not isinstance(metadata, dict) or any(
            metadata.get(field, getattr(key, field)) != getattr(key, field) for field in ("name", "namespace")
        ):
            raise BadInput(f"{where}: a patch cannot change the name or the namespace of {key}.")
        match key.kind, body, patch.merge:
            case "DisruptionPolicy", {"spec": {"nodeSelector": left}}, {"spec": {"nodeSelector": given}}:
                if given and not left:
                    raise BadInput(f"{where}: spec.nodeSelector: {EMPTIED_SELECTOR}.")
        self._write(key, Document(where, None, body), self._world.clock.api_now)
        self._provision(key)

    def delete(self, where: str, deletion: Deletion) -> None:
        key = self._existing(where, deletion)
        if live := self._live(key):
            if isinstance(live, PodFact):
                self._cluster.delete_pod(live, deletion.grace_period_seconds)
            else:
                self._cluster.delete_machine_object(live)
            return
        del self._written[key]
        if key.kind in _UNWATCHED:
            self._write_unwatched(key, {})
        elif (workload := workloads.workload_key(*key)) in self._world.owners.workloads:
            self._world.owners.delete(workload)
        elif (fact := self._facts.pop(key, None)) and fact.uid in self._cluster.facts[fact.KIND]:
            self._cluster.remove(fact)

    def _key_of(self, document: Document) -> _Key | None:
        kind, version = document.kind, str(document.body.get("apiVersion") or "")
        if not kind:
            raise BadInput(f"{document.where}: this document has no kind. Add one, like kind: Node.")
        if version == API_VERSION and kind != "DisruptionPolicy":
            advice = suggest(kind, ("DisruptionPolicy", "Scenario")) if kind != "Scenario" else "Give it only once."
            raise BadInput(f"{document.where}: {version} has no kind {shown(kind)} to apply. {advice}")
        meant = _SPELLINGS.get(normalize("NFKC", kind).strip(" .").lower(), kind)
        if meant != kind and version.rpartition("/")[0] in ("", _GROUPS[meant]):
            raise BadInput(f"{document.where}: there is no kind {shown(kind)}. Write {meant}.")
        if not is_policy(document) and (
            kind not in _GROUPS or (version and version.rpartition("/")[0] != _GROUPS[kind])
        ):
            self.passed_over[shown(kind)[1:-1]] += 1
            return None
        with _blaming(f"{document.where}: {kind}"):
            meta = shaped(document.body, wire.Object).metadata
            if not meta.name:
                raise BadField("metadata.name is missing.")
        return _Key.of(kind, meta.namespace, meta.name)

    def _existing(self, where: str, target: Target) -> _Key:
        if target.kind not in _GROUPS:
            raise BadInput(f"{where}: the simulator has no kind {shown(target.kind)}. {suggest(target.kind, _GROUPS)}")
        key = _Key.of(target.kind, target.namespace, target.name)
        if key in self._written or self._live(key):
            return key
        others = [other.subject for other in self._written if other.kind == key.kind]
        if key.kind in _LIVE:
            others = [fact.subject() for fact in self._cluster.facts[_RESOURCES[key.kind].kind].values()]
        guess = suggest(key.subject, others)
        advice = guess if guess.endswith("?") else "Check its name and the step's time."
        raise BadInput(f"{where}: there is no {key} at that time. {advice}")

    def _live(self, key: _Key) -> NodeFact | PodFact | NodeClaimFact | None:
        return self._cluster.named(_LIVE[key.kind], key.subject) if key.kind in _LIVE else None

    def _write(self, key: _Key, document: Document, now: Instant) -> None:
        if key.kind in API_VERSIONS:
            self._keep(key, document.body, policy_of(document))
            self.notices += policy_notices(document)
            return
        with _blaming(f"{document.where}: {key}"):
            body, live = document.body, self._live(key)
            uid = live.uid if live else self._uid(key, _written_uid(body))
            whole = merged(manifest_of(live, self._cluster.traits(live)), body) if live else body
            if key.kind == "Node":
                self._write_machine(read_node(whole, uid, now, live if isinstance(live, NodeFact) else None), live)
            elif key.kind == "NodeClaim":
                self._write_claim(whole, uid, now, live if isinstance(live, NodeClaimFact) else None)
            elif key.kind == "Pod":
                self._write_pod(whole, uid, now, live if isinstance(live, PodFact) else None)
            elif key.kind in workloads.KINDS:
                self._write_workload(key, body, uid)
            elif key.kind in _UNWATCHED:
                self._write_unwatched(key, body)
                self._written[key] = uid, body
            else:
                self._write_other(key, body, uid)

    def _uid(self, key: _Key, uid: str) -> str:
        if key in self._written:
            return self._written[key][0]
        if key.kind in _RESOURCES and (other := self._cluster.facts[_RESOURCES[key.kind].kind].get(uid)):
            raise BadField(f"{shown(other.subject())} has the same metadata.uid. Leave it out.")
        return uid or self._cluster.new_uid(key.kind)

    def _keep(self, key: _Key, body: Body, fact: Fact) -> None:
        self._written[key], self._facts[key] = (fact.uid, body), fact
        self._cluster.put(fact)

    def _write_machine(self, fact: NodeFact | NodeClaimFact, live: Fact | None, traits: Traits | None = None) -> None:
        self._cluster.put(fact, traits)
        if live and fact.deleted is not None:
            self._cluster.delete_machine_object(fact)  # its last finalizer may just have been taken off

    def _write_claim(self, body: Body, uid: str, now: Instant, live: NodeClaimFact | None) -> None:
        claim, traits = read_claim(body, uid, now, live)
        if node := self._cluster.named(NodeFact, claim.node):
            claim = replace(claim, provider_id=claim.provider_id or node.provider_id or f"sim://{node.name}")
            # Like a node with no status, a claim with none is taken to be healthy.
            labels = node.labels if find_condition(claim.conditions, "Initialized") else _INITIALIZED | node.labels
            self._cluster.put(replace(node, provider_id=node.provider_id or claim.provider_id, labels=labels))
        self._write_machine(claim, live, traits)

    def _write_pod(self, body: Body, uid: str, now: Instant, live: PodFact | None) -> None:
        pod, traits = read_pod(body, uid, now, live)
        if live is None:
            self._cluster.put(pod, traits)
            self._world.owners.adopt(pod)
            return
        respecified = body.get("spec", {}).keys() - {"nodeName", "terminationGracePeriodSeconds"}
        if (respecified and pod.needs != live.needs) or live.node not in ("", pod.node):
            raise BadField("a pod's spec cannot change. Delete the pod and apply another.")
        finished = live.finished or pod.finished
        pod = replace(pod, needs=live.needs, priority=live.priority, critical=live.critical, finished=finished)
        pod = replace(pod, completes=live.completes, resized=live.resized, initializing=live.initializing)
        pod = replace(pod, disowned=None if pod.owner else pod.disowned or live.disowned)
        self._cluster.put(pod, replace(traits, timed_tolerations=self._cluster.traits(live).timed_tolerations))
        if pod.deleted is not None and (pod.terminal or pod.deletion_grace_seconds == 0):
            self._cluster.delete_pod(pod, 0)

    def _write_workload(self, key: _Key, body: Body, uid: str) -> None:
        whole = body
        if key.kind == "Rollout" and (reference := read_workload_reference(body)):
            if (source := self._written.get(_Key(reference.kind, key.namespace, reference.name))) is None:
                self.notices.append(f"passed over {key}, since its workloadRef is not in the files.")
                return
            whole = {**body, "spec": body["spec"] | {"template": (source[1].get("spec") or {}).get("template")}}
        owners, spec = self._world.owners, read_workload(whole, key.kind, uid)
        self._written[key] = uid, body
        for owner in shaped(body, wire.Object).metadata.owner_references:
            parent = workloads.workload_key(owner.kind, key.namespace, owner.name)
            if key.kind == "ReplicaSet" and owner.kind in ("Deployment", "Rollout") and parent in owners.workloads:
                owners.aliases[spec.key] = parent
                return
        owners.apply(spec)

    def _provision(self, key: _Key) -> None:
        """Binds each claim that a StatefulSet asks for, and the files lack, to a volume that any node can reach."""
        if key.kind != "StatefulSet":
            return
        spec = self._world.owners.workloads[workloads.workload_key(*key)].spec
        for name in (f"{claim}-{pod}" for claim in spec.claim_templates for pod in spec.member_names):
            if (claim := _Key("PersistentVolumeClaim", key.namespace, name)) not in self._written:
                volume = f"sim-{key.namespace}.{name}"
                body = {"metadata": {"name": name, "namespace": key.namespace}, "spec": {"volumeName": volume}}
                self._cluster.put(PvFact(volume, volume))
                self._write_other(claim, body, f"{volume}-claim")

    def _write_unwatched(self, key: _Key, body: Body) -> None:
        if key.kind == "Service":
            self._world.services[key.namespace][key.name] = read_selector(body)
        else:
            self._cluster.quotas.set(key.namespace, key.name, read_pod_limit(body))

    def _write_other(self, key: _Key, body: Body, uid: str) -> None:
        shaped(body, _RESOURCES[key.kind].shape)
        if (fact := fact_of(_RESOURCES[key.kind].kind, body)) is None:
            self.passed_over[key.kind] += 1
            return
        if not isinstance(fact, PdbFact):
            self._keep(key, body, replace(fact, uid=uid))
            return
        if fact.min_available and fact.max_unavailable:
            raise BadField("it has both minAvailable and maxUnavailable. Keep one.")
        parsed("minAvailable or maxUnavailable", share_of, fact.min_available or fact.max_unavailable or "0")
        self._keep(key, {name: part for name, part in body.items() if name != "status"}, replace(fact, uid=uid))
        # `kubectl create --dry-run` prints a status of zeros, which nobody means.
        if (status := body.get("status")) and status.get("expectedPods") != 0:
            self._world.pdbs.keep_status(uid)


def _written_uid(body: Body) -> str:
    return str(body["metadata"].get("uid") or "")


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (BadField, BadInput) as error:
        raise BadInput(f"{where}: {error}") from None
