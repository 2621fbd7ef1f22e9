"""The drain, its row in `drain_state`, `plan` and the last check of an eviction all go by one verdict."""

from drainlog import engine
from drainlog.audit.plan import plan_cluster
from drainlog.model import names
from drainlog.model.actions import Evict
from drainlog.model.inputs import ClockSkew
from drainlog.rules.actions import still_wanted
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import verdicts
from drainlog.state.projection import drain_state_row
from drainlog.state.queue import Context
from tests.scenario import START, drain, hours, minutes, node, pdb, pod, seconds, stop_kubelet


def test_each_pod_gets_its_fate_its_time_and_its_reasons(simulate):
    pods = [
        pod("done", "a", status={"phase": "Succeeded"}),
        pod("guarded", "a", grace=60),
        pod("slow", "a", grace=600, stop_after="Never"),
        pod("tolerant", "a", owner="DaemonSet", tolerations=[{"operator": "Exists"}]),
    ]
    state = simulate(node("a"), pods, pdb("guarded", minAvailable=1), drain("0s", "a", "1h"), duration="1m").state
    found = verdicts(state, state.nodes["a"], Context(state.stored.now))
    assert [(v.pod.name, v.fate, v.force_at and v.force_at - START, [b.kind for b in v.refusals]) for v in found] == [
        ("done", Fate.FINISHED, None, []),
        ("guarded", Fate.EVICT, hours(1) - seconds(60), ["pdb"]),
        ("slow", Fate.STOPPING, minutes(50), []),
        ("tolerant", Fate.LEFT, None, []),
    ]


def skewed(state):
    engine.step(state, [ClockSkew(hours(1))], state.stored.now)
    return state


def test_under_clock_skew_a_pod_that_seems_stuck_is_still_counted_as_awaited(simulate):
    state = skewed(
        simulate(node("a"), pod("stuck", "a"), stop_kubelet("0s", "a"), drain("1s", "a"), duration="3m").state
    )
    assert drain_state_row(state, state.nodes["a"], state.nodes["a"].drain).pods_waiting == 1


def test_under_clock_skew_a_timed_protection_has_not_run_out_for_anyone(simulate):
    timed = pod("web", "a", annotations={names.DO_NOT_DISRUPT: "5m"})
    run = simulate(node("a"), timed, pdb("web", minAvailable=1), drain("1m", "a"), duration="10m")
    _, eviction = run.events(Evict)[-1]
    assert still_wanted(run.state, eviction)
    state = skewed(run.state)
    assert not still_wanted(state, eviction)
    assert names.DO_NOT_DISRUPT in plan_cluster(state, state.stored.now).nodes[0].pods[0].note
