"""drainlog beside Karpenter, on the real control plane.

Each test that takes `karpenter` runs against a stand-in, and against Karpenter itself if KARPENTER_BIN names a build
of its KWOK provider and KARPENTER_CRDS the folder of its CRDs. A stock build serves metrics and probes on ALL
addresses, and has no flag to change that: use one that binds 127.0.0.1, or a machine that nothing can reach.
"""

import os

import pytest

from tests.karpenter.peers import RealKarpenter, StandIn
from tests.live.conftest import drainlog  # noqa: F401


@pytest.fixture(params=["stand-in", "real"])
async def karpenter(request, cluster, tmp_path):
    peer = StandIn(cluster)
    if request.param == "real":
        assert os.environ.get("KARPENTER_CRDS"), "KARPENTER_BIN needs KARPENTER_CRDS too"
        peer = RealKarpenter(cluster, os.environ["KARPENTER_BIN"], tmp_path)
    async with peer.running():
        yield peer


def pytest_runtest_setup(item):
    if (
        hasattr(item, "callspec")
        and item.callspec.params.get("karpenter") == "real"
        and not os.environ.get("KARPENTER_BIN")
    ):
        pytest.skip("KARPENTER_BIN does not name a build of Karpenter's KWOK provider")
