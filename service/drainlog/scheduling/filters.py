"""kube-scheduler's filters, for one pod."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import HostPort, PodTerm, Selector, Spread, selects, steering_to
from drainlog.model.units import Resources
from drainlog.scheduling.catalog import Catalog
from drainlog.scheduling.domains import (
    AntiAffinity,
    Counts,
    Domains,
    Eligible,
    Match,
    PodCounter,
    lasts,
    not_terminating,
)
from drainlog.scheduling.placing import NodeKind, Rank, percent_free, rank_of
from drainlog.scheduling.preferences import SOFT_ANTI_AFFINITY, SOFT_SPREAD, Allowance, Crowd, favourite
from drainlog.scheduling.shapes import Shape, meets_any, unknown_label
from drainlog.scheduling.volumes import Volumes


class Load:
    """What the pods on one node take up. Rankings keep here what they found, since most nodes stay as they are."""

    __slots__ = ("kind", "pods", "ports", "ranked", "requested")

    def __init__(self) -> None:
        self.pods: dict[str, PodFact] = {}  # by UID
        self.requested: Resources = {}  # `pods` too
        self.ports: dict[HostPort, int] = {}
        self.kind: NodeKind | None = None
        self.ranked: tuple[NodeFact, Rank] | None = None  # until its pods change

    def rank_on(self, node: NodeFact) -> Rank:
        if self.ranked is None or self.ranked[0] is not node:
            self.ranked = node, rank_of(node, self.requested)
        return self.ranked[1]


NO_LOAD = Load()


class View(NamedTuple):
    """The parts of a snapshot that a filter reads."""

    pods: Mapping[str, PodFact]  # by UID
    loads: Mapping[str, Load]  # by node name
    nominees: Mapping[str, Mapping[str, PodFact]]  # pending pods: by the node that is kept for them, then UID
    domains: Domains
    catalog: Catalog
    volumes: Volumes


class Filter:
    """Says which nodes refuse a pod, until the snapshot next changes. `obstacle` keeps it off every node."""

    def __init__(self, pod: PodFact, shape: Shape, view: View, lenient: bool, schedulers: frozenset[str]) -> None:
        needs, domains, catalog = pod.needs, view.domains, view.catalog
        self._pod, self._view = pod, view
        self._shape, self._loads, self._nominees, self._ports = shape, view.loads, view.nominees, needs.ports
        self._requests = (*sorted(item for item in needs.requests.items() if item[1] > 0), ("pods", 1))

        obstacles = [Blocker("unmodelled", name) for name in needs.unchecked(schedulers)]
        if needs.pinned:
            obstacles.append(Blocker("pinned"))
        self._volumes: list[tuple[str, tuple[Selector, ...]]] = []
        self._attachable = frozenset(view.volumes.attachable([pod]) if needs.claims and view.volumes.limited else ())
        taken = None
        for claim in needs.claims:
            if claim in needs.ephemeral:
                continue
            if catalog.for_one_pod(pod.namespace, claim) and self._has_other_user(claim, terminating=lenient):
                taken = Blocker("volume", claim, figures={"cause": "ReadWriteOncePod"})
            volume = catalog.volume(pod.namespace, claim)
            if isinstance(volume, str):
                obstacles.append(Blocker("volume", claim, figures={"cause": volume}))
            elif volume.node_affinity is not None:
                self._volumes.append((claim, volume.node_affinity))

        self._anti_affinity: list[tuple[str, Counts]] = []
        self._affinity: list[tuple[str, Counts | None]] = []
        if needs.affinity or needs.anti_affinity:
            if not all(map(catalog.can_resolve, needs.affinity + needs.anti_affinity)):
                obstacles.append(Blocker("unmodelled", "namespaceSelector"))
            self._add_affinity(pod, list(filter(catalog.can_resolve, needs.affinity)), domains, catalog)
            for term in filter(catalog.can_resolve, needs.anti_affinity):
                counter = domains.counter((catalog.match(term, pod.namespace),), Eligible(term.topology))
                self._anti_affinity.append((term.topology, counter.counts))
        self._shunned_by: list[AntiAffinity] = []
        for anti in domains.anti_affinities(pod):
            if not catalog.covers(anti.term, anti.namespace, pod.namespace, if_unknown=not lenient):
                continue
            if anti.term.weight:
                self._shunned_by.append(anti)
            else:
                self._anti_affinity.append((anti.term.topology, anti.counts))
        self._anti_affinity.sort(key=lambda avoided: avoided[0])
        self._spreads = [self._spread(spread) for spread in needs.spread]
        self.has_preferences = bool(
            needs.soft_spread or needs.soft_anti_affinity or needs.soft_node_affinity or self._shunned_by
        )
        self._allowances: list[Allowance] = []
        self.obstacle = obstacles[0] if obstacles and not lenient else taken

    def _has_other_user(self, claim: str, terminating: bool) -> bool:
        users = (self._view.pods[uid] for uid in self._view.volumes.users(self._pod.namespace, claim))
        return any(user.uid != self._pod.uid and (terminating or user.deleted is None) for user in users)

    def _add_affinity(self, pod: PodFact, terms: list[PodTerm], domains: Domains, catalog: Catalog) -> None:
        """Finds the domains with a pod that meets all terms. The first of a self-selecting group may go anywhere."""
        matches = tuple(catalog.match(term, pod.namespace) for term in terms)
        found = [(term.topology, domains.counter(matches, Eligible(term.topology)).counts) for term in terms]
        first = not any(counts for _, counts in found) and all(match.takes(pod) for match in matches)
        self._affinity = [(topology, None if first else counts) for topology, counts in found]

    def _spread(self, spread: Spread) -> tuple[Spread, Counts, int]:
        """The constraint, its counts, and the most pods that a domain may have for this one to join them."""
        counter = self._spread_counter(spread, self._pod.needs.spread)
        most = counter.least(spread.min_domains) + spread.max_skew - selects(spread.selector, self._pod.labels)
        return spread, counter.counts, most

    def _spread_counter(self, spread: Spread, among: tuple[Spread, ...]) -> PodCounter:
        tolerations, selector, affinity = self._shape.key
        if not spread.honor_affinity:
            selector, affinity = (), None
        shape = tolerations if spread.honor_taints else (), selector, affinity
        labelled = tuple([other.topology for other in among if other.topology != spread.topology])
        eligible = Eligible(spread.topology, labelled, shape, spread.honor_taints)
        return self._view.domains.counter((self._spread_match(spread),), eligible, not_terminating)

    def _spread_match(self, spread: Spread) -> Match:
        """The scheduler counts no pod for an empty selector, although the pod itself matches it."""
        return Match(frozenset((self._pod.namespace,)), spread.selector or None)

    @cached_property
    def _crowds(self) -> list[Crowd]:
        """The pod's own soft spreads and anti-affinities, and those of others that are about it."""
        pod, domains, found = self._pod, self._view.domains, []

        def crowd(kind: str, topology: str, amount: int, seen: PodCounter, match: Match) -> Crowd:
            lasting = domains.counter((match,), Eligible(topology), lasts)
            return Crowd(kind, topology, amount, seen.counts, lasting.counts, match.takes)

        for spread in pod.needs.soft_spread:
            seen = self._spread_counter(spread, pod.needs.soft_spread)
            found.append(crowd(SOFT_SPREAD, spread.topology, spread.max_skew, seen, self._spread_match(spread)))
        for term in pod.needs.soft_anti_affinity:
            match = self._view.catalog.match(term, pod.namespace)
            seen = domains.counter((match,), Eligible(term.topology))
            found.append(crowd(SOFT_ANTI_AFFINITY, term.topology, term.weight, seen, match))
        for anti in sorted(self._shunned_by, key=lambda anti: anti.term.topology):
            term, counts = anti.term, anti.counts
            found.append(Crowd(SOFT_ANTI_AFFINITY, term.topology, term.weight, counts, counts, anti.preferred_by))
        return found

    def keep_preferences(self, origin: NodeFact, sent: Sequence[tuple[PodFact, NodeFact]]) -> None:
        """Refuses from now on what would lessen them, given where other pods of its node have been `sent`."""
        still_there = self._loads.get(origin.name, NO_LOAD).pods.values()
        self._allowances = [Allowance(crowd, origin, still_there, sent) for crowd in self._crowds]

    def favourite(self, nodes: Iterable[tuple[NodeFact, int]], steered_to: str = "") -> NodeFact:
        """Picks as the scheduler would among nodes that take the pod, each with its untolerated soft taints."""
        needs = self._pod.needs
        wishes = needs.soft_node_affinity + ((steering_to(steered_to),) if steered_to else ())
        scored = []
        for node, taints in nodes:
            requested = self._loads.get(node.name, NO_LOAD).requested
            scored.append((node, taints, percent_free(requested, needs.requests, node.allocatable)))
        return favourite(self._crowds, wishes, scored)

    @property
    def local_key(self) -> Hashable:
        """A key shared by the pods that get the same answers from `local_refusal`."""
        rank = (self._pod.priority, self._pod.nominated and self._pod.uid) if self._nominees else None
        return self._shape.key, self._requests, self._ports, tuple(self._volumes), self._attachable, rank

    def refusal(self, node: NodeFact) -> Blocker | None:
        return self.hard_refusal(node) or (self.soft_refusal(node) if self._allowances else None)

    def hard_refusal(self, node: NodeFact) -> Blocker | None:
        return self.obstacle or self.local_refusal(node) or self.neighbour_refusal(node)

    def soft_refusal(self, node: NodeFact) -> Blocker | None:
        return next(filter(None, (allowance.refusal(node) for allowance in self._allowances)), None)

    def local_refusal(self, node: NodeFact) -> Blocker | None:
        """Checks what depends on this node and its pods alone. A refusal stands until one of them leaves."""
        if blocker := self._shape.refusal(node):
            return blocker
        for claim, terms in self._volumes:
            if not meets_any(terms, node):
                return Blocker("volume", claim)
        load = self._loads.get(node.name, NO_LOAD)
        allocatable, requested = node.allocatable, load.requested
        for resource, amount in self._requests:
            free = allocatable.get(resource, 0) - requested.get(resource, 0)
            if amount > free:
                return Blocker("resources", resource, "", "", {"requested": amount, "free": free})
        for port in self._ports:
            if any(_clash(port, taken) for taken in load.ports):
                return Blocker("host-port", f"{port.port}/{port.protocol}")
        if self._attachable and (driver := self._view.volumes.exhausted(node, load.pods.values(), self._attachable)):
            return Blocker("attach-limit", driver)
        if node.name in self._nominees and (ahead := self._ahead(node)) and not self._room_beside(ahead, node, load):
            return _nominated(ahead)
        return None

    def _ahead(self, node: NodeFact) -> list[PodFact]:
        """The pending pods for which the scheduler keeps room on the node, even against this one."""
        pod = self._pod
        return [p for p in self._nominees[node.name].values() if p.priority >= pod.priority and p.uid != pod.uid]

    def _room_beside(self, ahead: list[PodFact], node: NodeFact, load: Load) -> bool:
        for resource, amount in self._requests:
            kept = len(ahead) if resource == "pods" else sum(p.needs.requests.get(resource, 0) for p in ahead)
            if amount + kept + load.requested.get(resource, 0) > node.allocatable.get(resource, 0):
                return False
        if any(_clash(port, taken) for port in self._ports for other in ahead for taken in other.needs.ports):
            return False
        return not self._view.volumes.exhausted(node, chain(load.pods.values(), ahead), self._attachable)

    def _may_join(self, ahead: list[PodFact], node: NodeFact) -> bool:
        pod, catalog = self._pod, self._view.catalog
        for spread, counts, most in self._spreads:
            alike = sum(p.namespace == pod.namespace and selects(spread.selector or None, p.labels) for p in ahead)
            if counts.get(node.labels[spread.topology], 0) + alike > most:
                return False
        return not any(
            term.topology in node.labels and catalog.match(term, one.namespace).takes(other)
            for nominee in ahead
            for one, other in ((pod, nominee), (nominee, pod))
            for term in one.needs.anti_affinity
        )

    def neighbour_refusal(self, node: NodeFact) -> Blocker | None:
        labels = node.labels
        for spread, counts, most in self._spreads:
            domain = labels.get(spread.topology)
            if domain is None:
                return Blocker("spread", spread.topology)
            if (pods := counts.get(domain, 0)) > most:
                return Blocker("spread", spread.topology, "", "", {"pods": pods, "maxSkew": spread.max_skew})
        for topology, wanted in self._affinity:
            if topology not in labels or (wanted is not None and labels[topology] not in wanted):
                return Blocker("pod-affinity", topology)
        for topology, counts in self._anti_affinity:
            domain = labels.get(topology)
            if unknown_label(node, topology) if domain is None else domain in counts:
                return Blocker("pod-anti-affinity", topology)
        if node.name in self._nominees and (ahead := self._ahead(node)) and not self._may_join(ahead, node):
            return _nominated(ahead)
        return None


def _nominated(ahead: list[PodFact]) -> Blocker:
    return Blocker("nominated", min(pod.subject() for pod in ahead))


def _clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (one.ip == other.ip or "" in (one.ip, other.ip))
