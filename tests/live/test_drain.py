"""Whole drains, judged by the API server's audit log."""

import signal
from datetime import timedelta

from drainlog.manifests.crd import policy_crd
from tests.live.harness import NODES, PODS, TAINT, annotate, running, tainted, taints
from tests.live.objects import EVICT, pdb, pod, policy, workload

DELETE_NODE = {"type": "DeleteNode"}
WEB = {"pool": "web"}
POLICIES = "/apis/drainlog.dev/v1alpha1/disruptionpolicies"


async def test_the_deadline_is_kept_across_kill_9(cluster, drainlog):
    await cluster.add_node("a", WEB)
    await cluster.apply(workload("api", grace=3, annotations=EVICT), pdb("api"))
    [api] = await running(cluster, 1)
    await cluster.add_node("b")
    expiry = policy(expireAfter="1s", terminationGracePeriod="20s", provider=DELETE_NODE)
    first = await drainlog.serve(expiry)
    [before] = await drainlog.rows("SELECT * FROM drain_state WHERE pods_blocking = 1")

    await first.stop(signal.SIGKILL)
    await drainlog.serve(expiry)
    drain = await drainlog.ended("a")

    assert (drain["id"], drain["deadline"]) == (before["id"], before["started_at"] + timedelta(seconds=20))
    assert {entry["code"] for entry in drainlog.sent("evict")} == {429}
    [delete] = drainlog.sent("delete", "pods")
    assert delete["body"] == {
        **delete["body"],
        "gracePeriodSeconds": 3,
        "preconditions": {"uid": api["metadata"]["uid"]},
    }
    assert 0 <= (delete["time"] - drain["deadline"]).total_seconds() + 3 < 1
    [removal] = drainlog.sent("delete", "nodes")
    assert 0 <= (removal["time"] - drain["deadline"]).total_seconds() < 5
    assert (drain["phase"], drain["reason"], drain["evicted"], drain["forced"]) == ("Done", "Expired", 0, 1)
    [row] = await drainlog.rows("SELECT * FROM pod_disruptions WHERE replacement_ready_at IS NOT NULL")
    assert (row["workload"], row["method"], row["overrode"]) == ("deployment/default/api", "forced", "pdb")
    assert (row["grace_seconds"], row["replacement_node"], row["disruption_id"]) == (3, "b", drain["id"])
    [blocker] = await drainlog.sql("SELECT * FROM blockers")  # one interval, restart or not
    assert (blocker["kind"], blocker["name"], blocker["until"] > blocker["since"]) == ("pdb", "api", True)
    assert await drainlog.sql("SELECT * FROM drain_state") == []
    await drainlog.replays_exactly()


async def test_a_statefulsets_namesake_is_never_touched(cluster, drainlog):
    await cluster.add_node("a", WEB)
    await cluster.apply(workload("db", "StatefulSet", grace=1), pdb("db"))
    [old] = await running(cluster, 1)
    await cluster.add_node("b")
    replica = await drainlog.serve(policy(expireAfter="1s", terminationGracePeriod="6s", minDrainTime="0s"))
    [drain] = await drainlog.rows("SELECT * FROM drain_state WHERE pods_blocking = 1")

    # Frozen, it misses the pod's rebirth elsewhere, and wakes with a retry and the forced delete both due.
    replica.process.send_signal(signal.SIGSTOP)
    await cluster.delete(f"{PODS}/db-0", grace_seconds=0)
    [new] = await running(cluster, 1)
    await drainlog.rows("SELECT WHERE now() > $1", drain["deadline"])
    replica.process.send_signal(signal.SIGCONT)
    await drainlog.rows("SELECT FROM drain_state WHERE phase = 'Drained'")

    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert (await cluster.get(f"{PODS}/db-0"))["metadata"] == new["metadata"]
    requests = [e["body"].get("deleteOptions", e["body"]) for e in drainlog.sent(resource="pods")]
    assert {request["preconditions"]["uid"] for request in requests} == {old["metadata"]["uid"]}
    assert not [entry for entry in drainlog.sent(resource="pods") if entry["code"] < 300]


async def test_a_hold_takes_back_drainlogs_marks_and_no_others(cluster, drainlog):
    theirs = [{"key": "team", "value": "x", "effect": "PreferNoSchedule"}]
    balancers = "node.kubernetes.io/exclude-from-external-load-balancers"
    await cluster.add_node("a", {**WEB, balancers: "mine"}, taints=theirs)
    await cluster.add_node("b", WEB)
    await cluster.apply(pod("p", "a", {"karpenter.sh/do-not-disrupt": "true"}))
    await drainlog.serve(policy(expireAfter="1s", budgets=[{"nodes": 2}], maxDisrupted=2))
    await tainted(cluster, "a")
    await tainted(cluster, "b")
    assert (await taints(cluster, "a"))[:2] == ["team", TAINT]
    assert (await cluster.get(f"{NODES}/b"))["metadata"]["labels"][balancers] == "drainlog"
    status = (await drainlog("status", "--output", "json")).json()
    assert [b["kind"] for drain in status["drains"] for b in drain["blockers"]] == ["do-not-disrupt"]
    assert "default/p: it has the annotation karpenter.sh/do-not-disrupt" in (await drainlog("status")).out

    for node in "ab":
        assert (await drainlog("hold", node)).status == 0
        await tainted(cluster, node, False)

    async def uncordoned():  # the controller manager takes its own taint off
        return await taints(cluster, "a") == ["team"]

    await cluster.wait_for(uncordoned)
    a, b = [await cluster.get(f"{NODES}/{name}") for name in "ab"]
    assert (a["spec"]["taints"], a["metadata"]["labels"][balancers]) == (theirs, "mine")
    assert balancers not in b["metadata"]["labels"]
    assert drainlog.sent(resource="pods") == []
    history = (await drainlog("history", "--node", "a", "--output", "json")).json()
    assert [(drain["phase"], drain["endCause"]) for drain in history] == [("Cancelled", "hold")]

    await drainlog("hold", "a", "--off")
    await tainted(cluster, "a")


async def test_observe_is_the_default_and_writes_nothing(cluster, drainlog):
    await cluster.add_node("a", WEB, taints=[{"key": TAINT, "effect": "NoSchedule"}])
    await cluster.add_node("b", WEB)
    await cluster.apply(policy_crd(), policy(expireAfter="1s", terminationGracePeriod="1s", provider=DELETE_NODE))
    await cluster.apply(policy("broken", expiresAfter="1h"), pod("p", "b"))
    replica = await drainlog.serve(mode=None)
    await drainlog.rows("SELECT FROM deferrals WHERE kind = 'mode' HAVING count(*) = 2")

    await annotate(cluster, "b", drain="1s")
    await drainlog.rows("SELECT FROM deferrals WHERE kind = 'mode' AND reason = 'Manual'")

    assert await replica.stop() == 0
    assert cluster.audit("drainlog") == []


async def test_the_drain_command_follows_a_drain_through_its_tiers(cluster, drainlog):
    await cluster.add_node("a")
    await cluster.apply(workload("logs", "DaemonSet", grace=1), workload("api", grace=1), pdb("api", maxUnavailable=1))
    await running(cluster, 2)
    await cluster.add_node("b")
    await drainlog.serve()

    drained = await drainlog("drain", "a")

    assert (drained.status, "a is drained" in drained.out) == (0, True), drained
    writes = [(e["verb"], e["name"].split("-")[0]) for e in drainlog.sent() if e["subresource"] != "status"]
    assert writes == [("patch", "a"), ("patch", "api"), ("evict", "api"), ("patch", "a"), ("evict", "logs")]
    conditions = {c["type"]: c["status"] for c in (await cluster.get(f"{NODES}/a"))["status"]["conditions"]}
    assert conditions == {"Ready": "True", "DrainInProgress": "False", "Drained": "True"}

    assert (await drainlog("drain", "a", "--cancel")).status == 0
    await running(cluster, 3)
    assert [c["type"] for c in (await cluster.get(f"{NODES}/a"))["status"]["conditions"]] == ["Ready"]
    story = (await drainlog("replay", "--node", "a")).out
    assert "drain started: Manual" in story
    assert "Done: the node is back in service" in story


async def test_a_policy_in_the_cluster_is_read_live_and_told_when_it_is_bad(cluster, drainlog):
    async def ready():
        conditions = (await cluster.get(f"{POLICIES}/web")).get("status", {}).get("conditions", [{}])
        return conditions[0] if conditions[0].get("status") == "False" else None

    await cluster.add_node("a", WEB)
    replica = await drainlog.serve()
    await cluster.apply(policy_crd(), policy(expireAfter="1s"))
    await tainted(cluster, "a")

    await cluster.patch(f"{POLICIES}/web", {"spec": {"terminationGracePeriode": "1h"}})

    assert "Did you mean terminationGracePeriod?" in (await cluster.wait_for(ready))["message"]
    await tainted(cluster, "a", False)
    assert (await drainlog.ended("a"))["end_cause"] == "mode"
    assert [line["such_as"] for line in replica.logs() if line["event"] == "nodes are only observed"] == ["a"]


async def test_a_policy_file_is_read_again_and_a_bad_edit_changes_nothing(cluster, drainlog):
    async def complained():
        return [line for line in replica.logs() if "expiresAfter" in line.get("cause", "")]

    await cluster.add_node("a", WEB)
    await cluster.apply(pod("p", "a", {"karpenter.sh/do-not-disrupt": "true"}))
    replica = await drainlog.serve(policy())
    await annotate(cluster, "a", drain="true")
    drainlog.write("policy.yaml", policy(terminationGracePeriod="1h"))
    [drain] = await drainlog.rows("SELECT * FROM drain_state WHERE deadline = started_at + interval '1h'")

    drainlog.write("policy.yaml", policy(expiresAfter="1s"))
    await cluster.wait_for(complained)

    assert await drainlog.sql("SELECT id, deadline FROM drain_state") == [{k: drain[k] for k in ("id", "deadline")}]
