"""Makes of each declared field of a policy the shape in which it is written, and the reader that checks it."""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from fractions import Fraction
from functools import cache, partial
from types import GenericAlias, NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin
from urllib.parse import urlsplit

import msgspec

from drainlog.manifests import values
from drainlog.manifests.needs import MAX_SCHEDULER_CHARS
from drainlog.manifests.reshape import shown, suggest
from drainlog.manifests.values import BadField, one_of, parsed
from drainlog.manifests.windows import check_schedule, check_time_zone, fires
from drainlog.manifests.written import IntOrText, LabelSelector, PolicyNodes, Scalar, Taint, Written
from drainlog.model.fields import Declared, Field, Form, Part, declared
from drainlog.model.policy import NAMED_PROVIDERS, ProviderType, Settings, Share, Window
from drainlog.model.units import Resources, parse_price

DEFAULT_PODS = 110
OWNER_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")

ProviderName = StrEnum("ProviderName", {kind.name: kind for kind in NAMED_PROVIDERS})  # type: ignore[misc]


class Reader(NamedTuple):
    shape: Any  # the type to which `reshape` bends what was written
    read: Callable[[str, Any], Any]  # given the path and a value of that type. Raises BadField
    advice: str = "Add it"  # for when it is missing


def _share(text: str) -> Share:
    match = re.fullmatch(r"([0-9]{1,9}) ?(%?)", text.strip())
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{shown(text)} is not a number of nodes. Write a whole number, or 0% to 100%")
    return Share(int(match[1]), percent=bool(match[2]))


def _percent(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})?) ?%|0", text.strip())
    if not match or Fraction(match[1] or 0) > 100:
        raise ValueError(f"{shown(text)} is not a percentage. Write it like 10% or 2.5%")
    return int(Fraction(match[1] or 0) * 1000)


def _kubelet_version(text: str) -> str:
    if not re.fullmatch(r"v?[0-9]+(?:\.[0-9]+){0,2}(?:[-+][-+.0-9A-Za-z]{1,64})?", text):
        raise ValueError(f"{shown(text)} is not a version. Write it like v1.34 or v1.34.3")
    return "v" + text.removeprefix("v")


def _scheduler(text: str) -> str:
    if not re.fullmatch(f"[!-~]{{1,{MAX_SCHEDULER_CHARS}}}", text):
        raise ValueError(f"{shown(text)} is not a scheduler's name. Write it as its pods do in spec.schedulerName")
    return text


def _url(text: str) -> str:
    """Checks a webhook's address. No message repeats it, since it may hold a password."""
    if any(mark in text for mark in "@?#"):
        raise ValueError("it is stored in the log, so it may hold no credentials, query or fragment. Remove them")
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or " " in text or not text.isprintable():
        raise ValueError("it is not an http or https address. Write it like https://machines.example/v1")
    return text


def _owner_kind(text: str) -> str:
    if text == "CronJob":
        raise ValueError("a CronJob's pods are owned by Jobs. Write Job")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,62}", text) or text in [f"{kind}s" for kind in OWNER_KINDS]:
        raise ValueError(f"{shown(text)} is not a kind. {suggest(text, OWNER_KINDS)}")
    return text


def _status(text: str) -> str:
    return one_of(("True", "False", "Unknown"))(text.capitalize())


def _allocatable(path: str, quantities: Mapping[str, str]) -> Resources:
    return {"pods": DEFAULT_PODS} | values.resources_of(path, quantities)


def _opening(path: str, entry: Written) -> Window:
    window: Window = _read_part(Window, path, entry)
    if not fires(window.schedule):
        raise BadField(f"{path}.schedule: {shown(window.schedule)} never fires, so it would never open. Mend the date.")
    if not window.duration:
        raise BadField(f"{path}.duration is 0, so it would never open. Write a length of time, like 4h.")
    return window


def _scalar(parse: Callable[[Any], object], shape: object = str) -> Reader:
    return Reader(shape, lambda path, text: parsed(path, parse, text))


_SCALARS = {
    Form.DURATION: _scalar(values.duration, IntOrText),
    Form.FINITE: _scalar(values.finite, IntOrText),
    Form.PERCENT: _scalar(_percent, IntOrText),
    Form.SHARE: _scalar(_share, IntOrText),
    Form.PRICE: _scalar(parse_price, Scalar),
    Form.LABEL_KEY: _scalar(values.label_key),
    Form.LABEL_VALUE: _scalar(values.label_value),
    Form.STATUS: _scalar(_status, Scalar),
    Form.OWNER_KIND: _scalar(_owner_kind),
    Form.KUBELET_VERSION: _scalar(_kubelet_version),
    Form.SCHEDULER: _scalar(_scheduler),
    Form.SCHEDULE: _scalar(check_schedule),
    Form.TIME_ZONE: _scalar(check_time_zone),
    Form.URL: _scalar(_url),
    Form.PROVIDER: _scalar(ProviderType, ProviderName),
}
# These read a whole list or mapping.
_WHOLES = {
    Form.SELECTOR: Reader(LabelSelector, values.selector_of),
    Form.LABELS: Reader(dict[str, str], values.labels_of),
    Form.TAINTS: Reader(tuple[Taint, ...], values.taints_of),
    Form.ALLOCATABLE: Reader(dict[str, Scalar], _allocatable, "Write it like {cpu: 4, memory: 15Gi}"),
}


@cache
def reader_of(kind: Any, field: Field) -> Reader:
    members = get_args(kind)
    if NoneType in members:
        return reader_of(members[0], field)
    if field.form in _WHOLES:
        return _WHOLES[field.form]
    if get_origin(kind) is tuple:
        item = reader_of(members[0], field)
        return Reader(GenericAlias(tuple, (item.shape, ...)), partial(_read_list, item, field))
    if get_origin(kind) is dict:
        item = reader_of(members[1], field)
        return Reader(GenericAlias(dict, (members[0], item.shape)), partial(_read_mapping, item))
    if issubclass(kind, Part):
        return Reader(_shape_of(kind), _opening if field.form is Form.OPENING else partial(_read_part, kind))
    if field.form:
        return _SCALARS[field.form]
    if field.choices:
        return _scalar(lambda text: kind(one_of([*map(str, field.choices)])(text)))
    if field.bounds:
        return Reader(int, partial(_read_number, *field.bounds))
    if issubclass(kind, bool | StrEnum):
        return _scalar(kind, kind)
    raise TypeError(f"a policy field of type {kind.__name__} needs a form, choices or bounds")


def _read_number(least: int, most: int, path: str, number: int) -> int:
    if not least <= number <= most:
        raise BadField(f"{path} is out of range. Write a number from {least} to {most}.")
    return number


def _read_list(item: Reader, field: Field, path: str, entries: tuple[Any, ...]) -> tuple[object, ...]:
    if field.most is not None:
        if len(entries) > field.most:
            raise BadField(f"{path} has {len(entries)} entries. The limit is {field.most}.")
        taken = [getattr(entry, "name", "") for entry in entries]
        for i, name in enumerate(taken):
            if name and name in taken[:i]:
                raise BadField(f"{path}[{i}].name: another entry is named {shown(name)}. Rename one of them.")
    read = tuple(item.read(f"{path}[{i}]", entry) for i, entry in enumerate(entries))
    return tuple(dict.fromkeys(read)) if field.choices else read


def _read_mapping(item: Reader, path: str, entries: Mapping[str, Any]) -> dict[str, object]:
    return {key: item.read(f"{path}.{key}", entry) for key, entry in sorted(entries.items())}


def _given(part: type[Part], written: Written) -> tuple[str, ...]:
    return tuple(each.name for each in declared(part) if getattr(written, each.name, None) is not None)


def _read_part(part: type[Part], path: str, written: Written) -> Any:
    read = {}
    for each in declared(part):
        field, where = each.field, f"{path}.{each.key}"
        reader = reader_of(each.type, field)
        if field.inline:
            inner = (getattr(written, name, None) for name in reader.shape.__struct_fields__)
            if each.required or any(value is not None for value in inner):
                read[each.name] = reader.read(path, written)
            continue
        if (value := getattr(written, each.name, None)) is None:
            value = field.absent
        if each.required and value in (None, "", {}):
            raise BadField(f"{where} is missing. {reader.advice}.")
        if value is None or (field.blank and value == ""):
            continue
        read[each.name] = reader.read(where, value)
        if field.not_zero and read[each.name] in (0, ()):
            raise BadField(f"{where} is {'empty' if value == () else 0}, so {field.not_zero}.")
    try:
        return part(**read).checked(_given(part, written))
    except ValueError as error:
        raise BadField(f"{path}{error}") from None


def _written_fields(part: type[Part]) -> Iterator[Declared]:
    """The fields of a part as they are written, which is with those of an inline part in its place."""
    for each in declared(part):
        if not each.field.inline:
            yield each
        elif each.field.form is not Form.SELECTOR:
            for inner in declared((get_args(each.type) or [each.type])[0]):
                optional = inner._replace(default=None, field=inner.field._replace(default=each.field.default))
                yield optional if inner.required and not each.required else inner


def _shape_of(part: type[Part], base: type[Written] = Written) -> Any:
    """The struct as which a part is written. In it, None stands for a field that was left out."""
    fields = []
    for each in _written_fields(part):
        meta = msgspec.Meta(extra={"declared": each})
        fields.append((each.name, Annotated[reader_of(each.type, each.field).shape | None, meta], None))
    if any(each.field.inline and each.field.form is Form.SELECTOR for each in declared(part)):
        base = LabelSelector
    return msgspec.defstruct(part.__name__, fields, bases=(base,), frozen=True)


PolicySpec: type[PolicyNodes] = _shape_of(Settings, PolicyNodes)


def settings_of(spec: PolicyNodes) -> tuple[Settings, tuple[str, ...]]:
    """Checks a `PolicySpec`, and returns its settings with the names of those that were written."""
    return _read_part(Settings, "spec", spec), _given(Settings, spec)


def read_setting(name: str, path: str, written: object) -> Any:
    """Reads one setting that is written somewhere else than in a policy."""
    [each] = (each for each in declared(Settings) if each.name == name)
    return reader_of(each.type, each.field).read(path, written)
