"""`drainlog log export` and `import`."""

import gzip
import re
import subprocess
import sys
import zlib

import msgspec
import pytest

from drainlog.errors import BadInput
from drainlog.state import checkpoint
from drainlog.store import archive, loading
from drainlog.store.archive_file import End, Events, Header, read_frames, writing
from drainlog.store.database import reading
from drainlog.store.log import read_records
from drainlog.store.states import load_state
from drainlog.store.upkeep import prune
from drainlog.store.writer import Writer
from tests.recorded import at, drainlog, execute, incident_database, stamp, store, store_as_led, tables
from tests.scenario import DO_NOT_DISRUPT, drain, node, pod, simulate

TWO_DRAINS = [
    *(node(name) for name in "abc"),
    pod("x", "a", annotations=DO_NOT_DISRUPT, start_after="1m"),
    drain("1m", "a", "5m", terminate=True),
    drain("2h", "c", terminate=True),
    drain("3h", "b", "5m"),
]


@pytest.fixture(scope="module")
async def source(postgres):
    async with incident_database(postgres, "exported") as url:
        yield url


@pytest.fixture
async def file(source, tmp_path):
    """From the middle of the drain of web-a."""
    path = tmp_path / "incident.drainlog"
    assert (await drainlog(source, "log", "export", path, "--from", stamp("1h30m"))).status == 0
    return path


async def records(url, cluster):
    async with reading(url) as conn:
        return [record async for page in read_records(conn, cluster) for record in page]


def rewrite(path, change):
    frames = list(read_frames(path))
    with writing(path) as write:
        for frame in change(frames):
            write(frame)


async def test_a_whole_log_arrives_byte_for_byte_with_the_same_tables(source, tmp_path):
    await drainlog(source, "log", "export", tmp_path / "all")
    done = await drainlog(source, "log", "import", tmp_path / "all", "--cluster", "whole", "-o", "json")
    original = await records(source, "default")
    assert done.json == {"cluster": "whole", "events": len(original), "from": stamp("0s"), "to": stamp("6h")}
    assert await records(source, "whole") == original
    assert await tables(source, "whole") == await tables(source)


async def test_a_span_explains_and_replays_as_at_home(source, file):
    assert (await drainlog(source, "log", "import", file, "--cluster", "span")).status == 0
    assert await records(source, "span") == [r for r in await records(source, "default") if r.at >= at("1h30m")]
    for subject in ("web-a", "web-b", "web-c", "batch-a", "pod/api-7d9f-x", "deploy/api"):
        at_home = await drainlog(source, "explain", subject)
        # Advice needs the cluster as it was before the outage, and this one was over before the span began.
        told, earlier = re.subn(r"  Prevention  deployment/default/report .* from \S+T01:00:00Z.*\n", "", at_home.out)
        assert earlier == (subject == "web-a")
        assert await drainlog(source, "explain", subject, "--cluster", "span") == at_home._replace(out=told)
    assert await drainlog(source, "history", "--cluster", "span") == await drainlog(source, "history")
    replayed = (await drainlog(source, "replay", "--cluster", "span", "-o", "json")).json
    assert replayed == (await drainlog(source, "replay", "--from", stamp("1h30m"), "-o", "json")).json
    assert (replayed["mismatches"], replayed["chainIntact"]) == (0, True)
    assert (await drainlog(source, "log", "rebuild", "--check", "--cluster", "span")).status == 0
    with pytest.raises(BadInput, match="belongs to the cluster"):
        async with Writer.open(source, "span", "simulated"):
            pass


async def test_a_span_holds_nothing_of_what_came_after_nor_outages_before(source, tmp_path):
    for name, start, end in (("during", "1h10m", "1h50m"), ("later", "3h10s", "4h")):
        await drainlog(source, "log", "export", tmp_path / name, "--from", stamp(start), "--to", stamp(end))
        await drainlog(source, "log", "import", tmp_path / name, "--cluster", name)
    during = await tables(source, "during")
    assert [(row.node, row.phase, row.ended_at) for row in during["drains"]] == [("web-a", "Draining", None)]
    assert [row.until for row in during["blockers"] + during["deferrals"]] == [None, None]
    assert [row.pod for row in during["pod_disruptions"]] == ["report-7d9f-x"]
    assert "has been draining for 50m" in (await drainlog(source, "explain", "web-a", "--cluster", "during")).out
    later = await tables(source, "later")
    assert "batch-a" in {row.node for row in later["drains"]} and later["shortfalls"] == []


async def test_nor_a_drain_to_which_it_can_add_nothing(database_url, tmp_path):
    await store(simulate(TWO_DRAINS, duration="4h"), database_url)
    await drainlog(database_url, "log", "export", tmp_path / "span", "--from", stamp("2h30m"))
    await drainlog(database_url, "log", "import", tmp_path / "span", "--cluster", "span")
    assert {row.node for row in (await tables(database_url, "span"))["drains"]} == {"b", "c"}


async def test_a_pruned_log_takes_all_its_history_along(database_url, tmp_path):
    await store_as_led(simulate("incident.yaml", duration="110m"), database_url, cuts=["50m"])
    await store_as_led(simulate(TWO_DRAINS, duration="4h"), database_url, "ended", ["150m"])
    for cluster in ("default", "ended"):
        assert (await prune(database_url, cluster, at("1d"))).partitions == 1
        await drainlog(database_url, "log", "export", tmp_path / "f", "--cluster", cluster)
        await drainlog(database_url, "log", "import", tmp_path / "f", "--cluster", f"{cluster}-copy")
        assert await tables(database_url, f"{cluster}-copy") == await tables(database_url, cluster)


async def test_a_laptop_needs_no_database_of_its_own(file, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "drainlog", *arguments, "--data-dir", tmp_path / "data"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout

    run("log", "import", file)
    assert run("sql", "SELECT pod FROM pod_disruptions WHERE method = 'forced'", "-o", "csv") == "pod\napi-7d9f-x\n"


async def test_recordings_have_checkpoints_to_seek_from(database_url, monkeypatch):
    monkeypatch.setattr(checkpoint, "FEWEST_EVENTS_BETWEEN", 50)
    run = simulate("incident.yaml")
    await store(run, database_url)
    saved = [row[0] for row in await execute(database_url, "SELECT position FROM drainlog.checkpoints ORDER BY 1")]
    assert len(saved) >= 3
    await execute(database_url, "ALTER TABLE drainlog.events DISABLE TRIGGER append_only")
    await execute(database_url, f"DELETE FROM drainlog.events WHERE position <= {saved[-1]}")
    async with reading(database_url) as conn:
        assert (await load_state(conn, "default")).stored == run.state.stored


async def test_an_occupied_name_is_refused(source, file):
    before = await tables(source)
    done = await drainlog(source, "log", "import", file)
    assert (done.status, await tables(source)) == (2, before)
    assert "already has a log" in done.err


async def test_an_import_that_fails_at_the_end_leaves_nothing(database_url, file, monkeypatch):
    monkeypatch.setattr(loading, "EVENTS_PER_COPY", 10)
    rewrite(file, lambda frames: [*frames[:-1], End(frames[-1].position, bytes(32))])
    with pytest.raises(BadInput, match="does not lead to event"):
        await archive.import_log(database_url, "default", file)
    assert not any((await tables(database_url)).values())
    assert await execute(database_url, "SELECT FROM drainlog.clusters UNION ALL SELECT FROM pg_inherits") == []


def alter_event(frames):
    batch = next(frame for frame in frames if isinstance(frame, Events)).batches[3]
    batch[0] = batch[0]._replace(payload=b"{}")
    return frames


def drop_batch(frames):
    del next(frame for frame in frames if isinstance(frame, Events)).batches[3]
    return frames


def with_state(state, **fields):
    def change(frames):
        return [msgspec.structs.replace(frames[0], start=frames[0].start._replace(state=state, **fields)), *frames[1:]]

    return change


def raw(content):
    return lambda path: path.write_bytes(content(path.read_bytes()))


def framed(change):
    return lambda path: rewrite(path, change)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (raw(lambda data: data[: len(data) // 2]), "is truncated"),
        (raw(lambda data: data[:-2]), "is truncated"),
        (raw(lambda data: data[:-8] + bytes(8)), "is damaged"),
        (raw(lambda data: data + data), "something follows its end"),
        (raw(lambda _: b""), "not a drainlog archive"),
        (raw(lambda _: b"apiVersion: v1\n"), "not a drainlog archive"),
        (raw(lambda _: gzip.compress(b"-- a dump\n")), "not a drainlog archive"),
        (raw(lambda _: gzip.compress(b"drainlog archive 2\n")), "has format 2, and this release reads 1. Upgrade"),
        (raw(lambda _: gzip.compress(b"drainlog archive 1\n\xff\xff\xff\xff")), "claims a part"),
        (raw(lambda _: gzip.compress(b"drainlog archive 1\n\x10" + bytes(48 * 2**20), 6)), "expands to over 200 times"),
        (framed(lambda frames: with_state(zlib.compress(bytes(48 * 2**20)))(frames)), "expands to over 200 times"),
        (framed(with_state(b"junk")), "checkpoint at event"),
        (framed(with_state(b"", version=99)), "Upgrade drainlog"),
        (framed(alter_event), "does not match its hash"),
        (framed(drop_batch), "is missing"),
        (framed(lambda frames: frames[:-1]), "is truncated"),
        (framed(lambda frames: frames[1:]), "no usable header"),
        (framed(lambda frames: [frames[0], Header("a", "b", 0, None), *frames[1:]]), "out of order"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
async def test_a_bad_file_is_refused_before_any_database_is_made(file, tmp_path, spoil, message):
    spoil(file)
    done = await drainlog(None, "log", "import", file, "--data-dir", tmp_path / "data")
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "data").exists()


async def test_a_failed_export_leaves_the_older_file_and_no_other(source, file):
    def interrupt(done, total):
        raise RuntimeError("interrupted")

    before = file.read_bytes()
    with pytest.raises(RuntimeError):
        async with reading(source) as conn:
            await archive.export_log(conn, "default", file, on_progress=interrupt)
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


async def test_export_refuses_what_it_cannot_do(source, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for arguments, message in (
        ([tmp_path / "notes"], "is not a drainlog archive. Give another name"),
        ([tmp_path / "no/such"], "cannot write"),
        ([tmp_path / "f", "--from", stamp("5h")], f"The log runs from {stamp('0s')} to"),
        ([tmp_path / "f", "--cluster", "none"], "no cluster named"),
    ):
        done = await drainlog(source, "log", "export", *arguments)
        assert (done.status, message in done.err) == (2, True), done.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


async def test_an_import_under_way_does_not_hold_up_another_clusters_leader(url, lead, batch, file, monkeypatch):
    writer, write_rows, partitions = await lead(), loading.write_rows, []
    writer.retention = 0

    async def meanwhile(*arguments):
        await writer.append(batch(writer), [], {})
        await writer.save_checkpoint(writer.head.position, 2000, 1, b"")
        partitions[:] = await execute(url, "SELECT FROM drainlog.log_parts")
        await write_rows(*arguments)

    monkeypatch.setattr(loading, "write_rows", meanwhile)
    await archive.import_log(url, "imported", file)
    assert len(partitions) == writer.head.position + 1 > 2
