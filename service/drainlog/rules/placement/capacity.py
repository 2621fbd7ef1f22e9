"""Whether a node's pods have somewhere to go, and which machines must be launched for them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import Blocker, Move, Replacement
from drainlog.model.facts import PodFact
from drainlog.model.policy import ROLLOUT_REASONS, OnDrain, Reason
from drainlog.model.scheduling import NAME_FIELD, Requirement
from drainlog.model.units import Price
from drainlog.rules.placement import launches, reservations
from drainlog.rules.placement.availability import shortages
from drainlog.rules.placement.launchable import offerings_for
from drainlog.rules.pods.successors import in_need, vacate
from drainlog.scheduling.destinations import Destinations
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.placing import Packing
from drainlog.state.cluster import State
from drainlog.state.pod_rules import named_rule
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node


class Room(NamedTuple):
    moves: tuple[Move, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    saving: Price = 0


class RoomSearch:
    """Shares the work of reserving among the nodes that are asked about. Close it before a fact is folded."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._trial = ExitStack()
        self.failed_checks = 0
        self.spent = False  # no more steps of the plan are checked in this look at the pool
        self.close()

    def close(self) -> None:
        """Gives up the room that was reserved. The search can be used again for the next drain."""
        self._trial.close()
        self._reserved: reservations.Reserved | None = None
        self._gaps: reservations.Gaps | None = None
        self._promised: dict[str, Blocker] | None = None
        self._flying: int | None = None
        self._used: dict[str, Counter[str]] = {}

    def note_start(self, node: Node, room: Room) -> None:
        """Adds a drain that has just started to what is reserved."""
        for to in (*(move.to for move in room.moves), *(r.key for r in room.replacements)):
            if self._promised is not None:
                self._promised.setdefault(self._state.destination(to), Blocker("destination", node.name))
        if room.replacements:
            self._flying, self._used = None, {}
        if self._reserved:
            self._reserved.add(node, room.moves, room.replacements)

    def promised(self, node: Node) -> Blocker | None:
        if self._promised is None:
            self._promised = reservations.promised(self._state)
        return self._promised.get(node.name)

    def used(self, node: Node) -> Counter[str]:
        """How much of its NodePool's limits is taken."""
        pool, template = node.policy.node_pool, node.policy.template
        if template and template.limits and pool not in self._used:
            self._used[pool] = launches.pool_usage(self._state, pool)
        return self._used.get(pool, Counter())

    def crowded(self, node: Node, launching: int = 1) -> Blocker | None:
        if self._flying is None:
            self._flying = len(launches.in_flight(self._state))
        return launches.too_many_launches(self._state.provider(node), self._flying, launching)

    def reserve(self) -> reservations.Reserved:
        """Sets room aside for open drains, until the search is closed."""
        if self._reserved is None:
            self._trial.enter_context(self._state.snapshot.trial())
            self._reserved, self._gaps = reservations.Reserved(self._state), None
        return self._reserved

    def may_settle(self, pods: list[PodFact]) -> bool:
        """Whether each pod alone is small enough for some node that is to stay. If not, no search is needed."""
        self._gaps = self._gaps or reservations.Gaps(self._state)
        if not (fit := self._gaps.take_each(pods)) or self._reserved:
            return fit
        self.reserve()  # only now, since most looks at a rolling pool end above
        return self.may_settle(pods)

    @contextmanager
    def vacated(self, node: Node, pods: list[PodFact]) -> Iterator[Destinations]:
        """A trial in which these pods have left the node, and so have those that were only expected there."""
        reserved = self.reserve()
        with (homes := reserved.destinations).without(node.name):
            unseated = largest_first(reserved.guests.get(node.name, ()))
            vacate(homes.snapshot, node.fact, pods + unseated)
            reservations.keep_surged(self._state, node, pods)
            homes.pack(unseated)
            yield homes


def find_room(
    state: State, node: Node, ctx: Context, search: RoomSearch, one_for_one: bool = False, reason: str = ""
) -> Room | Blocker:
    """Finds nodes for the pods of a drain that is about to start, and the machines to launch for the rest."""
    _depend_on_room(ctx)
    if blocker := search.promised(node):
        return blocker
    launcher = launches.Launcher(state, node, search.used(node), shortages(state, ctx), _must_go(reason))
    if _needs_twin(state, node, reason) and isinstance(twin := _replace(state, node, search, launcher), Room):
        return twin
    found = (_replace if one_for_one else _find)(state, node, search, launcher)
    if isinstance(found, Room) and not found.replacements and _strands_batch(state, node, search):
        return twin if isinstance(twin := _replace(state, node, search, launcher), Room) else found
    return found


def _needs_twin(state: State, node: Node, reason: str) -> bool:
    """Whether only a machine like the node is known to be room for one of its pods."""
    if reason not in ROLLOUT_REASONS or names.INSTANCE_TYPE not in node.fact.labels:
        return False
    unchecked = [pod for pod in state.index.node_pods(node.name).movers if _unchecked(state, pod)]
    return bool(unchecked and in_need(state, unchecked))


def _strands_batch(state: State, node: Node, search: RoomSearch) -> bool:
    """Whether the next pod of a Job that is awaited by default would fit nowhere, if no machine came for this one."""
    if not (state.provider(node).can_launch and any(offerings_for(node))):
        return False
    ctx, pods = Context(state.stored.now), state.index.node_pods(node.name).active
    batch = [
        pod
        for pod in pods
        if pod.owner and pod.runs_to_completion and named_rule(state, node, pod, ctx).action is OnDrain.SURGE
    ]
    if not batch:
        return False
    with search.vacated(node, batch) as homes:
        return bool(homes.pack(largest_first(batch)).left)


def _must_go(reason: str) -> bool:
    """Whether the drain starts although some pod fits on no node and no offering, so that its deadline can come."""
    return reason == Reason.EXPIRED


def stand_in(state: State, node: Node, ctx: Context, search: RoomSearch) -> Room:
    """Gives an interrupted node a machine like itself, if one can be launched. Its drain starts either way."""
    if not (node.notice and node.notice.replaceable and reservations.movers(state, node)):
        return Room()
    twin = launches.Launcher(state, node, search.used(node), shortages(state, ctx)).replace_one()
    return Room() if isinstance(twin, Blocker) or search.crowded(node) else Room(replacements=(twin,))


def _replace(state: State, node: Node, search: RoomSearch, launcher: launches.Launcher) -> Room | Blocker:
    """Finds room on a machine like the node, and on more if its pods need them."""
    if isinstance(twin := launcher.replace_one(), Blocker):
        return twin
    if crowded := search.crowded(node):
        return crowded
    pods = _onto_twin(state, reservations.movers(state, node), twin)
    with search.vacated(node, pods) as homes:
        found = launcher.launch_for(homes, pods, [twin])
    return found if isinstance(found, Blocker) else Room(moves_of(pods, found[0]), found[1])


def _unchecked(state: State, pod: PodFact) -> bool:
    return bool(pod.needs.unmodelled and pod.needs.unchecked(state.snapshot.schedulers))


def _onto_twin(state: State, pods: list[PodFact], twin: Replacement) -> list[PodFact]:
    """Ties to the twin the pods with constraints that drainlog cannot check, since their own node met them."""
    there = Requirement(NAME_FIELD, "In", (twin.key, state.destination(twin.key)))
    tied = [
        replace(pod, needs=replace(pod.needs, unmodelled=(), scheduler="", node_affinity=terms))
        for pod in pods
        if _unchecked(state, pod) and (terms := tuple((*term, there) for term in pod.needs.node_affinity or ((),)))
    ]
    return tied + [pod for pod in pods if not _unchecked(state, pod)]


def _find(state: State, node: Node, search: RoomSearch, launcher: launches.Launcher) -> Room | Blocker:
    pods = reservations.movers(state, node)
    if not pods:
        return Room()
    can_launch = state.provider(node).can_launch and (launcher.must_go or any(offerings_for(node)))
    crowded = search.crowded(node) if can_launch else None
    if crowded and not search.may_settle(pods):  # as for most nodes of a roll, at each look at the pool
        return crowded
    if crowded or not can_launch:
        with (homes := search.reserve().destinations).without(node.name):
            if homes.hopeless(pods[0]):  # in a full cluster, without the cost of moving pods
                return crowded or homes.why_not(pods[0])
    with search.vacated(node, pods) as homes:
        if crowded or not can_launch:
            packed = launches.pack_without_launch(state, homes, pods)
            if isinstance(packed, Blocker):
                return crowded or packed
            return crowded if crowded and launches.moving_twice(state, packed) else Room(moves_of(pods, packed))
        found = launcher.launch_for(homes, pods)
    if isinstance(found, Blocker):
        return found
    packing, replacements = found
    return search.crowded(node, len(replacements)) or Room(moves_of(pods, packing), replacements)


def check_room(state: State, node: Node, drain: Drain, ctx: Context) -> tuple[Move, ...] | Blocker:
    """Finds nodes again for a drain in Proposed or Preparing, with no more machines than it has asked for."""
    _depend_on_room(ctx)
    pods = reservations.movers(state, node)
    recorded, bound_at = {move.uid for move in drain.pods.moves}, state.stored.pods.bound_at
    if _must_go(drain.reason):
        pods = [pod for pod in pods if pod.uid in recorded or bound_at[pod.uid] > drain.started_at]
    if drain.machines.replacements and all(pod.uid in recorded for pod in pods if _unchecked(state, pod)):
        pods = _onto_twin(state, pods, drain.machines.replacements[0])
    if pods and (moves := _as_recorded(state, node, drain, pods)):
        return moves
    if blocker := reservations.promised(state).get(node.name):
        return blocker
    if not pods:
        return ()
    with state.snapshot.trial():
        homes = reservations.Reserved(state, but=node).destinations
        vacate(homes.snapshot, node.fact, pods)
        reservations.keep_surged(state, node, pods)
        for machine in reservations.expect_replacements(state, drain):
            homes.open(machine)
        # Later drains have been placed around the recorded moves, so these come first, as long as all the pods fit.
        with homes.trial():
            packing = homes.pack(pods, reservations.hints_of(state, drain), all_or_none=True)
        if packing.left:
            packing = homes.pack(pods, all_or_none=True)
        if packing.left:
            return homes.why_not(packing.left[0])
    return reservations.by_key(state, drain, moves_of(pods, packing))


def _as_recorded(state: State, node: Node, drain: Drain, pods: list[PodFact]) -> tuple[Move, ...]:
    """Confirms the recorded moves without a look at any other node. They left room for the drains before this one."""
    snapshot, reserved = state.snapshot, state.index.reservations
    if node.name in reserved.expected or in_need(state, reserved.unplaced_since(drain.id)):
        return ()
    hints = reservations.hints_of(state, drain)
    by_uid = {pod.uid: pod for pod in pods}
    if not by_uid.keys() <= hints.keys():
        return ()
    placed = {uid: name for uid, name in hints.items() if uid in by_uid}
    with snapshot.trial():
        vacate(snapshot, node.fact, pods)
        reservations.keep_surged(state, node, pods)
        for uid, name in placed.items():
            home = state.nodes.get(name)
            if not (home and reservations.is_destination(home)) or snapshot.filter_for(by_uid[uid]).refusal(home.fact):
                return ()
            snapshot.move(by_uid[uid], name)
    return reservations.by_key(state, drain, moves_of(pods, Packing(placed, [])))


def moves_of(pods: list[PodFact], packing: Packing) -> tuple[Move, ...]:
    """Lists the moves in the order of placing, in which each is known to fit."""
    subjects = {pod.uid: pod.subject() for pod in pods}
    return tuple(Move(uid, subjects[uid], to) for uid, to in packing.placed.items())


def _depend_on_room(ctx: Context) -> None:
    ctx.depend_on(Topic.ROOM)
    ctx.depend_on(Topic.NODES)  # a provider's answer, which names a replacement, shows only here
