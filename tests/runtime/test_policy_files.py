import asyncio
import json

from drainlog.runtime import policy_files
from drainlog.runtime.policy_files import PolicyFiles
from tests.live.objects import policy


async def test_an_editors_dangling_link_does_not_hide_edits(tmp_path, monkeypatch):
    monkeypatch.setattr(policy_files, "POLL_SECONDS", 0.01)
    (tmp_path / ".#web.yaml").symlink_to("someone@somewhere")
    (tmp_path / "web.yaml").write_text(json.dumps(policy(expireAfter="1h")))
    files, posted = PolicyFiles([tmp_path]), asyncio.Queue()
    before = files.inputs()
    tasks = [
        asyncio.create_task(job) for job in (files.watch(), files.follow(lambda *inputs: posted.put_nowait(inputs)))
    ]

    (tmp_path / "web.yaml").write_text(json.dumps(policy(expireAfter="Never")))

    try:
        assert list(await asyncio.wait_for(posted.get(), 10)) == files.inputs() != before
    finally:
        for task in tasks:
            task.cancel()
