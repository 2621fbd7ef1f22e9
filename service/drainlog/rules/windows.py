"""Whether a policy's windows and its pause let a reason go ahead now, and when they next will."""

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.policy import Settings, Window
from drainlog.model.units import format_instant
from drainlog.state.cluster import State
from drainlog.state.records import Node


def closed(state: State, settings: Settings, reason: str) -> Blocker | None:
    """Says that the reason has windows and none is open. One of which the log says nothing yet is closed."""
    windows = [entry.window for entry in settings.windows if entry.covers(reason)]
    if not windows or any((window, True) in state.stored.windows for window in windows):
        return None
    until = dict(state.stored.windows_until)
    first = min(windows, key=lambda window: (window not in until, until.get(window, 0)))
    return Blocker("window", first.schedule, figures=next_change(state, first))


def next_change(state: State, window: Window | None) -> Evidence:
    until = dict(state.stored.windows_until).get(window) if window else None
    return {} if until is None else {"until": format_instant(until)}


def paused(node: Node) -> Blocker | None:
    return Blocker("paused", node.policy.name) if node.paused else None
