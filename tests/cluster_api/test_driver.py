import asyncio
import contextlib

import pytest
from aiohttp import web

from drainlog.model.inputs import Group, Result
from drainlog.providers.cluster_api import removal
from drainlog.providers.cluster_api.management import KUBECONFIG_VARIABLE
from drainlog.sandbox.client import wait_for
from tests.cluster_api.gateway import STEPS, TOKEN
from tests.cluster_api.objects import (
    CLUSTER,
    DELETE_MACHINE,
    EXCLUDE_DRAINING,
    EXCLUDE_VOLUME_WAIT,
    GROUP,
    LINGER,
    MAX_SIZE,
    MIN_SIZE,
    PAUSED,
    annotated,
    annotations_of,
    deleting,
    how_to,
)
from tests.cluster_api.peers import StandIn

LEDGER = "drainlog.dev/resizes"
DONE = (Result.OK, Result.GONE)


async def broken():
    return web.Response(status=502, text="the connection broke")


def says(outcome, result, cause, text):
    assert (outcome.result, outcome.cause) == (result, cause) and text in outcome.message, outcome


def hooks(machine):
    return [key for key in annotations_of(machine) if key.endswith("/drainlog")]


async def until(call, wanted):
    async def so():
        outcome = await call()
        return wanted(outcome) and outcome

    return await wait_for(so, 60, "the outcome")


@pytest.fixture(scope="module")
async def untouched(capi):
    """A group that a test leaves as it found it."""
    group, [node] = await capi.add_group(1)
    return group, node


@contextlib.asynccontextmanager
async def patched(client, path, patch, undo):
    await client.patch(path, patch)
    try:
        yield
    finally:
        await client.patch(path, undo)


def marked(client, path, key, value="true"):
    return patched(client, path, annotated({key: value}), annotated({key: None}))


# Resizing


async def test_drains_of_one_group_replace_their_own_machines_through_every_lost_call(capi, calls, gateway):
    async def replace(node):
        new = await until(lambda: calls.launch(group, node), lambda outcome: outcome.provider_id)
        await until(lambda: calls.terminate(node), lambda outcome: outcome.result in DONE)
        assert (await calls.terminate(node)).result in DONE
        assert (await calls.launch(group, node)).provider_id == new.provider_id
        return new.provider_id.removeprefix("test://")

    group, [first, *old] = await capi.add_group(4)  # the MachineSet's own choice would be the first
    for step in STEPS:
        gateway.before[step] = gateway.after[step] = broken
    new = await asyncio.gather(*map(replace, old))
    assert await capi.settled(group, 4) == sorted([first, *new])
    assert sorted(name for name in capi.started if name.startswith(f"{group}-")) == sorted([first, *old, *new])
    assert (gateway.before, gateway.after, gateway.resizes()) == ({}, {}, (3, 3))


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_lost_shrink_is_made_once_in_a_termination_and_in_a_discard(capi, calls, gateway, when):
    group, [*stay, node] = await capi.add_group(3)
    new = await calls.launched(group, node)
    for call in (lambda: calls.discard(group, node, new), lambda: calls.terminate(node)):
        getattr(gateway, when)["shrink"] = broken
        assert (await call()).result is Result.ERROR
        assert (await call()).result is Result.OK
        assert (await call()).result in DONE
    assert await capi.settled(group, 2) == stay
    assert (await calls.discard(group, stay[0])).result is Result.GONE  # it never launched
    assert gateway.resizes() == (1, 2)
    assert "for-" not in annotations_of(await capi.get("machinedeployments", group))[LEDGER]


async def test_the_size_stays_if_asked_or_at_the_minimum_and_cluster_api_does_not_drain_again(capi, calls):
    group, [early, late] = await capi.add_group(2)
    for node in (early, late):
        await capi.patch("machines", node, annotated({LINGER: ""}))
    assert (await calls.terminate(early, shrink=False)).result is Result.OK
    await capi.patch("machinedeployments", group, annotated({MIN_SIZE: "2"}))
    says(await calls.terminate(late, known_pods=None), Result.OK, "", "its minimum")
    for node, wanted in ((early, {EXCLUDE_DRAINING}), (late, {EXCLUDE_DRAINING, EXCLUDE_VOLUME_WAIT})):
        assert (await calls.terminate(node)).result is Result.OK  # it knows the deletion for its own
        assert set(annotations_of(await capi.patch("machines", node, annotated({LINGER: None})))) == wanted
    assert not {early, late} & set(await capi.settled(group, 2))


# Others


async def test_another_machine_that_is_deleted_or_annotated_does_not_absorb_the_shrink(capi, calls, gateway):
    group, [deleted, chosen, node] = await capi.add_group(3)
    await capi.patch("machines", chosen, annotated({DELETE_MACHINE: "yes"}))
    await capi.patch("machines", deleted, annotated({LINGER: ""}))
    await capi.management.delete(capi.path("machines", deleted))
    await refused(calls, gateway, group, deleted, "being-removed", deleted)
    await refused(calls, gateway, group, chosen, "group-unsafe", DELETE_MACHINE)

    assert (await calls.terminate(node)).result is Result.OK
    await capi.patch("machines", deleted, annotated({LINGER: None}))
    left = await capi.settled(group, 2)
    assert chosen in left and node not in left
    await capi.patch("machines", chosen, annotated({DELETE_MACHINE: None}))  # as the refusal says
    assert (await calls.check(chosen)).result is Result.OK


async def test_a_scale_down_that_takes_the_same_machine_is_not_repeated(capi, calls, gateway):
    async def scale_down():
        await until(lambda: capi.get("machines", node), lambda machine: machine["status"]["phase"] == "Deleting")
        await capi.patch("machinedeployments", group, {"spec": {"replicas": 1}})

    group, [stays, node] = await capi.add_group(2)
    gateway.after["delete"] = scale_down
    says(await calls.terminate(node), Result.OK, "", "would remove another Machine")
    assert await capi.settled(group, 1) == [stays]


async def test_a_launch_that_the_autoscaler_overwrites_is_neither_repeated_nor_taken_back(capi, calls):
    group, [node] = await capi.add_group(1)
    capi.sold_out.add(group)  # so that the new Machine is the one to go
    await until(lambda: calls.launch(group, node), lambda outcome: outcome.cause == "no-capacity")
    await capi.patch("machinedeployments", group, {"spec": {"replicas": 1}})
    await capi.settled(group, 1)
    assert (await calls.launch(group, node)).provider_id == ""
    assert (await calls.discard(group, node)).result is Result.OK
    assert await capi.settled(group, 1) == [node]


async def test_a_slow_controller_neither_picks_another_machine_nor_replaces_this_one(capi, calls, monkeypatch):
    if not isinstance(capi, StandIn):
        pytest.skip("only the stand-in can be stalled")
    group, [stays, node] = await capi.add_group(2)
    with monkeypatch.context() as patch:
        patch.setattr(removal, "CONTROLLER_SECONDS", 0.1)
        patch.setattr(capi, "stalled", {"cache"})
        says(await calls.terminate(node), Result.ERROR, "", "has not taken up the deletion")
        assert await capi.size(group) == 2
        assert (await calls.check(node)).result is Result.OK  # so that another drain can finish it
        capi.stalled = {"deployments"}
        await until(lambda: calls.terminate(node), lambda outcome: "has not taken up the size" in outcome.message)
        assert hooks(await capi.get("machines", node))
    assert (await calls.terminate(node)).result is Result.OK
    assert await capi.settled(group, 1) == [stays]


# Launches that fail


async def test_a_lack_of_capacity_is_named_and_the_discard_removes_the_failed_machine(capi, calls):
    group, [node] = await capi.add_group(1)
    capi.sold_out.add(group)
    outcome = await until(lambda: calls.launch(group, node), lambda outcome: outcome.result is not Result.OK)
    says(outcome, Result.ERROR, "no-capacity", "InsufficientInstanceCapacity")
    assert (await calls.discard(group, node)).result is Result.OK
    assert await capi.settled(group, 1) == [node]


async def test_a_replica_that_gets_no_machine_is_explained_and_taken_back(capi, calls):
    group, [node] = await capi.add_group(1)
    await capi.remove_template(group)
    outcome = await until(lambda: calls.launch(group, node), lambda outcome: outcome.result is not Result.OK)
    says(outcome, Result.ERROR, "", "makes no Machine")
    assert (await calls.discard(group, node)).result is Result.OK
    assert await capi.settled(group, 1) == [node]


async def test_a_group_with_no_template_loses_no_machine_that_it_would_have_to_replace(capi, calls, gateway):
    group, [stays, node] = await capi.add_group(2)
    await capi.remove_template(group)
    await capi.patch("machines", node, annotated({"example.com/look": "again"}))  # which wakes the MachineSet
    await until(lambda: calls.check(node), lambda outcome: "makes no Machine" in outcome.group.stalled)
    says(await calls.terminate(node, shrink=False), Result.REFUSED, "group-unsafe", "makes no Machine")
    assert gateway.writes == []
    assert (await calls.terminate(node)).result is Result.OK
    assert await capi.settled(group, 1) == [stays]


async def test_a_group_that_lacks_a_machine_loses_no_second_whatever_keeps_it_from_making_one(capi, calls):
    if not isinstance(capi, StandIn):
        pytest.skip("only the stand-in can be stalled")
    group, [node] = await capi.add_group(1)
    capi.stalled.add("deployments")
    try:
        await capi.patch("machinedeployments", group, {"spec": {"replicas": 2}})
        assert "only 1 of its 2" in (await calls.check(node)).group.stalled
        says(await calls.terminate(node, shrink=False), Result.REFUSED, "group-unsafe", "only 1 of its 2")
    finally:
        capi.stalled.clear()
    await capi.settled(group, 2)
    assert (await calls.check(node)).group.stalled == ""


async def test_a_discard_names_a_machine_that_came_unrecognised_before_it_removes_it(capi, calls):
    group, [node] = await capi.add_group(1)
    assert (await calls.launch(group, node)).result is Result.OK
    [new] = set(await capi.settled(group, 2)) - {node}
    outcome = await until(lambda: calls.discard(group, node), lambda outcome: outcome.result is not Result.ERROR)
    assert (outcome.result, outcome.provider_id) == (Result.REFUSED, f"test://{new}")
    assert not deleting(await capi.get("machines", new))
    assert (await calls.discard(group, node, new)).result is Result.OK
    assert await capi.settled(group, 1) == [node]


# Refusals


async def refused(calls, gateway, group, node, cause, text):
    for outcome in (await calls.check(node), await calls.launch(group, node), await calls.terminate(node)):
        says(outcome, Result.REFUSED, cause, text)
    assert gateway.writes == []


async def test_the_check_gives_the_bounds_and_a_full_group_does_not_grow(capi, calls, gateway, untouched):
    group, node = untouched
    path = capi.path("machinedeployments", group)
    assert (await calls.check(node)).group == Group(f"default/{group}", 1, 0, None)
    async with marked(capi.management, path, MIN_SIZE, "1"), marked(capi.management, path, MAX_SIZE, "1"):
        assert (await calls.check(node)).group == Group(f"default/{group}", 1, 1, 1)
        says(await calls.launch(group, node), Result.REFUSED, "group-full", MAX_SIZE)
    async with marked(capi.management, path, MAX_SIZE, "many"):
        says(await calls.check(node), Result.REFUSED, "group-unsafe", "'many'. Set it to a whole number")
        await capi.management.patch(path, annotated({MAX_SIZE: "3"}))
        assert (await calls.check(node)).group.maximum == 3
    async with marked(capi.management, path, LEDGER, "[1]"):
        says(await calls.launch(group, node), Result.ERROR, "group-unsafe", LEDGER)
    assert gateway.writes == []


async def test_whatever_is_paused_is_refused(capi, calls, gateway, untouched):
    group, node = untouched
    machine_set = (await capi.get("machines", node))["metadata"]["ownerReferences"][0]["name"]
    paths = {"clusters": CLUSTER, "machines": node, "machinesets": machine_set, "machinedeployments": group}
    for plural in ("clusters", "machinedeployments"):
        pause, resume = ({"spec": {"paused": value}} for value in (True, False))
        async with patched(capi.management, capi.path(plural, paths[plural]), pause, resume):
            await refused(calls, gateway, group, node, "group-unsafe", f"{paths[plural]} is paused. Set its spec")
        assert (await calls.check(node)).result is Result.OK
    for plural, name in paths.items():
        async with marked(capi.management, capi.path(plural, name), PAUSED):
            await refused(calls, gateway, group, node, "group-unsafe", f"{name} is paused. Remove its annotation")
        assert (await calls.check(node)).result is Result.OK


async def test_replicas_in_the_topology_are_refused(capi, calls, gateway, untouched):
    if not isinstance(capi, StandIn):
        pytest.skip("the real webhook admits no topology without a ClusterClass")
    group, node = untouched
    label = "topology.cluster.x-k8s.io/deployment-name"
    await capi.patch("machinedeployments", group, {"metadata": {"labels": {label: "web"}}})

    def topology(*workers):
        patch = {"spec": {"topology": {"workers": {"machineDeployments": workers}}}}
        return patched(capi.management, capi.path("clusters", CLUSTER), patch, {"spec": {"topology": None}})

    async with topology({"name": "web", "replicas": 1}):
        await refused(calls, gateway, group, node, "group-unsafe", "Remove `replicas` from web")
    async with topology({"name": "web"}, {"name": "other", "replicas": 1}):
        assert (await calls.check(node)).result is Result.OK


async def test_a_group_with_no_zone_gets_a_warning_and_a_rollout_is_refused(capi, calls, gateway):
    group, [node] = await capi.add_group(1, zone="")
    assert "fixes no failureDomain" in (await calls.check(node)).group.warning
    capi.sold_out.add(group)  # so that the rollout never ends
    await capi.patch("machinedeployments", group, {"spec": {"template": {"spec": {"failureDomain": "b"}}}})
    await refused(calls, gateway, group, node, "group-unsafe", "is rolling out")
    selected = f"{capi.path('machinesets')}?labelSelector={GROUP}/deployment-name={group}"
    await until(lambda: capi.items(selected), lambda sets: len(sets) == 2)
    await refused(calls, gateway, group, node, "group-unsafe", "is rolling out")


async def test_a_node_that_is_not_in_a_machine_deployment_is_refused(capi, calls, gateway, untouched):
    async def stranger(name, **links):
        annotations = {f"{GROUP}/{key.replace('_', '-')}": value for key, value in links.items()}
        await capi.workload.add_node(name, annotations=annotations, provider_id=f"test://{name}")
        return name

    _, node = untouched
    bare, pooled, lost, impostor = await asyncio.gather(
        stranger("bare"),
        stranger("pooled", owner_kind="MachinePool"),
        stranger("lost", machine="none", cluster_namespace="default"),
        stranger("impostor", machine=node, cluster_namespace="default"),
    )
    says(await calls.check(bare), Result.REFUSED, "no-group", "lacks Cluster API's annotations")
    says(await calls.check(pooled), Result.REFUSED, "group-unsafe", "MachinePool")
    says(await calls.check(lost), Result.REFUSED, "no-group", "has no Machine")
    says(await calls.terminate(impostor), Result.REFUSED, "no-group", "is not the node's")
    label, unlabel = ({"metadata": {"labels": {f"{GROUP}/control-plane": value}}} for value in ("", None))
    async with patched(capi.management, capi.path("machines", node), label, unlabel):
        says(await calls.check(node), Result.REFUSED, "group-unsafe", "control plane")
    assert gateway.writes == []


# Access


async def test_a_missing_right_is_named_before_the_drain_and_leaves_no_hook(capi, calls, untouched):
    _, node = untouched
    role = how_to("Role")
    role["rules"][-1]["verbs"].remove("delete")
    await capi.management.apply(role)
    try:
        outcome = await until(lambda: calls.check(node), lambda outcome: outcome.result is not Result.OK)
        for each in (outcome, await calls.terminate(node)):
            says(each, Result.ERROR, "provider-access", "resources: [machines], verbs: [delete]")
    finally:
        await capi.management.apply(how_to("Role"))
    machine = await capi.get("machines", node)
    assert not hooks(machine) and not deleting(machine)
    await until(lambda: calls.check(node), lambda outcome: outcome.result is Result.OK)


async def test_throttling_and_bad_credentials_are_named_and_show_no_token(calls, gateway, untouched):
    group, node = untouched
    gateway.refusal = lambda: web.Response(status=429, headers={"Retry-After": "7"})
    outcome = await calls.launch(group, node)
    assert (outcome.result, outcome.cause, outcome.retry_after) == (Result.ERROR, "throttled", 7000)
    gateway.refusal = lambda: web.Response(status=401, text=TOKEN)
    says(unknown := await calls.check(node), Result.ERROR, "provider-access", "does not accept the credentials")
    gateway.refusal = lambda: web.Response(status=404)
    says(await calls.terminate(node), Result.ERROR, "provider-access", "does not serve cluster.x-k8s.io")
    gateway.kubeconfig.write_text(f"token: [{TOKEN}")
    says(garbled := await calls.check(node), Result.ERROR, "provider-access", "not valid YAML")
    gateway.kubeconfig.unlink()
    says(await calls.discard(group, node), Result.ERROR, "provider-access", KUBECONFIG_VARIABLE)
    assert TOKEN not in unknown.message + garbled.message


async def test_naming_the_management_clusters_kubeconfig_mends_what_asks_for_it(calls, gateway, untouched, monkeypatch):
    _, node = untouched
    named = gateway.kubeconfig.with_name("management")
    gateway.kubeconfig.rename(named)
    says(await calls.check(node), Result.ERROR, "provider-access", f"which {KUBECONFIG_VARIABLE} names")
    monkeypatch.setenv(KUBECONFIG_VARIABLE, str(named))
    assert (await calls.check(node)).result is Result.OK


async def test_a_process_that_no_longer_leads_writes_nothing_to_the_management_cluster(calls, gateway, untouched):
    group, node = untouched
    calls.api.may_write = lambda: False
    assert (await calls.launch(group, node)).result is Result.WITHDRAWN
    assert (await calls.terminate(node)).result is Result.WITHDRAWN
    assert gateway.writes == []
