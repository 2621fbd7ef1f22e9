"""Works out when pods will be forced. It reads the state between turns, when all of it is committed."""

from collections.abc import Callable, Iterable

from drainlog.model import names
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import Stage
from drainlog.model.outlook import DrainOutlook, Forecast, Outlook, PodOutlook, StoppedRollout
from drainlog.model.rows import Deletion, DrainStateRow, Row
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.rules.pods import filters, force
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict, awaited_pods
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

PODS_AT_A_TIME = 150  # and the rest of the last node's
SWEEP: Duration = MINUTE
_COST_OF_A_DRAIN = 3  # in pods


class Forecaster:
    def __init__(self, state: State, on_fault: Callable[[str, Exception], None]) -> None:
        self._state, self._on_fault = state, on_fault
        # Names of nodes by drain id, the longest waiting first, so that a busy node cannot starve the others.
        self._changed = self._open_drains()
        self._unseen = set(self._changed)
        self._swept_at = state.stored.now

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
        return Outlook(tuple(drains), tuple(ended), _stopped(state), all_paused, complete=not self._unseen)

    def _outlook(self, node: Node, drain: Drain, now: Instant) -> DrainOutlook:
        try:
            pods = _pods(self._state, node, drain, now) if drain.blockers or drain.deadline.at is not None else ()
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

    def forecast(verdict: Verdict) -> Forecast | None:
        pod, at = verdict.pod, force.deletion_time(state, drain, verdict)
        if at is None or pod.deleted is not None:
            return None
        unhonoured = tuple(blocker.name for blocker in filters.protections_of(pod, Context(at)))
        held = (bool(unhonoured) and verdict.fate is Fate.HELD) or (pod.namespace, pod.name) in hopeless
        lapses = verdict.fate is Fate.HELD and not (unhonoured or verdict.refusals)
        grace = max(SECOND, verdict.allowance)
        if state.arrived_during(drain, pod) and (bound_at := state.stored.pods.bound_at[pod.uid]) > at:
            at, grace = bound_at, max(SECOND, at + grace - bound_at)
        return Forecast(at, grace, unhonoured, held, lapses)

    return tuple(
        PodOutlook(verdict.pod.uid, verdict.pod.namespace, verdict.pod.name, verdict.pod.workload, forecast(verdict))
        for verdict in awaited_pods(state, node, Context(now))
    )


def _stopped(state: State) -> tuple[StoppedRollout, ...]:
    return tuple(
        StoppedRollout(r.id, r.policy, r.done, now.waiting, now.node, r.canary.failure or now.blocker)
        for r in state.stored.pools.rollouts.values()
        if (now := r.progress).stage is Stage.STOPPED
    )
