"""What `drain`, `maintain` and `pause` advise is taken from their output as printed, and done. The trouble must end."""

import itertools
import re

import pytest

from drainlog.cli import acting, follow, maintenance, options
from drainlog.errors import DrainlogError
from drainlog.kube.client import connect
from drainlog.manifests.crd import policy_crd
from drainlog.model import names
from drainlog.model.policy import Mode
from drainlog.model.units import SECOND
from drainlog.notify.settings import Settings
from drainlog.runtime import presence
from tests import recorded, scenario
from tests.live.harness import NODES, PODS, annotate, running, tainted
from tests.live.inside import inside
from tests.live.objects import pdb, pod, policy, workload
from tests.live.terminal import Terminal, advised
from tests.live.test_one_command import as_new
from tests.live.test_rollouts import no_pause_left  # noqa: F401
from tests.live.test_surge import START_AFTER, start

WEB, QUICK = {"pool": "web"}, policy(minDrainTime="0s")
STOPS_AT_ONCE = {"sim.drainlog.dev/stop-after": "0s"}
IMPATIENT = "--pickup 300ms"
role_numbers = itertools.count()


@pytest.fixture
async def terminal(drainlog, monkeypatch):
    for module in (acting, follow, maintenance):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(presence, "RENEW_SECONDS", 0.1)
    opened = Terminal(drainlog, monkeypatch)
    yield opened
    await opened.close()


@pytest.fixture
def no_serve(terminal, drainlog):
    """The commands do the work themselves, and do not wait for load balancers."""
    terminal.env["DRAINLOG_POLICY"] = str(drainlog.write("quick.yaml", QUICK))


async def grant(cluster, permissions):
    """Adds rights to the user `limited`. They are listed as the commands list them."""
    wanted = re.findall(r"(\S+) ([^ ,]+)(?: \(default/(\S+)\))?(?:, |$)", permissions)
    rules = [
        {"apiGroups": ["*"], "verbs": [verb], "resources": [resource], "resourceNames": [name] if name else []}
        for verb, resource, name in wanted
    ]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": f"granted-{next(role_numbers)}"}}
    binding = {
        "roleRef": {"kind": "ClusterRole", **rbac["metadata"]},
        "subjects": [{"kind": "User", "name": "limited"}],
    }
    await cluster.apply(rbac | {"kind": "ClusterRole", "rules": rules}, rbac | {"kind": "ClusterRoleBinding"} | binding)

    async def in_force():
        path, asked = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"spec": {"namespace": "default"}}
        known = (await cluster.request("POST", path, asked, user="limited")).ok()["status"]["resourceRules"]
        return all({key: value for key, value in rule.items() if value} in known for rule in rules)

    await cluster.wait_for(in_force)


async def node_that_cannot_be_emptied(cluster, name):
    await cluster.add_node(name, WEB)
    await cluster.apply(pod(f"on-{name}", name, {names.DO_NOT_DISRUPT: "true"} | STOPS_AT_ONCE))


async def in_service(cluster, name):
    """Less than `as_new`: kubectl leaves the signature of a request that it removes."""
    node = await cluster.get(f"{NODES}/{name}")
    return not (node["spec"].get("unschedulable") or "drainlog" in str([node["spec"], node["status"]]))


@pytest.mark.usefixtures("no_serve")
async def test_a_drain_that_is_refused_goes_ahead_with_the_names_flags_and_rights_that_it_asks_for(cluster, terminal):
    await cluster.add_node("node-a", WEB)
    for wrong, advice, mended in (
        ("-l ''", r"write (.*)\.", "{}"),
        ("node-b", r"Did you mean (\S+)\?", "{}"),
        ("node-a --pickup 0s", r"such as (\w+)", "node-a --pickup {}"),
    ):
        given = re.search(advice, await terminal(f"drain {wrong}", 2))[1]
        assert "node-a has 0 pods" in await terminal(f"drain --dry-run {mended.format(given)}")

    bare = pod("bare", "node-a")
    bare["metadata"]["annotations"] = STOPS_AT_ONCE
    await cluster.apply(bare, workload("cache", annotations=STOPS_AT_ONCE, volumes=[{"name": "tmp", "emptyDir": {}}]))
    await running(cluster, 2)
    await cluster.add_node("node-b")
    await grant(cluster, "get nodes, list pods")

    flags = re.findall(r"\((--[-a-z]+)", await terminal("drain node-a", 2, user="limited"))
    drain = f"drain node-a {' '.join(flags)}"
    blind = await terminal(drain, 2, user="limited")
    await grant(cluster, re.search("needs permission to (.*), to see whether", blind)[1])
    powerless = await terminal(drain, 2, user="limited")
    await grant(cluster, re.search(r"needs permission to (.*)\.", powerless)[1])
    drained = await terminal(drain, user="limited")

    assert [each["spec"]["nodeName"] for each in await running(cluster, 1)] == ["node-b"]
    assert [each for each in cluster.audit("limited") if each["code"] == 403] == []
    await terminal.obey(drained, "drainlog drain")
    assert await as_new(cluster, "node-a")


@pytest.mark.usefixtures("no_serve")
async def test_with_no_serve_a_failed_maintenance_is_taken_up_again_or_ended(cluster, terminal):
    """No other test has a node of this name, since the node controller goes on remembering that it was not Ready."""
    await cluster.add_node("sick", WEB)
    dashes = advised(await terminal("maintain sick", 2), "--")
    shell = re.search(r"use (.*)\.", await terminal(f"maintain sick {dashes} 'true && false'", 2))[1]
    failed = await terminal(f"maintain sick {dashes} {shell.replace('...', 'true && false')}", 1)
    assert "sh exited with 1 for sick" in failed
    await terminal.obey(failed, "drainlog maintain", "sick -- true")
    assert await as_new(cluster, "sick")

    failed = await terminal("maintain sick -- false", 1)
    assert (await terminal("drain sick --cancel", 1)).partition("asked for. ")[2].strip() in failed
    await terminal.obey(failed, "kubectl annotate", NODE="sick")
    too_soon = await terminal("maintain sick -- true", 2)

    await cluster.patch(f"{NODES}/sick/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    down = await terminal.obey(failed, "drainlog drain", IMPATIENT, status=1, NODE="sick")
    await cluster.adopt_node("sick")
    await grant(cluster, "get nodes, list pods")
    async with connect(cluster.kubeconfig("limited"), None, read_only=False) as api:
        with pytest.raises(DrainlogError, match="could not be given back") as forbidden:
            await acting.return_node(api, "sick")

    [not_ready] = re.findall("sick is not Ready.*", down)
    assert len({advised(said, "drainlog drain") for said in (too_soon, not_ready, str(forbidden.value))}) == 1
    await terminal.obey(not_ready, "drainlog drain")
    assert await in_service(cluster, "sick")


@pytest.mark.usefixtures("no_serve")
async def test_on_a_second_cluster_the_commands_that_say_why_read_its_own_log(cluster, terminal, database_url):
    await recorded.store(scenario.simulate(scenario.node("other"), duration="1m"), database_url)
    await node_that_cannot_be_emptied(cluster, "a")
    first = terminal.start("drain a")
    await first.says("Draining a")
    assert "Let it finish" in await terminal("drain a", 2)
    await terminal("hold a")
    cancelled = await first.ends(1)
    await terminal.obey(await terminal("drain a", 2), "drainlog hold")

    await annotate(cluster, "a", drain="true")
    maintain = terminal.start("maintain a -- true")
    await terminal.obey(await maintain.says("drain by hand"), "drainlog drain")
    await maintain.says("a: draining")
    await terminal("hold a")
    called_off = await maintain.ends(1)

    assert "Cancelled (hold)" in await terminal.obey(cancelled, "drainlog history")
    for said in cancelled, called_off:
        assert "hold" in await terminal.obey(said, "drainlog explain")


async def test_each_way_to_lift_a_pause_lets_the_drain_go_on(cluster, drainlog, terminal):
    await node_that_cannot_be_emptied(cluster, "a")
    await cluster.apply(pdb("on-a"), policy_crd(), web := policy(minDrainTime="0s", interruption={}))
    await running(cluster, 1)
    async with inside(drainlog) as serve:
        await serve.acts()
        length = re.search(r"such as (\w+)", await terminal("pause web --for 0s", 2))[1]
        known = re.search(r"It knows: (\w+)", await terminal("pause wbe", 2))[1]
        paused = await terminal(f"pause {known} --for {length}")

        await cluster.patch(f"{NODES}/a", {"spec": {"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]}})
        await tainted(cluster, "a")
        not_asked_for = await terminal("drain a --cancel", 1)
        assert advised(not_asked_for, "drainlog hold") == advised(paused, "drainlog hold")
        held = await terminal.obey(paused, "drainlog hold", NODE="a")
        await tainted(cluster, "a", False)
        await cluster.patch(f"{NODES}/a", {"spec": {"taints": None}})
        await terminal.obey(held, "drainlog hold")

        refused = await terminal("drain a", 1)
        assert advised(refused, "drainlog resume").replace("POLICY", "web") == advised(paused, "drainlog resume")
        await terminal.obey(refused, "drainlog resume", POLICY="web")
        drain = terminal.start("drain a")
        await drain.says("Draining a")

        paused = await terminal("pause")
        assert "stands still" in await drain.ends(1)
        await cluster.apply(policy(**web["spec"], paused=True))
        await cluster.delete(f"{PODS}/on-a")
        stays = await terminal("resume web", 1)
        assert advised(stays, "drainlog resume") == advised(paused, "drainlog resume")
        assert "Take that out of the policy web" in await terminal.obey(stays, "drainlog resume", status=1)
        await cluster.apply(web)
        await drainlog.rows("SELECT FROM drain_state WHERE phase = 'Drained'")


async def test_a_serve_that_may_do_what_is_asked_of_it_takes_the_work_up(cluster, drainlog, terminal):
    await node_that_cannot_be_emptied(cluster, "a")
    await grant(cluster, "get *, list *, watch *, patch nodes, patch nodes/status, create events")
    alone = await terminal("drain a --no-wait", 2)
    async with inside(drainlog, mode=Mode.GUARD) as guard:
        await guard.acts()
        ignored = await terminal(f"drain a {IMPATIENT}", 3, log=False)
    [mode] = {advised(said, "drainlog serve --mode").split()[-1] for said in (alone, ignored)}

    async with inside(drainlog, QUICK, mode=Mode(mode.title()), user="limited") as serve:
        await serve.acts()
        assert "write its Lease" in await terminal(f"drain a {IMPATIENT}", 2)
        assert "write its Lease" in await terminal(f"pause {IMPATIENT}", 3)
        await grant(cluster, "update leases (default/drainlog-leader)")
        await terminal.obey(await terminal("pause"), "drainlog resume")

        await terminal.obey(await terminal("drain a --no-wait"), "drainlog drain")
        assert await as_new(cluster, "a")
        queued = await terminal("maintain a")
        await tainted(cluster, "a")
        await terminal.obey(queued, "kubectl annotate", NODE="a")
        await cluster.wait_for(lambda: in_service(cluster, "a"))

        flag = re.search(r"give (\S+)\.", await terminal("drain a --dry-run", log=False))[1]
        shown = await terminal(f"drain a --dry-run {flag} {drainlog.folder / 'policy.yaml'}", log=False)
        assert "under the policy web" in shown and flag not in shown


async def test_nodes_whose_serve_has_gone_are_given_back_without_it(cluster, drainlog, terminal):
    async def described():
        events = (await cluster.get("/api/v1/events?fieldSelector=involvedObject.kind=Node"))["items"]
        return any("default/on-b" in each["message"] for each in events if each["involvedObject"]["name"] == "b")

    for name in "ab":
        await node_that_cannot_be_emptied(cluster, name)
    async with inside(drainlog, QUICK) as serve:
        await serve.acts()
        drains = terminal.start("drain a --pickup 1s"), terminal.start("drain b --pickup 1s", log=False)
        await drains[0].says("Draining a")
        await drains[1].says("`kubectl describe node b`")
        await cluster.wait_for(described)
    for drain in drains:
        drain.task.cancel()
    a, b = [await drain.ends(130) for drain in drains]

    status = advised(a, "drainlog status").split()[1:]
    later = options.now() + 15 * SECOND  # when it would have given up with no --pickup
    assert "drainlog is not running" in (await recorded.drainlog(drainlog.database_url, *status, now=later)).out
    await terminal.obey(a, "drainlog drain", IMPATIENT)
    assert await as_new(cluster, "a") and not await as_new(cluster, "b")
    await terminal.obey(b, "drainlog unmark")
    assert await as_new(cluster, "b")


async def test_going_back_ends_a_maintenance_that_has_stopped(cluster, drainlog, terminal):
    await cluster.add_node("a", WEB)
    await cluster.apply(workload("api", annotations={START_AFTER: "Never"} | STOPS_AT_ONCE))
    await start(cluster, "api", 1)
    await running(cluster, 1)
    one_by_one = policy(minDrainTime="0s", budgets=[{"nodes": 1}])
    async with inside(drainlog, one_by_one, notifications=Settings(stuck_after=SECOND // 2)) as serve:
        await serve.acts()
        stopped = await terminal("maintain a -- true", 1)

    async with inside(drainlog, one_by_one) as serve:  # which gives the pods their time
        await serve.acts()
        back = terminal.start(f"{advised(stopped, 'drainlog maintain').removeprefix('drainlog ')} a -- true")
        await back.says("a is back in service")
        await start(cluster, "api", 1)
        await back.ends()
