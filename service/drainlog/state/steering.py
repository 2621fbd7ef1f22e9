"""Follows each steered move, from the request that sends its pod away until the successor has a node."""

from collections.abc import Iterator

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.units import HOUR, MINUTE, SECOND, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.persistent import JUDGED_MOVES
from drainlog.state.queue import Topic
from drainlog.state.records import Drain, MoveInFlight

BINDING_WAIT: Duration = MINUTE  # for a successor to be made, beyond its predecessor's grace period, and to be bound
JUDGED_FOR: Duration = 6 * HOUR  # so that steering is trusted again even if no pod moves meanwhile


def in_flight(state: State) -> Iterator[MoveInFlight]:
    """Gives the moves that have not ended. Some may have expired."""
    return (move for moves in state.stored.steering.in_flight.values() for move in moves.values())


def awaiting(state: State, owner: str, name: str, now: Instant) -> list[MoveInFlight]:
    """Lists the moves that a new pod of this owner may belong to, the oldest first."""
    moves = state.stored.steering.in_flight.get(owner, {}).values()
    return [move for move in moves if not move.successor and now < move.until and move.name in ("", name)]


def pod_sent(state: State, drain: Drain, pod: PodFact, at: Instant) -> None:
    """Begins a move as its request is decided, since the successor may be made before the answer comes."""
    leader = state.stored.leader
    if not (leader.steering and pod.owner and pod.active) or pod.detached or pod.uid in state.stored.pods.displaced:
        return
    if (planned := next((move.to for move in drain.pods.moves if move.uid == pod.uid), None)) is None:
        return
    home, at_once = state.nodes.get(state.destination(planned)), pod.owner.kind == "ReplicaSet"
    state.stored.steering.in_flight.setdefault(pod.owner.uid, {})[pod.uid] = MoveInFlight(
        pod=pod.uid,
        workload=pod.workload,
        drain=drain.id,
        until=at + BINDING_WAIT + (0 if at_once else pod.grace_seconds * SECOND),
        to=home.name if home and not home.drain and pod.namespace not in leader.unsteered else "",
        name=pod.name if pod.owner.kind == "StatefulSet" else "",
        imminent=at_once and drain.reason == Reason.UNDERUTILIZED,
    )
    state.queue.notify(Topic.IN_FLIGHT)


def pod_stays(state: State, uid: str) -> None:
    """Ends the move of a pod whose request was turned down."""
    pod = state.of(PodFact).get(uid)
    if pod and pod.owner and pod.active and uid in state.stored.steering.in_flight.get(pod.owner.uid, ()):
        _end(state, pod.owner.uid, uid)


def pod_changed(state: State, pod: PodFact, at: Instant, *, created: bool) -> None:
    if pod.owner is None or (moves := state.stored.steering.in_flight.get(pod.owner.uid)) is None:
        return
    if created and (candidates := awaiting(state, pod.owner.uid, pod.name, at)):
        taken = min(candidates, key=lambda move: move.to != pod.annotations.get(names.STEERED_TO))
        taken.successor, taken.until = pod.uid, at + BINDING_WAIT
        state.queue.notify(Topic.IN_FLIGHT)
    if pod.node and (move := next((move for move in moves.values() if move.successor == pod.uid), None)):
        _end(state, pod.owner.uid, move.pod)
        if move.to:  # one that the webhook never saw counts as a miss, since its luck says nothing for the next
            landed = pod.node == move.to == pod.annotations.get(names.STEERED_TO)
            _judge(state, [*state.stored.steering.landings, (at, landed)][-JUDGED_MOVES:])


def sweep(state: State, at: Instant) -> None:
    steering = state.stored.steering
    for owner, moves in list(steering.in_flight.items()):
        for uid in [uid for uid, move in moves.items() if move.until <= at]:
            _end(state, owner, uid)
    _judge(state, [landing for landing in steering.landings if at < landing[0] + JUDGED_FOR])


def _end(state: State, owner: str, pod: str) -> None:
    moves = state.stored.steering.in_flight
    del moves[owner][pod]
    if not moves[owner]:
        del moves[owner]
    state.queue.notify(Topic.IN_FLIGHT)


def _judge(state: State, landings: list[tuple[Instant, bool]]) -> None:
    steered = state.steers
    state.stored.steering.landings = landings
    if state.steers != steered:
        state.room_changed()
        for uid in state.pools:
            state.touch_pool(uid)
        for node in state.index.draining.values():
            state.touch_node(node)
