"""Whoever may create a pod chooses its owner's name and its annotations."""

import json

from drainlog.model import names
from tests import scenario as s
from tests.recorded import drainlog, store

FORGED = "x\nFORGED\r\x1b[2J\u2028FORGED"


async def test_text_from_the_cluster_starts_no_line_of_its_own(database_url, tmp_path):
    owner = {"kind": "Odd", "name": FORGED, "uid": "odd", "controller": True}
    notes = {names.DO_NOT_DISRUPT: "true", "drainlog.dev/on-drain": FORGED}
    objects = [s.policy(), s.node("a"), s.pod("p", "a", annotations=notes, metadata={"ownerReferences": [owner]})]
    await store(s.simulate(*objects, s.drain("1m", "a", "5m")), database_url)
    (tmp_path / "dump").write_text(json.dumps(objects))

    outputs = []
    for command in (["lint", "-f", tmp_path / "dump"], ["explain", "pod/default/p"], ["lint", "-f", FORGED]):
        done = await drainlog(database_url, *command)
        outputs.append(done.out + done.err)

    for output in outputs:
        assert r"x\nFORGED\r" in output
        assert all(line.isprintable() and not line.startswith("FORGED") for line in output.split("\n"))
