"""The CustomResourceDefinition of DisruptionPolicy."""

import re
from typing import Any

from msgspec import inspect

from drainlog.manifests.meanings import default_text, meaning
from drainlog.manifests.objects import KINDS
from drainlog.manifests.reshape import SELECTOR_TERMS
from drainlog.manifests.settings import PolicySpec
from drainlog.model.fields import Declared

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_READY = '.status.conditions[?(@.type=="Ready")]'
EMPTIED_SELECTOR = "this change would select every node. If that is meant, write matchLabels: {}"
# In a patch, such as `kubectl apply` sends, a null removes its field. Only the old selector shows that.
_NOT_EMPTIED = {
    "rule": "has(self.matchLabels) || has(self.matchExpressions) "
    "|| !(has(oldSelf.matchLabels) || has(oldSelf.matchExpressions))",
    "message": EMPTIED_SELECTOR,
}


def policy_crd() -> dict[str, Any]:
    """Generates the CRD. It sets no defaults, since a field that is left out may be inherited from a NodePool."""
    resource = KINDS["drainlog.dev", "DisruptionPolicy"]
    spec = _schema(inspect.type_info(PolicySpec))
    spec["properties"]["nodeSelector"]["x-kubernetes-validations"] = [_NOT_EMPTIED]
    schema = {
        "type": "object",
        "description": "When and how drainlog drains a set of nodes.",
        "required": ["spec"],
        "properties": {"spec": spec, "status": _status_schema()},
    }
    columns = [
        {"name": "Mode", "type": "string", "jsonPath": ".spec.mode"},
        {"name": "Expire after", "type": "string", "jsonPath": ".spec.expireAfter"},
        {"name": "Grace period", "type": "string", "jsonPath": ".spec.terminationGracePeriod"},
        {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
        {"name": "Paused", "type": "boolean", "jsonPath": ".status.paused"},
        {"name": "Rollout", "type": "string", "jsonPath": ".status.rollout.stage"},
        {"name": "Done", "type": "integer", "jsonPath": ".status.rollout.done"},
        {"name": "Draining", "type": "integer", "jsonPath": ".status.rollout.draining"},
        {"name": "Waiting", "type": "integer", "jsonPath": ".status.rollout.waiting"},
        # Not of the type date, which is shown as an age and cannot be in the future.
        {"name": "Expected end", "type": "string", "jsonPath": ".status.rollout.expectedEnd", "priority": 1},
        {"name": "Held by", "type": "string", "jsonPath": ".status.rollout.heldBy", "priority": 1},
        {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{resource.group}"},
        "spec": {
            "group": resource.group,
            "scope": "Cluster",
            "names": {
                "kind": "DisruptionPolicy",
                "listKind": "DisruptionPolicyList",
                "plural": resource.plural,
                "singular": "disruptionpolicy",
            },
            "versions": [
                {
                    "name": resource.version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _status_schema() -> dict[str, Any]:
    condition = {
        "type": "object",
        "required": ["type", "status"],
        "properties": {
            **{field: {"type": "string"} for field in ("type", "status", "reason", "message")},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
            "observedGeneration": {"type": "integer", "format": "int64"},
        },
    }
    return {
        "type": "object",
        "properties": {
            "observedGeneration": {"type": "integer", "format": "int64", "description": "The generation last read."},
            "paused": {"type": "boolean", "description": "Whether it is paused, by its spec or by drainlog pause."},
            "rollout": _rollout_schema(),
            "conditions": {
                "type": "array",
                "description": "Ready is False if the policy has an error. RolledOut is False until a rollout is done.",
                "items": condition,
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["type"],
            },
        },
    }


def _rollout_schema() -> dict[str, Any]:
    number, text, time = {"type": "integer"}, {"type": "string"}, {"type": "string", "format": "date-time"}
    fields = {
        "id": (number, "Its id in the table rollouts."),
        "stage": (text, "Rolling, Waiting, Paused, Stopped or Done."),
        "done": (number, "Nodes that have been drained and removed."),
        "draining": (number, "Nodes with an open drain."),
        "waiting": (number, "Nodes that wait their turn."),
        "exempt": (number, "Nodes that are due, and are not drained without a person."),
        "domain": (text, "Under oneDomainAtATime, the value that is being worked on."),
        "heldBy": (text, "While no node drains: the first that waits, and why."),
        "startedAt": (time, "When its first node became due."),
        "expectedEnd": (time, "When it should end, if that is known."),
    }
    properties = {name: {**kind, "description": about} for name, (kind, about) in fields.items()}
    return {"type": "object", "description": "The latest rollout.", "properties": properties}


def _about(field: Declared) -> str:
    markdown = f"{meaning(field)} {'Required' if field.required else f'Default: {default_text(field)}'}."
    return re.sub(r"\[([^]]+)\]\(.+?\)", r"\1", markdown).replace("`", "")


def _schema(shape: inspect.Type) -> dict[str, Any]:
    match shape:
        case inspect.Metadata():
            extra = shape.extra_json_schema or ({"description": _about(shape.extra["declared"])} if shape.extra else {})
            untyped = any(key.startswith("x-kubernetes-") for key in extra)
            return dict(extra) if untyped else {**_schema(shape.type), **extra}
        case inspect.UnionType():
            return _schema(shape.types[0])  # the other member is None
        case inspect.StructType():
            # Pruning would drop a misspelt field without a word. Kept, it is named in the status.
            properties = {field.encode_name: _schema(field.type) for field in shape.fields}
            # So would it drop a null, which in a selector is an error.
            properties |= {term: properties[term] | {"nullable": True} for term in SELECTOR_TERMS if term in properties}
            return {"type": "object", _KEEP_UNKNOWN: True, "properties": properties}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(shape.value_type)}
        case inspect.VarTupleType():
            return {"type": "array", "items": _schema(shape.item_type)}
        case inspect.EnumType():
            return {"type": "string", "enum": [member.value for member in shape.cls]}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.IntType():
            return {"type": "integer"}
        case inspect.StrType():
            return {"type": "string"}
    raise TypeError(f"no schema for {shape}")
