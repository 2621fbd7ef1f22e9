"""Checks the values that any hand-written manifest has: durations, labels, selectors, resources and taints."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import TypeVar

from drainlog.manifests import written
from drainlog.manifests.needs import LABEL_OPERATORS
from drainlog.manifests.reshape import shown, suggest
from drainlog.model.scheduling import Requirement, Selector, Taint, having
from drainlog.model.units import Duration, Resources, parse_duration, parse_quantity

T = TypeVar("T")

_LABEL_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_NAME}")
_LABEL_VALUE = re.compile(rf"(?:{_LABEL_NAME})?")


class BadField(Exception):
    """An invalid field of a policy. The message names the field, its value and a likely fix."""


def parsed(path: str, parse: Callable[[str], T], text: str | None) -> T:
    if text is None:
        raise BadField(f"{path} is missing. Add it.")
    try:
        return parse(text)
    except ValueError as error:
        raise BadField(f"{path}: {error}{'' if str(error).endswith(('.', '?')) else '.'}") from None


def duration(text: str) -> Duration | None:
    if text.strip().startswith("-"):
        raise ValueError(f"{shown(text)} is negative. Write a length of time, like 30s")
    return parse_duration(text)


def finite(text: str) -> Duration:
    length = duration(text)
    if length is None:
        raise ValueError("it cannot be Never. Write a length of time, like 30s")
    return length


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text not in choices:
            raise ValueError(f"it cannot be {shown(text)}. {suggest(text, choices)}")
        return text

    return choose


def label_value(text: str) -> str:
    if not _LABEL_VALUE.fullmatch(text):
        raise ValueError(f"{shown(text)} is not a label value. Use up to 63 letters, digits, '-', '_' and '.'")
    return text


def label_key(text: str) -> str:
    if not _LABEL_KEY.fullmatch(text):
        raise ValueError(f"{shown(text)} is not a label key. Write it like pool or example.com/pool")
    return text


def labels_of(path: str, labels: Mapping[str, str]) -> dict[str, str]:
    return {
        parsed(path, label_key, key): parsed(f"{path}.{key}", label_value, value)
        for key, value in sorted(labels.items())
    }


def resources_of(path: str, quantities: Mapping[str, str]) -> Resources:
    return {
        parsed(path, label_key, name): parsed(f"{path}.{name}", partial(parse_quantity, name), quantity)
        for name, quantity in sorted(quantities.items())
    }


def requirements_of(path: str, expressions: Iterable[written.Expression], operators: Collection[str]) -> Selector:
    return tuple(
        Requirement(
            parsed(f"{path}[{i}].key", label_key, expression.key or None),
            parsed(f"{path}[{i}].operator", one_of(operators), expression.operator or None),
            expression.values,
        )
        for i, expression in enumerate(expressions)
    )


def selector_of(path: str, selector: written.LabelSelector) -> Selector:
    labels = labels_of(f"{path}.matchLabels", selector.match_labels)
    requirements = requirements_of(f"{path}.matchExpressions", selector.match_expressions, LABEL_OPERATORS)
    for i, requirement in enumerate(requirements):
        where = f"{path}.matchExpressions[{i}].values"
        if bool(requirement.values) != (requirement.op in ("In", "NotIn")):
            raise BadField(f"{where}: {requirement.op} takes {'no' if requirement.values else 'one or more'} values.")
        for value in requirement.values:
            parsed(where, label_value, value)
    return having(labels) + requirements


def taints_of(path: str, taints: Iterable[written.Taint]) -> tuple[Taint, ...]:
    return tuple(
        Taint(
            parsed(f"{path}[{i}].key", label_key, taint.key or None),
            parsed(f"{path}[{i}].effect", str, taint.effect),
            taint.value,
        )
        for i, taint in enumerate(taints)
    )
