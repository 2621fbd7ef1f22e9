"""The console says nothing false, and its own links and text work."""

import html
import re
from datetime import datetime

import pytest
from yarl import URL

from drainlog.store.database import connect
from drainlog.store.upkeep import prune
from drainlog.web.app import console_app
from tests import scenario as s
from tests.recorded import at, drainlog, stamp, store, store_as_led
from tests.web.conftest import serving


def bad_day():
    """A pod is evicted before any drain, its replacement never gets Ready, a node dies, and drainlog is away."""
    static = {"ownerReferences": [{"kind": "Node", "name": "a", "uid": "n", "controller": True}]}
    return s.simulate(
        [s.policy(), s.node("a"), s.node("b", labels={"next": "b"}), s.node("dead", None, cpu="1m")],
        [s.pod("early", "a"), s.pod("etcd", "a", metadata=static)],
        s.pod("slow", "a", start_after="5h", nodeSelector={"pool": "web"}),
        [s.pod("held", "a"), s.pdb("held", minAvailable=1)],
        [s.evict("7m", "early"), s.stop_kubelet("10m", "dead")],
        [s.drain("62m", "a", "40m", terminate=True), s.drain("80m", "b", "5m", terminate=True)],
        s.stop_controller("2h", "30m"),
        s.apply("185m", s.pdb("late", minAvailable=1)),  # so that a pruned log has something left
        duration="4h",
    )


@pytest.fixture(scope="module")
async def url(postgres):
    await postgres.start()
    async with connect(postgres.url()) as conn:
        await conn.execute("CREATE DATABASE bad_day")
    url, run = postgres.url("bad_day"), bad_day()
    await store(run, url)
    await store_as_led(run, url, "pruned", ["3h"])
    await store_as_led(s.simulate(s.node("other", None), duration="4h"), url, "quiet")
    assert (await prune(url, "pruned", at("190m"))).starts_at >= at("150m")
    return url


@pytest.fixture
async def site(url):
    async with serving(console_app(url, "default", "127.0.0.1", None)) as site:
        yield site


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main")[2])).split())


def links(page):
    return [html.unescape(found) for found in re.findall(r'<a [^>]*href="(/[^"#]*)', page)]


async def told(site, subject):
    return {each["label"]: each["text"] for each in (await site.api(f"explain?subject={subject}"))["details"]}


async def test_a_replacement_that_is_gone_is_not_said_to_be_on_its_node(site):
    replaced = (await told(site, "pod/default/slow"))["Replaced"]
    assert f"was evicted by drainlog at {stamp('80m')}, on b, before it was Ready" in replaced
    assert "Moved to" not in " ".join((await told(site, "replicaset/default/slow")).values())
    assert "not Ready" not in words((await site.get(f"/drains/{await site.drain_of('a')}")).body)


@pytest.mark.parametrize("cluster", ["default", "pruned"])
async def test_a_node_that_is_not_ready_is_shown_so(site, cluster):
    assert [(each["node"], each["ready"]) for each in await site.items(f"nodes?cluster={cluster}")] == [("dead", False)]
    assert "dead NotReady" in words((await site.get(f"/nodes?cluster={cluster}")).body)
    assert (await told(site, f"dead&cluster={cluster}"))["NotReady"].startswith("since 2026-01-05T00:1")
    assert [each["ready"] for each in await site.items("nodes?cluster=quiet")] == [True]


async def test_a_moment_at_which_drainlog_was_away_says_so(site):
    assert "node" in (await site.api(f"cluster?at={stamp('135m')}"))["stale"]
    during = words((await site.get(f"/cluster?at={stamp('135m')}")).body)
    assert re.search("not watching the cluster for some or all of the time from .* to 2026-01-05 02:30:00", during)
    assert "not watching" not in (await site.get(f"/cluster?at={stamp('3h')}")).body
    assert "The record ends before that" in (await site.get(f"/cluster?at={stamp('9h')}")).body


async def test_history_counts_pods_from_before_the_first_drain(site):
    evicted = len(await site.items("pod-disruptions?method=evicted"))
    assert f"evicted {evicted} " in words((await site.get("/history")).body)


@pytest.mark.parametrize("query", ["", f"from={stamp('62m1s')}", "node=a", "reason=Manual", f"to={stamp('80m10s')}"])
async def test_a_bar_opens_a_list_of_just_what_it_counts(site, query):
    bars = re.findall(r'<a href="([^"]*)"><title>.*?: (.*?)</title>', (await site.get(f"/history?{query}")).body)
    assert len(bars) >= 2
    for link, title in bars:
        table = (await site.get(html.unescape(link))).body.partition("</thead>")[2]
        assert table.count("<tr") == sum(map(int, re.findall(r"\d+", title))), link


async def test_no_link_leads_to_an_error(site):
    """Follows one link of each shape, from every page that it reaches. In a pruned log, more times are out of reach."""
    due = ["/?cluster=pruned", f"/cluster?cluster=pruned&node=a&at={stamp('215m')}"]
    followed = set()
    while due:
        reply = await site.get(link := due.pop())
        assert reply.status == 200, link
        for found in links(reply.body) if isinstance(reply.body, str) and "switched" not in link else ():
            target = URL(found)
            kind = target.query.get("subject", "").partition("/")[0]
            shape = re.sub(r"\d", "", target.path), tuple(target.query), kind
            if shape not in followed and ("switched" not in found or "quiet" in found):
                due.append(found)
                followed.add(shape)
    assert len(followed) > 30


async def test_stepping_past_a_nodes_end_says_that_it_is_gone(site):
    steps = re.search(r'class="steps">.*', (await site.get(f"/cluster?node=a&at={stamp('70m')}")).body)[0]
    replies = [await site.get(link) for link in links(steps)]
    assert {reply.status for reply in replies} == {200}
    assert "a was removed at 2026-01-05 01:42:00" in words(replies[-2].body)
    assert (await site.get(f"/api/v1/cluster?node=a&at={stamp('3h')}")).status == 404


@pytest.mark.parametrize(
    ("page", "mended"),
    [
        ("/history?policy=wbe&path=x", "policy=web"),
        ("/history?node=a&policy=wbe", "node=a&policy=web"),
        ("/rollouts?policy=wbe", "policy=web"),
        ("/nodes?policy=wbe", "policy=web"),
        ("/history?policy=web&node=daed", "node=dead"),
        ("/explain?subject=daed&node=x", "subject=node/dead"),
        ("/explain?subject=pod/default/erly", "subject=pod/default/early"),
        ("/nodes?cluster=quite", "cluster=quiet"),
    ],
)
async def test_did_you_mean_leads_to_the_mended_page(site, page, mended):
    reply = await site.get(page)
    link = links(reply.body.partition('class="nearest"')[2])[0]
    assert (reply.status, mended in link, (await site.get(link)).status) == (404, True, 200)


async def test_a_partial_name_gives_its_explanation_or_a_list(site):
    assert "dead is not being drained" in (await site.get("/explain?subject=dea")).body
    reply = await site.get("/explain?subject=default")
    assert (reply.status, "subject=replicaset/default/slow" in reply.body) == (200, True)
    assert "replicaset/default/slow" in (await site.get("/api/v1/explain?subject=default")).body["nearest"]


async def test_a_time_copied_from_a_table_or_a_bare_date_is_utc(site, url):
    copied = re.search(r'id="drains".*?<time[^>]*>([^<]*)', (await site.get("/history")).body, re.DOTALL)[1]
    then = await site.api(f"cluster?at={copied.replace(' ', '+')}")
    assert datetime.fromisoformat(then["at"]) == datetime.fromisoformat(stamp("80m"))
    assert "from=2026-01-05T00:00:00Z" in (await site.get("/history?from=2026-01-05")).headers["Location"]
    assert (await drainlog(url, "explain", "a", "--at", copied, "-o", "json")).json["at"] == stamp("80m")


async def test_pages_ignore_parameters_that_others_add_and_the_api_does_not(site):
    for page in ("/?", "/history?", f"/drains/{await site.drain_of('a')}?id=x&", "/explain?subject=a&"):
        assert (await site.get(f"{page}utm_source=slack&utm_source=%00&fbclid={'x' * 700}")).status == 200, page
    assert (await site.get("/api/v1/status?utm_source=slack")).status == 400


async def test_switching_cluster_keeps_the_page_and_what_applies_there(site):
    async def switched(page, cluster):
        [link] = [link for link in links((await site.get(page)).body) if f"cluster={cluster}" in link]
        reply = await site.get(link)
        assert reply.status == 200, link
        return URL(link), reply.body

    link, page = await switched("/history?reason=Manual&node=a&before=900", "pruned")
    assert (link.path, "before" in link.query, 'name="node" value="a"' in page) == ("/history", False, True)
    _, page = await switched("/history?reason=Manual&node=a&policy=web", "quiet")
    assert "<option selected>Manual" in page and "no node named 'a'" in words(page)
    assert (await switched(f"/drains/{await site.drain_of('a')}", "quiet"))[0].path == "/history"
    assert "Left out for this cluster" in (await switched(f"/cluster?at={stamp('1h')}", "pruned"))[1]
    assert "dead is not being drained" in (await switched("/explain?subject=dead", "pruned"))[1]
    assert "dead is not" in (await switched("/explain?subject=dead&cluster=quiet", "default"))[1]  # from an error
