"""The order of a rollout, which is one domain at a time and a canary first, and its progress."""

from collections.abc import Iterator
from heapq import nsmallest

from drainlog.model import names
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import (
    Blocker,
    CanaryJudged,
    CircuitBreaker,
    Evidence,
    RolloutChanged,
    RolloutProgress,
    Stage,
)
from drainlog.model.facts import PodFact
from drainlog.model.policy import ROLLOUT_REASONS, TAKING_TURNS, Mode, Reason
from drainlog.model.units import MINUTE, Duration, format_duration, format_instant
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.subjects import on_policy
from drainlog.rules.table import SPECS, Case
from drainlog.state.assessments import Due
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Canary, Node, RolloutState
from drainlog.state.rollouts import canary_failed

START_UP: Duration = 10 * MINUTE  # for a canary's pods to become Ready; `soak` counts if it is longer


def exempt(blocker: Blocker | None) -> bool:
    """Whether a node that is due with this blocker is not waiting for its turn."""
    return blocker is not None and (
        blocker.kind in ("karpenter", "bad-annotation") or describe(blocker).wait is Wait.EXEMPT
    )


def _waiting(state: State, pool: Pool, reasons: tuple[Reason, ...]) -> Iterator[tuple[Node, Due]]:
    for name, dues in state.assessments.due.get(pool.policy.uid, {}).items():
        if (node := state.nodes[name]).drain is None and (due := next((d for d in dues if d.reason in reasons), None)):
            yield node, due


def _draining(state: State, pool: Pool, reasons: tuple[Reason, ...]) -> list[Node]:
    nodes = (node for node in state.index.draining.values() if node.policy.uid == pool.policy.uid)
    return [node for node in nodes if node.drain and node.drain.own and node.drain.reason in reasons]


def _in_maintenance(state: State, pool: Pool, ctx: Context) -> list[str]:
    """Finds the nodes that will be due when their maintenance is over."""
    nodes = _draining(state, pool, (Reason.MAINTENANCE,))
    if nodes:
        ctx.depend_on(Topic.NODES)
    return [node.name for node in nodes if any(SPECS[reason].detect(state, node, ctx) for reason in ROLLOUT_REASONS)]


def out_of_turn(state: State, pool: Pool, node: Node, case: Case, ctx: Context) -> Blocker | None:
    if case.reason not in TAKING_TURNS or not case.keeps_to(LimitKind.BUDGET):
        return None
    canary = _canary_first(state, pool) if case.reason in ROLLOUT_REASONS else None
    return canary or _other_domain(state, pool, node, ctx)


def _other_domain(state: State, pool: Pool, node: Node, ctx: Context) -> Blocker | None:
    key, current = pool.policy.settings.rollout.one_domain_at_a_time, state.breakers(pool.policy.uid).domain
    if not key or current is None or current == node.domain:
        return None
    ctx.depend_on(Topic.NODES)
    unfinished = _draining(state, pool, TAKING_TURNS)
    unfinished += [other for other, due in _waiting(state, pool, TAKING_TURNS) if not exempt(due.blocker)]
    if left := [other.name for other in unfinished if other.domain == current]:
        return Blocker(
            "domain", current, figures={"label": key, "left": len(left), "nodes": tuple(nsmallest(NAMED_NODES, left))}
        )
    return None


def _canary_first(state: State, pool: Pool) -> Blocker | None:
    settings, rollout = pool.policy.settings.rollout, state.open_rollout(pool.policy.uid)
    if not settings.canary or rollout is None or rollout.canary.passed:
        return None
    if rollout.canary.failure or len(rollout.canary.drains) < settings.canary:
        return rollout.canary.failure
    return Blocker(
        "canary", pool.policy.name, figures={"nodes": settings.canary, "soak": format_duration(settings.soak)}
    )


def judge_canary(state: State, pool: Pool, ctx: Context) -> CanaryJudged | None:
    policy, rollout = pool.policy, state.open_rollout(pool.policy.uid)
    settings = policy.settings.rollout
    if rollout is None or not settings.canary or (canary := rollout.canary).passed or canary.failure:
        return None

    def judged(rule: str, evidence: Evidence, failure: Blocker | None = None) -> CanaryJudged:
        return CanaryJudged(**on_policy(policy), rule=rule, evidence=evidence, passed=rule == "soaked", failure=failure)

    if trouble := canary.trouble or _machine_down(state, canary, ctx):
        return judged("failed", trouble.figures, trouble)
    if len(canary.drains) < settings.canary or not all(canary.drains.values()):
        return None
    patience = max(START_UP, settings.soak)
    if late := _not_ready(state, canary):
        if not ctx.reached(canary.emptied_at + patience):
            return None
        trouble = canary_failed(late[0], f"{late[1]} was not Ready within {format_duration(patience)}")
        return judged("failed", trouble.figures, trouble)
    due, pods = state.assessments.due.get(policy.uid, {}), state.of(PodFact)
    renewed = any(
        all(d.reason not in ROLLOUT_REASONS for d in due.get(pods[uid].node, ())) for uid in canary.successors
    )
    if (ready_at := max(filter(None, canary.successors.values()), default=None)) is None or not renewed:
        return judged("no-pods", {})
    if not ctx.reached(ready_at + settings.soak):
        return None
    return judged("soaked", {"pods": len(canary.successors), "readySince": format_instant(ready_at)})


def _machine_down(state: State, canary: Canary, ctx: Context) -> Blocker | None:
    """Finds a new node that is no longer Ready, or has vanished. The canary's pods need not have landed on it."""
    ctx.depend_on(Topic.NODES)
    for name in canary.machines:
        if (node := state.nodes.get(name)) and not node.fact.ready and not node.drain:
            return canary_failed(name, "the new node did not stay Ready")
    for node in sorted(state.departed.values(), key=lambda node: node.name) if canary.machines else ():
        drain = node.drain or node.last_drain
        if node.name in canary.machines and node.name not in state.nodes and not (drain and drain.own):
            return canary_failed(node.name, "the new node has gone")
    return None


def _not_ready(state: State, canary: Canary) -> tuple[str, str] | None:
    """Finds a moved pod with no Ready successor, and gives a node and words for it."""
    pods, displaced = state.of(PodFact), state.stored.pods.displaced
    found = [(pods[uid].node, pods[uid].subject()) for uid, ready_at in canary.successors.items() if ready_at is None]
    found += [
        (displaced[uid].row.node, f"the successor of {name}")
        for uid, name in canary.expected.items()
        if uid in displaced and displaced[uid].owner and not displaced[uid].replacement
    ]
    return min(found, default=None)


def report_progress(state: State, pool: Pool, ctx: Context, opening: bool = False) -> list[RolloutChanged]:
    """Records the progress of the pool's rollout, if that has changed. With `opening`, only that one has begun."""
    policy, rollout = pool.policy, state.open_rollout(pool.policy.uid)
    if not policy.uid or (rollout and opening):
        return []
    progress = _progress(state, pool, rollout, ctx)
    if (progress == rollout.progress) if rollout else progress.stage is Stage.DONE:
        return []
    evidence: Evidence = {"draining": progress.draining, "waiting": progress.waiting}
    return [RolloutChanged(**on_policy(policy), rule=progress.stage.lower(), evidence=evidence, progress=progress)]


def _progress(state: State, pool: Pool, rollout: RolloutState | None, ctx: Context) -> RolloutProgress:
    policy, breakers = pool.policy, state.breakers(pool.policy.uid)
    if rollout is None and policy.mode is not Mode.MANAGE:
        return RolloutProgress(Stage.DONE)
    due, draining = list(_waiting(state, pool, ROLLOUT_REASONS)), _draining(state, pool, ROLLOUT_REASONS)
    # A policy that was lowered or broken has not finished its rollout.
    waiting = [node for node, found in due if not exempt(found.blocker) or policy.mode is not Mode.MANAGE]
    left_out = len(due) - len(waiting)
    if rollout and policy.problem:  # then it is not known which nodes are due
        broken = Blocker("mode", "broken", figures={"problem": policy.problem})
        return RolloutProgress(Stage.STOPPED, waiting=rollout.progress.waiting, blocker=broken)
    away = _in_maintenance(state, pool, ctx) if rollout else []
    failure = rollout.canary.failure if rollout else None
    if not (waiting or draining or away or (left_out and failure)):
        return RolloutProgress(Stage.DONE, exempt=left_out)
    stopped = failure or CircuitBreaker.DRIFT in breakers.on or policy.mode is not Mode.MANAGE
    idle = Stage.STOPPED if stopped else Stage.WAITING
    stage = Stage.PAUSED if policy.settings.paused else Stage.ROLLING if draining else idle
    domain = (breakers.domain or "") if policy.settings.rollout.one_domain_at_a_time else ""
    deferrals = [] if draining else [node.deferral for node in waiting if node.deferral]
    first = min(deferrals, key=lambda row: (row.kind == "domain", row.node), default=None)
    held, blocker = (first.node, blocker_of(first)) if first else ("", None)
    if away and not (draining or first):
        held, blocker = min(away), Blocker("manual", names.MAINTENANCE)
    return RolloutProgress(stage, len(draining), len(waiting) + len(away), left_out, domain, held, blocker)
