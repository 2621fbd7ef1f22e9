"""What a real Alertmanager is told, in virtual time."""

import re
import time
from pathlib import Path

import pytest
import yaml

from drainlog.model import names
from drainlog.model.units import MINUTE, SECOND, format_instant
from drainlog.sandbox.client import wait_for
from tests import scenario as s
from tests.notify.playback import CONSOLE, lately, notified
from tests.notify.receivers import Alertmanager
from tests.rules.test_rollouts import CANARY, pool

BLOCKED = [s.node("a"), s.node("spare", None), s.pod("api-1", "a", app="api", owner="StatefulSet")]
BLOCKED += [s.pdb("api", minAvailable=1)]


async def routed(hooks, *expected):
    async def arrived():
        return set(expected) <= set(hooks.routed)

    await wait_for(arrived, 60, str(expected))


async def test_a_team_hears_before_and_after_its_pod_is_forced(database_url, alertmanager, hooks):
    run = lately(
        s.policy(), BLOCKED, s.pod("easy", "a"), s.pod("easy-2", "spare", app="easy"), s.drain("1m", "a", "20m")
    )
    labels = {"severity": "warning", "cluster": "prod", "namespace": "default", "workload": "statefulset/default/api"}
    labels |= {"node": "a", "policy": "web"}
    async with notified(run, database_url, alertmanager_url=alertmanager.url) as log:
        await log.until("1m10s")
        [warning] = await alertmanager.alerts()
        [delete] = run.times("delete")
        assert log.start + delete == log.at("20m30s")
        assert warning["labels"] == labels | {
            "alertname": "DrainlogPodWillBeForced",
            "pod": "api-1",
            "delete_at": log.stamp("20m30s"),
        }
        assert "PDB default/api needs 1 healthy pod" in warning["annotations"]["description"]
        assert "Remedy: relax PDB default/api" in warning["annotations"]["description"]
        [drain] = await log.conn.fetch("SELECT id FROM drainlog.drains")
        assert warning["generatorURL"] == f"{CONSOLE}/drains/{drain['id']}?cluster=prod"
        await routed(hooks, ("team", "DrainlogPodWillBeForced", "firing"))

        await alertmanager.stop()  # it forgets every alert
        await alertmanager.start()
        await log.until("17m")
        assert await alertmanager.names() == ["DrainStuck", "PodWillBeForced"]
        [stuck] = await alertmanager.alerts("DrainlogDrainStuck")
        assert stuck["labels"] == labels | {"alertname": "DrainlogDrainStuck"}
        await routed(hooks, ("team", "DrainlogDrainStuck", "firing"))

        await log.commit("22m")
        await log.restart()
        await log.until("22m")
        assert await alertmanager.names() == ["Outage", "PodForced"]
        [outage], [forced] = await alertmanager.alerts("DrainlogOutage"), await alertmanager.alerts("DrainlogPodForced")
        assert outage["labels"] == labels | {"alertname": "DrainlogOutage"}
        assert forced["labels"] == labels | {"alertname": "DrainlogPodForced", "pod": "api-1"}
        assert "with 30s of grace, overriding pdb" in forced["annotations"]["description"]
        await routed(hooks, ("team", "DrainlogPodForced", "firing"), ("team", "DrainlogDrainStuck", "resolved"))

        await log.until("38m")
        assert await alertmanager.names() == []
        await routed(hooks, ("team", "DrainlogPodForced", "resolved"))
        assert log.failures == []


async def test_a_rollout_stops_is_paused_twice_and_ends(database_url, alertmanager):
    steps = [
        s.apply("15m", s.policy(paused=True, **CANARY)),
        s.apply("16m", s.policy(paused=True, minNodes=1, **CANARY)),
        s.apply("18m", s.policy(**CANARY)),
        s.apply("18m10s", s.policy(paused=True, **CANARY)),
        s.apply("25m", s.policy()),
        s.apply("25m", s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: "web=1"}})),
    ]
    run = lately(s.policy(**CANARY), pool("ab", start_after="Never"), steps)
    async with notified(run, database_url, alertmanager_url=alertmanager.url) as log:
        await log.until("14m")
        [stopped] = await alertmanager.alerts("DrainlogRolloutStopped")
        assert "its canary failed" in stopped["annotations"]["description"]
        assert stopped["annotations"]["console"] == f"{CONSOLE}/rollouts?policy=web&cluster=prod"
        for offset in ("15m30s", "17m", "19m", "21m"):  # the end of the first pause must not resolve the second
            await log.until(offset)
            assert await alertmanager.names() == ["Outage", "Paused"]
        assert [row["kind"] for row in await log.stored()].count("DrainlogPaused") == 2
        await log.until("26m")
        assert await alertmanager.names() == ["Outage", "RolloutEnded"]
        await log.until("42m")
        assert (await alertmanager.names(), log.failures) == (["Outage"], [])


async def test_what_came_and_went_during_an_outage_is_told_after_it(database_url, alertmanager, hooks):
    pods = [s.pod(f"p{i}", f"n{i % 5}", annotations=s.DO_NOT_DISRUPT) for i in range(120)]
    nodes = [[s.node(f"n{i}"), s.drain("1m", f"n{i}", "3m")] for i in range(5)]
    pause = [s.apply("10m", s.policy(paused=True)), s.apply("11m", s.policy())]
    run = lately(s.policy(), *nodes, s.node("spare", None, status={"allocatable": {"pods": 500}}), pods, pause)
    await alertmanager.stop()
    variables = {"alertmanager_url": f"{alertmanager.url}/api/v2/alerts", "slack_url": hooks.slack_url}
    async with notified(run, database_url, **variables) as log:
        await log.until("2m")
        assert set(log.failures) == {("alertmanager", "Connection refused")}
        assert "Pods that will be forced (120)" in hooks.texts[0]  # the other receiver is not held up

        await log.commit("30m")  # no notifier ran meanwhile
        await log.restart()
        await alertmanager.start()
        await log.until("30m")
        assert await alertmanager.names() == ["Paused", *["PodForced"] * 120]
        [paused] = await alertmanager.alerts("DrainlogPaused")
        assert paused["annotations"]["summary"] == f"Policy web is paused (over since {log.stamp('11m')})"


@pytest.mark.parametrize(("lead", "restarts"), [(SECOND, False), (20 * SECOND, True), (10 * MINUTE, False)])
async def test_an_alert_ends_though_drainlogs_clock_leads(database_url, alertmanager, lead, restarts):
    start = (int(time.time()) + 2) * SECOND + lead - 3 * MINUTE
    pause = [s.apply("1m", s.policy(paused=True)), s.apply("2m", s.policy())]
    run = s.simulate(s.policy(), s.node("a"), pause, start=format_instant(start), duration="3m")
    async with notified(run, database_url, alertmanager_url=alertmanager.url) as log:
        await log.until("90s")
        assert await alertmanager.names() == ["Paused"]
        if restarts:
            await log.restart()
        await log.until("3m")
        assert (await alertmanager.names(), log.failures) == ([], [])


@pytest.fixture
async def as_in_the_manual(hooks, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/notifications.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml\n(global:.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "slack-url").write_text(hooks.slack_url)
    config["global"]["slack_api_url_file"] = str(tmp_path / "slack-url")
    config["route"]["routes"][0]["group_wait"] = "0s"
    server = Alertmanager(tmp_path, hooks, config)
    try:
        await server.start()
        yield server
    finally:
        await server.stop()


async def test_the_manuals_route_reaches_the_team_and_any_name_stays_text(database_url, as_in_the_manual, hooks):
    async def both_told():
        return len(hooks.attachments) == 2

    alertmanager = as_in_the_manual
    owner = {"kind": "Odd", "name": 'a"b\\\n\0{{ . }}é<!channel>' + "x" * 5000, "uid": "odd", "controller": True}
    metadata = {"namespace": "payments", "ownerReferences": [owner]}
    pod = s.pod("p", "a", annotations={names.SAFE_TO_EVICT: "false"}, metadata=metadata)
    run = lately(s.policy(), s.node("a"), pod, s.drain("1m", "a", "1h"))
    async with notified(run, database_url, alertmanager_url=alertmanager.url) as log:
        await log.until("20m")
        assert await alertmanager.names() == ["DrainStuck", "PodWillBeForced"]
        workloads = {alert["labels"]["workload"][:33] for alert in await alertmanager.alerts()}
        assert workloads == {'odd/payments/a"b\\\\n\\x00{{ . }}é<!'}
        await wait_for(both_told, 60, "two messages")
    for channel, text in hooks.attachments:
        assert (channel, text.count("<"), text.startswith(f"<{CONSOLE}/drains/")) == ("#payments", 1, True)
        assert "Remedy: " in text
