"""Which pods are on which nodes, kept in a form that makes it cheap to ask where another would fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import (
    AttachmentFact,
    CsiNodeFact,
    DaemonSetFact,
    Fact,
    Kind,
    NamespaceFact,
    NodeFact,
    PodFact,
    PvcFact,
    PvFact,
)
from drainlog.model.scheduling import PodTerm, Requirement, SchedulingConstraints, Selector, Toleration
from drainlog.model.units import Resources
from drainlog.scheduling.catalog import Catalog
from drainlog.scheduling.domains import Domains, Match, bump, bump_under
from drainlog.scheduling.filters import NO_LOAD, Filter, Load, View
from drainlog.scheduling.labels import Spend
from drainlog.scheduling.shapes import PLANNED, Shape, ShapeKey, shape_key
from drainlog.scheduling.volumes import Volumes
from drainlog.scheduling.zones import ZoneLabels

KINDS = frozenset(
    {Kind.NODE, Kind.POD, Kind.NAMESPACE, Kind.PVC, Kind.PV, Kind.DAEMON_SET, Kind.ATTACHMENT, Kind.CSI_NODE}
)
MAX_SHAPES = 256
_STEPS_PER_POD = 30

# The DaemonSet controller gives these to every pod that it makes.
DAEMON_TOLERATIONS = (
    *(Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute") for key in ("not-ready", "unreachable")),
    *(
        Toleration(f"node.kubernetes.io/{key}-pressure", "Exists", effect="NoSchedule")
        for key in ("disk", "memory", "pid")
    ),
    Toleration(names.UNSCHEDULABLE_TAINT, "Exists", effect="NoSchedule"),
)


class Trial:
    kept = False

    def keep(self) -> None:
        """Keeps the trial's changes, unless a trial around it is rolled back."""
        self.kept = True


class _Keeping(NamedTuple):
    """Preferences are being kept, and these pods of the latest node to be emptied have been placed."""

    steered: bool
    origin: str = ""
    sent: tuple[PodFact, ...] = ()


class ClusterSnapshot:
    """Nodes and their pods. Only the order of `nodes` depends on the order of facts, so sort before choosing."""

    def __init__(self, spend: Spend = lambda *_: None) -> None:
        self.schedulers: frozenset[str] = frozenset()  # others that filter as kube-scheduler does
        self.spend = spend  # is told of work between changes, and may pause or raise there
        self.nodes: dict[str, NodeFact] = {}  # by name
        self._pods: dict[str, PodFact] = {}  # by UID: those that have a node and are not terminal
        self._pending: dict[str, PodFact] = {}  # by UID: those that are nominated for a node
        self._nominees: dict[str, dict[str, PodFact]] = {}  # the same, by that node first
        self._others: dict[tuple[Kind, str], Fact] = {}
        self._daemon_sets: dict[str, DaemonSetFact] = {}
        self._daemon_sizes: dict[str, dict[tuple[tuple[str, int], ...], int]] = {}  # its pods' requests, by owner
        self._loads: dict[str, Load] = {}  # by node name, even before the node is known
        self._catalog = Catalog()
        self._domains = Domains(self.nodes, self._pods, spend)
        self._volumes = Volumes(self._catalog)
        self._zones = ZoneLabels()
        self._view = View(self._pods, self._loads, self._nominees, self._domains, self._catalog, self._volumes)
        self._shapes: dict[ShapeKey, Shape] = {}
        self._journal: list[tuple[Fact | None, Fact | None]] | None = None
        self._keeping: _Keeping | None = None

    def add(self, fact: Fact) -> None:
        """Adds a fact, in place of one with its UID or a node of its name. Other kinds than `KINDS` are ignored."""
        if isinstance(fact, PodFact):
            takes_room = not fact.terminal if fact.node else fact.nominated and fact.active
            self._change(self._pods.get(fact.uid) or self._pending.get(fact.uid), fact if takes_room else None)
        elif isinstance(fact, NodeFact):
            self._change(self.nodes.get(fact.name), fact)
        elif fact.KIND in KINDS:
            self._change(self._others.get((fact.KIND, fact.uid)), fact)

    def remove(self, fact: Fact) -> None:
        """Removes a fact by its UID, so any version will do. A node's pods stay until they are removed too."""
        if isinstance(fact, PodFact):
            self._change(self._pods.get(fact.uid) or self._pending.get(fact.uid), None)
        elif not isinstance(fact, NodeFact):
            self._change(self._others.get((fact.KIND, fact.uid)), None)
        elif (node := self.nodes.get(fact.name)) and node.uid == fact.uid:
            self._change(node, None)

    def move(self, pod: PodFact, to: str) -> None:
        """Puts the pod's successor on a node, in place of the pod."""
        self.add(moved := replace(pod, node=to, deleted=None, nominated=""))
        if self._keeping:
            self._keeping = _Keeping(self._keeping.steered, pod.node, (*self._sent_from(pod.node), moved))

    def keep_preferences(self, steered: bool = False, origin: str = "", sent: tuple[PodFact, ...] = ()) -> None:
        """Has filters refuse a move that lessens a soft spread or anti-affinity, until this trial is rolled back.

        A pod is taken to leave the node that its fact names. Move the pods of one node after another, and all of them.
        Unless they are `steered`, a ranking expects each on the scheduler's choice, and refuses it if that is bad.
        If the node `origin` is partly emptied already, `sent` has the successors of the pods that have left it.
        """
        self._keeping = _Keeping(steered, origin, sent)

    @property
    def steered(self) -> bool:
        return self._keeping is not None and self._keeping.steered

    def _sent_from(self, node_name: str) -> tuple[PodFact, ...]:
        return self._keeping.sent if self._keeping and self._keeping.origin == node_name else ()

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Undoes what was added, moved and removed inside, unless `keep` was called and nothing was raised."""
        outer, trial, kept = self._journal, Trial(), False
        journal = self._journal = []
        preferences = self._keeping
        try:
            yield trial
            kept = trial.kept
        finally:
            self._journal = None
            if not kept:
                self._keeping = preferences
                for old, new in reversed(journal):
                    self._change(new, old)
            elif outer is not None:
                outer += journal
            self._journal = outer

    @property
    def in_trial(self) -> bool:
        return self._journal is not None

    def catch_up(self) -> None:
        """Finishes any indexing that was interrupted."""
        self._domains.catch_up()

    def requested(self, node_name: str) -> Resources:
        """What the node's pods request, with their number under `pods`. Do not change the result."""
        return self._loads.get(node_name, NO_LOAD).requested

    def load(self, node_name: str) -> Load:
        return self._loads.get(node_name) or Load()

    def node_of(self, pod_uid: str) -> str:
        return self._pods[pod_uid].node

    def labels_needed(self, pod: PodFact) -> list[str]:
        """The keys of the node labels that the pod and its volumes select by."""
        return [requirement.key for terms in self.node_constraints(pod) for term in terms for requirement in term]

    def node_constraints(self, pod: PodFact) -> list[tuple[Selector, ...]]:
        """What the pod and its volumes ask of a node's labels. The node must meet one term of each."""
        needs = pod.needs
        found: list[tuple[Selector, ...] | None] = [needs.node_affinity]
        found += [((Requirement(key, "In", (value,)),),) for key, value in sorted(needs.node_selector.items())]
        volumes = (self._catalog.volume(pod.namespace, claim) for claim in needs.claims if claim not in needs.ephemeral)
        found += [volume.node_affinity for volume in volumes if isinstance(volume, PvFact)]
        return [terms for terms in found if terms is not None]

    def match(self, term: PodTerm, namespace: str) -> Match:
        """The pods that a term is about, if a pod in this namespace has it."""
        return self._catalog.match(term, namespace)

    def zone_labels(self, zone: str) -> dict[str, str]:
        """The labels that a new machine will get for being in the zone."""
        return self._zones.of(zone)

    def attach_limits_like(self, node: NodeFact) -> dict[str, int]:
        """The attach limits to expect of a new machine, by driver."""
        return self._volumes.limits_of_type(node)

    def pods_on(self, node_name: str) -> list[PodFact]:
        pods = self._loads.get(node_name, NO_LOAD).pods.values()
        return sorted(pods, key=lambda pod: (pod.namespace, pod.name, pod.uid))

    def daemons_for(self, node: NodeFact) -> list[DaemonSetFact]:
        """The DaemonSets that want a pod on the node; for one that is not launched yet, all that may."""
        found = []
        for daemons in self._daemon_sets.values():
            shape = self._shape(replace(daemons.needs, tolerations=daemons.needs.tolerations + DAEMON_TOLERATIONS))
            if not (shape.taint_refusal(node) or shape.label_refusal(node, if_unknown=True)):
                found.append(daemons)
        return sorted(found, key=lambda daemons: (daemons.namespace, daemons.name, daemons.uid))

    def daemon_needs(self, daemons: DaemonSetFact) -> SchedulingConstraints:
        """Its template's, with what all its pods request beyond that, as a LimitRange, RuntimeClass or VPA adds."""
        sizes, written = [dict(size) for size in self._daemon_sizes.get(daemons.uid, ())], daemons.needs.requests
        least = {name: min(size.get(name, 0) for size in sizes) for size in sizes for name in size}
        more = {name: amount for name, amount in sorted(least.items()) if amount > written.get(name, 0)}
        return replace(daemons.needs, requests=written | more) if more else daemons.needs

    def filter_for(self, pod: PodFact, lenient: bool = False) -> Filter:
        """Makes the filter for one more pod, so remove it first.

        `lenient` is for playing the scheduler: it ignores what cannot be checked, and a ReadWriteOncePod claim is
        taken until its terminating user has gone.
        """
        self.spend(_STEPS_PER_POD)
        self._domains.trim()
        filters = Filter(pod, self._shape(pod.needs), self._view, lenient, self.schedulers)
        if self._keeping and filters.has_preferences and (origin := self.nodes.get(pod.node)):
            sent = [(each, self.nodes[each.node]) for each in self._sent_from(pod.node) if each.node in self.nodes]
            filters.keep_preferences(origin, sent)
        return filters

    def _shape(self, needs: SchedulingConstraints) -> Shape:
        key = shape_key(needs)
        if (shape := self._shapes.get(key)) is None:
            if len(self._shapes) >= MAX_SHAPES:
                del self._shapes[next(iter(self._shapes))]
            shape = self._shapes[key] = Shape(key)
        return shape

    def _change(self, old: Fact | None, new: Fact | None) -> None:
        if old is new:
            return
        if self._journal is not None:
            self._journal.append((old, new))
        if isinstance(old, PodFact) and isinstance(new, PodFact) and new.node and _footprint(old) == _footprint(new):
            self._pods[new.uid] = self._loads[new.node].pods[new.uid] = new
        elif isinstance(old, NodeFact) and isinstance(new, NodeFact) and _topology(old) == _topology(new):
            self.nodes[new.name] = new
        else:
            if old is not None:
                self._take(old)
            if new is not None:
                self._put(new)

    def _put(self, fact: Fact) -> None:
        if isinstance(fact, PodFact) and not fact.node:
            self._pending[fact.uid] = self._nominees.setdefault(fact.nominated, {})[fact.uid] = fact
        elif isinstance(fact, PodFact):
            if (load := self._loads.get(fact.node)) is None:
                load = self._loads[fact.node] = Load()
            self._pods[fact.uid] = load.pods[fact.uid] = fact
            self._count(fact, load, 1)
        elif isinstance(fact, NodeFact):
            self.nodes[fact.name] = fact
            self._domains.enter(fact)
            self._count_node(fact, 1)
        else:
            self._others[fact.KIND, fact.uid] = fact
            if isinstance(fact, DaemonSetFact):
                self._daemon_sets[fact.uid] = fact
            elif isinstance(fact, NamespaceFact | PvcFact | PvFact):
                self._catalog.add(fact)
            elif isinstance(fact, AttachmentFact | CsiNodeFact):
                self._volumes.count_storage(fact, 1)

    def _take(self, fact: Fact) -> None:
        if isinstance(fact, PodFact) and not fact.node:
            del self._pending[fact.uid], self._nominees[fact.nominated][fact.uid]
            if not self._nominees[fact.nominated]:
                del self._nominees[fact.nominated]
        elif isinstance(fact, PodFact):
            load = self._loads[fact.node]
            self._count(fact, load, -1)
            del self._pods[fact.uid], load.pods[fact.uid]
            if not load.pods:
                del self._loads[fact.node]
        elif isinstance(fact, NodeFact):
            self._count_node(fact, -1)
            self._domains.leave(fact)
            del self.nodes[fact.name]
        else:
            del self._others[fact.KIND, fact.uid]
            if isinstance(fact, DaemonSetFact):
                del self._daemon_sets[fact.uid]
            elif isinstance(fact, NamespaceFact | PvcFact | PvFact):
                self._catalog.remove(fact)
            elif isinstance(fact, AttachmentFact | CsiNodeFact):
                self._volumes.count_storage(fact, -1)

    def _count_node(self, node: NodeFact, by: int) -> None:
        for pod in self._loads.get(node.name, NO_LOAD).pods.values():
            self._domains.count(pod, node, by)
        if not node.uid.startswith(PLANNED):  # nothing is learnt from a guess
            self._zones.count(node, by)
            self._volumes.count_node(node, by)

    def _count(self, pod: PodFact, load: Load, by: int) -> None:
        requested, load.ranked = load.requested, None
        requested["pods"] = requested.get("pods", 0) + by
        for resource, amount in pod.needs.requests.items():
            if total := requested.get(resource, 0) + by * amount:
                requested[resource] = total
            else:
                requested.pop(resource, None)
        for port in pod.needs.ports:
            bump(load.ports, port, by)
        if pod.needs.claims:
            self._volumes.count_pod(pod, by)
        if pod.owner and pod.daemon and not pod.uid.startswith(PLANNED):
            bump_under(self._daemon_sizes, pod.owner.uid, tuple(pod.needs.requests.items()), by)
        if node := self.nodes.get(pod.node):
            self._domains.count(pod, node, by)


def _footprint(pod: PodFact) -> tuple[object, ...]:
    return pod.node, pod.deleted is None, pod.detached, pod.namespace, pod.owner, pod.labels, pod.needs


def _topology(node: NodeFact) -> tuple[object, ...]:
    """What decides the domains that a node belongs to."""
    return node.uid, node.labels, node.taints
