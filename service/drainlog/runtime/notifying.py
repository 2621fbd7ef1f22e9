"""Keeps a notifier running while this replica leads, and passes it the outlook. The loop never waits for it."""

import asyncio
from contextlib import suppress
from itertools import islice

import msgspec
import structlog
from msgspec.structs import replace

from drainlog.children import Child
from drainlog.model.outlook import DrainOutlook, Outlook
from drainlog.notify.protocol import Orders, Report
from drainlog.runtime.metrics import NOTIFIER, Metrics

log = structlog.get_logger()

DRAINS_AT_A_TIME = 20
FIRST_RESTART_SECONDS, LONGEST_RESTART_SECONDS = 1.0, 60.0


class Notifying:
    def __init__(self, orders: Orders, metrics: Metrics) -> None:
        self._orders, self._metrics = orders, metrics
        self._drains: dict[int, DrainOutlook] = {}
        self._latest = Outlook()
        # A notifier that is slow gets only the latest of each drain, so nothing piles up.
        self._unsent: dict[int, None] = {}
        self._passed: set[int] = set()
        self._changed = asyncio.Event()
        self._failures: dict[str, str] = {}  # by receiver

    def foresee(self, outlook: Outlook) -> None:
        for drain in outlook.drains:
            if self._drains.get(drain.id) != drain:
                self._drains[drain.id], self._unsent[drain.id] = drain, None
        for drain_id in outlook.ended:
            self._drains.pop(drain_id, None)
            if drain_id in self._passed:
                self._unsent[drain_id] = None
            else:
                self._unsent.pop(drain_id, None)
        before, self._latest = self._latest, replace(outlook, drains=(), ended=())
        if self._unsent or before != self._latest:
            self._changed.set()

    async def run(self) -> None:
        loop, pause = asyncio.get_running_loop(), FIRST_RESTART_SECONDS
        try:
            while True:
                began = loop.time()
                if failure := await self._run_child():
                    self._note(Report(failure=failure))
                if loop.time() - began > LONGEST_RESTART_SECONDS:
                    pause = FIRST_RESTART_SECONDS
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_RESTART_SECONDS)
        finally:
            self._metrics.reset_notifications_waiting()

    async def _run_child(self) -> str:
        """Returns why it ended, unless it has said so itself."""
        try:
            child = await Child.start("drainlog.notify.child", self._orders)  # a warning on stderr could quote a URL
        except OSError as error:
            return f"the notifier cannot be started: {error.strerror}"
        log.info("notifier started", pid=child.process.pid, receivers=[e.name for e in self._orders.settings.endpoints])
        feeding, report = asyncio.create_task(self._feed(child)), Report()
        try:
            async for line in child.output:
                self._note(report := msgspec.json.decode(line, type=Report))
            status = await child.process.wait()
        except ValueError:
            return "the notifier's report cannot be read"
        finally:
            feeding.cancel()
            child.kill()  # what it has not marked as delivered is sent again
        return "" if report.failure and not report.receiver else f"the notifier exited with status {status}"

    async def _feed(self, child: Child) -> None:
        self._unsent, self._passed = dict.fromkeys(self._drains), set()
        complete = False
        with suppress(ConnectionError):
            while True:
                self._changed.clear()
                ids = list(islice(self._unsent, DRAINS_AT_A_TIME))
                drains = tuple(self._drains[key] for key in ids if key in self._drains)
                ended = tuple(key for key in ids if key not in self._drains)
                for key in ids:
                    del self._unsent[key]
                self._passed.update(ids)
                self._passed.difference_update(ended)
                complete = complete or (self._latest.complete and not self._unsent)
                child.send(replace(self._latest, drains=drains, ended=ended, complete=complete))
                await child.stdin.drain()
                await (asyncio.sleep(0) if self._unsent else self._changed.wait())

    def _note(self, report: Report) -> None:
        name, metrics = report.receiver or NOTIFIER, self._metrics
        if report.receiver:
            metrics.notification_requests.labels(name).inc(report.requests)
            metrics.notifications_waiting.labels(name).set(report.waiting)
        if report.failure:
            metrics.notification_failures.labels(name).inc()
            if not report.receiver or self._failures.get(name) != report.failure:
                log.warning("cannot notify", receiver=name, cause=report.failure)
            self._failures[name] = report.failure
        elif report.requests and self._failures.pop(name, ""):
            log.info("notifying again", receiver=name)
