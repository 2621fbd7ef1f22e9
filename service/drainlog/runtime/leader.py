"""One term as leader: the loop that folds, decides, commits, and only then acts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import structlog
from msgspec.structs import replace

from drainlog import engine
from drainlog.errors import BadInput, Unreachable
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.lifelines import find_lifelines
from drainlog.kube.outcomes import outcome_of
from drainlog.kube.watch import Watch
from drainlog.model import names
from drainlog.model.actions import Action, Delete, Launch
from drainlog.model.base import Event
from drainlog.model.decisions import Decision
from drainlog.model.facts import Kind
from drainlog.model.inputs import Answered, ClockSkew, ControllerStarted, Outcome, Result
from drainlog.model.plans import PlanRequested
from drainlog.model.policy import Mode
from drainlog.model.rows import Deletion, NodeActivityRow, Row
from drainlog.model.units import SECOND, Duration, Instant, format_duration
from drainlog.notify.protocol import Orders
from drainlog.notify.settings import Settings
from drainlog.planner.inputs import plan_input
from drainlog.rules.actions import still_wanted
from drainlog.runtime.announcer import Announcer
from drainlog.runtime.confirmation import Confirmation
from drainlog.runtime.forecaster import Forecaster
from drainlog.runtime.health import Health
from drainlog.runtime.inbox import FEW_PER_TURN, MOST_PER_TURN, Inbox
from drainlog.runtime.metrics import Metrics
from drainlog.runtime.notifying import Notifying
from drainlog.runtime.owners import Owners
from drainlog.runtime.planning import Planner
from drainlog.runtime.policy_files import PolicyFiles
from drainlog.runtime.presence import Memory, Presence, identity
from drainlog.runtime.relief import until_outranked, until_relieved
from drainlog.runtime.turns import HUSH, NEAR, put_off_collection, take_turn
from drainlog.runtime.windows import WindowWatch
from drainlog.runtime.workers import Workers
from drainlog.state import checkpoint
from drainlog.state.cluster import MAX_CLOCK_SKEW, State
from drainlog.store.writer import LEASE, Writer

log = structlog.get_logger()

HEARTBEAT: Duration = SECOND
STALL: Duration = 2 * HEARTBEAT  # turns that are further apart than this were held up, as by a freeze
CATCH_UP_SECONDS = 0.1
SKEW_CHECK_SECONDS = 15.0
HANDOVER_SECONDS = 2.0  # for answers to actions in flight, at shutdown
SNAPSHOT_FACTS_PER_TURN = 200
SNAPSHOT_PAUSE: Duration = 10  # leaves the workers most of the time, and still ends before the planner does
FORECAST_PAUSE: Duration = 50  # between the forecaster's slices, which take a few milliseconds
PLANNER_YIELDS: Duration = 50  # before a forced delete
SENDING: Duration = 25  # how long turns wait for forced deletes to be answered
CHECKPOINT_CALM: Duration = 10 * SECOND  # it holds up the loop, so it waits for a time with no timer this near
OUTAGE_NOTICE: Duration = 10 * SECOND  # the notifier polls every second, and gathers news for Slack for five more


@dataclass(frozen=True)
class Shared:
    """The connections and settings that last from one term as leader to the next."""

    api: Api
    mode: Mode
    policy_files: PolicyFiles
    health: Health
    metrics: Metrics
    stop: asyncio.Event
    retention: Duration | None = None
    notifications: Settings = field(default_factory=Settings)
    keep_namespaces: tuple[str, ...] = (names.DRAINLOG,)
    surge_lacks: tuple[str, ...] = ()
    steering: bool = False
    only: tuple[str, ...] = ()  # the nodes of a command that leads for want of a `serve`
    in_flight: set[asyncio.Task[None]] = field(default_factory=set)  # actions that have begun, in any term
    memory: Memory = field(default_factory=Memory)

    def started(self) -> ControllerStarted:
        return replace(
            engine.started(self.mode),
            keep_namespaces=self.keep_namespaces,
            stuck_after=self.notifications.stuck_after,
            outage_notice=OUTAGE_NOTICE if self.notifications.endpoints else 0,
            surge_lacks=self.surge_lacks,
            only=self.only,
            steering=self.steering,
            unsteered=(names.UNSTEERED[0], self.api.own_namespace or names.DRAINLOG),
        )


async def leased(health: Health, call: Awaitable[object]) -> None:
    """Calls the writer and renews the lease, counted from before the call, since the answer may have been held up."""
    began = health.clock.elapsed()
    await call
    health.lease_until = began + LEASE


class Leader:
    def __init__(
        self,
        shared: Shared,
        writer: Writer,
        state: State,
        checkpointed: tuple[int, Instant],
        url: str,
    ) -> None:
        self._shared, self._writer, self._state, self._url = shared, writer, state, url
        self._clock = shared.health.clock
        # Other rules read other fields of an object, and a watch that resumes would never bring those.
        resumes = state.stored.leader.rules == shared.started().rules and not shared.only  # a list is quicker
        self._cursors = writer.head.cursors if resumes else {}
        self._inbox = Inbox(self._cursors)
        self._windows = WindowWatch()
        self._owners = Owners(shared.api, state, self._clock.now)
        holder = "" if shared.mode is Mode.OBSERVE else identity(url, writer.cluster)
        self._presence = Presence(shared.api, shared.health, shared.memory, writer, state, holder, shared.only)
        api = shared.api.only_while(self._presence.may_act)
        self._confirmation = Confirmation(api, state)
        self._workers = Workers(api, partial(still_wanted, state), self._send, self._answered, shared.in_flight)
        self._announcer = Announcer(api, self._clock.now, shared.only)
        self._notifying: Notifying | None = None
        self._begun, self._committed = asyncio.Event(), asyncio.Event()  # the second is renewed for each turn
        self._forecaster = Forecaster(state, self._report_fault)
        self._forecast_at: Duration = -FORECAST_PAUSE  # by the clock's elapsed time
        self._forecast_due = True
        self._problems: set[str] = set()
        self._planner = Planner(self._inbox.post)
        self._checkpointed = checkpointed
        self._saving: asyncio.Task[None] | None = None
        self._wake: Instant | None = None
        self._turned_at: Instant = 0
        self._forcing = False

    async def run(self) -> None:
        """Leads until it is stopped or relieved. Any error ends the term; the state must then be loaded afresh."""
        shared, cursors = self._shared, self._cursors
        self._clock.never_before(self._state.stored.now)
        self._inbox.post(shared.started(), *shared.policy_files.inputs())
        skew_known = asyncio.Event()

        async def watch(kind: Kind) -> None:
            await self._begun.wait()  # nothing is decided before the watches sync, and so not before this either
            deliver, doubts = partial(self._inbox.deliver, kind), self._confirmation.doubts
            await Watch(shared.api, kind, cursors.get(kind, ""), deliver, self._clock.now, doubts).run()

        async def wake_on_stop() -> None:
            await shared.stop.wait()
            self._inbox.post()

        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            stack.callback(put_off_collection, False)
            stack.push_async_callback(lambda: self._presence.leave(stopping=shared.stop.is_set()))
            jobs = (self._workers.run(), self._announcer.run(), self._check_surroundings(skew_known), wake_on_stop())
            running = [tasks.create_task(self._keep_lease()), tasks.create_task(self._begin(skew_known))]
            watches = (watch(kind) for kind in Kind if kind is not Kind.POLICY_FILE)
            following = self._owners.run(), shared.policy_files.follow(self._inbox.post)
            running += [tasks.create_task(job) for job in (*jobs, *watches, *following)]
            running.append(relieved := tasks.create_task(until_relieved(shared.api, self._writer, self._state)))
            running.append(displaced := tasks.create_task(self._presence.run(self._record)))
            stands_in = bool(shared.only) or shared.mode is Mode.OBSERVE
            running.append(outranked := tasks.create_task(until_outranked(self._writer, stands_in)))
            while not (shared.stop.is_set() or relieved.done() or displaced.done() or outranked.done()):
                began = self._clock.elapsed()
                await self._turn()
                await self._checkpoint(tasks)
                await self._rest()
                if self._clock.elapsed() - began > STALL:
                    # Timers that came due meanwhile would fire before the watches had read what they were sent.
                    await asyncio.sleep(CATCH_UP_SECONDS)
            if relieved.done():
                shared.health.problem = "cannot reach the API server"
                log.warning("stepping down: a standby can reach the API server, and this replica cannot")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._workers.finish(), HANDOVER_SECONDS)
            await self._turn()
            await self._checkpoint(tasks)
            if self._saving:
                await self._saving
            for task in running:
                task.cancel()

    async def _begin(self, skew_known: asyncio.Event) -> None:
        """Lets the term begin once it holds the Lease, and then keeps its notifier running."""
        await skew_known.wait()
        await self._presence.settled.wait()
        shared, cluster, head = self._shared, self._writer.cluster, self._writer.head
        log.info("leading", cluster=cluster, mode=shared.mode, epoch=head.epoch, events=head.position)
        self._begun.set()
        if shared.notifications.endpoints:
            self._notifying = Notifying(Orders(shared.notifications, self._url, cluster, head.epoch), shared.metrics)
            await self._notifying.run()

    async def _record(self, events: list[Event]) -> None:
        self._inbox.post(*events)
        await self._committed.wait()

    async def _send(self, action: Action, perform: Callable[[], Awaitable[Outcome]]) -> Outcome:
        async def launch(key: str) -> Outcome:
            await self._presence.note_launch(key)
            return await perform() if still_wanted(self._state, action) else Outcome(Result.WITHDRAWN)

        send = partial(outcome_of, partial(launch, action.replacement.key)) if isinstance(action, Launch) else perform
        return await self._confirmation.send(action, send)

    async def _turn(self) -> None:
        health, state = self._shared.health, self._state
        inputs, cursors = self._inbox.take()
        committed, self._committed = self._committed, asyncio.Event()
        now, was_ready = self._clock.now(), state.current and not state.syncing
        batch = await take_turn(state, self._windows.after(self._owners.vet(inputs), state, now), now, self._clock)
        self._wake, self._turned_at = batch.wake, now
        # Fewer inputs leave the rules time to catch up, and fold quickly when a deadline is at hand.
        self._inbox.per_turn = FEW_PER_TURN if batch.cut or self._deadline_within(2 * NEAR) else MOST_PER_TURN
        for name, error in batch.faults:
            self._report_fault(name, error)
        self._forcing = any(isinstance(entry.event, Delete) for entry in batch.entries)
        if self._forcing:
            self._planner.give_way()
        if batch.entries:
            with self._shared.metrics.commit_seconds.time():
                await leased(health, self._writer.append(batch.entries, batch.rows, cursors))
        elif health.lease_until - LEASE + HEARTBEAT <= self._clock.elapsed():
            await leased(health, self._writer.heartbeat(cursors, self._shared.mode))
        health.state, health.failure = state, ""
        committed.set()
        for position, _, _, event in batch.entries:
            if isinstance(event, Decision):
                self._announcer.offer(state, event, now)
            if isinstance(event, Action):
                self._workers.submit(position, event)
            elif isinstance(event, Decision) and not isinstance(event, PlanRequested):
                log.info(event.TYPE, subject=event.subject(), rule=event.rule, evidence=event.evidence)
        self._warn_of_problems(batch.rows)
        self._forecaster.note(batch.rows, now)
        self._forecast_due = self._forecast_due or bool(batch.entries) or self._forecaster.behind
        if (ready := state.current and not state.syncing) != was_ready:
            log.info("ready" if ready else "doing nothing", detail=health.not_ready() or self._shared.mode)
        if batch.wants_plan:
            self._planner.submit(plan_input(state))
        if windows := self._windows.changes(state, now):
            self._inbox.post(*windows)

    async def _rest(self) -> None:
        # The rules will need the snapshot to act on the plan, and building it all then would be one long turn.
        state = self._state
        building = state.stored.plan.request is not None and state.index.build_snapshot(SNAPSHOT_FACTS_PER_TURN)
        now = self._clock.now()
        beat = self._shared.health.lease_until - LEASE + HEARTBEAT - self._clock.elapsed()
        waits = [beat, *(at - now for at in (self._wake, self._windows.next_change) if at is not None)]
        if building:
            waits.append(SNAPSHOT_PAUSE)
        if self._forecast():
            waits.append(FORECAST_PAUSE)
        for ahead in (PLANNER_YIELDS, NEAR):
            if (deadline := state.queue.next_deadline(now + ahead)) is not None:
                waits.append(deadline - ahead - now)
        undecided = state.queue.next_deadline(self._turned_at)  # it may have passed during the turn
        put_off_collection(self._forcing or (undecided is not None and undecided <= now + NEAR))
        if self._deadline_within(PLANNER_YIELDS):
            self._planner.give_way()
        await self._inbox.wait(max(0, min(waits)) / SECOND)
        await self._make_way()

    def _forecast(self) -> bool:
        """Works out a slice of the outlook, unless a forced delete is at hand. Returns whether more is to be done."""
        if not self._begun.is_set():
            return False
        rested = self._forecast_at + FORECAST_PAUSE <= self._clock.elapsed()
        if self._forecast_due and rested and not (self._forcing or self._deadline_within(HUSH)):
            outlook = self._forecaster.advance(self._clock.now())
            self._announcer.foresee(self._state, outlook)
            if self._notifying:
                self._notifying.foresee(outlook)
            self._forecast_at, self._forecast_due = self._clock.elapsed(), self._forecaster.behind
        return self._forecast_due

    async def _make_way(self) -> None:
        """Holds the next turn back for forced deletes that are being sent, and for one that is just about due."""
        if self._forcing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._workers.answered(Delete), SENDING / SECOND)
        now = self._clock.now()
        deadline = self._state.queue.next_deadline(self._turned_at)
        if deadline is not None and now < deadline <= now + HUSH:
            await asyncio.sleep((deadline - now) / SECOND)

    def _deadline_within(self, time: Duration) -> bool:
        now = self._clock.now()
        return (deadline := self._state.queue.next_deadline(now)) is not None and deadline <= now + time

    async def _keep_lease(self) -> None:
        """Renews the lease when no turn has for a while, so that a slow one does not cost the leadership."""
        health = self._shared.health
        while True:
            await asyncio.sleep(HEARTBEAT / SECOND)
            if health.lease_until - LEASE + STALL <= self._clock.elapsed():
                await leased(health, self._writer.heartbeat(None, self._shared.mode))

    def _report_fault(self, name: str, error: Exception) -> None:
        self._shared.metrics.rule_errors.inc()
        if (problem := f"{name} {type(error).__name__}") not in self._problems:
            self._problems.add(problem)
            log.error("a rule failed; the rest go on", subject=name, exc_info=error)

    def _warn_of_problems(self, rows: list[Row | Deletion]) -> None:
        for row in rows:
            if isinstance(row, NodeActivityRow) and row.problem and row.problem not in self._problems:
                self._problems.add(row.problem)
                log.warning("nodes are only observed", such_as=row.node, cause=row.problem)

    def _answered(self, action: Action, answer: Answered) -> None:
        outcome = answer.outcome
        self._shared.metrics.count(action, outcome)
        write = log.warning if outcome.result is Result.ERROR else log.info
        write(action.TYPE, subject=action.subject(), outcome=outcome.result.value, detail=outcome.message)
        self._inbox.post(answer)

    def _checkpoint_due(self, now: Instant) -> bool:
        position, at = self._checkpointed
        events = self._state.stored.position - position
        enough = checkpoint.events_between(self._state)
        age = self._writer.checkpoint_age  # the log is pruned up to checkpoints, so a short retention needs more
        if not self._state.current or (events < enough and (events == 0 or now < at + age)):
            return False
        calm = not self._state.pending and (self._wake is None or self._wake > now + CHECKPOINT_CALM)
        overdue = max(events // enough, (now - at) // age + 1)
        return calm or overdue >= (6 if self._deadline_within(CHECKPOINT_CALM // 4) else 3)

    async def _checkpoint(self, tasks: asyncio.TaskGroup) -> None:
        """Takes a checkpoint if one is due. The turns go on while it is encoded and compressed."""
        if self._saving or not self._checkpoint_due(self._turned_at):
            return
        stored, health = self._state.stored, self._shared.health
        position, at = self._checkpointed = stored.position, stored.now
        pieces = checkpoint.encode(self._state)
        await leased(health, self._writer.mark_checkpoint(at))

        async def save() -> None:
            packed = await asyncio.to_thread(checkpoint.compress, pieces)
            await leased(health, self._writer.save_checkpoint(position, at, checkpoint.VERSION, packed))
            self._saving = None

        self._saving = tasks.create_task(save())

    async def _check_surroundings(self, skew_known: asyncio.Event) -> None:
        api, clock, skewed = self._shared.api, self._clock, self._state.skewed
        addresses = await self._writer.addresses()
        while True:
            try:
                skew = await api.clock_skew(clock.now)
                if abs(skew) > SECOND and clock.reconcile(skew, await api.clock_skew(clock.wall)):
                    skew = await api.clock_skew(clock.now)
                uid = await api.cluster_uid()
                if not skew_known.is_set():
                    await self._note_lifelines(addresses)
            except (Unreachable, BadInput) as error:
                if not skew_known.is_set():
                    log.warning("cannot reach the API server", cause=str(error))
                await asyncio.sleep(1)
                continue
            if uid != self._writer.head.uid:
                raise BadInput(f"{api.server} now serves another cluster. Give it its own name with --cluster.")
            if skewed != (abs(skew) > MAX_CLOCK_SKEW):
                skewed = not skewed
                log.warning("the clocks differ" if skewed else "the clocks agree again", skew=format_duration(skew))
                self._inbox.post(ClockSkew(skew))
            skew_known.set()
            await asyncio.sleep(SKEW_CHECK_SECONDS)

    async def _note_lifelines(self, addresses: tuple[str | None, str | None, str | None]) -> None:
        """Once is enough, since a database that moves ends the term."""
        try:
            found = await find_lifelines(self._shared.api, *addresses)
        except Rejected as error:
            if error.status.denied_by_rbac:  # the watch on pods reports that
                return
            raise Unreachable(str(error)) from None
        if found.database:
            log.info("its database is in this cluster, and is moved last and only into room", pods=found.database)
        if found != self._state.stored.leader.lifelines:
            self._inbox.post(found)
