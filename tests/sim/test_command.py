"""`drainlog simulate` as a process."""

import asyncio
import json
import os
import subprocess
import sys

import asyncpg

from tests.scenario import EXAMPLES, daemon_set, deployment, manifest, node, offering, pdb, policy, stop_controller

INCIDENT = EXAMPLES / "pdb-blocks-termination.yaml"


def run(*arguments, **environment):
    command = [sys.executable, "-m", "drainlog", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)


def test_json_lists_every_request_and_nothing_heavy_is_loaded():
    done = run(INCIDENT, "--output", "json", PYTHONPROFILEIMPORTTIME="1", DRAINLOG_DATABASE_URL="not used")
    result = json.loads(done.stdout)
    [delete] = [a for a in result["actions"] if a["action"] == "delete" and "api" in a["pod"]]
    del delete["pod"]
    assert delete == {
        "at": 619170.0,
        "action": "delete",
        "node": "node-a",
        "reason": "Expired",
        "outcome": "ok",
        "graceSeconds": 30,
    }
    assert result["summary"].items() >= {"nodesTerminated": 1, "evictions": 0, "forcedDeletions": 2}.items()
    assert "msgspec" in done.stderr
    assert [name for name in ("aiohttp", "sqlalchemy", "kubernetes_asyncio", "asyncpg") if name in done.stderr] == []


def test_timeline_ends_where_duration_says():
    output = run(INCIDENT, "--duration", "169h").stdout
    assert "drain started: Expired" in output
    assert output.endswith("Draining  node-a\n")


def test_output_is_the_same_under_any_hash_seed(tmp_path):
    spec = {"duration": "2h", "autoscale": True, "steps": [stop_controller("31m", "2m")]}
    objects = [
        manifest("drainlog.dev/v1alpha1", "Scenario", "busy", spec=spec),
        policy(expireAfter="30m", terminationGracePeriod="5m", budgets=[{"nodes": "2"}], offerings=[offering()]),
        daemon_set("logs"),
        *(node(f"n{n}") for n in range(6)),
        *(deployment(name, 8, cpu="700m", start_after="20s") for name in ("api", "web", "jobs")),
        *(pdb(name, maxUnavailable=1) for name in ("api", "web")),
    ]
    (file := tmp_path / "busy.json").write_text(json.dumps(objects))
    first, second = (run(file, "-o", "json", PYTHONHASHSEED=seed).stdout for seed in "12")
    assert json.loads(first)["summary"]["nodesTerminated"] > 6
    assert first == second


async def test_run_is_recorded_once_under_a_name(database_url):
    arguments = (INCIDENT, "--database-url", database_url, "--cluster", "trial")
    first, second = await asyncio.to_thread(lambda: [run(*arguments), run(*arguments)])
    assert (first.returncode, second.returncode) == (0, 2)
    assert "new name with --cluster" in second.stderr
    connection = await asyncpg.connect(database_url)
    try:
        rows = await connection.fetch("SELECT cluster, node, reason, phase, forced FROM drainlog.disruptions")
    finally:
        await connection.close()
    assert [tuple(row) for row in rows] == [("trial", "node-a", "Expired", "Done", 2)]
