"""Turns the passing of time into events for windows, and for budgets that have a schedule."""

from drainlog.manifests.windows import window_state
from drainlog.model.inputs import WindowChanged
from drainlog.model.policy import Window
from drainlog.model.units import Instant
from drainlog.state.cluster import State


class WindowWatch:
    def __init__(self) -> None:
        self.next_change: Instant | None = None
        self._states: dict[Window, tuple[bool, Instant | None]] = {}

    def changes(self, state: State, now: Instant) -> list[WindowChanged]:
        """Finds the windows that have opened or closed. Ask before each step, and again after it for new policies."""
        if not state.policies.windows and not self._states:
            return []
        self._states = {window: self._state(window, now) for window in state.policies.windows}
        self.next_change = min((until for _, until in self._states.values() if until is not None), default=None)
        recorded, until = dict(state.stored.clock.windows), dict(state.stored.clock.windows_until)
        return [
            WindowChanged(w, *found) for w, found in self._states.items() if (recorded.get(w), until.get(w)) != found
        ]

    def _state(self, window: Window, now: Instant) -> tuple[bool, Instant | None]:
        known = self._states.get(window)
        return known if known and (known[1] is None or now < known[1]) else window_state(window, now)
