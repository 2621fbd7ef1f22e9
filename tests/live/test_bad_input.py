"""Each mistake gets one message and the documented exit status."""

import json

import pytest

from drainlog.sandbox.ports import free_ports
from tests.live.harness import run
from tests.live.objects import policy


def refused(result, status, *words):
    assert (result.status, result.out) == (status, ""), result
    assert "Traceback" not in result.err
    assert "hunter2" not in result.err
    for word in words:
        assert word in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--mode", "destroy"], ["--mode", "destroy"]),
        (["serve", "--listen", "8080"], ["--listen", "127.0.0.1:8080"]),
        (["serve", "--cluster", "a b"], ["not a cluster name"]),
        (["serve", "--policy", "absent.yaml"], ["absent.yaml"]),
        (["serve", "--kubeconfig", "absent"], ["absent"]),
        (["status"], ["drainlog serve", "--database-url"]),
        (["status", "--database-url", "mysql://me:hunter2@127.0.0.1/db"], ["not a database URL"]),
        (["history", "--from", "yesterday"], ["--from", "2h"]),
        (["replay", "--from", "1h", "--to", "2h"], ["later than"]),
        (["drain", "a", "--deadline", "soon"], ["--deadline", "soon"]),
    ],
)
async def test_bad_arguments(arguments, words):
    refused(await run(*arguments), 2, *words)


async def test_a_bad_policy_is_named_with_a_fix(tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(policy(expiresAfter="1h")))
    result = await run("serve", env={"DRAINLOG_POLICY": str(tmp_path / "policy.json")})
    refused(result, 2, "policy.json", "spec.expiresAfter", "Did you mean expireAfter?")


async def test_dependencies_that_do_not_answer(cluster, tmp_path):
    [port] = free_ports(1)
    url = f"postgresql://me:hunter2@127.0.0.1:{port}/db"
    serve = ("serve", "--listen", "127.0.0.1:0", "--database-url", url, "--kubeconfig")
    refused(await run(*serve, cluster.kubeconfig()), 3, "cannot reach Postgres")
    refused(await run("migrate", "--database-url", url), 3, "cannot reach Postgres")

    config = json.loads(cluster.kubeconfig().read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (tmp_path / "config").write_text(json.dumps(config))
    refused(await run(*serve, tmp_path / "config"), 3, f"127.0.0.1:{port}")


async def test_names_that_are_not_known(cluster, drainlog):
    await cluster.add_node("node-a")
    refused(await drainlog("status"), 2, "drainlog migrate")
    await (await drainlog.serve()).stop()

    refused(await drainlog("status", "--cluster", "prod"), 2, "prod", "default")
    refused(await drainlog("hold", "node-b"), 2, "Did you mean node-a?")
    refused(await drainlog("replay", "--node", "node-b"), 2, "Did you mean node-a?")
    refused(await drainlog("drain", "node-b"), 2, "Did you mean node-a?")

    await drainlog.sql("UPDATE clusters SET uid = 'another'")
    refused(await drainlog("serve", "--listen", "127.0.0.1:0"), 2, "--cluster")


async def test_with_no_database_url_the_commands_find_the_embedded_postgres(cluster, drainlog):
    del drainlog.env["DRAINLOG_DATABASE_URL"]
    await cluster.add_node("a")
    replica = await drainlog.serve()
    assert (await drainlog("status", "--output", "json")).json()["running"] is True
    assert await replica.stop() == 0
    assert (await drainlog("status", "--output", "json")).json()["nodes"] == 1


@pytest.mark.parametrize("before", [["status"], ["serve", "--policy"], ["history", "--from"]])
async def test_a_database_url_in_the_wrong_place_is_not_echoed(before):
    refused(await run(*before, "postgresql://me:hunter2@127.0.0.1:1/db"), 2, "--database-url")


@pytest.mark.parametrize(("output", "shown"), [("json", "zoë"), ("table", r"zo\xeb")])
async def test_a_name_that_the_locale_cannot_show(tmp_path, output, shown):
    metadata = {"name": "zoë", "annotations": {"drainlog.dev/drain": "true"}}
    (tmp_path / "f").write_text(json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": metadata}))
    result = await run("simulate", tmp_path / "f", "-o", output, env={"PYTHONIOENCODING": "ascii"})
    assert (result.status, shown in result.out) == (0, True), result
