"""Follows the recipe for a new reason on a copy of the source. The limits must cover it with no further change."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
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


# Each is the limit of a pool of four that are all due, and how many of them may then be drained in ten minutes.
POOLS = {
    "unlimited": ({}, 4),
    "budget": ({"budgets": [{"nodes": "2"}]}, 2),
    "budget-that-names-it": ({"budgets": [{"nodes": "1", "reasons": ["Rusty"]}]}, 1),
    "budget-that-does-not": ({"budgets": [{"nodes": "1", "reasons": ["Drifted"]}]}, 4),
    "max-disrupted": ({"maxDisrupted": 3}, 3),
    "cool-down": ({"budgets": [{"nodes": "1"}], "terminationGracePeriod": "10s"}, 1),
    "window": ({"windows": [CLOSED]}, 0),
    "minimum": ({"minNodes": 3}, 1),
    "minimum-per-zone": ({"minNodesPerZone": 2}, 2),
}


def test_every_limit_covers_a_new_reason(source, tmp_path):
    parts = []
    for pool, (limit, _) in POOLS.items():
        parts.append(s.policy(pool, **{"budgets": [], "maxDisrupted": "100%"} | limit))
        for name in (f"{pool}-{i}" for i in range(4)):
            parts += [s.node(name, pool), s.pod(name, name, annotations=s.DO_NOT_DISRUPT)]
    (tmp_path / "pools.yaml").write_text(yaml.safe_dump_all(parts))
    command = [sys.executable, "-m", "drainlog", "simulate", tmp_path / "pools.yaml", "--duration", "10m", "-o", "json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    drains = [action for action in json.loads(done.stdout)["actions"] if action["action"] == "taint"]
    assert {drain["reason"] for drain in drains} == {"Rusty"}
    draining = Counter(drain["node"].rpartition("-")[0] for drain in drains)
    assert {pool: draining[pool] for pool in POOLS} == {pool: most for pool, (_, most) in POOLS.items()}
