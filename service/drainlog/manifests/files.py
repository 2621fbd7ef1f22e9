"""Kubernetes objects from files as people save them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import charset_normalizer

from drainlog.errors import BadInput
from drainlog.manifests.reshape import shown
from drainlog.manifests.syntax import BadSyntax, parse

MAX_FILE_BYTES = 8 * 2**30  # an indented JSON dump of 150,000 pods of 8 KB comes to a little over half of this
STDIN = "-"

_CHUNK_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MAX_CHAOS = 3.0  # the default, 0.2, refuses sound manifests; UTF-16 taken for UTF-8 scores about 4


class Document(NamedTuple):
    """One object from a file, and where it stands. An item of a List has the line on which the List starts."""

    source: str
    line: int | None
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


def iter_documents(path: str | Path) -> Iterator[Document]:
    """The objects in a file, in the YAML and JSON files of a directory, or on standard input (`-`).

    It holds only one YAML document or one JSON file at a time.
    """
    with _reading(path):
        files = [path] if str(path) == STDIN else _files(Path(path))
    for file in files:
        yield from parse_documents(read_text(file, "YAML or JSON"), source_name(file))


def source_name(path: str | Path) -> str:
    return "stdin" if str(path) == STDIN else str(path)


def read_text(path: str | Path, expected: str) -> str:
    """The text of a file or of standard input, in any usual encoding. `expected` names its format in an error."""
    with _opened(path) as stream:
        return _text(stream, source_name(path), expected)


@contextmanager
def _opened(path: str | Path) -> Iterator[BinaryIO]:
    with _reading(path):
        if str(path) == STDIN:
            yield sys.stdin.buffer
            return
        with Path(path).open("rb") as stream:
            _check_size(os.fstat(stream.fileno()).st_size, str(path))
            yield stream


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename or path}: cannot read it: {error.strerror}. Check the path.") from None


def parse_documents(text: str, source: str) -> Iterator[Document]:
    """The objects in a text; `source` names it in errors."""
    try:
        for line, value in parse(text):
            yield from _objects(value, source, line, {})
    except BadSyntax as error:
        raise BadInput(f"{Document(source, error.line, {}).where}: {error}") from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden entries are editors' leftovers, or the inner workings of a mounted ConfigMap.
    visible = (entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = sorted(entry for entry in visible if entry.suffix.lower() in _SUFFIXES and not entry.is_dir())
    if not files:
        raise BadInput(f"{path}: this directory holds no .yaml, .yml or .json file.")
    return files


def _check_size(size: int, source: str) -> None:
    if size > MAX_FILE_BYTES:
        raise BadInput(f"{source}: it is larger than {MAX_FILE_BYTES // 2**30} GiB, which is the limit. Split it.")


def _text(stream: BinaryIO, source: str, expected: str) -> str:
    data = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        _check_size(len(data), source)
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, threshold=_MAX_CHAOS, preemptive_behaviour=False
    )
    # Not `best()`, which ranks Windows-1252 above valid UTF-8 that holds emoji or rare Chinese characters.
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None:
        raise BadInput(f"{source}: it is not a text file. Give {expected} in UTF-8, uncompressed.")
    return str(text).replace("\xa0", " ")  # manifests copied from web pages are indented with no-break spaces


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
        elif value:
            yield Document(source, line, inherited | value if inherited else value)
    elif value is not None:
        raise BadSyntax(line, f"{shown(value)} is not a Kubernetes object. Give YAML or JSON with apiVersion and kind.")
