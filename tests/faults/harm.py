"""The part of the judge for promise 12. It counts the Ready pods of the true cluster, whatever action cost one.

A workload is the pods with one label `app`. The log serves only to say what drainlog had been told, and had decided.

It requires that:

- under `Surge`, the last Ready pod is evicted only if no second could run or its Deployment allows for none. That is
  announced first, when another node has the CPU for its successor;
- with no PDB, an eviction leaves a workload no shorter than its own rollout would, and never relies on a pod that has
  only just turned Ready;
- with no deadline, no other request takes a workload to zero Ready or below its PDB;
- a forced delete that takes a workload below its PDB says so in `overrode`, and is no second blow;
- no drain starts past a budget or `maxDisrupted` once the nodes with missing pods are counted, unless it is going back;
- no machine is terminated with a local volume that it should have kept;
- where nothing stays wrong, the roll ends with every workload whole, and so does going back.

A pod whose loss the log had not shown when drainlog decided still counts as Ready. The counts rest from a restore of
etcd until pods have been listed again. A roll need not end in a seed that restores etcd or loses a watch for good.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model import inputs, names
from drainlog.model.facts import DeploymentFact, NodeFact, PdbFact, PodFact, PolicyFact, PvFact, StatefulSetFact
from drainlog.model.units import MINUTE, SECOND
from tests.faults.pod_rules import rules_of
from tests.faults.promises import LAG, comes_back, has_notice, require, serves, since

_SETTLE = 5 * SECOND
_UNREPLACED_FOR = 10 * MINUTE
_URGENT = {"Manual", "Interrupted", "Unhealthy"}


@dataclass
class _Drain:
    start: d.DrainStarted
    began: int
    reasons: set
    enforced: bool
    daemons: set = field(default_factory=set)  # the apps of those that were Ready on its node

    @property
    def urgent(self):
        """Whether its deadline waits for no missing pod."""
        return self.start.actor != "drainlog" or self.enforced or bool(self.reasons & _URGENT)


class _Decided(NamedTuple):
    """A request, with what the log said when it was decided."""

    position: int
    action: a.Action
    drain: _Drain | None
    believed: frozenset  # the UIDs of its workload's pods that the log showed as Ready
    urgent: bool
    in_pool: bool


@dataclass
class _Missing:
    pod: PodFact
    by: _Decided
    at: int
    ready: int  # how many its workload had
    known_at: int | None = None  # the position at which the log learnt of it


def _app(fact):
    return fact.labels.get("app", "") if isinstance(fact, PodFact) else fact.name


def _ready_since(pod):
    return next(condition.since for condition in pod.conditions if condition.type == "Ready")


def _pods_in(share, wanted):
    return -(-wanted * int(share[:-1]) // 100) if share.endswith("%") else int(share)


def _floor(pdb, wanted):
    """How many Ready pods the PDB asks for."""
    return (
        wanted - _pods_in(pdb.max_unavailable, wanted) if pdb.max_unavailable else _pods_in(pdb.min_available, wanted)
    )


def _may_lack(controller):
    if not isinstance(controller, DeploymentFact):
        return 0
    share = controller.max_unavailable
    return controller.replicas * share.amount // 100 if share.percent else share.amount


class HarmJudge:
    def __init__(self, world, history, settings):
        """`history` gives each node's (time, fact) by UID, and `settings` the policies in force since a time."""
        self._world, self._clock, self._cluster = world, world.clock, world.cluster
        self._history, self._settings = history, settings
        self.slack = 0
        self._restored_unseen = False
        # The true cluster.
        self._pods = defaultdict(dict)  # by app, then UID
        self._apps, self._ready_at = {}, {}  # by pod UID
        self._controllers, self._pdbs = defaultdict(list), defaultdict(list)  # (time, fact or None) by app
        self._short_at = {}  # by app: when it last lacked a pod
        self._lost_to = {}  # by pod UID: the position of the request that cost it
        self._missing = defaultdict(dict)  # by app, then UID
        self._unmended = {}  # by node UID: the apps of the daemons that have not been Ready since its maintenance
        # Requests.
        self._acting = None
        self._removals, self._unsurges = {}, {}  # what takes effect later: by node name, and (time, request) by app
        self._surged_at, self._announced = {}, set()  # by pod UID
        # The log.
        self._told, self._told_ready = {}, defaultdict(set)  # pods by UID, and UIDs by app
        self._decided, self._drains = {}, {}  # by position, and the latest by node UID
        self._policy = self._desired = None
        self._first_blow = {}  # positions by app
        self._desired_at, self._images, self._patched = 0, {}, set()

    # -- the true cluster --

    def observe(self, old, new):
        fact, now = new or old, self._clock.now
        if isinstance(fact, DeploymentFact | StatefulSetFact):
            timeline = self._controllers[fact.name]
            timeline += [(now, new)] if timeline else [(0, None), (now, new)]
            self._short_at[fact.name] = now
            self._welcome_back(fact.name)
        elif isinstance(fact, PdbFact):
            timeline = self._pdbs[fact.selector[0].values[0]]
            timeline += [(now, new)] if timeline else [(0, None), (now, new)]
        elif isinstance(fact, PodFact):
            self._pod_changed(_app(fact), old, new)

    def _pod_changed(self, app, old, new):
        self._welcome_back(app)
        if new:
            self._pods[app][new.uid], self._apps[new.uid] = new, app
        else:
            self._pods[app].pop(old.uid, None)
        if serves(new) and not serves(old):
            self._ready_at[new.uid], self._short_at[app] = self._clock.now, self._clock.now
            self._lost_to.pop(new.uid, None)
            if new.daemon and (node := self._cluster.named(NodeFact, new.node)):
                self._unmended.get(node.uid, set()).discard(app)
        elif serves(old) and not serves(new) and (new is None or not new.active) and (by := self._cause(old, new)):
            self._lost_to[old.uid] = by.position
            if comes_back(old):
                self._check_loss(old, by)
        self._welcome_back(app)

    def _cause(self, pod, after):
        """Finds the request that cost the pod. A ReplicaSet and a group each answer theirs a little later."""
        if self._acting:
            return self._acting
        at, unsurge = self._unsurges.get(_app(pod), (None, None))
        if at == self._clock.now and after and not any(c.type == "DisruptionTarget" for c in after.conditions):
            return unsurge
        removal = self._removals.get(pod.node)
        return removal[1] if removal and removal[0] not in self._cluster.of(NodeFact) else None

    def _serving(self, app):
        return {uid for uid, pod in self._pods[app].items() if serves(pod)}

    def _controllers_lately(self, app):
        return since(self._controllers.get(app, [(0, None)]), self._clock.now - LAG)

    def _wanted(self, pod):
        """The fewest pods that its workload has lately wanted."""
        if _app(pod) not in self._controllers:
            return self._world.owners.scale_of(pod)[1] or 0
        return min(fact.replicas if fact else 0 for fact in self._controllers_lately(_app(pod)))

    def _welcome_back(self, app):
        if not (entries := self._missing.get(app)):
            return
        ready, starting = len(self._serving(app)), any(p.active and not p.ready for p in self._pods[app].values())
        for uid, entry in list(entries.items()):
            unread = app not in self._controllers
            given_up = unread and not starting and self._clock.now + self.slack + LAG >= entry.at + _UNREPLACED_FOR
            if given_up or ready >= min(entry.ready, self._wanted(entry.pod)):
                del entries[uid]

    def pods_are_restored(self, unseen):
        self._restored_unseen = unseen
        if unseen:
            self._missing.clear()
            self._unmended.clear()
            self._removals.clear()

    # -- the log --

    def follow(self, position, event):
        if isinstance(event, PodFact):
            self._told[event.uid] = event
            self._tell(position, event, serves(event))
        elif isinstance(event, inputs.ConditionChanged) and event.condition.type == "Ready":
            if pod := self._told.get(event.uid):
                self._tell(position, pod, event.condition.status == "True" and pod.active)
        elif isinstance(event, inputs.Removed):
            if pod := self._told.pop(event.uid, None):
                self._tell(position, pod, False)
            elif event.uid == self._policy:
                self._policy = None
        elif isinstance(event, PolicyFact):
            self._policy = event.uid
            if event.settings.desired_node != self._desired:
                self._desired, self._desired_at = event.settings.desired_node, position
        elif isinstance(event, NodeFact):
            if self._images.get(event.uid, (0, None))[1] != (image := event.labels.get("image", "")):
                self._images[event.uid] = position, image
        elif isinstance(event, inputs.Answered):
            self._answered(position, self._decided.get(event.action), event.outcome.result)
        elif isinstance(event, a.PodAction | a.SurgeAction | a.AnnounceOutage | a.Terminate | a.Discard):
            self._note_request(position, event)
        elif isinstance(event, d.DrainStarted | d.DrainEscalated | d.DrainEnded):
            self._follow_drain(event)

    def _tell(self, position, pod, ready):
        (self._told_ready[_app(pod)].add if ready else self._told_ready[_app(pod)].discard)(pod.uid)
        if not ready and (entry := self._missing[_app(pod)].get(pod.uid)):
            entry.known_at = entry.known_at or position

    def _answered(self, position, decided, result):
        action = decided and decided.action
        if isinstance(action, a.AnnounceOutage) and result is not inputs.Result.WITHDRAWN:
            self._announced.add(action.pod_uid)  # an Event that cannot be written holds no drain
        elif isinstance(action, a.PodAction) and result is inputs.Result.OK:
            pod = self._told.get(action.pod_uid)
            if pod and (entry := self._missing[_app(pod)].get(pod.uid)):
                entry.known_at = entry.known_at or position

    def _note_request(self, position, action):
        pod, drain = self._told.get(getattr(action, "pod_uid", "")), self._drains.get(action.node_uid)
        believed = frozenset(self._told_ready[_app(pod)]) if pod else frozenset().union(*self._told_ready.values())
        urgent = drain is None or drain.urgent
        self._decided[position] = _Decided(position, action, drain, believed, urgent, self._policy is not None)
        if isinstance(action, a.PodAction) and action.pod_uid in believed:
            self._first_blow.setdefault(_app(pod), position)

    def _follow_drain(self, event):
        if isinstance(event, d.DrainStarted):
            drain = self._drains[event.node_uid] = _Drain(event, self._clock.now, {event.reason}, event.enforced)
            daemons = (pod for pod in self._cluster.pods_on(event.node) if pod.daemon and serves(pod))
            drain.daemons = {_app(pod) for pod in daemons if pod.uid in self._told_ready[_app(pod)]}
            return
        drain = self._drains[event.node_uid]
        if isinstance(event, d.DrainEscalated):
            drain.reasons, drain.enforced = {drain.start.reason, *event.extra_reasons}, event.enforced
        elif drain.start.reason == "Maintenance" and event.phase is d.Phase.DONE:
            self._patched.add(event.node_uid)
            mended = {_app(pod) for pod in self._cluster.pods_on(event.node) if serves(pod)}
            if self._policy:
                self._unmended[event.node_uid] = drain.daemons - mended

    # -- requests --

    def watch(self, position, action, perform):
        decided, node = self._decided.get(position), self._cluster.of(NodeFact).get(getattr(action, "node_uid", ""))
        if isinstance(action, a.Discard) and (launched := self._world.machines.launched.get(action.key)):
            node = self._cluster.of(NodeFact).get(launched.uid)
        elif isinstance(action, a.Discard):
            node = None
        self._acting = decided
        try:
            outcome = perform(action)
        finally:
            self._acting = None
        if outcome.result is not inputs.Result.OK:
            return outcome
        pod = self._cluster.of(PodFact).get(getattr(action, "pod_uid", ""))
        if isinstance(action, a.Surge):
            self._surged_at.setdefault(action.pod_uid, self._clock.now)
        elif isinstance(action, a.Unsurge) and pod:
            self._unsurges[_app(pod)] = self._clock.now, decided
        elif isinstance(action, a.AnnounceOutage) and pod:
            self._check_room(pod, decided)
        elif isinstance(action, a.Terminate | a.Discard) and node:
            self._removals[node.name] = node.uid, decided
            self._check_data(node, decided)
        return outcome

    def _check_loss(self, pod, by):
        app, action = _app(pod), by.action
        if self._restored_unseen or pod.uid not in by.believed or not (wanted := self._wanted(pod)):
            return
        serving = self._serving(app)
        # drainlog answers for all that it had decided before, and for nothing else that it had not been told of.
        gone = (uid for uid in by.believed - serving if self._apps[uid] == app)
        unseen = {uid for uid in gone if self._lost_to.get(uid, by.position + 1) > by.position}
        left = len(serving) + len(unseen)
        rules = {rule.action for rule in rules_of(pod, self._settings(by.drain.began - LAG))} if by.drain else set()
        if isinstance(action, a.Delete):
            self._check_deadline(pod, by, left)
        elif isinstance(action, a.Evict):
            if rules == {"Surge"}:
                self._check_eviction(pod, by, left, wanted, serving if not unseen else None)
        elif isinstance(action, a.Terminate) and ("Skip" in rules or self._had_deadline(by)):
            return
        elif isinstance(action, a.Unsurge) and not getattr(self._controllers_lately(app)[-1], "surges", True):
            return  # its owner began a rollout that deletes first, and the surge only put that off
        else:
            floor = max(1, self._pdb_floor(pod))
            require(left >= min(floor, wanted), 12, f"{action.TYPE} left {app} with {left} Ready pods, and not {floor}")
        if isinstance(action, a.PodAction) and by.drain and not (pod.detached and left):
            had = len(serving & by.believed) + 1
            self._missing[app][pod.uid] = _Missing(pod, by, self._clock.now, had)

    def _had_deadline(self, by):
        """Promise 3 judges whether it had passed."""
        settings, nodes = self._settings(by.drain.began - LAG), since(self._history[by.action.node_uid], by.drain.began)
        periods = (s.termination_grace_period or any(s.termination_grace_period_by_reason.values()) for s in settings)
        asked = any(node.annotations.get(names.DRAIN, "true") not in ("true", "false") for node in nodes)
        return asked or by.drain.enforced or by.drain.reasons & {"Interrupted", "Unhealthy"} or any(periods)

    def _pdb_floor(self, pod):
        pdbs = since(self._pdbs.get(_app(pod), [(0, None)]), self._clock.now - LAG)
        return min(_floor(pdb, self._wanted(pod)) if pdb else 0 for pdb in pdbs)

    def _check_eviction(self, pod, by, left, wanted, siblings):
        """Under `Surge`. `siblings` are the Ready ones, unless drainlog counted on one that it had lost unawares."""
        app, controllers = _app(pod), self._controllers_lately(_app(pod))
        if not left:
            require(self._unavoidable(pod, by, wanted), 12, f"evicting {pod.name} left {app} with no Ready pod")
            require(pod.uid in self._announced, 12, f"the outage of {app} was not announced")
            return
        if siblings:
            settle = max(_SETTLE, min(fact.min_ready_seconds if fact else 0 for fact in controllers) * SECOND)
            longest = self._clock.now - min(_ready_since(self._pods[app][uid]) for uid in siblings)
            require(longest + self.slack >= settle, 12, f"{app} relies on a pod that has been Ready for {longest} ms")
        unguarded = not any(since(self._pdbs.get(app, [(0, None)]), self._clock.now - LAG))
        if unguarded and not pod.detached and not self._confined(pod, by) and all(controllers):
            most = max(1, *map(_may_lack, controllers))
            require(wanted - left <= most, 12, f"evicting {pod.name} left {app} {wanted - left} pods short, not {most}")

    def _unavoidable(self, pod, by, wanted):
        controllers = self._controllers_lately(_app(pod))
        if self._confined(pod, by):
            return True
        if pod.uid in self._surged_at and any(fact and _may_lack(fact) >= fact.replicas for fact in controllers):
            timeouts = [r.timeout for settings in self._settings(by.drain.began - LAG) for r in settings.pod_rules]
            return self._clock.now + self.slack + LAG >= self._surged_at[pod.uid] + min([10 * MINUTE, *timeouts])
        surges = all(isinstance(fact, DeploymentFact) and fact.surges for fact in controllers)
        return wanted == 1 and bool(pod.needs.claims or not surges)

    def _confined(self, pod, by):
        """Whether no other node could ever take it."""
        tied = pod.needs.claims and any(volume.local for volume in self._volumes_of(pod))
        others = (
            line
            for line in self._history.values()
            if isinstance(node := line[0][1], NodeFact) and node.name != pod.node and line[0][0] < self._clock.now - LAG
            if node.uid in self._cluster.of(NodeFact)
            if not any(t.effect == "NoSchedule" and t.key.startswith("net.example") for t in line[-1][1].taints)
        )
        return bool(tied) or (by.drain.start.reason == "Maintenance" and not any(others))

    def _volumes_of(self, pod):
        return [volume for volume in self._cluster.of(PvFact).values() if volume.name[3:] in pod.needs.claims]

    def _check_room(self, pod, by):
        """Goes by CPU alone, and counts only the pods that have been there long enough to be known."""
        lately = self._clock.now - LAG
        noticed = any(has_notice(node) for node in since(self._history[by.action.node_uid], lately))
        if noticed or pod.detached or self._restored_unseen or self._confined(pod, by):
            return
        nodes = (
            node
            for uid in self._images.keys() - {by.action.node_uid}
            for node in since(self._history[uid], lately)
            if node.ready and not node.unschedulable
        )
        free = (node.allocatable["cpu"] - self._cpu_in_use(node) for node in nodes)
        asks = pod.needs.requests.get("cpu", 0)
        require(any(cpu >= asks for cpu in free), 12, f"{pod.name} is to be evicted, and its successor has no room")

    def _cpu_in_use(self, node):
        pods = (
            p for p in self._cluster.pods_on(node.name) if serves(p) and self._ready_at[p.uid] < self._clock.now - LAG
        )
        return sum(pod.needs.requests.get("cpu", 0) for pod in pods)

    def _check_deadline(self, pod, by, left):
        app, action = _app(pod), by.action
        if left < self._pdb_floor(pod):
            require("pdb" in action.overrode, 12, f"deleting {pod.name} took {app} below its PDB, and did not say so")
        if by.urgent:
            return
        earlier = [
            entry.pod.name
            for entry in self._missing[app].values()
            if entry.by.position < by.position
            if entry.by.drain is not by.drain
            or (isinstance(entry.by.action, a.Evict) and (entry.known_at or by.position) < by.position)
        ]
        require(not earlier, 12, f"{pod.name} was forced while {earlier} were missing")

    def _local_volumes(self, node):
        return [v for v in self._cluster.of(PvFact).values() if v.local and node.name in v.node_affinity[0][0].values]

    def _check_data(self, node, by):
        if not (volumes := self._local_volumes(node)):
            return
        began = by.drain.began - LAG
        nodes, settings = since(self._history[node.uid], began), self._settings(began)
        allowed = (
            any(each.discard_local_volumes for each in settings)
            or any(names.TERMINATE in past.annotations for past in nodes)
            or (any(each.interruption for each in settings) and any(map(has_notice, nodes)))
            or (any(each.repair for each in settings) and not all(past.ready for past in nodes))
        )
        require(allowed, 12, f"{node.name} was terminated with the data of {volumes[0].name}")

    # -- what the other promises ask --

    def still_out(self):
        """The UIDs of the nodes whose pods drainlog must know to be missing."""
        for app in list(self._missing):
            self._welcome_back(app)
        entries = [entry for entries in self._missing.values() for entry in entries.values() if entry.known_at]
        out = {entry.by.action.node_uid for entry in entries if entry.by.in_pool}
        for uid, apps in self._unmended.items():
            if apps and (node := self._cluster.of(NodeFact).get(uid)):
                pods = self._cluster.pods_on(node.name)
                out |= {uid for pod in pods if _app(pod) in apps and pod.active and pod.uid in self._told}
        return out

    def may_be_going_back(self, start):
        """Whether the node became due only after a pod went missing whose successor may be the one unready on it."""
        if start.reason == "Maintenance":
            return start.node_uid in self._patched
        due_at = max(self._desired_at, self._images[start.node_uid][0])
        unready = (p for p in self._told.values() if p.node == start.node and p.uid not in self._told_ready[_app(p)])
        struck = any(self._first_blow.get(_app(pod), due_at) < due_at for pod in unready)
        return start.reason == "Drifted" and (struck or start.node_uid in self._patched)

    def may_keep_machine(self, node, settings):
        reason = self._drains[node.uid].start.reason
        by_hand = reason in ("Maintenance", "Cordoned") or (
            reason == "Manual" and names.TERMINATE not in node.annotations
        )
        return by_hand or bool(self._local_volumes(node) and not settings.discard_local_volumes)

    def may_be_spared(self, pod, node):
        """Whether a deadline may have had to wait for the pod's workload lately."""
        app = _app(pod)
        if app not in self._first_blow or not (comes_back(pod) and serves(pod)) or self._drains[node.uid].urgent:
            return False
        wanted = self._world.owners.scale_of(pod)[1] or 0
        if app in self._controllers and (controller := self._controllers[app][-1][1]):
            wanted = controller.replicas
        else:  # after a restore of etcd, such an owner may have more pods than it began with
            wanted = max(wanted, sum(each.active for each in self._pods[app].values()))
        return len(self._serving(app)) < wanted or self._short_at[app] > self._clock.now - 2 * _UNREPLACED_FOR

    def check_finished(self, goal):
        """The roll of a cluster in which nothing stays wrong must end, with every workload whole."""
        nodes = self._cluster.of(NodeFact).values()
        left = [n.name for n in nodes if n.labels.get("image") != goal.image or n.has_taint(names.DISRUPTED_TAINT)]
        if goal.back:
            require(not left, 12, f"going back never reached {left}")
        else:
            require(not left, 12, f"the roll of a healthy cluster never reached {left}")
        short = [app for app, line in self._controllers.items() if len(self._serving(app)) < line[-1][1].replicas]
        require(not short, 12, f"{short} still lack pods after the roll")
