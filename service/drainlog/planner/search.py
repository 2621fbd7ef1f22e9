"""Chooses the whole set of nodes that should go, so that no pod is sent to a node that goes later.

The solver proposes, and `PlanState` judges: of the proposals for a pool, the one that gains most there is taken.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model.decisions import Blocker
from drainlog.model.plans import PlanMade, Step
from drainlog.model.units import Price
from drainlog.planner import exact
from drainlog.planner.cost import SPOT, Candidate, size_of
from drainlog.planner.inputs import PlanInput
from drainlog.planner.offers import Offer
from drainlog.planner.plan_state import PlanState, check_plan
from drainlog.planner.pool import Pool, Proposal
from drainlog.planner.solver import solve
from drainlog.planner.sums import Sums

SLACKS = (1.5, 0.6, 0.3, 1, 0.15, 0.8, 0.45)  # see `Sums.problem`
PODS_TRIED = 16_000  # for one pool. A large one so gets only the first slacks


class Plan(NamedTuple):
    made: PlanMade
    steps: list[Step]  # all of them, old and new
    kept: dict[str, Blocker]  # why nodes stay. Only `explain` makes it complete


def make_plan(given: PlanInput, explain: bool = False, pause: Callable[[], None] = lambda: None) -> Plan:
    """Keeps the old plan's steps that still hold, and adds more. `pause` is called often, and may take its time."""
    plan = PlanState(given, explain, pause)
    old, kept, bound = list(plan.steps), dict(plan.spared), 0
    pools: dict[str, list[Candidate]] = {}
    # The pool whose nodes are dearest for their pods has the first call on the room of the others.
    for node in sorted((node for name, node in plan.nodes.items() if plan.may_go(name)), key=_best_first):
        pools.setdefault(node.policy.uid, []).append(node)
    for nodes in pools.values():
        bound += _plan_pool(Pool(plan, nodes), kept)
    # As the rules take them up: those with machines first, since others may need their room.
    steps = plan.new_steps()
    added = tuple(sorted(steps, key=lambda step: step.offering is None))
    made = PlanMade(given.request, added, plan.dropped)
    rearranged = plan.redirected or list(added) != steps
    while made.added and rearranged and (checked := check_plan(given, made, pause)) != made:
        made = checked
    gain = sum(map(plan.gain_of, made.added))
    loads = plan.loads_for(made.added)
    rates = {uid: plan.cost.rates[uid] for uid in loads}
    made = replace(made, loads=loads, rates=rates, gain=gain, bound=max(gain, bound))
    going = {removal.node for step in made.added for removal in step.removals}
    stay = kept.keys() - going - {removal.node for step in old for removal in step.removals}
    return Plan(made, [*old, *made.added], {name: kept[name] for name in sorted(stay)})


def _plan_pool(pool: Pool, kept: dict[str, Blocker]) -> Price:
    """Chooses its steps, and returns the solver's bound on their gain."""
    tries = PODS_TRIED // max(1, sum(len(node.pods) for node in pool.nodes))
    plan, best = pool.plan, _Search(pool).run(tries)
    tried = pool.carry_out(best)
    kept |= dict.fromkeys(pool.index, Blocker("not-chosen")) | tried.refused
    if tries < 2 and tried.gain:  # what is left can wait for the next plan
        return best.bound
    # The solver is cautious, so a node that it has kept may yet be able to go.
    for node in sorted((node for node in pool.nodes if plan.may_go(node.name)), key=_best_first):
        if refusal := plan.attempt([node]):
            kept[node.name] = refusal.blocker
            _replace(pool, node, kept)
    return best.bound


class _Search:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._sums = pool, Sums(pool)
        self._best, self._gain = Proposal(), 0
        self._bought = Counter[int]()  # by index of the offer: the most that any proposal has asked for

    def run(self, tries: int) -> Proposal:
        pool = self._pool
        boldest = self._propose(0, pool.offers)
        if tries < 2:  # it is not worth placing so many pods twice
            return self._propose(SLACKS[0], pool.offers)._replace(bound=boldest.bound)
        promised = self._try(0, boldest)
        for slack in sorted(SLACKS[:tries]):
            if promised > self._gain:  # or else more slack would promise less still
                promised = self._try(slack, self._propose(slack, pool.offers))
        if pool.plan.given.steered and self._gain < boldest.gain:
            shortlist = [pool.offers[index] for index in self._bought.elements()]
            self._gets_its_machines(exact.propose(pool, shortlist))
        return self._best._replace(bound=boldest.bound)

    def _propose(self, slack: float, offers: Sequence[Offer]) -> Proposal:
        self._pool.plan.pause()
        return self._pool.proposal(solve(self._sums.problem(slack, offers)), self._pool.offers)

    def _try(self, slack: float, proposal: Proposal) -> Price:
        """Gives what the proposal has promised. If its machines are refused, it tries others from fewer offers.

        The solver does not know all that speaks against a machine.
        """
        if not self._gets_its_machines(proposal):
            on_demand = [offer for offer in self._pool.offers if offer.offering.capacity_type != SPOT]
            spot = any(offer.offering.capacity_type == SPOT for offer in proposal.machines)
            if not (spot and on_demand and self._gets_its_machines(self._propose(slack, on_demand))):
                self._gets_its_machines(self._propose(slack, []))
        return proposal.gain

    def _gets_its_machines(self, proposal: Proposal) -> bool:
        """Tries it, unless it promises no more than the best so far has gained."""
        if proposal.gain <= self._gain:
            return True
        with self._pool.plan.trial():
            tried = self._pool.carry_out(proposal)
        if tried.gain > self._gain:
            self._best, self._gain = proposal, tried.gain
        self._bought |= Counter(map(self._pool.offers.index, proposal.machines))
        return tried.bought_all


def _best_first(candidate: Candidate) -> tuple[Fraction, int, int, str]:
    """Sorts by saving per disruption; with no prices, by the least disruption, then the least load."""
    disruption = candidate.disruption
    return Fraction(-candidate.price, disruption), disruption, candidate.size["cpu"], candidate.name


def _replace(pool: Pool, node: Candidate, kept: dict[str, Blocker]) -> None:
    """Tries the cheapest machine that has room for the node's pods, and notes what speaks against that."""
    cheaper = [offer for offer in pool.offers if offer.price < node.price]
    if not cheaper or pool.plan.refuses_to_buy([node], [cheaper[0].offering]):
        return
    size = size_of([*node.pods, *pool.plan.guests(node)])
    if offer := min((offer for offer in cheaper if offer.holds(size)), key=lambda offer: offer.price, default=None):
        refusal = pool.plan.attempt([node], (offer.offering,))
        if refusal and refusal.blocker.kind not in ("no-cheaper", "no-room"):
            kept[node.name] = refusal.blocker
