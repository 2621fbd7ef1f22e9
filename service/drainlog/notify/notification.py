"""A notification, its kinds, and how far it has come with each receiver."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from drainlog.model.units import MINUTE, Duration, Instant, format_instant

# How long one that is already over is shown as firing. Alertmanager says nothing of an alert that ends before its
# group is next flushed, which by default is every 5 minutes.
HOLD: Duration = 15 * MINUTE


class Kind(StrEnum):
    """Its value is the alert's name. The most pressing comes first."""

    OUTAGE = "DrainlogOutage"
    OUTAGE_AHEAD = "DrainlogOutageAhead"
    WILL_BE_FORCED = "DrainlogPodWillBeForced"
    FORCED = "DrainlogPodForced"
    STUCK = "DrainlogDrainStuck"
    WAITING = "DrainlogNodesStuck"
    ROLLOUT_STOPPED = "DrainlogRolloutStopped"
    REWOUND = "DrainlogLogWentBackwards"
    PAUSED = "DrainlogPaused"
    ROLLOUT_ENDED = "DrainlogRolloutEnded"


class Traits(NamedTuple):
    severity: str
    title: str
    hold: Duration = HOLD


TRAITS = {
    Kind.OUTAGE: Traits("warning", "Workloads with no Ready pod"),
    Kind.OUTAGE_AHEAD: Traits("warning", "Outages that cannot be avoided"),
    Kind.WILL_BE_FORCED: Traits("warning", "Pods that will be forced", hold=0),  # a late warning would only mislead
    Kind.FORCED: Traits("warning", "Pods that were forced"),
    Kind.STUCK: Traits("warning", "Stuck drains"),
    Kind.WAITING: Traits("warning", "Nodes that make no progress"),
    Kind.ROLLOUT_STOPPED: Traits("warning", "Rollouts that have stopped"),
    Kind.REWOUND: Traits("warning", "Logs that have gone backwards"),
    Kind.PAUSED: Traits("info", "Pauses"),
    Kind.ROLLOUT_ENDED: Traits("info", "Rollouts that have ended"),
}


class Notification(msgspec.Struct, frozen=True):
    key: str
    kind: Kind
    labels: dict[str, str]
    summary: str
    description: str
    link: str  # a path in the console
    since: Instant
    until: Instant | None = None  # for what takes no time, such as a forced delete, the same as `since`

    @property
    def subject(self) -> str:
        """What it is about, in a word."""
        return next((self.labels[name] for name in ("workload", "node", "policy") if name in self.labels), "everything")


class Delivery(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """When a receiver accepted the notification, and its end."""

    fired_at: Instant
    resolved_at: Instant | None = None


class Entry(msgspec.Struct):
    notification: Notification
    deliveries: dict[str, Delivery] = {}  # by receiver

    def firing(self, receiver: str, now: Instant) -> bool:
        """Whether the receiver should have it as firing. What ended before it was told fires for a while."""
        until, delivery = self.notification.until, self.deliveries.get(receiver)
        if until is None:
            return True
        fired_at = delivery.fired_at if delivery else now
        if delivery and (delivery.resolved_at is not None or fired_at < until > self.notification.since):
            return False
        return now < fired_at + TRAITS[self.notification.kind].hold

    def is_news(self, receiver: str, now: Instant) -> bool:
        """Whether the receiver has yet to hear of its beginning, or of its end."""
        delivery = self.deliveries.get(receiver)
        return delivery is None or (delivery.resolved_at is None and not self.firing(receiver, now))


class Message(NamedTuple):
    """One notification as it is sent. The entry may change while the request is on its way."""

    notification: Notification
    firing: bool

    @property
    def summary(self) -> str:
        """Says so if it is told only after it has ended."""
        notification = self.notification
        if self.firing and notification.until not in (None, notification.since):
            return f"{notification.summary} (over since {format_instant(notification.until or 0)})"
        return notification.summary
