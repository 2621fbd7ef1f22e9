"""Goes through a span of the log once, measuring it and writing the script that repeats it."""

from msgspec.structs import replace

from drainlog.model.decisions import Decision
from drainlog.model.facts import (
    AttachmentFact,
    ControllerFact,
    DaemonSetFact,
    Fact,
    Kind,
    NamespaceFact,
    NodeClaimFact,
    NodeFact,
    NodePoolFact,
    PdbFact,
    PodFact,
    PolicyFact,
    PolicyFileFact,
    PvcFact,
    PvFact,
)
from drainlog.model.inputs import ConditionChanged, ControllerStarted, Removed
from drainlog.model.log import Entry
from drainlog.model.policy import Offering
from drainlog.model.rows import DrainRow, WatchGapRow
from drainlog.model.units import MINUTE, Instant
from drainlog.sim.whatif.demand import Demand
from drainlog.sim.whatif.fleet import Fleet
from drainlog.sim.whatif.script import AddPod, Change, EditPod, EndPod, Script, SetPolicies, Timed, Want
from drainlog.sim.whatif.tally import Tally
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import drop_rows, take_rows

_COPIED = (NamespaceFact, PvFact, PvcFact, PdbFact)
# At one instant: the cluster before the owners, and the owners before their pods.
_TURNS: dict[type[Change], int] = {Want: 1, AddPod: 2, EditPod: 3, EndPod: 3}


class Recorded:
    def __init__(self, state: State, start: Instant) -> None:
        """`state` is the cluster at the start, and is folded on from there."""
        drop_rows(state)
        self.state, self.start = state, start
        self.tally = Tally(start, state.stored.pods.displaced)
        self.demand = Demand(state, start)
        self.fleet = Fleet(state, start)
        self.gaps: dict[tuple[int, str], WatchGapRow] = {}
        self.under_way = len(state.index.draining)
        self.offerings: dict[tuple[str, str, str], Offering] = {}  # the latest of each that has a price
        self.policies: list[SetPolicies] = []
        self._changes: list[Timed] = []
        self._batch = 0
        self._policies_changed(start)
        for kind in (*_COPIED, AttachmentFact):
            self._changes += [(start, _wish(fact)) for fact in state.facts[kind.KIND].values()]
        for fact in (*state.of(NodeFact).values(), *state.index.pods_on.get("", {}).values()):
            self.tally.changed(None, fact, start)
        for node in state.index.draining.values():
            assert node.drain
            self.tally.drain(node.drain.id, start, start, node.drain.phase)

    def read(self, entry: Entry) -> None:
        state, event, at = self.state, entry.event, max(entry.at, self.start)
        if entry.batch != self._batch:
            self._batch = entry.batch
            self._take_rows()
        if not isinstance(event, Fact | Removed | ConditionChanged):
            apply(state, entry)
            if isinstance(event, Decision):
                self.fleet.decided(event)
            elif isinstance(event, ControllerStarted):
                self._policies_changed(at)
            return
        facts = state.facts[event.KIND if isinstance(event, Fact) else event.kind]
        old = facts.get(event.uid)
        apply(state, entry)
        new = facts.get(event.uid)
        self.tally.changed(old, new, at)
        match fact := new or old:
            case PodFact():
                self.demand.pod_changed(old, new, at)
                self.fleet.pod_changed(old, new, at)
            case NodeFact() if new:
                self.fleet.node_changed(state.nodes[fact.name], at)
            case NodeFact():
                self.fleet.node_removed(fact, at)
            case NodeClaimFact() if (node := state.index.machines.get(fact.provider_id)) and node.removed_at is None:
                self.fleet.node_changed(node, at)
            case DaemonSetFact():
                self.demand.daemon_set_changed(fact, at, present=new is not None)
            case ControllerFact() if new:
                self.demand.controller_changed(fact, at)
            case PolicyFact():
                self._policies_changed(at)
            case Fact() if isinstance(fact, _COPIED) and not (old and new and _wish(old) == _wish(new)):
                self._changes.append((at, _wish(fact) if new else Removed(fact.KIND, fact.uid)))

    def _take_rows(self) -> None:
        rows = take_rows(self.state)
        self.tally.take(rows, max(self.start, self.state.stored.now))
        for row in rows:
            if isinstance(row, DrainRow):
                self.fleet.drain_changed(row)
            elif isinstance(row, WatchGapRow) and row.kind != Kind.KUBE_EVENT and row.until != row.since:
                self.gaps[row.position, row.kind] = row

    def _policies_changed(self, at: Instant) -> None:
        facts = (fact for kind in (PolicyFact, PolicyFileFact, NodePoolFact) for fact in self.state.of(kind).values())
        unreported = tuple(replace(fact, reported_generation=0, reported_error="") for fact in facts)
        change = SetPolicies(unreported, self.state.stored.leader.max_mode)
        if self.policies[-1:] != [change]:
            self.policies.append(change)
            self._changes.append((at, change))
        for offering in (offering for fact in unreported for offering in fact.settings.offerings):
            if offering.price is not None:
                self.offerings[offering.instance_type, offering.capacity_type, offering.zone] = offering

    def script(self, end: Instant, autoscale: bool) -> Script:
        """`autoscale`: every pool has an autoscaler, whether or not the log shows one at work."""
        self._take_rows()
        fleet = self.fleet
        changes = [*self._changes, *fleet.changes(), *self.demand.changes(end, fleet.simulated)]
        changes.sort(key=lambda timed: (timed[0], _TURNS.get(type(timed[1]), 0 if timed[0] == self.start else 2)))
        seen = fleet.autoscaled or any(isinstance(f, NodePoolFact) for set_ in self.policies for f in set_.facts)
        timed, steering = fleet.launch_time(), self.state.stored.leader.steering
        launch_time, shapes = MINUTE if timed is None else timed, fleet.shapes(autoscale)
        return Script(self.start, end, changes, fleet.launched(), seen or autoscale, launch_time, steering, shapes)


def _wish(fact: Fact) -> Fact:
    """A PDB's status follows from its pods."""
    if not isinstance(fact, PdbFact):
        return fact
    return replace(fact, allowed=0, healthy=0, desired=0, expected=0, stale=False, sync_failed=False)
