import asyncio
import signal
import sys
import time

import pytest

from drainlog.model.policy import Mode
from drainlog.model.units import SECOND
from drainlog.sandbox.client import wait_for
from drainlog.store import election
from drainlog.store import writer as writing
from drainlog.store.writer import LEASE, LeadershipLost, Writer

LEADER = """
import asyncio, sys, time
from drainlog.model.policy import Mode
from drainlog.store.writer import Writer

async def main():
    async with Writer.open(sys.argv[1], "prod", "uid-prod") as writer:
        assert await writer.try_lead()
        print("leading", flush=True)
        time.sleep(3)
        started = time.time()
        await writer.heartbeat({}, Mode.MANAGE)
        print(started, flush=True)
        sys.stdin.readline()
        await writer.heartbeat({}, Mode.MANAGE)

asyncio.run(main())
"""


async def test_relief_is_offered_only_while_a_standby_of_that_cluster_is_able(url, lead):
    leader, other = await lead(), await lead("other")
    async with Writer.open(url, "prod", "uid-prod") as standby:
        for able in (False, True, True, False, True):
            assert not await standby.try_lead(able=able)
            assert (await leader.relief_offered(), await other.relief_offered()) == (able, False)
        assert not await standby.relief_offered()


async def test_a_standby_in_a_lower_mode_is_no_relief_since_it_would_cancel_drains(url):
    async with Writer.open(url, "prod", "uid") as leader, Writer.open(url, "prod", "uid") as standby:
        assert await leader.try_lead(Mode.GUARD, able=True)
        for mode, relieves in ((Mode.OBSERVE, False), (Mode.GUARD, True), (Mode.MANAGE, True)):
            await standby.try_lead(mode, able=True)
            assert await leader.relief_offered() == relieves


async def test_a_standby_that_has_fallen_silent_is_no_relief(url, lead, monkeypatch):
    leader = await lead()
    monkeypatch.setattr(writing, "_SESSION", writing._SESSION.replace(str(election.SILENCE_LIMIT), str(SECOND)))
    async with Writer.open(url, "prod", "uid-prod") as standby:
        await standby.try_lead(able=True)
        assert await leader.relief_offered()

        async def withdrawn():
            return not await leader.relief_offered()

        await wait_for(withdrawn, 5)


@pytest.mark.parametrize(("mode", "able"), [(Mode.MANAGE, False), (Mode.OBSERVE, True)])
async def test_a_lesser_standby_lets_a_better_one_go_first_but_not_for_ever(url, conn, monkeypatch, mode, able):
    async with Writer.open(url, "prod", "uid") as lesser, Writer.open(url, "prod", "uid") as better:
        async with Writer.open(url, "prod", "uid") as leader:
            assert await leader.try_lead()
            assert not await better.try_lead(Mode.MANAGE, able=True)
        await conn.execute("SELECT pg_sleep(0.2)")  # for the leader's session to end
        monkeypatch.setattr(election, "DEFERENCE", 60 * SECOND)
        assert not any([await lesser.try_lead(mode, able=able) for _ in range(3)])
        monkeypatch.setattr(election, "DEFERENCE", 0)
        await wait_for(lambda: lesser.try_lead(mode, able=able), 5)


async def test_a_busy_leader_is_kept_and_a_frozen_one_replaced_after_its_lease(url, lead):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    leader = await asyncio.create_subprocess_exec(sys.executable, "-c", LEADER, url, **pipes)
    try:
        assert await leader.stdout.readline() == b"leading\n"
        standby = asyncio.create_task(lead())
        last_call = float(await leader.stdout.readline())
        leader.send_signal(signal.SIGSTOP)
        assert (await standby).head.epoch == 2
        assert time.time() - last_call > LEASE / SECOND
        leader.send_signal(signal.SIGCONT)
        _, errors = await leader.communicate(b"\n")
        assert b"LeadershipLost" in errors
    finally:
        if leader.returncode is None:
            leader.kill()
            await leader.wait()


@pytest.mark.parametrize(("last_heard", "committed"), [(b"BEGIN", 0), (b"FROM STDIN", 0), (b"COMMIT", 1)])
async def test_a_leader_cut_off_inside_a_batch_gives_up_and_is_replaced(
    url, lead, batch, stored, relay, monkeypatch, last_heard, committed
):
    leader = await lead(url=relay.url)
    relay.silent_after = last_heard
    with monkeypatch.context() as patch, pytest.raises(LeadershipLost, match="no answer in time"):
        patch.setattr(writing, "CALL_TIMEOUT", SECOND)
        await leader.append(batch(leader), [], {})
    assert relay.silent

    monkeypatch.setattr(election, "SILENCE_LIMIT", SECOND)
    async with Writer.open(url, "prod", "uid-prod") as standby, asyncio.timeout(30):
        while not await standby.try_lead():
            await asyncio.sleep(0.05)
    assert (standby.head.epoch, standby.head.position) == (2, committed)
    assert len(await stored()) == committed


async def test_a_database_crash_ends_the_writer_and_keeps_the_log(url, postgres, lead, batch):
    writer = await lead()
    await writer.append(batch(writer), [], {})
    await postgres.crash()
    with pytest.raises(LeadershipLost):
        await writer.heartbeat({}, Mode.MANAGE)
    await postgres.start()
    assert (await lead()).head[:3] == (2, 1, writer.head.hash)
