"""Turns the checkpoints of earlier releases into today's. It works on plain JSON, since their types are gone."""

from collections.abc import Callable
from typing import Any

from drainlog.model import log

Json = dict[str, Any]


def _from_1(checkpoint: Json) -> Json:
    for kind in ("policy", "policyfile", "nodepool"):
        upcast = log.UPCASTS[f"{kind}.observed", 1]
        checkpoint["facts"][kind] = [upcast(fact) for fact in checkpoint["facts"].get(kind, ())]
    for node in checkpoint["nodes"]:
        if "policy" in node:  # a departed node keeps its last, with settings like an event's
            node["policy"] = log.UPCASTS["policy.observed", 1](node["policy"])
    return checkpoint


# For each old version, what turns a checkpoint of it into one of the next.
UPCASTS: dict[int, Callable[[Json], Json]] = {1: _from_1}
