"""What a command leaves behind when it is told to stop, and what a standby knows when it takes over."""

import asyncio
import os
import signal

import pytest

from tests.live.harness import COMMAND, NODES, run
from tests.live.objects import policy


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP], ids=lambda how: how.name)
async def test_an_interrupted_drain_command_withdraws_its_request(cluster, how):
    async def requested():
        return "drainlog.dev/drain" in (await cluster.get(f"{NODES}/a"))["metadata"].get("annotations", {})

    await cluster.add_node("a")
    before = signal.signal(how, signal.SIG_DFL)  # under nohup, the command would inherit a deaf ear
    try:
        process = await asyncio.create_subprocess_exec(
            *COMMAND, "drain", "a", "--pickup", "1m", env={**os.environ, "KUBECONFIG": str(cluster.kubeconfig())}
        )
    finally:
        signal.signal(how, before)
    await cluster.wait_for(requested)

    process.send_signal(how)

    assert (await process.wait(), await requested()) == (128 + how, False)


async def test_a_standby_takes_over_with_the_policy_file_as_it_now_is(cluster, drainlog):
    async def read_again():
        return any(line["event"] == "policy files read again" for line in standby.logs())

    leader = await drainlog.serve(policy(expireAfter="1s"))
    standby = await drainlog.serve(policy(expireAfter="1s"), until="standing by")
    drainlog.write("policy.yaml", policy(expireAfter="Never"))
    await cluster.wait_for(read_again, 15, "the standby read the edit")
    await leader.stop()
    await cluster.add_node("a", {"pool": "web"})

    await standby.until("leading")

    await drainlog.rows("SELECT FROM node_activity")
    assert await drainlog.sql("SELECT * FROM disruptions") == []


async def test_a_host_that_is_no_name_is_refused(cluster):
    result = await run("serve", "--kubeconfig", cluster.kubeconfig(), "--listen", "127..1:0")
    assert (result.status, "Pass another --listen" in result.err, "Traceback" in result.err) == (2, True, False)
