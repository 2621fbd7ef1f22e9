"""The cluster as it will be once the steps chosen so far are done. It is the judge of each further step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from drainlog.model.decisions import Blocker
from drainlog.model.facts import PodFact
from drainlog.model.plans import PlanMade, Removal, Step, machine_name, price_of_all
from drainlog.model.policy import Offering
from drainlog.model.units import Price
from drainlog.planner.cost import Candidate, CostModel, candidate_of, size_of
from drainlog.planner.inputs import KeptStep, PlanInput
from drainlog.planner.offers import Offer, offers_of, spot_objection
from drainlog.planner.spare import Spare
from drainlog.rules.consolidation.seating import Seating, in_order
from drainlog.rules.placement.launches import MAX_REPLACEMENTS, over_limits
from drainlog.rules.pods.successors import vacate
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import labels_asked
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.policies import Policy

STEADY_PERCENT = 3  # by which the CPU and the memory that a pool's pods request may vary, and count as unchanged

Loads: TypeAlias = dict[str, tuple[int, int]]  # CPU and memory, by policy UID


class Refusal(NamedTuple):
    node: Candidate
    blocker: Blocker


class PlanState:
    def __init__(self, given: PlanInput, explain: bool, pause: Callable[[], None]) -> None:
        """Begins with the old plan's steps that still hold."""
        self.given, self.pause, self._explain = given, pause, explain
        self.snapshot = snapshot = ClusterSnapshot(lambda *_: pause())  # which indexes all pods at its first need
        snapshot.schedulers = given.schedulers
        for fact in given.others:
            snapshot.add(fact)
        self.nodes: dict[str, Candidate] = {}
        for name, node in given.nodes.items():
            pause()
            self.nodes[name] = candidate_of(node, given.resettled)
            snapshot.add(node.fact)
            for pod in node.pods:
                snapshot.add(pod)
        loads = _loads_of(self.nodes.values(), given)
        self._steady = _steady_pools(given, loads)
        earlier = {uid: load for uid, load in given.loads.items() if uid in self._steady}
        self._loads, rates = loads | earlier, {uid: given.rates.get(uid, 0) for uid in earlier}
        self.cost = CostModel((node for name, node in self.nodes.items() if not given.nodes[name].draining), rates)
        self.steps: list[Step] = []
        self.redirected = False  # whether a step has moved pods that an earlier one meant for its node
        self._usage = {pool: Counter(used) for pool, used in given.usage.items()}
        self.spare = Spare(given, snapshot)
        self._offers: dict[str, list[Offer]] = {}
        self._taints_matter = any(s.honor_taints for n in self.nodes.values() for p in n.pods for s in p.needs.spread)
        machines = [add_machine(snapshot, r.offering, r.key) for r in given.arriving]
        destinations = [node.fact for node in given.nodes.values() if node.status.destination]
        self.ranking = Seating(snapshot, (*destinations, *machines), labels_asked(snapshot, self._pods()))

        self.dropped = self._keep_old_steps()
        self._old, self.redirected = len(self.steps), False
        for name, node in given.nodes.items():
            if not node.status.visible:
                self.ranking.close(name)
        going = set(self.going())
        self.spared = {name: why for name in self.nodes if name not in going and (why := self._why_spared(name))}

    def _pods(self) -> Iterator[PodFact]:
        for node in self.nodes.values():
            self.pause()
            yield from node.pods

    def _keep_old_steps(self) -> tuple[str, ...]:
        """Chooses them again, and returns the nodes of those that no longer hold.

        A plan that changed at every search would send pods to the nodes that it picks next. Old steps may count on
        nodes that are invisible just now: the plan's own drains make them so, and the rules wait until that is over.
        """
        given, dropped = self.given, list[str]()
        for step in given.steps:
            for name in step.nodes:
                self.ranking.close(name)
        self._reserve_for_drains()
        self.snapshot.keep_preferences(given.steered)
        for step in given.steps:
            for group in [step.nodes] if step.offerings else [(name,) for name in step.nodes]:
                if not self._keep(step, [self.nodes[name] for name in group]):
                    dropped += group
                    for name in group:
                        if given.nodes[name].status.destination:
                            self.ranking.open(given.nodes[name].fact)
        return tuple(dropped)

    def _keep(self, step: KeptStep, nodes: list[Candidate]) -> bool:
        if not all(self.given.nodes[n.name].status.stays for n in nodes) or self.refuses_to_buy(nodes, step.offerings):
            return False
        if not self.attempt(nodes, step.offerings, step.homes, in_their_order=True, begun=step.begun):
            return True
        # In mid-plan it keeps its soft taint, so that it takes no moved pods, and the next plan can still remove it.
        if under_way := nodes[0].policy.uid in self.given.under_way:
            self._choose([Removal(node.name, node.fact.uid) for node in nodes], step.offerings)
        return under_way

    def _reserve_for_drains(self) -> None:
        """Sets room aside for pods that are on their way already, and passes over those that find none."""
        given, snapshot = self.given, self.snapshot
        draining = sorted((node.drain, name) for name, node in given.nodes.items() if node.draining)
        for pods in (given.waiting, *(self.nodes[name].pods for _, name in draining)):
            for pod in pods:
                snapshot.remove(pod)
            for pod in largest_first(pods):
                self.ranking.seat([pod], given.bound_for if given.steered else {}, explain=False)

    def _why_spared(self, name: str) -> Blocker | None:
        node, policy = self.given.nodes[name], self.nodes[name].policy
        if blocker := node.status.blocker or self.given.promised.get(name):
            return blocker
        if self.nodes[name].resettled and policy.uid in self._steady:
            return Blocker("settled")
        # Steps that were added on a guess at where pods will land would take the room of better ones that wait.
        return Blocker("plan-under-way") if policy.uid in self.given.under_way else None

    def may_go(self, name: str) -> bool:
        return name in self.nodes and name not in self.spared and self.ranking.is_open(name)

    def going(self) -> list[str]:
        return [removal.node for step in self.steps for removal in step.removals]

    def new_steps(self) -> list[Step]:
        """Gives each pod the destination that it ends with, which a later step may have changed."""

        def settled(removal: Removal) -> Removal:
            return replace(removal, moves=tuple(replace(m, to=self.snapshot.node_of(m.uid)) for m in removal.moves))

        steps = self.steps[self._old :]
        return [replace(s, removals=tuple(map(settled, s.removals))) for s in steps] if self.redirected else steps

    def gain_of(self, step: Step) -> Price:
        return sum(self.cost.gain(self.nodes[removal.node]) for removal in step.removals) - price_of_all(step.offerings)

    def loads_for(self, steps: Iterable[Step]) -> Loads:
        """Gives the loads of the pools that pods move from and to, so that changing pools is no change of load."""
        after: Loads = {}
        for removal in (removal for step in steps for removal in step.removals):
            node, homes = self.nodes[removal.node], {move.uid: move.to for move in removal.moves}
            for pod in node.pods:
                home = self.given.pool_of(homes[pod.uid]) or node.policy
                for uid, sign in ((node.policy.uid, -1), (home.uid, 1)):
                    if uid in self._loads:
                        (cpu, memory), requests = after.get(uid, self._loads[uid]), pod.needs.requests
                        after[uid] = cpu + sign * requests.get("cpu", 0), memory + sign * requests.get("memory", 0)
        return after

    def offers(self, policy: Policy) -> list[Offer]:
        if policy.uid not in self._offers:
            self._offers[policy.uid] = offers_of(self.snapshot, self.given.on_sale(policy))
        return self._offers[policy.uid]

    def refuses_to_buy(self, nodes: Sequence[Candidate], offerings: Sequence[Offering]) -> bool:
        if not offerings:
            return False
        policy = nodes[0].policy
        on_sale = [offer.offering for offer in self.offers(policy)]
        able = all(self.given.nodes[node.name].can_launch and node.policy.uid == policy.uid for node in nodes)
        return not able or len(offerings) > MAX_REPLACEMENTS or any(each not in on_sale for each in offerings)

    def objection(self, nodes: Sequence[Candidate], offerings: Sequence[Offering]) -> Blocker | None:
        """What speaks against a step, wherever its pods would go."""
        blocker = self.cost.objection(nodes, offerings) or self.spare.below_minimum(nodes, offerings)
        if blocker or not offerings:
            return blocker
        policy = nodes[0].policy
        used = self._usage.get(policy.node_pool, Counter())
        return spot_objection(policy.settings, self.offers(policy), nodes, offerings) or over_limits(
            policy, used, offerings
        )

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes the steps that are chosen inside."""
        count, redirected, spare = len(self.steps), self.redirected, dict(self.spare.left)
        usage = {pool: Counter(used) for pool, used in self._usage.items()}
        with self.ranking.trial():
            yield
        del self.steps[count:]
        self._usage, self.redirected, self.spare.left = usage, redirected, spare

    def attempt(
        self,
        nodes: Sequence[Candidate],
        offerings: tuple[Offering, ...] = (),
        homes: Mapping[str, str] = MappingProxyType({}),
        in_their_order: bool = False,
        begun: bool = False,
    ) -> Refusal | None:
        """Chooses the step if it is worth it and all its pods find a place; otherwise changes nothing."""
        self.pause()
        if blocker := self.objection(nodes, offerings):
            return Refusal(nodes[-1], blocker)
        ranking, snapshot, removals, redirected = self.ranking, self.snapshot, [], False
        with ranking.trial() as trial:
            for node in nodes:
                ranking.close(node.name)
            machines = [add_machine(snapshot, each, machine_name(nodes[0].name, n)) for n, each in enumerate(offerings)]
            for machine in machines:
                ranking.open(machine)
            surged: list[PodFact] = []
            for node in nodes:
                guests = self.guests(node)
                if not (self._explain or homes) and ranking.surely_lacks_room([*node.pods, *guests]):
                    return Refusal(node, Blocker("no-room"))
                if self._taints_matter:
                    vacate(snapshot, node.fact, [])
                for pod in self.given.nodes[node.name].surged:
                    snapshot.add(pod)
                    surged.append(pod)
                pods = in_order(node.pods, homes) if in_their_order else largest_first(node.pods)
                if isinstance(moves := ranking.seat(pods, homes, self._explain), Blocker):
                    return Refusal(node, moves)
                if guests and (blocker := ranking.reschedule(guests, self._explain)):
                    return Refusal(node, blocker)
                removals.append(Removal(node.name, node.fact.uid, moves))
                redirected |= bool(guests)
            for pod in surged:
                snapshot.remove(pod)
            placed = {move.uid: move.to for removal in removals for move in removal.moves}
            if blocker := self.spare.take(nodes, placed, machines, begun):
                return Refusal(nodes[-1], blocker)
            trial.keep()
        self.redirected |= redirected
        self._choose(removals, offerings)
        return None

    def guests(self, node: Candidate) -> list[PodFact]:
        """The pods that earlier steps have meant for it. They go on to another node, and so move only once."""
        own = {pod.uid for pod in self.given.nodes[node.name].pods}
        return [pod for pod in self.snapshot.pods_on(node.name) if pod.uid not in own and pod.reschedulable]

    def _choose(self, removals: list[Removal], offerings: tuple[Offering, ...]) -> None:
        nodes = [self.nodes[removal.node] for removal in removals]
        for offering in offerings:
            self._usage.get(nodes[0].policy.node_pool, Counter()).update(offering.allocatable, nodes=1)
        price = sum(node.price for node in nodes)
        self.steps.append(Step(tuple(removals), price, next(iter(offerings), None), offerings[1:]))


def check_plan(given: PlanInput, made: PlanMade, pause: Callable[[], None] = lambda: None) -> PlanMade:
    """Gives the plan back unchanged if each node may go, each step pays, and each move passes the filters in turn.

    Otherwise it leaves out the steps that do not hold, and mends the moves that it can. It solves nothing, since a
    solver need not give the same answer twice.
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


def _loads_of(nodes: Iterable[Candidate], given: PlanInput) -> Loads:
    sizes = defaultdict[str, Counter[str]](lambda: size_of(given.waiting))
    for node in nodes:
        if node.policy.consolidates:
            sizes[node.policy.uid].update(node.size)
    return {uid: (size["cpu"], size["memory"]) for uid, size in sorted(sizes.items())}


def _steady_pools(given: PlanInput, loads: Loads) -> set[str]:
    """So that no pod moves twice, a node that took moved pods stays until its pool's load or policy changes."""
    steady = set(given.under_way)  # while pods are on their way, a load seems lower than it is
    for uid, before in given.loads.items():
        pairs = zip(loads.get(uid, (0, 0)), before, strict=True)
        if all(abs(now - then) * 100 <= then * STEADY_PERCENT for now, then in pairs):
            steady.add(uid)
    return steady
