"""The room that is left once every open drain has had what it needs."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import Blocker, Move, Phase
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import OnDrain
from drainlog.rules.pods import surge
from drainlog.rules.reasons.due import waits_its_turn
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.reasons.manual import requested
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import Packer, largest_first
from drainlog.scheduling.placing import allocation
from drainlog.scheduling.shapes import PLANNED
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node


def is_destination(node: Node) -> bool:
    fact = node.fact
    leaving = node.drain or node.deleting or requested(fact) or fact.closed
    return not leaving and fact.ready and node.initialized and not fact.unschedulable and not fact.held


def destinations(state: State) -> list[NodeFact]:
    """Lists the nodes that may take pods: the emptiest first, and those that are to go themselves last."""
    snapshot = state.snapshot

    def rank(node: Node) -> tuple[bool, int, str]:
        snapshot.spend(1)
        fullness = allocation(snapshot.requested(node.name), node.fact.allocatable, whole=1000)
        return waits_its_turn(state, node) or node.name in state.stored.plan.step_of, fullness, node.name

    return [node.fact for node in sorted(filter(is_destination, state.nodes.values()), key=rank)]


def open_drains(state: State) -> list[tuple[Node, Drain]]:
    """Lists the open drains, the oldest first."""
    return sorted(((n, n.drain) for n in state.index.draining.values() if n.drain), key=lambda pair: pair[1].id)


def promised(state: State) -> dict[str, Blocker]:
    """Finds the nodes to which open drains send pods. A drain that rests at Drained counts on none."""
    found: dict[str, Blocker] = {}
    for source, drain in open_drains(state):
        if drain.phase is not Phase.DRAINED:
            for to in dict.fromkeys(
                [*(move.to for move in drain.pods.moves), *(r.key for r in drain.machines.replacements)]
            ):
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
    """Lists the pods that will need room elsewhere. One with no owner, or that is awaited to its end, does not."""
    ctx = Context(state.stored.now)
    return largest_first(
        pod
        for pod in state.index.pods_on.get(node.name, {}).values()
        if pod.reschedulable and pod.owner and rule_for(state, node, pod, ctx).action is not OnDrain.WAIT_COMPLETED
    )


def keep_surged(state: State, node: Node, pods: list[PodFact]) -> None:
    """Leaves on the node, in a trial, a copy of each pod that will still run when its successor is scheduled."""
    ctx = Context(state.stored.now)
    for pod in pods:
        if surge.expected(state, node, pod, ctx):
            labels = {key: value for key, value in pod.labels.items() if key != names.TEMPLATE_HASH}
            state.snapshot.add(replace(pod, uid=f"{pod.uid}/detached", labels=labels, detached=True))


def vacate(snapshot: ClusterSnapshot, node: NodeFact, pods: list[PodFact]) -> None:
    """Takes the pods off the node and taints it. It stays, since it still counts as a domain for their spread."""
    for pod in pods:
        snapshot.remove(pod)
    if not node.closed:
        snapshot.add(node.tainted)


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


def reserve(state: State, but: Node | None = None) -> tuple[Packer, dict[str, list[PodFact]]]:
    """Places the pods of open drains, inside a trial. It also says, by node, which had no recorded move there."""
    snapshot = state.snapshot
    for pod in movers(state, but) if but else ():
        snapshot.add(pod)
    packer = Packer(snapshot, destinations(state))
    drains = [(n, drain) for n, drain in open_drains(state) if n is not but and n.removed_at is None]
    waiting: dict[int | None, list[PodFact]] = {}  # by drain
    for pod in state.index.unscheduled_replacements():
        waiting.setdefault(state.index.replacing[pod.uid].row.disruption_id, []).append(pod)

    # Every recorded move comes before any pod that has to look for a place.
    homeless: list[tuple[list[PodFact], list[NodeFact]]] = []
    for node, drain in drains:
        snapshot.spend(5)
        pods = state.index.reservations.unplaced(node.name)
        vacate(snapshot, node.fact, pods)
        machines = expect_replacements(state, drain)
        homeless.append((pods + waiting.pop(drain.id, []), machines))
    homeless.append(([pod for pods in waiting.values() for pod in pods] + _crowded_out(state, but), []))

    guests: dict[str, list[PodFact]] = {}
    for pods, machines in homeless:
        seat(packer, pods, guests, machines)
    packer.settle()
    return packer, guests


def seat(
    packer: Packer, pods: list[PodFact], guests: dict[str, list[PodFact]], machines: Sequence[NodeFact] = ()
) -> None:
    """Places pods that have no recorded move, and notes on which node each is expected."""
    by_uid = {pod.uid: pod for pod in pods}
    for uid, name in packer.pack(largest_first(pods), machines).placed.items() if pods else ():
        guests.setdefault(name, []).append(by_uid[uid])


def _crowded_out(state: State, but: Node | None) -> list[PodFact]:
    """Takes pods off the nodes to which their recorded moves can no longer take them."""
    snapshot, found = state.snapshot, []
    for name, expected in state.index.reservations.expected.items():
        fact, used = snapshot.nodes.get(name), snapshot.requested(name)
        takes_pods = fact and (fact.uid.startswith(PLANNED) or is_destination(state.nodes[name]))
        if not (
            fact and takes_pods and all(used.get(r, 0) <= fact.allocatable.get(r, 0) for r in ("cpu", "memory", "pods"))
        ):
            found += [pod for pod in expected.values() if not (but and pod.node == but.name)]
    for pod in found:
        snapshot.remove(pod)
    return found
