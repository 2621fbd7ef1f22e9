import pytest

from drainlog.errors import BadInput
from tests.scenario import apply, delete, deployment, manifest, node, patch, pdb, pod, policy, stop_kubelet

SCENARIO = manifest("drainlog.dev/v1alpha1", "Scenario", "s")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([SCENARIO | {"spec": {"durration": "1h"}}], "unknown field spec.durration. Did you mean duration?"),
        ([SCENARIO | {"spec": {"duration": "Never"}}], "spec.duration: it cannot be Never"),
        ([SCENARIO | {"spec": {"start": "monday"}}], "spec.start: 'monday' is not a time"),
        ([SCENARIO | {"spec": {"groups": [{"name": "g"}, {"name": "g"}]}}], "groups[1] needs a name that no other"),
        ([SCENARIO | {"spec": {"groups": [{"name": "g", "minSize": -1}]}}], "minSize cannot be negative"),
        ([SCENARIO | {"spec": {"groups": [{"name": "g", "minSize": 2, "maxSize": 1}]}}], "less than its minSize"),
        ([{"at": "1m", "deleteMachine": "a"}], "Node 'a' is in no group"),
        ([SCENARIO, SCENARIO], "there is already a Scenario"),
        ([SCENARIO | {"kind": "Scenaro"}], "Did you mean Scenario?"),
        ([stop_kubelet("-1m", "a")], "spec.steps[0].at: '-1m' is negative"),
        ([{"at": "1m"}], "needs exactly one of"),
        ([{"at": "1m", "stopKubelet": "a", "stopController": "1m"}], "needs exactly one of"),
        ([{"at": "1m", "apply": "node.yaml"}], "must be one manifest"),
        ([stop_kubelet("1m", "b")], "there is no Node 'b'"),
        ([deployment("web"), delete("1m", "Deployment", "wbe")], "Did you mean default/web?"),
        ([patch("1m", "node", "a", spec={})], "Did you mean Node?"),
        ([patch("1m", "Node", "a", metadata={"name": "b"})], "cannot change the name"),
        ([patch("1m", "Node", "a", spec={"taints": "none"})], "spec.taints cannot be 'none'"),
        ([pod("p", "a"), apply("1m", pod("p", "a", cpu=1))], "a pod's spec cannot change"),
        ([policy(), patch("1m", "DisruptionPolicy", "web", spec={"expiresAfter": "1h"})], "Did you mean expireAfter?"),
        ([node("a")], "Node a is also at"),
        ([node("")], "metadata.name is missing"),
        ([node("b", cpu="lots")], "'lots' is not a quantity"),
        ([pod("p", cpu="lots")], "not a quantity"),
        ([pod(name, metadata={"uid": "u"}) for name in "pq"], "the same metadata.uid"),
        ([pod("p", metadata={"creationTimestamp": "today"})], "'today' is not a time"),
        ([pod("p", stop_after="soon")], "stop-after: 'soon' is not a duration"),
        ([pod("p", annotations={"sim.drainlog.dev/never-ready-on": "v2"})], "like image=v2"),
        ([pdb("web", minAvailable="half")], "'half' is not a number of pods"),
        ([deployment("web", 10**9)], "the limit is 150,000"),
        ([deployment("web", -1)], "spec.replicas cannot be negative"),
        ([deployment("web", run_for="0s")], "no time passes; the newest pod is of deployment/default/web"),
    ],
)
def test_bad_scenario_is_refused_with_its_cause(simulate, parts, message):
    with pytest.raises(BadInput) as refusal:
        simulate(node("a"), parts)
    assert message in str(refusal.value)


def test_what_looks_like_a_mistake_gets_a_notice(simulate):
    others = [manifest("v1", "Secret", "s"), manifest("other.example/v1", "Node", "n")]
    run = simulate(node("a", age="1h"), others, pod("p", "b"), delete("2h", "Node", "a"), start="2020-01-01T00:00:00Z")
    parts = ["spec.start", "'default/p' on 'b'", "do not run: 1", "1 Node, 1 Secret"]
    assert [part in notice for part, notice in zip(parts, run.notices, strict=True)] == [True] * 4
