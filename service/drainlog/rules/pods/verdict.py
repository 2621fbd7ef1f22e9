"""One verdict for each pod: what a drain does with it, when, and why. Drains, Guard and `plan` all go by it."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from drainlog.model.decisions import Blocker
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.units import SECOND, Duration, Instant
from drainlog.rules.pods import filters, protection
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


class Fate(StrEnum):
    FINISHED = auto()  # it has ended, or has been terminating for so long that it is no longer awaited
    LEFT = auto()  # it is not evicted, and dies with the node
    STOPPING = auto()
    HELD = auto()  # it is not evicted, and waits for the deadline
    EVICT = auto()


class Verdict(NamedTuple):
    pod: PodFact
    fate: Fate
    protections: Sequence[Blocker] = ()  # they hold it, unless its fate says that they are overridden
    pdbs: Sequence[PdbFact] = ()
    force_at: Instant | None = None  # when it is deleted, if it is still there

    @property
    def awaited(self) -> bool:
        return self.fate is not Fate.FINISHED and self.fate is not Fate.LEFT

    @property
    def refusals(self) -> list[Blocker]:
        """The PDBs for which the API server would refuse to evict it, as far as the log can tell."""
        return protection.pdb_blockers(self.pod, self.pdbs) if protection.would_refuse(self.pod, self.pdbs) else []


def allowance(pod: PodFact, period: Duration | None) -> Duration:
    """The pod's own grace period, capped by the drain's."""
    own = pod.grace_seconds * SECOND
    return own if period is None else min(own, period)


def force_at(pod: PodFact, deadline: Instant, period: Duration | None) -> Instant:
    return deadline - allowance(pod, period)


def verdicts(state: State, node: Node, ctx: Context) -> list[Verdict]:
    """Judges each of the node's pods, for its drain or for one that would begin now."""
    drain, known, pods = node.drain, state.of(PdbFact), state.index.node_pods(node.name)
    ctx.topics |= pods.topics
    found = []
    for pod in state.pods(node.name):
        if not state.awaits(pod, ctx):
            found.append(Verdict(pod, Fate.LEFT if pod.left_by_drains and not pod.terminal else Fate.FINISHED))
            continue
        protections = filters.protections(state, pod, ctx) if pod.active else []
        held = protections and not (drain and drain.enforced)
        fate = Fate.STOPPING if pod.deleted is not None else Fate.HELD if held else Fate.EVICT
        due = force_at(pod, drain.deadline, drain.period) if drain and drain.deadline is not None else None
        pdbs = [known[uid] for uid in pods.pdbs.get(pod.uid, ())]
        if pdbs and not protections and filters.goes_with_node(state, pod, pdbs):
            fate, due = Fate.LEFT, None
        found.append(Verdict(pod, fate, protections, pdbs, due))
    return found


def awaited_pods(state: State, node: Node, ctx: Context) -> list[Verdict]:
    return [verdict for verdict in verdicts(state, node, ctx) if verdict.awaited]
