import pytest

from drainlog.kube.unmark import unmark
from drainlog.model import names
from drainlog.model.actions import Surge, Unsurge
from drainlog.model.inputs import Result
from drainlog.runtime.workers import perform
from tests.kube.manifests import PODS, grant
from tests.live.harness import running
from tests.live.objects import workload

REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"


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

    async def released(self):
        return "ownerReferences" not in await self.metadata()


@pytest.fixture
async def replica(cluster):
    await cluster.add_node("a")
    await cluster.apply(workload("api", grace=77))
    [pod] = await running(cluster, 1)
    cluster.silence("a")  # so that a deleted pod stays to be looked at
    return Replica(cluster, pod["metadata"])


async def test_both_can_be_repeated_and_leave_the_pod_as_it_was(api, replica):
    assert [(await perform(api, replica.surge())).result for _ in range(2)] == [Result.OK] * 2
    await replica.cluster.wait_for(replica.released)
    assert (await replica.metadata())["labels"] == {"app": "api"}

    assert [(await perform(api, replica.unsurge())).result for _ in range(2)] == [Result.OK] * 2
    after = await replica.metadata()
    # The owner is set by that patch, so the pod is collected even if the ReplicaSet goes before it can adopt it.
    [owner] = replica.cluster.audit("drainlog")[-1]["body"]["metadata"]["ownerReferences"]
    assert (owner["name"], after["ownerReferences"]) == (replica.replica_set, [owner])
    assert (after["labels"], after.get("annotations", {})) == (replica.labels, {})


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
    await cluster.wait_for(replica.released)
    await cluster.patch(f"{REPLICA_SETS}/{replica.replica_set}", {"metadata": {"finalizers": finalizers}})
    await cluster.delete("/apis/apps/v1/namespaces/default/deployments/api")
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
    await lacks(replica.surge(), "pods], verbs: [patch")
    await perform(api, replica.surge())
    await lacks(replica.unsurge(), "replicasets], verbs: [get")
    assert "deletionTimestamp" not in await replica.metadata()
