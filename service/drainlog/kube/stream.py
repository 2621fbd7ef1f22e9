"""Turns the bytes of lists and watches into inputs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Generic, TypeVar

import msgspec
import structlog

from drainlog.kube.answers import Head, Rejected, Status, clean
from drainlog.kube.resources import collection
from drainlog.manifests import wire
from drainlog.manifests.objects import RESOURCES, decode_fact, strict_fact
from drainlog.model.facts import Fact, Kind
from drainlog.model.inputs import Input, Removed

log = structlog.get_logger()

T = TypeVar("T")


class _Line(msgspec.Struct, Generic[T]):
    type: str
    object: T


_decode_line = msgspec.json.Decoder(_Line[msgspec.Raw]).decode
_decode_managed = msgspec.json.Decoder(_Line[wire.Managed]).decode
_decode_head = msgspec.json.Decoder(Head).decode
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


@dataclass
class News:
    """What one chunk of a watch says."""

    inputs: list[Input] = field(default_factory=list)
    cursor: str | None = None
    changes: int = 0  # lines other than bookmarks, whether or not they gave an input
    error: Rejected | None = None  # it comes after the inputs, and ends the watch


class WatchReader:
    """Decodes a watch's chunks. It splits lines itself, as a 1 MB pod can be escaped to 6 MB, past aiohttp's limit."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._decode_whole = msgspec.json.Decoder(_Line[RESOURCES[kind].shape]).decode  # type: ignore[misc]
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> News:
        news = News()
        for line in BytesIO(chunk):  # four times as quick as `split`
            if not line.endswith(b"\n"):
                self._unfinished.append(line)
                break
            line, self._unfinished = b"".join([*self._unfinished, line]), []
            if line == b"\n" or self._read_plain(line, news):
                continue
            try:
                self._read(_decode_line(line), news)
            except _UNREADABLE as error:
                news.changes += 1
                log.error("skipped an unreadable line", kind=self._kind.value, bytes=len(line), cause=clean(str(error)))
            if news.error:
                break
        return news

    def _read_plain(self, text: bytes, news: News) -> bool:
        """Reads a change to an object in one pass over its bytes, unless there is anything odd about it."""
        item: Input | None
        try:
            line = self._decode_whole(text)
            if line.type in ("ADDED", "MODIFIED"):
                item = strict_fact(self._kind, line.object, lambda: _decode_managed(text).object.metadata)
            elif line.type == "DELETED":
                item = Removed(self._kind, line.object.metadata.uid)
            else:
                return False
        except Exception:
            return False
        news.inputs += [item] if item else []
        news.changes += 1
        news.cursor = line.object.metadata.resource_version or news.cursor
        return True

    def _read(self, line: _Line[msgspec.Raw], news: News) -> None:
        if line.type == "ERROR":
            code = msgspec.json.decode(line.object, type=Status).code
            news.error = Rejected(code, bytes(line.object), collection(self._kind).rule("watch"))
            return
        if line.type == "DELETED":
            news.inputs.append(Removed(self._kind, _decode_head(line.object).metadata.uid))
        elif line.type != "BOOKMARK":
            news.inputs += _facts(self._kind, line.object)
        news.changes += line.type != "BOOKMARK"
        with suppress(*_UNREADABLE):
            news.cursor = _decode_head(line.object).metadata.resource_version or news.cursor


def read_items(kind: Kind, items: Iterable[msgspec.Raw]) -> tuple[list[Fact], list[str]]:
    """Returns a list's facts and UIDs. An unreadable object keeps its UID, so that it is not taken for removed."""
    facts: list[Fact] = []
    uids = []
    for item in items:
        uids.append(_decode_head(item).metadata.uid)
        facts += _facts(kind, item)
    return facts, uids


def _facts(kind: Kind, raw: msgspec.Raw) -> list[Fact]:
    try:
        fact = decode_fact(kind, raw)
    except Exception as error:  # whatever one odd object does to the decoder, the others must get through
        head = _decode_head(raw)
        where = {"kind": kind.value, "namespace": head.metadata.namespace, "name": head.metadata.name}
        log.error("skipped an unreadable object", **where, cause=clean(repr(error)))
        return []
    return [fact] if fact else []
