"""YAML and JSON text as plain values.

Nothing that was written is lost: a scalar becomes a number only if the number prints the same, so `1.10`, `010`,
`1e3`, `12:30`, `no` and timestamps stay text, for the reader of each field to judge.
"""

import gc
import json
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from sys import intern
from typing import Any

import yaml

from drainlog.manifests.reshape import shown

MAX_DEPTH = 100  # levels of mappings and lists
MAX_ALIAS_VALUES = 250_000  # that aliases may add to one file
ALIAS_CHARS_PER_VALUE = 100  # a long string counts as several values
MAX_LOOSE_JSON_CHARS = 4 * 2**20  # what is strict JSON for longer is a damaged dump, and YAML is slow to say so

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
# Where Kubernetes takes only strings.
_TEXT_COLLECTIONS = frozenset({"labels", "annotations", "matchLabels", "nodeSelector", "values"})
_TEXT_FIELDS = frozenset({"name", "namespace", "nodeName", "uid", "key", "value", "status"})
_DROPPED = "managedFields"  # half of a dump's bytes, and never read
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, which is the limit."
_JSON_GAP = re.compile(r"\s*")
_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE = object()


class BadSyntax(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def parse(text: str) -> Iterator[tuple[int, object]]:
    """Each document, with the line on which it starts."""
    documents = _documents(text)
    while True:
        # A dump is one document of millions of containers and no cycles, which the collector would walk over and over.
        collecting = gc.isenabled()
        gc.disable()
        try:
            document = next(documents, None)
        finally:
            if collecting:
                gc.enable()
        if document is None:
            return
        yield document


def _documents(text: str) -> Iterator[tuple[int, object]]:
    if not re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        yield from _yaml_documents(text)
        return
    try:
        documents = list(_json_documents(text))
    except json.JSONDecodeError as error:
        not_json = BadSyntax(error.lineno, f"it is not valid JSON: {error.msg} (column {error.colno}).")
        if error.pos > MAX_LOOSE_JSON_CHARS:
            raise not_json from None
        try:
            documents = list(_yaml_documents(text))  # YAML in flow style, or JSON with comments or trailing commas
        except BadSyntax:
            raise not_json from None
    yield from documents


def _number(text: str) -> int | float | str:
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        if repr(number) == text:
            return number
    return text


def _twice(key: str, line: int | None) -> BadSyntax:
    return BadSyntax(line, f"the key {shown(key)} appears twice. Remove one, or put --- between two objects.")


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _twice(key, None)
        if key in _TEXT_COLLECTIONS and isinstance(value, dict):
            value = {k: json.dumps(v) if isinstance(v, int | float) else v for k, v in value.items()}
        mapping[key] = intern(value) if type(value) is str else value
    mapping.pop(_DROPPED, None)
    return mapping


def _json_documents(text: str) -> Iterator[tuple[int, object]]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_json_object, parse_float=_number, parse_int=_number, parse_constant=str
    )
    start = end = 0
    line = 1
    while (gap := _JSON_GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise BadSyntax(line, _TOO_DEEP) from None
        if _height(value) > MAX_DEPTH:
            raise BadSyntax(line, _TOO_DEEP)
        yield line, value


def _height(value: object) -> int:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    height = 0
    while level:
        height += 1
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return height


def _yaml_documents(text: str) -> Iterator[tuple[int, object]]:
    try:
        yield from _build(yaml.parse(text, yaml.CBaseLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        lines = text.split("\n", line + 1)
        if line < len(lines) and re.match(r"[ -]*\t", lines[line]):
            raise BadSyntax(line + 1, "it is indented with a tab, which YAML forbids. Use spaces.") from None
        if line < len(lines) and lines[line].startswith("```"):
            raise BadSyntax(line + 1, "this is a Markdown fence, not YAML. Remove the ``` lines.") from None
        if "nesting depth" in (error.problem or ""):  # newer libyaml looks ahead, and meets its own limit first
            raise BadSyntax(line + 1, _TOO_DEEP) from None
        advice = "Check the indentation and brackets, and quote a value that starts with * or @ or holds ': '."
        raise BadSyntax(line + 1, f"it is not valid YAML: {error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadSyntax(line, "it holds a control character, which YAML forbids. Remove it.") from None


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not come yet."""

    value: Any
    anchor: str | None
    weight_before: int
    holds_text: bool
    key: Any = None  # in a mapping: the key that awaits its value
    merged: tuple[dict[str, Any], ...] = ()


def _build(events: Iterator[Any]) -> Iterator[tuple[int, object]]:
    """Builds from the parser's events with a stack: libyaml's own composer recurses, and crashes on deep input."""
    stack: list[_Open] = []
    anchors: dict[str, tuple[object, int]] = {}
    weight = aliased = first_line = 0
    value: Any
    for event in events:
        kind = type(event)
        top = stack[-1] if stack else None
        if kind is yaml.ScalarEvent:
            value = intern(event.value)  # the pods of a dump share most of their strings
            own = 1 + len(value) // ALIAS_CHARS_PER_VALUE
            weight += own
            plain = not event.style and event.tag != _STRING_TAG
            if top and top.key is None and type(top.value) is dict:
                value = _MERGE if plain and value == "<<" else value
            elif plain and value in _NULLS:
                value = None
            elif plain and not (top and (top.holds_text or top.key in _TEXT_FIELDS)):
                value = _BOOLEANS[value] if value in _BOOLEANS else _number(value)
            if event.anchor:
                anchors[event.anchor] = event.value if value is _MERGE else value, own
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) >= MAX_DEPTH:
                raise BadSyntax(_line(event), _TOO_DEEP)
            if top is None:
                first_line = _line(event)
            holds_text = top is not None and top.key in _TEXT_COLLECTIONS
            stack.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, weight, holds_text))
            weight += 1
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = stack.pop()
            value = done.value
            if kind is yaml.MappingEndEvent:
                for source in done.merged:
                    value = source | value
                value.pop(_DROPPED, None)
            if done.anchor:
                anchors[done.anchor] = value, weight - done.weight_before
            if not stack:
                yield first_line, value
                continue
            top = stack[-1]
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise BadSyntax(_line(event), f"no complete anchor {shown(event.anchor)} comes before this alias.")
            value, own = anchors[event.anchor]
            weight, aliased = weight + own, aliased + own
            if aliased > MAX_ALIAS_VALUES:
                raise BadSyntax(_line(event), f"aliases add more than {MAX_ALIAS_VALUES:,} values, which is the limit.")
            if len(stack) + _height(value) > MAX_DEPTH:
                raise BadSyntax(_line(event), _TOO_DEEP)
            value = deepcopy(value)  # the simulator changes objects in place
        else:
            anchors.clear()  # between documents
            continue
        if top is None:
            yield _line(event), value
        else:
            _place(top, value, event)


def _place(parent: _Open, value: Any, event: Any) -> None:
    if type(parent.value) is list:
        parent.value.append(value)
    elif parent.key is None:
        if value is not _MERGE and type(value) is not str:
            raise BadSyntax(_line(event), "a key must be text. If this is a template, render it first.")
        if value in parent.value:
            raise _twice(str(value), _line(event))
        parent.key = value
    elif parent.key is _MERGE:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise BadSyntax(_line(event), "<< takes a mapping, or a list of mappings.")
        parent.merged += tuple(sources)
        parent.key = None
    else:
        parent.value[parent.key] = value
        parent.key = None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
