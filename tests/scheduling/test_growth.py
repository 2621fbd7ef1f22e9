"""The work of judging a pod does not grow with the number of workloads that it has nothing to do with."""

import sys

import pytest
from msgspec.structs import replace

from drainlog.model.names import HOSTNAME, ZONE
from drainlog.model.scheduling import PodTerm, Requirement, Spread
from drainlog.scheduling.snapshot import ClusterSnapshot
from tests.scheduling.facts import having, node, pod

HELM = {"app.kubernetes.io/component": "server", "app.kubernetes.io/managed-by": "Helm"}
NAME, INSTANCE = "app.kubernetes.io/name", "app.kubernetes.io/instance"

# The namespace and the labels of the workload `i` of `n`. A hash is what `matchLabelKeys` add to a selector.
LAYOUTS = {
    "one namespace": lambda i, n: ("default", HELM | {NAME: f"app{i}"}),
    "one namespace, by hash": lambda i, n: ("default", HELM | {"pod-template-hash": f"h{i}"}),
    "charts by releases": lambda i, n: ("default", HELM | {NAME: f"app{i % n**0.5}", INSTANCE: f"r{i // n**0.5}"}),
    "a label of its own": lambda i, n: ("default", HELM | {f"example.com/app{i}": "true"}),
    "a namespace each": lambda i, n: (f"ns{i}", HELM | {NAME: "app"}),
    "a namespace each, by hash": lambda i, n: (f"ns{i}", HELM | {NAME: "app", "pod-template-hash": "same"}),
}
CONSTRAINTS = {
    "affinity": lambda labels: {"affinity": (PodTerm(ZONE, having(**labels)),)},
    "anti-affinity": lambda labels: {"anti_affinity": (PodTerm(HOSTNAME, having(**labels)),)},
    "spread": lambda labels: {"spread": (Spread(ZONE, 1, having(**labels)),)},
}


def move_every_workload(workloads, layout, constraint):
    snapshot, pods = ClusterSnapshot(), []
    for i in range(20):
        snapshot.add(node(f"n{i}", 10**9, {ZONE: f"z{i % 3}"}))
    for i in range(workloads):
        namespace, labels = layout(i, workloads)
        for replica in range(2):
            made = pod(f"p{i}-{replica}", f"n{(i + replica) % 20}", namespace=namespace, **constraint(labels))
            pods.append(replace(made, labels=labels))
            snapshot.add(pods[-1])
    for mover in pods[::2]:
        snapshot.remove(mover)
        snapshot.filter_for(mover).refusal(snapshot.nodes["n0"])
        snapshot.move(mover, mover.node)


def lines_run(*arguments):
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        move_every_workload(*arguments)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nine_times_the_workloads_cost_nine_times_the_work(layout, constraint):
    few, many = (lines_run(workloads, LAYOUTS[layout], CONSTRAINTS[constraint]) for workloads in (9, 81))
    assert many < 10 * few


@pytest.mark.parametrize(
    "term",
    [
        PodTerm(HOSTNAME, having(**HELM), namespace_selector=()),
        PodTerm(HOSTNAME, having(**HELM), namespaces=("ns1", "ns2")),
        PodTerm(HOSTNAME, (Requirement(NAME, "Exists"),)),
        PodTerm(HOSTNAME, (Requirement(NAME, "NotIn", ("other",)),)),
        PodTerm(HOSTNAME, (Requirement(NAME, "In", ("app", "other")),)),
    ],
)
def test_so_does_any_term_that_a_chart_repeats_in_each_namespace(term):
    few, many = (lines_run(n, LAYOUTS["a namespace each"], lambda _: {"anti_affinity": (term,)}) for n in (9, 81))
    assert many < 10 * few
