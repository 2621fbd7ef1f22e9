import json
from contextlib import AsyncExitStack

from drainlog.sandbox.client import wait_for
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer
from drainlog.web import stream
from drainlog.web.app import console_app
from tests.web.conftest import serving
from tests.web.incident import incident


async def receive(reply, number):
    events = []
    while len(events) < number:
        fields = dict(
            line.split(": ", 1) for line in (await reply.content.readuntil(b"\n\n")).decode().split("\n")[:-2]
        )
        if "data" in fields:
            events.append(json.loads(fields["data"]))
            assert int(fields["id"]) == events[-1]["position"]
    return events


async def test_it_follows_the_log_and_resumes_without_loss(database_url):
    first, second, third, *_ = [batch for batch in incident().simulation.controller.log if batch.entries]
    await migrate(database_url)
    async with (
        Writer.open(database_url, "default", "uid") as writer,
        serving(console_app(database_url, "default", "127.0.0.1", None)) as site,
    ):
        assert await writer.try_lead()
        await writer.append(first.entries, first.rows, {})
        async with site.http.get(site.url + stream.PATH) as reply:
            await writer.append(second.entries, second.rows, {})
            events = await receive(reply, len(second.entries))
        await writer.append(third.entries, third.rows, {})
        async with site.http.get(
            site.url + stream.PATH, headers={"Last-Event-ID": str(events[-1]["position"])}
        ) as reply:
            events += await receive(reply, len(third.entries))
        assert events == await site.items(f"events?after={len(first.entries)}")


async def test_a_filter_and_a_bad_id(site):
    async with site.http.get(f"{site.url}{stream.PATH}?after=0&type=pod.delete") as reply:
        assert [event["payload"]["graceSeconds"] for event in await receive(reply, 2)] == [90, 30]
    reply = await site.get(stream.PATH, **{"Last-Event-ID": "-1"})
    assert (reply.status, reply.body["parameter"]) == (400, "Last-Event-ID")


async def test_clients_are_bounded_and_one_that_leaves_frees_its_place(site):
    async with AsyncExitStack() as stack:

        async def join():
            reply = await stack.enter_async_context(site.http.get(site.url + stream.PATH))
            return reply if reply.status == 200 else None

        replies = [await join() for _ in range(stream.MAX_CLIENTS)]
        assert all(replies)
        assert ((await site.get(stream.PATH)).status, (await site.get("/")).status) == (503, 200)
        replies[0].close()
        await wait_for(join, 30, "a free place")
