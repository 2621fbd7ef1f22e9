import asyncio
from itertools import pairwise

import asyncpg
import pytest

from drainlog.errors import BadInput
from drainlog.model.facts import Kind
from drainlog.model.log import GENESIS, seal, unseal
from drainlog.model.policy import Mode
from drainlog.model.rows import DecisionRow, WatchGapRow
from drainlog.model.units import DAY
from drainlog.store import log, parts
from drainlog.store.database import connect
from drainlog.store.log import first_position, latest_checkpoint, position_at, read_head
from drainlog.store.tables import read_rows
from drainlog.store.writer import LeadershipLost, Writer

GAP = WatchGapRow(1, "pod", "restart", 5)


async def part_starts(conn):
    return [row[0] for row in await conn.fetch("SELECT part FROM drainlog.log_parts ORDER BY 1")]


async def test_odd_text_comes_back_byte_for_byte(lead, batch, stored, conn):
    writer = await lead()
    entries = []
    for at, text in enumerate(["\0 \\u0000 \\", "é 🙂 \u2028\uffff", "'; --\t\r\n\\.\n\"", "x" * 2**20], 1766655554001):
        entries += batch(writer, at=at, message=text, node=text[1:9] if at % 2 else "")
        await writer.append(entries[-1:], [], {Kind.POD: str(at)})
    assert await stored() == seal(entries, GENESIS)
    assert [unseal(record) for record in await stored()] == entries
    assert await conn.fetchval("SELECT count(*) FROM drainlog.events WHERE node IS NULL AND subject IS NULL") == 2
    assert (await read_head(conn, "prod"))[:4] == (1, 4, (await stored())[-1].hash, {Kind.POD: "1766655554004"})


async def test_a_batch_that_fails_leaves_nothing_and_kills_the_writer(lead, batch, stored, conn):
    writer = await lead()
    with pytest.raises(LeadershipLost, match="rule"):
        await writer.append(batch(writer, 3), [GAP, DecisionRow(1, 1, None, None, "t", None, {})], {Kind.POD: "7"})
    assert await stored() == []
    assert await read_rows(conn, "prod", WatchGapRow) == []
    assert (await read_head(conn, "prod"))[1:4] == (0, GENESIS, {})
    with pytest.raises(LeadershipLost):
        await writer.heartbeat({}, Mode.MANAGE)


async def test_a_gap_in_positions_is_refused(lead, batch, stored):
    writer = await lead()
    with pytest.raises(LeadershipLost, match="event 2 was given where 1 is due"):
        await writer.append(batch(writer, 2)[1:], [], {})
    assert await stored() == []


@pytest.mark.parametrize("change", ["epoch = epoch + 1", "position = 0", "hash = 'other'"])
async def test_a_head_that_has_moved_fences_every_write(lead, batch, stored, conn, change):
    writers = [await lead(name) for name in "abc"]
    for writer in writers:
        await writer.append(batch(writer), [], {})
    await conn.execute(f"UPDATE drainlog.clusters SET {change}")
    a, b, c = writers
    for call in (a.append(batch(a), [GAP], {}), b.heartbeat({}, Mode.MANAGE), c.save_checkpoint(1, 1, 1, b"s")):
        with pytest.raises(LeadershipLost, match="another leader"):
            await call
    assert len(await stored("a")) == 1
    assert await latest_checkpoint(conn, "c") is None


async def test_the_next_leader_continues_from_the_head(url, lead, batch, conn):
    async with Writer.open(url, "prod", "uid-prod") as first, Writer.open(url, "prod", "uid-prod") as standby:
        assert await first.try_lead()
        assert not await standby.try_lead()
        await first.append(batch(first, 2), [], {Kind.POD: "1", Kind.PV: "2"})
        await first.heartbeat({Kind.POD: "3"}, Mode.GUARD)
    second = await lead()
    assert second.head[:4] == (2, 2, first.head.hash, {Kind.POD: "3"})
    assert (await read_head(conn, "prod")).mode is Mode.GUARD


async def test_two_clusters_share_a_database(url, lead, batch, stored, conn):
    prod, test = await asyncio.gather(lead("prod"), lead("arn:aws:eks/test"))
    await prod.append(batch(prod, 2), [GAP], {})
    await test.append(batch(test, 1), [], {})
    assert [len(await stored(writer.cluster)) for writer in (prod, test)] == [2, 1]
    assert await read_rows(conn, test.cluster, WatchGapRow) == []
    with pytest.raises(BadInput, match="one of: arn:aws:eks/test, prod"):
        await read_head(conn, "staging")
    with pytest.raises(BadInput, match="UID is uid-prod"):
        async with Writer.open(url, "prod", "another"):
            pass


@pytest.mark.parametrize("name", ["", "a b", "a\0", "a\n", "a'", "x" * 254])
async def test_a_bad_cluster_name_is_refused_before_connecting(name):
    with pytest.raises(BadInput, match="not a cluster name"):
        async with Writer.open("", name, "uid"):
            pass


async def test_events_cannot_be_changed_at_any_level(lead, batch, stored, conn):
    writer = await lead()
    await writer.append(batch(writer), [], {})
    tables = await conn.fetch("SELECT relid::text FROM pg_partition_tree('drainlog.events')")
    assert len(tables) == 3
    for (table,) in tables:
        for statement in ("UPDATE {} SET type = 'x'", "DELETE FROM {}", "TRUNCATE {}"):
            with pytest.raises(asyncpg.RestrictViolationError, match="append-only"):
                await conn.execute(statement.format(table))
    assert len(await stored()) == 1


async def test_reads_cross_pages_and_partitions(lead, batch, stored, conn, monkeypatch):
    monkeypatch.setattr(log, "PAGE_EVENTS", 2)
    monkeypatch.setattr(parts, "MAX_PART_EVENTS", 5)
    writer = await lead()
    for at in (10, 20, 30, 40):
        await writer.append(batch(writer, 3, at=at), [], {})
        await writer.save_checkpoint(writer.head.position, at, 1, b"%d" % at)
    assert await part_starts(conn) == [1, 7, 13]
    for after in range(14):
        for upto in (None, 0, 5, 6, 7, 12):
            expected = list(range(after + 1, 13 if upto is None else upto + 1))
            assert [record.position for record in await stored(after=after, upto=upto)] == expected
    assert [await position_at(conn, "prod", at) for at in (9, 10, 29, 30, 99)] == [0, 3, 6, 9, 12]
    assert await latest_checkpoint(conn, "prod", 8) == (6, 20, 1, (await stored())[5].hash, b"20")


async def test_a_row_that_was_slipped_into_a_later_partition_is_read_too(lead, batch, stored, conn, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_EVENTS", 2)
    writer = await lead()
    await writer.append(batch(writer, 3), [], {})
    await writer.save_checkpoint(3, 1000, 1, b"")
    copy = "(json_populate_record(e, '{\"part\": 4}')).*"
    await conn.execute(f"INSERT INTO drainlog.events SELECT {copy} FROM drainlog.events e WHERE position = 2")
    for upto in (None, 4):
        assert [record.position for record in await stored(upto=upto)] == [1, 2, 3, 2]


async def test_reading_ahead_gives_every_page_and_frees_the_connection_if_left_early(lead, batch, conn, monkeypatch):
    monkeypatch.setattr(log, "PAGE_EVENTS", 2)
    writer = await lead()
    await writer.append(batch(writer, 5), [], {})
    async with conn.transaction():
        async with log.reading_ahead(log.read_records(conn, "prod")) as pages:
            assert len(await anext(pages)) == 2
        async with log.reading_ahead(log.read_records(conn, "prod")) as pages:
            assert [[record.position for record in page] async for page in pages] == [[1, 2], [3, 4], [5]]


async def test_a_quiet_log_moves_on_daily_and_its_old_part_can_be_dropped(url, lead, batch, stored, conn):
    writer = await lead()
    await writer.append(batch(writer, at=0), [], {})
    await writer.save_checkpoint(1, DAY - 1, 1, b"early")
    assert await part_starts(conn) == [1]
    async with connect(url) as analyst, analyst.transaction():
        await analyst.fetch("SELECT * FROM drainlog.events")  # its locks last as long as the transaction
        await writer.save_checkpoint(1, DAY, 1, b"due")
        await writer.save_checkpoint(1, 3 * DAY, 1, b"nothing new")
        await lead("newcomer")
    await writer.append(batch(writer, at=3 * DAY), [], {})
    assert await part_starts(conn) == [1, 1, 2]

    assert await first_position(conn, "prod") == 1
    old = await conn.fetchval("DELETE FROM drainlog.log_parts WHERE cluster = 'prod' AND part = 1 RETURNING relation")
    await conn.execute(f"DROP TABLE drainlog.{old}")
    assert await first_position(conn, "prod") == 2
    assert [record.position for record in await stored()] == [2]


async def test_a_checkpoint_is_saved_where_it_was_marked_though_the_log_has_moved_on(lead, batch, stored, conn):
    writer = await lead()
    await writer.append(batch(writer, at=0), [], {})
    await writer.mark_checkpoint(DAY)
    await writer.append(batch(writer, 2, at=DAY), [], {})
    await writer.save_checkpoint(1, DAY, 1, b"s")
    assert await latest_checkpoint(conn, "prod") == (1, DAY, 1, (await stored())[0].hash, b"s")
    assert await part_starts(conn) == [1, 2]


async def test_a_lock_in_the_way_only_postpones_a_partition(lead, batch, conn):
    writer = await lead()
    await writer.append(batch(writer, at=0), [], {})
    async with conn.transaction():
        await conn.execute("LOCK drainlog.events IN SHARE UPDATE EXCLUSIVE MODE")
        await writer.save_checkpoint(1, DAY, 1, b"s")
        await writer.append(batch(writer, at=DAY), [], {})
    await writer.save_checkpoint(2, DAY, 1, b"s")
    assert await part_starts(conn) == [1, 3]


async def test_no_moment_of_a_long_log_is_far_from_a_checkpoint(lead, batch, conn, monkeypatch):
    monkeypatch.setattr(parts, "SEEK_EVENTS", 10)
    writer = await lead()
    for position in range(3, 121, 3):
        await writer.append(batch(writer, 3), [], {})
        await writer.save_checkpoint(position, 1000, 1, b"s")
    kept = [row[0] for row in await conn.fetch("SELECT position FROM drainlog.checkpoints ORDER BY position")]
    assert max(after - before for before, after in pairwise([0, *kept])) <= 12
    assert len(kept) <= 20


async def test_checkpoints_thin_out_but_keep_those_that_start_a_partition(lead, batch, conn, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_EVENTS", 25)
    writer = await lead()
    for position in range(1, 61):
        await writer.append(batch(writer), [], {})
        await writer.save_checkpoint(position, 1000, 1, b"s")
    kept = {row[0] for row in await conn.fetch("SELECT position FROM drainlog.checkpoints")}
    assert {25, 50, 60} <= kept
    assert kept & {58, 59}
    assert len(kept) <= 8
