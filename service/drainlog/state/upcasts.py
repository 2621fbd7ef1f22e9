"""Turns the checkpoints of earlier releases into today's. It works on plain JSON, since their types are gone."""

from collections.abc import Callable
from typing import Any

from drainlog.model import log

Json = dict[str, Any]

# Version 1 kept these fields side by side. Each group has them by name, or as `old:new`.
_DRAIN_GROUPS = {
    "deadline": "deadline:at deadlineSource:source period stopped lost pausedAt",
    "guard": "guarded:on guardedAt:since queued",
    "machines": "price saving replacements group clearedAt acceptedAt",
    "pods": "moves sameMoment lateOwners returning surged cutGrace",
    "progress": "taintedAt unbalancedAt cordoned volumesAwaitedAt hooks rested",
}
_STATE_GROUPS = {
    "leader": "ceiling:maxMode simulated startedAt rules",
    "watches": "stale unreadable",
    "clock": "skew windows windowsUntil",
    "pods": "boundAt terminatingAt firstGrace displaced undoneOverrides resettled",
    "workloads": "surges movedAt lostReady shortfalls",
    "machines": "lastPodEvent launches soldOut loneClaims",
    "pools": "paused rollouts brakes:breakers cooldowns policyRows",
}


def _from_1(checkpoint: Json) -> Json:
    for kind in ("policy", "policyfile", "nodepool"):
        upcast = log.UPCASTS[f"{kind}.observed", 1]
        checkpoint["facts"][kind] = [upcast(fact) for fact in checkpoint["facts"].get(kind, ())]
    for node in checkpoint["nodes"]:
        if "policy" in node:  # a departed node keeps its last, with settings like an event's
            node["policy"] = log.UPCASTS["policy.observed", 1](node["policy"])
        for drain in filter(None, (node.get("drain"), node.get("lastDrain"))):
            _fill_in(drain)
            _group(drain, _DRAIN_GROUPS)
    _group(checkpoint["memory"], _STATE_GROUPS)
    checkpoint["memory"].get("plan", {}).pop("unexamined", None)  # every search now looks at all nodes
    return checkpoint


def _fill_in(drain: Json) -> None:
    """Adds what was not kept: when the node left load balancers; in 0.1.0, a saving and the wait for volumes too."""
    if "drainingAt" in drain and "taintedAt" in drain:
        drain["unbalancedAt"] = max(drain["drainingAt"], drain["taintedAt"])
    drain |= log.UPCASTS["drain.started", 1](drain)
    if drain["reason"] == "Empty":
        drain["saving"] = drain.get("price", 0)
    if waits := [row["since"] for row in drain.get("blockers", {}).values() if row["kind"] == "volume"]:
        drain.setdefault("volumesAwaitedAt", min(waits))


def _group(record: Json, groups: dict[str, str]) -> None:
    for group, fields in groups.items():
        names = (field.partition(":") for field in fields.split())
        record[group] = {new or old: record.pop(old) for old, _, new in names if old in record}


# For each old version, what turns a checkpoint of it into one of the next.
UPCASTS: dict[int, Callable[[Json], Json]] = {1: _from_1}
