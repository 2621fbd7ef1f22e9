"""Kubernetes objects from files as people save them."""

import mmap
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from drainlog.errors import BadInput
from drainlog.manifests.json_values import NotJson, dump_values, json_values
from drainlog.manifests.reshape import shown
from drainlog.manifests.syntax import BadSyntax, text_of, yaml_documents

MAX_FILE_BYTES = 8 * 2**30  # an indented JSON dump of 150,000 pods of 8 KB comes to a little over half of this
MAX_WHOLE_BYTES = 2**30  # of anything but JSON in UTF-8, which alone is read an item at a time
MAX_SMALL_BYTES = 4 * 2**20  # longer JSON is a dump: if it is damaged, YAML would take minutes to say so
STDIN = "-"

Contents = bytes | mmap.mmap

_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_MANIFESTS = "YAML or JSON"
_SUFFIXES = (".yaml", ".yml", ".json")


class Document(NamedTuple):
    """One object from a file, and where it stands. An item of a List has the line on which the List starts."""

    source: str
    line: int | None
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    @property
    def dumped(self) -> bool:
        """Whether it came from an API server, and was not written by hand."""
        return isinstance(metadata := self.body.get("metadata"), dict) and bool(metadata.get("resourceVersion"))

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


def iter_documents(path: str | Path, *, subfolders: bool = True) -> Iterator[Document]:
    """The objects in a file, in the YAML and JSON files of a directory, or on standard input (`-`).

    It holds a YAML file whole, and of a large JSON file only one item at a time.
    """
    with _reading(path):
        files = [path] if str(path) == STDIN else list(_files(Path(path), subfolders, set()))
    if not files:
        raise BadInput(f"{path}: this directory holds no .yaml, .yml or .json file.")
    for file in files:
        yield from parse_documents(_contents(file, _MANIFESTS), source_name(file))


def source_name(path: str | Path) -> str:
    return "stdin" if str(path) == STDIN else str(path)


def read_text(path: str | Path, expected: str) -> str:
    """The text of a file or of standard input, in any usual encoding. `expected` names its format in an error."""
    return _text(_contents(path, expected), source_name(path), expected)


def _contents(path: str | Path, expected: str) -> Contents:
    """Reads a small file, and maps a large one. A large one from a pipe is first copied to a temporary file."""
    source = source_name(path)
    with _reading(path), ExitStack() as files:
        stream = sys.stdin.buffer if str(path) == STDIN else files.enter_context(Path(path).open("rb"))
        if len(part := stream.read(MAX_SMALL_BYTES + 1)) <= MAX_SMALL_BYTES:
            return part
        if not _begins_as_text(part[: 2**16]):  # it may have no end
            raise _not_text(source, expected)
        most = MAX_FILE_BYTES if _JSON.match(part) else MAX_WHOLE_BYTES
        if str(path) == STDIN or not Path(path).is_file():
            pipe, stream = stream, files.enter_context(tempfile.TemporaryFile())
            while part:
                stream.write(part)
                _check_size(stream.tell(), most, source)
                part = pipe.read(MAX_SMALL_BYTES)
        _check_size(stream.seek(0, os.SEEK_END), most, source)
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _begins_as_text(start: bytes) -> bool:
    readings = (text_of(start[: len(start) - cut]) for cut in range(4))  # one cut is between two characters
    return any(text and "\0" not in text for text in readings)


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename or path}: cannot read it: {error.strerror}. Check the path.") from None


def parse_documents(contents: Contents | str, source: str) -> Iterator[Document]:
    """The objects in a file's contents; `source` names it in errors."""
    try:
        for line, value in _values(contents, source):
            yield from _objects(value, source, line, {})
    except BadSyntax as error:
        raise BadInput(f"{Document(source, error.line, {}).where}: {error}") from None


def _files(path: Path, subfolders: bool, seen: set[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in seen:  # a link may lead back
        seen.add(real)
        for entry in visible_entries(path):
            if subfolders if entry.is_dir() else entry.suffix.lower() in _SUFFIXES:
                yield from _files(entry, subfolders, seen)


def visible_entries(folder: Path) -> list[Path]:
    """Leaves out hidden ones, which are editors' leftovers, or the inner workings of a mounted ConfigMap."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _check_size(size: int, most: int, source: str) -> None:
    if size > most:
        limit = "the limit" if most == MAX_FILE_BYTES else "the limit for all but JSON in UTF-8"
        raise BadInput(f"{source}: it is larger than {most // 2**30} GiB, which is {limit}. Split it.")


def _not_text(source: str, expected: str) -> BadInput:
    return BadInput(f"{source}: it is not a text file. Give {expected} in UTF-8, uncompressed.")


def _text(contents: Contents, source: str, expected: str) -> str:
    if (text := text_of(bytes(contents))) is None:
        raise _not_text(source, expected)
    return text.replace("\xa0", " ")  # manifests copied from web pages are indented with no-break spaces


def _values(contents: Contents | str, source: str) -> Iterator[tuple[int, object]]:
    """Each value of YAML or JSON, with the line on which its document starts."""
    if isinstance(contents, mmap.mmap) and _JSON.match(contents):
        return dump_values(contents)
    text = contents if isinstance(contents, str) else _text(contents, source, _MANIFESTS)
    if re.match(r"\s*/[/*]", text):
        raise BadSyntax(None, "it starts with a // or /* comment, which neither JSON nor YAML has. Remove it.")
    if not re.match(_JSON.pattern.decode(), text):
        return yaml_documents(text)
    if len(text) > MAX_SMALL_BYTES:
        return dump_values(text.encode())
    try:
        return iter(list(json_values(text)))
    except NotJson as error:
        try:
            return iter(list(yaml_documents(text)))  # YAML in flow style, or JSON with comments or trailing commas
        except BadSyntax:
            raise error from None


def _is_object(value: object) -> bool:
    return isinstance(value, dict) and "kind" in value and "apiVersion" in value


def _objects(value: object, source: str, line: int, inherited: dict[str, Any]) -> Iterator[Document]:
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, source, line, inherited)
    elif isinstance(value, dict):
        kind = str(value.get("kind") or "")
        if kind.endswith("List") and "items" in value:
            # The API server leaves kind and apiVersion off the items of a PodList and its like.
            of_items = {"apiVersion": value.get("apiVersion"), "kind": kind[:-4]} if kind != "List" else {}
            yield from _objects(value["items"], source, line, of_items)
        elif isinstance(items := value.get("items"), list) and any(map(_is_object, items)):
            found = f"is {shown(kind)}" if kind else "is missing"
            raise BadSyntax(line, f'this object has items, and its kind {found}. Write "kind": "List".')
        elif value:
            yield Document(source, line, inherited | value if inherited else value)
    elif value is not None:
        raise BadSyntax(line, f"{shown(value)} is not a Kubernetes object. Give YAML or JSON with apiVersion and kind.")
