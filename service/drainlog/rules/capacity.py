"""Whether a node's pods have somewhere to go, and which machines must be launched for them."""

from typing import NamedTuple

from drainlog.model.decisions import Blocker, Move, Replacement
from drainlog.model.policy import Reason
from drainlog.model.units import Price
from drainlog.state.agenda import ROOM, When
from drainlog.state.cluster import State
from drainlog.state.records import Drain, Node


class Room(NamedTuple):
    moves: tuple[Move, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    saving: Price = 0


def find_room(state: State, node: Node, reason: Reason, when: When) -> Room | Blocker:
    """For a drain that is about to start."""
    when.follow(ROOM)
    return _unplaced(state, node) or Room()


def check_room(state: State, node: Node, drain: Drain, when: When) -> tuple[Move, ...] | Blocker:
    """For a drain in Proposed or Preparing, with no more machines than those that it has asked for."""
    return _unplaced(state, node) or ()


def _unplaced(state: State, node: Node) -> Blocker | None:
    pod = next((pod for pod in state.pods(node.name) if pod.reschedulable), None)
    return Blocker("no-room", "", pod.namespace, pod.name) if pod else None
