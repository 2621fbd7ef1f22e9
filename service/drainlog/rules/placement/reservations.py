"""The room that is left once every open drain has had what it needs."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import Blocker, Move, Phase, Replacement
from drainlog.model.facts import NodeFact, PdbFact, PodFact
from drainlog.model.policy import Mode
from drainlog.model.units import Instant
from drainlog.rules.pods import surge
from drainlog.rules.pods.successors import in_need, leaving, vacate
from drainlog.rules.reasons.due import due_from
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.reasons.manual import requested
from drainlog.scheduling.destinations import Destinations
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.shapes import PLANNED
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node


def is_destination(node: Node) -> bool:
    fact = node.fact
    leaving = node.drain or node.deleting or fact.closed or (requested(fact) and node.dismissed is None)
    return not leaving and fact.ready and node.initialized and not fact.unschedulable and not node.held


def _if_destination(node: Node) -> NodeFact | None:
    return node.fact if is_destination(node) else None


def _drained_from(node: Node) -> Instant | None:
    return due_from(node) if node.policy.mode is Mode.MANAGE else None


def to_be_drained(state: State, node: Node) -> bool:
    """Whether drainlog is to drain the node as well, so that a pod sent there would move twice."""
    return (since := _drained_from(node)) is not None and since <= state.stored.now


def open_drains(state: State) -> list[tuple[Node, Drain]]:
    """Lists the open drains, the oldest first."""
    return sorted(((n, n.drain) for n in state.index.draining.values() if n.drain), key=lambda pair: pair[1].id)


def promised(state: State) -> dict[str, Blocker]:
    """Finds the nodes to which open drains send pods. A drain that rests at Drained counts on none."""
    found: dict[str, Blocker] = {}
    for source, drain in open_drains(state):
        if drain.phase is not Phase.DRAINED:
            homes = [move.to for move in drain.pods.moves] + [r.key for r in drain.machines.replacements]
            for to in dict.fromkeys(homes):
                found.setdefault(state.destination(to), Blocker("destination", source.name))
    # Of a step's several machines, one may stay empty until the pods of its later nodes come, or of a later step.
    for step in state.stored.plan.steps.values():
        for key in step.keys if step.more else ():
            found.setdefault(state.destination(key), Blocker("destination", step.nodes[0]))
        for name in map(state.destination, step.homes):
            if (home := state.nodes.get(name)) and is_empty(state, home):
                found.setdefault(name, Blocker("destination", step.nodes[0]))
    return found


def movers(state: State, node: Node) -> list[PodFact]:
    """Lists the pods that will need room elsewhere, the largest first, each with the needs of its successor."""
    return largest_first(in_need(state, state.index.node_pods(node.name).movers))


def surged(state: State, node: Node) -> list[PodFact]:
    """Gives a detached copy of each pod that will still run when its successor is scheduled, and bears on where."""
    ctx, pdbs, found = Context(state.stored.now), state.of(PdbFact), []
    pods = state.index.node_pods(node.name)
    for pod, workload in pods.sociable:
        # A quick test first, since the planner's input asks this of every node.
        uids = pods.pdbs.get(pod.uid)
        short = len(state.index.workloads[workload].alive) == 1 or (uids and not pdbs[uids[0]].allowed)
        if short and surge.expected(state, node, pod, ctx):
            labels = {key: value for key, value in pod.labels.items() if key != names.TEMPLATE_HASH}
            found.append(replace(pod, uid=f"{pod.uid}/detached", labels=labels, detached=True))
    return found


def keep_surged(state: State, node: Node, pods: list[PodFact]) -> None:
    """Leaves on the node, in a trial, those of the pods that will still run when their successors are scheduled."""
    copies = {f"{pod.uid}/detached" for pod in pods}
    for copy in surged(state, node):
        if copy.uid in copies:
            state.snapshot.add(copy)


def expect_replacements(state: State, drain: Drain) -> list[NodeFact]:
    """Adds those of a drain's machines that are not Ready yet to the layout."""
    missing = (r for r in drain.machines.replacements if not state.replacement_ready(r.key))
    return [add_machine(state.snapshot, r.offering, state.destination(r.key)) for r in missing]


def hints_of(state: State, drain: Drain) -> dict[str, str]:
    return {move.uid: state.destination(move.to) for move in drain.pods.moves}


def by_key(state: State, drain: Drain, moves: Iterable[Move]) -> tuple[Move, ...]:
    """Names each destination that is one of the drain's replacements by its key, as recorded moves do."""
    keys = {state.destination(r.key): r.key for r in drain.machines.replacements}
    return tuple(Move(move.uid, move.pod, keys.get(move.to, move.to)) for move in moves)


class Gaps:
    """The free CPU and memory of the nodes that are to stay. Reserving more can only take from it."""

    def __init__(self, state: State) -> None:
        snapshot, table = state.snapshot, state.index.node_table
        homes, drained_from = table(state.nodes, _if_destination), table(state.nodes, _drained_from)
        staying = homes.keys() - {name for name, since in drained_from.items() if since <= state.stored.now}
        snapshot.spend(len(staying) // 4)
        self._largest: list[tuple[int, int]] = []  # less those that another exceeds in both
        for gap in sorted([snapshot.load(name).rank_on(homes[name])[2:] for name in staying], reverse=True):
            if not self._largest or gap[1] > self._largest[-1][1]:
                self._largest.append(gap)

    def take_each(self, pods: Iterable[PodFact]) -> bool:
        sizes = ((pod.needs.requests.get("cpu", 0), pod.needs.requests.get("memory", 0)) for pod in pods)
        return all(any(cpu <= gap[0] and memory <= gap[1] for gap in self._largest) for cpu, memory in sizes)


class Reserved:
    """Sets room aside for the pods of open drains, inside a trial."""

    def __init__(self, state: State, but: Node | None = None) -> None:
        self._state, snapshot = state, state.snapshot
        self.guests: dict[str, list[PodFact]] = {}  # by node: the pods that are expected there with no recorded move
        for pod in state.index.node_pods(but.name).movers if but else ():
            snapshot.add(pod)
        drains = [(n, drain) for n, drain in open_drains(state) if n is not but and n.removed_at is None]
        waiting: dict[int | None, list[PodFact]] = {}  # by drain
        for pod in state.index.unscheduled_replacements():
            waiting.setdefault(state.index.replacing[pod.uid].row.disruption_id, []).append(pod)

        # Every recorded move comes before any pod that has to look for a place.
        homeless: list[tuple[list[PodFact], list[NodeFact]]] = []
        for node, drain in drains:
            snapshot.spend(5)
            pods = in_need(state, state.index.reservations.unplaced(node.name))
            vacate(snapshot, node.fact, pods)
            machines = expect_replacements(state, drain)
            homeless.append((pods + waiting.pop(drain.id, []), machines))
        homeless.append(([pod for pods in waiting.values() for pod in pods] + _crowded_out(state, but), []))
        for pods, machines in homeless:
            self._seat(pods, machines)

    @cached_property
    def destinations(self) -> Destinations:
        """The room that is left. Ask for it before the snapshot is changed any further."""
        state = self._state
        nodes = state.index.node_table(state.nodes, _if_destination)
        return Destinations(state.snapshot, list(nodes.values()), leaving(state))

    def add(self, node: Node, moves: Iterable[Move], replacements: Iterable[Replacement]) -> None:
        """Adds a drain that has just started, which is far less work than beginning anew."""
        state, destinations = self._state, self.destinations
        snapshot, pods = destinations.snapshot, {pod.uid: pod for pod in movers(state, node)}
        unseated = self.guests.pop(node.name, [])
        destinations.close(node.name)
        vacate(snapshot, node.fact, [*pods.values(), *unseated])
        for replacement in replacements:
            if not state.replacement_ready(replacement.key):
                add_machine(snapshot, replacement.offering, replacement.key)
        for move in moves:
            snapshot.move(pods.pop(move.uid), to := state.destination(move.to))
            if destinations.is_open(to):
                destinations.open(state.nodes[to].fact)
        destinations.settle()
        self._seat([*pods.values(), *unseated])

    def _seat(self, pods: list[PodFact], machines: Sequence[NodeFact] = ()) -> None:
        """Places pods that have no recorded move. A machine on its way serves only the drain that asked for it."""
        if not pods:
            return
        destinations, by_uid = self.destinations, {pod.uid: pod for pod in pods}
        for machine in machines:
            destinations.open(machine)
        for uid, name in destinations.pack(largest_first(pods)).placed.items():
            self.guests.setdefault(name, []).append(by_uid[uid])
        for machine in machines:
            destinations.close(machine.name)
        destinations.settle()


def _crowded_out(state: State, but: Node | None) -> list[PodFact]:
    """Takes pods off the nodes to which their recorded moves can no longer take them."""
    snapshot, found = state.snapshot, []
    for name, expected in state.index.reservations.expected.items():
        fact, used = snapshot.nodes.get(name), snapshot.requested(name)
        takes_pods = fact and (fact.uid.startswith(PLANNED) or is_destination(state.nodes[name]))
        fits = fact and all(used.get(r, 0) <= fact.allocatable.get(r, 0) for r in ("cpu", "memory", "pods"))
        if not (takes_pods and fits):
            found += [pod for pod in expected.values() if not (but and pod.node == but.name)]
    for pod in found:
        snapshot.remove(pod)
    return in_need(state, found)
