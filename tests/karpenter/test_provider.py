"""Each write to a NodeClaim by itself, with nothing else running."""

import msgspec
import pytest

from drainlog.kube.client import connect
from drainlog.kube.identity import may
from drainlog.kube.unmark import unmark
from drainlog.model.actions import Discard, Launch, Terminate, WriteDeadline
from drainlog.model.decisions import Mark, Replacement
from drainlog.model.inputs import Result
from drainlog.model.policy import Offering, Provider, ProviderType
from drainlog.model.units import parse_instant
from drainlog.providers.pool_member import Pool, Unfit, claim_for
from drainlog.rules.placement.launchable import offerings_of
from drainlog.rules.placement.launches import too_many_launches
from drainlog.runtime.workers import perform
from drainlog.sandbox.client import wait_for
from tests import scenario as s
from tests.karpenter.objects import (
    CLAIMS,
    DEADLINE,
    DO_NOT_DISRUPT,
    FINALIZER,
    HASH,
    LARGE,
    POOL_LABEL,
    POOLS,
    SMALL,
    TYPE,
    crds,
    node_pool,
    requirement,
)
from tests.kube.manifests import grant
from tests.live.harness import annotate

KARPENTER = Provider(ProviderType.KARPENTER)
ABOUT = {"rule": "test", "node": "a", "node_uid": "a"}
HASHES = {HASH: "123", f"{HASH}-version": "v3"}


def launch(key="web-1", labels=None, **more):
    offering = Offering(SMALL, {"cpu": 3900}, labels={TYPE: SMALL, POOL_LABEL: "web", **(labels or {})})
    return Launch(**ABOUT, provider=KARPENTER, replacement=Replacement(key, offering), policy="web", **more)


def stamped(**fields):
    pool = node_pool(**fields)
    pool["metadata"]["annotations"] = dict(HASHES)
    return pool


def member_of(pool, action=None):
    return claim_for(msgspec.convert(pool, Pool), action or launch())


@pytest.mark.parametrize(
    ("asked", "had", "label"),
    [
        ([requirement("team", "a", "b")], "b", "b"),
        ([requirement("team", "a", "b"), requirement("team", "a", operator="NotIn")], None, "b"),
        ([requirement("team", "a")], "gone", "a"),
        ([requirement("team", "a", operator="NotIn")], None, None),
        ([requirement("team", operator="DoesNotExist")], None, None),
        ([requirement("team", operator="Exists")], None, "true"),
        ([requirement("team", "4", operator="Gt")], None, "5"),
        ([requirement("karpenter.k8s.aws/instance-category", "c", "m")], None, None),
        ([requirement("kubernetes.io/arch", "arm64", "amd64")], None, None),
        ([requirement("node.kubernetes.io/lifecycle", "normal", "spot")], "spot", "spot"),
        ([requirement("kops.k8s.io/instancegroup", "web")], None, "web"),
        ([requirement("karpenter.example.com/team", "a", "b")], None, "a"),
        ([requirement("kubernetes.azure.com/ebpf-dataplane", "cilium")], None, "cilium"),
        ([requirement("kubernetes.azure.com/sku-cpu", "4", "8")], None, None),
        ([requirement("topology.k8s.aws/zone-id", "use1-az1", "use1-az2")], None, None),
        ([requirement("topology.ebs.csi.aws.com/zone", "us-east-1a", "us-east-1b")], None, None),
        ([requirement("karpenter.kwok.sh/instance-size", "4x", "8x")], None, None),
    ],
)
def test_a_label_is_chosen_only_where_no_cloud_provider_would_set_it(asked, had, label):
    key = asked[0]["key"]
    claim = member_of(stamped(requirements=asked), launch(labels={key: had} if had else {}))
    assert claim["metadata"]["labels"].get(key) == label
    found = [r | {"values": list(r["values"])} for r in claim["spec"]["requirements"] if r["key"] == key]
    assert found == ([requirement(key, label)] if label else asked)


def test_a_claim_requests_nothing_that_karpenter_could_think_its_type_lacks():
    requests = {"cpu": 3950, "pods": 90, "nvidia.com/gpu": 4, "smarter-devices/fuse": 1}
    action = launch(requests=requests, known_devices=("nvidia.com/gpu",))
    assert member_of(stamped(), action)["spec"]["resources"]["requests"] == {"nvidia.com/gpu": "1"}


def test_a_claim_with_no_type_requests_enough_for_karpenter_to_choose_one():
    replacement = Replacement("web-1", Offering("", {}, labels={POOL_LABEL: "web"}))
    action = msgspec.structs.replace(launch(requests={"cpu": 1500, "pods": 2, "x.io/gpu": 2}), replacement=replacement)
    assert member_of(stamped(), action)["spec"]["resources"]["requests"] == {"cpu": "1500m", "pods": "2"}


@pytest.mark.parametrize(
    ("section", "change", "words"),
    [
        ("spec", node_pool(requirements=[requirement(TYPE, LARGE)])["spec"], f"do not allow {TYPE}={SMALL}"),
        ("spec", {"replicas": 3}, "fixed number"),
        ("spec", {"limits": {"cpu": 3}}, "limit of 3 cpu"),
        ("spec", {"limits": {"nodes": "0"}}, "limit of 0 nodes"),
        ("metadata", {"annotations": {}}, "Is Karpenter running"),
        ("metadata", {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "being deleted"),
    ],
)
def test_a_pool_that_cannot_take_the_machine_says_why(section, change, words):
    pool = stamped()
    pool[section] |= change
    with pytest.raises(Unfit, match=words):
        member_of(pool)


def test_a_templates_own_do_not_disrupt_is_not_marked_as_drainlogs():
    pool = stamped()
    pool["spec"]["template"]["metadata"]["annotations"] = {DO_NOT_DISRUPT: "true"}
    assert member_of(pool)["metadata"]["annotations"] == {DO_NOT_DISRUPT: "true", **HASHES}


def test_few_claims_are_in_flight_but_a_large_drain_may_go_alone():
    waits = [bool(too_many_launches(KARPENTER, flying, more)) for flying, more in ((2, 1), (3, 1), (0, 8), (8, 0))]
    assert waits == [False, True, False, False]


@pytest.fixture
async def api(cluster):
    await cluster.apply(*crds())
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=False) as api:
        yield api


async def test_launch_and_discard(cluster, api):
    def discard(key):
        return perform(api, Discard(**ABOUT, provider=KARPENTER, key=key))

    machine = {
        "taints": [{"key": "team", "effect": "NoSchedule"}],
        "startupTaints": [{"key": "cni", "effect": "NoExecute"}],
        "terminationGracePeriod": "4h",
    }
    [pool] = await cluster.apply(
        stamped(limits={"cpu": "8"}, requirements=[requirement(TYPE, SMALL, LARGE, minValues=2)], **machine)
    )
    requests = {"cpu": 1500, "memory": 1 << 30, "x.io/gpu": 1}
    action = launch(labels={"image": "v0", "stale": "x"}, requests=requests, known_devices=("x.io/gpu",))
    assert (await perform(api, action)).result is Result.OK

    claim = await cluster.get(f"{CLAIMS}/web-1")
    labels = {"image": "v1", POOL_LABEL: "web"}
    assert claim["metadata"]["labels"] == labels | {"drainlog.dev/launch": "web-1"}
    assert HASHES.items() <= claim["metadata"]["annotations"].items()
    assert [owner["uid"] for owner in claim["metadata"]["ownerReferences"]] == [pool["metadata"]["uid"]]
    assert claim["spec"] == pool["spec"]["template"]["spec"] | {
        "requirements": [requirement(*pair) for pair in sorted((labels | {TYPE: SMALL}).items())],
        "resources": {"requests": {"x.io/gpu": "1"}},
    }

    await cluster.patch(f"{POOLS}/web/status", {"status": {"resources": {"cpu": "5"}}})
    assert (await perform(api, action)).result is Result.OK
    assert "uses 5 of its limit of 8 cpu" in (await perform(api, launch("web-2"))).message
    assert "no NodePool db" in (await perform(api, launch("db-1", {POOL_LABEL: "db"}))).message

    await cluster.apply({**claim, "metadata": {"name": "theirs"}})
    assert (await perform(api, launch("theirs"))).result is Result.REFUSED
    results = [(await discard(key)).result for key in ("theirs", "web-1", "web-1")]
    assert results == [Result.GONE, Result.OK, Result.GONE]
    assert [c["metadata"]["name"] for c in (await cluster.get(CLAIMS))["items"]] == ["theirs"]


async def test_a_policy_that_is_given_a_node_pool_as_the_refusal_says_can_launch(cluster, api):
    async def launch_under(**spec):
        policy = s.policy("batch", offerings=[s.offering(SMALL)], **spec)
        [policy] = [each for each in s.simulate(policy, duration="1s").state.policies.by_uid.values() if each.uid]
        replacement = Replacement("batch-1", *offerings_of(policy))
        return await perform(api, Launch(**ABOUT, provider=KARPENTER, replacement=replacement, policy="batch"))

    await cluster.apply(stamped())
    assert "Give it `nodePool`" in (await launch_under()).message
    assert (await launch_under(nodePool="web")).result is Result.OK


async def test_terminate_and_the_deadline(cluster, api):
    async def terminate(uid):
        about = ABOUT | {"node_uid": node["metadata"]["uid"]}
        return (await perform(api, Terminate(**about, provider=KARPENTER, claim="c", claim_uid=uid))).result

    async def deadline_after(text, uid):
        at = parse_instant(text)
        about = ABOUT | {"node_uid": node["metadata"]["uid"]}
        await perform(api, WriteDeadline(**about, claim="c", claim_uid=uid, deadline=at, basis=at))
        return (await metadata()).get("annotations", {}).get(DEADLINE)

    async def metadata():
        return (await cluster.get(f"{CLAIMS}/c"))["metadata"]

    node = await cluster.add_node("a", annotations={"drainlog.dev/hold": "true"})
    [claim] = await cluster.apply(member_of(stamped()) | {"metadata": {"name": "c", "finalizers": [FINALIZER]}})
    uid, sooner, later = claim["metadata"]["uid"], "2090-01-01T00:00:00Z", "2091-01-01T00:00:00Z"

    assert await terminate(uid) is Result.WITHDRAWN
    await annotate(cluster, "a", hold=None)
    assert await terminate("a-namesake") is Result.GONE
    assert "deletionTimestamp" not in await metadata()
    assert await deadline_after(later, uid) is None

    assert await terminate(uid) is Result.OK
    assert await deadline_after(later, "a-namesake") is None
    await annotate(cluster, "a", hold="true")
    assert await deadline_after(later, uid) is None
    await annotate(cluster, "a", hold=None)
    assert await deadline_after(later, uid) == later
    await cluster.patch(f"{CLAIMS}/c", {"metadata": {"annotations": {DEADLINE: sooner}}})
    assert await deadline_after(later, uid) == sooner
    assert (await metadata())["finalizers"] == [FINALIZER]


async def test_unmark_says_so_if_it_may_not_take_do_not_disrupt_off_a_claim(cluster, api):
    await cluster.apply(stamped())
    assert (await perform(api, action := launch())).result is Result.OK
    readable = [("", "nodes"), ("", "pods"), ("karpenter.sh", "nodeclaims")]
    await cluster.apply(*(part for group, resource in readable for part in grant(group, resource, "get", "list")))

    async with connect(cluster.kubeconfig("limited"), None, read_only=False) as limited:
        await wait_for(lambda: may(limited, "list", "karpenter.sh", "nodeclaims"))
        [refused] = [each async for each in unmark(limited, dry_run=False)]
    assert refused.marks == [Mark.SHIELD]
    assert "verbs: [patch]" in "".join(refused.failures)

    assert [(each.marks, each.failures) async for each in unmark(api, dry_run=False)] == [([Mark.SHIELD], [])]
    assert DO_NOT_DISRUPT not in (await cluster.get(f"{CLAIMS}/{action.replacement.key}"))["metadata"]["annotations"]
