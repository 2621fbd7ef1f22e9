"""Outages are told before they happen if they cannot be avoided, and when they happen whatever the cause."""

import pytest

from drainlog.model.units import parse_duration
from drainlog.runtime.metrics import _stalls, _workloads
from tests import scenario as s
from tests.notify.playback import notified, second_blow
from tests.notify.test_slack import SPARE, headings

SOLE = s.pod("db-0", "a", app="db", owner="StatefulSet", start_after="3m")
AHEAD, DOWN = "Outages that cannot be avoided (1)", "Workloads with no Ready pod (1)"


@pytest.fixture
def told(database_url, hooks):
    async def told(run, *offsets):
        """What Slack was sent at each of these times."""
        texts = []
        async with notified(run, database_url, slack_url=hooks.slack_url) as log:
            for offset in offsets:
                sent = len(hooks.texts)
                await log.until(offset)
                texts.append("\n".join(hooks.texts[sent:]))
        return texts

    return told


async def test_an_outage_is_told_while_its_pod_waits_for_room_then_as_it_happens_and_ends(told):
    run = s.simulate(s.policy(), s.node("a"), SOLE, s.drain("1m", "a"), s.apply("5m", SPARE), duration="1h")
    ahead, down, over, later = await told(run, "2m", "6m", "10m", "30m")
    assert run.times("evict") == [s.minutes(5)]
    assert (headings(ahead), headings(down)) == ([AHEAD], [DOWN])
    assert "statefulset/default/db will have no Ready pod while db-0 leaves node a" in ahead
    assert "(evicted, by drainlog). The drain's reason is Manual. Its successor db-0 is on node spare." in down
    assert (headings(over), headings(later)) == ([f"Resolved: {DOWN.lower()}"], [f"Resolved: {AHEAD.lower()}"])


async def test_an_outage_that_came_and_went_between_two_looks_is_told(told):
    run = s.simulate(s.policy(), s.node("a"), SPARE, SOLE, s.drain("1m", "a"), duration="1h")
    _, text = await told(run, "30s", "8m")
    assert headings(text) == [DOWN, AHEAD]
    assert "over since" in text


async def test_a_pod_that_is_surged_troubles_nobody(told):
    run = s.simulate(
        s.policy(), s.node("a"), SPARE, s.pod("web", "a", owner="Deployment", start_after="1m"), s.drain("1m", "a")
    )
    assert await told(run, "90s", "10m") == ["", ""]


@pytest.mark.parametrize(
    ("step", "silent", "when", "why"),
    [
        (s.evict("1m", "db-0"), "30s", "2m", "(evicted, by unknown)"),
        (s.stop_kubelet("1m", "a"), "30s", "2m", "Its node a is not Ready."),
        (s.delete("1m", "Pod", "db-0"), "15m", "17m", "No drain, eviction or lost node explains it."),
    ],
)
async def test_an_outage_is_told_whatever_caused_it(told, step, silent, when, why):
    sole = s.pod("db-0", "a", app="db", owner="StatefulSet", start_after="Never")
    before, text = await told(s.simulate(s.node("a"), SPARE, sole, step, mode="Observe"), silent, when)
    assert (before, headings(text)) == ("", [DOWN])
    assert why in text


async def test_a_deadline_that_strikes_no_second_blow_is_told_at_once(told):
    run = s.simulate(second_blow(), duration="40m")
    *_, text = await told(run, "10m", "20m", "21m")
    assert "it is not forced while default/db-0, also of statefulset/default/db, is missing" in text
    assert "will be deleted" not in text


async def test_a_rollout_that_missing_pods_have_stopped_names_them(told):
    pods = [s.pod(f"db-{n}", on, app="db", owner="StatefulSet", start_after="Never") for n, on in enumerate("ab")]
    run = s.simulate(s.policy(expireAfter="1m"), s.node("a"), s.node("b"), SPARE, pods, duration="30m")
    [text] = await told(run, "20m")
    assert headings(text) == ["Rollouts that have stopped (1)"]
    assert "default/db-0" in text and "drainlog resume web" in text

    samples = [
        sample for family in _workloads(run.state, run.start + parse_duration("21m")) for sample in family.samples
    ]
    assert [(sample.name, sample.labels, sample.value) for sample in samples] == [
        ("drainlog_missing_pods", {"policy": "DisruptionPolicy/web"}, 1),
        ("drainlog_oldest_missing_pod_seconds", {}, 1200),
        ("drainlog_workloads_down", {}, 0),
    ]


async def test_an_outage_is_told_although_no_successor_is_ever_made(told):
    web = s.deployment("web", annotations=s.EVICT)
    steps = s.apply("10s", SPARE), s.apply("30s", s.quota(0)), s.drain("1m", "a")
    first, later = await told(s.simulate(s.policy(), s.node("a"), web, *steps), "2m", "50m")
    assert (headings(first), headings(later)) == ([DOWN], ["Nodes that make no progress (1)"])


async def test_nodes_whose_drains_never_start_are_told_of_once_and_counted(told):
    run = s.simulate(s.policy(expireAfter="1m", minNodes=3), [s.node(name) for name in "abc"], duration="30m")
    before, text = await told(run, "15m", "17m")
    assert (before, headings(text)) == ("", ["Nodes that make no progress (1)"])
    assert "Node a and 2 more have made no progress" in text and "minNodes is 3" in text
    counted = {(each.labels["policy"], each.labels["cause"]): each.value for each in _stalls(run.state).samples}
    assert counted == {("DisruptionPolicy/web", ""): 0, ("DisruptionPolicy/web", "min-nodes"): 3}


async def test_a_node_that_waits_for_the_budget_is_told_of_with_the_node_that_uses_it_now(told):
    rules, first = s.policy(expireAfter="1h", budgets=[{"nodes": 1}]), s.node("a", age="3h")
    run = s.simulate(rules, first, s.node("b", age="2h"), s.node("c"), s.drain("1s", "c"), duration="30m")
    [text] = await told(run, "20m")
    assert "Node b has made no progress" in text and "with 1 out (c)" in text
