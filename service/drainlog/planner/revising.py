"""Has the search for an end state revise the first plan, one policy at a time."""

from collections.abc import Callable

from drainlog.planner import end_state
from drainlog.planner.cost import Candidate
from drainlog.planner.inputs import PlanInput
from drainlog.planner.plan_state import Choice, PlanState
from drainlog.planner.replacing import ReplacementSearch


def revise(first: PlanState, given: PlanInput, movable: list[Candidate], pause: Callable[[], None]) -> PlanState:
    """Gives a better plan for these nodes, or else the first. Its effort includes that of the first."""
    pools: dict[str, list[Candidate]] = {}
    for node in movable:
        if node.price:
            pools.setdefault(node.policy.uid, []).append(node)
    if not pools:
        return first
    plan = PlanState(given, False, pause)
    plan.ranking.effort = first.ranking.effort
    plan.reserve_for_drains()
    plan.close_invisible()
    begun = {name for step in given.steps if step.begun for name in step.nodes}
    choices = unrevised = [choice._replace(begun=choice.candidates[0].name in begun) for choice in first.chosen]
    for nodes in pools.values():
        choices = _revised(plan, given, choices, [node for node in nodes if node.name not in begun])
    if choices is not unrevised:
        for name in plan.going(choices):
            plan.ranking.close(name)
        if not any(plan.attempt(choice.candidates, choice.offerings) for choice in end_state.in_order(choices)):
            return plan
    first.ranking.effort = plan.ranking.effort
    return first


def _revised(plan: PlanState, given: PlanInput, choices: list[Choice], nodes: list[Candidate]) -> list[Choice]:
    own = {node.name for node in nodes if plan.ranking.is_open(node.name)}
    start, fixed = list[Choice](), list[Choice]()
    for choice in choices:
        (start if own.issuperset(plan.going([choice])) else fixed).append(choice)
    taken = plan.going(fixed)
    if not (nodes := [node for node in nodes if node.name in own and node.name not in taken]):
        return choices
    policy, can_launch = nodes[0].policy, given.nodes[nodes[0].name].can_launch
    shop = ReplacementSearch(plan, policy, given.on_sale(policy)) if can_launch else None
    with plan.trial():
        for name in taken:
            plan.ranking.close(name)
        better = end_state.improve(plan, fixed, start, nodes, shop)
    return choices if better is None else [*fixed, *better]
