"""How a field of a policy is declared. Its reader, its schemas, its history and its reference all go by this."""

from collections.abc import Callable, Collection
from decimal import Decimal
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, NamedTuple, Self, get_args, get_origin

import msgspec

from drainlog.model.base import Value
from drainlog.model.units import format_duration


class Form(Enum):
    """How a value is written, where its type does not say. `manifests/settings.py` has a reader for each."""

    DURATION = auto()  # `Never` is None
    FINITE = auto()  # a duration that cannot be `Never`
    PERCENT = auto()  # stored in thousandths of a percent
    SHARE = auto()
    PRICE = auto()
    LABEL_KEY = auto()
    LABEL_VALUE = auto()
    STATUS = auto()  # of a condition
    OWNER_KIND = auto()
    KUBELET_VERSION = auto()
    SCHEDULER = auto()
    SCHEDULE = auto()
    TIME_ZONE = auto()
    URL = auto()
    PROVIDER = auto()
    SELECTOR = auto()
    LABELS = auto()
    TAINTS = auto()
    ALLOCATABLE = auto()
    OPENING = auto()  # a window that must open


class Field(NamedTuple):
    """What an attribute of a `Part` is annotated with, if a `Form` is not enough. A flag, enum or part needs neither.

    In a list or a mapping, `form`, `choices` and `bounds` are those of each value.
    """

    form: Form | None = None
    choices: tuple[str, ...] = ()
    bounds: tuple[int, int] | None = None  # of a whole number
    most: int | None = None  # entries in a list. If they have names, those must differ
    not_zero: str = ""  # why 0 or an empty list is refused, and what to write instead
    blank: bool = False  # "" stands for the default
    absent: str | None = None  # what is read in its place if it is left out
    inline: bool = False  # its own fields are written in its place
    default: str = ""  # how the reference words the default, if not as the value
    words: Callable[[Any], object] | None = None  # how `policy_history` words the value, if not by its form
    recorded: Callable[[Any], bool] | None = None  # given the part, whether it does. Usually, if it is not the default


class Part(Value, frozen=True):
    """A policy's settings, or a record among them. Its attributes are the fields that a user may write."""

    def checked(self, written: Collection[str]) -> Self:
        """Checks and fills in what depends on several fields, given the names of those that were written.

        The message of a ValueError follows the part's path, so it begins with `.field` or a colon.
        """
        return self


class Declared(NamedTuple):
    part: type[Part]
    name: str
    key: str  # as a policy spells it
    type: Any
    default: Any  # NODEFAULT if it has none
    field: Field

    @property
    def required(self) -> bool:
        return self.default is msgspec.NODEFAULT and self.field.absent is None


@cache
def declared(part: type[Part]) -> tuple[Declared, ...]:
    found = []
    for info in msgspec.structs.fields(part):
        kind, field = get_args(info.type) if get_origin(info.type) is Annotated else (info.type, Field())
        default = info.default if info.default_factory is msgspec.NODEFAULT else info.default_factory()
        field = Field(field) if isinstance(field, Form) else field
        found.append(Declared(part, info.name, info.encode_name, kind, default, field))
    return tuple(found)


def in_words(part: Part) -> dict[str, Any]:
    """The fields as `policy_history` holds them. Stored rows are compared with this, so no wording may change."""
    words = {}
    for _, name, key, _, default, field in declared(type(part)):
        value = getattr(part, name)
        if field.recorded(part) if field.recorded else value != default:
            words[key] = (field.words(value) if field.words else value_words(value, field)) or None
    return {key: value for key, value in words.items() if value is not None}


def value_words(value: Any, field: Field) -> object:
    match value:
        case bool():
            return value or "false"
        case tuple():
            return tuple(str(value_words(item, field)) for item in value) or ("none",)
        case dict():
            return tuple(f"{key} {value_words(item, field)}" for key, item in sorted(value.items())) or ("none",)
        case Part() if "__str__" not in vars(type(value)):
            return value_words(tuple(f"{key} {words}" for key, words in in_words(value).items()), Field())
    if field.form in (Form.DURATION, Form.FINITE):
        return format_duration(value)
    if field.form is Form.PERCENT:
        return f"{Decimal(value) / 1000}%"
    return value if isinstance(value, int) and value else str(value)
