"""What drainlog would do now. The real rules and the real planner run on a copy of the state; nothing is sent."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from msgspec.structs import replace

from drainlog import engine
from drainlog.audit import advice
from drainlog.audit.lookup import UnknownName
from drainlog.audit.price_gaps import PriceGap, price_gaps
from drainlog.audit.reports import Shown, moment, money
from drainlog.audit.schedules import Schedule, schedules_of
from drainlog.model import names
from drainlog.model.actions import CheckGroup
from drainlog.model.blockers import blocker_of, blocker_text, describe
from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import Fact, Kind, PodFact, PolicyFact, PolicyFileFact
from drainlog.model.inputs import Answered, Group, Outcome, Removed, Result, WatchSynced, WatchUnavailable
from drainlog.model.notices import notice_of, unheeded_text
from drainlog.model.plans import NEW_MACHINE, Step, bought_for, machine_name, machines_text, price_of_all, share_of
from drainlog.model.policy import Mode, Offering, OnDrain, Reason
from drainlog.model.units import Instant, format_instant, format_price, to_datetime
from drainlog.model.wording import evidence_text
from drainlog.planner.inputs import plan_input
from drainlog.planner.search import make_plan
from drainlog.rules.drain.groups import checked_first
from drainlog.rules.limits.out import missing_blocker
from drainlog.rules.machine import removes_machine
from drainlog.rules.placement import reservations
from drainlog.rules.placement.availability import shortage_of, shortages
from drainlog.rules.placement.launchable import offerings_of
from drainlog.rules.pods import force, last_resort, surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.successors import vacate
from drainlog.rules.pods.verdict import Verdict, verdicts
from drainlog.rules.reasons.cordoned import adoption_time
from drainlog.rules.start.eligibility import mode_blocker
from drainlog.rules.table import SPECS
from drainlog.runtime.windows import WindowWatch
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.state import plans
from drainlog.state.cluster import State
from drainlog.state.pod_rules import named_rule
from drainlog.state.policies import price_of
from drainlog.state.queue import Context
from drainlog.state.records import Node

_APP_NAME = "app.kubernetes.io/name"
_UNKNOWN_GROUP = Group("(unknown)", size=10**9)
_WITH_REMEDY = ("missing", "kept-replacement", "local-volume", "only-pod", "foreign-controller")
_FATE_NOTES = {
    Fate.LEFT: "it is not evicted, and dies with the node",
    Fate.SURGE: "a second pod is started first, and it goes once that is Ready",
    Fate.UNSURGE: "its surge is undone",
}


class PodPlan(Shown):
    pod: str
    to: str | None  # None if it has nowhere to go, or needs no new home
    note: str = ""  # the constraint that stops it, or what holds it
    delete_at: datetime | None = None  # if it is still there then
    fate: Fate = Fate.EVICT
    rule: str | None = None  # its pod rule's name; None for the default
    action: OnDrain | None = None
    outage: str | None = None  # its workload, if that will have no Ready pod for a while


class NodePlan(Shown):
    node: str
    policy: str | None
    verdict: str  # drain, draining, guard, later, waits or stays
    reason: str | None
    why: str
    blocker: str | None = None  # its kind
    deadline: datetime | None = None
    replacements: list[str] = []  # instance types
    hourly_saving: Decimal | None = None
    pods: list[PodPlan] = []
    remedy: str | None = None  # for what waiting will not mend, such as a PDB that never allows an eviction


class ClusterPlan(Shown):
    mode: Mode
    at: datetime
    hourly_saving: Decimal | None  # None if nodes would be saved, and none of them has a price
    nodes: list[NodePlan]
    schedules: list[Schedule]
    unpriced_nodes: int  # that would be saved, and are left out of `hourly_saving`
    price_gaps: list[PriceGap]


def look_again(
    state: State,
    mode: Mode,
    now: Instant,
    facts: Sequence[Fact] = (),
    policies: Sequence[PolicyFileFact] = (),
    only: tuple[str, ...] = (),
) -> None:
    """Runs the rules as a controller that started now would. Given policies replace files and their namesakes."""
    given = {(policy.name, policy.template is None) for policy in policies}
    replaced = [
        Removed(old.KIND, old.uid)
        for old in (*state.of(PolicyFileFact).values(), *state.of(PolicyFact).values())
        if policies and (isinstance(old, PolicyFileFact) or (old.name, True) in given)
    ]
    unreadable = state.stored.watches.unreadable
    synced = [WatchUnavailable(k, unreadable[k]) if k in unreadable else WatchSynced(k) for k in Kind]
    leader = state.stored.leader
    flags = {"keep_namespaces": _keep_namespaces(leader.keep_namespaces, facts), "stuck_after": leader.stuck_after}
    flags |= {"surge_lacks": leader.surge_lacks, "only": only, "steering": leader.steering}
    engine.step(state, [replace(engine.started(mode, leader.simulated), **flags), *replaced, *facts, *policies], now)
    engine.step(state, [*WindowWatch().changes(state, now), *synced], now)


def _keep_namespaces(known: tuple[str, ...], dump: Sequence[Fact]) -> tuple[str, ...]:
    """In a dump, drainlog's own namespace is where pods with the chart's label run, or else the default."""
    own = {pod.namespace for pod in dump if isinstance(pod, PodFact) and pod.labels.get(_APP_NAME) == names.DRAINLOG}
    return tuple(sorted(own | set(known) - {names.DRAINLOG})) if own else known


def plan_cluster(state: State, now: Instant, only: str | None = None) -> ClusterPlan:
    """For a state that `look_again` has just been through."""
    if only is not None and only not in state.nodes:
        raise UnknownName("node", only, state.nodes)
    was_draining = {name for name, node in state.nodes.items() if node.drain and node.drain.started_at < now}
    steps: list[Step] = []
    kept: dict[str, Blocker] = {}
    if state.policies.consolidating:
        made, steps, kept = make_plan(plan_input(state), explain=True)
        plans.made(state, now, made, per_second=len(state.nodes) + 1)  # the service takes it up over a minute or two
        engine.step(state, [], now)
    assume_groups_agree(state, now)
    step_of = {removal.node: step for step in steps for removal in step.removals}
    nodes = [
        _node_plan(state, node, now, name in was_draining, step_of.get(name), kept.get(name), asked=only is not None)
        for name, node in sorted(state.nodes.items())
        if only in (None, name)
    ]
    saving = sum((plan.hourly_saving or Decimal(0) for plan in nodes), Decimal(0))
    policies = [state.nodes[only].policy] if only else state.policies.by_uid.values()
    schedules = [found for p in policies for found in schedules_of(p.name, p.recorded, now)]
    unpriced = sum(_saves_unknown(state.nodes[plan.node], plan) for plan in nodes)
    known, gaps = None if unpriced and not saving else saving, price_gaps(state, only)
    return ClusterPlan(state.stored.leader.max_mode, to_datetime(now), known, nodes, schedules, unpriced, gaps)


def _saves_unknown(node: Node, plan: NodePlan) -> bool:
    saved = plan.reason in (Reason.EMPTY, Reason.UNDERUTILIZED) and plan.verdict in ("drain", "draining", "later")
    return saved and price_of(node.fact, node.policy.settings) is None


def assume_groups_agree(state: State, now: Instant) -> None:
    """Answers for the provider, which is not asked, where the log has no answer about a drain's group."""
    answers = [
        Answered(position, Outcome(Result.OK, group=_UNKNOWN_GROUP))
        for position, action in state.pending.items()
        if isinstance(action, CheckGroup) and action.drain is not None
        if (attempt := state.attempt(action.target(), action.slot())) and attempt.outcome is None
    ]
    if answers:
        engine.step(state, answers, now)


def _group_note(state: State, node: Node, reason: str) -> str:
    drain = node.drain
    if (drain and not (drain.own and drain.machines.group in ("", _UNKNOWN_GROUP.name))) or not checked_first(
        state, node, reason
    ):
        return ""
    if drain and not drain.machines.group and drain.blockers:
        return "; " + blocker_text(blocker_of(next(iter(drain.blockers.values()))))
    return "; its group must allow that, and plan cannot see the group's bounds"


def _node_plan(
    state: State, node: Node, now: Instant, was_draining: bool, step: Step | None, kept: Blocker | None, asked: bool
) -> NodePlan:
    plan = NodePlan(node.name, node.policy.name or None, "stays", None, _why_idle(node))
    moves: Sequence[Move] | None = None
    if drain := node.drain:
        plan.verdict = (
            "guard"
            if drain.guard.on or drain.guard.queued
            else "draining"
            if was_draining or not drain.own
            else "drain"
        )
        plan.reason, plan.deadline = drain.reason, moment(drain.deadline.at)
        plan.why = _why_due(state, node, drain.reason, now) if drain.own else f"started by {drain.actor}"
        if drain.by_cordon and not drain.own:
            plan.why = "someone else has cordoned it, and is evicting its pods"
        if drain.guard.queued:
            plan.why += "; it is overdue, and waits for its turn under maxDisrupted"
        plan.replacements = [r.offering.instance_type for r in drain.machines.replacements]
        plan.hourly_saving = money(drain.machines.saving)
        types = {r.key: r.offering for r in drain.machines.replacements}
        moves = [_named(move, types) for move in drain.pods.moves] or None
    elif step:
        plan.verdict, plan.reason = "later", Reason.UNDERUTILIZED
        plan.why = _why_planned(state, node)
        [removal] = [removal for removal in step.removals if removal.node == node.name]
        first = step.removals[0].node
        plan.replacements = [offering.instance_type for offering in step.offerings] if first == node.name else []
        plan.hourly_saving = money(share_of(step.saving, step.price, price_of(node.fact, node.policy.settings)))
        types = {machine_name(first, index): offering for index, offering in enumerate(step.offerings)}
        moves = [_named(move, types) for move in removal.moves]
    if plan.reason:
        plan.why += _group_note(state, node, plan.reason)
    blocker = blocker_of(node.deferral, now) if node.deferral else None if node.drain or step else kept
    if blocker and blocker.kind == "missing" and (missing := state.missing_in(node.policy)):
        blocker = missing_blocker([entry for entries in missing.values() for entry in entries.values()])
    if blocker and (node.deferral or blocker.kind != "not-consolidated" or node.policy.uid):
        text, plan.blocker = blocker_text(blocker), blocker.kind
        if blocker is kept and blocker.pod and not any(_names(blocker, pod) for pod in state.pods(node.name)):
            text = f"it is needed for a pod that is only planned to move here. {text}"
        elif blocker is kept and blocker.kind == "no-room" and state.stored.plan.steps:
            text = f"once the planned drains are done, {text}"
        plan.why = f"{plan.why}. For now, {text}" if step else text
        if blocker.kind == "pdb":
            _advise(plan, state, node, blocker, now)
        elif blocker.kind in _WITH_REMEDY:
            plan.remedy = describe(blocker, node.name).remedy
        if not node.deferral and blocker.kind == "no-room" and node.policy.settings.offerings:
            plan.why += "; " + _why_not_replaced(state, node)
    if node.deferral and not step:
        plan.verdict, plan.reason = "waits", node.deferral.reason
    if asked or node.drain or step:
        plan.pods = pod_plans(state, node, now, moves)
    return plan


def _names(blocker: Blocker, pod: PodFact) -> bool:
    return (pod.namespace, pod.name) == (blocker.namespace, blocker.pod)


def _advise(plan: NodePlan, state: State, node: Node, blocker: Blocker, now: Instant) -> None:
    """Adds the ways past a PDB that never allows an eviction, and why a surge is not one."""
    for verdict in verdicts(state, node, Context(now)):
        pod, pdbs = verdict.pod, verdict.pdbs
        if _names(blocker, pod) and len(pdbs) == 1 and advice.never_allows(pod, pdbs[0]):
            rule = named_rule(state, node, pod, Context(now))
            plan.remedy = ", or ".join(advice.pdb_remedies(state, pod, pdbs[0], rule))
            plan.why = "; ".join([plan.why, *_why_not_surged(state, verdict, now)])


def _why_not_surged(state: State, verdict: Verdict, now: Instant) -> list[str]:
    if verdict.rule is None or verdict.rule.action is not OnDrain.SURGE:
        return []
    why_not = surge.obstacle(state, verdict.pod, verdict.pdbs, Context(now))
    return [f"it cannot be surged, since {why_not}"] if why_not else []


def _why_idle(node: Node) -> str:
    if not node.policy.uid and not node.policy.problem:
        return "no policy selects it"
    if (adoption := adoption_time(node)) is not None:
        return f"it is cordoned, and is drained from {format_instant(adoption)} if it has pods to move"
    if blocker := mode_blocker(node):
        return blocker_text(blocker)
    if (notice := notice_of(node.fact)) and not node.policy.settings.interruption:
        return unheeded_text(notice)
    return "no reason to drain it applies"


def _why_due(state: State, node: Node, reason: str, now: Instant) -> str:
    if (spec := SPECS[reason]).planned:
        return _why_planned(state, node)
    cause = spec.detect(state, node, Context(now))
    return (cause and evidence_text(spec.clauses, cause.evidence, past=False)) or "its drain has begun"


def _why_planned(state: State, node: Node) -> str:
    step = state.planned_step(node.name)
    if step is None or step.offering is None:
        return "its pods fit on the nodes that stay"
    machines = f"{machines_text(step.offerings)} at {format_price(price_of_all(step.offerings))} an hour"
    return f"{machines} can stand in for {', '.join(step.nodes)}"


def _why_not_replaced(state: State, node: Node) -> str:
    if not state.provider(node).can_launch:
        return "its provider cannot launch a replacement"
    if node.policy.settings.grouped:
        return "its group launches only machines like it, so none is cheaper"
    if price_of(node.fact, node.policy.settings) is None:
        return "it has no known price, so it is not replaced"
    short = shortages(state, Context(state.stored.now))
    if sold := sorted({o.instance_type for o in offerings_of(node.policy) if shortage_of(o, short)}):
        return f"no cheaper replacement was found, with {', '.join(sold)} passed over as sold out"
    return "no cheaper replacement was found"


def _named(move: Move, machines: dict[str, Offering]) -> Move:
    if move.to in machines:
        return Move(move.uid, move.pod, f"a new {machines[move.to].instance_type}")
    if move.to.startswith(NEW_MACHINE):
        return Move(move.uid, move.pod, f"the replacement of {bought_for(move.to)}")
    return move


def pod_plans(
    state: State, node: Node, now: Instant, moves: Sequence[Move] | None = None, every: bool = False
) -> list[PodPlan]:
    """Unless `every` is set, it leaves out the pods of which there is nothing to say."""
    places = _places(state, node) if moves is None else {move.uid: move.to for move in moves}
    forces = node.drain and (node.drain.own or node.drain.guard.on or node.drain.guard.queued)
    plans = []
    judged = verdicts(state, node, Context(now))
    theirs = node.drain is not None and not node.drain.own
    last = {verdict.pod.uid for verdict in advice.left_without_ready_pod(state, judged, theirs)}
    spared = last_resort.spared(state, node.drain, judged, Context(now)) if node.drain else {}
    for verdict in judged:
        if (pod := verdict.pod).terminal:
            continue
        place, notes = places.get(pod.uid), _fate_notes(state, verdict, now)
        if verdict.fate is Fate.LEFT and node.drain and (node.drain.by_cordon or _machine_stays(state, node)):
            notes = ["it is not evicted, and stays on the node"]
        if pod.uid in last and verdict.fate is not Fate.ANNOUNCE:
            notes.append("its workload has no Ready pod meanwhile")
        if isinstance(place, Blocker):
            notes.append(describe(place).sentence)
        elif pod.owner is None and not (verdict.wait and verdict.wait.kind == "no-owner"):
            notes.append("it has no owner, so nothing brings it back")
        due_at = force.deletion_time(state, node.drain, verdict) if node.drain and forces else None
        if pod.uid in spared:
            due_at, notes = None, [*notes, describe(spared[pod.uid]).sentence]
        delete_at = None if due_at is None else max(now, due_at)
        to = place if isinstance(place, str) and pod.owner and verdict.fate is not Fate.LEFT else None
        name, action = (verdict.rule.name or None, verdict.rule.action) if verdict.rule else (None, None)
        if action is OnDrain.WAIT_COMPLETED:
            to = None
        if to or notes or delete_at or every:
            down = pod.workload if pod.uid in last or verdict.fate is Fate.ANNOUNCE else None
            note = "; ".join(notes)
            plans.append(PodPlan(pod.subject(), to, note, moment(delete_at), verdict.fate, name, action, down))
    return plans


def _machine_stays(state: State, node: Node) -> bool:
    drain = node.drain
    return bool(drain and drain.own and SPECS[drain.reason].by_hand and not removes_machine(state, node, drain.reason))


def _fate_notes(state: State, verdict: Verdict, now: Instant) -> list[str]:
    if verdict.fate in _FATE_NOTES:
        return [_FATE_NOTES[verdict.fate]]
    if verdict.wait:
        return [describe(verdict.wait).sentence]
    if verdict.rule and verdict.rule.action is OnDrain.COOPERATE:
        return ["it goes first, and its operator is left to move it"]
    holds = verdict.protections if verdict.fate is Fate.HELD else ()
    notes = [describe(hold).sentence for hold in (*holds, *verdict.refusals)]
    return notes + (_why_not_surged(state, verdict, now) if verdict.refusals else [])


def _places(state: State, node: Node) -> dict[str, str | Blocker]:
    """Where each pod would go among the nodes that stay, or what stops it."""
    snapshot, pods = state.snapshot, reservations.movers(state, node)
    staying = (other for other in state.nodes.values() if other is not node and not state.planned_step(other.name))
    others = [other.fact for other in staying if reservations.is_destination(other)]
    places: dict[str, str | Blocker] = {}
    with snapshot.trial():
        vacate(snapshot, node.fact, pods)
        ranking = Ranking(snapshot, others, labels_asked(snapshot, pods))
        for pod in pods:
            places[pod.uid] = ranking.why_not(pod) if ranking.place([pod]) else snapshot.node_of(pod.uid)
    return places
