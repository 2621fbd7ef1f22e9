"""Sends a consolidation's pods one at a time where room is tight, so that none takes the only home of another."""

from collections.abc import Iterator
from contextlib import contextmanager

from drainlog.model import names
from drainlog.model.actions import Evict, Surge
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PodFact
from drainlog.model.units import SECOND, Duration
from drainlog.rules.consolidation.progress import pending_since
from drainlog.rules.consolidation.seating import Seating
from drainlog.rules.placement import reservations
from drainlog.rules.pods.successors import vacate
from drainlog.rules.pods.verdict import Verdict
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked, orders_to_try
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Displaced, Drain, Node
from drainlog.state.steering import BINDING_WAIT

TAINTS_AWAITED_FOR: Duration = 30 * SECOND


def held_back(state: State, node: Node, drain: Drain, due: list[Verdict], ctx: Context) -> set[str] | Blocker:
    """Picks, of the pods whose turn it is, those that must wait. It refuses if going on would strand a pod."""
    left = left_on(state, node)
    if left and (pending := stranded(state, drain, ctx)):
        return pending
    unsent = [pod for pod in left if not _sent(state, pod)]
    # The room of a pod that was refused may have been taken since.
    if any(refused(state, verdict.pod) and not verdict.refusals for verdict in due):
        staying = [pod for pod in left if refused(state, pod) or not _sent(state, pod)]
        if isinstance(blocker := _order_if_tight(state, node, drain, staying), Blocker):
            return blocker
    waiting = {pod.uid for pod in unsent} & {verdict.pod.uid for verdict in due}
    if not waiting or _under_way(state, node, drain, ctx) or _taints_awaited(state, drain, ctx):
        return waiting
    if isinstance(order := _order_if_tight(state, node, drain, unsent), Blocker):
        return order
    return waiting - {next(pod.uid for pod in order if pod.uid in waiting)} if order else set()


def left_on(state: State, node: Node) -> list[PodFact]:
    """Lists the pods that have yet to leave, and will need room."""
    return [
        pod for pod in reservations.movers(state, node) if pod.active and pod.uid not in state.stored.pods.displaced
    ]


@contextmanager
def room_for(state: State, node: Node, drain: Drain, pods: list[PodFact]) -> Iterator[Seating]:
    """Opens a trial in which the pods are off their node, and other drains have had the room that they need."""
    snapshot = state.snapshot
    with snapshot.trial():
        reservations.Reserved(state, but=node)
        vacate(snapshot, node.fact, pods)
        reservations.keep_surged(state, node, pods)
        snapshot.keep_preferences(state.steers, node.name, tuple(_successors(state, drain)))
        homes = [
            other.fact
            for other in state.nodes.values()
            if reservations.is_destination(other) and other.name not in state.stored.plan.step_of
        ]
        yield Seating(snapshot, homes, labels_asked(snapshot, pods))


def _displaced(state: State, drain: Drain) -> Iterator[Displaced]:
    return filter(None, (state.stored.pods.displaced.get(move.uid) for move in drain.pods.moves))


def _successors(state: State, drain: Drain) -> Iterator[PodFact]:
    """Gives those that have a node."""
    for row in (each.row for each in _displaced(state, drain) if each.row.replacement_node):
        there = state.index.pods_on.get(row.replacement_node or "", {}).values()
        yield from (pod for pod in there if (pod.namespace, pod.name) == (row.namespace, row.replacement_pod))


def fit_in_any_order(ranking: Ranking, pods: list[PodFact]) -> bool:
    with ranking.trial():
        return ranking.place_with_ease(largest_first(pods))


def _order_if_tight(state: State, node: Node, drain: Drain, pods: list[PodFact]) -> list[PodFact] | Blocker | None:
    """Gives None if the pods fit in any order."""
    with room_for(state, node, drain, pods) as ranking:
        return None if fit_in_any_order(ranking, pods) else _order(ranking, largest_first(pods))


def _order(ranking: Ranking, pods: list[PodFact]) -> list[PodFact] | Blocker:
    """Finds an order in which the pods fit: those with the fewest homes first, if that will do."""
    # A pod with no home yet waits for a neighbour, or for its spread to even out.
    by_homes = sorted(pods, key=lambda pod: ranking.homes(pod) or len(ranking.snapshot.nodes))
    for order in (by_homes, *orders_to_try(pods)):
        with ranking.trial():
            if (left := ranking.place(order)) is None:
                break
            blocker = ranking.why_not(left)
    else:
        return blocker
    return sorted(order, key=lambda pod: ranking.choose(pod) is None)


def _sent(state: State, pod: PodFact) -> bool:
    surge = state.attempt(pod.uid, Surge.SLOT)  # an earlier drain may have given the pod back
    return state.attempt(pod.uid, Evict.TYPE) is not None or (surge is not None and surge.request == Surge.TYPE)


def refused(state: State, pod: PodFact) -> bool:
    attempt = state.attempt(pod.uid, Evict.TYPE)
    return attempt is not None and attempt.turned_down and not attempt.pending


def stranded(state: State, drain: Drain, ctx: Context) -> Blocker | None:
    """Finds a successor that has long been without a node. The drain's own node may be the only one with room."""
    ctx.depend_on(Topic.POOL, drain.policy_uid)
    unscheduled = state.index.pods_on.get("", {})
    for displaced in _displaced(state, drain):
        successor = unscheduled.get(displaced.replacement)
        if successor and ctx.reached(pending_since(state, successor) + BINDING_WAIT):
            return Blocker("pending-pod", "", successor.namespace, successor.name)
    return None


def _taints_awaited(state: State, drain: Drain, ctx: Context) -> bool:
    """Whether a node that has just joined the plan has yet to get its soft taint. Pods sent now could land there."""
    if ctx.reached((drain.draining_at or 0) + TAINTS_AWAITED_FOR):
        return False
    ctx.depend_on(Topic.ROOM)
    planned = (state.nodes[name] for name in state.stored.plan.step_of)
    return any(reservations.is_destination(n) and not n.fact.has_taint(names.PLANNED_TAINT) for n in planned)


def _under_way(state: State, node: Node, drain: Drain, ctx: Context) -> bool:
    """Whether a pod that was sent has no successor on a node yet."""
    ctx.depend_on(Topic.POOL, drain.policy_uid)
    for displaced in _displaced(state, drain):
        if displaced.owner and displaced.row.replacement_node is None:
            grace = (displaced.row.grace_seconds or 0) * SECOND
            if displaced.replacement or not ctx.reached(displaced.row.at + grace + BINDING_WAIT):
                return True
    # A pod that its PDB holds keeps its turn, as the others could take its room meanwhile.
    movers = (pod for pod in state.pods(node.name) if pod.active and (pod.detached or pod.reschedulable))
    return any(_sent(state, pod) and pod.uid not in state.stored.pods.displaced for pod in movers)
