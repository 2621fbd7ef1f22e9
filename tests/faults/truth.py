"""The part of the judge for promise 13: what drainlog reports agrees with the true cluster.

Each claim is judged when it is made. It may rest on news that is `LAG` old, and on none that a restore has undone.

It requires that:

- a drain is `Done`, and `drain` would exit with 0, only once the node or the pods to be moved have gone;
- a drain by hand that emptied its node is not `Cancelled` when the node is given back;
- a rollout is `Done`, and `rollout status` would exit with 0, only if no node is old. Nor is it `Done` while a pod is
  missing;
- a Deployment or a StatefulSet is said to be at zero Ready when it is, and for as long.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from drainlog.model import decisions as d
from drainlog.model import names
from drainlog.model.facts import DeploymentFact, NodeFact, PodFact, PolicyFact, StatefulSetFact
from drainlog.model.rows import DeferralRow, Deletion, DrainRow, PolicyHistoryRow, RolloutRow, ShortfallRow
from drainlog.model.units import SECOND
from tests.faults.pod_rules import may_be_skipped
from tests.faults.promises import LAG, require, serves, since

_WATCH_DELAY = 6 * SECOND  # of both ends of an outage


@dataclass
class _Drain:
    start: d.DrainStarted
    began: int
    pods: list  # those that had long been on its node, and that a drain must move
    phase: d.Phase


@dataclass
class _Workload:
    ready: set = field(default_factory=set)
    wanted: int = 0
    has_served: bool = False  # since it last wanted none
    outages: list = field(default_factory=list)  # [since, until]
    changed_at: int = 0

    @property
    def down(self):
        return bool(self.outages) and self.outages[-1][1] is None


class TruthJudge:
    def __init__(self, world, history, settings, harm, commands):
        """`commands` gives the exit statuses, which are on trial here as the rows are."""
        self._clock, self._cluster, self._history, self._settings = world.clock, world.cluster, history, settings
        self._harm, self._commands = harm, commands
        self.restored, self.clock_error = False, 0
        self._drains = {}  # the latest, by node UID
        self._bound_at, self._workloads, self._edited_at = {}, defaultdict(_Workload), 0
        self._policy = self._rollout = None  # the latest rows
        self._deferrals, self._drain_rows, self._outages = {}, {}, {}
        self._blind = [[self._clock.now, None]]  # when drainlog was down, or knew that it could not see

    @property
    def _lately(self):
        return self._clock.now - LAG - self.clock_error

    # -- the true cluster --

    def observe(self, old, new):
        fact, now = new or old, self._clock.now
        if isinstance(fact, PolicyFact):
            self._edited_at = now
        elif isinstance(new, NodeFact) and (drain := self._drains.get(new.uid)) and self._commands.drain(new) == 0:
            left = self._left(drain)
            require(not left, 13, f"drain would exit with 0 while {left} run on {new.name}")
        elif isinstance(fact, DeploymentFact | StatefulSetFact):
            self._workloads[fact.workload].wanted = new.replicas if new else 0
            self._reckon(self._workloads[fact.workload])
        elif isinstance(fact, PodFact):
            if fact.node:
                self._bound_at.setdefault(fact.uid, now)
            workload = self._workloads[fact.workload]
            (workload.ready.add if serves(new) else workload.ready.discard)(fact.uid)
            self._reckon(workload)

    def _reckon(self, workload):
        workload.has_served = bool(workload.wanted and (workload.has_served or workload.ready))
        down, now = workload.has_served and not workload.ready, self._clock.now
        if down and not workload.down:
            workload.outages.append([now, None])
            workload.changed_at = now
        elif workload.down and not down:
            workload.outages[-1][1] = workload.changed_at = now

    def _left(self, drain):
        pods, settings = self._cluster.of(PodFact), self._settings(drain.began - LAG)
        running = (pods[uid] for uid in drain.pods if uid in pods and pods[uid].active and not self.restored)
        return sorted(pod.name for pod in running if not may_be_skipped(pod, settings))

    def _due(self):
        """The nodes that drainlog must know to be old."""

        def old(node, settings):
            image = settings.desired_node and settings.desired_node.selector[0].values[0]
            expired = settings.expire_after is not None and node.created + settings.expire_after < self._lately
            return node.labels.get("pool") == "web" and (expired or image not in (None, node.labels.get("image")))

        return sorted(
            node.name
            for uid, node in self._cluster.of(NodeFact).items()
            if self._history[uid][0][0] < self._lately and not self.restored and not self._cluster.claims_of(node)
            if all(old(n, s) for n in since(self._history[uid], self._lately) for s in self._settings(self._lately))
        )

    # -- what drainlog says --

    def note_sight(self, sighted):
        if sighted and self._blind[-1][1] is None:
            self._blind[-1][1] = self._clock.now
        elif not sighted and self._blind[-1][1] is not None:
            self._blind.append([self._clock.now, None])

    @property
    def _has_long_seen(self):
        return self._blind[-1][1] is not None and self._blind[-1][1] < self._lately and not self.restored

    def follow(self, event):
        if isinstance(event, d.DrainStarted):
            pods = (pod for pod in self._cluster.pods_on(event.node) if self._bound_at[pod.uid] < self._lately)
            movable = [pod.uid for pod in pods if not (pod.daemon or pod.needs.tolerations)]
            self._drains[event.node_uid] = _Drain(event, self._clock.now, movable, event.phase)
        elif isinstance(event, d.PhaseChanged):
            self._drains[event.node_uid].phase = event.phase
        elif isinstance(event, d.DrainEnded):
            self._check_end(self._drains.pop(event.node_uid), event)

    def _check_end(self, drain, end):
        if end.phase is d.Phase.DONE:
            stays = end.node_uid in self._cluster.of(NodeFact) and not self.restored
            left = stays and (self._left(drain) if end.rule != "node-gone" else "the node")
            require(not left, 13, f"the drain of {end.node} is Done, and has left {left}")
        elif (drain.start.reason, drain.start.actor) == ("Manual", "drainlog"):
            to_go = any(names.TERMINATE in node.annotations for node in since(self._history[end.node_uid], 0))
            hooked = any(settings.hooks for settings in self._settings(drain.began - LAG))
            given_back = drain.phase is d.Phase.DRAINED and end.rule == "withdrawn" and not (to_go or hooked)
            require(not given_back, 13, f"the drain of {end.node} did all that was asked, and is Cancelled")

    def committed(self, rows, stale, settled):
        """Takes a batch's rows. It is `settled` if the rules had nothing left to decide."""
        for row in rows:
            if isinstance(row, RolloutRow):
                self._rollout = row
                self._check_rollout(row)
            elif isinstance(row, PolicyHistoryRow):
                self._policy = row
            elif isinstance(row, DrainRow):
                self._drain_rows[row.node_uid] = row
            elif isinstance(row, DeferralRow):
                self._deferrals[row.node] = row
            elif isinstance(row, ShortfallRow) and row.kind == "zero-ready":
                self._outages[row.name, row.since] = row
            elif isinstance(row, Deletion) and row.row is ShortfallRow:
                self._outages.pop(row.key[1:], None)
        if settled:
            self.check_present(stale)

    def _check_rollout(self, row):
        if row.stage == "Done":
            due, out = self._due(), sorted(self._harm.still_out())
            require(not due, 13, f"the rollout is Done while {due} are old")
            require(not out, 13, f"the rollout is Done while the pods of {out} are missing")

    def check_present(self, stale):
        if not self._has_long_seen:
            return
        if self._policy and self._edited_at < self._lately:
            latest = self._rollout if self._rollout and self._rollout.policy_uid == self._policy.policy_uid else None
            nodes = self._cluster.of(NodeFact)
            pool = (uid for uid in self._drains if uid in nodes and nodes[uid].labels.get("pool") == "web")
            drains = [self._drain_rows[uid] for uid in pool]
            if self._commands.rollout_status(self._policy, latest, self._deferrals.values(), drains, stale) == 0:
                due = self._due()
                require(not due, 13, f"rollout status would exit with 0 while {due} are old")
        said = {name for (name, _), row in self._outages.items() if row.until is None}
        for name, workload in self._workloads.items():
            if workload.wanted and workload.changed_at < self._lately and self._seen(workload):
                state = "down" if workload.down else "up"
                require(workload.down == (name in said), 13, f"{name} is {state}, and is not said to be")

    def _seen(self, workload):
        """Whether drainlog could see it before each of its outages, and so knows that it had been Ready."""
        return not any(
            began <= start + LAG and (ended is None or ended >= start - LAG)
            for start, _ in workload.outages
            for began, ended in self._blind
        )

    def check_totals(self):
        now = self._clock.now
        blind = sum((ended or now) - began + LAG for began, ended in self._blind[1:])
        for name, workload in self._workloads.items():
            if workload.wanted and self._has_long_seen and self._seen(workload) and not self.clock_error:
                true = sum((until or now) - start for start, until in workload.outages)
                said = sum((row.until or now) - row.since for key, row in self._outages.items() if key[0] == name)
                close = abs(true - said) <= (blind + _WATCH_DELAY) * len(workload.outages)
                require(close, 13, f"{name} had no Ready pod for {true} ms, and not for {said}")
