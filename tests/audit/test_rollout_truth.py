"""What holds a rollout, how many nodes it has, and when it ends. Each is as of now, and not of when it began."""

from itertools import pairwise

import pytest

from drainlog import engine
from drainlog.model import names
from drainlog.model.decisions import CanaryJudged, DrainEnded, DrainStarted, RolloutChanged
from drainlog.model.units import format_duration, parse_instant, to_instant
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.web.app import console_app
from tests import scenario as s
from tests.recorded import at, drainlog, execute, stamp, store
from tests.web.conftest import serving
from tests.web.test_truth import words

LATE = "1m0.437s"  # so that times have milliseconds


def pool(zones, stuck=(), budget=1, rollout=None, key=names.ZONE, **spec):
    """Nodes such as `a0` and `b1`, which drift at LATE."""
    nodes = [f"{zone}{i}" for i, zone in enumerate(zones)]
    spec = {"budgets": [{"nodes": budget}], "maxDisrupted": "100%", "terminationGracePeriod": "9h"} | spec
    drifted = {"desiredNode": {"matchLabels": {"image": "v2"}}, "rollout": {"replace": "OneForOne", **(rollout or {})}}
    return [
        *(s.node(name, cpu=4, labels={"image": "v1", key: name[0], names.INSTANCE_TYPE: "m"}) for name in nodes),
        *(s.pod(f"p-{name}", name, annotations=s.DO_NOT_DISRUPT if name in stuck else None) for name in nodes),
        s.policy(**spec),
        s.apply(LATE, s.policy(**spec, **drifted)),
    ]


@pytest.fixture
async def look(database_url):
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:

        async def look(*parts, duration="1h"):
            await store(s.simulate(*parts, duration=duration), database_url)
            [rollout] = (await site.api("rollouts"))["rollouts"]
            return site, rollout

        yield look


async def shown(site, path):
    return words((await site.get(path)).body)


@pytest.mark.parametrize("key", [names.ZONE, "rack"])
async def test_a_wait_for_a_domain_names_the_nodes_that_are_left_now(look, key):
    site, web = await look(pool("aaab", stuck=["a2"], key=key, rollout={"oneDomainAtATime": key}))
    assert web["held"]["node"] == "a2"
    for path in (
        "/",
        "/rollouts",
        f"/cluster?at={stamp('50m')}",
        "/explain?subject=b3",
        f"/explain?subject=b3&at={stamp('50m')}",
    ):
        text = await shown(site, path)
        assert "left (a2)" in text and "a0, a1" not in text, path
    assert [each["node"] for each in (await site.api("status"))["stuck"]] == ["a2", "b3"]


@pytest.mark.parametrize(("terminate", "state"), [(False, "draining"), (True, "done")])
async def test_a_due_node_that_is_drained_by_hand_stays_in_the_totals(look, terminate, state):
    site, web = await look(pool("aaa", stuck=["a0"]), s.drain("5m", "a2", terminate=terminate))
    states = {node["node"]: node["state"] for node in web["nodes"] if node["state"] != "not-due"}
    assert states == {"a0": "draining", "a1": "waiting", "a2": state}
    assert [web[each] for each in ("done", "draining", "waiting")] == [terminate, 2 - terminate, 1]
    assert f"{web['done']} done, {web['draining']} draining, 1 waiting" in await shown(site, "/")


async def test_so_does_one_that_drifted_after_it_was_drained(look):
    _, web = await look(pool("aa", stuck=["a0"], budget=2), s.drain("5s", "a1"))
    assert [node["state"] for node in web["nodes"][:2]] == ["draining", "draining"]


@pytest.mark.parametrize(("stuck", "image", "done"), [(["a0"], "v1", 1), ([], "v1", 2), (["a0"], "v2", 0)])
async def test_and_it_is_done_once_it_is_removed(look, stuck, image, done):
    """`x` is drained from before the drift until after it. So is `y`, which never drifts."""
    slow = [s.node(name, labels={"image": value}) for name, value in (("x", image), ("y", "v2"))]
    slow += [s.pod(f"on-{name}", name, annotations=s.DO_NOT_DISRUPT) for name in "xy"]
    steps = s.drain("5s", "x", "10m", terminate=True), s.drain("6s", "y", "5m", terminate=True)
    _, web = await look(pool("a", stuck=stuck, budget=3), slow, *steps, duration="20m")
    states = {node["node"]: node["state"] for node in web["nodes"]}
    assert (web["done"], states.get("x"), states.get("y")) == (done, "done" if done else None, None)


async def test_of_two_that_go_at_once_it_counts_the_one_that_was_due_in_sql_too(look, database_url):
    slow = [s.node(name, labels={"image": image}) for name, image in (("x", "v1"), ("y", "v2"))]
    slow += [s.pod(f"on-{name}", name, annotations=s.DO_NOT_DISRUPT) for name in "xy"]
    steps = [s.drain("5s", name, "10m", terminate=True) for name in "xy"]
    _, web = await look(pool("a", stuck=["a0"], budget=3), slow, steps, duration="20m")
    assert [node["node"] for node in web["nodes"] if node["state"] == "done"] == ["x"]
    assert [tuple(row) for row in await execute(database_url, "SELECT done FROM drainlog.rollouts")] == [(1,)]


async def test_one_that_had_ceased_to_be_due_is_not(look):
    mended = s.patch("3m", "Node", "a1", metadata={"labels": {"image": "v2"}})
    _, web = await look(pool("aa", stuck=["a0"]), mended, s.drain("5m", "a1", terminate=True), duration="10m")
    assert (web["done"], "a1" in [node["node"] for node in web["nodes"]]) == (0, False)


async def test_a_wait_for_the_budget_names_the_nodes_that_are_out_now(look):
    site, _ = await look(pool("aaaaa", stuck=["a1", "a3"], budget=2))
    for when in ("", f"&at={stamp('50m')}"):
        [waiting] = (await site.api(f"cluster?{when}" if when else "status"))["waiting"]
        [explained] = (await site.api(f"explain?subject=node/a4{when}"))["blockers"]
        assert waiting["blocker"]["figures"]["outNow"] == explained["figures"]["outNow"] == ["a1", "a3"]
    for path in ("/", "/rollouts"):
        assert "with 2 out (a1, a3)" in (text := await shown(site, path)) and "wait began" not in text


async def test_a_past_wait_for_missing_pods_names_those_that_were_missing_then(look):
    slow = [s.pod(name, "a0", start_after=after) for name, after in (("soon", "10m"), ("late", "9h"))]
    site, _ = await look(pool("aa"), slow)
    [waiting] = (await site.api(f"cluster?at={stamp('50m')}"))["waiting"]
    [explained] = (await site.api(f"explain?subject=node/a1&at={stamp('50m')}"))["blockers"]
    assert waiting["blocker"]["figures"]["pods"] == explained["figures"]["pods"] == ["default/late"]


async def test_the_page_begins_with_the_rollouts_that_are_open(database_url):
    parts = pool("aa", stuck=["a0"]), s.annotate("5s", "a1", {names.HOLD: "true"}), s.policy("batch")
    await store(s.simulate(*parts, duration="5m"), database_url)
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        text = await shown(site, "/rollouts")
        assert text.index("web Rolling") < text.index("batch no rollout")
        assert "0 done, 1 draining, 0 waiting, 1 exempt" in await shown(site, "/")


async def test_every_page_leads_with_the_blocker_that_will_never_pass(look):
    jobs = [s.pod(f"job-{n}", node, owner="Job", restartPolicy="Never") for n, node in enumerate(["a0", *["a1"] * 3])]
    site, web = await look(pool("aaa", budget=2), jobs, s.pdb("p-a1", minAvailable=1))
    first = (await site.api("explain?subject=node/a1"))["blockers"][0]
    assert (first["kind"], web["held"]["node"], web["held"]["why"]) == ("pdb", "a1", first["text"])
    for route in ("status", f"cluster?at={stamp('30m')}"):
        assert (await site.api(route))["drains"][1]["blockers"][0]["text"] == first["text"]


async def test_a_node_that_only_waits_in_line_is_not_blamed(look):
    new = s.node("new", labels={"image": "v2"}), s.pod("held", "new", annotations=s.DO_NOT_DISRUPT)
    site, web = await look(pool("aa"), *new, s.drain("5s", "new"))
    assert (web["held"]["node"], web["held"]["heldBy"]) == ("new", "do-not-disrupt")
    assert "allows 1 of 3 nodes out" in await shown(site, "/rollouts")  # as text, and not as a tooltip


@pytest.mark.parametrize("rollout", [{"canary": 1, "soak": "5m"}, {"oneDomainAtATime": names.ZONE}])
async def test_the_expected_end_is_near_the_true_one_and_the_same_in_sql(look, database_url, rollout):
    parts = pool("aaaabbbbcccccc", budget=3, rollout=rollout)
    whole = s.simulate(parts, duration="1h")
    then, end = whole.events(DrainStarted)[3][0] + 1000, whole.start + whole.events(DrainEnded)[-1][0]
    _, web = await look(parts, duration=format_duration(then))
    assert abs(parse_instant(web["expectedEnd"]) - end) < 0.1 * (end - whole.start - then)
    [(in_sql,)] = await execute(database_url, "SELECT expected_end FROM drainlog.rollouts")
    assert parse_instant(web["expectedEnd"]) == to_instant(in_sql)


def test_a_recorded_end_never_lies_in_the_past():
    hook = [{"name": "backup", "before": "Drain"}]
    backed_up = s.annotate("3m", "a0", {f"{names.HOOK_PREFIX}backup": None})
    run = s.simulate(pool("aaa", hooks=hook), backed_up, duration="1h")
    changes = [(run.start + time, event.outlook) for time, event in run.events(RolloutChanged)]
    ends = [(outlook.end, until) for (_, outlook), (until, _) in pairwise(changes) if outlook.end]
    assert ends and all(end >= until for end, until in ends)
    assert changes[-1][1].unknown == "while a1 takes far longer than the others did"


def test_no_end_is_given_before_the_canary_has_passed():
    parts = [part for part in pool("aaaa", rollout={"canary": 1, "soak": "10m"}) if part.get("kind") != "Pod"]
    run = s.simulate(parts, duration="1h")
    changes = [event for _, event in run.events(RolloutChanged) if event.progress.waiting]
    assert {event.rule for _, event in run.events(CanaryJudged)} == {"no-pods"}
    assert len(changes) > 3 and [event for event in changes if event.outlook.end] == []


def window(**more):
    return {"windows": [{"schedule": "@daily", "duration": "5m", **more}]}


def test_what_is_said_of_the_end_changes_only_when_the_rules_are_run():
    """Else a replay, which looks at everything, would say it sooner."""
    hook = [{"name": "backup", "before": "Drain"}]
    parts = (
        pool("aaaa", hooks=hook, **window(duration="10m")),
        s.annotate("3m", "a0", {f"{names.HOOK_PREFIX}backup": None}),
    )
    state = State()
    for batch, following in pairwise(s.simulate(*parts, duration="20m").simulation.controller.log):
        for entry in batch.entries:
            apply(state, entry)
        state.review_everything()
        if following.entries and following.entries[0].at > state.stored.now:
            assert engine.step(state, [], following.entries[0].at - 1).entries == []


@pytest.mark.parametrize(
    ("spec", "duration", "why"),
    [
        ({}, "90s", "until a node is done"),
        ({"stuck": ["a1"]}, "4m", "while a1 is held"),
        ({"hooks": [{"name": "backup", "before": "Drain"}]}, "1h", "while a1 takes far longer than the others did"),
        ({"rollout": {"canary": 1, "soak": "1h"}}, "5m", "until the canary has passed"),
        (window(), "3m", f"is open until {stamp('5m')}"),
        (window(reasons=["Empty"]), "3m", None),
    ],
)
async def test_an_end_that_cannot_be_known_says_why(look, spec, duration, why):
    backed_up = s.annotate("3m", "a0", {f"{names.HOOK_PREFIX}backup": None})
    site, web = await look(pool("aaaaaaaa", **spec), [backed_up] * ("hooks" in spec), duration=duration)
    assert (web["expectedEnd"] is None, web["expectedEndUnknown"] is None) == (bool(why), not why)
    assert (why or "in about") in await shown(site, "/rollouts")


async def test_a_rollout_that_nothing_records_has_no_end(look, database_url):
    site, _ = await look(pool("aaaa"), duration="3m")
    await execute(database_url, "UPDATE drainlog.clusters SET mode = 'Manage'")
    text = await shown(site, "/rollouts")
    assert "drainlog is not recording this cluster" in text and "not known while drainlog is not running" in text


@pytest.mark.parametrize(("what", "command"), [("web", "`drainlog resume web`"), ("*", "`drainlog resume`")])
async def test_a_pause_is_lifted_by_the_narrowest_command_that_works(look, database_url, what, command):
    pause = s.apply("2m", s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.PAUSED: what}}))
    site, _ = await look(pool("a", stuck=["a0"]), pause, duration="5m")
    for arguments in (["rollout", "status"], ["status"]):
        assert command in (await drainlog(database_url, *arguments, now=at("5m"))).out
    for path in ("/", "/rollouts"):
        body = (await site.get(path)).body
        assert f"<code>{command.strip('`')}</code>" in body
        assert what == "*" or "<code>drainlog resume</code>" not in body
