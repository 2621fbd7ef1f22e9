"""Keeps a pod within reach of the pods that move with it and have affinity to it.

Pods are placed one at a time. The first of a group could take a zone to which another's volume cannot follow.
"""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.scheduling import Selector
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.scheduling.zones import follows_zone

MAX_TERMS = 64  # of the node affinity that a pod is given

_AnyOf = tuple[Selector, ...]


def within_reach(snapshot: ClusterSnapshot, pods: list[PodFact]) -> list[PodFact] | None:
    """The pods, each with its followers' constraints on nodes added to its own. None if that adds nothing."""
    inherited: dict[str, dict[_AnyOf, None]] = {pod.uid: {} for pod in pods}
    seekers = [pod for pod in pods if pod.needs.affinity]
    waiting = [(pod, terms) for pod in seekers for terms in snapshot.node_constraints(pod)]
    for follower, terms in waiting:
        for term in follower.needs.affinity:
            shared = _shared(terms, term.topology)
            if not all(shared):  # one of the terms holds in any domain
                continue
            match = snapshot.match(term, follower.namespace)
            for pod in pods:
                if pod is not follower and shared not in inherited[pod.uid] and match.takes(pod):
                    inherited[pod.uid][shared] = None
                    waiting.append((pod, shared))
    if not any(inherited.values()):
        return None
    return [_confined(pod, list(inherited[pod.uid])) for pod in pods]


def _shared(terms: _AnyOf, topology: str) -> _AnyOf:
    """The parts of the terms that hold for a whole domain of the topology, if they hold for one of its nodes."""
    if topology == names.HOSTNAME:
        return terms
    zonal = follows_zone(topology) and not topology.endswith("/region")
    return tuple(tuple(r for r in term if r.key == topology or (zonal and follows_zone(r.key))) for term in terms)


def _confined(pod: PodFact, constraints: list[_AnyOf]) -> PodFact:
    terms = pod.needs.node_affinity
    for more in constraints:
        if terms is None:
            terms = more
        elif len(terms) * len(more) <= MAX_TERMS:
            terms = tuple(term + other for term in terms for other in more)
    return replace(pod, needs=replace(pod.needs, node_affinity=terms))
