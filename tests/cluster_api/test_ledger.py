from itertools import permutations

import pytest

from drainlog.model import names
from drainlog.providers.cluster_api.ledger import Growth, Ledger
from drainlog.providers.cluster_api.objects import Machine, MachineSpec, Metadata


def machine(name, second):
    return Machine(Metadata(name, "default", name, "1", f"2026-01-01T00:00:0{second}Z"), MachineSpec())


@pytest.mark.parametrize("asking", ["".join(order) for order in permutations("123")])
def test_each_launch_finds_a_machine_though_all_were_made_in_one_second(asking):
    machines, ledger = [machine("old", 0)], Ledger()
    for key, name in zip("123", "zyx", strict=True):  # the names sort against the order in which they came
        ledger.grown[key] = Growth.of(machines[0], machines)
        machines.append(machine(name, 5))
    for key in asking:
        ledger.unclaimed(key, machines)[0].metadata.labels = {names.LAUNCH: key}
    assert [each.metadata.labels.get(names.LAUNCH) for each in machines] == [None, "1", "2", "3"]
