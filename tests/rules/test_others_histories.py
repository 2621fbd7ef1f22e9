"""The engine's invariants, over random histories in which Karpenter and Cluster Autoscaler are at work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drainlog.model import names
from drainlog.model.actions import Action, Delete, WriteDeadline
from drainlog.model.facts import PodFact
from drainlog.model.units import format_instant
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from tests import scenario as s
from tests.engine import scenarios as random
from tests.engine import test_properties as engine_tests
from tests.engine.scenarios import NODES, moments, node_names, one_of


def on_claim(at, name, metadata=None, **parts):
    """Like `on_node`, it cannot miss."""
    claim = s.node_claim(f"claim-{name}", name, **parts)
    claim["metadata"] |= metadata or {}
    return s.apply(at, claim)


def delete_claim(at, name):
    return [on_claim(at, name), s.delete(at, "NodeClaim", f"claim-{name}")]


def taint(at, name, key):
    return [random.on_node(at, name, taints=[{"key": key, "effect": "NoSchedule"}])]


def cause(reason):
    return [{"type": "DisruptionReason", "status": "True", "reason": reason}] if reason else []


deadlines = one_of("soon", *(format_instant(s.START + s.minutes(n)) for n in (-5, 12, 600)))
claim_changes = st.one_of(
    st.builds(lambda value: {"annotations": {names.CLAIM_DEADLINE: value}}, deadlines),
    st.builds(lambda reason: {"conditions": cause(reason)}, one_of("Drifted", "Empty", None)),
    one_of({"metadata": {"finalizers": []}}, {"conditions": [{"type": "Drifted", "status": "True"}]}),
)
steps = st.one_of(
    st.builds(delete_claim, moments, node_names),
    st.builds(lambda at, name: taint(at, name, names.KARPENTER_TAINT) + delete_claim(at, name), moments, node_names),
    st.builds(taint, moments, node_names, one_of(names.KARPENTER_TAINT, names.AUTOSCALER_TAINT)),
    st.builds(lambda at, name, change: [on_claim(at, name, **change)], moments, node_names, claim_changes),
)


@st.composite
def histories(draw):
    parts, world = draw(random.scenarios())
    for name in NODES:
        spec = draw(random.some(expireAfter=one_of("1h"), terminationGracePeriod=one_of("5m", "4h")))
        claim = s.node_claim(f"claim-{name}", name, age="3h", **spec)
        if draw(st.booleans()):
            claim["metadata"]["deletionTimestamp"] = s.ago(draw(one_of("0s", "2m", "1h")))
        parts.append(claim)
    return parts + [step for group in draw(st.lists(steps, min_size=3, max_size=8)) for step in group], world


@pytest.mark.parametrize(
    ("invariant", "arguments"),
    [
        (engine_tests.test_looking_at_what_changed_equals_looking_at_everything_all_the_time, [50]),
        (engine_tests.test_state_restored_from_a_checkpoint_continues_identically, [3]),
        (engine_tests.test_replay_of_the_stored_bytes_finds_no_mismatch, []),
        (engine_tests.test_tables_rebuilt_from_the_stored_bytes_equal_the_live_ones, []),
    ],
    ids=["incremental", "checkpoint", "replay", "rebuild"],
)
@settings(max_examples=12)
@given(history=histories())
def test_invariant_holds_beside_other_drainers(invariant, arguments, history):
    invariant.hypothesis.inner_test(history, *arguments)


@settings(max_examples=12)
@given(histories())
def test_observe_never_acts_and_guard_only_ends_deletions(history):
    parts, world = history
    observed = s.simulate(*parts, mode="Observe", duration=random.LENGTH, **world)
    assert observed.events(Action) == []
    guarded = s.simulate(*parts, mode="Guard", duration=random.LENGTH, **world)
    assert not {"taint", "terminate", "launch"} & {request.action for request in guarded.actions()}
    state = State()
    for entry in guarded.entries:
        if isinstance(action := entry.event, Delete):
            node, pod = state.nodes[action.node], state.of(PodFact)[action.pod_uid]
            assert (node.deleting, node.fact.held_at(entry.at), action.grace_seconds >= 1) == (True, False, True)
            assert pod.deleted is not None or entry.at >= node.drain.deadline.at - s.seconds(pod.grace_seconds)
        apply(state, entry)
    assert len(guarded.events(WriteDeadline)) <= len(parts)
