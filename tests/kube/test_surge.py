import pytest

from drainlog.kube.unmark import unmark
from drainlog.model import names
from drainlog.model.actions import Surge, Unsurge
from drainlog.model.inputs import Result
from drainlog.runtime.workers import perform
from tests.kube.manifests import PODS, grant
from tests.live.harness import running
from tests.live.objects import pdb, workload

REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/api"


class Replica:
    def __init__(self, cluster, metadata):
        self.cluster, self.path = cluster, f"{PODS}/{metadata['name']}"
        self.labels, self.replica_set = metadata["labels"], metadata["ownerReferences"][0]["name"]
        self._fields = {"rule": "test", "node": "a", "node_uid": "", "namespace": "default"}
        self._fields |= {"pod": metadata["name"], "pod_uid": metadata["uid"], "replica_set": self.replica_set}

    def surge(self, **changes):
        return Surge(**self._fields | changes, until=0, ready=1)

    def unsurge(self, **changes):
        return Unsurge(**self._fields | changes)

    async def metadata(self):
        return (await self.cluster.get(self.path))["metadata"]

    async def owners(self):
        return [(each["kind"], each["name"]) for each in (await self.metadata()).get("ownerReferences", ())]


@pytest.fixture
async def replica(cluster):
    await cluster.add_node("a")
    await cluster.apply(workload("api", grace=77))
    [pod] = await running(cluster, 1)
    cluster.silence("a")  # so that a deleted pod stays to be looked at
    return Replica(cluster, pod["metadata"])


async def test_both_can_be_repeated_and_leave_the_pod_as_it_was(api, replica):
    assert [(await perform(api, replica.surge())).result for _ in range(2)] == [Result.OK] * 2
    assert ((await replica.metadata())["labels"], await replica.owners()) == ({"app": "api"}, [("Deployment", "api")])

    assert [(await perform(api, replica.unsurge())).result for _ in range(2)] == [Result.OK] * 2
    after = await replica.metadata()
    # The owner is set by that patch, so the pod is collected even if the ReplicaSet goes before it can adopt it.
    [owner] = replica.cluster.audit("drainlog")[-1]["body"]["metadata"]["ownerReferences"]
    assert (owner["name"], after["ownerReferences"]) == (replica.replica_set, [owner])
    assert (after["labels"], after.get("annotations", {})) == (replica.labels, {})


async def test_a_detached_pod_is_adopted_by_nothing_counts_in_its_pdb_and_goes_with_its_deployment(
    cluster, api, replica
):
    async def budget_is(healthy, allowed):
        status = (await cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/api"))["status"]
        return (status["expectedPods"], status["currentHealthy"], status["disruptionsAllowed"]) == (1, healthy, allowed)

    async def daemon_set_synced():
        return (await cluster.get("/apis/apps/v1/namespaces/default/daemonsets/agent"))["status"].get(
            "observedGeneration"
        )

    async def collected():
        return "deletionTimestamp" in await replica.metadata()

    await cluster.apply(pdb("api", maxUnavailable=0))
    await cluster.wait_for(lambda: budget_is(1, 0))
    await cluster.add_node("b")
    await cluster.patch("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    await perform(api, replica.surge())
    await cluster.wait_for(lambda: budget_is(2, 1))

    agent = workload("api")  # its selector takes in the pod, and it wants none on any node
    template = agent["spec"]["template"]
    template["spec"]["nodeSelector"] = {"no": "node"}
    spec = {"selector": agent["spec"]["selector"], "template": template}
    await cluster.apply({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})
    await cluster.wait_for(daemon_set_synced)
    assert (await replica.owners(), await collected()) == ([("Deployment", "api")], False)

    await cluster.delete(DEPLOYMENT)
    await cluster.wait_for(collected)


async def test_a_pod_is_never_left_without_an_owner_but_one_that_has_none_is_given_back(cluster, api, replica):
    async def orphaned():
        return await cluster.get(DEPLOYMENT) is None

    (await cluster.request("DELETE", DEPLOYMENT, {"propagationPolicy": "Orphan"})).ok()
    await cluster.wait_for(orphaned)
    refused = await perform(api, replica.surge())
    assert (refused.result, "no Deployment api controls" in refused.message) == (Result.REFUSED, True)

    [owner] = (await replica.metadata())["ownerReferences"]
    marks = {
        "labels": {names.TEMPLATE_HASH: None},
        "annotations": {names.DETACHED_FROM: "{name}/{uid}".format(**owner)},
    }
    await cluster.patch(f"{replica.path}?fieldManager=drainlog", {"metadata": marks | {"ownerReferences": None}})
    assert (await perform(api, replica.unsurge())).result is Result.OK
    assert await replica.owners() == [("ReplicaSet", replica.replica_set)]


async def test_only_the_pod_that_was_meant_is_detached_and_only_if_it_keeps_serving(cluster, api, replica):
    async def refusal(**changes):
        outcome = await perform(api, replica.surge(**changes))
        assert outcome.result is Result.REFUSED
        return outcome.message

    def service(name, **spec):
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}

    assert (await perform(api, replica.surge(pod_uid="a namesake"))).result is Result.GONE
    assert (await perform(api, replica.surge(pod="absent"))).result is Result.GONE
    assert "no longer belongs" in await refusal(replica_set="other-1")
    await cluster.apply(
        service("external", type="ExternalName", externalName="example.com"),
        service("other", selector={names.TEMPLATE_HASH: "other"}, ports=[{"port": 80}]),
        service("pinned", selector=replica.labels, ports=[{"port": 80}]),
    )
    assert "Service pinned selects" in await refusal()
    await cluster.delete(replica.path)
    assert "terminating" in await refusal()
    assert (await replica.metadata())["labels"] == replica.labels


@pytest.mark.parametrize("finalizers", [[], ["example.com/keep"]], ids=["gone", "being deleted"])
async def test_unmark_deletes_a_pod_whose_replica_set_cannot_take_it_back(cluster, api, replica, finalizers):
    async def replica_set_deleted():
        found = await cluster.get(f"{REPLICA_SETS}/{replica.replica_set}")
        return found is None or "deletionTimestamp" in found["metadata"]

    await perform(api, replica.surge())
    await cluster.patch(f"{REPLICA_SETS}/{replica.replica_set}", {"metadata": {"finalizers": finalizers}})
    await cluster.patch(DEPLOYMENT, {"spec": {"paused": True, "template": {"metadata": {"labels": {"v": "2"}}}}})
    await cluster.delete(f"{REPLICA_SETS}/{replica.replica_set}")
    await cluster.wait_for(replica_set_deleted)

    assert len([found async for found in unmark(api, dry_run=True)]) == 1
    assert "deletionTimestamp" not in await replica.metadata()
    [cleaned] = [found async for found in unmark(api, dry_run=False)]

    assert (cleaned.failures, "the pod was deleted" in cleaned.note) == ([], True)
    assert (await replica.metadata())["deletionGracePeriodSeconds"] == 77


async def test_a_missing_permission_is_named_with_the_chart_value_and_deletes_nothing(cluster, api, limited, replica):
    async def lacks(action, resource):
        async def said():
            message = (await perform(limited, action)).message
            return f"resources: [{resource}" in message and "rbac.surge=true" in message

        await cluster.wait_for(said)

    await cluster.apply(*grant("", "pods", "get", "delete"))
    await lacks(replica.surge(), "services], verbs: [list")
    await cluster.apply(*grant("", "services", "list"))
    await lacks(replica.surge(), "replicasets], verbs: [get")
    await perform(api, replica.surge())
    await lacks(replica.unsurge(), "replicasets], verbs: [get")
    await cluster.apply(*grant("apps", "replicasets", "get"))
    await lacks(replica.unsurge(), "pods], verbs: [patch")
    assert "deletionTimestamp" not in await replica.metadata()
