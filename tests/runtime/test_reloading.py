"""How long a replica waits before it loads the log again."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from drainlog.model.inputs import ClockSkew
from drainlog.model.log import Entry
from drainlog.runtime import service
from drainlog.runtime.clock import Clock
from drainlog.runtime.health import Health
from drainlog.store.migrate import migrate
from tests.recorded import execute

REFUSE = """
CREATE FUNCTION drainlog.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NEW.payload->>'skew' <> '0' THEN RAISE 'refused' USING ERRCODE = NEW.payload->>'skew'; END IF;
    RETURN NEW;
END $$
"""
TRIGGER = "CREATE TRIGGER refuse BEFORE INSERT ON drainlog.events FOR EACH ROW EXECUTE FUNCTION drainlog.refuse()"
OK, DISK_FULL, IO_ERROR = 0, 53100, 58030


@pytest.mark.parametrize(
    ("terms", "pauses"),
    [
        ([[DISK_FULL]] * 7, [0.5, 1, 2, 4, 8, 16, 16]),
        ([[OK, DISK_FULL]] * 3, [0.5, 1, 2]),  # a small batch still fits in a page that has room
        ([[IO_ERROR]] * 3 + [[OK, IO_ERROR], [DISK_FULL]], [0.5, 1, 2, 0.5, 0.5]),
    ],
)
async def test_it_backs_off_while_leading_gets_nowhere(database_url, monkeypatch, terms, pauses):
    await migrate(database_url)
    await execute(database_url, REFUSE)
    await execute(database_url, TRIGGER)
    api = SimpleNamespace(cluster_uid=AsyncMock(return_value="uid"))
    shared, paused = SimpleNamespace(api=api, health=Health(Clock()), stop=asyncio.Event()), []

    async def term(shared, writer, url):
        while not await writer.try_lead():
            await asyncio.sleep(0.01)
        for code in terms[len(paused)]:
            position = writer.head.position + 1
            await writer.append([Entry(position, position, 0, ClockSkew(code))], [], {})

    async def pause(shared, seconds):
        paused.append(seconds)
        if len(paused) == len(terms):
            shared.stop.set()

    monkeypatch.setattr(service, "_term", term)
    monkeypatch.setattr(service, "_pause", pause)
    await service._terms(shared, database_url, "prod")
    assert paused == pauses
