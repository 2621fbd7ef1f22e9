"""What each released format stored must open, whole, for ever. The files in these folders are never made again.

`database.sql.gz` is a pg_dump of three clusters, each with a checkpoint. `incident.drainlog` is an export that starts
at a checkpoint. `expected.json` is what they said then.

1. From 0.1.0: an incident, a consolidation and a guarded drain.
2. From 0.2.0: a rollout with a surge and a pause, a consolidation that replaces nodes, and an interruption beside a
   drain that is still open and paused. It has their notifications too.
"""

import gzip
import json
from pathlib import Path

import pytest

from drainlog import engine
from drainlog.model.inputs import Listed
from drainlog.model.policy import Mode
from drainlog.notify.outbox import Outbox
from drainlog.store.database import connect
from drainlog.store.log import read_head
from drainlog.store.states import load_state
from drainlog.store.writer import Writer
from tests.recorded import drainlog

FORMATS = sorted(folder for folder in Path(__file__).parent.iterdir() if folder.name.isdigit())


async def says_what_it_said(url, cluster, expected):
    replay = (await drainlog(url, "replay", "--cluster", cluster, "-o", "json")).json
    assert (replay["chainIntact"], replay["mismatches"], replay["events"]) == (True, 0, expected["events"])
    assert replay["decisions"] + replay["unchecked"] == expected["decisions"] > 0
    history = (await drainlog(url, "history", "--cluster", cluster, "-o", "json")).json
    assert [{key: now[key] for key in then} for now, then in zip(history, expected["history"], strict=True)] == (
        expected["history"]
    )
    assert (await drainlog(url, "explain", history[0]["node"], "--cluster", cluster)).status == 0
    report = (await drainlog(url, "report", "--from", "1970-01-01T00:00:00Z", "--cluster", cluster, "-o", "json")).json
    assert report["totals"]["forced"] == sum(drain["forced"] for drain in history)
    assert report["totals"]["drains"] == len(history)
    assert (await drainlog(url, "log", "rebuild", "--check", "--cluster", cluster)).status == 0


def test_each_release_has_its_format():
    assert [folder.name for folder in FORMATS][:2] == ["1", "2"]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
async def test_a_database_migrates_and_a_leader_carries_on_from_its_checkpoint(folder, database_url):
    async with connect(database_url) as conn:
        await conn.execute(gzip.decompress((folder / "database.sql.gz").read_bytes()).decode())
    assert (await drainlog(database_url, "migrate")).status == 0

    for cluster, expected in json.loads((folder / "expected.json").read_text())["database"].items():
        await says_what_it_said(database_url, cluster, expected)
        async with connect(database_url) as conn:
            head, state = await read_head(conn, cluster), await load_state(conn, cluster)
            outbox = await Outbox(conn, cluster, head.epoch, ["slack"]).load()
        assert {
            key: {"kind": e.notification.kind, "summary": e.notification.summary, "deliveredTo": sorted(e.deliveries)}
            for key, e in outbox.entries.items()
        } == expected.get("notifications", {})
        async with Writer.open(database_url, cluster, head.uid) as writer:
            assert await writer.try_lead()
            lists = [Listed(kind, frozenset(facts)) for kind, facts in state.facts.items()]
            batch = engine.step(state, [engine.started(Mode.MANAGE), *lists], state.stored.now + 1)
            await writer.append(batch.entries, batch.rows, {})
        replay = await drainlog(database_url, "replay", "--cluster", cluster, "-o", "json")
        assert (replay.status, replay.json["events"]) == (0, expected["events"] + len(batch.entries))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
async def test_an_archive_imports(folder, database_url):
    assert (await drainlog(database_url, "log", "import", folder / "incident.drainlog", "--cluster", "old")).status == 0
    await says_what_it_said(database_url, "old", json.loads((folder / "expected.json").read_text())["archive"])
