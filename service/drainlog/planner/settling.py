"""Keeps a pod from moving twice: a node that took moved pods stays until its pool's load or policy changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from drainlog.model.facts import PodFact
from drainlog.planner.cost import Candidate, size_of
from drainlog.planner.inputs import PlanInput
from drainlog.state.policies import Policy

STEADY_PERCENT = 3  # by which the CPU and the memory that a pool's pods request may vary, and count as unchanged

Loads: TypeAlias = dict[str, tuple[int, int]]  # CPU and memory, by policy UID


def loads_of(nodes: Iterable[Candidate], given: PlanInput) -> Loads:
    sizes = defaultdict[str, Counter[str]](lambda: size_of(given.waiting))
    for node in nodes:
        if node.policy.consolidates:
            sizes[node.policy.uid].update(node.size)
    return {uid: (size["cpu"], size["memory"]) for uid, size in sorted(sizes.items())}


def steady_pools(given: PlanInput, loads: Loads) -> set[str]:
    steady = set(given.under_way)  # while pods are on their way, a load seems lower than it is
    for uid, before in given.loads.items():
        pairs = zip(loads.get(uid, (0, 0)), before, strict=True)
        if all(abs(now - then) * 100 <= then * STEADY_PERCENT for now, then in pairs):
            steady.add(uid)
    return steady


def after_moves(loads: Loads, moves: Iterable[tuple[PodFact, Policy, Policy]]) -> Loads:
    """Gives the loads of the pools that pods move from and to. A pod that changes pools is then no change of load."""
    after: Loads = {}
    for pod, source, home in moves:
        for uid, sign in ((source.uid, -1), (home.uid, 1)):
            if uid in loads:
                (cpu, memory), requests = after.get(uid, loads[uid]), pod.needs.requests
                after[uid] = cpu + sign * requests.get("cpu", 0), memory + sign * requests.get("memory", 0)
    return after
