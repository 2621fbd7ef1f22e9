"""A cost that is not known is said to be so, and is never shown as 0."""

import json

import pytest
from typer.testing import CliRunner

from drainlog.cli import app
from tests.planner.pools import ANY_NUMBER, SIZES, consolidating, loaded
from tests.prices.cluster import dump

WEBHOOK = {"type": "Webhook", "url": "http://127.0.0.1:9/v1"}


@pytest.fixture
def run(tmp_path):
    def run(command, *items):
        """Returns the text and the JSON."""
        arguments = [*command.split(), str(dump(tmp_path, *items))]
        text, data = (CliRunner().invoke(app, arguments + more).stdout for more in ([], ["-o", "json"]))
        return text, json.loads(data)

    return run


def test_plan_says_that_replacement_is_off_and_the_saving_unknown(run):
    text, report = run("plan -f", consolidating(provider=WEBHOOK), *loaded("a", 0.5), *loaded("b", 1, 1))
    assert (report["hourlySaving"], report["unpricedNodes"], report["priceGaps"][0]["nodes"]) == (None, 1, ["a", "b"])
    gap, summary = text.splitlines()[-2:]
    assert gap.startswith("Policy web: Replacement is off, since it has no offerings.")
    assert "`drainlog offerings web`" in gap
    assert summary == "Mode Manage would drain 1 of 2 nodes, saving an unknown amount on 1 node with no price."


def test_plan_says_what_a_partial_saving_leaves_out(run):
    rules = consolidating(provider=WEBHOOK, offerings=SIZES, **ANY_NUMBER)
    text, report = run("plan -f", rules, *loaded("a", price=0.2), *loaded("b"))
    assert (report["hourlySaving"], report["unpricedNodes"]) == (0.2, 1)
    assert "Replacement is off for 1 node with no price." in text
    assert text.endswith("saving 0.20 an hour and an unknown amount on 1 node with no price.\n")


def test_a_plan_that_removes_nothing_saves_nothing(run):
    assert run("plan -f", consolidating(), *loaded("a", 1))[1]["hourlySaving"] == 0


@pytest.mark.parametrize(
    ("prices", "cost", "unpriced", "line"),
    [
        ((None, None), None, 4, None),
        ((0.5, None), 1, 2, "Cost      1.00, and an unknown amount for 2h of nodes with no price"),
        ((0.001, 0.001), 0.004, 0, "Cost      0.004"),
    ],
)
def test_simulate(run, prices, cost, unpriced, line):
    text, report = run("simulate --duration 2h", *loaded("a", price=prices[0]), *loaded("b", price=prices[1]))
    assert (report["summary"]["cost"], report["summary"]["unpricedNodeHours"]) == (cost, unpriced)
    assert next((each.strip() for each in text.splitlines() if "Cost" in each), None) == line
