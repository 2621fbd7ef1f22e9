"""Simulated runs as logs in Postgres, and the command run on them."""

import asyncio
import contextlib
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import asyncpg

from drainlog import cli
from drainlog.cli import options, signals
from drainlog.model.units import format_instant, parse_duration
from drainlog.sim.recording import record
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.store.database import connect
from drainlog.store.migrate import migrate
from drainlog.store.tables import ROW_CLASSES, read_rows
from drainlog.store.writer import Writer
from tests.scenario import START, simulate


def at(offset):
    """The instant that long after a scenario's start."""
    return START + parse_duration(offset)


def stamp(offset):
    return format_instant(at(offset))


async def store(run, url, cluster="default"):
    await record(run.simulation.controller.log, url, cluster, run.simulation.world.clock.now)


@contextlib.asynccontextmanager
async def incident_database(postgres, name):
    """The URL of a new database that holds examples/incident.yaml."""
    await postgres.start()
    async with connect(postgres.url()) as conn:
        await conn.execute(f"CREATE DATABASE {name}")
    await store(simulate("incident.yaml"), postgres.url(name))
    yield postgres.url(name)
    await postgres.start()
    async with connect(postgres.url()) as conn:
        await conn.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextlib.asynccontextmanager
async def leading(run, url, cluster="default", cuts=()):
    """Writes the run as a leader does, with the engine's own rows. A partition ends at each of the times `cuts`."""
    await migrate(url)
    state, cuts = State(), [at(cut) for cut in cuts]
    async with Writer.open(url, cluster, "uid") as writer:
        assert await writer.try_lead()
        writer.retention = 0
        for batch in run.simulation.controller.log:
            if cuts and batch.entries and batch.entries[0].at > cuts[0]:
                cuts = [cut for cut in cuts if cut >= batch.entries[0].at]
                stored = checkpoint.compress(checkpoint.encode(state))
                await writer.save_checkpoint(state.stored.position, state.stored.now, checkpoint.VERSION, stored)
            await writer.append(batch.entries, batch.rows, {})
            for entry in batch.entries:
                apply(state, entry)
        yield writer


async def store_as_led(run, url, cluster="default", cuts=()):
    async with leading(run, url, cluster, cuts):
        pass
    async with connect(url) as conn:
        end = run.simulation.world.clock.now / 1000
        await conn.execute("UPDATE drainlog.clusters SET seen_at = to_timestamp($1) WHERE cluster = $2", end, cluster)
        await conn.execute("SELECT pg_advisory_lock($1, id) FROM drainlog.clusters", int.from_bytes(b"drlg"))
        await conn.execute("SELECT pg_advisory_unlock_all()")  # the leader's session has ended by now


async def tables(url, cluster="default"):
    async with connect(url) as conn:
        return {name: await read_rows(conn, cluster, row_class) for name, row_class in ROW_CLASSES.items()}


async def execute(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetch(statement)
    finally:
        await connection.close()


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def drainlog(url, *arguments, stdin=b"", now=None):
    """Runs the command in this process, which saves a second of start-up."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True) for _ in range(2))
    argv = ["drainlog", *map(str, arguments), *(["--database-url", url] if url else [])]

    def main():
        try:
            cli.main()
        except SystemExit as leaving:
            return leaving.code
        return 0

    with (
        mock.patch.multiple(sys, argv=argv, stdout=out, stderr=err, stdin=io.TextIOWrapper(io.BytesIO(stdin))),
        mock.patch.object(options, "now", (lambda: now) if now else options.now),
        mock.patch.object(signals.signal, "getsignal", lambda _: signals.signal.SIG_IGN),  # only a main thread may
        ThreadPoolExecutor(1) as thread,
    ):
        status = await asyncio.get_running_loop().run_in_executor(thread, main)
    return Done(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
