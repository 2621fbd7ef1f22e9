"""The notifications that are open or not yet delivered. Each is stored before it is sent, and marked after."""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec
from msgspec.structs import replace

from drainlog.errors import Unreachable
from drainlog.model.storable import to_json
from drainlog.model.units import DAY, MINUTE, Duration, Instant
from drainlog.notify.notification import Delivery, Entry, Message, Notification
from drainlog.store.database import Connection, query
from drainlog.store.instants import as_instant, as_timestamp

KEEP: Duration = 3 * DAY  # after its end, for a receiver that is down
LOOK_BACK: Duration = 10 * MINUTE  # a row of `pod_disruptions` may be corrected after its time
REPEAT_RESOLVED: Duration = 5 * MINUTE  # Alertmanager asks this of its clients
_ROWS_AT_A_TIME = 1000

_LOAD = f"""
SELECT json_build_object(
    'key', key, 'kind', kind, 'labels', labels, 'summary', summary, 'description', description, 'link', link,
    'since', {as_instant("since")}, 'until', {as_instant("until")})::text, deliveries
FROM drainlog.notifications WHERE cluster = $1 ORDER BY since, key
"""
_SAVE = f"""
INSERT INTO drainlog.notifications (cluster, key, kind, labels, summary, description, link, since, until, deliveries)
SELECT $1, key, kind, labels, summary, description, link, {as_timestamp("since")}, {as_timestamp("until")}, deliveries
FROM jsonb_to_recordset($2) AS given(notification jsonb, deliveries jsonb), jsonb_to_record(notification) AS fields(
    key text, kind text, labels jsonb, summary text, description text, link text, since bigint, until bigint)
ON CONFLICT (cluster, key) DO UPDATE SET summary = excluded.summary, description = excluded.description,
    link = excluded.link, since = excluded.since, until = excluded.until, deliveries = excluded.deliveries
"""
_FORGET = "DELETE FROM drainlog.notifications WHERE cluster = $1 AND key = ANY($2)"
_READ_UNTIL = f"SELECT {as_instant('read_until')} FROM drainlog.notification_cursors WHERE cluster = $1"
_ADVANCE = f"""
INSERT INTO drainlog.notification_cursors (cluster, read_until) VALUES ($1, {as_timestamp("$2")})
ON CONFLICT (cluster) DO UPDATE SET read_until = excluded.read_until
"""
_HEAD = f"""
SELECT epoch, (SELECT {as_instant("at")} FROM drainlog.events e WHERE e.cluster = $1 AND e.position = c.position)
FROM drainlog.clusters c WHERE cluster = $1
"""


class Outbox:
    def __init__(self, conn: Connection, cluster: str, epoch: int, receivers: Sequence[str]) -> None:
        self._conn, self._cluster, self._epoch, self._receivers = conn, cluster, epoch, receivers
        self.entries: dict[str, Entry] = {}
        self._unsaved: set[str] = set()
        self._read_until: Instant | None = None

    async def load(self) -> Self:
        for text, deliveries in await query(self._conn, _LOAD, self._cluster):
            found = msgspec.json.decode(text, type=Notification)
            self.entries[found.key] = Entry(found, msgspec.json.decode(deliveries, type=dict[str, Delivery]))
        rows = await query(self._conn, _READ_UNTIL, self._cluster)
        self._read_until = rows[0][0] if rows else None
        return self

    async def unread(self, now: Instant) -> tuple[Instant, Instant]:
        """Gives the span of the log to read next. It raises if this process is left over from an earlier leader."""
        [(epoch, last)] = await query(self._conn, _HEAD, self._cluster)
        if epoch != self._epoch:
            raise Unreachable("another replica leads now.")
        end = last or self._read_until or now
        return max(min(self._read_until or end, end) - LOOK_BACK, now - KEEP), end

    async def reconcile(self, found: Iterable[Notification], span: tuple[Instant, Instant], now: Instant) -> int:
        """Stores what was found, and ends what was not. Returns how many it gave up on, undelivered."""
        current = {notification.key: notification for notification in found}
        changed = [entry for notification in current.values() if (entry := self._merged(notification))]
        old: list[Entry] = []
        for key, entry in self.entries.items():
            until = entry.notification.until
            if until is None and key not in current:
                ended = replace(entry.notification, until=max(now, entry.notification.since + 1))
                changed.append(Entry(ended, entry.deliveries))
            # Until it is before the span, it could be found again.
            elif until is not None and until < span[0] and key not in current:
                old += [entry] if until < now - KEEP or self._delivered(entry, now) else []

        keys, self._unsaved = self._unsaved - {entry.notification.key for entry in changed}, set()
        rows = [*changed, *(self.entries[key] for key in keys if key in self.entries)]
        if rows or old or self._read_until is None or self._read_until + MINUTE <= span[1]:
            await self._write(rows, [entry.notification.key for entry in old], span[1])
        self.entries |= {entry.notification.key: entry for entry in changed}
        for entry in old:
            del self.entries[entry.notification.key]
        return sum(any(entry.is_news(receiver, now) for receiver in self._receivers) for entry in old)

    def mark(self, receiver: str, accepted: Iterable[Message], now: Instant) -> None:
        """Notes what a receiver has accepted. The next `reconcile` stores it."""
        for sent, firing in accepted:
            entry = self.entries.get(sent.key)
            if entry is None or entry.notification.since != sent.since:
                continue  # it has begun again meanwhile
            before = entry.deliveries.get(receiver)
            delivery = before or Delivery(now)
            if not firing and delivery.resolved_at is None:
                delivery = replace(delivery, resolved_at=now)
            if delivery != before:
                entry.deliveries[receiver] = delivery
                self._unsaved.add(sent.key)

    def _merged(self, found: Notification) -> Entry | None:
        """The entry for a notification, if it is new or has changed. Its labels identify an alert, so they stay."""
        if (entry := self.entries.get(found.key)) is None:
            return Entry(found)
        known = entry.notification
        found = replace(found, labels=known.labels)
        if known.until is not None and found.until is None:
            # It is back. That is news only to a receiver that was told of its end.
            unaware = {r: d for r, d in entry.deliveries.items() if d.resolved_at is None and d.fired_at < known.until}
            return Entry(replace(found, since=max(found.since, known.until)), unaware)
        found = replace(found, since=known.since, until=known.since if found.until == found.since else found.until)
        return None if found == known else Entry(found, entry.deliveries)

    def _delivered(self, entry: Entry, now: Instant) -> bool:
        deliveries = (entry.deliveries.get(receiver) for receiver in self._receivers)
        return all(d and d.resolved_at is not None and d.resolved_at + REPEAT_RESOLVED <= now for d in deliveries)

    async def _write(self, entries: list[Entry], forgotten: list[str], read_until: Instant) -> None:
        await query(self._conn, "BEGIN")  # `transaction` has no time limit. Any failure ends the process
        for start in range(0, len(entries), _ROWS_AT_A_TIME):
            await query(self._conn, _SAVE, self._cluster, to_json(entries[start : start + _ROWS_AT_A_TIME]).decode())
        await query(self._conn, _FORGET, self._cluster, forgotten)
        await query(self._conn, _ADVANCE, self._cluster, read_until)
        await query(self._conn, "COMMIT")
        self._read_until = read_until
