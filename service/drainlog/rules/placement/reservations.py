"""The room that is left once every open drain has had what it needs."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import Blocker, Phase
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import Taint
from drainlog.rules.reasons.drifted import drift
from drainlog.rules.reasons.manual import requested
from drainlog.scheduling.offerings import add_machine
from drainlog.scheduling.packing import Packer, largest_first
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.cluster import State
from drainlog.state.records import Drain, Node

_REMOVAL_TAINTS = (names.DISRUPTED_TAINT, *names.PEER_TAINTS, names.OUT_OF_SERVICE_TAINT)
_DISRUPTED = Taint(names.DISRUPTED_TAINT, "NoSchedule")


def is_destination(node: Node) -> bool:
    fact = node.fact
    leaving = node.drain or node.deleting or requested(fact) or any(t.key in _REMOVAL_TAINTS for t in fact.taints)
    return not leaving and fact.ready and node.initialized and not fact.unschedulable and not fact.held


def destinations(state: State) -> list[NodeFact]:
    """Lists the nodes that may take pods: the emptiest first, and those that are to go themselves last."""
    snapshot = state.snapshot

    def rank(node: Node) -> tuple[bool, int, str]:
        used, room = snapshot.requested(node.name), node.fact.allocatable
        fullness = sum(1000 * used.get(name, 0) // max(room.get(name, 0), 1) for name in ("cpu", "memory"))
        return drift(node) is not None or node.name in state.stored.plan.step_of, fullness, node.name

    return [node.fact for node in sorted(filter(is_destination, state.nodes.values()), key=rank)]


def open_drains(state: State) -> list[tuple[Node, Drain]]:
    """Lists the open drains, the oldest first."""
    return sorted(((n, n.drain) for n in state.index.draining.values() if n.drain), key=lambda pair: pair[1].id)


def promised(state: State) -> dict[str, Blocker]:
    """Finds the nodes to which open drains send pods. A drain that rests at Drained counts on none."""
    found: dict[str, Blocker] = {}
    for source, drain in open_drains(state):
        if drain.phase is not Phase.DRAINED:
            for to in dict.fromkeys([*(move.to for move in drain.moves), *(r.key for r in drain.replacements)]):
                found.setdefault(state.destination(to), Blocker("destination", source.name))
    return found


def movers(state: State, node: Node) -> list[PodFact]:
    return largest_first(pod for pod in state.index.pods_on.get(node.name, {}).values() if pod.reschedulable)


def vacate(snapshot: ClusterSnapshot, node: NodeFact, pods: list[PodFact]) -> None:
    """Takes the pods off the node and taints it. It stays, since it still counts as a domain for their spread."""
    for pod in pods:
        snapshot.remove(pod)
    if not any(taint.key in _REMOVAL_TAINTS for taint in node.taints):
        snapshot.add(replace(node, taints=(*node.taints, _DISRUPTED)))


def expect_replacements(state: State, drain: Drain) -> list[NodeFact]:
    """Adds those of a drain's machines that are not Ready yet to the layout."""
    missing = (r for r in drain.replacements if not state.replacement_ready(r.key))
    return [add_machine(state.snapshot, r.offering, state.destination(r.key)) for r in missing]


def hints_of(state: State, drain: Drain) -> dict[str, str]:
    return {move.uid: state.destination(move.to) for move in drain.moves}


def reserve(state: State, but: Node | None = None) -> tuple[Packer, dict[str, list[PodFact]]]:
    """Places the pods of open drains, inside a trial. It also says, by node, which had no recorded move there."""
    snapshot, packer = state.snapshot, Packer(state.snapshot, destinations(state))
    drains = [(n, drain) for n, drain in open_drains(state) if n is not but and n.removed_at is None]
    waiting: dict[int | None, list[PodFact]] = {}  # by drain
    for uid, displaced in state.index.replacing.items():
        if (pod := state.index.pods_on.get("", {}).get(uid)) and pod.active:
            waiting.setdefault(displaced.row.disruption_id, []).append(pod)

    # Every recorded move comes before any pod that has to look for a place.
    homeless: list[tuple[list[PodFact], list[NodeFact]]] = []
    for node, drain in drains:
        pods = movers(state, node)
        vacate(snapshot, node.fact, pods)
        machines, hints = expect_replacements(state, drain), hints_of(state, drain)
        placed = packer.pack([pod for pod in pods if pod.uid in hints], machines, hints, only_machines=True).placed
        homeless.append(([pod for pod in pods if pod.uid not in placed] + waiting.pop(drain.id, []), machines))
    homeless.append(([pod for pods in waiting.values() for pod in pods], []))

    guests: dict[str, list[PodFact]] = {}
    for pods, machines in homeless:
        by_uid = {pod.uid: pod for pod in pods}
        for uid, name in packer.pack(largest_first(pods), machines).placed.items():
            guests.setdefault(name, []).append(by_uid[uid])
    packer.settle()
    return packer, guests
