"""The state follows the size of the cluster, not its age. It is counted in entries, which repeat where bytes do not."""

import gc

from drainlog.model.base import Value
from drainlog.sim.controller import Controller
from tests import scenario as s

CONTAINERS = (dict, list, set)


def entries(state):
    """In every container that can be reached from the state."""
    seen, waiting, total = set(), [state], 0
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or isinstance(thing, Value | type | str | int):
            continue
        seen.add(id(thing))
        total += len(thing) if isinstance(thing, CONTAINERS) else 0
        if type(thing).__module__.startswith("drainlog") or isinstance(thing, (*CONTAINERS, tuple)):
            waiting += thing.values() if isinstance(thing, dict) else gc.get_referents(thing)
    return total


def test_state_stays_flat_while_pods_and_nodes_come_and_go_for_days(simulate, monkeypatch):
    sizes, turn = {}, Controller.turn

    def measured(controller):
        turn(controller)
        hour = (controller.state.stored.now - s.START) // s.hours(1)
        if hour not in sizes:
            sizes[hour] = entries(controller.state)

    monkeypatch.setattr(Controller, "turn", measured)
    # Looking for room caches what was found of each node, up to a bound that two days would not reach.
    monkeypatch.setattr("drainlog.scheduling.shapes.MAX_REMEMBERED_NODES", 4)
    policy = s.policy(
        expireAfter="2h",
        terminationGracePeriod="5m",
        consolidateAfter="5m",
        workloadCooldown="10m",
        offerings=[s.offering()],
    )
    spread = [{"maxSkew": 5, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}]
    jobs = [s.apply(f"{n * 15}m", s.job(f"job-{n}", cpu="1", run_for="5m")) for n in range(192)]
    jobs += [s.delete(f"{n * 15 + 14}m", "Job", f"job-{n}") for n in range(192)]
    rollouts = [
        s.apply(f"{n}h", s.deployment("web", 6, cpu="1", labels={"version": f"v{n}"}, topologySpreadConstraints=spread))
        for n in range(48)
    ]
    run = simulate(policy, s.node("a"), s.pdb("web", maxUnavailable=1), jobs, rollouts, autoscale=True, duration="48h")

    assert run.summary.nodes_terminated > 40
    early, late = (max(size for hour, size in sizes.items() if first <= hour < first + 12) for first in (4, 36))
    assert late <= early * 1.1
