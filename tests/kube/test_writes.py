import asyncio

import pytest
from aiohttp import web

from drainlog.kube import transport
from drainlog.kube.client import connect
from drainlog.kube.unmark import unmark
from drainlog.manifests.crd import policy_crd
from drainlog.manifests.objects import fact_of
from drainlog.model import names
from drainlog.model.actions import AnnounceOutage, Delete, Evict, ReportPolicy, RolloutStatus, SetHook, SetMarks
from drainlog.model.decisions import Blocker, Mark, RolloutProgress, Stage
from drainlog.model.facts import Kind
from drainlog.model.inputs import Result
from drainlog.model.marks import marks_on
from drainlog.runtime.workers import perform
from tests.kube.manifests import PODS, POLICY, create, grant, pod

NODE = "/api/v1/nodes/a"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def action(kind, uid, **more):
    return kind(rule="test", node="a", node_uid="", namespace="default", pod="web", pod_uid=uid, **more)


def marks(uid, **change):
    return SetMarks(rule="test", node="a", node_uid=uid, **change)


@pytest.fixture
async def node(cluster):
    return (await cluster.add_node("a"))["metadata"]["uid"]


@pytest.fixture
async def running(cluster, node):
    """The UID of a Ready pod that stays once it is deleted."""
    uid = await start(cluster)
    cluster.silence("a")
    return uid


async def start(cluster):
    uid = await create(cluster, pod("web", "a"))

    async def ready():
        return fact_of(Kind.POD, await cluster.get(f"{PODS}/web")).ready

    await cluster.wait_for(ready)
    return uid


async def budget(cluster, name, min_available):
    spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": "web"}}}
    await cluster.apply(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}
    )

    async def counted():
        return (await cluster.get(f"{BUDGETS}/{name}"))["status"]["currentHealthy"] == 1

    await cluster.wait_for(counted)


async def grace(cluster):
    return (await cluster.get(f"{PODS}/web"))["metadata"].get("deletionGracePeriodSeconds")


async def test_an_eviction_can_shorten_the_grace(cluster, api, running):
    assert (await perform(api, action(Evict, running, grace_seconds=7))).result is Result.OK
    assert await grace(cluster) == 7


async def test_an_outage_is_announced_on_its_pod_or_the_missing_right_is_named(cluster, api, limited, running):
    outage = action(AnnounceOutage, running, workload="statefulset/default/web", cause="no second pod can run")
    refused = await perform(limited, outage)
    assert (refused.result, "resources: [events], verbs: [create]" in refused.message) == (Result.ERROR, True)

    assert (await perform(api, outage)).result is Result.OK
    [event] = (await cluster.get(f"/api/v1/events?fieldSelector=involvedObject.uid={running}"))["items"]
    assert (event["type"], event["reason"], event["involvedObject"]["kind"]) == ("Warning", "OutageAhead", "Pod")
    assert event["message"].startswith("statefulset/default/web will have no Ready pod")


async def test_an_eviction_leaves_the_pod_its_grace_and_a_delete_never_gives_none(cluster, api, running):
    assert (await perform(api, action(Evict, running))).result is Result.OK
    assert await grace(cluster) == 30
    assert (await perform(api, action(Delete, running, grace_seconds=0))).result is Result.OK
    assert await grace(cluster) == 1


async def test_one_budget_or_two_refuse_an_eviction_and_not_a_delete(cluster, api, running):
    await budget(cluster, "first", 1)
    outcome = await perform(api, action(Evict, running))
    assert (outcome.result, outcome.status, outcome.cause) == (Result.REFUSED, 429, "pdb")
    assert "first needs 1 healthy pods" in outcome.message
    await budget(cluster, "second", 0)
    outcome = await perform(api, action(Evict, running))
    assert (outcome.result, outcome.status, outcome.cause) == (Result.REFUSED, 500, "pdb")
    assert (await perform(api, action(Delete, running, grace_seconds=17))).result is Result.OK
    assert await grace(cluster) == 17


async def test_a_namesake_and_its_budget_are_untouched(cluster, api, running):
    await budget(cluster, "roomy", 0)
    assert (await perform(api, action(Evict, "earlier"))).result is Result.GONE
    assert (await perform(api, action(Delete, "earlier", grace_seconds=5))).result is Result.GONE
    assert (await perform(api, marks("earlier", add=(Mark.TAINT,)))).result is Result.GONE
    assert await grace(cluster) is None
    assert "disruptedPods" not in (await cluster.get(f"{BUDGETS}/roomy"))["status"]
    assert not (await api.get_node("a")).taints


async def test_a_namesake_that_appears_between_the_read_and_the_eviction_is_untouched(cluster, api, node, monkeypatch):
    uid, write = await start(cluster), api.write

    async def replace_first(*arguments):
        await cluster.delete(f"{PODS}/web", grace_seconds=0)
        await start(cluster)
        return await write(*arguments)

    monkeypatch.setattr(api, "write", replace_first)
    outcome = await perform(api, action(Evict, uid))
    assert (outcome.result, outcome.status) == (Result.GONE, 409)
    assert await grace(cluster) is None


async def test_what_is_missing_is_gone(api):
    assert (await perform(api, action(Evict, "u"))).result is Result.GONE
    assert (await perform(api, action(Delete, "u", grace_seconds=5))).result is Result.GONE
    assert (await perform(api, marks("u", add=(Mark.TAINT,)))).result is Result.GONE


async def test_a_forbidden_eviction_names_the_rule(cluster, limited):
    await cluster.apply(*grant("", "pods", "get"))
    uid = await create(cluster, pod("web"))

    async def past_the_read():
        outcome = await perform(limited, action(Evict, uid))
        return outcome if "verbs: [get]" not in outcome.message else None

    outcome = await cluster.wait_for(past_the_read)
    assert (outcome.result, outcome.status) == (Result.ERROR, 403)
    assert 'apiGroups: [""], resources: [pods/eviction], verbs: [create]' in outcome.message


async def test_an_admission_policy_refuses_with_its_message(cluster, api):
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "keep"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
    check = {"expression": "request.name != 'web'", "message": "not during the sale", "reason": "Forbidden"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": "keep", "validationActions": ["Deny"]}
    uid = await create(cluster, pod("web"))

    async def denies(wanted):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}
        return ((await cluster.request("POST", f"{PODS}/web/eviction?dryRun=All", eviction)).status == 403) == wanted

    await cluster.apply(
        {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    await cluster.wait_for(lambda: denies(True))
    outcome = await perform(api, action(Evict, uid))
    await cluster.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/keep")
    await cluster.wait_for(lambda: denies(False))  # the server applies it a moment longer, to the next test too
    assert (outcome.result, outcome.cause) == (Result.REFUSED, "admission")
    assert "not during the sale" in outcome.message


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        (429, "Too many requests", (Result.ERROR, "", 3000)),
        (404, "no route", (Result.ERROR, "", 3000)),
        (404, 'admission webhook "w" denied the request: \0' + "x" * 9000, (Result.REFUSED, "admission", 0)),
        (500, 'failed calling webhook "w"', (Result.ERROR, "", 3000)),
    ],
    ids=["throttled", "proxy", "webhook-denies", "webhook-down"],
)
async def test_other_answers(scripted, code, message, expected):
    async def handler(request):
        return web.json_response({"message": message}, status=code, headers={"Retry-After": "3"})

    outcome = await perform(await scripted(handler), action(Delete, "u", grace_seconds=5))
    assert (outcome.result, outcome.cause, outcome.retry_after) == expected
    assert "\0" not in outcome.message and len(outcome.message) <= 1000


async def test_an_unanswered_write_is_an_error(scripted, monkeypatch):
    monkeypatch.setattr(transport, "WRITE_TIMEOUT_SECONDS", 0.1)

    async def handler(request):
        await asyncio.Event().wait()

    outcome = await perform(await scripted(handler), action(Delete, "u", grace_seconds=5))
    assert (outcome.result, outcome.status) == (Result.ERROR, 0)
    assert "silent" in outcome.message


AT_ONCE = tuple(mark for mark in Mark if mark is not Mark.CORDON)  # a controller answers that one with a taint


async def test_marks_go_on_once_and_come_off_without_a_trace(cluster, api, node):
    theirs = {"key": "theirs", "effect": "NoExecute", "value": "v", "timeAdded": "2026-01-05T00:00:00Z"}
    await cluster.patch(NODE, {"spec": {"taints": [theirs]}})
    before = await api.get_node("a")
    assert (await perform(api, marks(node, add=AT_ONCE))).result is Result.OK
    assert marks_on(await api.get_node("a")) == AT_ONCE
    api.may_write = lambda: False
    assert (await perform(api, marks(node, add=AT_ONCE))).result is Result.OK
    api.may_write = lambda: True
    assert (await perform(api, marks(node, remove=AT_ONCE))).result is Result.OK
    assert await api.get_node("a") == before
    assert (await cluster.get(NODE))["spec"]["taints"] == [theirs]


async def test_others_marks_are_neither_taken_over_nor_removed(cluster, api, node):
    annotations = {names.DO_NOT_DISRUPT: "true", names.SCALE_DOWN_DISABLED: "true"}
    theirs = {"labels": {names.EXCLUDE_FROM_BALANCERS: ""}, "annotations": annotations}
    await cluster.patch(NODE, {"metadata": theirs})
    before = await api.get_node("a")
    await perform(api, marks(node, add=AT_ONCE))
    assert marks_on(await api.get_node("a")) == (Mark.TAINT, Mark.PLANNED)
    await perform(api, marks(node, remove=AT_ONCE))
    assert await api.get_node("a") == before


@pytest.mark.parametrize("theirs", [False, True])
async def test_only_its_own_cordon_is_lifted(cluster, api, node, theirs):
    await cluster.patch(NODE, {"spec": {"unschedulable": theirs}})
    for change, cordoned in (("add", True), ("remove", theirs)):
        assert (await perform(api, marks(node, **{change: (Mark.CORDON,)}))).result is Result.OK
        assert (await api.get_node("a")).unschedulable is cordoned
    assert marks_on(await api.get_node("a")) == ()


async def test_taints_written_between_the_read_and_the_patch_are_kept(cluster, api, node, monkeypatch):
    theirs, write = [], api.write

    async def overtaken(*arguments):
        if len(theirs) < 3:
            theirs.append({"key": f"theirs-{len(theirs)}", "effect": "NoSchedule"})
            await cluster.patch(NODE, {"spec": {"taints": theirs}})
        return await write(*arguments)

    monkeypatch.setattr(api, "write", overtaken)
    assert (await perform(api, marks(node, add=(Mark.TAINT,)))).result is Result.OK
    ours = {"key": names.DISRUPTED_TAINT, "effect": "NoSchedule"}
    assert (await cluster.get(NODE))["spec"]["taints"] == [*theirs, ours]


async def test_a_hold_stops_marks_going_on_but_not_coming_off(api, node):
    await perform(api, marks(node, add=(Mark.TAINT,)))
    await api.annotate_node("a", node, {names.HOLD: "true"})
    assert (await perform(api, marks(node, add=(Mark.UNBALANCED,)))).result is Result.WITHDRAWN
    assert (await perform(api, marks(node, remove=(Mark.TAINT,)))).result is Result.OK
    assert marks_on(await api.get_node("a")) == ()


@pytest.mark.parametrize("read_only", [True, False], ids=["read-only", "deposed"])
async def test_no_write_is_sent_when_none_is_allowed(cluster, node, read_only):
    uid = await create(cluster, pod("web"))
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=read_only) as api:
        api.may_write = lambda: read_only
        assert (await perform(api, action(Evict, uid))).result is Result.WITHDRAWN
        assert (await perform(api, action(Delete, uid, grace_seconds=5))).result is Result.WITHDRAWN
        assert (await perform(api, marks(node, add=(Mark.TAINT,)))).result is Result.WITHDRAWN
        assert not (await api.get_node("a")).taints
    assert await grace(cluster) is None
    assert cluster.audit("drainlog") == []


async def test_a_policy_reads_back_what_was_reported(cluster, api):
    _, policy = await cluster.apply(policy_crd(), POLICY)
    uid = policy["metadata"]["uid"]
    for target, error, result, shown in (
        (uid, "spec.expireAfter is wrong", Result.OK, "spec.expireAfter is wrong"),
        (uid, "", Result.OK, ""),
        ("earlier", "not this one's", Result.GONE, ""),
    ):
        report = ReportPolicy(rule="test", policy="web", policy_uid=target, generation=1, error=error)
        assert (await perform(api, report)).result is result
        fact = fact_of(Kind.POLICY, await cluster.get("/apis/drainlog.dev/v1alpha1/disruptionpolicies/web"))
        assert (fact.reported_generation, fact.reported_error) == (1, shown)


async def test_the_table_of_policies_shows_a_rollout_and_forgets_what_no_longer_holds_it(cluster, api):
    async def shown(paused, rollout):
        report = ReportPolicy(rule="test", policy="web", policy_uid=uid, generation=1, paused=paused, rollout=rollout)
        assert (await perform(api, report)).result is Result.OK
        table = (await cluster.request("GET", path, accept="application/json;as=Table;v=v1;g=meta.k8s.io")).ok()
        cells = dict(zip((c["name"] for c in table["columnDefinitions"]), table["rows"][0]["cells"], strict=True))
        [condition] = [c for c in (await cluster.get(path))["status"]["conditions"] if c["type"] == "RolledOut"]
        columns = ("Paused", "Rollout", "Done", "Draining", "Waiting", "Expected end", "Held by")
        return [condition["status"], *(cells[name] for name in columns)]

    _, policy = await cluster.apply(policy_crd(), POLICY)
    uid, path = policy["metadata"]["uid"], "/apis/drainlog.dev/v1alpha1/disruptionpolicies/web"
    held = RolloutStatus(7, RolloutProgress(Stage.PAUSED, 0, 3, node="a", blocker=Blocker("paused")), 1, 0)
    assert await shown(True, held) == ["False", True, "Paused", 1, 0, 3, None, "a: its policy is paused"]
    rolling = RolloutStatus(7, RolloutProgress(Stage.ROLLING, 1, 2), 1, 0, 60_500)
    assert await shown(False, rolling) == ["False", False, "Rolling", 1, 1, 2, "1970-01-01T00:01:00Z", None]
    assert await shown(False, RolloutStatus(7, RolloutProgress(Stage.DONE), 4, 0)) == [
        "True",
        False,
        "Done",
        4,
        0,
        0,
        None,
        None,
    ]


@pytest.mark.parametrize("theirs", [{}, {names.SCALE_DOWN_DISABLED: "true"}])
async def test_unmark_lets_cluster_autoscaler_have_a_replacement_unless_a_person_kept_it_off(api, node, theirs):
    await api.annotate_node("a", node, theirs)
    await perform(api, SetMarks(rule="test", node="a", node_uid=node, add=(Mark.NO_SCALE_DOWN,)))
    assert (await api.get_node("a")).annotations[names.SCALE_DOWN_DISABLED] == "true"
    assert [each.marks async for each in unmark(api, False)] == ([] if theirs else [[Mark.NO_SCALE_DOWN]])
    assert (await api.get_node("a")).annotations == theirs


async def test_a_hook_is_not_set_on_a_namesake_or_a_held_node_and_unmark_removes_it(cluster, api, node):
    async def hook(uid, name):
        return (await perform(api, SetHook(rule="test", node="a", node_uid=uid, hook=name, on=True))).result

    assert [await hook(node, "backup"), await hook("earlier", "other")] == [Result.OK, Result.GONE]
    await api.annotate_node("a", node, {names.HOLD: "true"})
    assert await hook(node, "late") is Result.WITHDRAWN
    assert [(each.marks, each.failures) async for each in unmark(api, False)] == [(["the hook backup"], [])]
    assert (await api.get_node("a")).annotations == {names.HOLD: "true"}
