"""What every stored value and event has in common."""

from typing import ClassVar

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """An immutable part of an event. Defaults are not stored, so they are part of the format: never change one."""


class Event(Value, frozen=True):
    """An entry of the log. Its fields are the payload."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1

    def type_name(self) -> str:
        return self.TYPE

    def node_name(self) -> str:
        """The `node` column; empty if the event is about no node."""
        return ""

    def subject(self) -> str:
        """The `subject` column: `name` or `namespace/name` of the object that the event is about."""
        return ""
