"""Stored names come from attribute names, so a rename in the code could silently change the format.

`wire.txt` pins the name, type and default of all that events and checkpoints store, each with the version that first
stored it. Lines are added to it, and never removed. `python -m tests.formats.test_wire_names` adds the new ones.

A line holds for every later version too, unless it ends in `# upcast to N`. To change a shape, raise its VERSION, write
the upcast, and run that command with `--upcast`, which marks the lines that no longer hold.
"""

import re
import sys
from pathlib import Path

import msgspec
from msgspec import inspect

from drainlog.model.base import Event
from drainlog.model.facts import PolicyFact
from drainlog.model.log import EVENT_TYPES, UPCASTS
from drainlog.model.policy import Settings
from drainlog.state import checkpoint, upcasts

PINNED = Path(__file__).with_name("wire.txt")
MARK = "  # upcast to "
VERSIONS = {name: event.VERSION for name, event in EVENT_TYPES.items()} | {"checkpoint": checkpoint.VERSION}


def describe(path, shape):
    """Lines that say how a type is stored. They name no Python class or attribute."""
    match shape:
        case inspect.StructType():
            for field in shape.fields:
                name = f"{path}.{field.encode_name}"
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
    # `given` holds attribute names as its values.
    lines += (f"policy.observed@{PolicyFact.VERSION}.given[]: {name!r}" for name in Settings.__struct_fields__)
    return [*lines, *describe(f"checkpoint@{checkpoint.VERSION}", inspect.type_info(checkpoint.Checkpoint))]


def version_of(line):
    found = re.match(r"([\w.-]+)@(\d+)", line)
    return (found[1], int(found[2])) if found else (None, 0)


def as_of_today(line):
    name, version = version_of(line)
    return line.replace(f"@{version}", f"@{VERSIONS.get(name)}", 1) if name else line


def pinned():
    return PINNED.read_text().splitlines()


def broken():
    stored = set(stored_names())
    return [line for line in pinned() if MARK not in line and as_of_today(line) not in stored]


def unpinned():
    holding = {as_of_today(line) for line in pinned()}
    return [line for line in dict.fromkeys(stored_names()) if line not in holding]


def test_no_stored_name_type_or_default_has_changed():
    assert broken() == []


def test_all_that_is_stored_is_pinned():
    assert unpinned() == []


def test_a_line_stops_holding_only_in_a_later_version():
    for line in pinned():
        if MARK in line:
            name, version = version_of(line)
            assert version < int(line.rpartition(MARK)[2]) <= VERSIONS[name], line


def test_every_earlier_version_has_an_upcast():
    earlier = {(name, old) for name, version in VERSIONS.items() for old in range(1, version)}
    assert earlier == {*UPCASTS, *(("checkpoint", old) for old in upcasts.UPCASTS)}


def test_every_event_is_in_the_registry():
    def descendants(base):
        return {found for child in base.__subclasses__() for found in (child, *descendants(child))}

    concrete = {event for event in descendants(Event) if hasattr(event, "TYPE") or hasattr(event, "KIND")}
    assert concrete == set(EVENT_TYPES.values())


if __name__ == "__main__":
    gone = set(broken()) if sys.argv[1:] == ["--upcast"] else set()
    kept = [f"{line}{MARK}{VERSIONS[version_of(line)[0]]}" if line in gone else line for line in pinned()]
    PINNED.write_text("".join(f"{line}\n" for line in kept + unpinned()))
