"""`rollout status`, and what the other reports say of pauses, windows and maintenance."""

import asyncio
import io
import re
from functools import partial

import pytest
from rich.console import Console

from drainlog.audit import timeline
from drainlog.cli import rollout
from drainlog.model import names
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.rows import DeferralRow
from drainlog.store.database import connect
from drainlog.web.app import console_app
from tests import scenario as s
from tests.recorded import at, drainlog, execute, stamp, store, store_as_led, tables
from tests.web.conftest import serving

NEW = {"desiredNode": {"matchLabels": {"image": "v2"}}, "rollout": {"replace": "OneForOne"}}
MARKUP = "<b>[bold]z"


def pool(stuck=None, **spec):
    nodes = [
        s.node(f"n{i}", cpu=4, labels={"image": "v1", names.ZONE: zone, names.INSTANCE_TYPE: "m"})
        for i, zone in enumerate(("a", "a", MARKUP))
    ]
    pods = [s.pod(f"p{i}", f"n{i}", annotations=s.DO_NOT_DISRUPT if i == stuck else None) for i in range(3)]
    return [s.policy(terminationGracePeriod="9h", **NEW, **spec), *nodes, *pods]


def pause(when, what="*"):
    return s.apply(when, s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.PAUSED: what}}))


@pytest.fixture
def logged(database_url):
    async def log(*parts, duration="1h", **options):
        await store(s.simulate(*parts, duration=duration, **options), database_url)
        return lambda *arguments: drainlog(database_url, *arguments)

    return log


async def test_a_finished_rollout_exits_with_0(logged):
    run = await logged(pool())
    done = await run("rollout", "status", "web", "--wait")
    assert (done.status, done.err) == (0, "")
    assert "web: Done, 3 of 3 nodes done" in done.out


async def test_one_under_way_says_what_holds_it_and_exits_with_4(logged, database_url):
    run = await logged(pool(stuck=1))
    done = await run("rollout", "status", "-o", "json")
    [web] = done.json["rollouts"]
    assert (done.status, web["stage"], web["done"], web["draining"], web["waiting"]) == (4, "Rolling", 1, 1, 1)
    assert (web["held"]["node"], web["held"]["heldBy"]) == ("n1", "do-not-disrupt")
    assert (web["expectedEnd"], web["expectedEndUnknown"]) == (None, "while n1 is held")
    states = {node["node"]: (node["zone"], node["state"]) for node in web["nodes"] if node["state"] != "not-due"}
    assert states == {"n0": ("a", "done"), "n1": ("a", "draining"), "n2": (MARKUP, "waiting")}
    text = (await run("rollout", "status")).out
    assert MARKUP in text
    assert "not known while n1 is held" in text
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        assert await site.api("rollouts") == done.json
        assert (await site.get("/api/v1/rollouts?policy=wob")).body["nearest"] == ["web"]
        [link] = re.findall(r'href="(/rollouts\?[^"]*policy=web[^"]*)"', (await site.get("/")).body)
        page = (await site.get(link.replace("&amp;", "&"))).body
    assert re.findall("<h3>(.*)</h3>", page) == ["&lt;b&gt;[bold]z", "a"]


async def test_nodes_that_are_due_outside_manage_do_not_pass_for_done(logged):
    done = await (await logged(pool(), mode="Observe"))("rollout", "status", "web")
    assert done.status == 1
    assert "run with --mode manage" in done.out


async def test_nor_do_those_that_wait_for_another_reason_as_well(logged):
    asked = [s.drain("1m", f"n{i}") for i in range(3)]
    assert (await (await logged(pool(), asked, mode="Observe"))("rollout", "status", "web")).status == 1


@pytest.mark.parametrize(("lifetime", "status"), [("10s", 4), ("3m", 4), ("9h", 0)])
async def test_a_node_that_someone_else_is_draining_counts_only_if_it_is_due(logged, lifetime, status):
    taken = s.patch(
        "1m", "Node", "a", spec={"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}
    )
    parts = s.policy(expireAfter=lifetime), s.node("a"), s.pod("web", "a"), taken
    done = await (await logged(*parts, mode="Observe", duration="5m"))("rollout", "status", "web")
    assert (done.status, "1 draining" in done.out) == (status, status == 4)


async def test_a_second_policy_that_overlaps_in_mid_roll_stops_it(logged):
    twin = s.apply("10s", s.policy("twin", nodeSelector={"matchLabels": {"pool": "web"}}))
    run = await logged(pool(), twin)
    done = await run("rollout", "status", "web")
    assert (done.status, done.out.count("web: Stopped, 0 of 3 nodes done, 3 exempt")) == (1, 1)
    assert "narrow one of the policies' selectors" in done.out
    assert ": n0 and 2 more nodes: it is selected by twin and web" in (await run("status")).out


async def test_with_no_provider_it_says_who_has_to_do_what(logged, no_provider):
    run = await logged(s.policy(expireAfter="1m"), s.node("a"), s.node("b"), duration="5m")
    text = " ".join((await run("rollout", "status", "web")).out.split())
    assert "web: Waiting" in text and "a person has to replace the machine" in text
    assert "kubectl delete node a" in text


async def test_an_unknown_policy_and_one_with_no_node_are_named(logged):
    run = await logged(s.policy(), s.policy("idle"), s.node("a"))
    unknown, empty, fine = [await run("rollout", "status", name) for name in ("wob", "idle", "web")]
    assert (unknown.status, empty.status, fine.status) == (2, 2, 0)
    assert "no policy named 'wob'" in unknown.err
    assert "idle: the policy governs no node" in empty.err


@pytest.fixture
async def led(database_url, monkeypatch):
    """A rollout that is under way, with a leader that was heard from just now."""
    monkeypatch.setattr(rollout, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(rollout, "SETTLE_SECONDS", 0)
    await store_as_led(s.simulate(pool(stuck=1), duration="1h"), database_url)
    await execute(database_url, "UPDATE drainlog.clusters SET mode = 'Manage'")
    return lambda *more, now="1h": drainlog(database_url, "rollout", "status", "web", *more, now=at(now))


async def test_waiting_tells_each_change_once_and_gives_up_at_the_timeout(led):
    done = await led("--wait", "--timeout", "1s", "-o", "json")
    assert (done.status, done.json["outcome"]) == (4, "unfinished")
    assert done.err.count("web: Rolling, 1 of 3 nodes done") == 1
    assert "not finished after 1s" in done.err


@pytest.mark.parametrize(("stage", "status"), [("Done", 0), ("Stopped", 1)])
async def test_waiting_on_a_terminal_shows_a_bar_until_the_end(led, database_url, monkeypatch, stage, status):
    screen = io.StringIO()
    monkeypatch.setattr(rollout, "console", Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"}))
    waiting = asyncio.create_task(led("--wait", "--timeout", "60s"))
    while "33%" not in screen.getvalue() and not waiting.done():
        await asyncio.sleep(0.02)
    await execute(database_url, f"UPDATE drainlog.rollouts SET stage = '{stage}'")
    assert (await waiting).status == status
    assert "━" in screen.getvalue()


async def test_waiting_for_all_policies_fails_if_one_is_deleted_meanwhile(led, database_url, monkeypatch):
    shown = asyncio.Event()
    notify = partial(asyncio.get_running_loop().call_soon_threadsafe, shown.set)
    monkeypatch.setattr(rollout, "only_news", lambda _: lambda lines: notify())
    waiting = asyncio.create_task(drainlog(database_url, "rollout", "status", "--wait", now=at("1h")))
    await shown.wait()
    await execute(database_url, "UPDATE drainlog.policy_history SET until = since")
    done = await waiting
    assert (done.status, "the policy has been deleted" in done.out) == (1, True)


async def test_done_is_not_believed_while_no_leader_runs(led, database_url):
    await execute(database_url, "UPDATE drainlog.rollouts SET stage = 'Done'")
    assert (await led(now="2h")).status == 3


async def test_a_span_carries_its_rollouts_and_a_pruned_log_rebuilds_them(database_url, tmp_path):
    other = s.policy("db", expireAfter="7d"), s.node("old", "db", age="8d")
    await store_as_led(s.simulate(pool(stuck=1), *other, pause("50m", "db"), duration="1h"), database_url, cuts=["30m"])
    rows = (await tables(database_url))["rollouts"]
    assert sorted(row.stage for row in rows) == ["Done", "Rolling"]
    async with connect(database_url) as conn:
        assert await conn.fetchval("SELECT count(*) FROM drainlog.log_parts") == 2
    await drainlog(database_url, "log", "export", tmp_path / "span", "--from", stamp("40m"))
    await drainlog(database_url, "log", "import", tmp_path / "span", "--cluster", "copy")
    assert (await tables(database_url, "copy"))["rollouts"] == [row for row in rows if row.ended_at is None]
    assert (await drainlog(database_url, "log", "rebuild", "--check", "--cluster", "copy")).status == 0


@pytest.mark.parametrize(("policies", "what", "shown"), [([s.policy()], "web", "web"), ([], "*", "everything")])
async def test_a_pause_shows_with_no_node_due(logged, database_url, policies, what, shown):
    run = await logged(policies, s.node("a"), pause("1m", what))
    assert f"Paused: {shown}." in (await run("status")).out
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        assert f"Paused: {shown}." in (await site.get("/")).body


async def test_a_paused_drain_has_a_stopped_clock_and_not_a_missing_deadline(logged):
    text = (await (await logged(pool(stuck=0), pause("30m")))("explain", "node/n0")).out
    assert f"none while its policy is paused: the time to any deadline stands still from {stamp('30m')}" in text
    assert re.search("To end it +run `drainlog resume web`, with no name if", text)


@pytest.mark.parametrize(
    "closed",
    [
        {"budgets": [{"nodes": "1"}, {"nodes": "0", "schedule": "@daily", "duration": "5h"}]},
        {"windows": [{"schedule": "0 6 * * *", "duration": "1h", "timeZone": "Europe/Oslo"}]},
    ],
)
async def test_each_report_says_when_drains_may_next_start(logged, closed):
    run = await logged(pool(**closed))
    for command in (["status"], ["plan"], ["explain", "node/n0"], ["rollout", "status"]):
        text = (await run(*command)).out
        assert f"until {stamp('5h')}" in text, command
        assert "nodes that are out" not in text


@pytest.mark.parametrize("kind", ["budget", "window", "clock-stopped"])
def test_a_recorded_opening_is_told_only_until_it_has_passed(kind):
    figures = {"limit": 0, "until": stamp("5h")}
    row = DeferralRow(
        reason="Expired",
        position=1,
        node="a",
        kind=kind,
        name="0 in @daily",
        figures=figures,
        since=0,
        namespace=None,
        pod=None,
    )
    assert stamp("5h") in describe(blocker_of(row, at("4h"))).sentence
    assert not re.search(r"\?|None|2026", " ".join(describe(blocker_of(row, at("5h")))[:2]))


async def test_a_node_that_is_back_from_maintenance_is_not_called_gone(logged):
    steps = [s.annotate(when, "a", {names.MAINTENANCE: value}) for when, value in (("1m", "true"), ("30m", None))]
    parts = s.policy(), s.node("a"), s.node("b"), s.pod("web", "a"), *steps
    run = await logged(*parts)
    after, during = (await run("explain", "node/a")).out, (await run("explain", "node/a", "--at", stamp("20m"))).out
    assert "a is not being drained" in after
    assert "is done: the node went back into service" in after
    assert f"annotated {names.MAINTENANCE}=true" in during
    assert f"kubectl annotate node a {names.MAINTENANCE}-" in during
    assert "Done (returned)" in (await run("history")).out
    assert "Done: the node is back in service" in told(*parts)


def told(*parts):
    log = s.simulate(*parts, duration="2h").simulation.controller.log
    return [line.text for line in timeline.lines(entry for batch in log for entry in batch.entries)]


def test_the_timeline_tells_of_a_pause_and_the_stages():
    lines = told(pool(stuck=0), pause("30m"), pause("1h", ""))
    assert {"paused: *", "resumed", "the time to the deadline runs again"} <= set(lines)
    assert re.findall(r"the rollout is (\w+)", "\n".join(lines))[-3:] == ["Rolling", "Paused", "Rolling"]
