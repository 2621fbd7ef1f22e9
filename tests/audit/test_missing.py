"""What each report says of pods that are not back."""

import pytest

from drainlog.audit import timeline
from drainlog.model import names
from drainlog.web.app import console_app
from tests import scenario as s
from tests.notify.playback import second_blow
from tests.recorded import drainlog, store
from tests.web.conftest import serving

LACKING = "default/db-0 left a, and statefulset/default/db has fewer Ready pods than before"


def roll(*parts, last_node=False, duration="30m"):
    """Two pods leave node a. That of `app` is back after 2m, and that of `db` never."""
    pods = [
        s.pod(f"{app}-{n}", on, app=app, owner="StatefulSet", start_after=after)
        for app, after in (("app", "2m"), ("db", "Never"))
        for n, on in enumerate(("a", "spare"))
    ]
    nodes = [s.node("a"), s.node("spare", None), *([] if last_node else [s.node("b")])]
    return s.simulate(s.policy(expireAfter="1m"), nodes, pods, *parts, duration=duration)


@pytest.mark.parametrize("last_node", [False, True])
async def test_a_stopped_rollout_names_only_the_pod_that_is_still_missing(database_url, last_node):
    await store(roll(last_node=last_node), database_url)
    done = await drainlog(database_url, "rollout", "status", "web")
    assert (done.status, "default/db-0" in done.out, "app-0" in done.out) == (1, True, False)
    assert "`drainlog resume web`" in " ".join(done.out.split())


async def test_every_other_report_does_too(database_url):
    await store(roll(), database_url)
    status = (await drainlog(database_url, "status", "-o", "json")).json
    assert [pod["text"] for pod in status["missing"]] == [LACKING]
    for command in ("status", "plan", "explain b", "explain a", "explain sts/db", "explain pod/db-0"):
        text = (await drainlog(database_url, *command.split())).out
        assert ("db-0" in text, "app-0" in text) == (True, False), command
        assert command in ("status", "plan", "explain b") or LACKING in " ".join(text.split())
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        for page in ("/", "/rollouts"):
            assert LACKING in (await site.get(page)).body


def test_the_timeline_tells_of_a_pod_that_is_back_only_where_that_is_news():
    resume = s.apply("20m", s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: "web=1"}}))
    told = [line.text for line in timeline.lines(roll(resume).entries)]
    assert "default/db-0 is written off after 19m" in told
    assert not any("is back" in text for text in told)
    [stopped] = [text for text in told if "is Stopped" in text]
    assert stopped.endswith("default/db-0")


async def test_waiting_for_the_deadline_is_no_remedy_once_it_has_spared_a_pod(database_url):
    await store(s.simulate(second_blow(), duration="40m"), database_url)
    details = {
        d["label"]: d["text"] for d in (await drainlog(database_url, "explain", "db-1", "-o", "json")).json["details"]
    }
    assert details["Fate"].startswith("its time has come, but it is not forced")
    assert details["To end it"].startswith("get the other pods of statefulset/default/db Ready")
    [node] = (await drainlog(database_url, "plan", "--node", "a", "-o", "json")).json["nodes"]
    assert [pod["deleteAt"] for pod in node["pods"]] == [None]


async def test_a_node_that_is_back_from_maintenance_is_listed_once(database_url):
    steps = s.annotate("1m", "a", {names.MAINTENANCE: "true"}), s.annotate("5m", "a", {names.MAINTENANCE: None})
    await store(s.simulate(s.policy(), s.node("a"), s.node("b"), *steps), database_url)
    [rollout] = (await drainlog(database_url, "rollout", "status", "-o", "json")).json["rollouts"]
    assert [(node["node"], node["state"]) for node in rollout["nodes"]] == [("a", "done"), ("b", "not-due")]
