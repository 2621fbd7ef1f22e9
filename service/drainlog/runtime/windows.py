"""Turns the passing of time into events: for the windows of policies and of pods, and for timed holds and pauses."""

from collections.abc import Iterable, Iterator

from drainlog.manifests.windows import pod_window, window_state
from drainlog.model.inputs import Input, Lapsed, PodWindow, WindowChanged
from drainlog.model.policy import Window
from drainlog.model.units import Instant
from drainlog.state.cluster import State
from drainlog.state.pod_windows import honoured
from drainlog.state.stops import lapses_at

POD_WINDOWS_AT_A_TIME = 10  # while the rules may run, since each can take a few milliseconds


class WindowWatch:
    def __init__(self) -> None:
        self.next_change: Instant | None = None
        self._states: dict[Window, tuple[bool, Instant | None]] = {}

    def after(self, inputs: Iterable[Input], state: State, now: Instant) -> Iterator[Input]:
        """Gives a step's inputs, and once those have been folded, what time has changed."""
        yield from inputs
        yield from self.changes(state, now)

    def changes(self, state: State, now: Instant) -> list[WindowChanged | PodWindow | Lapsed]:
        """Finds what is due, and sets `next_change`."""
        self._states = {window: self._state(window, now) for window in state.policies.windows}
        recorded, until = dict(state.stored.clock.windows), dict(state.stored.clock.windows_until)
        changed = [
            WindowChanged(w, *found) for w, found in self._states.items() if (recorded.get(w), until.get(w)) != found
        ]
        ends = [
            (lapses_at(state, row.expires_at), row) for row in state.stored.stops.values() if row.expires_at is not None
        ]
        renewals = [
            (at, namespace, window)
            for namespace in state.stored.clock.pod_windows
            for window, used in honoured(state, namespace).items()
            if (at := used.known.renew_at if used.known else 0) is not None
        ]
        due = sorted(each for each in renewals if each[0] <= now)
        most = POD_WINDOWS_AT_A_TIME if state.current and not state.syncing else len(due)
        worked_out = [pod_window(namespace, window, now) for _, namespace, window in due[:most]]
        times = [at for _, at in self._states.values()] + [each.renew_at for each in worked_out]
        times += [at for at, _ in ends if at > now] + [at for at, _, _ in renewals if at > now]
        self.next_change = now if due[most:] else min((at for at in times if at is not None), default=None)
        return [*changed, *worked_out, *(Lapsed(row.kind, row.name, row.expires_at) for at, row in ends if at <= now)]

    def _state(self, window: Window, now: Instant) -> tuple[bool, Instant | None]:
        known = self._states.get(window)
        return known if known and (known[1] is None or now < known[1]) else window_state(window, now)
