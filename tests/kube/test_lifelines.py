"""Which pods a leader needs, from the addresses of its session with Postgres. Nothing connects to those here."""

import socket

import pytest

from drainlog.kube.lifelines import find_lifelines
from drainlog.model.inputs import Lifelines
from tests.kube.manifests import PODS, create, grant, pod

LOOPBACK, SERVER, POOLER, ELSEWHERE = "127.0.0.1", "10.1.0.1", "10.1.0.2", "10.9.9.9"
DATABASE = ("default/db",)


@pytest.fixture
async def service(cluster):
    for name, address in (("db", SERVER), ("pooler", POOLER), ("me", "10.1.0.3")):
        manifest = pod(name)
        owner = {"apiVersion": "example.com/v1", "kind": "Set", "name": name, "uid": name, "controller": True}
        manifest["metadata"]["ownerReferences"] = [owner]
        await create(cluster, manifest)
        await cluster.patch(f"{PODS}/{name}/status", {"status": {"podIP": address, "podIPs": [{"ip": address}]}})
    spec = {"selector": {"app": "db"}, "ports": [{"port": 5432}]}
    [made] = await cluster.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec})
    return made["spec"]["clusterIP"]


async def test_the_server_a_pooler_and_the_leader_itself_are_found(cluster, api, limited, service, monkeypatch):
    assert await find_lifelines(api, service, ELSEWHERE, SERVER) == Lifelines(DATABASE)
    assert await find_lifelines(api, ELSEWHERE, POOLER, SERVER) == Lifelines(DATABASE, ("set/default/pooler",))
    for dialled in (service, SERVER):  # the pooler is a sidecar
        assert await find_lifelines(api, dialled, LOOPBACK, LOOPBACK) == Lifelines(DATABASE)
        assert await find_lifelines(api, dialled, None, None) == Lifelines(DATABASE)
    for outside in (LOOPBACK, ELSEWHERE, None):
        assert await find_lifelines(api, outside, outside, outside) == Lifelines()

    await cluster.apply(*grant("", "pods", "list"))

    async def allowed():
        return (await cluster.request("GET", PODS, user="limited")).status == 200

    await cluster.wait_for(allowed)
    assert await find_lifelines(limited, service, None, None) == Lifelines()

    monkeypatch.setattr(socket, "gethostname", lambda: "me")
    api.own_namespace = "default"
    assert await find_lifelines(api, None, None, None) == Lifelines((), ("set/default/me",))
