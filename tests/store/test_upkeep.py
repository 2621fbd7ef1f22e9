"""`drainlog log prune` and `rebuild`."""

import asyncio

import pytest

from drainlog import engine
from drainlog.errors import BadInput, Unreachable
from drainlog.model.facts import Kind
from drainlog.model.inputs import Listed
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR, MINUTE
from drainlog.state import checkpoint
from drainlog.store import upkeep
from drainlog.store.database import connect, reading
from drainlog.store.log import first_position
from drainlog.store.rebuild import rebuild
from drainlog.store.states import load_state
from drainlog.store.upkeep import prune
from drainlog.store.writer import Writer
from tests.recorded import at, drainlog, execute, leading, stamp, store_as_led, tables
from tests.scenario import DO_NOT_DISRUPT, EXAMPLES, annotate, drain, node, pod, simulate

CUTS = ("30m", "90m", "150m")  # before any drain, during that of web-a, and after batch-a's has begun
STATE = checkpoint.compress([b"{}"])


@pytest.fixture
async def run(database_url):
    run = simulate("incident.yaml")
    await store_as_led(run, database_url, cuts=CUTS)
    return run


async def partitions(url):
    return len(await execute(url, r"SELECT FROM pg_tables WHERE tablename ~ '^events_\d+_\d+$'"))


async def test_pruning_stops_at_the_time_and_at_an_open_drain_and_keeps_history(database_url, run):
    before = await tables(database_url)
    dry = await drainlog(database_url, "log", "prune", "--retention", "1h", "--dry-run", now=at("6h"))
    assert dry.out.startswith("Would drop") and "The open drain of batch-a keeps the rest" in dry.out
    assert "Nothing to prune" in (await drainlog(database_url, "log", "prune", "--retention", "Never")).out
    assert await partitions(database_url) == 4

    first = (await drainlog(database_url, "log", "prune", "--before", stamp("1h"), "-o", "json")).json
    assert (first["partitions"], first["heldBy"]) == (1, None)
    second = await prune(database_url, "default", at("6h"))
    assert (second.partitions, second.held_by, await partitions(database_url)) == (1, "batch-a", 2)
    kept = [entry.position for entry in run.entries if entry.at > at("90m")]
    assert first["events"] + second.events == kept[0] - 1
    assert [row[0] for row in await execute(database_url, "SELECT position FROM drainlog.events ORDER BY 1")] == kept
    assert len(await execute(database_url, "SELECT FROM drainlog.checkpoints")) == 2
    assert await tables(database_url) == before


@pytest.mark.parametrize(("notes", "phase", "before"), [({}, "Drained", "1h"), (DO_NOT_DISRUPT, "Draining", "7d1h")])
async def test_a_drain_that_stays_open_does_not_turn_retention_off(database_url, notes, phase, before):
    async def story():
        return (await drainlog(database_url, "explain", "node/a", "-o", "json")).json

    ticks = [annotate(f"{minute}m", "spare", {"drainlog.dev/hourly-price": str(minute)}) for minute in (20, 40, 60)]
    given_back = annotate("2h", "a", {"drainlog.dev/drain": None})
    parts = [node("a"), node("spare"), pod("p", "a", annotations=notes), drain("1m", "a"), ticks]
    run = simulate(*parts, duration="90m")
    await store_as_led(run, database_url, cuts=("10m", "50m"))
    assert [row["phase"] for row in await execute(database_url, "SELECT phase FROM drainlog.drain_state")] == [phase]
    told = await story()

    pruned = await prune(database_url, "default", at(before))

    assert (pruned.partitions, pruned.held_by, await story()) == (2, None, told)
    async with Writer.open(database_url, "default", "uid") as writer:
        assert await writer.try_lead()
        for batch in simulate(*parts, given_back, duration="3h").simulation.controller.log:
            if batch.entries and batch.entries[0].position > len(run.entries):
                await writer.append(batch.entries, batch.rows, {})
    assert await execute(database_url, "SELECT FROM drainlog.drain_state") == []
    replayed = (await drainlog(database_url, "replay", "-o", "json")).json
    assert (replayed["chainIntact"], replayed["mismatches"], replayed["decisions"] > 0) == (True, 0, True)
    assert (await rebuild(database_url, "default", check=True)).differences == []


async def test_a_pruned_log_replays_and_a_leader_goes_on_from_it(database_url, run):
    await prune(database_url, "default", at("6h"))
    async with Writer.open(database_url, "default", "uid") as writer, reading(database_url) as conn:
        assert await writer.try_lead()
        state = await load_state(conn, "default")
        assert (state.stored, state.facts) == (run.state.stored, run.state.facts)
        relists = [Listed(kind, frozenset(state.facts[kind])) for kind in Kind]
        restart = engine.step(state, [engine.started(Mode.MANAGE, simulated=True), *relists], at("3d"))
        await writer.append(restart.entries, restart.rows, {})
    assert "web-c" in {action.node for _, action in restart.actions}  # which has expired by then
    replayed = await drainlog(database_url, "replay", "-o", "json")
    remaining = sum(entry.at > at("90m") for entry in run.entries) + len(restart.entries)
    assert (replayed.status, replayed.json["events"]) == (0, remaining)
    assert (await rebuild(database_url, "default", check=True)).differences == []


@pytest.mark.parametrize("arguments", [[], ["--retention", "soon"], ["--retention", "1d", "--before", "1d"]])
async def test_prune_needs_one_clear_limit(arguments):
    done = await drainlog(None, "log", "prune", *arguments)
    assert (done.status, "--retention" in done.err) == (2, True)


async def test_nothing_is_pruned_up_to_a_damaged_checkpoint(database_url, run):
    await execute(database_url, "UPDATE drainlog.checkpoints SET state = substring(state FOR 100)")
    with pytest.raises(BadInput, match="is damaged"):
        await prune(database_url, "default", at("6h"))
    assert await partitions(database_url) == 4


async def test_a_partition_whose_checkpoint_was_never_saved_goes_with_the_one_before(database_url, run):
    first = "(SELECT min(position) FROM drainlog.checkpoints)"
    await execute(database_url, f"DELETE FROM drainlog.checkpoints WHERE position = {first}")
    assert (await prune(database_url, "default", at("1h"))).partitions == 0
    assert (await prune(database_url, "default", at("6h"))).partitions == 2
    assert (await drainlog(database_url, "replay")).status == 0


async def turn(writer, batch, now):
    await writer.append(batch(writer, at=now - 500), [], {})
    await writer.save_checkpoint(writer.head.position, now, checkpoint.VERSION, STATE)


async def test_a_retention_of_hours_bounds_the_log(url, conn, lead, batch, stored):
    writer = await lead()
    writer.retention = 2 * HOUR
    assert writer.checkpoint_age == 15 * MINUTE
    for now in range(1000, 6 * HOUR, writer.checkpoint_age):
        await turn(writer, batch, now)
        await prune(url, "prod", now - writer.retention)
        oldest = (await stored())[0].at
        assert min(now - 1000, 105 * MINUTE) <= now - oldest <= 150 * MINUTE


async def test_a_prune_that_waits_for_a_query_does_not_hold_up_the_leader(url, conn, lead, batch, stored, monkeypatch):
    writer = await lead()
    writer.retention = 0
    for now in (1000, 2000):
        await turn(writer, batch, now)
    async with connect(url) as reader, reader.transaction():
        await reader.fetch("SELECT count(*) FROM drainlog.events")
        pruning = asyncio.create_task(prune(url, "prod", 1000))
        async with asyncio.timeout(20):
            while not await conn.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.02)
        for now in (3000, 4000):
            await turn(writer, batch, now)
        assert not pruning.done()
    assert (await pruning).events == 1

    monkeypatch.setattr(upkeep, "LOCK_WAIT", 100)
    async with connect(url) as reader, reader.transaction():
        await reader.fetch("SELECT count(*) FROM drainlog.events")
        with pytest.raises(Unreachable, match="Prune again"):
            await prune(url, "prod", 2000)
        await turn(writer, batch, 5000)
    assert (await prune(url, "prod", 2000)).partitions == 1  # finishes what was cut off
    assert [record.at for record in await stored()] == [2500, 3500, 4500]
    assert await conn.fetchval("SELECT min(position) FROM drainlog.events") == await first_position(conn, "prod")


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.yaml")))
async def test_rebuilt_tables_equal_the_live_ones_wherever_the_log_is_cut(database_url, example, monkeypatch):
    monkeypatch.setattr(upkeep, "LONGEST_HOLD", 0)
    run = simulate(example)
    times = sorted({entry.at - run.start for entry in run.entries})
    await store_as_led(run, database_url, cuts=[f"{time}ms" for time in times[:: len(times) // 5 + 1]])
    assert await rebuild(database_url, "default", check=True) == (len(run.entries), [])
    for (cut,) in await execute(database_url, "SELECT at FROM drainlog.checkpoints ORDER BY position"):
        await prune(database_url, "default", round(cut.timestamp() * 1000))
        assert (await rebuild(database_url, "default", check=True)).differences == []


@pytest.mark.parametrize("pruned", [False, True])
async def test_rebuild_mends_what_the_log_covers_and_nothing_else(database_url, run, pruned):
    await store_as_led(run, database_url, "other")
    if pruned:
        await prune(database_url, "default", at("6h"))
    good = await tables(database_url)
    for statement in (
        "DELETE FROM drainlog.node_activity WHERE node = 'web-c'",
        "UPDATE drainlog.drains SET reason = 'Manual' WHERE node = 'web-a'",
        f"INSERT INTO drainlog.shortfalls VALUES ('default', 'zero-ready', 'x', '{stamp('5h')}', NULL)",
        f"UPDATE drainlog.decisions SET rule = 'edited' WHERE type = 'node.deferred' AND at = '{stamp('1h')}'",
    ):
        await execute(database_url, statement)
    spoiled, other = await tables(database_url), await tables(database_url, "other")

    checked = await drainlog(database_url, "log", "rebuild", "--check", "-o", "json")
    found = {row["table"]: (row["missing"], row["extra"], row["different"]) for row in checked.json["differences"]}
    expected = {"node_activity": (1, 0, 0), "drains": (0, 0, 1), "shortfalls": (0, 1, 0)}
    assert (checked.status, found) == (1, expected | ({} if pruned else {"decisions": (0, 0, 1)}))
    assert await tables(database_url) == spoiled

    assert (await drainlog(database_url, "log", "rebuild")).status == 0
    assert await tables(database_url) == good | ({"decisions": spoiled["decisions"]} if pruned else {})
    assert await tables(database_url, "other") == other


async def test_beside_a_leader_rebuild_only_checks(database_url):
    async with leading(simulate("min-drain-time.yaml"), database_url) as writer:
        with pytest.raises(BadInput, match="Stop it first"):
            await rebuild(database_url, "default")
        assert await rebuild(database_url, "default", check=True) == (writer.head.position, [])


async def test_rebuild_changes_nothing_from_a_broken_log(database_url, run):
    before = await tables(database_url)
    await execute(database_url, "ALTER TABLE drainlog.events DISABLE TRIGGER append_only")
    await execute(database_url, "UPDATE drainlog.events SET node = 'x' WHERE position = 150")
    with pytest.raises(BadInput, match="event 150 does not match its hash"):
        await rebuild(database_url, "default")
    assert await tables(database_url) == before
