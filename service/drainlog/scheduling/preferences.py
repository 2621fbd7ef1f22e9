"""What pods only prefer: how that sways kube-scheduler, and whether a move would leave it less satisfied."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import NodePreference
from drainlog.scheduling.domains import Counts, lasts
from drainlog.scheduling.shapes import meets_any, unknown_label

SOFT_SPREAD, SOFT_ANTI_AFFINITY = "soft-spread", "soft-anti-affinity"
_TOP = 100  # of each score, before it is weighted
_TAINTS_WEIGHT, _PREFERENCE_WEIGHT = 3, 2  # that of free room is 1


class Crowd(NamedTuple):
    """The pods from which one preference would keep a pod away, by domain."""

    kind: str
    topology: str
    amount: int  # a spread's `maxSkew`, or a term's weight
    seen: Counts  # by the scheduler
    lasting: Counts  # without those that are on their way out
    has: Callable[[PodFact], bool]


class Allowance:
    """The most pods of a crowd that a pod may join when its node is emptied.

    Were the node's pods put back one by one, each would join those on the domain's other nodes, and those before it.
    None may join more than that elsewhere. So they can move together, and the result is at least as even.
    """

    def __init__(
        self, crowd: Crowd, origin: NodeFact, still_there: Iterable[PodFact], sent: Iterable[tuple[PodFact, NodeFact]]
    ) -> None:
        self._crowd, self._home = crowd, origin.labels.get(crowd.topology)
        self._most = sum(crowd.has(pod) for pod, node in sent if node.labels.get(crowd.topology) != self._home)
        if self._home is not None:
            self._most += crowd.lasting.get(self._home, 0)
            self._most -= sum(pod.reschedulable and lasts(pod) and crowd.has(pod) for pod in still_there)
        if crowd.kind == SOFT_SPREAD and crowd.topology == names.HOSTNAME:
            self._most = max(self._most, crowd.amount - 1)

    def refusal(self, node: NodeFact) -> Blocker | None:
        topology, spreads = self._crowd.topology, self._crowd.kind == SOFT_SPREAD
        if (domain := node.labels.get(topology)) == self._home or (self._home is None and spreads):
            return None
        if domain is None:
            refused = spreads or unknown_label(node, topology)
        else:
            refused = self._crowd.lasting.get(domain, 0) > self._most
        return Blocker(SOFT_SPREAD if spreads else SOFT_ANTI_AFFINITY, topology) if refused else None


def favourite(
    crowds: Sequence[Crowd], wishes: Sequence[NodePreference], nodes: Sequence[tuple[NodeFact, int, int]]
) -> NodeFact:
    """Picks the node that kube-scheduler scores highest, and of equals the first.

    Each comes with its number of untolerated `PreferNoSchedule` taints, and the percentage of it that would be free.
    """
    facts = [node for node, _, _ in nodes]
    wished = [sum(wish.weight for wish in wishes if meets_any((wish.term,), node)) for node in facts]
    apart = [crowd for crowd in crowds if crowd.kind == SOFT_ANTI_AFFINITY]
    shunned = [sum(crowd.amount * _company(crowd, node) for crowd in apart) for node in facts]
    least = min(shunned)
    scores = zip(
        _scaled([taints for _, taints, _ in nodes]),
        _scaled(wished),
        _scaled([each - least for each in shunned]),
        _evenness([crowd for crowd in crowds if crowd.kind == SOFT_SPREAD], facts),
        nodes,
        strict=True,
    )
    totals = [
        free + _PREFERENCE_WEIGHT * (wish + even - shun) - _TAINTS_WEIGHT * taints
        for taints, wish, shun, even, (_, _, free) in scores
    ]
    return facts[totals.index(max(totals))]


def _company(crowd: Crowd, node: NodeFact) -> int:
    return crowd.seen.get(node.labels[crowd.topology], 0) if crowd.topology in node.labels else 0


def _scaled(values: list[int]) -> list[int]:
    most = max(values) or 1
    return [_TOP * value // most for value in values]


def _evenness(spreads: list[Crowd], nodes: list[NodeFact]) -> list[int]:
    """Scores nodes by spread. A pod weighs more where there are many domains, and a node with no domain gets 0."""
    labelled = [node for node in nodes if all(crowd.topology in node.labels for crowd in spreads)] if spreads else []
    thousandths = dict.fromkeys((node.name for node in labelled), 500)  # which rounds to the nearest
    for crowd in spreads:
        each = _pod_weight(len({node.labels[crowd.topology] for node in labelled}))
        for node in labelled:
            thousandths[node.name] += each * _company(crowd, node) + 1000 * (crowd.amount - 1)
    loads = {name: load // 1000 for name, load in thousandths.items()}
    least, most = min(loads.values(), default=0), max(loads.values(), default=0)
    return [_TOP - _TOP * (loads[node.name] - least) // (most or 1) if node.name in loads else 0 for node in nodes]


@cache
def _pod_weight(domains: int) -> int:
    return int(1000 * Decimal(domains + 2).ln())
