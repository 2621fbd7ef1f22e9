"""What the planner needs of the state. Taking it is quick, and nothing in it changes afterwards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from drainlog.model.decisions import Blocker, Replacement
from drainlog.model.facts import Fact, Kind, NodeFact, PodFact
from drainlog.model.plans import bought_for
from drainlog.model.policy import Offering
from drainlog.model.units import Price
from drainlog.rules.consolidation.checks import planned_homes
from drainlog.rules.consolidation.progress import moved_lately, took_moved_pods, under_way
from drainlog.rules.placement import launches, reservations
from drainlog.rules.placement.availability import Shortages, shortage_of, shortages
from drainlog.rules.placement.launchable import offerings_of
from drainlog.scheduling.snapshot import KINDS
from drainlog.state.assessments import ConsolidationStatus
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context

_OTHER_KINDS = sorted(KINDS - {Kind.NODE, Kind.POD})
_DRAINING = ConsolidationStatus(Blocker("draining"), stays=False, destination=False, visible=False)


class NodeInput(NamedTuple):
    fact: NodeFact
    policy: Policy
    status: ConsolidationStatus
    pods: tuple[PodFact, ...]
    draining: bool
    drain: int  # the id of its drain, or 0
    can_launch: bool
    movers: Sequence[PodFact]  # those of its pods that would need room, with the needs of their successors
    surged: Sequence[PodFact]  # see `reservations.surged`


class KeptStep(NamedTuple):
    nodes: tuple[str, ...]  # those that have no drain yet
    offerings: tuple[Offering, ...]  # if they have not been launched yet
    homes: Mapping[str, str]  # by pod UID, while pods are steered
    begun: bool  # its machines have been asked for


class PlanInput(NamedTuple):
    request: int
    nodes: dict[str, NodeInput]
    others: list[Fact]
    steps: list[KeptStep]
    promised: dict[str, Blocker]  # nodes that open drains or begun steps count on
    waiting: list[PodFact]  # replacements of displaced pods that have no node yet
    arriving: list[Replacement]
    usage: dict[str, Counter[str]]  # by NodePool, for those with limits
    resettled: frozenset[str]  # UIDs of pods that consolidation has moved lately
    loads: dict[str, tuple[int, int]]  # by policy UID: its pods' CPU and memory when its plan began
    under_way: frozenset[str]  # UIDs of the policies whose plans have begun to move pods, until those have settled
    launching: Mapping[str, Policy]  # whose each of those is, by its name
    steered: bool
    bound_for: Mapping[str, str]  # by UID: the nodes to which open drains send pods
    schedulers: frozenset[str] = frozenset()
    rates: Mapping[str, Price] = MappingProxyType({})  # as for `loads`: its price for each unit of disruption
    shortages: Shortages = MappingProxyType({})

    def pool_of(self, home: str) -> Policy | None:
        """The policy of a node, or of a machine that is on its way or only planned."""
        node = self.nodes.get(bought_for(home))
        return node.policy if node else self.launching.get(home)

    def on_sale(self, policy: Policy) -> list[Offering]:
        return [offering for offering in offerings_of(policy) if not shortage_of(offering, self.shortages)]


def plan_input(state: State) -> PlanInput:
    """Takes the planner's input. Call it right after a step, when the consolidation statuses are up to date."""
    plan, statuses, now = state.stored.plan, state.assessments.statuses, state.stored.now
    promised, drains = reservations.promised(state), list(reservations.open_drains(state))
    steps = []
    for step in sorted(plan.steps.values(), key=lambda step: step.order):
        if remaining := tuple(name for name in step.nodes if state.nodes[name].drain is None):
            steps.append(
                KeptStep(remaining, () if step.key else step.offerings, planned_homes(state, step), bool(step.key))
            )
            for key in step.keys:
                promised.setdefault(state.destination(key), Blocker("destination", remaining[0]))
    # A replacement is empty until its pods come, and must not be taken for a node that is about to go.
    statuses = statuses | {
        node.uid: statuses[node.uid]._replace(destination=reservations.is_destination(node))
        for name in promised
        if (node := state.nodes.get(name)) and node.uid in statuses
    }
    for node in (state.nodes[name] for step in steps for name in step.nodes if took_moved_pods(state, name)):
        statuses[node.uid] = statuses.get(node.uid, _DRAINING)._replace(stays=False)
    limited = {
        p.node_pool for p in state.policies.by_uid.values() if p.consolidates and p.template and p.template.limits
    }
    return PlanInput(
        request=plan.request or 0,
        shortages=shortages(state, Context(now)),
        schedulers=state.policies.schedulers,
        nodes={
            name: NodeInput(
                fact=node.fact,
                policy=node.policy,
                status=(status := statuses.get(node.uid, _DRAINING)),
                pods=tuple(state.index.pods_on.get(name, {}).values()),
                draining=node.drain is not None or node.deleting,
                drain=node.drain.id if node.drain else 0,
                can_launch=(provider := state.provider(node)).can_launch and not provider.capabilities.grouped,
                # A node with a pod that is awaited to its end is no candidate, so only a drain's pods need a look.
                movers=reservations.movers(state, node) if node.drain else state.index.node_pods(name).movers,
                surged=reservations.surged(state, node) if status.stays or not status.blocker else (),
            )
            for name, node in sorted(state.nodes.items())
        },
        others=[
            *(fact for kind in _OTHER_KINDS for fact in state.facts[kind].values()),
            *(pod for pod in state.index.pods_on.get("", {}).values() if pod.nominated),
        ],
        steps=steps,
        launching={
            state.destination(each.key): node.policy for node, drain in drains for each in drain.machines.replacements
        },
        steered=state.steers,
        bound_for={uid: to for _, drain in drains for uid, to in reservations.hints_of(state, drain).items()},
        promised=promised,
        waiting=state.index.unscheduled_replacements(),
        arriving=[Replacement(state.destination(r.key), r.offering) for r in launches.in_flight(state)],
        resettled=moved_lately(state, Context(now)),
        loads=plan.loads,
        rates=plan.rates,
        under_way=under_way(state, Context(now)),
        usage={pool: launches.pool_usage(state, pool) for pool in limited},
    )
