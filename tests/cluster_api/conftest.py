"""drainlog with Cluster API, on the real control plane.

Each test that takes `capi` runs against a stand-in, and against the core controller itself if CLUSTER_API_BIN names a
build of it and CLUSTER_API_CRDS its core/config/crd/bases. A stock build serves its webhooks on ALL addresses, and
has no flag to change that: use one that binds 127.0.0.1. A module's tests share one peer, and make groups of their own.
"""

import os

import pytest

from drainlog.kube.client import connect
from drainlog.providers.cluster_api import management
from tests.cluster_api.calls import Calls
from tests.cluster_api.gateway import gateway_to
from tests.cluster_api.peers import RealClusterApi, StandIn


@pytest.fixture(scope="module", params=["stand-in", "real", "real-v1beta1"])
async def capi(request, shared_control_plane, tmp_path_factory):
    real = request.param.startswith("real")
    if real and not os.environ.get("CLUSTER_API_BIN"):
        pytest.skip("CLUSTER_API_BIN does not name a build of Cluster API's core controller")
    assert not real or os.environ.get("CLUSTER_API_CRDS"), "CLUSTER_API_BIN needs CLUSTER_API_CRDS too"
    await shared_control_plane.reset()
    peer = (RealClusterApi if real else StandIn)(shared_control_plane, "v1beta2")
    peer.offered = "v1beta1" if request.param == "real-v1beta1" else "v1beta2"  # it serves both, and converts
    async with peer.running(tmp_path_factory.mktemp("cluster-api")):
        yield peer


@pytest.fixture
async def gateway(capi, tmp_path, monkeypatch):
    async with gateway_to(capi.management, tmp_path, capi.offered) as gateway:
        monkeypatch.setenv(management.KUBECONFIG_VARIABLE, str(gateway.kubeconfig))
        yield gateway
    capi.in_use.clear()


@pytest.fixture
async def calls(capi, gateway):
    async with connect(capi.workload.kubeconfig("drainlog"), None, read_only=False) as api:
        yield Calls(api, capi.workload)
