"""The JSON Schema with which Helm checks `policies`.

Fields, types and bounds come from their declarations. The patterns here follow the readers of `manifests/settings.py`
as far as a schema can, and never refuse what those accept. `tests/deploy/test_policy_schema.py` compares the two.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import inspect

from drainlog.manifests import settings
from drainlog.manifests.needs import LABEL_OPERATORS
from drainlog.model.fields import Declared, Form
from drainlog.model.policy import TIMEOUTS, Reason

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
_VALUE = _matching(f"({_LABEL})?")
_LABELS = {"propertyNames": _matching(_KEY), "additionalProperties": _VALUE}
_QUANTITY = _padded(rf"\+?{_NUMBER}([eE][+-]?[0-9]{{1,2}})?([munkMGTPE]|[KMGTPE]i)?", minimum=0)

FORMS: dict[Form, Schema] = {
    Form.DURATION: _DURATION,
    Form.FINITE: _FINITE,
    Form.PERCENT: _PERCENT,
    Form.SHARE: _SHARE,
    Form.PRICE: _padded(f"{_NUMBER}([eE]-?[0-9]{{1,2}})?", minimum=0, maximum=10**6),
    Form.LABEL_KEY: _matching(_KEY),
    Form.LABEL_VALUE: _VALUE,
    Form.STATUS: _matching("(?i:true|false|unknown)"),
    Form.OWNER_KIND: _matching("[A-Z][A-Za-z0-9]{0,62}")
    | {"not": {"enum": ["CronJob", *(f"{kind}s" for kind in settings.OWNER_KINDS)]}},
    Form.KUBELET_VERSION: _matching(r"v?[0-9]+(\.[0-9]+){0,2}([-+][-+.0-9A-Za-z]+)?"),
    Form.SCHEDULER: _matching("[!-~]+"),
    Form.SCHEDULE: _padded(f"(?i:@(yearly|annually|monthly|weekly|daily|midnight|hourly)|{_CRON})")
    | {"type": ["string", "null"]},
    Form.TIME_ZONE: _matching("[A-Z][-+_A-Za-z0-9]*(/[-+_A-Za-z0-9]+)*"),
    Form.URL: _matching("(?i:https?)://[^@?# /][^@?# ]*"),
    Form.LABELS: _LABELS,
    Form.ALLOCATABLE: {"minProperties": 1, "propertyNames": _matching(_KEY), "additionalProperties": _QUANTITY},
    # Their types, or the rules below, say all.
    **{form: {} for form in (Form.PROVIDER, Form.SELECTOR, Form.TAINTS, Form.OPENING)},
}

_TERMS = _limited(matchLabels=_LABELS | {"type": "object"}, matchExpressions={"type": "array"})
# What must hold in Kubernetes' own structs, and between the fields of a declared one.
_RULES: dict[str, list[Schema]] = {
    "Expression": [
        _has("key", "operator"),
        _limited(key=_matching(_KEY), operator={"enum": sorted(LABEL_OPERATORS)}, values={"items": _VALUE}),
        {
            "if": _is("operator", "In", "NotIn"),
            "then": {"allOf": [_has("values"), _limited(values={"minItems": 1})]},
            "else": _limited(values={"maxItems": 0}),
        },
    ],
    "LabelSelector": [_TERMS],
    "Taint": [_has("key", "effect"), _limited(key=_matching(_KEY))],
    "DesiredNode": [_TERMS],
    "Budget": [
        {"if": {"anyOf": [_has("schedule"), _has("duration"), _has("timeZone")]}, "then": _has("schedule", "duration")}
    ],
    "DrainWindow": [_limited(duration=_NOT_ZERO)],
    "Repair": [{"if": _is("condition", "Ready"), "then": {"not": _is("status", True, "True", "true", "TRUE")}}],
    "Provider": [{"if": _is("type", "Webhook"), "then": _has("url"), "else": _limited(url={"maxLength": 0})}],
    "PodRule": [{"if": _has("timeout"), "then": _is("action", *TIMEOUTS)}],
    "Rollout": [{"if": _has("soak"), "then": {"allOf": [_has("canary"), _limited(canary={"minimum": 1})]}}],
    "Settings": [
        {"oneOf": [_has("nodeSelector"), _has("nodePool")]},
        _limited(
            nodePool=_VALUE, terminationGracePeriodByReason={"propertyNames": {"not": {"const": Reason.INTERRUPTED}}}
        ),
    ],
}


def _declared_rules(shape: inspect.StructType) -> Iterator[Schema]:
    for field in shape.fields:
        if isinstance(field.type, inspect.Metadata) and field.type.extra:
            each: Declared = field.type.extra["declared"]
            if each.required:
                yield _has(each.key)
            if bounds := _bounds(each, field.type.type):
                yield _limited(**{each.key: bounds})


def _bounds(each: Declared, shape: inspect.Type) -> Schema:
    field = each.field
    value = FORMS[field.form] if field.form else {}
    if field.choices and not field.form:
        value = {"enum": [*field.choices, None]}
    if field.bounds:
        value = {"minimum": field.bounds[0], "maximum": field.bounds[1]}
    if field.blank:
        value = {"if": {"const": ""}, "else": value}
    assert isinstance(shape, inspect.UnionType)  # the other member is None
    if isinstance(shape.types[0], inspect.VarTupleType):
        limits = {"items": value, "maxItems": field.most, "minItems": 1 if field.not_zero else None}
        return {key: limit for key, limit in limits.items() if limit}
    if isinstance(shape.types[0], inspect.DictType) and "propertyNames" not in value:
        return {"additionalProperties": value}
    return {"allOf": [value, _NOT_ZERO]} if field.not_zero else value


def definitions() -> dict[str, Schema]:
    """A schema for each struct, by its name."""
    found: dict[str, Schema] = {}
    _schema(inspect.type_info(settings.PolicySpec), found)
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
                "allOf": [*_RULES.get(shape.cls.__name__, ()), *_declared_rules(shape)] or [{}],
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
