"""Objects that the API server accepts, and that fit in no index."""

from random import Random

from tests.live.faults import POLICY
from tests.live.harness import PODS, annotate, running
from tests.live.objects import EVICT, pdb, pod, workload

LONG = Random(0).randbytes(1536).hex()  # random, since Postgres compresses a value before it finds it too long


async def test_a_forced_delete_happens_beside_and_past_odd_objects(cluster, drainlog):
    await cluster.add_node("a", {"pool": "web"})
    odd = pod("odd", "a", {"karpenter.sh/do-not-disrupt": "\0"})
    odd["spec"]["terminationGracePeriodSeconds"] = 2**63 - 1
    await cluster.apply(workload("api", grace=1, annotations=EVICT))
    await running(cluster, 1)
    claiming = pod("claiming", "", schedulerName="none")
    made_up = {"apiVersion": "made.up/v1", "kind": "Set", "name": LONG[:253], "uid": LONG, "controller": True}
    claiming["metadata"]["ownerReferences"] = [made_up]
    await cluster.apply(claiming)
    replica = await drainlog.serve(POLICY)

    event = {"metadata": {"name": LONG}, "involvedObject": {"kind": "Node", "name": LONG}, "message": "\0"}
    event |= {"source": {"component": "karpenter"}}
    (await cluster.request("POST", "/api/v1/namespaces/default/events", event)).ok()
    (await cluster.request("POST", PODS, odd)).ok()
    await cluster.apply(pdb("api", minAvailable=2) | {"metadata": {"name": LONG}})
    await drainlog.rows("SELECT FROM shortfalls WHERE starts_with(name, $1)", f"default/{LONG[:200]}", timeout=30)
    await annotate(cluster, "a", drain="4s")

    [forced] = await drainlog.rows("SELECT * FROM pod_disruptions WHERE starts_with(pod, 'api')", timeout=30)
    assert (forced["method"], forced["overrode"]) == ("forced", "pdb")
    assert forced["pod"] in [entry["name"] for entry in drainlog.sent("delete", "pods")]
    assert await drainlog.sql("SELECT epoch FROM clusters") == [{"epoch": 1}]
    assert await drainlog.sql("SELECT FROM events WHERE type = 'notice.observed'")
    assert LONG in (await drainlog("explain", f"pod/default/{forced['pod']}", "-o", "json")).out
    await drainlog.rows("SELECT FROM events WHERE subject = 'default/claiming' AND payload::jsonb ? 'disowned'")
    await replica.stop()
    await drainlog.replays_exactly()
