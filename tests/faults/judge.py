"""Holds drainlog to its promises. It uses none of the rules or the fold: only the true cluster and the log.

For promise 9, some seeds lose an optional watch for good, have a node on which a rule always raises, or have names too
long for an index. Every other drain must still meet its deadline, and no turn may decide more than its steps allow.

Only a node with a notice may be drained as `Interrupted`, past budgets and pauses, and it must be by its deadline. A
cordon is never adopted early, and an adopted node is never terminated.
"""

from collections import Counter, defaultdict
from functools import partial
from itertools import groupby
from operator import attrgetter

from drainlog.audit.replay import Replay
from drainlog.model import actions as act
from drainlog.model import decisions as d
from drainlog.model import inputs, names
from drainlog.model.facts import AttachmentFact, Kind, NodeClaimFact, NodeFact, PodFact, PolicyFact, PvFact
from drainlog.model.log import GENESIS
from drainlog.model.rows import Deletion, PodDisruptionRow
from drainlog.model.units import MINUTE, SECOND, parse_duration, parse_instant
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import take_rows
from tests.faults import commands
from tests.faults.harm import HarmJudge
from tests.faults.pod_rules import PodRuleJudge, may_be_skipped
from tests.faults.promises import LAG, REST, has_notice, require, since
from tests.faults.sizes import SizeJudge
from tests.faults.steering import SteeringJudge
from tests.faults.truth import TruthJudge

STEPS_PER_DECISION = 40
ODD = "example.com/odd"  # the label of a node on which a rule raises
_SHIELD = {names.OWNS_DO_NOT_DISRUPT, names.DO_NOT_DISRUPT, names.OWNS_SCALE_DOWN_DISABLED, names.SCALE_DOWN_DISABLED}


class OddNode(Exception):
    pass


def _ours(key):
    requests = (names.DRAIN, names.MAINTENANCE, names.HOLD, names.TERMINATE, names.LAUNCH, names.INTERRUPT_AT)
    return key.startswith(("drainlog.dev/", names.HOOK_PREFIX)) and key not in requests


def _marks(node):
    """drainlog's and everyone else's."""
    shielded = names.OWNS_DO_NOT_DISRUPT in node.annotations
    entries = [*((t.key, t.effect) for t in node.taints), *node.labels.items(), *node.annotations.items()]
    own = {(k, v) for k, v in entries if _ours(k) or v == "drainlog" or (shielded and k == names.DO_NOT_DISRUPT)}
    if names.OWNS_SCALE_DOWN_DISABLED in node.annotations:
        own.add((names.SCALE_DOWN_DISABLED, "true"))
    others = {(key, value) for key, value in set(entries) - own if key != names.UNSCHEDULABLE_TAINT}
    if node.unschedulable:
        (own if names.OWNS_CORDON in node.annotations else others).add(("unschedulable", True))
    return own, others


def _tolerates_all(pod):
    return any(t.op == "Exists" and not t.key and not t.effect for t in pod.needs.tolerations)


def _awaited(pod):
    return not (pod.daemon and _tolerates_all(pod)) and pod.phase in ("Pending", "Running")


def _reasons(budget):
    unnamed = ("Empty", "Underutilized", "Drifted", "Expired", "Maintenance", "AtRisk")
    return unnamed if budget.reasons is None else budget.reasons


def _share(share, size):
    return -(-size * share.amount // 100) if share.percent else share.amount


class Judge:
    def __init__(self, world, mode):
        self._world, self._cluster, self._mode = world, world.cluster, mode
        self._log = {}
        self._history = defaultdict(list)  # (time, fact) by UID
        self._sizes = []  # (time, nodes)
        self._bound = {}
        self._drains = {}  # by node UID: the time and the decision that began its open drain
        self._last_drain = {}
        self._started_at = {}  # by node UID: the position of its latest drain
        self._stale, self._up = set(), False
        self._slack = 0  # how far drainlog's clock has been off, as far as that may go unnoticed
        self._overridden = set()
        self._known_ended = set()  # the pods of whose end the log has any sign
        self._undone_unseen = set()  # those that a restore brought back before it had one
        self._tainted_at = {}
        self._seen_tainted = set()  # the nodes whose taint the log has shown during their latest drain
        self._seen_cordoned = set()  # likewise, their cordon
        self._odd = ""  # what should stop no deadline
        self._cut_grace = set()  # the UIDs of nodes whose open drain gave a pod less than its own grace period
        self._cooling = {}  # by node UID: when such a drain gave up its place
        self._removed_at = {}
        self._policies = []  # (time, settings). One that has been deleted counts until the next is applied
        self._restored = False
        self._stranded = set()  # the UIDs of pods whose node has gone
        self._logged_at = 0  # the time of the latest event by drainlog's clock, which dates a cool-down
        self._terminations = Counter()  # by node UID: those decided in its latest drain
        self._pod_rules = PodRuleJudge(world)
        self._groups = SizeJudge(world, self._bound)
        self._steering = SteeringJudge(world.clock, mode)
        self._harm = HarmJudge(world, self._history, self._settings)
        self._truth = TruthJudge(world, self._history, self._settings, self._harm, commands)
        for facts in world.cluster.facts.values():
            for fact in facts.values():
                self._observe(None, fact)
        world.cluster.watchers.append(self._observe)

    @property
    def _now(self):
        return self._world.clock.now

    def _observe(self, old, new):
        """A pod is lost with its node, although the API server shows it until it is collected."""
        fact = new or old
        if fact.uid not in self._stranded:
            self._note(old, new)
        elif new is None:
            self._stranded.remove(fact.uid)
        elif new.node != old.node:  # by a restore of etcd
            self._stranded.remove(fact.uid)
            self._note(None, new)
        if isinstance(fact, NodeFact) and not (old and new):
            for pod in self._cluster.pods_on(fact.name):
                if (pod.uid in self._stranded) == bool(new):
                    self._stranded ^= {pod.uid}
                    self._note(*((None, pod) if new else (pod, None)))

    def _note(self, old, new):
        self._pod_rules.observe(old, new)
        self._harm.observe(old, new)
        self._truth.observe(old, new)
        if isinstance(new, PolicyFact):
            self._policies.append((self._now, new.settings))
        if isinstance(new, NodeFact) and ODD in new.labels:
            self._odd = f"beside the odd node {new.name}"
        if isinstance(new, PodFact) and new.active and new.uid in self._overridden - self._known_ended:
            self._undone_unseen.add(new.uid)
        if isinstance(new, PodFact) and new.node:
            if old and not old.node:  # a restore of etcd may have undone an earlier binding
                self._bound[new.uid] = self._now
            self._bound.setdefault(new.uid, self._now)
        if isinstance(old, NodeFact) and new is None:
            self._removed_at[old.uid] = self._now
        elif isinstance(new, NodeFact):
            self._removed_at.pop(new.uid, None)  # a restore brings nodes back
        if isinstance(new, NodeFact | NodeClaimFact):
            self._history[new.uid].append((self._now, new))
        if isinstance(new or old, NodeFact):
            self._sizes.append((self._now, len(self._cluster.of(NodeFact))))
            if new and new.has_taint(names.DISRUPTED_TAINT):
                self._tainted_at.setdefault(new.uid, self._now)
            else:
                self._tainted_at.pop((new or old).uid, None)

    def _settings(self, start):
        return since(self._policies, start)

    # -- what the controller tells it --

    def controller_is(self, up):
        self._up = up
        self._steering.note_sight(False)
        self._truth.note_sight(False)

    def clock_is_off_by(self, skew):
        self._slack = self._harm.slack = max(self._slack, 2 * min(abs(skew), MINUTE))
        self._truth.clock_error = max(self._truth.clock_error, abs(skew))

    def committed(self, entries, rows):
        for position, _, self._logged_at, event in entries:
            self._log[position] = event
            self._note_end(event)
            self._groups.follow(position, event)
            self._pod_rules.follow(position, event)
            self._harm.follow(position, event)
            self._truth.follow(event)
            if isinstance(event, inputs.ControllerStarted):
                self._stale = set(Kind)
            elif isinstance(event, inputs.WatchLost):
                self._stale.add(event.kind)
            elif isinstance(event, inputs.WatchSynced):
                self._stale.discard(event.kind)
            elif isinstance(event, NodeFact) and event.has_taint(names.DISRUPTED_TAINT):
                self._seen_tainted.add(event.uid)
                if event.unschedulable and names.OWNS_CORDON in event.annotations:
                    self._seen_cordoned.add(event.uid)
            elif isinstance(event, d.Decision):
                require(not self._stale & self._needed_for(event), 8, f"decided {event} on a stale view")
                self._follow(position, event)
            self._steering.follow(event, self._slack, self._lately_ready)
        needed = {Kind.NODE, Kind.POD, Kind.PDB, Kind.POLICY, Kind.POLICY_FILE, Kind.NODE_CLAIM}
        self._steering.note_sight(not self._stale & needed)
        self._truth.note_sight(not self._stale & {*needed, Kind.DEPLOYMENT, Kind.STATEFUL_SET})
        self._truth.committed(rows, self._stale, settled=not isinstance(entries[-1].event, inputs.TurnCut))

    def _note_end(self, event):
        if isinstance(event, inputs.Removed) or (isinstance(event, PodFact) and not event.active):
            self._known_ended.add(event.uid)
        accepted = isinstance(event, inputs.Answered) and event.outcome.result is inputs.Result.OK
        if accepted and isinstance(action := self._log[event.action], act.Evict | act.Delete):
            self._known_ended.add(action.pod_uid)
            self._undone_unseen.discard(action.pod_uid)

    def _lately_ready(self):
        pasts = (since(line, self._now - LAG) for line in self._history.values() if isinstance(line[0][1], NodeFact))
        return [
            past[-1]
            for past in pasts
            if any(node.ready for node in past) and self._removed_at.get(past[-1].uid, self._now) >= self._now - LAG
        ]

    def _needed_for(self, decision):
        """The kinds that must be current. Placing pods needs all that says where they fit."""
        kinds = {Kind.NODE, Kind.POD, Kind.PDB, Kind.POLICY_FILE}
        if isinstance(decision, d.DrainStarted | d.PhaseChanged) and decision.moves:
            kinds |= {Kind.NAMESPACE, Kind.DAEMON_SET, Kind.PVC, Kind.PV}
        return kinds

    def is_lost_for_good(self, kind):
        self._odd = f"with no watch on {kind}"

    def turn_took(self, entries, steps):
        """Each decision costs steps, and a turn has its steps once for nodes and once for a pool."""
        nodes = [entry.event.node_name() for entry in entries if isinstance(entry.event, d.Decision)]
        before_last = [node for node in nodes if node != nodes[-1]]
        require(
            steps is None or len(before_last) * STEPS_PER_DECISION <= 2 * steps, 9, f"one turn decided about {nodes}"
        )

    def _follow(self, position, decision):
        if isinstance(decision, d.DrainStarted):
            self._started_at[decision.node_uid] = position
            self._seen_tainted.discard(decision.node_uid)
            self._seen_cordoned.discard(decision.node_uid)
            self._terminations[decision.node_uid] = 0
            self._drains[decision.node_uid] = self._last_drain[decision.node_uid] = [
                self._now,
                decision,
                decision.phase,
            ]
            if decision.phase is d.Phase.PROPOSED:
                self._check_unused(decision)
            if decision.actor == "drainlog" and decision.phase is not d.Phase.PROPOSED:
                self._check_budget(decision)
        elif isinstance(decision, d.PhaseChanged):
            drain = self._drains[decision.node_uid]
            was, drain[2] = drain[2], decision.phase
            if was is d.Phase.PROPOSED:
                self._check_budget(drain[1])
        elif isinstance(decision, act.Terminate):
            self._terminations[decision.node_uid] += 1
        elif isinstance(decision, d.DrainEnded):
            _, start, _ = self._drains.pop(uid := decision.node_uid)
            if uid in self._cut_grace and start.reason in ("Expired", "Drifted", "Underutilized"):
                self._cooling[uid] = min(self._removed_at.get(uid, self._now), self._logged_at)
            self._cut_grace.discard(uid)

    def _check_unused(self, start):
        nodes = since(self._history[start.node_uid], self._now - LAG)
        starting = all(node.has_taint("net.example/agent-not-ready") for node in nodes)
        require(not starting, 5, f"{start.node} is consolidated while it starts")
        for volume in self._cluster.of(PvFact).values():
            holds = volume.local and start.node in volume.node_affinity[0][0].values
            require(not holds, 5, f"{start.node} is consolidated with the data of {volume.name}")

    def _check_agent(self, action, pod):
        """Only `pv-stuck` is judged: no pod ever uses it, so no view of the cluster is old enough to excuse it."""
        attached = any((a.node, a.volume) == (pod.node, "pv-stuck") for a in self._cluster.of(AttachmentFact).values())
        ready = all(node.ready for node in since(self._history[action.node_uid], self._now - LAG))
        require(not (attached and ready), 3, f"{pod.name} was evicted before the volumes had detached")

    def _check_budget(self, start):
        if start.reason in ("Interrupted", "Cordoned"):
            self._check_cause(start)
        if start.reason in ("Manual", "Interrupted"):
            return
        draining = {
            uid
            for uid, (_, other, phase) in self._drains.items()
            if phase is not d.Phase.PROPOSED and other.rule != "cordon"  # another's drain by cordon takes no place
        }
        draining -= self._removed_at.keys()  # the drain of a node that has gone stays open while a watch is stale
        size = max(since(self._sizes, self._now - LAG))
        excesses, spreads = [], []
        still_out, back = self._harm.still_out() - {start.node_uid}, self._harm.may_be_going_back(start)
        for settings in self._settings(self._now - LAG):
            enforced = start.reason == "Expired" and settings.enforce_expire_after
            exempt = start.reason in ("Unhealthy", "Cordoned") or enforced
            budgets = [] if exempt else [b.nodes for b in settings.budgets if start.reason in _reasons(b)]
            out, drained = set(draining), set(draining)
            if start.reason != "Unhealthy":
                earliest = self._now + self._slack - settings.force_cooldown
                drained |= {uid for uid, at in self._cooling.items() if at > earliest}
                out = drained | self._long_down()
            # In a budget, and only there, nodes that are not Ready take turns.
            down = not all(node.ready for node in since(self._history[start.node_uid], self._now - LAG))
            limits = [(settings.max_disrupted, out), *((share, drained if down else out) for share in budgets)]
            if back:  # it passes whatever was out before, and every budget but 0
                limits = [(share, {start.node_uid}) for share, _ in limits]
            excesses.append(max((len(users) - _share(share, size), sorted(users)) for share, users in limits))
            spreads.append(max(len(users | still_out) - _share(share, size) for share, users in limits))
        excess, out = min(excesses)
        require(excess <= 0, 5, f"{start.node} makes {excess} too many nodes out: {out}")
        # A dead node has no pod left to hurt.
        if still_out and not back and not (start.reason == "Unhealthy" and down):
            require(min(spreads) <= 0, 12, f"{start.node} is drained while the pods of {sorted(still_out)} are missing")

    def _check_cause(self, start):
        lately = self._now - LAG
        if start.reason == "Interrupted":
            require(self._interrupted(start.node_uid, lately), 5, f"{start.node} is interrupted with no notice")
            return
        waits = [settings.adopt_cordons_after for settings in self._settings(lately)]
        cordoned = [at for at, node in self._history[start.node_uid] if node.unschedulable]
        due = cordoned and any(wait is not None and cordoned[0] + wait <= self._now + self._slack for wait in waits)
        require(due, 5, f"the cordon of {start.node} was adopted too soon")

    def _interrupted(self, node_uid, start):
        acted_on = any(settings.interruption for settings in self._settings(start))
        return acted_on and any(has_notice(node) for node in since(self._history[node_uid], start))

    def _long_down(self):
        """The pool's nodes that drainlog must know not to be Ready. One with a NodeClaim may be starting."""
        return {
            uid
            for uid, node in self._cluster.of(NodeFact).items()
            if "pool" in node.labels and self._history[uid][0][0] < self._now - LAG
            if not any(past.ready for past in since(self._history[uid], self._now - LAG))
            if not any(claim.provider_id == node.provider_id for claim in self._claims())
        }

    def _claims(self):
        return (line[0][1] for line in self._history.values() if isinstance(line[0][1], NodeClaimFact))

    # -- what the API server sees --

    def request(self, position, action, perform, echo=False):
        require(self._mode != "Observe", 1, f"{action} was sent under --mode observe")
        require(self._log.get(position) == action, 1, f"{action} was sent without a committed decision")
        require(
            echo or (self._up and not self._stale & self._needed_for(action)), 8, f"{action} was sent on a stale view"
        )
        if not echo:
            self._steering.check_request(action)
        cluster = self._cluster
        pods, nodes, machines = dict(cluster.of(PodFact)), dict(cluster.of(NodeFact)), len(self._world.machines.booting)
        outcome = self._groups.watch(action, partial(self._harm.watch, position, perform=perform), echo)
        if not echo and outcome.result is inputs.Result.OK:
            self._check_still_drained(action, nodes)

        if isinstance(action, act.WriteDeadline) and action.basis is not None:
            self._check_handover(action)
        for uid, pod in pods.items():
            if cluster.of(PodFact).get(uid) != pod:
                gone_with_node = (
                    isinstance(action, act.Terminate | act.Discard) and cluster.named(NodeFact, pod.node) is None
                )
                require(gone_with_node or uid == action.target(), 2, f"{action} touched {pod.name} ({uid})")
                self._check_disruption(action, pod)
        for uid, node in nodes.items():
            if (after := cluster.of(NodeFact).get(uid)) != node:
                require(uid == action.target() or isinstance(action, act.Discard), 2, f"{action} touched node {uid}")
                require(after is None or _marks(after)[1] == _marks(node)[1], 6, f"{action} changed another's marks")
                if after and not echo:
                    self._check_unmarking(position, node, after)
        grouped = isinstance(action, act.Launch) and action.group  # its first copy may have been refused
        require(
            not echo or grouped or len(self._world.machines.booting) <= machines,
            2,
            f"repeating {action} launched another",
        )
        return outcome

    def _check_unmarking(self, position, node, after):
        """The undoing of one drain must not reach the next, which would take that for a person's cancelling it."""
        lost = node.has_taint(names.DISRUPTED_TAINT) > after.has_taint(names.DISRUPTED_TAINT)
        if (lost or node.unschedulable > after.unschedulable) and (drain := self._drains.get(node.uid)):
            later = drain[1].actor == "drainlog" and self._started_at[node.uid] > position
            require(not later, 6, f"{node.name} was unmarked for an earlier drain while its next was open")

    def _check_still_drained(self, action, nodes):
        """Allows no lag at all: what overrides a protection goes by the node as it truly is."""
        forceful = isinstance(action, act.Delete | act.Terminate) or (isinstance(action, act.Evict) and action.overrode)
        if not forceful or (node := nodes.get(action.node_uid)) is None:
            return
        start, what = self._last_drain[node.uid][1], f"{action.TYPE} of {action.subject()} was sent, and {node.name}"
        require(not node.held, 3, f"{what} is on hold")
        if node.deleted or any(claim.deleted for claim in self._cluster.claims_of(node)):
            return
        require(start.actor == "drainlog", 3, f"{what} is not being deleted")
        tainted = node.has_taint(names.DISRUPTED_TAINT)
        require(tainted or node.uid not in self._seen_tainted, 3, f"{what} has lost its taint")
        lifted = names.OWNS_CORDON in node.annotations and not node.unschedulable
        too_late = self._terminations[node.uid] > isinstance(action, act.Terminate)  # an earlier one may yet happen
        require(not lifted or too_late or node.uid not in self._seen_cordoned, 3, f"{what} has been uncordoned")
        request = {"Manual": names.DRAIN, "Maintenance": names.MAINTENANCE}.get(start.reason)
        require(
            not request or node.annotations.get(request, "false") != "false", 3, f"{what} is no longer asked to drain"
        )

    def _check_disruption(self, action, pod):
        if isinstance(action, act.Discard):
            return
        if isinstance(action, act.SurgeAction):
            self._pod_rules.check_surge(action, pod, self._settings(self._now - LAG))
            return
        began, start, _ = self._last_drain[action.node_uid]
        began = min(began, began if start.since is None else start.since)
        policies = self._settings(began - LAG)
        value = pod.annotations.get(names.DO_NOT_DISRUPT, "")
        timed = value not in ("", "true") and self._now + self._slack < (pod.started or self._now) + parse_duration(
            value
        )
        protected = value == "true" or timed or pod.annotations.get(names.SAFE_TO_EVICT) == "false"
        self._pod_rules.check_disruption(action, pod, policies)
        if isinstance(action, act.Evict) and start.actor == "drainlog" and pod.active:
            self._check_turn(pod, action.node_uid, began, policies)
        if isinstance(action, act.Evict):
            enforced = any(settings.enforce_expire_after for settings in policies)
            enforced = enforced or self._interrupted(action.node_uid, began - LAG)
            require(not (protected and pod.active) or enforced, 3, f"protected {pod.name} was evicted")
            if start.actor == "drainlog" and (pod.daemon or pod.critical):
                self._check_agent(action, pod)
            if action.grace_seconds is not None:
                period = self._shortest_period(action.node_uid, began, policies)
                least = pod.grace_seconds if period is None else min(pod.grace_seconds, period // 2 // SECOND)
                require(action.grace_seconds >= least, 3, f"{pod.name} was evicted with less than {least}s of grace")
        elif isinstance(action, act.Delete) or (
            _awaited(pod) and not self._stuck(pod) and not may_be_skipped(pod, policies)
        ):
            period = self._shortest_period(action.node_uid, began, policies)
            require(period is not None, 3, f"{pod.name} was forced out with no grace period configured")
            # A pod that might yet leave safely has half of the period in which to do so, and half as its allowance.
            enforced = any(settings.enforce_expire_after for settings in policies)
            noticed = self._interrupted(action.node_uid, began - LAG)
            whole = (value == "true" and not (enforced or noticed)) or start.reason == "Interrupted"
            own_grace = pod.grace_seconds * SECOND if isinstance(action, act.Delete) else 0
            allowance = min(own_grace, period if whole else period // 2)
            longest = own_grace if value or protected or noticed else allowance
            period_ends = began + period + self._steering.stood_still(action.node_uid, began)
            early = period_ends - longest - self._now - self._slack
            require(
                early <= 0 or (pod.deleted is not None and isinstance(action, act.Delete)),
                3,
                f"{pod.name} was forced out {early} ms early",
            )
            settled = self._bound[pod.uid] < began - LAG
            if isinstance(action, act.Delete):
                least = max(1, allowance // SECOND) if settled else 1
                require(
                    action.grace_seconds >= least, 3, f"{pod.name} got {action.grace_seconds}s of grace, not {least}s"
                )
            elif settled and pod.deleted is not None:
                had = self._now + self._slack - (pod.deleted - pod.deletion_grace_seconds * SECOND)
                owed = min(pod.grace_seconds * SECOND, period, pod.deletion_grace_seconds * SECOND)
                require(had >= owed, 3, f"{pod.name} lost its node after {had} ms of its {owed} ms of grace")
        cut = isinstance(action, act.PodAction) and (action.grace_seconds or pod.grace_seconds) < pod.grace_seconds
        if cut and action.node_uid in self._drains and start.actor == "drainlog":
            self._cut_grace.add(action.node_uid)
        if value == "true" and pod.active and isinstance(action, act.PodAction):
            require("do-not-disrupt" in action.overrode, 3, f"{action} does not say what it overrode")
            self._overridden.add(pod.uid)
            self._known_ended.discard(pod.uid)
            self._undone_unseen.discard(pod.uid)

    def _check_turn(self, pod, node_uid, began, policies):
        settled = [p for p in self._cluster.pods_on(pod.node) if _awaited(p) and self._bound[p.uid] < began - LAG]
        period = self._shortest_period(node_uid, began, policies)
        hurried = period is not None and self._now + self._slack >= began + period // 4
        self._pod_rules.check_order(pod, settled, policies, hurried)

    def _check_handover(self, action):
        """Karpenter never gives a deadline back, so it may have one only when no hold could spare a pod any more."""
        early = action.basis - self._now - self._slack
        require(early <= 0, 3, f"{action.claim} was given its deadline {early} ms before it was due")

    def _stuck(self, pod):
        return pod.deleted is not None and self._now + self._slack >= pod.deleted + MINUTE - SECOND

    def _shortest_period(self, node_uid, began, policies):
        nodes = since(self._history[node_uid], began - LAG)
        asked = (node.annotations.get(key, "true") for node in nodes for key in (names.DRAIN, names.MAINTENANCE))
        periods = [parse_duration(value) for value in asked if value not in ("true", "false")]
        for settings in policies:
            periods += [settings.termination_grace_period, *settings.termination_grace_period_by_reason.values()]
            if settings.interruption and any(has_notice(node) for node in nodes):
                times = (node.annotations.get(names.INTERRUPT_AT) for node in nodes)
                periods += [
                    settings.interruption.deadline,
                    *(0 for at in times if at and parse_instant(at) > began - LAG),
                ]
            periods += [10 * MINUTE] * settings.enforce_expire_after
            periods += [0] * (bool(settings.repair) and not all(node.ready for node in nodes))
        return min((period for period in periods if period is not None), default=None)

    # -- at the end --

    def conclude(self, controller, goal=None):
        unexplained = [error for _, error in controller.faults if not isinstance(error, OddNode)]
        require(not unexplained, 9, f"a rule raised {unexplained[:1]}")
        self._check_rest()
        if goal and not (self._odd or self._restored):  # the simulated kubelets do not recover from a restore
            self._harm.check_finished(goal)
        self._groups.check_rest(controller.calm_at)
        self._truth.check_present(self._stale)
        self._truth.check_totals()
        replay = Replay(State(), GENESIS)
        rebuilt, live, state = {}, {}, State()
        for _, records in groupby(controller.records, attrgetter("batch")):
            for entry in replay.check_batch(list(records)):
                apply(state, entry)
            _write(rebuilt, take_rows(state))
        for batch in controller.log:
            _write(live, batch.rows)
        require(not replay.report.listed and replay.report.chain_intact, 7, f"replay found {replay.report.listed[:1]}")
        different = [(live.get(key), rebuilt.get(key)) for key in live | rebuilt if live.get(key) != rebuilt.get(key)]
        require(not different, 7, f"a rebuilt row differs from the live one: {different[:1]}")
        # If the answer was lost and a restore wiped out the effect, only the decision can be on record.
        for uid in self._overridden - self._undone_unseen:
            row = live.get((PodDisruptionRow, uid))
            recorded = row is not None and "do-not-disrupt" in (row.overrode or "")
            require(recorded, 3, f"the override of {uid} is not on record: {row}")

    def _check_rest(self):
        [settings] = self._settings(self._now)
        period = settings.termination_grace_period
        bounded = period is not None and None not in settings.termination_grace_period_by_reason.values()
        rest = REST if settings.force_outside_windows else 2 * REST
        on_time = 9 if self._odd else 4
        keys = {replacement.key for _, start, _ in self._drains.values() for replacement in start.replacements}
        replacements = {node.name for key, node in self._world.machines.launched.items() if key in keys}
        for node in self._cluster.of(NodeFact).values():
            if ODD in node.labels:
                continue
            drain = self._drains.get(node.uid)
            own = drain is not None and drain[1].actor == "drainlog"
            suspended = self._steering.paused or bool(self._stale - {Kind.KUBE_EVENT})
            self._pod_rules.check_rest(node, drain is not None, suspended)
            leftovers = {key for key, _ in _marks(node)[0]} - {names.PLANNED_TAINT}
            # Whoever deleted its Machine counts on the cordon. A restore that undoes the deletion goes unseen.
            if self._groups.is_going(node) or (drain and drain[1].actor == names.CLUSTER_API):
                leftovers -= {names.OWNS_CORDON, "unschedulable"}
            if node.name in replacements:
                leftovers -= _SHIELD
            require(own or not leftovers, 6, f"{node.name} has no drain and still has {leftovers}")
            acting = "Observe" not in (self._mode, settings.mode) and not node.held and not self._steering.paused
            if own and acting and settings.cordon and drain[2] in (d.Phase.DRAINING, d.Phase.DRAINED):
                require(node.unschedulable or drain[0] > self._now - REST, 3, f"{node.name} drains with no cordon")
            # Until it evicts, a drain has no deadline, and may wait for a watch that placing its pods needs.
            waits = drain and drain[2] in (d.Phase.PROPOSED, d.Phase.PREPARING) and self._stale - {Kind.KUBE_EVENT}
            has_deadline = drain and (bounded or (own and drain[1].reason == "Interrupted"))
            if not own and self._left_to_others(node):
                self._check_notice(node, settings, on_time)
            elif has_deadline and acting and not waits and drain[0] < self._now - rest:
                settled = [p for p in self._cluster.pods_on(node.name) if self._bound[p.uid] < drain[0]]
                settled = [pod for pod in settled if not may_be_skipped(pod, [settings])]
                if not own or drain[1].reason == "Cordoned":  # without the taint, it would come straight back
                    settled = [pod for pod in settled if not _tolerates_all(pod)]
                if own and any(self._harm.may_be_spared(pod, node) for pod in self._cluster.pods_on(node.name)):
                    continue
                running = [pod.name for pod in settled if _awaited(pod) and pod.deleted is None]
                require(not running, on_time, f"{running} run on {node.name} long after its deadline {self._odd}")
                rests = not own or drain[2] is d.Phase.DRAINED or node.deleted or self._cluster.claims_of(node)
                # Only Manage may ask again for a termination that the provider has lost.
                paused = drain[2] is d.Phase.TERMINATING and "Guard" in (self._mode, settings.mode)
                # Someone else's deletion of a Machine waits for every pod, also those that drainlog leaves to the node.
                theirs = self._terminations[node.uid] and self._groups.is_going(node)
                # A machine that stays is not drained while its pods keep coming back.
                returned = any(_tolerates_all(pod) and _awaited(pod) for pod in self._cluster.pods_on(node.name))
                rests = rests or (returned and self._harm.may_keep_machine(node, settings))
                require(rests or paused or theirs, on_time, f"{node.name} was never terminated {self._odd}")

    def pods_are_restored(self, unseen):
        self._pod_rules.restored_unseen, self._restored = unseen, self._restored or unseen
        self._harm.pods_are_restored(unseen)
        self._truth.restored = self._restored

    def _left_to_others(self, node):
        """Guard gives another's drain a deadline only once the node or its claim has been deleted."""
        deleted = node.deleted or any(claim.deleted for claim in self._cluster.claims_of(node))
        signs = node.unschedulable or has_notice(node) or any(taint.key in names.PEER_TAINTS for taint in node.taints)
        return signs and not deleted

    def _check_notice(self, node, settings, promise):
        acting = settings.interruption and {self._mode, settings.mode} == {"Manage"}
        spared = node.held or node.has_taint(names.AUTOSCALER_TAINT)
        # No drain starts on a node of Karpenter's while Karpenter's own objects cannot be seen.
        spared = spared or (self._cluster.claims_of(node) and self._stale & {Kind.NODE_POOL, Kind.NODE_CLAIM})
        require(not (acting and has_notice(node)) or spared, promise, f"{node.name} has a notice and no drain")


def _write(table, rows):
    for row in rows:
        if isinstance(row, Deletion):
            table.pop((row.row, *row.key), None)
        else:
            table[(type(row), *(getattr(row, column) for column in row.KEY))] = row.__copy__()
