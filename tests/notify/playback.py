"""Plays a simulated run as a leader would commit it, with the forecaster and a notifier beside it."""

import os
import time
from contextlib import asynccontextmanager
from unittest import mock

import msgspec

from drainlog.model.outlook import Outlook
from drainlog.model.storable import to_json
from drainlog.model.units import MINUTE, SECOND, format_instant, parse_duration
from drainlog.notify.notifier import Notifier
from drainlog.notify.protocol import Orders
from drainlog.notify.settings import read_settings
from drainlog.runtime.forecaster import Forecaster
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.store.database import connect
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer
from tests import scenario as s

CONSOLE = "https://drainlog.example.com"


def lately(*parts, **spec):
    """Simulates the last 50 minutes. So Alertmanager's clock agrees on which alerts have ended, and which have not."""
    start = int(time.time()) * SECOND - 50 * MINUTE
    return s.simulate(*parts, start=format_instant(start), duration="50m", **spec)


def second_blow():
    """Node a expires with a deadline of 20m. The successor of db-0 is never Ready, so db-1 is not forced."""
    rules = s.policy(expireAfter="1h", terminationGracePeriod="20m")
    pods = [s.pod(f"db-{n}", "a", app="db", owner="StatefulSet", start_after="Never") for n in range(2)]
    return [rules, s.node("a", age="59m"), s.node("spare", None), *pods]


def fail(name, error):
    raise error


class Playback:
    def __init__(self, run):
        self.start = self.now = run.start
        self.state, self._batches = State(), [batch for batch in run.simulation.controller.log if batch.entries]
        self.forecaster = Forecaster(self.state, fail)

    def at(self, offset):
        return self.start + parse_duration(offset)

    def stamp(self, offset):
        return format_instant(self.at(offset))

    def batches(self, offset):
        self.now = self.at(offset)
        while self._batches and self._batches[0].entries[0].at <= self.now:
            batch = self._batches.pop(0)
            for entry in batch.entries:
                apply(self.state, entry)
            self.forecaster.note(batch.rows, batch.entries[0].at)
            yield batch

    def outlooks(self, now):
        yield self.forecaster.advance(now)
        while self.forecaster.behind:
            yield self.forecaster.advance(now)


class Notified(Playback):
    def __init__(self, run, writer, conn, orders):
        super().__init__(run)
        self.writer, self.conn, self.orders, self.reports = writer, conn, orders, []

    async def restart(self):
        """Nothing but the database lasts."""
        self.forecaster = Forecaster(self.state, fail)
        self.notifier = await Notifier(self.conn, self.orders, self.reports.append).load()

    async def commit(self, offset):
        batches = list(self.batches(offset))
        entries, rows = [e for batch in batches for e in batch.entries], [r for batch in batches for r in batch.rows]
        await (self.writer.append(entries, rows, {}) if entries else self.writer.heartbeat({}, "Manage"))

    async def look(self, offset):
        await self.commit(offset)
        for outlook in self.outlooks(self.now):
            self.notifier.view.add(msgspec.json.decode(to_json(outlook), type=Outlook))
        await self.notifier.look(self.now)

    async def deliver(self, later=0):
        return [await self.notifier.deliver(receiver, self.now + later) for receiver in self.notifier.receivers]

    async def until(self, offset):
        """Goes on to that time, and sends what is due then, and once Slack's news have been gathered."""
        await self.look(offset)
        await self.deliver()
        await self.deliver(5 * SECOND)
        await self.notifier.look(self.now)

    async def stored(self):
        return await self.conn.fetch("SELECT * FROM drainlog.notifications ORDER BY since, key")

    @property
    def failures(self):
        return [(report.receiver, report.failure) for report in self.reports if report.failure]


@asynccontextmanager
async def notified(run, url, stuck_after="15m", **variables):
    variables = {f"DRAINLOG_{name.upper()}": value for name, value in variables.items()}
    with mock.patch.dict(os.environ, variables):
        settings = read_settings(CONSOLE, parse_duration(stuck_after))
    await migrate(url)
    async with Writer.open(url, "prod", "uid") as writer, connect(url) as conn:
        assert await writer.try_lead()
        playback = Notified(run, writer, conn, Orders(settings, url, "prod", writer.head.epoch))
        await playback.restart()
        yield playback
