"""What the reports say of interruptions, and of drains by cordon."""

import pytest

from drainlog.audit.lint import lint_cluster
from drainlog.audit.plan import plan_cluster
from drainlog.audit.timeline import decision_text
from drainlog.model import names
from drainlog.model.decisions import DrainEnded
from drainlog.web.app import console_app
from tests.audit.test_explain import recorded, url  # noqa: F401
from tests.recorded import at, drainlog, stamp, store
from tests.rules.test_groups import ROLL, pool
from tests.rules.test_interruptions import ON, condition, interrupt_at, taint
from tests.rules.test_interruptions import stuck as spot
from tests.rules.test_others_cordons import ADOPT, cordon, stuck
from tests.scenario import DO_NOT_DISRUPT, annotate, delete, drain, node, pod, policy, simulate
from tests.web.conftest import serving

TAKE_OVER = "`drainlog drain a --deadline 30m`"
CORDONED = [node("a"), node("spare", pool=None), pod("web", "a"), cordon("1m")]


@pytest.fixture
def explained(recorded):  # noqa: F811
    async def explained(*parts, subject="a", when=None, **options):
        return await (await recorded(*parts, **options))(subject, when)

    return explained


@pytest.mark.parametrize(
    ("spec", "mode", "offered"),
    [
        ({}, "Manage", [TAKE_OVER, "set adoptCordonsAfter"]),
        ({}, "Guard", ["set adoptCordonsAfter"]),
        ({"terminationGracePeriod": "5m"}, "Observe", ["set adoptCordonsAfter", "--mode guard"]),
        (ADOPT, "Observe", ["--mode guard"]),
        (ADOPT, "Guard", [f"adopt it at {stamp('11m')}"]),
    ],
)
async def test_explain_offers_only_the_ways_that_end_a_stuck_kubectl_drain(explained, spec, mode, offered):
    told = await explained(stuck(**spec), mode=mode, duration="5m")
    ways = [TAKE_OVER, "set adoptCordonsAfter", "--mode guard", f"adopt it at {stamp('11m')}"]
    assert [way for way in ways if way in told["To end it"]] == offered
    assert f"cordoned at {stamp('1m')}" in told["Why"] and "PDB" in told["Held by"]
    assert "terminationGracePeriod" not in told["Deadline"] and "Waiting" not in told


async def test_explain_offers_to_take_over_a_handlers_drain(explained):
    assert TAKE_OVER in (await explained(spot(interruption=None), taint(names.SPOT_TAINT)))["To end it"]


async def test_in_guard_an_adopted_drain_gets_its_deadline_from_the_policy_alone(explained):
    told = await explained(stuck(adoptCordonsAfter="10m"), mode="Guard")
    assert "terminationGracePeriod" in told["To end it"] and "drainlog drain" not in told["To end it"]
    assert told["Why"] == f"someone else had kept it cordoned since {stamp('1m')}, and adoptCordonsAfter was 10m."


async def test_a_node_that_was_emptied_is_not_said_to_be_removed(explained):
    told = await explained(stuck(**ADOPT), mode="Guard")
    assert told[""].startswith("a is not being drained") and "emptied, and stayed cordoned" in told["Earlier"]
    gone = await explained(stuck(), delete("5m", "Pod", "db"), delete("20m", "Node", "a"))
    assert "without being drained" not in gone[""] and "emptied" in gone["Earlier"]
    [(when, ended)] = simulate(stuck(), delete("5m", "Pod", "db")).events(DrainEnded)
    assert decision_text(ended, when)[0] == "Done: the node is empty, and stays cordoned"


async def test_explain_says_when_a_cordon_is_adopted(explained):
    told = await explained(policy(**ADOPT), CORDONED, mode="Guard", duration="5m")
    assert stamp("11m") in told["Cordoned"] and "but for a cordon" in told["Mode"]
    again = await explained(policy(**ADOPT), CORDONED, drain("2m", "a"), drain("4m", "a", None), duration="5m")
    assert stamp("14m") in again["Cordoned"]
    assert "starts no clock" in (await explained(policy(**ADOPT), CORDONED, mode="Observe"))["Cordoned"]


async def test_explain_names_a_notice_and_what_it_overrode(explained):
    parts = spot(), pod("web", "a", annotations=DO_NOT_DISRUPT), interrupt_at(stamp("9m"))
    told = await explained(*parts, subject="pod/web")
    assert told["Why"] == f"it had the notice {names.INTERRUPT_AT}; the machine was to go at {stamp('9m')}."
    assert "an interruption lifts that" in told["Protection"]
    parts = spot(expireAfter="1s"), pod("web", "a", annotations=DO_NOT_DISRUPT), condition("PreemptScheduled")
    assert "an interruption lifts that" in (await explained(*parts, subject="pod/web"))["Protection"]
    ignored = await explained(spot(interruption=None), taint(names.REBALANCE_TAINT))
    assert names.REBALANCE_TAINT in ignored["Notice"] and "interruption" in ignored["Notice"]


async def test_status_history_and_the_console(database_url):
    others = [node("b", pool=None, unschedulable=True), node("c"), taint(names.REBALANCE_TAINT, name="c")]
    await store(simulate(policy(**ADOPT, **ON), CORDONED, others, duration="5m"), database_url)
    status = (await drainlog(database_url, "status", "-o", "json")).json
    assert [(each["node"], each["adoptAt"]) for each in status["cordoned"]] == [("a", stamp("11m")), ("b", None)]
    table = (await drainlog(database_url, "status")).out
    assert (table.count("starts no clock"), table.count("adopted in")) == (1, 1)
    for spelling in ("AtRisk", "atrisk"):
        assert [
            d["node"] for d in (await drainlog(database_url, "history", "--reason", spelling, "-o", "json")).json
        ] == ["c"]
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        assert (await site.get("/")).body.count("starts no clock") == 1
        assert [each["node"] for each in await site.items("drains?reason=AtRisk")] == ["c"]
        parameters = (await site.api("/openapi.json"))["paths"]["/api/v1/drains"]["get"]["parameters"]
    [reasons] = [each["schema"]["enum"] for each in parameters if each["name"] == "reason"]
    assert {"Interrupted", "AtRisk", "Cordoned", "Unknown"} <= set(reasons)


def test_lint_reports_a_cordon_unless_something_will_end_it():
    def problems(*parts):
        findings = lint_cluster(simulate(*parts, duration="3h").state, at("3h")).findings
        return [finding.problem for finding in findings if finding.code == "bare-cordon"]

    [problem] = problems(stuck())
    assert "someone else's drain" in problem
    later = ADOPT | {"adoptCordonsAfter": "1d"}
    assert problems(stuck(**later)) == problems(policy(**later), CORDONED) == []
    assert len(problems(policy(**later), CORDONED, annotate("0s", "a", {names.HOLD: "true"}))) == 1


def test_plan_says_why_a_notice_starts_no_drain():
    run = simulate(spot(interruption=None), annotate("1m", "a", {names.INTERRUPT_AT: stamp("1h")}), duration="5m")
    [idle] = plan_cluster(run.state, at("5m"), "a").nodes
    assert idle.why == f"it has {names.INTERRUPT_AT}, which starts no drain unless its policy sets interruption"


async def test_explain_says_that_a_drain_waits_for_its_replacement(explained):
    told = await explained(pool(**ROLL), node("a"), pod("web", "a"), launchTime="8m", duration="5m")
    assert told["To end it"] == "wait for its replacement to be Ready."


def test_plan_knows_that_a_cordoned_node_stays():
    [tracked] = plan_cluster(simulate(stuck(), duration="5m").state, at("5m"), "a").nodes
    assert "cordoned" in tracked.why
    assert [each.note for each in tracked.pods if "agent" in each.pod] == ["it is not evicted, and stays on the node"]
    [waiting] = plan_cluster(
        simulate(policy(**ADOPT), CORDONED, mode="Guard", duration="5m").state, at("5m"), "a"
    ).nodes
    assert stamp("11m") in waiting.why
