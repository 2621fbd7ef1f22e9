"""One verdict for each pod: what a drain does with it, when, and why. Drains, Guard and `plan` all go by it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model.actions import Evict, Surge
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import OnDrain, PodRule, Reason
from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_duration
from drainlog.rules.machine import removes_machine
from drainlog.rules.pods import filters, lifelines, protection
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.replica import Replica
from drainlog.rules.staleness import pod_rules_wait
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

SLOW_TO_STOP: Duration = MINUTE


class Verdict(NamedTuple):
    pod: PodFact
    fate: Fate
    protections: Sequence[Blocker] = ()  # they hold it, unless its fate says that they are overridden
    pdbs: Sequence[PdbFact] = ()
    force_at: Instant | None = None  # when it is deleted, if it is still there
    rule: PodRule | None = None  # the one in force, which a protection outranks
    wait: Blocker | None = None  # what that rule waits for
    allowance: Duration = 0  # the grace that it then gets
    moving: bool = False  # it is on its way, so pods that are later in the order wait for it

    @property
    def awaited(self) -> bool:
        return self.fate is not Fate.FINISHED and self.fate is not Fate.LEFT

    @property
    def given_up(self) -> bool:
        """Whether its rule has found no way to move it."""
        return self.wait is not None and self.wait.kind in ("surge-timeout", "cooperate-timeout", "last-ready")

    @property
    def refusals(self) -> list[Blocker]:
        """The PDBs for which the API server would refuse to evict it, as far as the log can tell."""
        return protection.pdb_blockers(self.pod, self.pdbs) if protection.would_refuse(self.pod, self.pdbs) else []


def allowance(pod: PodFact, period: Duration | None) -> Duration:
    """The pod's own grace period, capped by the drain's."""
    own = pod.grace_seconds * SECOND
    return own if period is None else min(own, period)


def _forced(drain: Drain | None, pod: PodFact, held: bool) -> tuple[Instant | None, Duration]:
    """Gives the pod's time and allowance. One that may yet leave safely has half of the period to do so."""
    if drain is None or (deadline := drain.deadline.at) is None:
        return None, 0
    period = drain.deadline.period
    whole = held or pod.deleted is not None or Reason.INTERRUPTED in drain.reasons
    allowed = allowance(pod, period if whole or period is None else period // 2)
    return deadline - allowed, allowed


def _overdue(state: State, drain: Drain | None, ctx: Context) -> bool:
    return drain is not None and drain.deadline.at is not None and not state.skewed and ctx.reached(drain.deadline.at)


def verdicts(state: State, node: Node, ctx: Context) -> list[Verdict]:
    """Judges each of the node's pods, for its drain or for one that would begin now."""
    drain, known, pods = node.drain, state.of(PdbFact), state.index.node_pods(node.name)
    ctx.topics |= pods.topics
    ruled = follows_pod_rules(node)
    unsure = pod_rules_wait(state, node) if ruled else None
    found: list[Verdict] = []
    going: dict[str, list[str]] = {}  # by workload
    last = lifelines.lifelines(state, node, ctx) if drain and drain.own else {}
    for pod in (*(pod for pod in state.pods(node.name) if pod.uid not in last), *last.values()):
        if not (awaits := state.awaits(pod, ctx)) or (drain and drain.leaves(pod)):
            stays = awaits or (pod.left_by_drains and not pod.terminal)
            verdict = Verdict(pod, Fate.LEFT if stays else Fate.FINISHED)
            if drain and pod.uid in last:
                verdict = _as_lifeline(state, node, drain, verdict, found, ctx)
            found.append(verdict)
            continue
        protections = filters.protections(state, pod, ctx) if pod.active else []
        held = protections and not (drain and drain.enforced)
        fate = Fate.STOPPING if pod.deleted is not None else Fate.HELD if held else Fate.EVICT
        due, allowed = _forced(drain, pod, bool(held))
        pdbs = [known[uid] for uid in pods.pdbs.get(pod.uid, ())]
        rule = rule_for(state, node, pod, ctx) if ruled and not held else None
        action, wait = rule.action if rule else OnDrain.EVICT, None
        if pod.detached and pod.active and action is not OnDrain.SURGE:
            fate = Fate.UNSURGE
        elif fate is Fate.EVICT and unsure and not (action is OnDrain.SKIP and _overdue(state, drain, ctx)):
            fate, wait, due = Fate.WAITING, unsure, None if action is OnDrain.SKIP else due
        elif action is OnDrain.SKIP or (pdbs and not protections and protection.cannot_count(pod, pdbs)):
            fate, due = Fate.LEFT, None
        elif fate is Fate.EVICT and rule and action is OnDrain.WAIT_COMPLETED:
            fate, wait = Fate.WAITING, filters.completion(state, node, pod, ctx)
        elif fate is Fate.EVICT and rule and action is OnDrain.COOPERATE:
            wait = _operator(state, drain, pod, rule, ctx)
        elif fate is Fate.EVICT and rule and action is OnDrain.SURGE:
            fate, wait = Replica(state, node, pod, rule, going, ctx).fate(pdbs)
        verdict = Verdict(pod, fate, protections, pdbs, due, rule, wait, allowed)
        if drain and pod.uid in last:
            verdict = _as_lifeline(state, node, drain, verdict, found, ctx)
        if verdict.fate in (Fate.EVICT, Fate.ANNOUNCE):
            going.setdefault(pod.workload, []).append(pod.uid)
        found.append(verdict._replace(moving=True) if drain and _moving(state, drain, verdict, ctx) else verdict)
    if any(verdict.awaited and verdict.force_at is None for verdict in found[-len(last) :] if last):
        # A lifeline that stays needs its node's network and storage agents.
        return [verdict._replace(force_at=None) if verdict.pod.daemon else verdict for verdict in found]
    return found


def _as_lifeline(
    state: State, node: Node, drain: Drain, verdict: Verdict, earlier: list[Verdict], ctx: Context
) -> Verdict:
    """Holds the pod back until it can go last and into room, past any deadline unless the machine goes anyway."""
    unforced = verdict if node.interrupted else verdict._replace(force_at=None)
    goes_with_machine = verdict.fate is Fate.LEFT and removes_machine(state, node, drain.reason)
    if verdict.fate not in (Fate.EVICT, Fate.ANNOUNCE, Fate.HELD) and not goes_with_machine:
        return unforced
    if any(each.awaited and not (each.pod.daemon or state.arrived_during(drain, each.pod)) for each in earlier):
        return unforced._replace(fate=Fate.WAITING, wait=None)
    if node.interrupted:
        return verdict
    wait = lifelines.obstacle(state, node, drain, verdict.pod, _overdue(state, drain, ctx), ctx)
    return unforced._replace(fate=Fate.WAITING, wait=wait) if wait else verdict


def _moving(state: State, drain: Drain, verdict: Verdict, ctx: Context) -> bool:
    """After a quarter of the period none is, so that the later ones have their chance before any is forced."""
    pod, deadline, period = verdict.pod, drain.deadline.at, drain.deadline.period
    if verdict.fate is Fate.STOPPING:
        moving = not ctx.reached(state.stored.pods.terminating_at[pod.uid] + SLOW_TO_STOP)
    elif verdict.fate is Fate.ANNOUNCE:
        moving = Blocker("successor-room", pod.workload, pod.namespace, pod.name).key not in drain.blockers
    elif verdict.wait:
        moving = verdict.wait.kind in ("surge", "cooperate")
    elif verdict.fate in (Fate.EVICT, Fate.SURGE):
        attempt = state.attempt(pod.uid, Evict.TYPE if verdict.fate is Fate.EVICT else Surge.SLOT)
        moving = attempt is None or not attempt.failed
    else:
        moving = False
    if not moving or pod.uid in drain.pods.returning:
        return False
    return deadline is None or period is None or not ctx.reached(deadline - period * 3 // 4)


def follows_pod_rules(node: Node) -> bool:
    """Whether they apply to the node's drain. In another's drain, they do only where drainlog guards a deletion."""
    return node.drain is None or node.drain.own or node.guardable


def _operator(state: State, drain: Drain | None, pod: PodFact, rule: PodRule, ctx: Context) -> Blocker | None:
    """Takes a refused eviction for a sign that the pod's operator is at work, until the rule's time-out."""
    if drain is None:
        return None
    attempt = state.attempt(pod.uid, Evict.TYPE)
    waiting = Blocker("cooperate", rule.name, pod.namespace, pod.name, {"timeout": format_duration(rule.timeout)})
    overdue = replace(waiting, kind="cooperate-timeout")
    row = drain.blockers.get(waiting.key)
    if overdue.key in drain.blockers or (row and ctx.reached(row.since + rule.timeout)):
        return overdue
    return waiting if row or (attempt and attempt.outcome and attempt.outcome.status in (429, 500)) else None


def awaited_pods(state: State, node: Node, ctx: Context) -> list[Verdict]:
    return [verdict for verdict in verdicts(state, node, ctx) if verdict.awaited]
