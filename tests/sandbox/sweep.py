"""Empty the local cluster of everything but what a new one has, without waiting for its controllers."""

import asyncio
from typing import NamedTuple

from drainlog.sandbox.client import MERGE, Client, api_path

SWEEP_SECONDS = 60
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
ADMISSION = "/apis/admissionregistration.k8s.io/"
CRDS = "customresourcedefinitions"
# The API server keeps these up by itself. Events are removed at the end, as removing other things makes more.
NOT_SWEPT = {"apiservices", "events", "flowschemas", "ipaddresses", "prioritylevelconfigurations", "servicecidrs"}
BUILT_IN_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
# Controllers make these, some of them a moment after the cluster is up.
BUILT_IN = {
    *(f"/api/v1/namespaces/{name}" for name in BUILT_IN_NAMESPACES),
    *(f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in BUILT_IN_NAMESPACES),
    *(f"/api/v1/namespaces/{name}/configmaps/kube-root-ca.crt" for name in BUILT_IN_NAMESPACES),
    "/api/v1/namespaces/default/services/kubernetes",
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
    "/api/v1/namespaces/kube-system/configmaps/kube-apiserver-legacy-service-account-token-tracking",
}
API_SERVER_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/apiserver-"


class Found(NamedTuple):
    path: str
    resource: str
    name: str
    has_finalizers: bool


async def inventory(client: Client) -> list[Found]:
    """Every object that can be deleted, of every kind served, custom ones too."""
    kinds: list[tuple[str, str]] = []
    for root in ("/api", "/apis"):
        for group in (await client.request("GET", root, accept=DISCOVERY)).ok()["items"]:
            name = group.get("metadata", {}).get("name", "")
            bases = {
                kind["resource"]: api_path(f"{name}/{version['version']}".lstrip("/"))
                for version in reversed(group["versions"])  # the preferred version comes first, and wins
                for kind in version.get("resources", [])
                if {"list", "delete"} <= set(kind["verbs"]) and kind["resource"] not in NOT_SWEPT
            }
            kinds += bases.items()
    listings = await asyncio.gather(*(_list(client, base, resource) for resource, base in kinds))
    return [found for listing in listings for found in listing]


async def _list(client: Client, base: str, resource: str) -> list[Found]:
    reply = await client.request("GET", f"{base}/{resource}", accept=METADATA_ONLY)
    if reply.status == 404:  # its CRD has just gone
        return []
    if reply.status == 429:  # its cache is still filling
        await asyncio.sleep(0.1)
        return await _list(client, base, resource)
    found = []
    for meta in (item["metadata"] for item in reply.ok()["items"] or []):
        scope = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
        found.append(Found(f"{base}{scope}/{resource}/{meta['name']}", resource, meta["name"], "finalizers" in meta))
    return found


async def sweep(client: Client, baseline: frozenset[str]) -> None:
    """Remove every object whose path is not in `baseline`."""
    keep = baseline | BUILT_IN
    left: list[Found] = []
    try:
        async with asyncio.timeout(SWEEP_SECONDS):
            while left := [
                found
                for found in await inventory(client)
                if found.path not in keep and not found.path.startswith(API_SERVER_LEASES)
            ]:
                for stage in sorted(set(map(_stage, left))):
                    await asyncio.gather(*(_remove(client, found) for found in left if _stage(found) == stage))
                # A namespace is let go only once it is empty: what it held would come back with a namesake.
                for found in left:
                    if found.resource == "namespaces" and not any(
                        f"/namespaces/{found.name}/" in other.path for other in left
                    ):
                        await _finalize_namespace(client, found)
    except TimeoutError:
        raise TimeoutError(f"Still there after {SWEEP_SECONDS}s: {[found.path for found in left]}") from None
    events = (await client.request("GET", "/api/v1/events", accept=METADATA_ONLY)).ok()["items"] or []
    for namespace in {event["metadata"]["namespace"] for event in events}:
        await client.delete(f"/api/v1/namespaces/{namespace}/events")


def _stage(found: Found) -> int:
    """Rank an object for deletion: first what could refuse a delete, then owners, then what they would make again."""
    if found.path.startswith(ADMISSION):
        return 0
    return {"replicasets": 2, "pods": 3, "nodes": 4, CRDS: 4, "namespaces": 4}.get(found.resource, 1)


async def _remove(client: Client, found: Found) -> None:
    """Delete an object at once. A refusal is not an error: the object shows up in the next inventory."""
    await client.request("DELETE", found.path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
    if found.has_finalizers and found.resource != CRDS:  # a CRD's finalizer is what removes its objects
        await client.request("PATCH", found.path, {"metadata": {"finalizers": None}}, content_type=MERGE)


async def _finalize_namespace(client: Client, found: Found) -> None:
    """Clear a namespace's finalizers, which the namespace controller would take five seconds or more to do."""
    if namespace := await client.get(found.path):
        await client.request("PUT", f"{found.path}/finalize", {**namespace, "spec": {"finalizers": []}})
