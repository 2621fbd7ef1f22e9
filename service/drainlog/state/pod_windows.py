"""Keeps each `drainlog.dev/disrupt-window` that a namespace's pods have, and when it is open."""

from itertools import islice

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.inputs import MOST_WINDOWS, PodWindow
from drainlog.state.cluster import State
from drainlog.state.queue import Topic
from drainlog.state.records import UsedWindow


def window_of(pod: PodFact | None) -> str | None:
    return pod.annotations.get(names.DISRUPT_WINDOW) if pod and pod.annotations and pod.active else None


def honoured(state: State, namespace: str) -> dict[str, UsedWindow]:
    """The windows that the namespace has had longest. With a limit for each, no tenant can use up another's."""
    return dict(islice(state.stored.clock.pod_windows.get(namespace, {}).items(), MOST_WINDOWS))


def pod_changed(state: State, namespace: str, old: PodFact | None, new: PodFact | None) -> None:
    if (before := window_of(old)) == (after := window_of(new)):
        return
    used = state.stored.clock.pod_windows.setdefault(namespace, {})
    if after is not None:
        used.setdefault(after, UsedWindow()).pods += 1
    if before is not None:
        used[before].pods -= 1
        if not used[before].pods:
            del used[before]
            for promoted in islice(used, MOST_WINDOWS - 1, MOST_WINDOWS):
                state.queue.notify(Topic.WINDOW, f"{namespace}/{promoted}")
    if not used:
        del state.stored.clock.pod_windows[namespace]


def worked_out(state: State, event: PodWindow) -> None:
    if used := state.stored.clock.pod_windows.get(event.namespace, {}).get(event.window):
        used.known = event
        state.queue.notify(Topic.WINDOW, f"{event.namespace}/{event.window}")
