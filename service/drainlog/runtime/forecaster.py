"""Works out when pods will be forced, and what is down. It reads the state between turns, when all is committed."""

from collections.abc import Callable, Iterable

from drainlog.model import names
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import Phase, Stage
from drainlog.model.facts import PodFact
from drainlog.model.outlook import DrainOutlook, Forecast, Outage, Outlook, PodOutlook, StoppedRollout
from drainlog.model.rows import Deletion, DrainStateRow, Row, ShortfallRow
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.rules.pods import filters, force, last_resort
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict, awaited_pods
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node
from drainlog.state.shortfalls import ZERO_READY
from drainlog.state.stalls import stall_rows

PODS_AT_A_TIME = 150  # and the rest of the last node's
SWEEP: Duration = MINUTE
USUAL_MOVE: Duration = 5 * MINUTE  # a pod that has been missing for less is expected back
_COST_OF_A_DRAIN = 3  # in pods


class Forecaster:
    def __init__(self, state: State, on_fault: Callable[[str, Exception], None]) -> None:
        self._state, self._on_fault = state, on_fault
        # Names of nodes by drain id, the longest waiting first, so that a busy node cannot starve the others.
        self._changed = self._open_drains()
        self._unseen = set(self._changed)
        self._swept_at = state.stored.now
        self._lost: dict[str, set[str]] = {}  # the workloads of each node that is not Ready
        self._outages: tuple[Outage, ...] | None = None  # None once they may have changed

    def _open_drains(self) -> dict[int, str]:
        return {node.drain.id: node.name for node in self._state.index.draining.values() if node.drain}

    @property
    def behind(self) -> bool:
        return bool(self._changed)

    def note(self, rows: Iterable[Row | Deletion], now: Instant) -> None:
        """Takes a batch's rows. Any change to a draining node or its pods rewrites its row in `drain_state`.

        A verdict can also change from afar, as with a new pod rule, so now and then every drain is looked at again.
        """
        if not self._swept_at <= now < self._swept_at + SWEEP:
            self._changed |= self._open_drains()
            self._swept_at = now
        for row in rows:
            if isinstance(row, DrainStateRow):
                self._changed[row.id] = row.node
            elif isinstance(row, Deletion) and row.row is DrainStateRow:
                self._changed[int(row.key[0])] = ""
            elif (row.row if isinstance(row, Deletion) else type(row)) is ShortfallRow:
                self._outages = None

    def advance(self, now: Instant) -> Outlook:
        """Looks at some of the drains that have changed."""
        state, budget = self._state, PODS_AT_A_TIME
        drains, ended = [], []
        while self._changed and budget > 0:
            drain_id = next(iter(self._changed))
            node = state.nodes.get(self._changed.pop(drain_id))
            self._unseen.discard(drain_id)
            budget -= _COST_OF_A_DRAIN
            if node and node.drain and node.drain.id == drain_id:
                drains.append(self._outlook(node, node.drain, now))
                budget -= len(state.index.pods_on.get(node.name, ()))
            else:
                ended.append(drain_id)
        all_paused = names.EVERYTHING in state.stored.pools.paused
        standing = _stopped(state), tuple(stall_rows(state)), all_paused, self._down()
        return Outlook(tuple(drains), tuple(ended), *standing, not self._unseen)

    def _down(self) -> tuple[Outage, ...]:
        state, known = self._state, self._lost
        unready = {n for pool in state.pools.values() for n in pool.unavailable if not state.nodes[n].fact.ready}
        if self._outages is None or unready != known.keys():
            self._lost = {name: known.get(name) or {pod.workload for pod in state.pods(name)} for name in unready}
            down = {row.name: row.since for row in state.stored.workloads.shortfalls.values() if row.kind == ZERO_READY}
            nodes = {workload: name for name in sorted(unready) for workload in self._lost[name] & down.keys()}
            self._outages = tuple(Outage(name, since, nodes.get(name, "")) for name, since in down.items())
        return self._outages

    def _outlook(self, node: Node, drain: Drain, now: Instant) -> DrainOutlook:
        certain = drain.own and drain.phase is not Phase.PROPOSED
        try:
            told = certain or drain.blockers or drain.deadline.at is not None
            pods = _pods(self._state, node, drain, now) if told else ()
        except Exception as error:  # the rules set such a node aside, and it must not stop the loop here either
            self._on_fault(node.name, error)
            pods = ()
        return DrainOutlook(
            id=drain.id,
            node=node.name,
            policy=drain.policy,
            reason=drain.reason,
            actor=drain.actor,
            phase=drain.phase,
            draining_at=drain.draining_at,
            deadline=drain.deadline.at,
            deadline_source=drain.deadline.source,
            queued=drain.guard.queued,
            enforced=drain.enforced,
            blockers=tuple(drain.blockers.values()),
            pods=pods,
        )


def _pods(state: State, node: Node, drain: Drain, now: Instant) -> tuple[PodOutlook, ...]:
    hopeless = {
        (row.namespace, row.pod)
        for row in drain.blockers.values()
        if row.pod
        and (
            row.kind in ("wait-completed", "runs-to-completion", "no-owner")
            or describe(blocker_of(row)).wait is Wait.FUTILE
        )
    }
    awaited = awaited_pods(state, node, Context(now))
    spared = _spared(state, drain, awaited, now)

    def forecast(verdict: Verdict) -> Forecast | None:
        pod, at = verdict.pod, force.deletion_time(state, drain, verdict)
        if at is None or pod.deleted is not None or pod.uid in spared or (spared and pod.daemon):
            return None
        if verdict.wait and verdict.wait.kind == "surge" and verdict.force_at is not None:  # a time-out ends a reprieve
            at = min(at, max(verdict.force_at, state.stored.workloads.surges[pod.workload].until))
        unhonoured = filters.unhonoured(state, pod, now, at)
        held = (bool(unhonoured) and verdict.fate is Fate.HELD) or (pod.namespace, pod.name) in hopeless
        lapses = verdict.fate is Fate.HELD and not (unhonoured or verdict.refusals)
        grace = max(SECOND, verdict.allowance)
        if state.arrived_during(drain, pod) and (bound_at := state.stored.pods.bound_at[pod.uid]) > at:
            at, grace = bound_at, max(SECOND, at + grace - bound_at)
        return Forecast(at, grace, unhonoured, held, lapses, _is_last(state, pod))

    def outlook(verdict: Verdict) -> PodOutlook:
        pod, wait = verdict.pod, verdict.wait
        cause = str(wait.figures["cause"]) if wait and verdict.fate is Fate.ANNOUNCE else ""
        return PodOutlook(pod.uid, pod.namespace, pod.name, pod.workload, forecast(verdict), cause)

    return tuple(map(outlook, awaited))


def _spared(state: State, drain: Drain, awaited: list[Verdict], now: Instant) -> set[str]:
    """The pods that the deadline is not expected to force. A sibling's passing move calls off no distant time."""

    def lasts(verdict: Verdict) -> bool:
        missing = state.missing(verdict.pod.workload).values()
        near = verdict.force_at is not None and verdict.force_at <= now + USUAL_MOVE
        return near or any(entry.since + USUAL_MOVE <= now for entry in missing)

    if drain.deadline.at is None:
        return set()
    return set(last_resort.spared(state, drain, list(filter(lasts, awaited)), Context(max(now, drain.deadline.at))))


def _is_last(state: State, pod: PodFact) -> bool:
    nodes = state.index.workloads[pod.workload].alive.values()
    return pod.ready and pod.comes_back and all(node == pod.node for node in nodes)


def _stopped(state: State) -> tuple[StoppedRollout, ...]:
    return tuple(
        StoppedRollout(r.id, r.policy, r.done, now.waiting, now.node, r.canary.failure or now.blocker)
        for r in state.stored.pools.rollouts.values()
        if (now := r.progress).stage is Stage.STOPPED
    )
