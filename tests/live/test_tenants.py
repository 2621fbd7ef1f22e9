"""Owners that a tenant has made up, before Kubernetes' own garbage collector and controllers."""

import time
from uuid import uuid4

import pytest
import yaml
from msgspec.structs import replace

from drainlog import engine
from drainlog.kube.client import connect
from drainlog.kube.reads import read_cluster
from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import Listed, Rechecked, Removed
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR
from drainlog.runtime.owners import Owners
from drainlog.state.cluster import State
from tests.live.harness import PODS
from tests.live.objects import pod, workload
from tests.sandbox.sweep import DISCOVERY
from tests.test_manual import ROOT, blocks


def reference(version, kind, name="none", uid=None, controller=True):
    return {"apiVersion": version, "kind": kind, "name": name, "uid": uid or str(uuid4()), "controller": controller}


def to(made, **more):
    return reference(made["apiVersion"], made["kind"], made["metadata"]["name"], made["metadata"]["uid"]) | more


def definition(kind):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "example.com", "scope": "Namespaced", "versions": [version]}
    spec["names"] = {"kind": kind, "plural": f"{kind.lower()}s"}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": f"{kind.lower()}s.example.com"}, "spec": spec}


@pytest.fixture
async def api_that_is_down(cluster):
    spec = {"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    head = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    services = "/apis/apiregistration.k8s.io/v1/apiservices"
    (await cluster.request("POST", services, head | {"metadata": {"name": "v1.down.example.com"}, "spec": spec})).ok()

    async def listed():
        groups = (await cluster.request("GET", "/apis", accept=DISCOVERY)).ok()["items"]
        return "down.example.com" in [group["metadata"]["name"] for group in groups]

    await cluster.wait_for(listed)
    yield "down.example.com/v1"
    (await cluster.request("DELETE", f"{services}/v1.down.example.com")).ok()


async def custom(cluster, kind):
    manifest = {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "db"}}
    return (await cluster.apply(definition(kind), manifest))[1]


async def create(cluster, name, *owners, **spec):
    manifest = pod(name, "a", **spec)
    manifest["metadata"]["ownerReferences"] = owners
    (await cluster.request("POST", PODS, manifest)).ok()


async def test_of_the_owners_that_kubernetes_leaves_alone_only_real_ones_are_believed(cluster, api_that_is_down):
    node, real = await cluster.add_node("a"), await custom(cluster, "Store")
    nowhere = {"nodeSelector": {"no": "node"}}
    controllers = [workload(kind.lower(), kind, 0, **nowhere) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet")]
    absent = reference("apps/v1", "ReplicaSet")
    corrected = {made["kind"].lower(): [to(made)] for made in await cluster.apply(*controllers)}
    corrected |= {"absent": [absent], "borrowed-uid": [absent | {"uid": node["metadata"]["uid"]}]}
    corrected |= {"slow": [reference("apps/v1", "StatefulSet")]}
    passed = {
        "node": [to(node)],
        "no-group": [reference("made.up/v1", "Store")],
        "down": [reference(api_that_is_down, "Store")],
        "no-kind": [reference("example.com/v1", "Later")],
        "no-version": [to(real, apiVersion="example.com/v2", uid="other")],
        "no-path": [reference("apps/v1", "ReplicaSet", ".")],
        "beside": [reference("apps/v1", "ReplicaSet"), reference("v1", "Nothing", controller=False)],
        "real": [to(real)],
    }
    for name, owners in (passed | corrected).items():
        await create(cluster, name, *owners, grace=10**8)

    async def settled():
        pods = [each["metadata"] for each in (await cluster.get(PODS))["items"]]
        owned = {each["name"] for each in pods if each.get("ownerReferences") and "deletionTimestamp" not in each}
        return owned == passed.keys()

    await cluster.wait_for(settled)
    state, now = State(), int(time.time() * 1000)

    def owned(owners, *inputs):
        engine.step(state, owners.vet(inputs), now)
        return {each.name for each in state.of(PodFact).values() if each.owner and each.reschedulable}

    async with connect(cluster.kubeconfig("admin"), None, read_only=True) as api:
        facts = await read_cluster(api)
    async with connect(cluster.kubeconfig("limited"), None, read_only=True) as api:
        lists = [Listed(kind, frozenset(fact.uid for fact in facts if fact.KIND is kind)) for kind in Kind]
        owners, late = (Owners(api, state, lambda lag=lag: now + lag) for lag in (0, HOUR))
        at_first = owned(late, *owners.vet([engine.started(Mode.OBSERVE), *facts, *lists]))
        assert at_first == passed.keys() - {"node", "no-path"} | {"slow"}
        await late.look()
        assert owned(late) == {"real", "slow", "no-version", "down"}, "an old pod's API may have been served once"
        await owners.look()
        assert owned(owners) == {"real", "slow"}
        await owners.look()
        assert owned(owners) == {"real"}

        pods = {fact.name: fact for fact in facts if isinstance(fact, PodFact)}
        copies = [replace(pods[name], uid=f"new-{name}", name=f"new-{name}") for name in ("no-kind", "real")]
        assert owned(owners, *copies) == {"real", "new-real"}, "a stream of new pods would never be found out"
        owned(owners, *(Removed(Kind.POD, each.uid) for each in copies))

        restarted = Owners(api, state, lambda: now + HOUR)
        again = Rechecked(Kind.POD, now, tuple(pods.values()))
        assert (owned(restarted, again), state.current) == ({"real"}, True)
        await custom(cluster, "Later")
        await restarted.look()
        assert owned(restarted) == {"real", "no-kind"}


async def test_the_manuals_admission_policy_keeps_a_tenant_from_naming_a_real_owner(cluster):
    [text] = [block for block in blocks(ROOT / "docs/overrides.md", "yaml") if "ValidatingAdmissionPolicy" in block]
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant", "namespace": "shop"}}
    role = head | {"kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]}
    binding = head | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "tenant"}}
    binding["subjects"] = [{"kind": "User", "name": "limited"}]
    shop = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"tenant": "shop"}}}
    await cluster.apply(shop, role, binding, *yaml.safe_load_all(text))
    pods = "/api/v1/namespaces/shop/pods"

    async def answer(*owners):
        manifest = pod("mine", "a")
        manifest["metadata"] |= {"namespace": "shop", "ownerReferences": owners}
        return await cluster.request("POST", f"{pods}?dryRun=All", manifest, user="limited")

    async def refused():
        return "pod-owners" in str((await answer(reference("apps/v1", "ReplicaSet"))).body)

    async def replica_is_made():
        return (await cluster.get(pods))["items"]

    await cluster.wait_for(refused)
    assert (await answer()).status == 201
    real = workload("web", "ReplicaSet", 1)
    real["metadata"]["namespace"] = "shop"
    await cluster.apply(real)
    await cluster.wait_for(replica_is_made)
