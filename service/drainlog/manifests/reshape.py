"""Bends parsed JSON or YAML to the shape of a struct, and lists what would not bend.

This is the slow path. It reads objects that the strict decoder refused, and all that people write by hand.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from drainlog.model.storable import clean

T = TypeVar("T")

_MAX_SHOWN_CHARS = 64
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}(?:\.0*)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
SELECTOR_TERMS = ("matchLabels", "matchExpressions")  # taken for absent, a null there would select everything
_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


class Flaw(NamedTuple):
    """A value that did not fit its field and was left out, with a message for the user."""

    path: str
    message: str
    unknown_field: bool = False


def shown(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    return repr(value[:_MAX_SHOWN_CHARS]) if isinstance(value, str) else repr(value)[:_MAX_SHOWN_CHARS]


def suggest(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:_MAX_SHOWN_CHARS].lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]}?" if close else f"Use one of: {', '.join(by_lower.values())}."


def reshape(value: object, shape: type[T], path: str = "") -> tuple[T, list[Flaw]]:
    """Converts parsed data to `shape`, whose fields all need defaults, and lists the values that did not fit.

    A null counts as absent, except in a hand-written selector. A number or boolean serves as text.
    """
    flaws: list[Flaw] = []
    bent = _bend(value, _type_info(shape), path, flaws)
    return msgspec.convert(bent or {}, shape), flaws


def _bend(value: object, shape: inspect.Type, path: str, flaws: list[Flaw]) -> Any:
    if value is None:
        return None
    match shape:
        case inspect.Metadata():
            return _bend(value, shape.type, path, flaws)
        case inspect.UnionType():
            text = [member for member in shape.types if isinstance(member, inspect.StrType)]
            return _bend(value, (text or shape.types)[0], path, flaws)
        case inspect.AnyType():
            return value
        case inspect.StructType():
            if isinstance(value, Mapping):
                return _bend_struct(value, shape, path, flaws)
            wanted = "Write a mapping of fields."
        case inspect.DictType():
            if isinstance(value, Mapping):
                return _bend_dict(value, shape, path, flaws)
            wanted = "Write a mapping, like {key: value}."
        case inspect.VarTupleType():
            if isinstance(value, list | tuple):
                if None in value and getattr(shape.item_type, "forbid_unknown_fields", False):
                    # Dropping it could leave an empty list, which for budgets means no limit.
                    flaws.append(Flaw(path, f"{path} has an empty item. Fill it in, or remove its dash."))
                items = (_bend(item, shape.item_type, f"{path}[{i}]", flaws) for i, item in enumerate(value))
                return [item for item in items if item is not None]
            wanted = "Write a list, in [ ] or with a dash before each item."
        case inspect.BoolType():
            if isinstance(value, bool | str) and str(value).lower() in _BOOLEANS:
                return _BOOLEANS[str(value).lower()]
            wanted = "Write true or false."
        case inspect.IntType():
            if isinstance(value, int | float | str) and _INTEGER.fullmatch(str(value)):
                return int(str(value).partition(".")[0])
            wanted = "Write a whole number."
        case inspect.EnumType():
            choices = [member.value for member in shape.cls]
            if value in choices:
                return value
            wanted = suggest(value if isinstance(value, str) else "", choices)
        case _:
            if isinstance(value, str | int | float):
                return str(value).lower() if isinstance(value, bool) else clean(str(value))
            wanted = "Write a single value."
    flaws.append(Flaw(path, f"{path} cannot be {shown(value)}. {wanted}"))
    return None


def _bend_struct(value: Mapping[Any, Any], shape: inspect.StructType, path: str, flaws: list[Flaw]) -> dict[str, Any]:
    fields = {field.encode_name: field.type for field in shape.fields}
    bent = {}
    for key, item in value.items():
        if key in fields and key in SELECTOR_TERMS and item is None and shape.forbid_unknown_fields:
            flaws.append(Flaw(f"{path}.{key}", f"{path}.{key} has no value. Fill it in, or remove it."))
        elif key in fields:
            if (item := _bend(item, fields[key], f"{path}.{key}" if path else key, flaws)) is not None:
                bent[key] = item
        elif shape.forbid_unknown_fields:
            where = f"{path}.{_name(key)}".lstrip(".")
            flaws.append(Flaw(where, f"unknown field {where}. {suggest(str(key), fields)}", unknown_field=True))
    return bent


def _bend_dict(value: Mapping[Any, Any], shape: inspect.DictType, path: str, flaws: list[Flaw]) -> dict[str, Any]:
    bent = {}
    for key, item in value.items():
        where = f"{path}.{_name(key)}"
        # To Kubernetes, a label with no value has the empty one.
        item = _bend("" if item is None else item, shape.value_type, where, flaws)
        key = _bend(key, shape.key_type, f"a key of {path}", flaws)
        if key is not None and item is not None:
            bent[key] = item
    return bent


def _name(key: object) -> str:
    return shown(str(key))[1:-1]
