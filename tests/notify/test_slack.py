"""What a Slack-compatible webhook is told, and how often."""

import asyncio
import re

import pytest
from aiohttp import web
from msgspec.structs import replace

from drainlog import engine
from drainlog.audit.timeline import lines
from drainlog.errors import Unreachable
from drainlog.model import names
from drainlog.model.units import DAY, MINUTE
from drainlog.notify import http
from tests import scenario as s
from tests.notify.playback import CONSOLE, notified
from tests.notify.receivers import SECRET

SPARE = s.node("spare", None)


def guarded(*parts, deadline="1h", duration="2h", **options):
    pod = s.pod("db-0", "a", app="db", owner="StatefulSet", annotations=s.DO_NOT_DISRUPT, **options)
    pods = [pod, s.pod("db-1", "spare", app="db", owner="StatefulSet")]
    return s.simulate(s.policy(), s.node("a"), SPARE, pods, s.drain("1m", "a", deadline), *parts, duration=duration)


def headings(text):
    return re.findall(r"^\*(.+?):\*", text, re.MULTILINE)


async def test_each_is_told_once_with_its_explanation_and_then_resolved(database_url, hooks):
    async with notified(guarded(s.apply("100m", s.node("late"))), database_url, slack_url=hooks.slack_url) as log:
        for offset in ("2m", "3m", "20m", "21m", "61m", "62m", "80m", "81m", "101m", "102m"):
            await log.until(offset)
            await log.restart()
        assert await log.stored() == []
    assert list(map(headings, hooks.texts)) == [
        ["Pods that will be forced (1)"],
        ["Stuck drains (1)"],
        ["Pods that were forced (1)", "Resolved: pods that will be forced (1)", "Resolved: stuck drains (1)"],
        ["Resolved: pods that were forced (1)"],
    ]
    assert f"Pod default/db-0 will be deleted at {log.stamp('1h30s')}" in hooks.texts[0]
    assert f"{names.DO_NOT_DISRUPT} will not be honoured" in hooks.texts[0]
    assert re.search(rf"<{CONSOLE}/drains/\d+\?cluster=prod\|Open in the console>", hooks.texts[0])


async def test_a_blocker_that_is_no_pods_fault_reads_as_a_sentence(database_url, hooks):
    backup = s.policy(hooks=[{"name": "backup", "before": "Drain", "timeout": "1h"}])
    run = s.simulate(backup, s.node("a"), SPARE, s.pod("web", "a"), s.drain("1m", "a"), duration="30m")
    async with notified(run, database_url, slack_url=hooks.slack_url) as log:
        await log.until("20m")
    assert "Held: it waits for the hook backup" in hooks.texts[0]
    assert any(line.text.startswith("held: it waits for the hook backup") for line in lines(run.entries))


async def test_a_crash_between_sending_and_marking_sends_it_again(database_url, hooks):
    async with notified(guarded(), database_url, slack_url=hooks.slack_url) as log:
        await log.look("2m")
        await log.deliver()
        await log.deliver(MINUTE)
        await log.restart()
        await log.until("4m")
    assert list(map(headings, hooks.texts)) == [["Pods that will be forced (1)"]] * 2


async def test_a_new_time_is_news_and_so_is_a_cancelled_drain(database_url, hooks):
    run = guarded(s.drain("5m", "a", "30m"), s.drain("10m", "a", None))
    async with notified(run, database_url, slack_url=hooks.slack_url) as log:
        for offset in ("2m", "6m", "11m", "70m"):
            await log.until(offset)
    warning, resolved = "Pods that will be forced (1)", "Resolved: pods that will be forced (1)"
    assert list(map(headings, hooks.texts)) == [[warning], [warning, resolved], [resolved]]
    assert log.stamp("34m30s") in hooks.texts[1]


async def test_a_drain_that_goes_well_says_nothing(database_url, hooks, monkeypatch):
    started = engine.started
    monkeypatch.setattr(
        engine, "started", lambda *given, **named: replace(started(*given, **named), stuck_after=s.minutes(50))
    )
    timed = s.pod("timed", "a", annotations={names.DO_NOT_DISRUPT: "40m"})
    parts = s.policy(), s.node("a"), SPARE, s.pod("web", "a"), timed, s.drain("1m", "a", "1h")
    async with notified(s.simulate(*parts), database_url, slack_url=hooks.slack_url, stuck_after="50m") as log:
        for offset in ("1m", "35m", "59m"):
            await log.until(offset)
    assert hooks.texts == []


async def test_a_warning_that_is_over_before_it_is_sent_is_left_out(database_url, hooks):
    async with notified(guarded(deadline="5m"), database_url, slack_url=hooks.slack_url) as log:
        await log.look("2m")
        await log.until("6m")
    assert list(map(headings, hooks.texts)) == [["Pods that were forced (1)"]]


async def test_a_grace_period_that_is_cut_long_after_the_eviction_is_told(database_url, hooks):
    slow = s.pod("slow", "a", grace=7200, stop_after="2h")
    run = s.simulate(s.policy(), s.node("a"), SPARE, slow, s.drain("1m", "a"), s.drain("40m", "a", "45m"))
    async with notified(run, database_url, slack_url=hooks.slack_url) as log:
        for offset in ("41m", "42m"):
            await log.until(offset)
    assert list(map(headings, hooks.texts)) == [["Pods that were forced (1)", "Stuck drains (1)"]]
    assert f"at {log.stamp('40m')}" in hooks.texts[0]


async def test_a_wave_is_a_few_messages_that_count_everything(database_url, hooks):
    parts = [s.policy(), SPARE]
    for i in range(20):  # a node every 30 s
        pods = [s.pod(f"app{i}-{j}", f"n{i}", app=f"app{i}", annotations=s.DO_NOT_DISRUPT) for j in range(5)]
        parts += [s.node(f"n{i}"), pods, s.drain(f"{30 * i + 1}s", f"n{i}", "4h")]
    async with notified(s.simulate(*parts, duration="15m"), database_url, slack_url=hooks.slack_url) as log:
        for second in range(10, 900, 30):
            await log.until(f"{second}s")
    counts = [int(re.search(r"forced \((\d+)\)", text)[1]) for text in hooks.texts]
    assert (len(counts), sum(counts)) == (6, 100)
    assert "and 4 more like it" in hooks.texts[-1]


async def test_names_from_the_cluster_stay_text(database_url, hooks):
    name = "<!channel> <https://a.example|b> @here *c* & ```\n@all"
    run = guarded(metadata={"ownerReferences": [{"kind": "Odd", "name": name, "uid": "odd", "controller": True}]})
    async with notified(run, database_url, slack_url=hooks.slack_url) as log:
        await log.until("2m")
    [text] = hooks.texts
    assert "`odd/default/&lt;!channel&gt; &lt;https://a.example|b&gt; @here *c* &amp; '''\\n@all`" in text
    assert all(target.startswith(CONSOLE) for target in re.findall("<(.*?)>", text))


async def test_a_refusal_is_retried_and_never_quotes_the_url(database_url, hooks, monkeypatch):
    def answer(status, text="", **headers):
        async def refusal(request):
            return web.Response(status=status, text=text.format(request.url), headers=headers)

        return refusal

    async def hang(request):
        await asyncio.sleep(60)

    async with notified(guarded(), database_url, slack_url=hooks.slack_url) as log:
        await log.look("2m")
        await log.deliver()
        waits = []
        refusals = answer(429, **{"Retry-After": "90"}), answer(404, "no {}"), answer(404, "s3cret_path")
        for hooks.refusal in (*refusals, answer(410, "channel_is_archived"), answer(302, Location="/routed"), hang):
            if hooks.refusal is hang:
                monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.2)
            waits += await log.deliver(MINUTE)
        monkeypatch.undo()
        assert waits == [90_000, 4000, 8000, 16_000, 32_000, 60_000]
        assert [cause for _, cause in log.failures] == [
            "it answered 429 Too Many Requests",
            *["it answered 404 Not Found"] * 2,
            "it answered 410 Gone (channel_is_archived)",
            "it answered 302 Found, and redirects are not followed",
            "no answer in time",
        ]
        assert (log.reports[-1].waiting, SECRET in str(await log.stored())) == (1, False)
        hooks.refusal = None
        await log.deliver(MINUTE)
        assert (len(hooks.texts), log.reports[-1].waiting) == (1, 0)


async def test_it_gives_up_after_three_days_and_says_so(database_url, hooks):
    async with notified(guarded(), database_url, slack_url=hooks.slack_url) as log:
        await log.look("2m")
        await log.look("62m")
        await log.notifier.look(log.now + 2 * DAY)
        assert len(await log.stored()) == 2
        await log.notifier.look(log.now + 4 * DAY)
        assert (await log.stored(), log.failures) == ([], [("", "gave up on 2 notifications after 72h")])


async def test_the_notifier_of_an_earlier_leader_stops(database_url, hooks):
    async with notified(guarded(), database_url, slack_url=hooks.slack_url) as log:
        await log.conn.execute("UPDATE drainlog.clusters SET epoch = epoch + 1")
        with pytest.raises(Unreachable, match="another replica leads"):
            await log.notifier.look(log.now)
