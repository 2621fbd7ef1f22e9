"""Look-up tables over the stored state. They are never stored: loading a checkpoint builds them again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from drainlog.model.facts import (
    AttachmentFact,
    ControllerFact,
    Fact,
    Kind,
    KubeEventFact,
    NamespaceFact,
    NodeClaimFact,
    PodFact,
    PvcFact,
    PvFact,
)
from drainlog.scheduling.snapshot import KINDS as SNAPSHOT_KINDS
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.local_volumes import LocalVolumes
from drainlog.state.node_pods import NodePods
from drainlog.state.pdbs import PdbIndex, PodsByLabel
from drainlog.state.queue import Subscription, Topic
from drainlog.state.records import Displaced, Missing, Node
from drainlog.state.reservations import Reservations
from drainlog.state.turn import Turn
from drainlog.state.unschedulable import Unschedulable
from drainlog.state.workloads import Workloads

K = TypeVar("K", bound=Hashable)
F = TypeVar("F", bound=Fact)
T = TypeVar("T")

_FACTS_AT_A_TIME = 200


class Grouped(dict[K, dict[str, F]]):
    """Facts by a key that several may share, then by UID."""

    def __init__(self, key: Callable[[F], K]) -> None:
        self._key = key

    def add(self, fact: F) -> None:
        self.setdefault(self._key(fact), {})[fact.uid] = fact

    def remove(self, fact: F) -> None:
        del self[key := self._key(fact)][fact.uid]
        if not self[key]:
            del self[key]


class Unique(dict[K, F]):
    """Facts by a key that is theirs alone. After a relist, a namesake may take it before the old one is removed."""

    def __init__(self, key: Callable[[F], K]) -> None:
        self._key = key

    def add(self, fact: F) -> None:
        if key := self._key(fact):
            self[key] = fact

    def remove(self, fact: F) -> None:
        if (key := self._key(fact)) in self and self[key].uid == fact.uid:
            del self[key]


class Indexes:
    def __init__(self, facts: dict[Kind, dict[str, Any]]) -> None:
        self._facts = facts
        self.pods_on = Grouped[str, PodFact](lambda pod: pod.node)  # "" for unscheduled ones
        self.pdbs = PdbIndex()
        self.attachments = Grouped[str, AttachmentFact](lambda attachment: attachment.node)
        self.kube_events = Grouped[str, KubeEventFact](lambda event: event.name)
        self.pvcs = Unique[tuple[str, str], PvcFact](lambda pvc: (pvc.namespace, pvc.name))
        self.pvs = Unique[str, PvFact](lambda pv: pv.name)
        self.claims = Unique[str, NodeClaimFact](lambda claim: claim.provider_id)
        self.namespaces = Unique[str, NamespaceFact](lambda namespace: namespace.name)
        self.workloads = Workloads()  # the fold counts their pods
        self.local_volumes = LocalVolumes()
        self.unschedulable = Unschedulable()
        self._of_kind: dict[Kind, Grouped[Any, Any] | Unique[Any, Any] | PdbIndex | Workloads] = {
            Kind.POD: self.pods_on,
            Kind.PDB: self.pdbs,
            Kind.ATTACHMENT: self.attachments,
            Kind.KUBE_EVENT: self.kube_events,
            Kind.PVC: self.pvcs,
            Kind.PV: self.pvs,
            Kind.NODE_CLAIM: self.claims,
            Kind.NAMESPACE: self.namespaces,
            **dict.fromkeys((Kind.DEPLOYMENT, Kind.STATEFUL_SET, Kind.REPLICA_SET), self.workloads),
        }
        # The fold keeps these in step with nodes, drains and displaced pods.
        self.machines: dict[str, Node] = {}  # by provider id, departed ones too
        self.launched: dict[str, str] = {}  # node names by launch key
        self.draining: dict[str, Node] = {}  # nodes with an open drain, by UID
        self.awaiting: dict[str, list[str]] = {}  # displaced pods with no replacement yet, by owner
        self.evicting = PodsByLabel()  # pods that have not changed since an eviction was decided
        self.replacing: dict[str, Displaced] = {}  # by the UID of a replacement that is not Ready yet
        self.missing: dict[str, dict[str, dict[str, Missing]]] = {}  # by the policy's title, node UID and key
        # These are built on first use. A cluster that is only observed, or only expires nodes, needs no snapshot.
        self._node_pods: dict[str, NodePods] = {}
        self._node_tables: dict[Callable[[Node], Any], tuple[dict[str, Any], set[str]]] = {}  # with the outdated names
        self._rematch: set[Subscription] = set()
        self._snapshot: ClusterSnapshot | None = None
        self._to_snapshot: list[Fact] = []
        self.reservations = Reservations(facts)
        self.turn = Turn()  # to which work on the snapshot is charged

    def put(self, fact: Any, old: Any = None) -> None:
        """Stores a fact, in place of its `old` version."""
        kind = fact.KIND
        self._facts[kind][fact.uid] = fact
        if self._snapshot is not None:
            self._snapshot.add(fact)
        if isinstance(fact, PodFact):
            self._node_pods.pop(fact.node, None)
            old = None if old is None or old.node == fact.node else old
        if old is not None:
            self._unindex(old)
        if (index := self._of_kind.get(kind)) is not None:
            index.add(fact)
        if isinstance(fact, PodFact):
            self.unschedulable.put(fact)
        elif isinstance(fact, PvFact | PvcFact):
            self.local_volumes.add(fact)
        elif isinstance(fact, ControllerFact) and (old is None or old.requests != fact.requests):
            self._rematch.add((Topic.WORKLOAD, fact.workload))

    def remove(self, fact: Fact) -> None:
        del self._facts[fact.KIND][fact.uid]
        if self._snapshot is not None:
            self._snapshot.remove(fact)
        if isinstance(fact, ControllerFact):
            self._rematch.add((Topic.WORKLOAD, fact.workload))
        self._unindex(fact)

    def _unindex(self, fact: Any) -> None:
        if isinstance(fact, PodFact):
            self._node_pods.pop(fact.node, None)
            self.unschedulable.remove(fact)
        elif isinstance(fact, PvFact | PvcFact):
            self.local_volumes.remove(fact)
        if (index := self._of_kind.get(fact.KIND)) is not None:
            index.remove(fact)

    def node_pods(self, node: str) -> NodePods:
        if self._rematch:  # once, however many PDBs and templates have changed
            self._node_pods = {
                name: pods for name, pods in self._node_pods.items() if self._rematch.isdisjoint(pods.topics)
            }
            self._rematch = set()
        if (found := self._node_pods.get(node)) is None:
            found = NodePods(self.pods_on.get(node, {}).values(), self.pdbs, self.workloads)
            if node in self.pods_on:
                self._node_pods[node] = found
        return found

    def node_table(self, nodes: dict[str, Node], work: Callable[[Node], T | None]) -> dict[str, T]:
        """Gives `work(node)` by name and in no order, where it is not None. It must depend on the node alone."""
        if work not in self._node_tables:
            self._node_tables[work] = {}, set(nodes)
        table, outdated = self._node_tables[work]
        while outdated:
            self.turn.spend(1, lasting=True)
            if (node := nodes.get(name := outdated.pop())) and (found := work(node)) is not None:
                table[name] = found
        return table

    def node_changed(self, name: str, exists: bool) -> None:
        for table, outdated in self._node_tables.values():
            table.pop(name, None)
            outdated.add(name) if exists else outdated.discard(name)

    def pdb_selectors_changed(self, namespace: str) -> None:
        self._rematch.add((Topic.PDBS, namespace))

    def unscheduled_replacements(self) -> list[PodFact]:
        """The pods that replace displaced ones, and have no node yet."""
        unscheduled = self.pods_on.get("", {})
        return [pod for uid in self.replacing if (pod := unscheduled.get(uid)) and pod.active]

    def snapshot(self) -> ClusterSnapshot:
        """Where pods are, for asking where others fit. Change it only in a trial, and fold no fact until that ends."""
        while self.build_snapshot(_FACTS_AT_A_TIME):
            self.turn.spend(2 * _FACTS_AT_A_TIME, lasting=True)
        assert self._snapshot is not None
        return self._snapshot

    def catch_up(self) -> None:
        """Finishes the indexes that a search has begun, so that it need not start over at every turn."""
        if self._snapshot is not None:
            self.snapshot().catch_up()

    def build_snapshot(self, facts: int) -> bool:
        """Adds that many more facts to the snapshot ahead of its first use, and says whether any are left."""
        if self._snapshot is None:
            self._snapshot = ClusterSnapshot(lambda *work: self.turn.spend(*work))
            kinds = sorted(SNAPSHOT_KINDS, reverse=True)
            self._to_snapshot = [fact for kind in kinds for fact in self._facts[kind].values()]
        for _ in self._to_snapshot[:facts]:
            fact = self._to_snapshot.pop()
            if self._facts[fact.KIND].get(fact.uid) is fact:  # else `put` or `remove` has passed the change on
                self._snapshot.add(fact)
        return bool(self._to_snapshot)
