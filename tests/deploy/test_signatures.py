"""Signatures on the real API server, under the chart's admission policy."""

import yaml

from deploy.render import MANIFESTS
from drainlog.kube.client import connect
from drainlog.kube.signature import signature, unsigned
from drainlog.model.names import BY, DRAIN, HOLD, PAUSED, WHY
from drainlog.sandbox.client import MERGE
from tests import recorded
from tests.live.harness import NODES, annotate, tainted
from tests.live.inside import inside
from tests.live.objects import policy

NODE, NAMESPACE = f"{NODES}/a", "/api/v1/namespaces/kube-system"
ALICE, BOB, KUBECTL = "admin", "kubelet", "kubectl-annotate"  # the two users have every right


async def test_nobody_signs_as_another_and_each_request_is_put_down_to_its_maker(cluster, drainlog):
    async def patch(user, path, annotations, manager="drainlog", dry=False):
        query, body = f"?fieldManager={manager}{'&dryRun=All' * dry}", {"metadata": {"annotations": annotations}}
        reply = await cluster.request("PATCH", path + query, body, user=user, content_type=MERGE)
        return "ok" if reply.status == 200 else "denied" if "nobody may sign" in reply.body["message"] else reply.body

    async def in_force():
        return await patch(BOB, NODE, {DRAIN: "true", DRAIN + BY: ALICE}, dry=True) == "denied"

    async def run(user, *arguments):
        done = await recorded.drainlog(None, *arguments, "--kubeconfig", cluster.kubeconfig(user))
        assert done.status == 0, done
        return done.out

    async def ours(path):
        notes = (await cluster.get(path))["metadata"].get("annotations", {})
        return {key: value for key, value in notes.items() if key.startswith("drainlog.dev/")}

    async def stopped(name, by):
        statement = "SELECT * FROM holds_and_pauses WHERE name = $1 AND requested_by = $2 AND until IS NULL"
        [row] = await drainlog.rows(statement, name, by, timeout=20)
        return row["request_reason"], row["request_signed"], row["expires_at"] is not None

    objects = yaml.load_all(MANIFESTS.read_text(), yaml.CSafeLoader)
    await cluster.apply(*(each for each in objects if each and each["metadata"]["name"] == "drainlog-signatures"))
    await cluster.add_node("a", {"pool": "web"})
    await cluster.wait_for(in_force)
    async with inside(drainlog, policy(), policy("db")) as replica:
        await replica.acts()

        await run(ALICE, "hold", "a", "--for", "1h", "--reason", "dump\nthe heap")
        assert await stopped("a", ALICE) == ("dump the heap", True, True)
        for path in (NODE, f"{NODE}/status"):
            for edit, answer in (
                ({HOLD: "true"}, "denied"),
                ({HOLD + WHY: "another"}, "denied"),
                ({HOLD + BY: "carol"}, "denied"),
                ({"team": "a"}, "ok"),
                ({HOLD: None}, "ok"),
                ({HOLD + WHY: None}, "ok"),
                ({HOLD: "true", **unsigned(HOLD)}, "ok"),
            ):
                assert await patch(BOB, path, edit, dry=True) == answer, (path, edit)
        assert (await cluster.request("PUT", NODE + "?dryRun=All", await cluster.get(NODE), user=BOB)).status in (
            200,
            409,
        )

        assert await patch(BOB, NODE, {HOLD: "true"}, KUBECTL) == "ok"  # which leaves her signature behind
        assert await stopped("a", KUBECTL) == (None, False, False)
        renamed = (await cluster.get(NODE))["metadata"]["managedFields"]
        renamed = [each | {"manager": "drainlog"} for each in renamed if each["manager"] == KUBECTL]
        reply = await cluster.request(
            "PATCH", NODE, {"metadata": {"managedFields": renamed}}, user=BOB, content_type=MERGE
        )
        assert "nobody may sign" in reply.body["message"]
        assert f"removed {HOLD + BY}, {HOLD + WHY}" in await run(BOB, "unmark")
        assert f"replaces the hold by the field manager {KUBECTL}" in await run(BOB, "hold", "a", "--reason", "mine")
        assert await stopped("a", BOB) == ("mine", True, False)
        assert f"left {HOLD}," in await run(ALICE, "unmark")
        assert await ours(NODE) == {HOLD: "true", HOLD + BY: BOB, HOLD + WHY: "mine"}

        await run(BOB, "hold", "a", "--for", "1s")
        async with connect(cluster.kubeconfig(ALICE), None, read_only=False) as api:
            assert await patch(ALICE, NODE, {DRAIN: "true", **await signature(api, DRAIN, "kernel")}) == "ok"
        await tainted(cluster, "a")
        await annotate(cluster, "a", drain=None)
        drain = await drainlog.ended("a")
        assert (drain["requested_by"], drain["request_reason"], drain["request_signed"]) == (ALICE, "kernel", True)
        await tainted(cluster, "a", False)
        assert await patch(BOB, NODE, {DRAIN: "true"}, dry=True) == "denied"
        await run(BOB, "unmark")
        assert await ours(NODE) == {}

        try:
            assert await patch(BOB, NAMESPACE, {PAUSED: "web"}, KUBECTL) == "ok"
            assert await stopped("web", KUBECTL) == (None, False, False)
            await run(ALICE, "pause", "web", "--reason", "incident")
            await run(BOB, "pause", "db", "--for", "1h")
            assert [await stopped("web", ALICE), await stopped("db", BOB)] == [
                ("incident", True, False),
                (None, True, True),
            ]
            assert await patch(BOB, NAMESPACE, {PAUSED: "x", PAUSED + BY: f"x\t{ALICE}\t"}, dry=True) == "denied"
            assert await patch(BOB, NAMESPACE, {"team": "a"}, dry=True) == "ok"
            assert await patch(BOB, NAMESPACE, {PAUSED: "db"}) == "ok"
            assert await patch(BOB, NAMESPACE, {PAUSED: "db,web"}, dry=True) == "denied"
            await run(BOB, "resume")
            assert (await ours(NAMESPACE)).keys() == {"drainlog.dev/resumed"}
        finally:
            await patch(ALICE, NAMESPACE, dict.fromkeys(await ours(NAMESPACE)))
    assert (await recorded.drainlog(drainlog.database_url, "replay", "-o", "json")).json["mismatches"] == 0


async def test_bad_options_are_refused_before_the_cluster_is_asked(tmp_path):
    for arguments, message in (
        (["hold", "a", "--reason", "x" * 201], "--reason has 201 characters, and may have at most 200"),
        (["hold", "a", "--off", "--for", "1h"], "--off cannot be combined"),
        (["pause", "--for", "0"], "--for needs a length of time"),
        (["pause", "--for", "soon"], "--for: 'soon' is not a duration"),
    ):
        done = await recorded.drainlog(None, *arguments, "--kubeconfig", tmp_path / "none")
        assert (done.status, message in done.err, done.err.count("\n")) == (2, True, 1), done
