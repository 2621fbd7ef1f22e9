"""When the planner is asked, and when consolidation backs off."""

from drainlog.model.decisions import Brake, BrakeSet, Decision
from drainlog.model.plans import PlanRequested
from drainlog.model.units import HOUR, MINUTE, SECOND, Duration, Instant, format_duration
from drainlog.rules.retry import doubled
from drainlog.state.agenda import ROOM, When
from drainlog.state.cluster import Pool, State

SHORTEST_PAUSE: Duration = 10 * SECOND  # between searches
PAUSE_PER_NODE: Duration = 30  # so that a large cluster's planner is idle most of the time
UNDONE_WITHIN: Duration = 10 * MINUTE
FIRST_BACK_OFF: Duration = 10 * MINUTE
LONGEST_BACK_OFF: Duration = 4 * HOUR
SETBACKS_FORGOTTEN: Duration = HOUR  # after the end of the last back-off


def decide_planning(state: State, when: When) -> list[Decision]:
    plan, agenda = state.memory.plan, state.agenda
    if plan.request is not None or not (agenda.sources or plan.steps):
        return []
    if not plan.unexamined:
        when.follow(ROOM)
        if plan.searched == (state.memory.room_version, agenda.standings_sum):
            return []
        if not when.reached(plan.answered_at + max(SHORTEST_PAUSE, PAUSE_PER_NODE * len(state.nodes))):
            return []
    rule = "resume" if plan.unexamined else "cluster-changed"
    return [PlanRequested(rule=rule, evidence={"sources": agenda.sources}, standings=agenda.standings_sum)]


def undone_brake(state: State, pool: Pool, when: When) -> BrakeSet | None:
    """A node that is added soon after one was removed shows that the pods needed the room after all."""
    policy, brakes = pool.policy, state.brakes(pool.policy.uid)
    if Brake.UNDONE in brakes.on:
        if not when.reached(brakes.undone_until):
            return None
        return BrakeSet(policy=policy.name, policy_uid=policy.uid, brake=Brake.UNDONE, on=False, rule="backed-off")
    if brakes.joined is None:
        return None
    name, joined_at, consolidated_at = brakes.joined
    if not consolidated_at <= joined_at <= consolidated_at + UNDONE_WITHIN:
        return None
    in_a_row = joined_at < brakes.undone_until + SETBACKS_FORGOTTEN
    setbacks = brakes.setbacks if in_a_row and not _for_new_pods(state, name, joined_at) else 0
    back_off = doubled(FIRST_BACK_OFF, setbacks, LONGEST_BACK_OFF)
    return BrakeSet(
        policy=policy.name,
        policy_uid=policy.uid,
        brake=Brake.UNDONE,
        on=True,
        until=when.now + back_off,
        setbacks=setbacks + 1,
        rule=Brake.UNDONE,
        evidence={
            "joined": name,
            "after": format_duration(joined_at - consolidated_at),
            "for": format_duration(back_off),
        },
    )


def _for_new_pods(state: State, name: str, joined_at: Instant) -> bool:
    """Rising load brings node after node. Were each a setback, consolidation would still rest when the load falls."""
    pods = (pod for node in (name, "") for pod in state.pods_on.get(node, {}).values())
    return any(pod.reschedulable and pod.created < joined_at and pod.uid not in state.replacing for pod in pods)
