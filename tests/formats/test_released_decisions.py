"""Every release opens the logs of those before it, keeps their rows, and tells their story.

`decisions/rules-N.jsonl.xz` holds logs that a release recorded, from its examples, fault seeds and tests of the rules.
`decisions/rows-N.sql.xz` holds the rows that the same release stored for them, in its own schema.
"""

import lzma

import pytest

from drainlog import engine
from drainlog.audit.replay import Release, Replay
from drainlog.audit.timeline import Teller
from drainlog.model.decisions import Decision, DrainStarted
from drainlog.model.log import GENESIS, seal
from drainlog.model.versions import RULES_VERSION
from drainlog.state.cluster import State
from drainlog.store import parts
from drainlog.store.database import connect
from drainlog.store.refold import Chain, fold_batch
from drainlog.store.tables import ROW_CLASSES, write_rows
from drainlog.store.writer import copy_records, send_json_as_bytes
from tests.formats.released import (
    HERE,
    RELEASES,
    batches,
    corpus,
    losses,
    projected_tables,
    restore_dump,
    stored_rows,
    take_over,
)
from tests.formats.stories import tells_its_story
from tests.recorded import drainlog

pytestmark = pytest.mark.parametrize("number", RELEASES, ids=RELEASES.values())

TOLD = (
    "incident.yaml",
    "guard-ends-a-stuck-drain.yaml",
    "surge.yaml",
    "churn_without_the_brakes#1",
    "seed 0",
    "seed 1",
)


def folded(log):
    state, chain = State(), Chain(0, GENESIS)
    rows = [row for batch in log.batches for row in fold_batch(state, chain, batch)]
    chain.end_at(len(log.records), log.hash)
    return state, rows


async def restore_rows(number, url, logs):
    """Makes the release's own database with the rows of these logs, and returns those rows."""
    await restore_dump(number, url)
    async with connect(url) as conn:
        await conn.execute(lzma.decompress((HERE / f"decisions/rows-{number}.sql.xz").read_bytes()).decode())
        for table in await projected_tables(conn):
            await conn.execute(f"DELETE FROM drainlog.{table} WHERE cluster <> ALL($1)", [log.cluster for log in logs])
        return await stored_rows(conn)


async def store_events(url, log):
    async with connect(url) as conn:
        await send_json_as_bytes(conn)
        register = "INSERT INTO drainlog.clusters (cluster, uid, epoch, position, hash, cursors)"
        await conn.execute(f"{register} VALUES ($1, $1, 0, 0, $2, '{{}}')", log.cluster, GENESIS)
        await copy_records(conn, log.cluster, await parts.current_part(conn, log.cluster), log.records)
        advance = "UPDATE drainlog.clusters SET position = $2, hash = $3 WHERE cluster = $1"
        await conn.execute(advance, log.cluster, len(log.records), log.hash)


def test_old_decisions_are_told_and_unchecked_and_those_that_follow_them_are_checked(number):
    checked = 0
    for log in corpus(number):
        replay, teller = Replay(State(), GENESIS), Teller(evidence=True)
        entries = [entry for batch in log.batches for entry in replay.check_batch(batch)]
        replay.check_end(len(log.records), log.hash)
        for entry, line in [(entry, teller.tell(entry)) for entry in entries]:
            if isinstance(entry.event, DrainStarted):
                assert (line.node, entry.event.reason in line.text) == (entry.event.node, True), log.name

        state, _ = folded(log)
        new = [take_over(state)]
        while new[-1].wake and len(new) < 3:
            new.append(engine.step(state, [], new[-1].wake))
        for records in batches(seal([entry for batch in new for entry in batch.entries], log.hash)):
            replay.check_batch(records)

        report, old = replay.report, sum(isinstance(entry.event, Decision) for entry in entries)
        assert (report.breaks, report.listed, [fault for batch in new for fault in batch.faults]) == ([], [], []), (
            log.name
        )
        others = {Release(number, RELEASES[number]): old} if old and number != RULES_VERSION else {}
        assert dict(report.unchecked_by) == others, log.name
        checked += report.decisions
    assert checked > 100


async def test_migration_loses_no_stored_value_and_leaves_the_rows_that_the_logs_give(number, database_url):
    """It folds and writes as `log rebuild` does, which itself would take a minute for so many clusters."""
    then = await restore_rows(number, database_url, corpus(number))
    assert (await drainlog(database_url, "migrate")).status == 0
    async with connect(database_url) as conn:
        migrated = await stored_rows(conn)
        await conn.execute(f"TRUNCATE {', '.join(f'drainlog.{table}' for table in ROW_CLASSES)}")
        for log in corpus(number):
            await write_rows(conn, log.cluster, folded(log)[1])
        rebuilt = await stored_rows(conn)
    assert len(then) > (17_000 if number < 3 else 3000)
    assert losses(then, migrated) == []
    if number == 2:  # a drain that is still open now awaits the pod that tolerates its taint
        [row] = [row for row in migrated.values() if row["cluster"] == "log-210" and "pods_waiting" in row]
        row["pods_waiting"] += 1
    differing = [key for key in migrated.keys() | rebuilt.keys() if migrated.get(key) != rebuilt.get(key)]
    assert [(migrated.get(key), rebuilt.get(key)) for key in differing] == []


async def test_commands_keep_the_rows_and_tell_the_story(number, database_url):
    logs = [log for log in corpus(number) if log.name in TOLD]
    then = await restore_rows(number, database_url, logs)
    assert (await drainlog(database_url, "migrate")).status == 0
    for log in logs:
        await store_events(database_url, log)
        assert (await drainlog(database_url, "log", "rebuild", "--cluster", log.cluster)).status == 0
        await tells_its_story(database_url, log.cluster, then, RELEASES[number])
    async with connect(database_url) as conn:
        assert losses(then, await stored_rows(conn)) == []
