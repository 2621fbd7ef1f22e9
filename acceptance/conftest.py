"""One cluster serves all tests. Each finds the pool whole, and afterwards the log is replayed."""

import pytest

from acceptance import pool, provider, workloads
from acceptance.installation import Installation
from acceptance.rig.cluster import INFRA, real_cluster
from acceptance.rig.commands import run

pytest.register_assert_rewrite("acceptance.judging")


@pytest.fixture(scope="session")
async def cluster():
    async with real_cluster() as started:
        yield started


@pytest.fixture(scope="session")
async def cloud(cluster):
    async with provider.serving(cluster) as service:
        yield service


@pytest.fixture(scope="session")
async def installation(cluster, cloud):
    installation = Installation(cluster)
    await installation.start_postgres()
    await pool.fill(cluster)
    await workloads.deploy(cluster)
    return installation


@pytest.fixture
async def nodes(cluster, installation):
    """The names of the pool's nodes. Whatever the test has added to the cluster, or done to them, is undone."""
    yield await pool.fill(cluster)
    print(await cluster.kubectl("get", "pods,nodes", "--all-namespaces", "--output=wide"))
    if installation.values:
        print((await installation("replay", "--from", "3m", check=False)).stdout)
    await run("kubectl", "delete", "disruptionpolicies", "--all", check=False)
    await cluster.kubectl("annotate", "nodes", "--all", *(f"drainlog.dev/{each}-" for each in ("drain", "maintenance")))
    for name in cluster.machines.keys() - {INFRA, *await pool.nodes_of(cluster)}:
        await cluster.remove_node(name)
    await cluster.kubectl(
        "delete", "deployments,pdb,pods", "--all", "--namespace=default", "--force", "--grace-period=0"
    )
    if installation.values:
        await installation.replay()


@pytest.fixture
async def drainlog(installation, nodes):
    await installation.install()
    return installation
