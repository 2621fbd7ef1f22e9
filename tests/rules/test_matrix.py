"""Every cell of "What overrides what", run in the simulator; and the command and the page that show the table."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from drainlog.audit.matrix import HEADINGS, general_matrix
from drainlog.cli import app
from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.decisions import DrainStarted
from tests.rules.incidents import NEW_IMAGE, node_pool
from tests.scenario import DO_NOT_DISRUPT, daemon_set, drain, minutes, node, patch, pdb, pod, policy

TGP = {"terminationGracePeriod": "20m"}
REASONS = {
    "Manual": {},
    "Unhealthy": {"repair": [{"condition": "KernelDeadlock", "status": "True", "after": "1m"}]},
    "Interrupted": {"interruption": {"deadline": "3m"}},
    "AtRisk": {"interruption": {}},
    "Cordoned": {"adoptCordonsAfter": "1m"},
    "Expired": {"expireAfter": "1m"},
    "Drifted": {"desiredNode": NEW_IMAGE},
    "Empty": {"consolidateAfter": "1m", "consolidationPolicy": "WhenEmpty"},
    "Underutilized": {"consolidateAfter": "1m"},
}
COLUMNS = ("pod", "pdb", "node", "budget", "max-disrupted", "no-room")

# What becomes of the pod on the node. A number is the minutes from the start of Draining until it has been forced out.
STAYS, WAITS, EVICTED = "no drain starts", "waits for ever", "evicted"
ROWS = [
    ("Manual", {}, (WAITS, WAITS, EVICTED, EVICTED, EVICTED, EVICTED)),
    ("Manual", TGP, (20, 20, EVICTED, EVICTED, EVICTED, EVICTED)),
    ("Interrupted", TGP, (EVICTED, 3, EVICTED, EVICTED, EVICTED, EVICTED)),
    ("AtRisk", {}, (WAITS, WAITS, EVICTED, STAYS, STAYS, STAYS)),
    ("AtRisk", TGP, (20, 20, EVICTED, STAYS, STAYS, STAYS)),
    ("Cordoned", {}, (WAITS, WAITS, EVICTED, EVICTED, STAYS, EVICTED)),
    ("Cordoned", TGP, (20, 20, EVICTED, EVICTED, STAYS, EVICTED)),
    ("Unhealthy", TGP, (0, 0, 0, 0, STAYS, 0)),
    ("Expired", {}, (WAITS, WAITS, EVICTED, STAYS, STAYS, EVICTED)),
    ("Expired", TGP, (20, 20, EVICTED, STAYS, STAYS, EVICTED)),
    ("Expired", {"enforceExpireAfter": True}, (EVICTED, 10, EVICTED, EVICTED, STAYS, EVICTED)),
    ("Expired", {"enforceExpireAfter": True, **TGP}, (EVICTED, 20, EVICTED, EVICTED, STAYS, EVICTED)),
    ("Drifted", {}, (STAYS,) * 6),
    ("Drifted", TGP, (20, 20, STAYS, STAYS, STAYS, STAYS)),
    ("Empty", {}, (STAYS, STAYS, STAYS, STAYS, STAYS, EVICTED)),  # a DaemonSet's pod needs no room
    ("Empty", TGP, (STAYS, STAYS, STAYS, STAYS, STAYS, EVICTED)),
    ("Underutilized", {}, (STAYS,) * 6),
    ("Underutilized", TGP, (STAYS,) * 6),
]
CELLS = [
    pytest.param(reason, spec, column, fate, id="-".join([reason, *spec, column]))
    for reason, spec, fates in ROWS
    for column, fate in zip(("nothing", *COLUMNS), (0 if reason == "Unhealthy" else EVICTED, *fates), strict=True)
]


def cell(reason, spec, column):
    """Node `a` is due for the reason, and the column's obstacle alone is in the way."""
    limits = {"budgets": [{"nodes": "0" if column == "budget" else "100%"}], "maxDisrupted": 1}
    options = {"cpu": "1", "annotations": DO_NOT_DISRUPT if column == "pod" else None}
    parts = [
        policy(**REASONS[reason], **spec, **limits),
        node("a", annotations=DO_NOT_DISRUPT if column == "node" else None),
        node("spare", pool=None, cpu="500m" if column == "no-room" else 8),
        daemon_set("web", nodeSelector={"kubernetes.io/hostname": "a"}, **options)
        if reason == "Empty"
        else pod("web", "a", **options),
    ]
    if column == "pdb":
        parts.append(pdb("web", minAvailable=1))
    if column == "max-disrupted":
        parts.append(node("busy", annotations={names.DRAIN: "true"}))
    if reason == "Manual":
        parts.append(drain("1m", "a"))
    if taint := {"Interrupted": names.SPOT_TAINT, "AtRisk": names.REBALANCE_TAINT}.get(reason):
        parts.append(patch("1m", "Node", "a", spec={"taints": [{"key": taint, "effect": "NoSchedule"}]}))
    if reason == "Cordoned":
        parts.append(patch("1m", "Node", "a", spec={"unschedulable": True}))
    if reason == "Unhealthy":
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "KernelDeadlock")]
        parts.append(patch("1m", "Node", "a", status={"conditions": conditions}))
    return parts


def fate_of(run, reason):
    started = {event.reason for _, event in run.events(DrainStarted, "a")}
    if not started:
        return STAYS
    assert started == {reason}
    if run.actions("evict", node="a", outcome="ok"):
        return EVICTED
    if not run.actions("delete", node="a"):
        return WAITS
    [delete] = run.actions("delete", node="a")
    began = (run.times("taint", node="a") or [at for at, _ in run.events(DrainStarted, "a")])[0]
    return round((delete.at + 1000 * delete.grace_seconds - began) / minutes(1))


@pytest.mark.parametrize(("reason", "spec", "column", "fate"), CELLS)
def test_cell(simulate, reason, spec, column, fate):
    assert fate_of(simulate(*cell(reason, spec, column)), reason) == fate


def test_manual_shows_the_current_table():
    rows = [HEADINGS, ["---"] * len(HEADINGS), *(row.cells() for row in general_matrix().rows)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    page = (Path(__file__).parents[2] / "docs/overrides.md").read_text()
    assert f"\n\n{table}\n\n" in page, f"Put this in docs/overrides.md:\n{table}"


def matrix(*arguments):
    return CliRunner().invoke(app, ["matrix", *map(str, arguments)], catch_exceptions=False).stdout


def test_command_prints_every_case():
    lines = [" ".join(line.split()) for line in matrix().splitlines()]
    assert "Expired, enforceExpireAfter evicted at once holds ignored ignored stops no TGP, or else 10m" in lines
    assert "Drifted, with no TGP stops stops stops stops stops yes none" in lines


def test_command_works_the_table_out_for_each_policy(tmp_path):
    own = policy("own", nodePool="web", terminationGracePeriodByReason={"Drifted": "Never"}, enforceExpireAfter=True)
    (file := tmp_path / "policies.json").write_text(json.dumps([node_pool(terminationGracePeriod="4h"), own]))
    pool, own = ({row["reason"]: row for row in m["rows"]} for m in json.loads(matrix("--policy", file, "-o", "json")))
    assert (pool["Drifted"]["pdb"], pool["Drifted"]["deadline"], pool["Drifted"]["budgets"]) == ("holds", "4h", ["10%"])
    assert pool["Expired"]["budget"] == "ignored"
    assert (own["Drifted"]["pdb"], own["Drifted"]["deadline"]) == ("stops", "none")
    assert (own["Expired"]["podDoNotDisrupt"], own["Expired"]["deadline"]) == ("evicted at once", "4h")
    assert "Unhealthy (repair is not set)" in " ".join(matrix("--policy", file).split())


def test_command_refuses_a_bad_policy(tmp_path):
    (file := tmp_path / "policy.json").write_text(json.dumps(policy(expiresAfter="1h")))
    with pytest.raises(BadInput, match="expireAfter"):
        matrix("--policy", file)
