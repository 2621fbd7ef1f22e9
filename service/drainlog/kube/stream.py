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
        for line in filter(None, lines):
            try:
                self._read(_decode_line(line), news)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                news.changes += 1
                log.error("skipped an unreadable line", kind=self._kind.value, bytes=len(line), cause=clean(str(error)))
            if news.error:
                break
        return news

    def _read(self, line: _Line, news: News) -> None:
        if line.type == "ERROR":
            code = msgspec.json.decode(line.object, type=Status).code
            news.error = Rejected(code, bytes(line.object), collection(self._kind).rule("watch"))
            return
        head = _decode_head(line.object)
        news.cursor = head.metadata.resource_version or news.cursor
        if line.type != "BOOKMARK":
            news.changes += 1
            gone = line.type == "DELETED"
            news.inputs += [Removed(self._kind, head.metadata.uid)] if gone else _facts(self._kind, line.object, head)


def read_items(kind: Kind, items: Iterable[msgspec.Raw]) -> tuple[list[Fact], list[str]]:
    """Returns a list's facts and UIDs. An unreadable object keeps its UID, so that it is not taken for removed."""
    facts: list[Fact] = []
    uids = []
    for item in items:
        head = _decode_head(item)
        uids.append(head.metadata.uid)
        facts += _facts(kind, item, head)
    return facts, uids


def _facts(kind: Kind, raw: msgspec.Raw, head: Head) -> list[Fact]:
    try:
        fact = decode_fact(kind, raw)
    except Exception as error:  # whatever one odd object does to the decoder, the others must get through
        where = {"kind": kind.value, "namespace": head.metadata.namespace, "name": head.metadata.name}
        log.error("skipped an unreadable object", **where, cause=clean(repr(error)))
        return []
    return [fact] if fact else []
