"""`drainlog plan`, on dumps and on a log."""

import json

import pytest
from typer.testing import CliRunner

from drainlog.cli import app
from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.sim.recording import record
from tests.live import harness
from tests.planner.pools import LARGE, MEDIUM, SIZES, consolidating, loaded, removed
from tests.rules.test_preferences import spread, web, zoned
from tests.scenario import DO_NOT_DISRUPT, node, offering, pdb, pod, policy, simulate

WEBHOOK = {"type": "Webhook", "url": "http://127.0.0.1:9/v1"}
BUYING = consolidating(offerings=SIZES, provider=WEBHOOK)
HALF_EMPTY = [*loaded("a", 0.6, kind=MEDIUM), *loaded("b", 0.5, kind=MEDIUM), *loaded("c", 1, 1.5, kind=MEDIUM)]


def command(*arguments):
    return CliRunner().invoke(app, ["plan", *map(str, arguments)], catch_exceptions=False)


def by_node(output):
    return {plan["node"]: plan for plan in json.loads(output)["nodes"]}


@pytest.fixture
def write(tmp_path):
    def write(name, *parts):
        items = [item for part in parts for item in (part if isinstance(part, list) else [part])]
        (tmp_path / name).write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return tmp_path / name

    return write


@pytest.fixture
def plan(write):
    return lambda *parts, flags=(): by_node(command("-f", write("dump.json", *parts), "-o", "json", *flags).stdout)


def test_a_node_that_stays_for_a_preference_says_so(plan):
    shown = plan(consolidating(), zoned("a", "b"), web("a", "b", **spread()))["a"]
    assert (shown["verdict"], shown["blocker"]) == ("stays", "soft-spread")
    assert "default/web-0: it prefers to be spread over topology.kubernetes.io/zone" in shown["why"]


def test_a_plan_that_is_taken_up_bit_by_bit_is_shown_whole(plan, monkeypatch):
    monkeypatch.setattr("drainlog.state.plans.NODES_PER_SECOND", 2)
    nodes = [part for number in range(10) for part in loaded(f"n{number}", 0.1)]
    shown = plan(consolidating(budgets=[{"nodes": 1}]), nodes).values()
    assert [entry["blocker"] for entry in shown if entry["verdict"] == "later"] == ["budget"] * 8


def verdicts(plans):
    return {name: plan["verdict"] for name, plan in plans.items()}


def test_text_says_what_goes_why_where_to_and_for_how_much(write):
    text = command("-f", write("dump.json", HALF_EMPTY), "--policy", write("policy.json", BUYING)).stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[:4] == [
        "a would be drained now: Underutilized",
        "Why its pods fit on the nodes that stay",
        "Saving 0.20 an hour",
        "Pod default/a-1 -> c [drainlog.dev/on-drain: Evict]: its workload has no Ready pod meanwhile",
    ]
    assert lines[5] == "b would be drained later: Underutilized"
    assert "For now, the budget of 10% allows 1 of 3 nodes out" in lines[6]
    assert lines[-3].startswith("c once the planned drains are done, default/c-")
    assert lines[-3].endswith("; no cheaper replacement was found")
    assert lines[-1] == "Mode Manage would drain 2 of 3 nodes, saving 0.40 an hour."


def test_json_keeps_its_names(write):
    report = json.loads(command("-f", write("dump.json", BUYING, loaded("a", 1, kind=LARGE)), "-o", "json").stdout)
    assert report == {
        "schedules": [],
        "unpricedNodes": 0,
        "priceGaps": [],
        "mode": "Manage",
        "at": report["at"],
        "hourlySaving": 0.2,
        "nodes": [
            {
                "node": "a",
                "policy": "web",
                "verdict": "drain",
                "reason": "Underutilized",
                "why": "one small at 0.10 an hour can stand in for a",
                "blocker": None,
                "deadline": None,
                "replacements": ["small"],
                "hourlySaving": 0.2,
                "pods": [
                    {
                        "pod": "default/a-1",
                        "to": "a new small",
                        "note": "its workload has no Ready pod meanwhile",
                        "deleteAt": None,
                        "fate": "evict",
                        "rule": names.ON_DRAIN,
                        "action": "Evict",
                        "outage": "replicaset/default/a-1",
                    }
                ],
                "remedy": None,
            }
        ],
    }


def test_merger_counts_its_machine_and_its_saving_once(plan):
    plans = plan(BUYING, *(loaded(name, 2.5, kind=MEDIUM) for name in "abc")).values()
    assert [p["replacements"] for p in plans] == [["large"], [], []]
    assert [p["hourlySaving"] for p in plans] == [0.1] * 3
    assert [p["pods"][0]["to"] for p in plans] == ["a new large"] * 3


def test_forecast_is_what_then_happens(plan):
    going = [name for name, verdict in verdicts(plan(BUYING, HALF_EMPTY)).items() if verdict != "stays"]
    assert going == removed(simulate(BUYING, HALF_EMPTY)) == ["a", "b"]


def test_named_node_gives_each_pod_a_destination_or_its_constraint(plan):  # karpenter#711
    zoned = [node("a", labels={names.ZONE: "z1"}), node("b", pool=None, labels={names.ZONE: "z2"})]
    pods = [pod("web", "a"), pod("api", "a"), pod("db", "a", nodeSelector={names.ZONE: "z1"})]
    [answer] = plan(consolidating(), zoned, pods, flags=["--node", "a"]).values()
    assert (answer["verdict"], answer["blocker"]) == ("stays", "no-room")
    assert {p["pod"]: p["to"] for p in answer["pods"]} == {"default/web": "b", "default/api": "b", "default/db": None}
    assert [names.ZONE in p["note"] for p in answer["pods"] if not p["to"]] == [True]


def test_named_node_is_not_offered_a_node_that_goes(plan):
    parts = [loaded("a", 0.1), loaded("b", 0.5, annotations=DO_NOT_DISRUPT), loaded("c", 1, pool=None)]
    assert [p["to"] for p in plan(consolidating(), *parts, flags=["--node", "b"])["b"]["pods"]] == ["c"]


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        ([], "no policy selects it"),
        ([consolidating(name="other")], "no policy selects it"),
        ([policy()], "no reason to drain it applies"),
        ([consolidating(mode="Guard")], "its policy's mode is Guard"),
        ([consolidating(), pdb("a-1", minAvailable=1)], "so it can never allow this"),
        ([consolidating(offerings=SIZES)], "its provider cannot launch a replacement"),
        ([consolidating(offerings=[offering()], provider=WEBHOOK)], "it has no known price, so it is not replaced"),
        ([consolidating(offerings=SIZES, provider=WEBHOOK, minSavings="70%")], "less than minSavings"),
    ],
)
def test_node_that_stays_says_why(plan, parts, why):
    answer = plan(parts, loaded("a", 1, kind=LARGE))["a"]
    assert answer["verdict"] == "stays" and answer["why"].endswith(why)


@pytest.mark.parametrize("mode", ["observe", "guard"])
def test_lower_mode_drains_nothing_and_says_so(plan, mode):
    plans = plan(BUYING, HALF_EMPTY, flags=["--mode", mode]).values()
    assert {(p["verdict"], p["why"]) for p in plans} == {("stays", f"drainlog runs with --mode {mode.capitalize()}")}


def test_other_reasons_are_shown_with_their_deadline_and_their_queue(write):
    nodes = [node("a", age="3h"), node("b", age="2h"), pod("job", "a", annotations=DO_NOT_DISRUPT)]
    text = command("-f", write("dump.json", policy(expireAfter="1h", terminationGracePeriod="10m"), nodes)).stdout
    for part in ("a would be drained now: Expired", "expireAfter is 1h", "deleted in 9m30s if still there"):
        assert part in text
    assert text.endswith("would drain 1 of 2 nodes; 1 more would be due, and wait.\n")


def test_given_policy_replaces_its_namesake_in_the_dump(plan, write):
    flags = ["--policy", write("policy.json", consolidating(consolidationPolicy="WhenEmpty"))]
    assert set(verdicts(plan(BUYING, HALF_EMPTY, flags=flags)).values()) == {"stays"}


def test_dump_with_no_pods_is_pointed_out(write):
    assert "has no pods" in command("-f", write("dump.json", consolidating(), node("a"))).stderr


@pytest.mark.parametrize(
    ("parts", "flags", "error"), [([BUYING], [], "no nodes"), (HALF_EMPTY, ["--node", "x"], "'x'")]
)
def test_bad_input_is_named(plan, parts, flags, error):
    with pytest.raises(BadInput, match=error):
        plan(parts, flags=flags)


async def on_log(run, url, *flags):
    await record(run.simulation.controller.log, url, "default")
    return await harness.run("plan", "--database-url", url, "-o", "json", *flags)


async def test_log_that_was_only_observed_shows_what_manage_would_do(database_url, write):
    run = simulate(BUYING, HALF_EMPTY, mode="Observe")
    eager = write("policy.json", consolidating(consolidateAfter="0s"))
    result = await on_log(run, database_url, "--policy", eager)
    assert verdicts(by_node(result.out)) == {"a": "drain", "b": "later", "c": "stays"}
    assert "not recording" in result.err


async def test_log_that_stops_in_the_middle_of_a_plan_shows_the_rest(database_url):
    plans = by_node((await on_log(simulate(BUYING, HALF_EMPTY, duration="47s"), database_url)).out)
    assert verdicts(plans) == {"a": "draining", "b": "later", "c": "stays"}
    assert [plans[name]["pods"][0]["to"] for name in "ab"] == ["c", "c"]


def test_each_pod_has_its_fate_and_rule_and_says_why_it_cannot_be_surged(plan):
    rules = [{"name": "jobs", "action": "WaitCompleted", "ownerKinds": ["Job"]}]
    pods = [
        pod("bare", "a", owner=None),
        pod("web", "a", owner="Deployment"),
        pod("db", "a", owner="StatefulSet"),
        pod("etl", "a", owner="Job"),
    ]
    found = plan(policy(podRules=rules), node("a"), node("b"), pods, flags=("--node", "a"))["a"]["pods"]
    told = {each["pod"].removeprefix("default/"): each for each in found}
    assert {name: (each["fate"], each["rule"]) for name, each in told.items()} == {
        "web": ("surge", None),
        "db": ("announce", None),
        "bare": ("waiting", None),
        "etl": ("waiting", "jobs"),
    }
    assert told["db"]["note"] == (
        "it is the only pod of statefulset/default/db, which will be down while it moves, since no Deployment owns it"
    )
    assert told["bare"]["note"] == "it has no owner, so nothing would bring it back"


def test_a_real_dump_with_no_deployments_says_so(write):
    real = pod("web", "a", owner="Deployment", metadata={"resourceVersion": "1"})
    assert "the dump has no Deployments" in command("-f", write("dump.json", node("a"), real)).output


def test_a_node_that_a_pdb_keeps_has_a_remedy_and_says_why_a_surge_is_none(write):
    rules, sole = consolidating(), pod("x", "a", owner="ReplicaSet")
    dump = write("dump.json", rules, node("a"), node("b", "other"), sole, pdb("x", minAvailable=1))
    text = " ".join(command("-f", dump).stdout.split())
    assert "it cannot be surged, since no Deployment owns it. To move it, scale replicaset/default/x to 2" in text
