"""Chooses the whole set of nodes that should go, so that no pod is sent to a node that goes later."""

from collections import Counter
from collections.abc import Callable, Hashable
from fractions import Fraction
from itertools import takewhile
from typing import NamedTuple

from drainlog.model.decisions import Blocker
from drainlog.model.plans import PlanMade, Step
from drainlog.planner import settling
from drainlog.planner.cost import Candidate
from drainlog.planner.inputs import PlanInput
from drainlog.planner.plan_state import Choice, PlanState
from drainlog.planner.replacing import MAX_COMPANIONS, ReplacementSearch, size_of
from drainlog.planner.revising import revise
from drainlog.rules.consolidation.progress import MAX_NODES

EFFORT = 1_500_000  # for one search, in nodes filtered: some seconds. What it does not reach, the next one starts with
_NODES_PER_EFFORT = 1000
_HEADROOM_PERCENT = 10  # kept free in the first guess at which nodes stay


class Plan(NamedTuple):
    made: PlanMade
    steps: list[Step]  # all of them, old and new
    kept: dict[str, Blocker]  # why each node that was examined, or that may not be, stays


def make_plan(
    given: PlanInput, effort: int | None = None, explain: bool = False, pause: Callable[[], None] = lambda: None
) -> Plan:
    """Keeps the old plan's steps that still hold, and searches for more.

    `explain` spends more on the reasons in `kept`. It changes no step, but it does change the effort spent.
    `pause` is called between pieces of work, and may take its time.
    """
    plan = PlanState(given, explain, pause)
    small = len(given.nodes) <= MAX_NODES
    # Steps that were added on a guess at where pods will land would take the room of better ones that wait.
    busy = given.under_way if small else frozenset()
    dropped = _keep_old_steps(plan, given, busy)
    old = list(plan.chosen)
    plan.close_invisible()

    loads = settling.loads_of(plan, given)
    steady = settling.steady_pools(given, loads) if loads else set()
    settled = {name: Blocker("settled") for name, n in plan.nodes.items() if n.resettled and n.policy.uid in steady}
    going = set(plan.going(old))
    kept = {
        name: blocker
        for name, node in given.nodes.items()
        if name not in going and (blocker := node.status.blocker or given.promised.get(name) or settled.get(name))
    }
    for name, node in given.nodes.items():
        if node.policy.uid in busy and name not in going:
            kept.setdefault(name, Blocker("plan-under-way"))
    movable = [
        node
        for name, node in plan.nodes.items()
        if small and name not in kept and node.policy.uid not in busy and given.nodes[name].status.blocker is None
    ]
    due = set(given.unexamined or given.nodes) - going - kept.keys()
    candidates = sorted((node for name, node in plan.nodes.items() if name in due), key=_best_first)
    # A search that resumes first places the old steps' pods again, so a large cluster is better served by a long one.
    usual = EFFORT * max(1, len(given.nodes) // _NODES_PER_EFFORT)
    limit = plan.ranking.effort + (usual if effort is None else effort)
    if not (unexamined := _Search(plan, given, limit, kept).run(candidates)):
        first, plan = plan, revise(plan, given, movable, pause)
        kept |= {name: Blocker("not-chosen") for name in plan.going(first.chosen)}
        for name in plan.going(plan.chosen):
            kept.pop(name, None)

    # An old step stands unless it is given up, or new ones are to come before it.
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, plan.chosen, strict=False))))
    dropped += tuple(plan.going(old[same:]))
    steps = [plan.step(choice) for choice in plan.chosen]
    planned = {choice.candidates[0].policy.uid for choice in plan.chosen[same:]}
    loads = {uid: load for uid, load in loads.items() if uid in planned - steady}
    return Plan(
        PlanMade(given.request, tuple(steps[same:]), dropped, unexamined, plan.ranking.effort, loads), steps, kept
    )


def _best_first(candidate: Candidate) -> tuple[Fraction, int, int, str]:
    """Sorts by saving per disruption; with no prices, by the least disruption, then the least load."""
    disruption = candidate.disruption
    return Fraction(-candidate.price, disruption), disruption, size_of(candidate.pods).cpu, candidate.name


def _keep_old_steps(plan: PlanState, given: PlanInput, busy: frozenset[str]) -> tuple[str, ...]:
    """Chooses the old steps again, and returns the nodes of those that no longer hold.

    A plan that changed at every search would send pods to the nodes that it picks next.
    Old steps may count on nodes that are invisible just now: the plan's own drains make them so, and
    the rules hold each drain back until they are visible again.
    """
    nodes, ranking = given.nodes, plan.ranking
    for step in given.steps:
        for name in step.nodes:
            ranking.close(name)
    plan.reserve_for_drains()
    dropped: list[str] = []
    for step in given.steps:
        for group in [step.nodes] if step.offerings else [(name,) for name in step.nodes]:
            allowed = all(nodes[name].status.stays for name in group)
            candidates = [plan.nodes[name] for name in group]
            on_sale = all(each in given.on_sale(candidates[0].policy) for each in step.offerings)
            if allowed and on_sale and not plan.attempt(candidates, step.offerings):
                continue
            if allowed and on_sale and candidates[0].policy.uid in busy:
                # It keeps its soft taint, so that it takes no moved pods, and the next plan can still remove it.
                plan.chosen.append(Choice(tuple(candidates), step.offerings))
            else:
                dropped += group
                for name in group:
                    if nodes[name].status.destination:
                        ranking.open(nodes[name].fact)
    return tuple(dropped)


class _Search:
    def __init__(self, plan: PlanState, given: PlanInput, limit: int, kept: dict[str, Blocker]) -> None:
        self._plan, self._given, self._limit, self._kept = plan, given, limit, kept
        self._replacement_searches: dict[str, ReplacementSearch] = {}
        self._gone: set[str] = set()

    def run(self, candidates: list[Candidate]) -> tuple[str, ...]:
        """Examines the candidates, at least one, and returns those that the effort did not reach."""
        self._remove_surplus(candidates)
        rest = [candidate for candidate in candidates if candidate.name not in self._gone]
        for candidate in rest:  # removing costs nothing, so it is tried for all before any machine is bought
            if self._spent(share_percent=50):
                break
            self._remove(candidate)
        rest = [candidate for candidate in rest if candidate.name not in self._gone]
        peers: dict[Hashable, list[Candidate]] = {}
        for candidate in reversed(rest):
            peers.setdefault(self._peer_group(candidate), []).append(candidate)
        for index, candidate in enumerate(rest):
            if index and self._spent():
                return tuple(left.name for left in rest[index:] if left.name not in self._gone)
            queue = peers[self._peer_group(candidate)]
            queue.pop()
            if candidate.name not in self._gone and (candidate.name in self._kept or not self._remove(candidate)):
                self._replace(candidate, queue)
        return ()

    def _spent(self, share_percent: int = 100) -> bool:
        return self._plan.ranking.effort * 100 >= self._limit * share_percent

    def _peer_group(self, candidate: Candidate) -> Hashable:
        return candidate.policy.uid, self._plan.ranking.class_of(candidate.fact)

    def _remove_surplus(self, candidates: list[Candidate]) -> None:
        """Removes the nodes that the sums alone show to be spare, so that no pod is first placed on one of them."""
        plan, ranking = self._plan, self._plan.ranking
        spare: dict[Hashable, Counter[str]] = {}
        for name, node in plan.nodes.items():
            if ranking.is_open(name):
                totals = spare.setdefault(ranking.class_of(node.fact), Counter())
                totals.update(_usable(node))
                totals.subtract(plan.snapshot.requested(name))
        surplus = []
        for candidate in candidates:
            totals, usable = spare.get(ranking.class_of(candidate.fact), Counter()), _usable(candidate)
            fits = all(totals[resource] >= amount for resource, amount in usable.items())
            if fits and ranking.is_open(candidate.name) and not plan.cost.objection([candidate], ()):
                totals.subtract(usable)
                ranking.close(candidate.name)
                surplus.append(candidate)
        for candidate in surplus:
            if self._spent(share_percent=50) or not self._remove(candidate):
                self._kept.pop(candidate.name, None)  # it gets another turn, once it is known which nodes stay
                ranking.open(candidate.fact)

    def _remove(self, candidate: Candidate) -> bool:
        if blocker := self._plan.attempt([candidate]):
            self._kept[candidate.name] = blocker
        else:
            self._gone.add(candidate.name)
        return blocker is None

    def _replace(self, candidate: Candidate, queue: list[Candidate]) -> None:
        policy = candidate.policy
        if not (candidate.price and policy.settings.offerings and self._given.nodes[candidate.name].can_launch):
            return
        if policy.uid not in self._replacement_searches:
            self._replacement_searches[policy.uid] = ReplacementSearch(self._plan, policy, self._given.on_sale(policy))
        nearest = queue[: -4 * MAX_COMPANIONS : -1]
        companions = [other for other in nearest if other.price and other.name not in self._gone]
        if (blocker := self._replacement_searches[policy.uid].replace(candidate, companions)) is None:
            for gone in self._plan.chosen[-1].candidates:
                self._gone.add(gone.name)
                self._kept.pop(gone.name, None)
        elif blocker.kind not in ("no-cheaper", "no-room"):
            self._kept[candidate.name] = blocker


def _usable(node: Candidate) -> dict[str, int]:
    room = node.fact.allocatable
    return {name: room.get(name, 0) * (100 - _HEADROOM_PERCENT) // 100 for name in ("cpu", "memory", "pods")}
