"""Follows the recipe for a new reason on a copy of the source. The limits must cover it with no further change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import drainlog
from tests import scenario as s

MODULE = """
from drainlog.model.policy import Reason
from drainlog.rules.reasons.spec import Cause, ReasonSpec

SPEC = ReasonSpec(Reason.RUSTY, lambda state, node, ctx: Cause(Reason.RUSTY, (), {}))
"""
ROW = 'Case(rusty.SPEC, "", _H, _H, _I, Phase.DRAINING),'
CLOSED = {"schedule": "0 12 1 7 *", "duration": "1h"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    package = shutil.copytree(Path(drainlog.__file__).parent, root / "drainlog")

    def add(file, after, text):
        before, found, rest = (package / file).read_text().partition(after)
        assert found
        (package / file).write_text(f"{before}{after}{text}{rest}")

    add("model/policy.py", '    CORDONED = "Cordoned"\n', '    RUSTY = "Rusty"\n')
    (package / "rules/reasons/rusty.py").write_text(MODULE)
    add("rules/table.py", "from typing import NamedTuple\n", "from drainlog.rules.reasons import rusty\n")
    add("rules/table.py", "\nCASES = (\n", ROW)
    return root


@pytest.mark.parametrize(
    ("limit", "drained"),
    [
        ({}, 4),
        ({"budgets": [{"nodes": "2"}]}, 2),
        ({"budgets": [{"nodes": "1", "reasons": ["Rusty"]}]}, 1),
        ({"budgets": [{"nodes": "1", "reasons": ["Drifted"]}]}, 4),
        ({"maxDisrupted": 3}, 3),
        ({"windows": [CLOSED]}, 0),
        ({"minNodes": 3}, 1),
        ({"minNodesPerZone": 2}, 2),
    ],
    ids=str,
)
def test_every_limit_covers_a_new_reason(source, tmp_path, limit, drained):
    held = [s.pod(name, name, annotations=s.DO_NOT_DISRUPT) for name in "abcd"]
    policy = s.policy(**{"budgets": [], "maxDisrupted": "100%"} | limit)
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump_all([policy, *map(s.node, "abcd"), *held]))
    command = [sys.executable, "-m", "drainlog", "simulate", tmp_path / "pool.yaml", "--duration", "10m", "-o", "json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [drain["reason"] for drain in json.loads(done.stdout)["drains"]] == ["Rusty"] * drained
