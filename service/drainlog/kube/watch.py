"""Lists and watches one kind, reconnects after errors, and reports whether the view of it is current."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import structlog

from drainlog.errors import DrainlogError, Unreachable
from drainlog.kube.answers import Head, Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.resources import Target, collection
from drainlog.kube.stream import WatchReader, read_items
from drainlog.model.facts import ESSENTIAL, Fact, Kind
from drainlog.model.inputs import Input, Listed, Rechecked, Removed, WatchLost, WatchSynced, WatchUnavailable
from drainlog.model.units import Instant

# Only a renewal tells a quiet watch from a dead one, and until then drainlog acts on what it last saw.
RENEW_SECONDS = (8, 10)
# Events stop no action, and each renewal costs a list. Load balancers commonly drop a connection that idles for 60 s.
NOTICE_RENEW_SECONDS = (45, 55)
SILENCE_MARGIN_SECONDS = 5.0
CATCH_UP_SECONDS = 1
MAX_LAG_SECONDS = 3.0  # having reached a version older than this is not having caught up
BACK_OFF_SECONDS = (0.1, 2.0)  # the first and the longest
DENIED_RETRY_SECONDS = 3.0
DOUBT_PAUSE_SECONDS = 60.0  # a contradiction that no list can mend must not keep the view stale
RECHECKED_AT_ONCE = 25  # objects, so that decoding a page does not hold up a forced delete

_FIELD_SELECTORS = {Kind.KUBE_EVENT: "involvedObject.kind!=Pod"}

Deliver = Callable[[list[Input], str | None], Awaitable[None]]

log = structlog.get_logger()


class Doubts:
    """What the watches of one leader and its workers tell each other about the view."""

    def __init__(self) -> None:
        self.unconfirmed: set[Kind] = set()  # resumed from a cursor, and not yet compared with a list
        self.raised = asyncio.Event()  # a new one takes its place once it is set
        self._quiet_until = 0.0

    def raise_doubt(self) -> bool:
        """Has every watch resume and list again. Returns False, and does nothing, if they have just been told to."""
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + DOUBT_PAUSE_SECONDS
        self.raised.set()
        self.raised = asyncio.Event()
        return True


@dataclass
class Watch:
    """Watches a kind from a cursor, or from a list if that is empty, for as long as `run` is not cancelled."""

    _api: Api
    _kind: Kind
    _cursor: str
    _deliver: Deliver  # gets inputs and the cursor after them: None if it is unchanged, empty if only a list will do
    _clock: Callable[[], Instant]
    _doubts: Doubts

    def __post_init__(self) -> None:
        self._sending = asyncio.Lock()  # a part of a list that waits for room must not be overtaken by newer news
        self._overtaken: set[str] | None = None  # during a recheck: the UIDs of which the watch has newer news
        self._target = collection(self._kind)
        self._selector = _FIELD_SELECTORS.get(self._kind, "")
        self._log = log.bind(kind=self._kind.value)
        self._current_at: Instant | None = None  # None while the view is stale
        self._reported: WatchLost | WatchUnavailable | None = None  # since it was last current
        self._server_was_ready = False  # just before the present attempt
        self._back_off = BACK_OFF_SECONDS[0]

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._attempt()
            except Exception as error:
                self._server_was_ready = False
                await self._lose(error)
                await asyncio.sleep(self._back_off * random.uniform(0.5, 1))
                self._back_off = min(self._back_off * 2, BACK_OFF_SECONDS[1])

    async def _attempt(self) -> None:
        try:
            doubted, beside = self._doubts.raised, await self._sync()
            self._reported, self._server_was_ready, self._current_at = None, False, self._clock()
            self._log.debug("watch synced")
            await _until_one_fails(self._keep_up_for_ever, partial(_fail_on, doubted), *beside)
        except Rejected as error:
            if error.status.code == 410 or error.status.cause("ResourceVersionTooLarge"):
                await self._send([], "")
            if error.status.code not in (403, 404):
                raise
            await self._denied(error)

    async def _sync(self) -> list[Callable[[], Coroutine[None, None, None]]]:
        """Makes the view current. Returns the work that is left to do beside the watch.

        A cursor proves nothing: a restored etcd gives out the same revisions again, for other changes.
        So a watch that resumes is compared with a list. That of pods is too long to wait for."""
        since = self._clock()
        version = await self._catch_up() if self._cursor else None
        if version is None:
            await self._list()
        elif self._kind is Kind.POD:
            self._doubts.unconfirmed.add(self._kind)
            await self._send([WatchSynced(self._kind)], None)
            self._overtaken = set()
            return [partial(self._recheck_until_done, version, since)]
        elif self._kind is Kind.KUBE_EVENT:  # they only explain
            await self._send([WatchSynced(self._kind)], None)
        else:
            await self._recheck(version, since)
        self._overtaken = None
        self._doubts.unconfirmed.discard(self._kind)
        return []

    async def _recheck(self, version: int, since: Instant) -> None:
        """Lists the kind as it was at a version that the watch has reached, so that any difference is a real one."""
        uids: set[str] = set()
        overtaken = self._overtaken if self._overtaken is not None else set()
        async for page in self._api.pages(self._kind, self._selector, str(version)):
            items = page.items or []
            for first in range(0, len(items), RECHECKED_AT_ONCE):
                facts, listed = read_items(self._kind, items[first : first + RECHECKED_AT_ONCE])
                uids.update(listed)
                async with self._sending:
                    current = tuple(fact for fact in facts if fact.uid not in overtaken)
                    await self._deliver([Rechecked(self._kind, since, current)], None)
                await asyncio.sleep(0)
        async with self._sending:
            await self._deliver([Rechecked(self._kind, since, uids=frozenset(uids | overtaken))], None)

    async def _recheck_until_done(self, version: int, since: Instant) -> None:
        """Tries again by itself, since a list that fails is no reason to give up a healthy watch."""
        while True:
            try:
                await self._recheck(max(version, int(self._cursor)), since)  # the first may have expired by now
                break
            except DrainlogError as error:
                self._log.warning("cannot compare the log with a list", cause=clean(str(error)))
                await asyncio.sleep(DENIED_RETRY_SECONDS)
        self._overtaken = None
        self._doubts.unconfirmed.discard(self._kind)

    async def _list(self) -> None:
        # Being allowed to list is not enough: the view would be called current and lost again at every retry.
        version = await self._latest_version()
        async with self._api.stream(self._target, self._query(version, CATCH_UP_SECONDS), SILENCE_MARGIN_SECONDS):
            pass
        uids: set[str] = set()
        async for page in self._api.pages(self._kind, self._selector):
            facts, listed = read_items(self._kind, page.items or ())
            uids.update(listed)
            if page.metadata.next_page:
                await self._send([*facts], "")
            else:
                await self._send([*facts, Listed(self._kind, frozenset(uids))], page.metadata.resource_version)

    async def _catch_up(self) -> int | None:
        """Replays the changes since the cursor. Returns the version reached, or None if the cursor is of no use."""
        while True:
            asked = time.monotonic()
            latest = await self._latest_version()
            if not (latest.isdecimal() and self._cursor.isdecimal()) or int(self._cursor) > int(latest):
                # As after etcd was restored. A watch from there would be accepted, and stay silent.
                self._log.warning("the cursor is not from this cluster's past", cursor=self._cursor, latest=latest)
                return None
            changes = await self._watch(CATCH_UP_SECONDS, until=int(latest))
            # The latest version may belong to another kind and never come, so a quiet watch counts too.
            if not changes or (int(self._cursor) >= int(latest) and time.monotonic() - asked < MAX_LAG_SECONDS):
                return max(int(self._cursor), int(latest))

    async def _keep_up_for_ever(self) -> None:
        while True:
            await self._keep_up()
            self._back_off = BACK_OFF_SECONDS[0]

    async def _keep_up(self) -> None:
        seconds = random.randint(*(NOTICE_RENEW_SECONDS if self._kind is Kind.KUBE_EVENT else RENEW_SECONDS))
        # Events get no bookmarks, so a quiet cursor would expire at each compaction of etcd.
        passed = await self._latest_version() if self._kind is Kind.KUBE_EVENT else None
        started = time.monotonic()
        changes = await self._watch(seconds)
        if time.monotonic() - started > seconds + SILENCE_MARGIN_SECONDS:
            raise Unreachable("the watch fell behind.")
        self._current_at = self._clock()
        if passed and not changes:
            await self._send([], passed)

    async def _watch(self, seconds: int, until: int | None = None) -> int:
        """Runs one watch request, to its end or to the version `until`. Returns the number of changes seen."""
        reader, changes, started = WatchReader(self._kind), 0, time.monotonic()
        query = self._query(self._cursor, seconds)
        async with self._api.stream(self._target, query, seconds + SILENCE_MARGIN_SECONDS) as chunks:
            while until is None or int(self._cursor) < until:
                chunk = await anext(chunks, None)
                if chunk is None:
                    if time.monotonic() - started < seconds * 0.9:  # it is shutting down, or found us too slow
                        raise Unreachable("the API server ended the watch early.")
                    break
                news = reader.feed(chunk)
                changes += news.changes
                if news.inputs or news.cursor:
                    if self._current_at is not None:
                        self._current_at = self._clock()
                    await self._send(news.inputs, news.cursor)
                if news.error:
                    raise news.error
        return changes

    def _query(self, version: str, seconds: int) -> dict[str, str]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        return query | {"timeoutSeconds": str(seconds)} | ({"fieldSelector": self._selector} if self._selector else {})

    async def _latest_version(self) -> str:
        return (await self._api.get(self._target, {"limit": "1"})).decode(Head).metadata.resource_version

    async def _send(self, inputs: list[Input], cursor: str | None) -> None:
        async with self._sending:
            if self._overtaken is not None:
                self._overtaken.update(item.uid for item in inputs if isinstance(item, Fact | Removed))
            await self._deliver(inputs, cursor)
        if cursor is not None:
            self._cursor = cursor

    async def _lose(self, error: Exception) -> None:
        expected = isinstance(error, DrainlogError)
        cause = clean(str(error) if expected else f"{type(error).__name__}: {error}")
        if self._reported is None:
            await self._report(WatchLost(self._kind, cause, self._current_at), None)
        else:
            self._log.debug("watch still lost", cause=cause)

    async def _denied(self, error: Rejected) -> None:
        """Reports a 403 or 404 as a lost or unavailable watch, but only once the server has called itself ready.
        A server that is starting gives both for a moment, and believing it would forget every policy."""
        rule = self._target.rule("list, watch")
        cause = f"forbidden (403). It needs the RBAC rule {rule}." if error.status.code == 403 else str(error)
        verdict: WatchLost | WatchUnavailable
        if self._kind in ESSENTIAL:
            verdict = WatchLost(self._kind, cause, self._current_at)
        else:
            verdict = WatchUnavailable(
                self._kind, cause if error.status.code == 403 and await self._api.serves(self._kind) else ""
            )
        if not (type(self._reported) is type(verdict) and self._reported.cause == verdict.cause):
            if not self._server_was_ready:
                await self._require_ready(error)
                return
            await self._report(verdict, None if self._kind in ESSENTIAL else "")
        self._server_was_ready = False
        await asyncio.sleep(DENIED_RETRY_SECONDS)

    async def _require_ready(self, denial: Rejected) -> None:
        try:
            await self._api.get(Target("/readyz"))
        except Rejected as error:
            if error.status.code != 404:  # a proxy in front may not pass that path on
                raise denial from None
        self._server_was_ready = True

    async def _report(self, event: WatchLost | WatchUnavailable, cursor: str | None) -> None:
        if event.cause:
            self._log.warning("watch lost" if isinstance(event, WatchLost) else "cannot watch", cause=event.cause)
        else:
            self._log.debug("the cluster has no such kind")
        await self._send([event], cursor)
        self._reported, self._current_at = event, None


async def _fail_on(doubted: asyncio.Event) -> None:
    await doubted.wait()
    raise Unreachable("an answer contradicted the log.")


async def _until_one_fails(*jobs: Callable[[], Coroutine[None, None, None]]) -> None:
    """Runs the jobs together. A TaskGroup would drop a cancellation that comes together with a failure."""
    tasks = [asyncio.create_task(job()) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
