"""A price that no cluster for these pods can be below, proved by HiGHS.

It buys whole machines of each offering and gives each whole pod to one offering. It keeps CPU, memory
and pod limits, DaemonSets, node selectors, volumes' zones and one-per-node anti-affinity. It relaxes:
the machines of one offering pool their room, as if a pod could straddle two; zone spread and pod
affinity are left out; and pods go where they are told, at no cost, not where the scheduler likes.
"""

from collections import Counter

import highspy

from benchmarks.clusters import Cluster
from benchmarks.workloads import DAEMON_LOAD, OFFERINGS
from drainlog.model.facts import PodFact
from drainlog.model.units import MONEY, Price
from drainlog.scheduling.offerings import add_machine
from drainlog.scheduling.snapshot import ClusterSnapshot

TIME_LIMIT_SECONDS = 5.0  # if it is reached, the bound is the best one proved so far


def lower_bound(cluster: Cluster) -> Price:
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("time_limit", TIME_LIMIT_SECONDS)
    solver.setOptionValue("mip_rel_gap", 0.002)
    bought = [solver.addIntegral(obj=(offering.price or 0) / MONEY) for offering in OFFERINGS]
    loads: list[dict[str, list[highspy.highs_linear_expression]]] = [{r: [] for r in DAEMON_LOAD} for _ in OFFERINGS]
    for (cpu, memory, homes, apart), count in _groups(cluster).items():
        given = [solver.addIntegral(ub=count) for _ in homes]
        solver.addConstr(solver.qsum(given) == count)
        for home, pods in zip(homes, given, strict=True):
            if apart:
                solver.addConstr(pods <= bought[home])
            for resource, amount in (("cpu", cpu), ("memory", memory), ("pods", 1)):
                loads[home][resource].append(
                    pods * (amount / (OFFERINGS[home].allocatable[resource] - DAEMON_LOAD[resource]))
                )
    for machines, load in zip(bought, loads, strict=True):
        for shares in filter(None, load.values()):
            solver.addConstr(solver.qsum(shares) <= machines)
    solver.run()
    return int(solver.getInfo().mip_dual_bound * MONEY)


def _groups(cluster: Cluster) -> Counter[tuple[int, int, tuple[int, ...], str]]:
    """Pods that are alike: CPU, memory, the offerings that take one, and the workload if they keep apart."""
    snapshot = ClusterSnapshot()
    for fact in cluster.others:
        snapshot.add(fact)
    samples = [add_machine(snapshot, offering, f"sample{index}") for index, offering in enumerate(OFFERINGS)]

    def homes(pod: PodFact) -> tuple[int, ...]:
        judge = snapshot.filter_for(pod)
        return tuple(index for index, node in enumerate(samples) if not judge.local_refusal(node))

    return Counter(
        (needs.requests["cpu"], needs.requests["memory"], homes(pod), pod.workload if needs.anti_affinity else "")
        for pod in cluster.pods
        if not pod.daemon and (needs := pod.needs)
    )
