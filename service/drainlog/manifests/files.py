"""Kubernetes objects from files as people save them."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import charset_normalizer

from drainlog.errors import BadInput
from drainlog.manifests.json_stream import NotJson, json_values
from drainlog.manifests.reshape import shown
from drainlog.manifests.syntax import BadSyntax, yaml_documents

MAX_FILE_BYTES = 8 * 2**30  # an indented JSON dump of 150,000 pods of 8 KB comes to a little over half of this
MAX_SMALL_CHARS = 4 * 2**20  # longer JSON is a dump: if it is damaged, YAML would take minutes to say so
STDIN = "-"

_CHUNK_BYTES = 2**18
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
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

    It holds a YAML file whole, and of a large JSON file only one item at a time.
    """
    with _reading(path):
        files = [path] if str(path) == STDIN else _files(Path(path))
    for file in files:
        with _opened(file) as stream:
            yield from _documents(_pieces(stream, source_name(file), "YAML or JSON"), source_name(file))


def source_name(path: str | Path) -> str:
    return "stdin" if str(path) == STDIN else str(path)


def read_text(path: str | Path, expected: str) -> str:
    """The text of a file or of standard input, in any usual encoding. `expected` names its format in an error."""
    with _opened(path) as stream:
        return "".join(_pieces(stream, source_name(path), expected))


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
    return _documents(iter([text]), source)


def _documents(pieces: Iterator[str], source: str) -> Iterator[Document]:
    try:
        for line, value in _values(pieces):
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


def _pieces(stream: BinaryIO, source: str, expected: str) -> Iterator[str]:
    """The text, a chunk at a time. The first chunk that is not plain ASCII tells the encoding."""
    decoder = None
    try:
        for number, chunk in enumerate(_chunks(stream, source)):
            if decoder is None and (not chunk.isascii() or b"\0" in chunk):
                decoder = codecs.getincrementaldecoder(_encoding(chunk))()
            text = decoder.decode(chunk, final=True) if decoder else chunk.decode()
            # Manifests copied from web pages are indented with no-break spaces.
            yield (text if number else text.removeprefix("\ufeff")).replace("\xa0", " ")
    except UnicodeError:
        raise BadInput(f"{source}: it is not a text file. Give {expected} in UTF-8, uncompressed.") from None


def _chunks(stream: BinaryIO, source: str) -> Iterator[bytes]:
    """Each ends with four ASCII bytes or with the file, and so between two characters in every encoding."""
    size, parts = 0, []
    while part := stream.read(_CHUNK_BYTES):
        _check_size(size := size + len(part), source)
        parts.append(part)
        if part[-4:].isascii():
            yield b"".join(parts)
            parts = []
    yield b"".join(parts)


def _encoding(data: bytes) -> str:
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, threshold=_MAX_CHAOS, preemptive_behaviour=False
    )
    # Not `best()`, which ranks Windows-1252 above valid UTF-8 that holds emoji or rare Chinese characters.
    if (reading := min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)) is None:
        raise UnicodeError
    return reading.encoding


def _values(pieces: Iterator[str]) -> Iterator[tuple[int, object]]:
    """Each value of YAML or JSON text, with the line on which its document starts."""
    head = ""
    while len(head) <= MAX_SMALL_CHARS and (piece := next(pieces, None)) is not None:
        head += piece
    if re.match(r"\s*/[/*]", head):
        raise BadSyntax(None, "it starts with a // or /* comment, which neither JSON nor YAML has. Remove it.")
    if not _JSON.match(head):
        return yaml_documents("".join([head, *pieces]))
    if len(head) > MAX_SMALL_CHARS:
        return json_values(chain([head], pieces), skim_pods=True)
    try:
        return iter(list(json_values([head])))
    except NotJson as error:
        try:
            return iter(list(yaml_documents(head)))  # YAML in flow style, or JSON with comments or trailing commas
        except BadSyntax:
            raise error from None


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
