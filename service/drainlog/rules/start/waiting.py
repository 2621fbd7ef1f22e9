"""Keeps thousands of waiting nodes cheap: how often their deferrals change, and how often room is sought for them."""

from drainlog.model.decisions import Blocker, Decision, Deferred
from drainlog.model.policy import Reason
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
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


def defer(node: Node, reason: Reason, blocker: Blocker, ctx: Context) -> list[Decision]:
    """Records why a node waits. When one node flaps, that would otherwise change for all of its pool every time."""
    if node.deferral_key == f"{reason} {blocker.key}":
        return []
    if node.deferral and node.deferral.reason == reason and not ctx.reached(_stands_until(node)):
        return []
    return [Deferred(**on_node(node), rule=blocker.kind, reason=reason, blocker=blocker)]


def _stands_until(node: Node) -> Instant:
    if node.deferral is None or node.deferral_changes < FREE_CHANGES:
        return 0
    return node.deferral.since + doubled(FIRST_STAND, node.deferral_changes - FREE_CHANGES, LONGEST_STAND)


def resting(state: State, names: list[str], ctx: Context) -> set[str]:
    """Picks, of the nodes that need room before they start, those to skip this time.

    A look that finds none again leaves no trace in the log, so a turn that was cut could never get past many of them.
    The first in line are always looked at, and the others take turns.
    """
    looks = min(MAX_LOOKS_FOR_ROOM, max(MIN_LOOKS_FOR_ROOM, NODES_LOOKED_AT // (len(state.nodes) or 1)))
    stuck = [
        name
        for name in names
        if (deferral := state.nodes[name].deferral)
        and (deferral.kind in _FOR_ROOM or not ctx.reached(_stands_until(state.nodes[name])))
    ][looks // 2 :]
    looks -= looks // 2
    turns = -(-len(stuck) // looks)
    if turns <= 1:
        return set()
    ctx.depend_on(Topic.ROOM)
    turn = ctx.now // LOOK_TURN
    restocked = [sold.until for sold in state.stored.machines.sold_out.values() if ctx.reached(sold.until)]
    if turn <= max([state.stored.room_changed_at, *restocked]) // LOOK_TURN + turns:
        ctx.reached((turn + 1) * LOOK_TURN)
    return set(stuck).difference(stuck[turn % turns :: turns])
