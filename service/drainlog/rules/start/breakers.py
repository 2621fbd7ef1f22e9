"""Circuit breakers, which stop one reason in all of a policy's nodes when draining more would not help."""

from msgspec.structs import replace

from drainlog.model.decisions import Blocker, BreakerSet, CircuitBreaker, Evidence
from drainlog.model.policy import Reason
from drainlog.model.units import HOUR, MINUTE, Duration, Instant, format_duration
from drainlog.rules.limits import in_force
from drainlog.rules.retry import doubled
from drainlog.rules.subjects import on_policy
from drainlog.rules.table import Case
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.limits import REPAIR_LIMIT
from drainlog.state.policies import Policy
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic

NEWBORN_FOR: Duration = 10 * MINUTE  # a node that is drifted at this age was born so
UNDONE_WITHIN: Duration = 10 * MINUTE
FIRST_BACK_OFF: Duration = 10 * MINUTE
LONGEST_BACK_OFF: Duration = 4 * HOUR
BACK_OFFS_FORGOTTEN: Duration = HOUR  # after the end of the last back-off


def breaker_change(state: State, pool: Pool, ctx: Context) -> BreakerSet | None:
    return _repair_breaker(state, pool) or _drift_breaker(state, pool, ctx) or _undone_breaker(state, pool, ctx)


def tripped(state: State, pool: Pool, case: Case) -> Blocker | None:
    if (breaker := case.spec.breaker) and breaker in state.breakers(pool.policy.uid).on:
        return Blocker(breaker, pool.policy.name)
    return None


def _set(policy: Policy, breaker: CircuitBreaker, on: bool, evidence: Evidence, rule: str = "") -> BreakerSet:
    return BreakerSet(**on_policy(policy), breaker=breaker, on=on, rule=rule or breaker, evidence=evidence)


def _repair_breaker(state: State, pool: Pool) -> BreakerSet | None:
    on = in_force.too_many_unhealthy(pool)
    if on == (CircuitBreaker.REPAIR in state.breakers(pool.policy.uid).on):
        return None
    limit = in_force.size(pool, REPAIR_LIMIT)
    evidence: Evidence = {"unhealthy": len(pool.sick), "limit": limit, "poolSize": len(pool.members)}
    return _set(pool.policy, CircuitBreaker.REPAIR, on, evidence)


def _drift_breaker(state: State, pool: Pool, ctx: Context) -> BreakerSet | None:
    """Stops drift once a new node is drifted from birth, whoever launched it: replacing those would never end."""
    policy, breakers = pool.policy, state.breakers(pool.policy.uid)
    if breakers.drift_began is None and CircuitBreaker.DRIFT in breakers.on:
        return _set(policy, CircuitBreaker.DRIFT, False, {}, "policy-changed")
    if breakers.drift_began is None or CircuitBreaker.DRIFT in breakers.on:
        return None
    ctx.depend_on(Topic.NODES)
    replacements = set(map(state.destination, state.stored.machines.launches))
    due, born_after = state.assessments.due.get(policy.uid, {}), max(breakers.drift_began, ctx.now - NEWBORN_FOR)
    for name in sorted(name for name in due if name in replacements or state.nodes[name].born > born_after):
        node = state.nodes[name]
        if node.asked_at is not None and node.asked_at < breakers.drift_began:
            continue  # it may be just what the policy wanted then
        if node.fact.ready and any(d.reason is Reason.DRIFTED for d in due[name]):
            return _set(policy, CircuitBreaker.DRIFT, True, {"node": name} | (drift(node) or {}))
    return None


def _undone_breaker(state: State, pool: Pool, ctx: Context) -> BreakerSet | None:
    """Rests consolidation when a node is added soon after one was removed, since the pods needed the room."""
    policy, breakers = pool.policy, state.breakers(pool.policy.uid)
    if CircuitBreaker.UNDONE in breakers.on:
        if not ctx.reached(breakers.undone_until):
            return None
        return _set(policy, CircuitBreaker.UNDONE, False, {}, "backed-off")
    if breakers.joined is None:
        return None
    name, joined_at, consolidated_at = breakers.joined
    if not consolidated_at <= joined_at <= consolidated_at + UNDONE_WITHIN:
        return None
    in_a_row = joined_at < breakers.undone_until + BACK_OFFS_FORGOTTEN
    backoff_count = breakers.backoff_count if in_a_row and not _for_new_pods(state, name, joined_at) else 0
    back_off = doubled(FIRST_BACK_OFF, backoff_count, LONGEST_BACK_OFF)
    after = format_duration(joined_at - consolidated_at)
    evidence: Evidence = {"joined": name, "after": after, "for": format_duration(back_off)}
    change = _set(policy, CircuitBreaker.UNDONE, True, evidence)
    return replace(change, until=ctx.now + back_off, backoff_count=backoff_count + 1)


def _for_new_pods(state: State, name: str, joined_at: Instant) -> bool:
    """Whether rising load brought the node. If that lengthened the rest, it would last until the load had fallen."""
    pods = (pod for node in (name, "") for pod in state.index.pods_on.get(node, {}).values())
    return any(pod.reschedulable and pod.created < joined_at and pod.uid not in state.index.replacing for pod in pods)
