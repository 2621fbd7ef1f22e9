"""Turns the bytes of lists and watches into inputs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import structlog

from drainlog.kube.answers import Head, Rejected, Status, clean
from drainlog.kube.resources import collection
from drainlog.manifests.objects import decode_fact
from drainlog.model.facts import Fact, Kind
from drainlog.model.inputs import Input, Removed

log = structlog.get_logger()


class _Line(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_line = msgspec.json.Decoder(_Line).decode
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
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> News:
        news = News()
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        objects: list[msgspec.Raw] = []
        for line in filter(None, lines):
            try:
                self._read(read := _decode_line(line), news)
            except _UNREADABLE as error:
                news.changes += 1
                log.error("skipped an unreadable line", kind=self._kind.value, bytes=len(line), cause=clean(str(error)))
                continue
            if news.error:
                break
            objects.append(read.object)
        # Only the last version matters, and finding one takes a pass over the whole object.
        news.cursor = next(filter(None, map(_version, reversed(objects))), None)
        return news

    def _read(self, line: _Line, news: News) -> None:
        if line.type == "ERROR":
            code = msgspec.json.decode(line.object, type=Status).code
            news.error = Rejected(code, bytes(line.object), collection(self._kind).rule("watch"))
        elif line.type == "DELETED":
            news.inputs.append(Removed(self._kind, _decode_head(line.object).metadata.uid))
            news.changes += 1
        elif line.type != "BOOKMARK":
            news.inputs += _facts(self._kind, line.object)
            news.changes += 1


def _version(raw: msgspec.Raw) -> str:
    try:
        return _decode_head(raw).metadata.resource_version
    except _UNREADABLE:
        return ""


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
