"""Replay of a log in Postgres: what it confirms, and what it catches."""

import asyncio
import json
import subprocess
import sys

import asyncpg
import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.audit.replay import RELEASED_RULES, replay_log
from drainlog.model.actions import Delete, Evict
from drainlog.model.decisions import Decision
from drainlog.model.inputs import ClockSkew
from drainlog.model.units import format_instant
from drainlog.model.versions import RULES_VERSION
from drainlog.rules.pods import evictions, filters, force
from drainlog.sim.recording import CLUSTER_UID, record
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.store.database import reading
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer
from tests.formats.released import take_over
from tests.recorded import drainlog, leading, stamp, store, store_as_led
from tests.scenario import DO_NOT_DISRUPT, START, minutes, node, pod, policy, simulate, stop_controller


def incident():
    """Node `a` drains from 10m, and its pod is forced out at 14m30s. Node `b` drains at 30m, with an eviction."""
    nodes = [node("a", age="20m"), node("b"), node("spare", pool=None)]
    pods = [pod("job", "a", owner=None, annotations=DO_NOT_DISRUPT), pod("web", "b")]
    return simulate(policy(expireAfter="30m", terminationGracePeriod="5m"), nodes, pods, stop_controller("12m", "1m"))


@pytest.fixture
async def run(database_url):
    run = incident()
    await record(run.simulation.controller.log, database_url, "default")
    return run


def decisions(run, keep=lambda entry: True):
    return sum(isinstance(entry.event, Decision) and keep(entry) for entry in run.entries)


def position_of(run, kind):
    return next(entry.position for entry in run.entries if isinstance(entry.event, kind))


async def command(url, *arguments, prelude=""):
    program = [sys.executable, "-c", f"{prelude}\nfrom drainlog.cli import main; main()"]
    argv = [*program, "replay", "--database-url", url, "-o", "json", *arguments]
    done = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, timeout=120)
    return done.returncode, json.loads(done.stdout), done.stderr


async def replay(url, **options):
    async with reading(url) as conn:
        return await replay_log(conn, "default", **options)


async def tamper(url, statement):
    """Only the table's owner can."""
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(f"ALTER TABLE drainlog.events DISABLE TRIGGER append_only; {statement}")
    finally:
        await connection.close()


async def test_untouched_log_is_confirmed(database_url, run):
    counts = {"events": len(run.entries), "decisions": decisions(run), "mismatches": 0, "unchecked": 0}
    assert await command(database_url) == (0, counts | {"uncheckedBy": [], "chainIntact": True}, "")


@pytest.mark.parametrize(
    ("statement", "finding"),
    [
        (
            "UPDATE drainlog.events SET payload = replace(payload::text, ':30', ':99')::json WHERE position = {n}",
            "event {n} (pod.delete) does not match its hash",
        ),
        ("UPDATE drainlog.events SET payload = '[]' WHERE position = {n}", "event {n} (pod.delete) does not match"),
        ("UPDATE drainlog.events SET node = 'b' WHERE position = {n}", "event {n} (pod.delete) does not match"),
        ("DELETE FROM drainlog.events WHERE position = {n}", "events {n} to {n} are missing"),
        ("DELETE FROM drainlog.events WHERE position >= {n}", "are missing from the end"),
    ],
    ids=["edited", "garbled", "relabelled", "deleted", "cut"],
)
async def test_tampering_breaks_the_chain(database_url, run, statement, finding):
    position = position_of(run, Delete)
    await tamper(database_url, statement.format(n=position))
    status, report, errors = await command(database_url)
    assert (status, report["chainIntact"]) == (1, False)
    assert finding.format(n=position) in errors


@pytest.mark.parametrize(
    ("module", "name", "altered", "found"),
    [
        (force, "forced_deletes", lambda *_: [], ("missing", "pod.delete", "a")),
        (filters, "PROTECTIONS", (), ("different", "blocker.raised", "a")),
        (force, "_grace", lambda *_: 31, ("different", "pod.delete", "a")),
        (evictions, "tier", lambda pod: 2, ("different", "pod.evict", "b")),
    ],
)
async def test_altered_rule_is_caught_on_its_own_node_only(
    database_url, run, monkeypatch, module, name, altered, found
):
    monkeypatch.setattr(module, name, altered)
    report = await replay(database_url)
    listed = [(m.kind, (d := m.recorded or m.replayed).TYPE, d.node) for m in report.listed]
    assert listed.count(found) == 1
    assert {on for *_, on in listed} == {found[2]}
    assert report.chain_intact
    assert (await replay(database_url, node="spare")).mismatches == 0


async def test_mismatch_is_a_finding(database_url, run):
    altered = "from drainlog.rules.pods import force; force._grace = lambda *_: 31"
    status, report, errors = await command(database_url, prelude=altered)
    assert (status, report["mismatches"], report["chainIntact"]) == (1, 1, True)
    assert f"Mismatch at event {position_of(run, Delete)}" in errors


def led_by(monkeypatch, *releases):
    """Has one leader after the other claim these versions of the rules and of drainlog."""
    releases, started = iter(releases), engine.started

    def release(*arguments, **options):
        rules, version = next(releases)
        return replace(started(*arguments, **options), rules=rules, version=version)

    monkeypatch.setattr(engine, "started", release)


@pytest.mark.parametrize(
    ("rules", "advice"),
    [(RULES_VERSION - 1, "run drainlog 7.1.2 on a backup"), (RULES_VERSION + 1, "upgrade to drainlog 7.1.2.")],
    ids=["older", "later"],
)
async def test_decisions_under_other_rules_are_unchecked_and_name_their_release(
    database_url, monkeypatch, rules, advice
):
    led_by(monkeypatch, (rules, "7.1.2"), (RULES_VERSION, "7.5.0"))
    run = incident()
    await store(run, database_url)
    old = decisions(run, lambda entry: entry.at < START + minutes(12))
    status, report, _ = await command(database_url)
    assert (status, report["mismatches"], report["unchecked"], report["decisions"]) == (0, 0, old, decisions(run) - old)
    assert report["uncheckedBy"] == [{"release": "7.1.2", "rules": rules, "decisions": old}]
    assert 0 < old < decisions(run)
    assert advice in " ".join((await drainlog(database_url, "replay")).out.split())


async def test_each_release_of_a_log_is_named(database_url, monkeypatch):
    led_by(monkeypatch, (RULES_VERSION - 1, "7.1.2"), (RULES_VERSION - 1, "7.1.3"))
    run = incident()
    await store(run, database_url)
    report = await replay(database_url)
    assert [release.version for release in report.unchecked_by] == ["7.1.2", "7.1.3"]
    assert (report.decisions, report.unchecked) == (0, decisions(run))
    await tamper(database_url, f"UPDATE drainlog.events SET node = 'b' WHERE position = {position_of(run, Delete)}")
    assert (await drainlog(database_url, "replay")).status == 1


@pytest.mark.parametrize(("rules", "release"), [(1, "0.1.0"), (RULES_VERSION + 1, None)])
async def test_from_a_checkpoint_the_release_is_known_by_its_rules(database_url, monkeypatch, rules, release):
    led_by(monkeypatch, (rules, "unseen"), (rules, "unseen"))
    await store_as_led(incident(), database_url, cuts=["20m"])
    done = await drainlog(database_url, "replay", "--from", stamp("25m"), "-o", "json")
    assert (done.status, [(by["release"], by["rules"]) for by in done.json["uncheckedBy"]]) == (0, [(release, rules)])


async def test_after_an_upgrade_replay_goes_on_from_the_checkpoint_that_the_leader_did(database_url, monkeypatch):
    """An old release may have folded its events into another state than the new one would."""
    with monkeypatch.context() as patch:
        led_by(patch, (RULES_VERSION - 1, "7.1.2"))
        run = simulate(policy(expireAfter="30m"), node("a"), node("b", age="1m"), duration="10m")
    state = run.state

    async def save(writer):
        stored = checkpoint.compress(checkpoint.encode(state))
        await writer.save_checkpoint(state.stored.position, state.stored.now, checkpoint.VERSION, stored)

    async def commit_and_save(writer, batch):
        await writer.append(batch.entries, batch.rows, {})
        await save(writer)

    async with leading(run, database_url) as writer:
        writer.retention = None
        await save(writer)
        await commit_and_save(writer, engine.step(state, [ClockSkew(1)], state.stored.now))
        state.nodes["b"].left_alone_until = START + minutes(600)
        await save(writer)

        monkeypatch.setitem(checkpoint.UPCASTS, checkpoint.VERSION, lambda stored: stored)
        monkeypatch.setattr(checkpoint, "VERSION", checkpoint.VERSION + 1)
        await commit_and_save(writer, take_over(state))
        for skew in range(2, 40):  # until the old checkpoints are due to be thinned out
            await commit_and_save(writer, engine.step(state, [ClockSkew(skew)], START + minutes(30)))
    assert state.nodes["a"].drain and not state.nodes["b"].drain
    report = await replay(database_url)
    assert (report.listed, report.breaks, report.decisions > 0) == ([], [], True)


def test_every_older_version_of_the_rules_has_its_release():
    assert set(range(1, RULES_VERSION)) <= RELEASED_RULES.keys()


async def test_span_and_node_narrow_what_is_judged(database_url, run):
    since, until = START + minutes(14.5), START + minutes(30)
    status, report, _ = await command(database_url, "--from", format_instant(since), "--to", format_instant(until))
    assert (status, report["decisions"]) == (0, decisions(run, lambda entry: since <= entry.at <= until))
    status, report, _ = await command(database_url, "--node", "b")
    assert (status, report["decisions"]) == (0, decisions(run, lambda entry: entry.event.node_name() == "b"))


async def test_seeking_starts_at_a_checkpoint_and_a_full_replay_does_not(database_url):
    run, state, middle = incident(), State(), START + minutes(14.5)
    await migrate(database_url)
    async with Writer.open(database_url, "default", CLUSTER_UID) as writer:
        assert await writer.try_lead()
        for batch in run.simulation.controller.log:
            await writer.append(batch.entries, batch.rows, {})
            for entry in batch.entries:
                apply(state, entry)
            if any(isinstance(action, Delete) for _, action in batch.actions):
                stored = checkpoint.compress(checkpoint.encode(state))
                await writer.save_checkpoint(state.stored.position, middle, checkpoint.VERSION, stored)
    await tamper(database_url, "DELETE FROM drainlog.events WHERE position = 3")
    told = []
    report = await replay(database_url, since=middle + 1, on_batch=told.extend)
    assert (report.mismatches, report.breaks) == (0, [])
    assert told == [entry for entry in run.entries if entry.at > middle]
    assert told[0].position < position_of(run, Evict)
    assert not (await replay(database_url)).chain_intact


async def test_a_span_with_nothing_in_it_is_not_said_to_match(database_url, run):
    after = await drainlog(database_url, "replay", "--from", stamp("2h"))
    assert (after.status, after.out) == (0, "No event was recorded in that span, so nothing was checked.\n")
    quiet = await drainlog(database_url, "replay", "--node", "spare")
    assert (quiet.status, "0 decisions: nothing to compare." in quiet.out) == (0, True)


async def test_the_story_of_a_node_has_only_the_plans_that_name_it(database_url):
    await store(simulate("incident.yaml"), database_url)
    assert "plan: remove tools-a" in (await drainlog(database_url, "replay", "--node", "tools-a")).out
    assert "tools-a" not in (await drainlog(database_url, "replay", "--node", "web-a")).out
