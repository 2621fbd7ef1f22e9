"""This runs before anything of drainlog's is installed in the cluster."""

import json
import os
import sys

from acceptance import workloads
from acceptance.clients import clients
from acceptance.judging import returned, unharmed
from acceptance.rig import lab, supplies
from acceptance.rig.commands import run


async def installed_from_the_wheel():
    """Gives the variables under which `kubectl drainlog` is the package's, and not the checkout's."""
    folder = lab.folder() / "package"
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation")
    await run(*pip, "--target", folder, supplies.ROOT)
    variables = {"PYTHONPATH": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    found = await run(sys.executable, "-c", "import drainlog; print(drainlog.__file__)", variables=variables)
    assert found.stdout.startswith(str(folder))
    return variables


async def test_one_command_drains_a_single_replica_and_a_job_under_load(cluster, installation, nodes):
    await installation.uninstall()
    variables = await installed_from_the_wheel()
    node = (await workloads.pods_of(cluster, "single"))[0]["spec"]["nodeName"]
    me = json.loads(await cluster.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]

    async def kubectl_drainlog(*arguments):
        return (await run("kubectl", "drainlog", *arguments, variables=variables)).stdout

    async with clients(cluster, job_on=node) as seen:
        print(await kubectl_drainlog("drain", node, "--reason", "a new kernel"))
        assert await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node},status.phase=Running") == []
        story = await kubectl_drainlog("explain", f"node/{node}")
        await kubectl_drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    unharmed(seen)
    assert me in story and "a new kernel" in story
    report = json.loads(await kubectl_drainlog("replay", "-o", "json"))
    assert report["decisions"] and not report["mismatches"]
