from drainlog.kube.client import connect
from drainlog.model.inputs import Result
from tests.cluster_api.calls import Calls
from tests.cluster_api.peers import StandIn


async def test_a_cluster_that_manages_itself_and_serves_only_v1beta1(cluster, tmp_path):
    async with (
        StandIn(cluster, "v1beta1").running(tmp_path) as capi,
        connect(cluster.kubeconfig("drainlog"), None, read_only=False) as api,
    ):
        calls = Calls(api, cluster)
        group, [stays, node] = await capi.add_group(2)
        assert (await calls.check(node)).group.size == 2
        new = await calls.launched(group, node)
        assert (await calls.terminate(node)).result is Result.OK
        assert await capi.settled(group, 2) == sorted([stays, new])
