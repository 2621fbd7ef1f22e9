"""The permissions that a command needs, which it checks before it touches a node."""

import asyncio

from drainlog.kube.client import Api
from drainlog.kube.identity import may
from drainlog.kube.lease import LEASE_NAME, LEASE_NAMESPACE
from drainlog.kube.reads import DECIDED_BY
from drainlog.kube.resources import collection
from drainlog.model import actions as a
from drainlog.rules.actions import SPECS

_DRAINING = (a.SetMarks, a.SetConditions, a.SetHook, a.AnnounceOutage, a.Surge, a.Unsurge, a.Evict, a.Delete)
_KINDS = {collection(kind).resource: kind for kind in DECIDED_BY}
_TO_LEAD = (
    "get namespaces",  # the UID of kube-system names the cluster
    *(f"{verb} {resource}" for resource in _KINDS for verb in ("list", "watch")),
    *(permission for spec in SPECS if spec.type in _DRAINING for permission in spec.permissions),
    *(f"{verb} leases" for verb in ("get", "create", "update")),
)
_OF_LEASE = f"({LEASE_NAMESPACE}/{LEASE_NAME})"
READ_LEASE = f"get leases {_OF_LEASE}"


async def lacking_to_lead(api: Api) -> list[str]:
    """Gives what the caller may not do, of all that it takes to drain with no `serve`, each as "verb resource"."""

    async def lacks(permission: str) -> str:
        verb, resource = permission.split()
        if resource == "leases":
            allowed = await may(api, verb, "coordination.k8s.io", resource, LEASE_NAMESPACE, LEASE_NAME)
            return "" if allowed else f"{permission} {_OF_LEASE}"
        kind = _KINDS.get(resource.partition("/")[0])
        allowed = await may(api, verb, collection(kind).group if kind else "", resource)
        return "" if allowed or (kind and not await api.serves(kind)) else permission

    with api.explained():
        unsure = () if await may(api, "*", "*", "*") else dict.fromkeys(_TO_LEAD)
        return list(filter(None, await asyncio.gather(*map(lacks, unsure))))
