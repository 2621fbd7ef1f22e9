"""JSON text of any length as plain values, with each item of a List as a value of its own.

Only the List's own braces and commas are read here. `json` reads each item, or msgspec if it is a dumped pod.
"""

import re
from collections.abc import Iterable, Iterator
from json import JSONDecodeError
from typing import Any

from drainlog.manifests.reshape import shown
from drainlog.manifests.skimming import skim_pod
from drainlog.manifests.syntax import JSON, MAX_DEPTH, TOO_DEEP, BadSyntax, height_of, json_object

_MAX_SKIMMED_CHARS = 2**17  # of one pod; a longer one is read in full
_TOKEN_CHARS = 32  # a number, keyword or escape that starts this near the end of the text may go on after it
_GAP = re.compile(r"\s*")
_OPENING = re.compile(r'\s*\{\s*"\w+"')


class NotJson(BadSyntax):
    pass


def json_values(pieces: Iterable[str], skim_pods: bool = False) -> Iterator[tuple[int, object]]:
    """Each value, with the line on which its document starts. A skimmed pod has only the fields that are read."""
    cursor = _Cursor(iter(pieces))
    while first := cursor.peek():
        line = cursor.line()
        if first == "{":
            values = _object(cursor, skim_pods)
        else:
            values = _items(cursor, 1, skim_pods, "") if first == "[" else iter([cursor.value(0)])
        yield from ((line, value) for value in values)


def _object(cursor: "_Cursor", skim_pods: bool) -> Iterator[object]:
    """Yields the items of a List as they come, and last what remains of the object."""
    pairs: list[tuple[str, Any]] = []
    streamed = False
    for _ in cursor.members("}"):
        if cursor.peek() != '"':
            raise cursor.error("Expecting property name enclosed in double quotes")
        key = cursor.value(0)
        cursor.take(":")
        head = {name: value for name, value in pairs if name in ("apiVersion", "kind")}
        kind = str(head.get("kind", "List"))  # kubectl writes the kind after the items
        if key != "items" or cursor.peek() != "[" or not kind.endswith("List"):
            pairs.append((key, cursor.value(1)))
            continue
        pairs.append((key, waiting := []))
        for item in _items(cursor, 2, skim_pods, kind.removesuffix("List")):
            if len(head) == 2:
                yield head | {"items": [item]}
            elif isinstance(item, dict) and "kind" in item and "apiVersion" in item:
                streamed = True
                yield item
            else:
                waiting.append(item)  # for the List to say what it is
    rest = json_object(pairs)
    if streamed and not str(rest.get("kind")).endswith("List"):
        found = f"is {shown(rest['kind'])}" if "kind" in rest else "is missing"
        raise BadSyntax(cursor.line(), f'this object has items, and its kind {found}. Write "kind": "List".')
    yield rest


def _items(cursor: "_Cursor", depth: int, skim_pods: bool, kind: str) -> Iterator[object]:
    for _ in cursor.members("]"):
        yield (skim_pods and cursor.pod(kind)) or cursor.value(depth)


class _Cursor:
    """A position in text that arrives in pieces. What lies behind it is dropped."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text, self._at = "", 0
        self._line, self._counted = 1, 0  # the line at an earlier position
        self._column = 0  # at which the text starts

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def error(self, message: str) -> NotJson:
        return NotJson(self.line(), f"it is not valid JSON: {message} (column {self._columns_behind() + 1}).")

    def peek(self) -> str:
        """Skips white space, and returns the next character. It is empty at the end."""
        while gap := _GAP.match(self._text, self._at):
            self._at = gap.end()
            if self._at < len(self._text) or not self._read_on():
                break
        return self._text[self._at : self._at + 1]

    def take(self, *allowed: str) -> str:
        if (found := self.peek()) not in allowed:
            raise self.error(f"Expecting {allowed[0]!r} delimiter")
        self._at += 1
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Enters an object or array, and stops before each member, for the caller to read it."""
        self._at += 1
        if self.peek() != closing:
            yield
            while self.take(",", closing) == ",":
                yield
        else:
            self._at += 1

    def value(self, depth: int) -> Any:
        self.peek()
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._at)
            except RecursionError:
                raise BadSyntax(self.line(), TOO_DEEP) from None
            except JSONDecodeError as error:
                if (self._near_end(error.pos) or error.msg.startswith("Unterminated")) and self._read_on():
                    continue
                self._at = error.pos
                raise self.error(error.msg) from None
            if not (self._near_end(end) and self._read_on()):
                break
        if depth + height_of(value) > MAX_DEPTH:
            raise BadSyntax(self.line(), TOO_DEEP)
        self._at = end
        return value

    def pod(self, kind: str) -> object:
        """Skims the next item if it is a dumped pod, and otherwise stays where it is and returns None.

        msgspec must be told where a value ends. The guess is that the next item opens as this one does, with the same
        indentation and first key. A wrong guess does not decode.
        """
        while len(self._text) - self._at < _MAX_SKIMMED_CHARS and self._read_on():
            pass
        if opening := _OPENING.match(self._text, self._at):
            end = self._text.find("," + opening[0], self._at, self._at + _MAX_SKIMMED_CHARS)
            if end > 0 and (pod := skim_pod(self._text[self._at : end], kind)):
                self._at = end
                return pod
        return None

    def _near_end(self, position: int) -> bool:
        return len(self._text) - position < _TOKEN_CHARS

    def _columns_behind(self) -> int:
        newline = self._text.rfind("\n", 0, self._at)
        return self._at - newline - 1 if newline >= 0 else self._column + self._at

    def _read_on(self) -> bool:
        """At least doubles what lies ahead, so that a long value is not tried over and over. False at the end."""
        ahead, more, size = len(self._text) - self._at, [], 0
        while size <= ahead and (piece := next(self._pieces, None)) is not None:
            more.append(piece)
            size += len(piece)
        if size:
            self.line()
            self._column = self._columns_behind()
            self._text, self._at, self._counted = "".join([self._text[self._at :], *more]), 0, 0
        return size > 0
