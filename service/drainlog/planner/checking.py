"""Checks a plan against the rules, without solving anything. A solver need not give the same answer twice."""

from collections.abc import Callable

from msgspec.structs import replace

from drainlog.model.plans import PlanMade
from drainlog.planner.inputs import PlanInput
from drainlog.planner.plan_state import PlanState


def check_plan(given: PlanInput, made: PlanMade, pause: Callable[[], None] = lambda: None) -> PlanMade:
    """Gives the plan back unchanged if each node may go, each step pays, and each move passes the filters in turn.

    Otherwise it leaves out the steps that do not hold, and mends the moves that it can.
    """
    if not made.added:  # giving steps up breaks no rule
        return made
    plan = PlanState(given, False, pause)
    steps = [step for step in made.added if all(plan.may_go(removal.node) for removal in step.removals)]
    for step in steps:
        for removal in step.removals:
            plan.ranking.close(removal.node)
    for step in steps:
        nodes = [plan.nodes[removal.node] for removal in step.removals]
        homes = {move.uid: move.to for removal in step.removals for move in removal.moves}
        if not plan.refuses_to_buy(nodes, step.offerings):
            plan.attempt(nodes, step.offerings, homes, in_their_order=True)
    return replace(made, added=tuple(plan.new_steps()), dropped=plan.dropped)
