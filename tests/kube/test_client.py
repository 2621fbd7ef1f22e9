import time

import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.kube.client import connect
from drainlog.model import names
from drainlog.sandbox.ports import free_ports


async def test_the_cluster_is_named_by_kube_system(cluster, api, limited):
    assert await api.cluster_uid() == (await cluster.get("/api/v1/namespaces/kube-system"))["metadata"]["uid"]
    with pytest.raises(BadInput, match=r'apiGroups: \[""\], resources: \[namespaces\], verbs: \[get\]'):
        await limited.cluster_uid()


@pytest.mark.parametrize("skew", [0, 90_000, -90_000])
async def test_skew_is_the_servers_clock_minus_ours(api, skew):
    measured = await api.clock_skew(lambda: int(time.time() * 1000) - skew)
    assert measured == pytest.approx(skew, rel=0.2)


async def test_nodes_are_found_and_annotated_by_name_and_uid(cluster, api):
    uid = (await cluster.add_node("node-a"))["metadata"]["uid"]
    for wrong in ("nod-a", "node-a?x=1", "node-a#"):
        with pytest.raises(BadInput, match="Did you mean node-a"):
            await api.get_node(wrong)
    for impossible in ("", "..", "node-a/status"):
        with pytest.raises(BadInput, match="cannot be the name"):
            await api.get_node(impossible)
    await api.annotate_node("node-a", uid, {names.HOLD: "true"})
    with pytest.raises(BadInput, match="removed or replaced"):
        await api.annotate_node("node-a", "earlier", {names.HOLD: None})
    assert (await api.get_node("node-a")).held
    await api.annotate_node("node-a", uid, {names.HOLD: None})
    assert not (await api.get_node("node-a")).held


async def test_a_server_that_is_down_is_unreachable(write_kubeconfig):
    server = f"https://127.0.0.1:{free_ports(1)[0]}"
    async with connect(write_kubeconfig({"server": server}, {}), None, read_only=True) as api:
        with pytest.raises(Unreachable, match=server):
            await api.cluster_uid()
