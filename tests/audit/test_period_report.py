"""`drainlog report`, held to what the simulator knows to be true."""

import html
import itertools
import re

import pytest
from markdown_it import MarkdownIt

from drainlog.sim.report import report as truth_of
from drainlog.store.database import connect
from drainlog.store.upkeep import prune
from drainlog.web.app import console_app
from tests import scenario as s
from tests.recorded import at, drainlog, incident_database, stamp, store, store_as_led
from tests.web.conftest import serving

clusters = (f"c{number}" for number in itertools.count())
API, REPORT = "deployment/default/api", "deployment/default/report"
CONSOLIDATING = {"consolidateAfter": "10m"}
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.fixture(scope="module")
async def url(postgres):
    async with incident_database(postgres, "reported") as url:
        yield url


async def report(url, *flags):
    done = await drainlog(url, "report", "-o", "json", *flags)
    assert (done.status, done.err) == (0, "")
    return done.json


async def stored(url, run):
    """Returns the flags that select the run."""
    await store(run, url, name := next(clusters))
    return "--cluster", name


async def shown(url, *flags):
    return " ".join((await drainlog(url, "report", *flags)).out.split())


def priced(name, price="1", **more):
    return s.node(name, annotations={"drainlog.dev/hourly-price": price}, **more)


def protected(name, node, namespace="default"):
    return s.pod(name, node, annotations=s.DO_NOT_DISRUPT, metadata={"namespace": namespace})


def notes(found):
    return [note["kind"] for note in found["notes"]]


def holders(found):
    return [(h["kind"], h["heldSeconds"], h["deferredSeconds"], h["wasted"]) for h in found["holders"]]


def jobs():
    def job(name, **spec):
        return s.job(name, run_for="2h", spec=spec, nodeSelector={"pool": "web"}, annotations=s.EVICT)

    workloads = [
        job("fragile", backoffLimit=0),
        job("second-time", backoffLimit=1),
        job("sturdy", backoffLimit=6),
        job("wide", backoffLimit=4, parallelism=3, completions=3),
        job("ignoring", backoffLimit=0, podFailurePolicy=IGNORE),
        s.stateful_set("db", start_after="40s", stop_after="10s"),
    ]
    steps = [s.apply("1m", s.node("b")), s.drain("2m", "a"), s.apply("9m", s.node("c")), s.drain("10m", "b")]
    return s.simulate(s.policy(), s.node("a"), workloads, steps, duration="30m")


RUNS = {
    "incident": lambda: s.simulate("incident.yaml"),
    "surge": lambda: s.simulate("surge.yaml"),
    "overrides": lambda: s.simulate("what-the-deadline-overrides.yaml"),
    "jobs": jobs,
}


@pytest.mark.parametrize("name", RUNS)
async def test_the_figures_are_the_simulators(url, name):
    run = RUNS[name]()
    truth, found = truth_of(run.simulation), await report(url, *await stored(url, run))
    totals, summary = found["totals"], truth.summary
    assert (totals["evicted"], totals["forced"]) == (summary.evictions, summary.forced_deletions)
    assert (totals["zeroReadySeconds"], totals["jobsLost"]) == (summary.zero_ready_seconds, summary.jobs_lost)
    assert [(o["workload"], o["zeroReadySeconds"]) for o in found["outages"]] == [
        (o.workload, o.zero_ready_seconds) for o in truth.outages
    ]
    assert {j["job"]: j["at"] for j in found["lostJobs"]} == {j.job: stamp(f"{j.at}s") for j in truth.lost_jobs}
    assert totals["bill"]["spend"] == pytest.approx(summary.cost, abs=1e-5)
    assert summary.jobs_lost == 3 * (name == "jobs")


async def test_a_job_that_may_still_start_another_pod_is_not_counted_as_lost(url):
    job = s.job("j", run_for="2h", spec={"backoffLimit": 0}, annotations=s.EVICT)
    run = s.simulate(s.policy(), s.node("a"), job, s.drain("1m", "a"), duration="5m")
    found = await report(url, *await stored(url, run))
    assert (found["totals"]["jobsLost"], found["totals"]["jobsUnsettled"]) == (0, 1)


async def test_the_incident(url):
    found = await report(url)
    assert holders(found) == [
        ("do-not-disrupt", 14400, 0, 2),
        ("budget", 0, 3600, 0),
        ("pdb", 3570, 0, 0.198333),
        ("missing", 0, 95, 0),
        ("surge", 5, 0, 0.000278),
    ]
    assert [found["totals"][key] for key in ("drains", "disrupted", "abandoned", "wasted")] == [4, 6, 2, 2.198611]
    assert "Saved 0.60 (consolidation removed 1 node)" in await shown(url)
    assert "missing pods (policy web)" in await shown(url)
    short = await report(url, "--limit", 1)
    assert (short["totals"], short["omitted"]) == (found["totals"], {"workloads": 3, "outages": 2, "holders": 4})


async def test_periods_are_clipped_and_add_up(url):
    cuts = [stamp(offset) for offset in ("0s", "1h", "2h1m", "9h")]  # at an eviction, and inside an outage and a hold
    parts = [await report(url, "--from", since, "--to", until) for since, until in itertools.pairwise(cuts)]
    whole = (await report(url))["totals"]
    for figure in ("disrupted", "zeroReadySeconds", "heldSeconds", "deferredSeconds", "wasted"):
        assert sum(part["totals"][figure] for part in parts) == pytest.approx(whole[figure], abs=1e-5), figure
    bills = [part["totals"]["bill"] for part in parts]
    assert sum(bill["spend"] for bill in bills) == pytest.approx(whole["bill"]["spend"], abs=1e-5)
    assert [bill["hourlyAfter"] for bill in bills[:-1]] == [bill["hourlyBefore"] for bill in bills[1:]]
    assert [(o["workload"], o["zeroReadySeconds"], o["ongoing"]) for o in parts[1]["outages"]] == [
        (API, 90, True),
        ("deployment/default/probe", 50, False),
        (REPORT, 20, False),
    ]
    assert (parts[2]["to"], notes(parts[2])) == (stamp("6h"), ["ends"])


async def test_overlapping_holds_count_once_and_a_namespace_gets_only_its_own(url):
    pods = [protected("x", "a"), protected("y", "a"), protected("z", "a", "team"), protected("w", "b", "team")]
    steps = [s.drain("10m", "a"), s.drain("40m", "b")]
    flags = await stored(url, s.simulate(priced("a", "3"), s.node("b"), pods, steps, duration="70m"))
    found, team = await report(url, *flags), await report(url, *flags, "--namespace", "team")
    assert [(h["namespace"], h["nodes"], h["pods"], h["heldSeconds"]) for h in found["holders"]] == [
        ("team", 2, 2, 5400),
        ("default", 1, 2, 3600),
    ]
    assert [found["totals"][key] for key in ("heldSeconds", "wasted", "unpricedSeconds")] == [5400, 3, 1800]
    assert (team["holders"], team["totals"]["saved"], team["totals"]["bill"]) == (found["holders"][:1], None, None)
    assert "Wasted at least 3.00 (the price of nodes while their drains were held; 30m of" in await shown(url, *flags)


async def test_the_same_budget_in_two_policies_is_two_holders(url):
    def pool(name, size):
        nodes = [s.node(f"{name}-{n}", name, age=f"{9 - n}h") for n in range(size)]
        rules = s.policy(name, expireAfter="1h", terminationGracePeriod="9h", budgets=[{"nodes": "1"}])
        return [rules, *nodes, s.pod(name, f"{name}-0", stop_after="2h", grace=7200)]

    flags = await stored(url, s.simulate(pool("web", 4), pool("db", 2), duration="1h"))
    budgets = [h for h in (await report(url, *flags))["holders"] if h["kind"] == "budget"]
    assert [(h["policy"], h["nodes"], h["deferredSeconds"]) for h in budgets] == [("web", 3, 10800), ("db", 1, 3600)]
    assert "budget 1 (policy web)" in await shown(url, *flags)


async def test_a_row_adds_up_and_a_static_pod_links_to_its_node(url):
    static = {"ownerReferences": [{"kind": "Node", "name": "a", "uid": "n", "controller": True}]}
    pods = [s.pod("etcd", "a", metadata=static), s.pod("api", "b")]
    steps = [s.drain("1m", "a", "1m", terminate=True), s.stop_kubelet("1m", "b")]
    flags = await stored(url, s.simulate(s.policy(), s.node("a"), s.node("b", None), pods, steps))
    assert "ABANDONED OTHER" not in await shown(url)
    assert "replicaset/default/api 1 0 0 0 1" in await shown(url, *flags)
    async with serving(console_app(url, flags[1], "127.0.0.1", None)) as site:
        links = re.findall(r'href="(/explain\?[^"]*)"', (await site.get("/report")).body)
        assert any("subject=node/" in link for link in links)
        assert {(await site.get(html.unescape(link))).status for link in links} == {200}


async def test_an_unknown_cost_is_not_zero(url):
    nodes = [s.node("a"), s.node("empty"), protected("x", "a"), s.drain("20m", "a")]
    flags = await stored(url, s.simulate(s.policy(**CONSOLIDATING), nodes))
    found = await report(url, *flags)
    assert [found["totals"][key] for key in ("wasted", "saved", "unpricedRemovals")] == [None, None, 1]
    assert holders(found) == [("do-not-disrupt", 2400, 0, None)]
    text = await shown(url, *flags)
    assert "Wasted unknown" in text and "Saved unknown" in text and "Spend unknown" in text and "0.00" not in text
    assert {key for key, value in found["totals"]["bill"].items() if value is not None} == {
        "unpricedNodeSeconds",
        "unpricedNodesBefore",
        "unpricedNodesAfter",
    }


async def test_every_format_has_the_bill_and_says_what_has_no_price(url):
    """Of three nodes, one has no price, and one is empty and goes after some 10 minutes."""
    nodes = [priced("a", "3"), priced("empty"), s.node("b"), protected("x", "a"), protected("y", "b")]
    flags = await stored(url, s.simulate(s.policy(**CONSOLIDATING), nodes, duration="10h"))
    expected = [
        ("Spend", "at least 30.17", "the price of all nodes for the time that they ran; 10h of node time has no price"),
        ("Rate before", "at least 4.00", "an hour at the period's start, or at least 2,920.00 a month; 1 node had no"),
        ("Rate after", "at least 3.00", "an hour at the period's end, or at least 2,190.00 a month; 1 node had no"),
        ("Share saved", "24.6%", "of what the nodes that have a price would have cost"),
        ("Saved a month", "717.", "at the pace of this period of 10h"),
    ]
    async with serving(console_app(url, flags[1], "127.0.0.1", None)) as site:
        page = html.unescape((await site.get("/report")).body)
    table, markdown = await shown(url, *flags), await shown(url, *flags, "-o", "markdown")
    for label, value, detail in expected:
        assert f"{label} {value}" in table and f"**{label}: {value}" in markdown and f"<b>{value}" in page
        assert all(detail in text and "approximate" not in text for text in (table, markdown, page))


async def test_a_saving_is_what_the_same_days_cost_without_consolidation(url):
    """The load falls every evening and is back every morning, when an autoscaler adds the nodes again."""

    def days(**consolidation):
        rules = s.policy(offerings=[s.offering(price=1)], budgets=[{"nodes": "100%"}], **consolidation)
        nodes = [s.node(name, labels={"node.kubernetes.io/instance-type": "m"}) for name in "abc"]
        sizes = enumerate((1, 3, 1, 3, 2), 1)
        load = [s.patch(f"{12 * n}h", "Deployment", "web", spec={"replicas": size}) for n, size in sizes]
        return s.simulate(rules, nodes, s.deployment("web", 3, cpu=3), load, autoscale=True, duration="72h")

    run = days(**CONSOLIDATING)
    totals = (await report(url, *await stored(url, run)))["totals"]
    assert totals["removals"] == 5
    without, bill = days().summary.cost, totals["bill"]
    saved = without - run.summary.cost
    assert (totals["saved"], bill["spend"]) == pytest.approx((saved, run.summary.cost), abs=1e-5)
    assert (bill["savedShare"], bill["savedMonthly"]) == pytest.approx((saved / without, saved / 72 * 730), abs=1e-4)
    assert (bill["hourlyBefore"], bill["hourlyAfter"]) == (3, 2)


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_node_costs_what_its_policy_said_at_the_time(url, pruned):
    """`a` costs 1 an hour, then 3, then 2, and then has no policy. `b` lives from 3h to 5h, and `c` has no price."""
    machine = {"labels": {"node.kubernetes.io/instance-type": "m"}}
    first, second, third = (s.policy(offerings=[s.offering(price=price)]) for price in (1, 3, 2))
    steps = [s.apply("2h", second), s.apply("3h", s.node("b", **machine)), s.apply("4h", third)]
    steps += [s.delete("5h", "Node", "b"), s.delete("7h", "DisruptionPolicy", "web")]
    run, name = s.simulate(first, s.node("a", **machine), s.node("c"), steps, duration="8h"), next(clusters)
    await store_as_led(run, url, name, ["1h"])
    if pruned:
        assert (await prune(url, name, at("1h"))).partitions == 1

    async def bill(since, until):
        found = (await report(url, "--cluster", name, "--from", stamp(since), "--to", stamp(until)))["totals"]["bill"]
        return found["spend"], found["hourlyBefore"], found["hourlyAfter"], found["unpricedNodeSeconds"] / 3600

    assert await bill("0s", "1h") == (1, 1, 1, 1)
    assert await bill("1h", "270m") == (1 + 6 + 3 + 2, 1, 4, 3.5)
    assert await bill("4h", "8h") == (6 + 2, 4, None, 5)


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_node_costs_what_its_annotation_and_labels_said_at_the_time(url, pruned):
    """`a` costs 1 an hour, then 3, then its offering's 5, and then nothing known. `b` is priced late, at 10."""
    price, machine = "drainlog.dev/hourly-price", "node.kubernetes.io/instance-type"
    steps = [s.annotate("2h", "a", {price: "3"}), s.annotate("3h", "a", {"other": "x"})]
    steps += [s.patch("4h", "Node", "a", metadata={"labels": {machine: "m"}}), s.annotate("5h", "b", {price: "10"})]
    steps += [s.patch("6h", "Node", "a", metadata={"labels": {machine: None}, "annotations": {price: None}})]
    run = s.simulate(s.policy(offerings=[s.offering(price=5)]), priced("a"), s.node("b"), steps, duration="8h")
    await store_as_led(run, url, name := next(clusters), ["1h"])
    if pruned:
        assert (await prune(url, name, at("1h"))).partitions == 1

    async def bill(since, until):
        found = (await report(url, "--cluster", name, "--from", stamp(since), "--to", stamp(until)))["totals"]["bill"]
        return found["spend"], found["hourlyBefore"], found["hourlyAfter"], found["unpricedNodeSeconds"] / 3600

    assert await bill("0s", "1h") == (1 + 10, 11, 11, 0)
    assert await bill("1h", "8h") == (1 + 2 * 3 + 2 * 5 + 70, 11, 10, 2)


async def test_it_says_what_the_record_lacks(url):
    assert notes(found := await report(url)) == ["starts", "ends", "blind"]
    assert "may be missing. Amounts of money are approximate." in await shown(url)
    assert found["gaps"] == [{"from": stamp("0s"), "to": stamp("45m"), "blind": True}]
    assert notes(await report(url, "--from", stamp("1h"), "--to", stamp("2h"))) == []
    one_day = await report(url, "--from", "2026-01-05", "--to", "2026-01-05")
    assert one_day["totals"] == found["totals"]
    assert "Did you mean default?" in await shown(url, "--namespace", "defualt")
    for flags in (("--from", stamp("7h")), ("--to", stamp("0s"))):
        found = await report(url, *flags)
        assert (notes(found), found["totals"]) == (["unrecorded"], None)
    refused = await drainlog(url, "report", "--namespace", "")
    assert refused.status == 2 and "--namespace '' is not the name of a namespace" in refused.err


async def test_pruning_changes_no_figure_and_is_said(url, tmp_path):
    await store_as_led(s.simulate("incident.yaml"), url, "pruned", cuts=["50m"])
    flags = "--cluster", "pruned"
    before = await report(url, *flags)
    assert (await drainlog(url, "log", "prune", "--before", stamp("5h"), *flags, now=at("6h"))).status == 0
    after = await report(url, *flags)
    assert (notes(after), after | {"notes": before["notes"]}) == (["starts", "ends", "pruned", "blind"], before)

    await drainlog(url, "log", "export", tmp_path / "late", "--from", stamp("2h30m"))
    await drainlog(url, "log", "import", tmp_path / "late", "--cluster", "imported")
    assert "imported" in notes(await report(url, "--cluster", "imported"))


async def test_names_stay_text_and_the_console_says_what_the_command_does(url):
    hostile = "`a``|b\\|<img src=x>[c](http://d) @e *f*\n# g"
    flags = await stored(url, s.simulate(s.node("a"), protected("x", "a"), s.drain("1m", "a")))
    async with connect(url) as conn:
        await conn.execute("UPDATE drainlog.blockers SET name = $1, pod = $1 WHERE cluster = $2", hostile, flags[1])
    markdown = (await drainlog(url, "report", "-o", "markdown", *flags)).out
    rendered = MarkdownIt("commonmark").enable("table").render(markdown)
    as_text = hostile.replace("\n", r"\n")
    assert f"<td><code>{html.escape(as_text)}</code></td>" in rendered and rendered.count("<td") == 7

    async with serving(console_app(url, "default", "127.0.0.1", None)) as site:
        page = (await site.get(f"/report?cluster={flags[1]}")).body
        assert html.escape(as_text) in page and "<b>unknown</b>Wasted" in page
        asked = await site.api(f"report?namespace=default&from={stamp('90m')}")
        assert asked == await report(url, "--namespace", "default", "--from", stamp("90m"))
        assert (await site.get("/api/v1/report?namespace=A_b")).body["parameter"] == "namespace"
