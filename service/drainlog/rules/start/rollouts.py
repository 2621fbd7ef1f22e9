"""The order of a rollout, which is one domain at a time and a canary first, and its progress."""

from collections.abc import Iterator
from heapq import nsmallest

from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import (
    Blocker,
    CanaryJudged,
    CircuitBreaker,
    Evidence,
    Phase,
    RolloutChanged,
    RolloutProgress,
    Stage,
)
from drainlog.model.facts import PodFact
from drainlog.model.policy import ROLLOUT_REASONS, Mode, Reason
from drainlog.model.units import MINUTE, Duration, Instant, format_duration, format_instant
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.limits.out import KEPT, missing_blocker
from drainlog.rules.subjects import on_policy
from drainlog.rules.table import Case
from drainlog.state.assessments import Due
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Canary, Missing, Node, RolloutState
from drainlog.state.rollouts import canary_failed
from drainlog.state.workloads import daemons_of

START_UP: Duration = 10 * MINUTE  # for a canary's pods to become Ready; `soak` counts if it is longer
_FOR_A_PLACE = ("missing", "budget", "max-disrupted", "canary", "domain", "force-cooldown")  # missing pods cause these


def exempt(blocker: Blocker | None) -> bool:
    """Whether a node that is due with this blocker is not waiting for its turn."""
    return blocker is not None and (
        blocker.kind in ("karpenter", "bad-annotation") or describe(blocker).wait is Wait.EXEMPT
    )


def _waiting(state: State, pool: Pool) -> Iterator[tuple[Node, Due]]:
    for name, dues in state.assessments.due.get(pool.policy.uid, {}).items():
        if (node := state.nodes[name]).drain is None and (
            due := next((d for d in dues if d.reason in ROLLOUT_REASONS), None)
        ):
            yield node, due


def _draining(state: State, pool: Pool) -> list[Node]:
    nodes = (node for node in state.index.draining.values() if node.policy.uid == pool.policy.uid)
    return [node for node in nodes if node.drain and node.drain.rollout]


def out_of_turn(state: State, pool: Pool, node: Node, case: Case, ctx: Context) -> Blocker | None:
    if case.reason not in ROLLOUT_REASONS or not case.keeps_to(LimitKind.BUDGET):
        return None
    return _canary_first(state, pool) or _other_domain(state, pool, node, ctx)


def _other_domain(state: State, pool: Pool, node: Node, ctx: Context) -> Blocker | None:
    key, current = pool.policy.settings.rollout.one_domain_at_a_time, state.breakers(pool.policy.uid).domain
    if not key or current is None or current == node.domain:
        return None
    ctx.depend_on(Topic.NODES)
    unfinished = _draining(state, pool)
    unfinished += [other for other, due in _waiting(state, pool) if not exempt(due.blocker)]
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
    if canary.in_place and not ctx.reached(canary.emptied_at + settings.soak):
        return None
    renewed = any(_renewed(state, pool, canary, state.of(PodFact)[uid].node) for uid in canary.successors)
    if (ready_at := max(filter(None, canary.successors.values()), default=None)) is None or not renewed:
        return judged("no-pods", {})
    if not ctx.reached(ready_at + settings.soak):
        return None
    return judged("soaked", {"pods": len(canary.successors), "readySince": format_instant(ready_at)})


def _renewed(state: State, pool: Pool, canary: Canary, name: str) -> bool:
    """Whether a pod on this node tries out the change."""
    if canary.in_place:
        last = node.last_drain if (node := state.nodes.get(name)) else None
        return last is not None and last.reason == Reason.MAINTENANCE and last.phase is Phase.DONE
    return all(
        due.reason not in ROLLOUT_REASONS for due in state.assessments.due.get(pool.policy.uid, {}).get(name, ())
    )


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
    """Finds a moved pod with no Ready successor, or a daemon that is not back, and gives a node and words for it."""
    pods, displaced = state.of(PodFact), state.stored.pods.displaced
    found = [(pods[uid].node, pods[uid].subject()) for uid, ready_at in canary.successors.items() if ready_at is None]
    found += [
        (displaced[uid].row.node, f"the successor of {name}")
        for uid, name in canary.expected.items()
        if uid in displaced and displaced[uid].owner and not displaced[uid].replacement
        if not _made_good(state, displaced[uid].row.workload, uid)
    ]
    found += [(name, entry.pod) for name in canary.machines for entry in state.missing(daemons_of(name)).values()]
    return min(found, default=None)


def _made_good(state: State, workload: str, uid: str) -> bool:
    """Whether the workload is whole again. A list can show a successor first, and so hide whose it is."""
    unreplaced = workload in state.stored.workloads.unreplaced or not state.index.workloads[workload].ready
    return not unreplaced and uid not in state.missing(workload)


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
    due, draining = list(_waiting(state, pool)), _draining(state, pool)
    # A policy that was lowered or broken has not finished its rollout.
    waiting = [node for node, found in due if not exempt(found.blocker) or policy.mode is not Mode.MANAGE]
    left_out = len(due) - len(waiting)
    if rollout and policy.problem:  # then it is not known which nodes are due
        broken = Blocker("mode", "broken", figures={"problem": policy.problem})
        return RolloutProgress(Stage.STOPPED, waiting=rollout.progress.waiting, blocker=broken)
    missing = [entry for entries in state.missing_in(policy).values() for entry in entries.values()]
    unfinished = rollout is not None and any(entry.rollout for entry in missing)
    failure = rollout.canary.failure if rollout else None
    if not (waiting or draining or unfinished or (left_out and failure)):
        return RolloutProgress(Stage.DONE, exempt=left_out)
    domain = (breakers.domain or "") if policy.settings.rollout.one_domain_at_a_time else ""
    deferrals = [] if draining else [node.deferral for node in waiting if node.deferral]
    first = min(deferrals, key=lambda row: (row.kind == "domain", row.node), default=None)
    held, blocker = (first.node, blocker_of(first)) if first else ("", None)
    held_by_missing = bool(missing) and (first is None or first.kind in _FOR_A_PLACE)
    stalled = held_by_missing and _stalled(state, pool, missing, draining, ctx)
    if stalled or (held_by_missing and not (draining or first)):
        # It is recorded as it first was, or each pod that comes back would be a change of the rollout.
        known = rollout.progress.blocker if rollout and (rollout.progress.stage is Stage.STOPPED) == stalled else None
        blocker = known if known and known.kind == "missing" and not stalled else missing_blocker(missing)
    kept = min((row for row in deferrals if row.kind == KEPT), key=lambda row: row.position, default=None)
    if kept and not stalled and ctx.reached(kept.since + state.stored.leader.stuck_after):
        stalled, held, blocker = True, kept.node, blocker_of(kept)
    stopped = failure or CircuitBreaker.DRIFT in breakers.on or policy.mode is not Mode.MANAGE
    if policy.settings.paused:
        stage = Stage.PAUSED
    elif stalled or (stopped and not draining):
        stage = Stage.STOPPED
    else:
        stage = Stage.ROLLING if draining else Stage.WAITING
    return RolloutProgress(stage, len(draining), len(waiting), left_out, domain, held, blocker)


def _stalled(state: State, pool: Pool, missing: list[Missing], draining: list[Node], ctx: Context) -> bool:
    """Whether pods have been missing for `--stuck-after`, and every open drain has waited that long for them."""
    times = [
        min(_expected_since(state, entry) for entry in missing),
        *(node.drain.phase_at for node in draining if node.drain),
    ]
    if not ctx.reached(max(times) + state.stored.leader.stuck_after):
        return False
    return all(_waits_for_missing(state, pool, node) for node in draining)


def _expected_since(state: State, entry: Missing) -> Instant:
    """A pod that can run only on the node that it left for maintenance has had no chance until that was over."""
    last = node.last_drain if (node := state.nodes.get(entry.node)) else None
    return max(entry.since, last.ended_at or 0) if last and last.reason == Reason.MAINTENANCE else entry.since


def _waits_for_missing(state: State, pool: Pool, node: Node) -> bool:
    """Pods that can run only on a node that is under maintenance are not expected back yet."""
    if (drain := node.drain) is None or drain.phase is not Phase.DRAINING:
        return False
    own = drain.reason != Reason.MAINTENANCE and node.uid in state.missing_in(pool.policy)
    return own or any(state.missing(pod.workload) for pod in state.index.node_pods(node.name).active)
