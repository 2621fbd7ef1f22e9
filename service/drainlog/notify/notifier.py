"""Fills the outbox, and has each receiver empty it at its own pace, so that one that hangs holds up no other."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_duration
from drainlog.model.wording import count
from drainlog.notify.alertmanager import Alertmanager
from drainlog.notify.http import NotDelivered
from drainlog.notify.outbox import KEEP, Outbox
from drainlog.notify.protocol import Orders, Report
from drainlog.notify.settings import Protocol
from drainlog.notify.slack import Slack
from drainlog.notify.sources import Sources, View
from drainlog.store.database import Connection

POLL: Duration = SECOND
LONGEST_RETRY: Duration = MINUTE
IDLE_SHARE = 4  # in a large wave, it rests this many times as long as it has worked

Receiver = Alertmanager | Slack


class Notifier:
    def __init__(self, conn: Connection, orders: Orders, report: Callable[[Report], None]) -> None:
        settings, self._conn, self._report = orders.settings, conn, report
        self.view = View()
        self._sources = Sources(orders.cluster, settings.stuck_after)
        self._outbox = Outbox(conn, orders.cluster, orders.epoch, [endpoint.name for endpoint in settings.endpoints])
        self.receivers: list[Receiver] = [
            (Slack if endpoint.protocol is Protocol.SLACK else Alertmanager)(
                endpoint, settings.console_url, self._outbox
            )
            for endpoint in settings.endpoints
        ]
        self._failures = dict.fromkeys(self.receivers, 0)  # in a row

    async def load(self) -> Self:
        await self._outbox.load()
        return self

    async def run(self, clock: Callable[[], Instant]) -> None:
        async def keep_delivering(receiver: Receiver) -> None:
            while True:
                began = time.process_time()
                wait = await self.deliver(receiver, clock())
                await asyncio.sleep(max(wait / SECOND, time.process_time() - began))

        # With part of the outlook, it would resolve what it has merely not been shown yet.
        while not self.view.latest.complete:
            await asyncio.sleep(POLL / SECOND / 10)
        await self.look(clock())
        async with asyncio.TaskGroup() as tasks:
            for receiver in self.receivers:
                tasks.create_task(keep_delivering(receiver))
            while True:
                began = time.monotonic()
                await self.look(clock())
                await asyncio.sleep(max(POLL / SECOND, IDLE_SHARE * (time.monotonic() - began)))

    async def look(self, now: Instant) -> None:
        span = await self._outbox.unread(now)
        found = await self._sources.recorded(self._conn, span[0])
        figures = await self._sources.recount(self._conn, self.view, now)
        found += self._sources.lasting(self.view, figures, now)
        found += await self._sources.outages(self._conn, self.view, span[0], now)
        if lost := await self._outbox.reconcile(found, span, now):
            self._report(Report(failure=f"gave up on {count(lost, 'notification')} after {format_duration(KEEP)}"))

    async def deliver(self, receiver: Receiver, now: Instant) -> Duration:
        """Sends what is due, and returns how long to wait before the next time."""
        report, wait = Report(receiver.endpoint.name), POLL
        try:
            report.requests = await receiver.deliver(now)
            self._failures[receiver] = 0
        except NotDelivered as error:
            self._failures[receiver] += 1
            report.failure = str(error)
            wait = max(error.retry_after, min(POLL << min(self._failures[receiver], 10), LONGEST_RETRY))
        report.waiting = sum(entry.is_news(report.receiver, now) for entry in self._outbox.entries.values())
        self._report(report)
        return wait
