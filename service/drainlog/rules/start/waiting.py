"""Keeps thousands of waiting nodes cheap: how often their deferrals change, and how often room is sought for them."""

from drainlog.model.decisions import Blocker, Decision, Deferred
from drainlog.model.policy import Reason
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.model.versions import PACED_DEFERRALS
from drainlog.rules.retry import doubled
from drainlog.rules.subjects import on_node
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

FREE_CHANGES = 3  # of a deferral in quick succession, before it is left to stand
FIRST_STAND: Duration = 15 * SECOND
LONGEST_STAND: Duration = 5 * MINUTE
MAX_LOOKS_FOR_ROOM = 100
MIN_LOOKS_FOR_ROOM, NODES_LOOKED_AT = 4, 20_000  # a look may go through every node, so a large cluster gets fewer
LOOK_TURN: Duration = SECOND

_FOR_ROOM = ("no-room", "launches-in-flight", "limits", "sold-out", "static-pool")


def defer(state: State, node: Node, reason: Reason, blocker: Blocker, ctx: Context) -> list[Decision]:
    """Records why a node waits. When one node flaps, that would otherwise change for all of its pool every time."""
    if node.deferral_key == f"{reason} {blocker.key}":
        return []
    if node.deferral and node.deferral.reason == reason and not ctx.reached(_stands_until(state, node)):
        return []
    return [Deferred(**on_node(node), rule=blocker.kind, reason=reason, blocker=blocker)]


def _stands_until(state: State, node: Node) -> Instant:
    if node.deferral is None or node.deferral_changes < FREE_CHANGES or not state.follows(PACED_DEFERRALS):
        return 0
    return node.deferral.since + doubled(FIRST_STAND, node.deferral_changes - FREE_CHANGES, LONGEST_STAND)


def resting(state: State, names: list[str], ctx: Context) -> set[str]:
    """Picks, of the nodes that need room before they start, those to skip this time.

    A look that finds none again leaves no trace in the log, so a turn that was cut could never get past many of them.
    The first in line are always looked at, and the others take turns.
    """
    nodes = [node for name in names if (node := state.nodes[name]).deferral]
    if state.follows(PACED_DEFERRALS):
        looks, period = (
            min(MAX_LOOKS_FOR_ROOM, max(MIN_LOOKS_FOR_ROOM, NODES_LOOKED_AT // (len(state.nodes) or 1))),
            LOOK_TURN,
        )
        standing = [(node, _stands_until(state, node)) for node in nodes]
        stuck = [
            node.name
            for node, until in standing
            if (node.deferral and node.deferral.kind in _FOR_ROOM) or not ctx.reached(until)
        ][looks // 2 :]
        looks -= looks // 2
    else:
        looks, period = MAX_LOOKS_FOR_ROOM, 5 * SECOND
        stuck = [node.name for node in nodes if node.deferral and node.deferral.kind == "no-room"]
    turns = -(-len(stuck) // looks)
    if turns <= 1:
        return set()
    ctx.depend_on(Topic.ROOM)
    turn = ctx.now // period
    restocked = [sold.until for sold in state.stored.sold_out.values() if ctx.reached(sold.until)]
    if turn <= max([state.stored.room_changed_at, *restocked]) // period + turns:
        ctx.reached((turn + 1) * period)
    return set(stuck).difference(stuck[turn % turns :: turns])
