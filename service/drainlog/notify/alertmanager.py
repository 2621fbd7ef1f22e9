"""Keeps one Alertmanager up to date. It stores no alerts on disk, so all of them are sent again every minute."""

from drainlog.model.units import HOUR, MINUTE, Duration, Instant, format_instant
from drainlog.notify.http import post
from drainlog.notify.notification import TRAITS, Message
from drainlog.notify.outbox import REPEAT_RESOLVED, Outbox
from drainlog.notify.settings import Endpoint

RESEND: Duration = MINUTE
# An alert with no end would be resolved after Alertmanager's `resolve_timeout`, which is 5 minutes unless it is set
# lower. With one, it outlasts a failover or an outage of the database.
VALID: Duration = HOUR
ALERTS_AT_A_TIME = 100  # Alertmanager sets no limit, but a proxy before it often takes only 1 MB


class Alertmanager:
    def __init__(self, endpoint: Endpoint, console_url: str, outbox: Outbox) -> None:
        self.endpoint, self._console_url, self._outbox = endpoint, console_url, outbox
        self._resend_at: Instant = 0
        self._its_time: Instant | None = None  # by its own clock, at its last answer

    async def deliver(self, now: Instant) -> int:
        """Sends what is due, and returns how many requests that took."""
        name, resending = self.endpoint.name, not now < self._resend_at <= now + RESEND
        # Labels identify an alert, and a pause can have those of the one before it. The one that fires counts.
        alerts: dict[frozenset[tuple[str, str]], list[Message]] = {}
        news, repeats = {}, {}
        for entry in self._outbox.entries.values():
            notification, delivery = entry.notification, entry.deliveries.get(name)
            identity = frozenset([*notification.labels.items(), ("alertname", notification.kind)])
            alerts.setdefault(identity, []).append(Message(notification, entry.firing(name, now)))
            if delivery is None or entry.is_news(name, now):
                news[identity] = alerts[identity]
            elif resending and (delivery.resolved_at is None or now < delivery.resolved_at + REPEAT_RESOLVED):
                repeats[identity] = alerts[identity]
        due = list((news | repeats).values())
        batches = [due[start : start + ALERTS_AT_A_TIME] for start in range(0, len(due), ALERTS_AT_A_TIME)]
        for batch in batches:
            self._its_time = await post(
                self.endpoint, [self._alert(max(twins, key=_precedence), now) for twins in batch]
            )
            self._outbox.mark(name, (message for twins in batch for message in twins), now)
        if resending:
            self._resend_at = now + RESEND
        return len(batches)

    def _alert(self, message: Message, now: Instant) -> dict[str, object]:
        notification, firing = message
        link, severity = self._console_url + notification.link, TRAITS[notification.kind].severity
        # An end that is still to come by its clock resolves nothing: it keeps the later end that it has.
        end = now + VALID if firing else max(now - VALID, min(now, self._its_time or now - RESEND))
        return {
            "labels": {"alertname": notification.kind, "severity": severity, **notification.labels},
            "annotations": {"summary": message.summary, "description": notification.description, "console": link},
            "startsAt": format_instant(min(notification.since, now, end)),  # it refuses an end before the start
            "endsAt": format_instant(end),
            "generatorURL": link,
        }


def _precedence(message: Message) -> tuple[bool, bool, Instant]:
    return message.firing, message.notification.until is None, message.notification.since
