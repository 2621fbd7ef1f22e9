"""`serve` with a real control plane and a real Alertmanager, through a crash of the notifier and a failover."""

import asyncio
import os
import signal

from aiohttp import web

from tests.live.harness import annotate, running
from tests.live.objects import pod
from tests.notify.receivers import SECRET
from tests.scenario import DO_NOT_DISRUPT


async def test_a_warning_outlasts_a_failover_and_gives_way_to_the_deletion(cluster, drainlog, alertmanager, hooks):
    async def refuse(request):
        return web.Response(status=500, text=str(request.url))

    async def hang(request):
        await asyncio.sleep(60)

    async def scheduled():
        return (await cluster.get("/api/v1/events?fieldSelector=reason=DeletionScheduled"))["items"]

    async def slack_says(text):
        return any(text in message for message in hooks.texts)

    async def only_forced():
        return await alertmanager.names() == ["PodForced"]

    def notifiers(replica):
        return [line["pid"] for line in replica.logs() if line["event"] == "notifier started"]

    hooks.refusal = refuse
    env = {"DRAINLOG_ALERTMANAGER_URL": alertmanager.url, "DRAINLOG_SLACK_URL": hooks.slack_url}
    await cluster.add_node("a")
    await cluster.apply(pod("db", "a", DO_NOT_DISRUPT, grace=1))
    await running(cluster, 1)
    first = await drainlog.serve(env=env)
    os.kill(notifiers(first)[0], signal.SIGKILL)
    await annotate(cluster, "a", drain="1h")
    second = await drainlog.serve(env=env, until="standing by")

    [warning] = await cluster.wait_for(alertmanager.alerts, 60)
    [event] = await cluster.wait_for(scheduled, 60)
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "db")
    assert f"will be deleted at {warning['labels']['delete_at']}" in event["message"]
    await cluster.wait_for(lambda: first.metric('drainlog_notification_failures_total{receiver="slack"}'), 60)
    assert await first.metric('drainlog_notifications_waiting{receiver="slack"}') == 1
    assert await first.metric('drainlog_notification_failures_total{receiver="notifier"}') == 1
    assert notifiers(second) == []

    await first.stop(signal.SIGKILL)
    hooks.refusal = None
    await cluster.wait_for(lambda: slack_says("Pod default/db will be deleted at"), 90)
    assert await alertmanager.names() == ["PodWillBeForced"]

    # Neither a frozen notifier nor a receiver that never answers holds up the deletion, or the other receiver.
    hooks.refusal = hang
    os.kill(notifier := notifiers(second)[-1], signal.SIGSTOP)
    try:
        await annotate(cluster, "a", drain="1s")
        await drainlog.rows("SELECT FROM pod_disruptions WHERE method = 'forced'")
    finally:
        os.kill(notifier, signal.SIGCONT)
    await cluster.wait_for(only_forced, 60)

    assert await second.stop() == 0
    written = [replica.log_file.read_text() for replica in (first, second)]
    written += [str(await drainlog.sql(f"SELECT t::text FROM {table} t")) for table in ("events", "notifications")]
    assert "it answered 500" in written[0]
    assert [text for text in written if SECRET in text or alertmanager.url in text] == []


async def test_a_notifier_that_is_killed_is_replaced_and_told_what_it_missed(cluster, drainlog, hooks):
    async def warned():
        return any("Pod default/db will be deleted at" in message for message in hooks.texts)

    await cluster.add_node("a")
    await cluster.apply(pod("db", "a", DO_NOT_DISRUPT, grace=1))
    await running(cluster, 1)
    replica = await drainlog.serve(env={"DRAINLOG_SLACK_URL": hooks.slack_url})
    os.kill(next(line["pid"] for line in replica.logs() if line["event"] == "notifier started"), signal.SIGKILL)
    await annotate(cluster, "a", drain="1h")
    await cluster.wait_for(warned, 60)
    assert await replica.metric('drainlog_notification_failures_total{receiver="notifier"}') == 1
    assert await replica.stop() == 0
