"""Kubernetes objects from files as people save them."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from drainlog.errors import BadInput
from drainlog.manifests.reshape import shown
from drainlog.manifests.syntax import BadSyntax, parse

MAX_FILE_BYTES = 8 * 2**30  # an indented JSON dump of 150,000 pods of 8 KB comes to a little over half of this
STDIN = "-"

_CHUNK_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Document(NamedTuple):
    """One object. An item of a List has the line on which the List starts."""

    source: str
    line: int | None
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


def read_documents(path: str | Path) -> list[Document]:
    """The objects in a file, in the YAML and JSON files of a directory, or on standard input (`-`)."""
    return list(iter_documents(path))


def iter_documents(path: str | Path) -> Iterator[Document]:
    """As `read_documents`, but holds only one YAML document or one JSON file at a time."""
    try:
        if str(path) == STDIN:
            yield from parse_documents(_text(sys.stdin.buffer, "stdin"), "stdin")
            return
        for file in _files(Path(path)):
            with file.open("rb") as stream:
                _check_size(os.fstat(stream.fileno()).st_size, str(file))
                text = _text(stream, str(file))
            yield from parse_documents(text, str(file))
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


def _text(stream: BinaryIO, source: str) -> str:
    data = bytearray(stream.read(_CHUNK_BYTES))
    encoding = _encoding(data)
    if encoding == "utf-8" and b"\0" in data:
        raise BadInput(f"{source}: it is not a text file. Give YAML or JSON, uncompressed.")
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        _check_size(len(data), source)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise BadInput(f"{source}: it is not valid {encoding.upper()}. Save it as UTF-8.") from None
        # Byte by byte, since a file may be UTF-8 but for a comment that was pasted in from Windows.
        text = re.sub("[\udc80-\udcff]", _windows_1252, data.decode(errors="surrogateescape"))
    # Web pages put no-break spaces into what is copied from them, and no field that is read may hold one.
    text = text.replace("\xa0", " ")
    # Files that were joined keep the BOM of each, and DOS ends a file with Ctrl-Z.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _encoding(start: bytearray) -> str:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    zeros = tuple(byte == 0 for byte in start[:4])
    if zeros == (False, True, False, True):
        return "utf-16-le"
    return "utf-16-be" if zeros == (True, False, True, False) else "utf-8"


def _windows_1252(escaped: re.Match[str]) -> str:
    return escaped[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")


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
