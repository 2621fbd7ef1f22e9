import asyncio
import os
import pty
import re
import signal

import aiohttp

from drainlog.cli.demo import _run
from drainlog.errors import Unreachable
from drainlog.sandbox import cluster
from drainlog.sandbox.client import wait_for
from tests.live.harness import COMMAND

STORY = ["refused", "delete default/db-0 with 5s of grace, overriding pdb", "Done: the node is gone", "all match"]


def tells_the_story(text):
    places = [text.index(words) for words in STORY]
    moved = re.search(r"detach default/api.*evict default/api", text, re.DOTALL) and "delete default/api" not in text
    return bool(moved) and places == sorted(places)


async def test_the_demo_drains_a_real_node_replays_it_and_on_a_terminal_serves_the_console_throughout():
    ours, theirs = pty.openpty()
    process = await asyncio.create_subprocess_exec(*COMMAND, "demo", stdin=theirs, stdout=theirs, stderr=theirs)
    printed = bytearray()
    asyncio.get_running_loop().add_reader(ours, lambda: printed.extend(os.read(ours, 65536)))

    async def page_at(pattern):
        async def address():
            assert process.returncode is None, printed.decode()
            return re.search(pattern, printed, re.DOTALL)

        url = (await wait_for(address, 200, "the console's address"))[1].decode()
        async with aiohttp.ClientSession() as http, http.get(url) as reply:
            return await reply.text()

    try:
        assert "Open drains" in await page_at(rb"(http://[\w.:]+/)")
        assert "node-a was removed" in await page_at(rb"(http://[\w.:]+/drains/\d+).*Ctrl-C")
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        status = await process.wait()
        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        os.close(theirs)
    text = printed.decode()
    assert (status, tells_the_story(text), "simulator" in text, "Traceback" in text) == (0, True, False, False), text
    assert text.index("http://") < text.index(STORY[0])


async def test_with_no_control_plane_it_says_so_and_simulates(monkeypatch, tmp_path, capsys):
    async def no_build(toolset):
        raise Unreachable("no build for this platform")

    monkeypatch.setattr(cluster, "locate", no_build)
    await _run(tmp_path)
    printed = capsys.readouterr().out
    assert "uses the simulator. The cause: no build for this platform" in printed
    assert tells_the_story(printed)
    assert "The console is at" not in printed  # this is no terminal
