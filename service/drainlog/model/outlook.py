"""What lies ahead of the open drains. It is worked out from the committed state, and is never stored."""

from drainlog.model.base import Value
from drainlog.model.decisions import Blocker
from drainlog.model.rows import BlockerRow, StallRow
from drainlog.model.units import Duration, Instant, format_duration, format_instant


class Forecast(Value, frozen=True):
    """When a pod will be deleted for its drain's deadline, unless it has left by then."""

    at: Instant
    grace: Duration
    unhonoured: tuple[str, ...] = ()  # the annotations that would still protect it then
    held: bool = False  # waiting is not expected to free it
    lapses: bool = False  # it waits only for a do-not-disrupt that ends in time
    outage: bool = False  # its workload has no Ready pod on another node


class PodOutlook(Value, frozen=True):
    uid: str
    namespace: str
    name: str
    workload: str
    forecast: Forecast | None = None
    unavoidable: str = ""  # why its workload must be down while it moves, if so


class DrainOutlook(Value, frozen=True):
    id: int
    node: str
    policy: str
    reason: str
    actor: str
    phase: str
    draining_at: Instant | None
    deadline: Instant | None
    deadline_source: str
    queued: bool  # Guard has yet to take it on, so its pods may be deleted later than forecast
    enforced: bool  # it evicts pods past their do-not-disrupt
    blockers: tuple[BlockerRow, ...]
    pods: tuple[PodOutlook, ...]  # those that it awaits

    def warning(self, forecast: Forecast) -> str:
        """Words a forecast, to follow the pod's name."""
        when = f"at {format_instant(forecast.at)}" + (" or later, once Guard takes the drain on" if self.queued else "")
        text = (
            f"will be deleted {when}, with {format_duration(forecast.grace)} of grace, "
            f"if it is still on node {self.node}. The drain's deadline comes from {self.deadline_source}."
        )
        if forecast.outage:
            text += " Its workload has no Ready pod on another node, so that would be an outage."
        if forecast.unhonoured:
            since = "in this drain, so it may be evicted sooner" if self.enforced else "from then on"
            text += f" The pod's annotation {' and '.join(forecast.unhonoured)} will not be honoured {since}."
        return text


class StoppedRollout(Value, frozen=True):
    id: int
    policy: str
    done: int
    waiting: int
    node: str
    blocker: Blocker | None


class Outage(Value, frozen=True):
    """A workload that has no Ready pod."""

    workload: str
    since: Instant
    lost_node: str = ""  # one that is not Ready, and has a pod of it


class Outlook(Value, frozen=True):
    """The drains that have changed since the last outlook, and all that stands still."""

    drains: tuple[DrainOutlook, ...] = ()
    ended: tuple[int, ...] = ()
    stopped: tuple[StoppedRollout, ...] = ()
    stalls: tuple[StallRow, ...] = ()
    all_paused: bool = False
    outages: tuple[Outage, ...] = ()
    complete: bool = False  # by now, each drain that was open at the start has been in one
