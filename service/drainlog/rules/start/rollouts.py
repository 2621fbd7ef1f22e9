"""The order of a rollout, which is one domain at a time and a canary first, and its progress."""

from collections.abc import Iterator
from heapq import nsmallest

from msgspec.structs import replace

from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe, left_pool
from drainlog.model.decisions import (
    Blocker,
    CanaryJudged,
    CircuitBreaker,
    Evidence,
    Outlook,
    Phase,
    RolloutChanged,
    RolloutProgress,
    Stage,
)
from drainlog.model.facts import PodFact
from drainlog.model.policy import ROLLOUT_REASONS, Mode, Reason
from drainlog.model.scheduling import selects
from drainlog.model.units import MINUTE, Duration, format_duration, format_instant
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.limits.out import KEPT, missing_blocker, missing_pods
from drainlog.rules.stalls import cause, is_old
from drainlog.rules.start import pace
from drainlog.rules.subjects import on_policy
from drainlog.rules.table import Case
from drainlog.state.assessments import Due
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Canary, Drain, Node, RolloutState
from drainlog.state.rollouts import canary_failed
from drainlog.state.stalls import FOR_A_PLACE
from drainlog.state.workloads import daemons_of

START_UP: Duration = 10 * MINUTE  # for a canary's pods to become Ready; `soak` counts if it is longer


def exempt(blocker: Blocker | None) -> bool:
    """Whether a node that is due with this blocker is not waiting for its turn."""
    return blocker is not None and (
        blocker.kind in ("karpenter", "bad-annotation") or describe(blocker).wait is Wait.EXEMPT
    )


def waiting(state: State, pool: Pool) -> Iterator[tuple[Node, Due]]:
    for name, dues in state.assessments.due.get(pool.policy.uid, {}).items():
        due = next((each for each in dues if each.reason in ROLLOUT_REASONS), None)
        if due and (node := state.nodes[name]).drain is None:
            yield node, due


def out_of_turn(state: State, pool: Pool, node: Node, case: Case, ctx: Context) -> Blocker | None:
    if case.reason not in ROLLOUT_REASONS or not case.keeps_to(LimitKind.BUDGET):
        return None
    return _canary_first(state, pool) or _other_domain(state, pool, node, ctx)


def _other_domain(state: State, pool: Pool, node: Node, ctx: Context) -> Blocker | None:
    key, current = pool.policy.settings.rollout.one_domain_at_a_time, state.breakers(pool.policy.uid).domain
    if not key or current is None or current == node.domain:
        return None
    ctx.depend_on(Topic.NODES)
    unfinished = [other for other, drain in _drains(state, pool) if drain.rollout]
    unfinished += [other for other, due in waiting(state, pool) if not exempt(due.blocker)]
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
    unreplaced = workload in state.stored.workloads.unreplaced or not state.index.workloads[workload].alive
    return not unreplaced and uid not in state.missing(workload)


def report_progress(state: State, pool: Pool, ctx: Context, opening: bool = False) -> list[RolloutChanged]:
    """Records the progress of the pool's rollout, if that has changed. With `opening`, only that one has begun."""
    policy, rollout = pool.policy, state.open_rollout(pool.policy.uid)
    if not policy.uid or (rollout and opening):
        return []
    progress, outlook = _progress(state, pool, rollout, ctx)
    if rollout is None and progress.stage is Stage.DONE:
        return []
    # An expected end moves with the clock, so the recorded one stands until it has passed.
    same = rollout and (progress, outlook.unknown) == (rollout.progress, rollout.expected_end_unknown)
    if rollout and same and not (outlook.end and ctx.reached(rollout.expected_end or 0)):
        return []
    evidence: Evidence = {"draining": progress.draining, "waiting": progress.waiting}
    return [
        RolloutChanged(
            **on_policy(policy),
            rule=progress.stage.lower(),
            evidence=evidence,
            progress=progress,
            if_deleted=Stage.STOPPED,
            outlook=outlook,
        )
    ]


def _progress(state: State, pool: Pool, rollout: RolloutState | None, ctx: Context) -> tuple[RolloutProgress, Outlook]:
    """It is Done only when no node is due, whatever keeps drainlog from it, and no pod is missing."""
    policy, breakers = pool.policy, state.breakers(pool.policy.uid)
    if rollout is None and policy.mode is not Mode.MANAGE:
        return RolloutProgress(Stage.DONE), Outlook()
    if rollout and policy.problem:  # then it is not known which nodes are due
        broken = Blocker("mode", "broken", figures={"problem": policy.problem})
        return RolloutProgress(Stage.STOPPED, waiting=rollout.progress.waiting, blocker=broken), Outlook()
    drains = [(node, drain) for node, drain in _drains(state, pool) if drain.rollout or is_old(node, ctx)]
    due, strays = list(waiting(state, pool)), _strays(state, pool, rollout, ctx)
    missing, aside = missing_pods(state, pool), _set_aside(state, pool, ctx)
    if not (due or drains or strays or aside or any(rollout or entry.rollout for entry in missing)):
        return RolloutProgress(Stage.DONE), Outlook()

    in_line = [node for node, found in due if not exempt(found.blocker) or policy.mode is not Mode.MANAGE] + aside
    moving = [node for node, drain in drains if not _awaits_a_person(drain)]
    candidates = in_line if in_line or missing else [node for node, _ in due]
    held, blocker = ("", None) if moving else _first_held(drains, candidates)
    stalls = state.stored.pools.stalls.get(policy.uid, {}).values()
    stalled_drains, stalled_for = {s.drain for s in stalls}, {s.blocker.kind for s in stalls if s.drain is None}
    stopped = all(drain.id in stalled_drains for node, drain in drains if node in moving)
    if missing and (blocker is None or blocker.kind in FOR_A_PLACE):
        stopped &= "missing" in stalled_for and all(_waits_for_missing(state, pool, node) for node in moving)
        if stopped or not (moving or blocker):
            # It is recorded as it first was, or each pod that comes back would be a change of the rollout.
            known = rollout.progress.blocker if rollout and rollout.progress.stage is not Stage.STOPPED else None
            blocker = known if known and known.kind == "missing" and not stopped else missing_blocker(missing)
    elif drains:
        behind = stalled_for | ({"canary"} if any(drain.rollout for _, drain in drains) else set())
        stopped = not moving and all(drain.id in stalled_drains for _, drain in drains)
        stopped &= all(node.deferral and node.deferral.kind in behind for node in in_line)
    elif strays and not in_line:
        stopped, held, blocker = True, strays[0].name, left_pool(strays[0].policy.problem)
    else:
        stopped = blocker is not None and blocker.kind in stalled_for and (blocker.kind == KEPT or exempt(blocker))
    tripped = (rollout and rollout.canary.failure) or CircuitBreaker.DRIFT in breakers.on
    if policy.settings.paused:
        stage = Stage.PAUSED
    elif stopped or ((tripped or policy.mode is not Mode.MANAGE) and not drains):
        stage = Stage.STOPPED
    else:
        stage = Stage.ROLLING if moving else Stage.WAITING
    domain = (breakers.domain or "") if policy.settings.rollout.one_domain_at_a_time else ""
    left_out = len(due) + len(aside) - len(in_line) + len(strays)
    progress = RolloutProgress(stage, len(drains), len(in_line), left_out, domain, held, blocker)
    if rollout and stage in (Stage.ROLLING, Stage.WAITING) and (drains or in_line):
        return progress, pace.outlook(state, pool, rollout, drains, in_line, ctx)
    return progress, Outlook()


def _drains(state: State, pool: Pool) -> list[tuple[Node, Drain]]:
    nodes = (node for node in state.index.draining.values() if node.policy.uid == pool.policy.uid)
    return [(node, node.drain) for node in nodes if node.drain]


def _set_aside(state: State, pool: Pool, ctx: Context) -> list[Node]:
    """The due nodes on which a rule has failed, so that they have no assessment."""
    assessed = state.assessments.due.get(pool.policy.uid, {})
    nodes = (state.nodes[name] for name in pool.members.difference(assessed))
    if aside := [node for node in nodes if node.deferral and node.deferral.kind == "internal-error"]:
        ctx.depend_on(Topic.NODES)
    return [node for node in aside if is_old(node, ctx)]


def _strays(state: State, pool: Pool, rollout: RolloutState | None, ctx: Context) -> list[Node]:
    """The nodes that would be due, but have left the pool during the rollout, or are selected by a second policy."""
    ctx.depend_on(Topic.POOL, "")
    contested = [state.nodes[name] for name in state.pools[""].contested]
    left = [state.node(name, uid) for uid, name in rollout.strays.items()] if rollout else []
    if contested or left:
        ctx.depend_on(Topic.NODES)
    nodes = {node.name: node for node in contested if selects(pool.policy.selector, node.fact.labels)}
    nodes |= {node.name: node for node in left if node and node.removed_at is None}
    outside = sorted(nodes.keys() - pool.members)
    return [nodes[name] for name in outside if is_old(replace(nodes[name], policy=pool.policy), ctx)]


def _awaits_a_person(drain: Drain) -> bool:
    """Maintenance and a hook are steps of the rollout, although others carry them out."""
    return drain.phase is Phase.DRAINED and drain.reason != Reason.MAINTENANCE and cause(drain).kind != "hook"


def _first_held(drains: list[tuple[Node, Drain]], due: list[Node]) -> tuple[str, Blocker | None]:
    """Names the node to look at while none is being drained, and what holds it."""
    if drains:
        node, drain = min(drains, key=lambda pair: pair[1].id)
        return node.name, cause(drain)
    rows = (node.deferral for node in due if node.deferral)
    first = min(rows, key=lambda row: (row.kind != KEPT, row.kind == "domain", row.node), default=None)
    return (first.node, blocker_of(first)) if first else ("", None)


def _waits_for_missing(state: State, pool: Pool, node: Node) -> bool:
    """Pods that can run only on a node that is under maintenance are not expected back yet."""
    if (drain := node.drain) is None or drain.phase is not Phase.DRAINING:
        return False
    own = drain.reason != Reason.MAINTENANCE and node.uid in state.missing_in(pool.policy)
    return own or any(state.missing(pod.workload) for pod in state.index.node_pods(node.name).active)
