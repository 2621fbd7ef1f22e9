"""Stored names come from attribute names, so a rename in the code could silently change the format.

`wire.txt` pins the name, type and default of all that events and checkpoints store. Lines are added to it, and
never changed or removed. `python -m tests.formats.test_wire_names` adds the new ones.
"""

from pathlib import Path

import msgspec
from msgspec import inspect

from drainlog.model.base import Event
from drainlog.model.log import EVENT_TYPES
from drainlog.state import checkpoint

PINNED = Path(__file__).with_name("wire.txt")
NEVER_STORED = "checkpoint.nodes[].policy"


def describe(path, shape):
    """Lines that say how a type is stored. They name no Python class or attribute."""
    match shape:
        case inspect.StructType():
            for field in shape.fields:
                if (name := f"{path}.{field.encode_name}") != NEVER_STORED:
                    yield from describe(name, field.type)
                    if not field.required:
                        default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
                        yield f"{name} = {msgspec.json.encode(default).decode()}"
        case inspect.EnumType():
            yield from (f"{path}: {member.value!r}" for member in shape.cls)
        case inspect.UnionType():
            for member in shape.types:
                yield from describe(path, member)
        case inspect.TupleType():
            for index, item in enumerate(shape.item_types):
                yield from describe(f"{path}[{index}]", item)
        case inspect.CollectionType():
            yield from describe(f"{path}[]", shape.item_type)
        case inspect.DictType():
            yield from describe(f"{path}{{key}}", shape.key_type)
            yield from describe(f"{path}{{}}", shape.value_type)
        case _:
            yield f"{path}: {type(shape).__name__.removesuffix('Type').lower()}"


def stored_names():
    lines, first_names = [], {}
    for name, event in EVENT_TYPES.items():
        first = first_names.setdefault(event, name)
        shape = inspect.type_info(event)
        lines += describe(f"{name}@{event.VERSION}", shape) if name == first else [f"{name}: as {first}"]
    return [*lines, *describe("checkpoint", inspect.type_info(checkpoint.Checkpoint))]


def test_no_stored_name_type_or_default_has_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(stored_names())) == []


def test_all_that_is_stored_is_pinned():
    assert sorted(set(stored_names()) - set(PINNED.read_text().splitlines())) == []


def test_every_event_is_in_the_registry():
    def descendants(base):
        return {found for child in base.__subclasses__() for found in (child, *descendants(child))}

    concrete = {event for event in descendants(Event) if hasattr(event, "TYPE") or hasattr(event, "KIND")}
    assert concrete == set(EVENT_TYPES.values())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in dict.fromkeys(PINNED.read_text().splitlines() + stored_names())))
