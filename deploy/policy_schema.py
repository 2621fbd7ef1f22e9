"""The JSON Schema with which Helm checks `policies`.

Fields and types come from `PolicySpec`. The limits on values repeat `manifests/settings.py` as far as a schema can, and
never refuse what that accepts. `tests/deploy/test_policy_schema.py` compares the two.
"""

from typing import Any

from msgspec import inspect

from drainlog.manifests import settings, written
from drainlog.manifests.needs import LABEL_OPERATORS
from drainlog.model.policy import LIMITED_REASONS, TIMEOUTS, Reason

Schema = dict[str, Any]

_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_LENGTH = rf"0|\+?({_NUMBER}(ns|us|µs|μs|ms|s|m|h|d))+"
_LABEL = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = f"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL}"
_CRON_VALUES = (
    "0*[1-5]?[0-9]",
    "0*(1?[0-9]|2[0-3])",
    "0*([1-9]|[12][0-9]|3[01])",
    "0*([1-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    "0*[0-7]|sun|mon|tue|wed|thu|fri|sat",
)
_CRON_TERMS = [f"([*?]|({value})(-({value}))?)(/[0-9]+)?" for value in _CRON_VALUES]
_CRON = r"\s+".join(f"{term}(,{term})*" for term in _CRON_TERMS)


def _matching(pattern: str, **more: object) -> Schema:
    return {"pattern": f"^({pattern})$", **more}


def _padded(pattern: str, **more: object) -> Schema:
    return _matching(rf"\s*({pattern})\s*", type=["string", "number", "null"], **more)


def _has(*fields: str) -> Schema:
    return {"required": list(fields), "properties": {field: {"not": {"enum": [None, ""]}} for field in fields}}


def _is(field: str, *values: object) -> Schema:
    return {"required": [field], "properties": {field: {"enum": list(values)}}}


def _limited(**fields: Schema) -> Schema:
    return {"properties": fields}


_FINITE = _padded(_LENGTH, minimum=0, maximum=0)  # of bare numbers, only 0 is a duration
_DURATION = _padded(f"{_LENGTH}|(?i:never)", minimum=0, maximum=0)
_NOT_ZERO = {"not": {"type": ["string", "number"], "pattern": "^[^1-9]*0[^1-9]*$"}}
_SHARE = _padded("[0-9]{1,9}|0*(100|[0-9]{1,2}) ?%", minimum=0, multipleOf=1)
_PERCENT = _padded(r"0|(100(\.0{1,3})?|0?[0-9]{1,2}(\.[0-9]{1,3})?) ?%", minimum=0, maximum=0)
_COUNT = {"minimum": 0, "maximum": settings.MAX_NODES}
_VALUE = _matching(f"({_LABEL})?")
_LABELS = {"propertyNames": _matching(_KEY), "additionalProperties": _VALUE}
_QUANTITY = _padded(rf"\+?{_NUMBER}([eE][+-]?[0-9]{{1,2}})?([munkMGTPE]|[KMGTPE]i)?", minimum=0)
_SCHEDULED = {
    "schedule": _padded(f"(?i:@(yearly|annually|monthly|weekly|daily|midnight|hourly)|{_CRON})")
    | {"type": ["string", "null"]},
    "duration": _FINITE,
    "timeZone": _matching("([A-Z][-+_A-Za-z0-9]*(/[-+_A-Za-z0-9]+)*)?"),
    "reasons": {"items": {"enum": [*LIMITED_REASONS, None]}},
}

# For each struct, what must hold beyond the types of its fields.
_RULES: dict[type, list[Schema]] = {
    written.Expression: [
        _has("key", "operator"),
        _limited(key=_matching(_KEY), operator={"enum": sorted(LABEL_OPERATORS)}, values={"items": _VALUE}),
        {
            "if": _is("operator", "In", "NotIn"),
            "then": {"allOf": [_has("values"), _limited(values={"minItems": 1})]},
            "else": _limited(values={"maxItems": 0}),
        },
    ],
    written.LabelSelector: [_limited(matchLabels=_LABELS)],
    written.DesiredNode: [
        _limited(matchLabels=_LABELS, kubeletVersion=_matching(r"(v?[0-9]+(\.[0-9]+){0,2}([-+][-+.0-9A-Za-z]+)?)?"))
    ],
    written.ZonedBudget: [
        _limited(nodes=_SHARE, **_SCHEDULED),
        {"if": {"anyOf": [_has("schedule"), _has("duration"), _has("timeZone")]}, "then": _has("schedule", "duration")},
    ],
    written.Window: [
        _has("schedule", "duration"),
        _limited(**_SCHEDULED),
        _limited(duration=_NOT_ZERO, reasons={"minItems": 1}),
    ],
    written.Repair: [
        _has("condition", "status", "after"),
        _limited(condition=_matching(_KEY), status=_matching("(?i:true|false|unknown)"), after=_FINITE),
        {"if": _is("condition", "Ready"), "then": {"not": _is("status", True, "True", "true", "TRUE")}},
    ],
    written.Provider: [
        _has("type"),
        {
            "if": _is("type", "Webhook"),
            "then": {"allOf": [_has("url"), _limited(url=_matching("(?i:https?)://[^@?# /][^@?# ]*"))]},
            "else": _limited(url={"maxLength": 0}),
        },
    ],
    written.Taint: [_has("key", "effect"), _limited(key=_matching(_KEY))],
    written.Offering: [
        _has("instanceType", "allocatable"),
        _limited(
            instanceType=_VALUE,
            capacityType={"enum": [*settings.CAPACITY_TYPES, None]},
            zone=_VALUE,
            price=_padded(f"{_NUMBER}([eE]-?[0-9]{{1,2}})?", minimum=0, maximum=10**6),
            allocatable={"minProperties": 1, "propertyNames": _matching(_KEY), "additionalProperties": _QUANTITY},
            labels=_LABELS,
        ),
    ],
    written.PodRule: [
        _has("name"),
        _limited(
            name=_VALUE,
            ownerKinds={
                "minItems": 1,
                "items": _matching("[A-Z][A-Za-z0-9]{0,62}")
                | {"not": {"enum": ["CronJob", *(f"{kind}s" for kind in settings.OWNER_KINDS)]}},
            },
            order={"minimum": -settings.MAX_ORDER, "maximum": settings.MAX_ORDER},
            timeout=_FINITE | _NOT_ZERO,
        ),
        {"if": _has("timeout"), "then": _is("action", *TIMEOUTS)},
    ],
    written.Rollout: [
        _limited(oneDomainAtATime=_matching(f"({_KEY})?"), canary=_COUNT),
        {"if": _has("soak"), "then": {"allOf": [_has("canary"), _limited(soak=_FINITE, canary={"minimum": 1})]}},
    ],
    written.Hook: [
        _has("name", "before"),
        _limited(name=_VALUE),
        {"if": _has("timeout"), "then": _limited(timeout=_DURATION)},
    ],
    written.Interruption: [_limited(deadline=_FINITE | _NOT_ZERO)],
    written.PolicySpec: [
        {"oneOf": [_has("nodeSelector"), _has("nodePool")]},
        _limited(
            **dict.fromkeys(("expireAfter", "terminationGracePeriod", "consolidateAfter"), _DURATION),
            **dict.fromkeys(("minDrainTime", "consolidationGracePeriod", "ignoreJobsShorterThan"), _FINITE),
            **dict.fromkeys(("workloadCooldown", "forceCooldown"), _FINITE),
            nodePool=_VALUE,
            terminationGracePeriodByReason={
                "propertyNames": {"not": {"const": Reason.INTERRUPTED}},
                "additionalProperties": _DURATION,
            },
            adoptCordonsAfter=_DURATION | _NOT_ZERO,
            **dict.fromkeys(("minSavings", "movePrice"), _PERCENT),
            maxDisrupted=_SHARE,
            minNodes=_COUNT,
            minNodesPerZone=_COUNT,
            budgets={"maxItems": settings.MAX_BUDGETS},
            windows={"maxItems": settings.MAX_BUDGETS},
            podRules={"maxItems": settings.MAX_POD_RULES},
            hooks={"maxItems": settings.MAX_HOOKS},
            schedulers={"maxItems": settings.MAX_SCHEDULERS, "items": _matching("[!-~]+")},
        ),
    ],
}


def definitions() -> dict[str, Schema]:
    """A schema for each struct, by its name."""
    found: dict[str, Schema] = {}
    _schema(inspect.type_info(written.PolicySpec), found)
    return dict(sorted(found.items()))


def _schema(shape: inspect.Type, found: dict[str, Schema]) -> Schema:
    """As in a file, null counts as absent, and any scalar serves as text."""
    match shape:
        case inspect.Metadata():
            return _schema(shape.type, found)
        case inspect.UnionType():
            return _schema(shape.types[0], found)  # the other member is None
        case inspect.StructType():
            found[shape.cls.__name__] = {
                "type": ["object", "null"],
                "additionalProperties": False,
                "properties": {field.encode_name: _schema(field.type, found) for field in shape.fields},
                "allOf": _RULES[shape.cls],
            }
            return {"$ref": f"#/definitions/{shape.cls.__name__}"}
        case inspect.DictType():
            keys = (
                {"propertyNames": _schema(shape.key_type, found)}
                if isinstance(shape.key_type, inspect.EnumType)
                else {}
            )
            return {"type": ["object", "null"], "additionalProperties": _schema(shape.value_type, found), **keys}
        case inspect.VarTupleType():
            item = _schema(shape.item_type, found)
            return {
                "type": ["array", "null"],
                "items": {"allOf": [item, {"type": "object"}]} if "$ref" in item else item,
            }
        case inspect.EnumType():
            return {"enum": [*(member.value for member in shape.cls), None]}
        case inspect.BoolType():
            return _matching("(?i:true|false|yes|no|on|off)", type=["boolean", "string", "null"])
        case inspect.IntType():
            return _matching(r"[-+]?[0-9]{1,18}(\.0*)?", type=["integer", "string", "null"])
        case inspect.StrType():
            return {"type": ["string", "number", "boolean", "null"]}
    raise TypeError(f"no schema for {shape}")
