"""A team's own hours: outside its `drainlog.dev/disrupt-window`, a pod is do-not-disrupt."""

from collections.abc import Iterable

from drainlog.model import names
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import PodFact
from drainlog.model.inputs import MOST_WINDOWS, PodWindow
from drainlog.model.units import MAX_INSTANT, Instant, format_instant
from drainlog.rules.pods.protection import DO_NOT_DISRUPT
from drainlog.state.cluster import State
from drainlog.state.pod_windows import honoured, window_of
from drainlog.state.queue import Context, Topic


def _known(state: State, pod: PodFact, window: str, ctx: Context) -> PodWindow:
    ctx.depend_on(Topic.WINDOW, f"{pod.namespace}/{window}")
    used = state.stored.clock.pod_windows.get(pod.namespace, {}).get(window)
    if used and used.known:
        return used.known
    if used is None or window in honoured(state, pod.namespace):
        return PodWindow(pod.namespace, window)
    return PodWindow(pod.namespace, window, problem=f"its namespace has {MOST_WINDOWS} other windows, the most allowed")


def _ahead(known: PodWindow, ctx: Context) -> tuple[Instant | None, Instant | None]:
    """When it closes if it is open, and when it next opens if that is known."""
    closes = None
    for start, end in known.openings:
        if not ctx.reached(start):
            return closes, start
        closes = None if ctx.reached(end) else end
    return closes, None


def outside(known: PodWindow, pod: PodFact, ctx: Context) -> Blocker | None:
    """Protects the pod unless its window is known to be open."""
    closes, opens = _ahead(known, ctx)
    if closes:
        return None
    figures: Evidence = {"window": known.window}
    if known.problem:
        figures["flaw"] = known.problem
    elif opens is not None:
        figures["opens"] = format_instant(opens)
    return Blocker(DO_NOT_DISRUPT, names.DISRUPT_WINDOW, pod.namespace, pod.name, figures)


def outside_window(state: State, pod: PodFact, ctx: Context) -> list[Blocker]:
    """Under clock skew, no window is open."""
    if (window := window_of(pod)) is None:
        return []
    known = _known(state, pod, window, ctx)
    blocker = outside(PodWindow(pod.namespace, window) if state.skewed else known, pod, ctx)
    return [blocker] if blocker else []


def closed_until(state: State, pod: PodFact, now: Instant, until: Instant) -> bool:
    """Whether the pod has a window that is not open at any time in between."""
    if (window := window_of(pod)) is None:
        return False
    return not any(now < end and start <= until for start, end in _known(state, pod, window, Context(now)).openings)


def last_chance(state: State, pods: Iterable[PodFact], ctx: Context) -> bool:
    """Whether some pod's window is open, and will be closed from before the last of the others opens until after.

    A drain that waited for all to be open at once might never start. One that started sooner would only keep its node
    out for longer.
    """
    windows = [_ahead(_known(state, pod, window, ctx), ctx) for pod in pods if (window := window_of(pod)) is not None]
    all_opened = max((opens or MAX_INSTANT for closes, opens in windows if not closes), default=0)
    return not state.skewed and any(closes and opens and closes <= all_opened < opens for closes, opens in windows)
