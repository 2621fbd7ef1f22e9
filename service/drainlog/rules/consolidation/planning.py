"""When the planner is asked, and when consolidation backs off."""

from drainlog.model.decisions import BreakerSet, CircuitBreaker, Decision
from drainlog.model.plans import PlanRequested
from drainlog.model.units import HOUR, MINUTE, SECOND, Duration, Instant, format_duration
from drainlog.rules.retry import doubled
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic

SHORTEST_PAUSE: Duration = 10 * SECOND  # between searches
PAUSE_PER_NODE: Duration = 30  # so that a large cluster's planner is idle most of the time
UNDONE_WITHIN: Duration = 10 * MINUTE
FIRST_BACK_OFF: Duration = 10 * MINUTE
LONGEST_BACK_OFF: Duration = 4 * HOUR
BACK_OFFS_FORGOTTEN: Duration = HOUR  # after the end of the last back-off


def decide_planning(state: State, ctx: Context) -> list[Decision]:
    plan, found = state.stored.plan, state.assessments
    if plan.request is not None or not (found.candidates or plan.steps):
        return []
    if not plan.unexamined:
        ctx.depend_on(Topic.ROOM)
        if plan.searched == (state.stored.room_version, found.checksum):
            return []
        if not ctx.reached(plan.answered_at + max(SHORTEST_PAUSE, PAUSE_PER_NODE * len(state.nodes))):
            return []
    rule = "resume" if plan.unexamined else "cluster-changed"
    return [PlanRequested(rule=rule, evidence={"sources": found.candidates}, status_checksum=found.checksum)]


def undone_breaker(state: State, pool: Pool, ctx: Context) -> BreakerSet | None:
    """A node that is added soon after one was removed shows that the pods needed the room after all."""
    policy, breakers = pool.policy, state.breakers(pool.policy.uid)
    if CircuitBreaker.UNDONE in breakers.on:
        if not ctx.reached(breakers.undone_until):
            return None
        return BreakerSet(
            policy=policy.name, policy_uid=policy.uid, breaker=CircuitBreaker.UNDONE, on=False, rule="backed-off"
        )
    if breakers.joined is None:
        return None
    name, joined_at, consolidated_at = breakers.joined
    if not consolidated_at <= joined_at <= consolidated_at + UNDONE_WITHIN:
        return None
    in_a_row = joined_at < breakers.undone_until + BACK_OFFS_FORGOTTEN
    backoff_count = breakers.backoff_count if in_a_row and not _for_new_pods(state, name, joined_at) else 0
    back_off = doubled(FIRST_BACK_OFF, backoff_count, LONGEST_BACK_OFF)
    return BreakerSet(
        policy=policy.name,
        policy_uid=policy.uid,
        breaker=CircuitBreaker.UNDONE,
        on=True,
        until=ctx.now + back_off,
        backoff_count=backoff_count + 1,
        rule=CircuitBreaker.UNDONE,
        evidence={
            "joined": name,
            "after": format_duration(joined_at - consolidated_at),
            "for": format_duration(back_off),
        },
    )


def _for_new_pods(state: State, name: str, joined_at: Instant) -> bool:
    """Rising load brings node after node. Were each a setback, consolidation would still rest when the load falls."""
    pods = (pod for node in (name, "") for pod in state.index.pods_on.get(node, {}).values())
    return any(pod.reschedulable and pod.created < joined_at and pod.uid not in state.index.replacing for pod in pods)
