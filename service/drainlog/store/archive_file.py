"""The file that carries a log: gzip around a line with the format's version, and then frames.

A frame is a 4-byte length and that much MessagePack. They come in the order `Header`, `History`..., `Events`..., `End`.
"""

import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from drainlog.errors import BadInput
from drainlog.model.log import Record
from drainlog.model.units import Instant
from drainlog.store.log import Checkpoint

VERSION = 1
MAX_FRAME_BYTES = 512 * 2**20  # what Postgres can store in one value, with room to spare
MAX_EXPANSION = 200  # times; an event's hash does not compress, so a real log stays far below it
FREE_EXPANSION_BYTES = 32 * 2**20

_MAGIC = b"drainlog archive "
_CHUNK_BYTES = 2**20


class Header(msgspec.Struct, tag="header"):
    cluster: str
    uid: str
    ended_at: Instant
    start: Checkpoint | None


class History(msgspec.Struct, tag="history"):
    table: str
    rows: bytes  # JSON


class Events(msgspec.Struct, tag="events"):
    batches: list[list[Record]]


class End(msgspec.Struct, tag="end"):
    position: int
    hash: bytes


Frame = Header | History | Events | End
_decode: Callable[[bytes], Frame] = msgspec.msgpack.Decoder(Frame).decode


@contextmanager
def writing(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that writes frames. The file appears, or replaces an older one, only if the block succeeds."""
    try:
        if path.exists() and not _replaceable(path):
            raise BadInput(f"{path} exists, and is not a drainlog archive. Give another name.")
        with tempfile.TemporaryDirectory(prefix=".drainlog-", dir=path.parent) as folder:
            draft = Path(folder, "archive")
            with draft.open("wb") as raw:
                with gzip.GzipFile("", "wb", 6, raw, mtime=0) as file:

                    def write(frame: Frame) -> None:
                        body = msgspec.msgpack.encode(frame)
                        file.write(len(body).to_bytes(4) + body)

                    file.write(b"%s%d\n" % (_MAGIC, VERSION))
                    yield write
                raw.flush()
                os.fsync(raw.fileno())
            draft.replace(path)
    except ConnectionError:  # the database's, not the file's
        raise
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}.") from None


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with gzip.open(path) as file:
            return file.read(len(_MAGIC)) in (_MAGIC, b"")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def read_frames(path: Path) -> Iterator[Frame]:
    """Yields an archive's frames. The file's checksum is verified before `End` is yielded."""
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"cannot read {path}: it is not a regular file.")
        with path.open("rb") as raw, gzip.GzipFile(fileobj=raw) as file:
            _check_version(path, file)
            while True:
                size = int.from_bytes(_read(path, raw, file, 4))
                if size > MAX_FRAME_BYTES:
                    raise damaged(path, f"it claims a part of {size:,} bytes")
                frame = _decode(_read(path, raw, file, size))
                if isinstance(frame, End) and file.read(1):
                    raise damaged(path, "something follows its end")
                yield frame
                if isinstance(frame, End):
                    return
    except EOFError:
        raise BadInput(f"{path} is truncated. Copy or export it again.") from None
    except (gzip.BadGzipFile, zlib.error, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(path, str(error)) from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.") from None


def damaged(path: Path, cause: str) -> BadInput:
    return BadInput(f"{path} is damaged: {cause.rstrip('.')}. Copy or export it again.")


def check_expansion(path: Path, packed: int, expanded: int) -> None:
    if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * packed:
        raise BadInput(f"{path} expands to over {MAX_EXPANSION} times its size, which no log does. It is refused.")


def _check_version(path: Path, file: gzip.GzipFile) -> None:
    try:
        line = file.readline(len(_MAGIC) + 10)
    except gzip.BadGzipFile:
        line = b""
    version = line.removeprefix(_MAGIC).strip()
    if not line.startswith(_MAGIC) or not version.isdigit():
        raise BadInput(f"{path} is not a drainlog archive. `drainlog log export` writes one.")
    if int(version) > VERSION:
        raise BadInput(f"{path} has format {int(version)}, and this release reads {VERSION}. Upgrade drainlog.")


def _read(path: Path, raw: BinaryIO, file: gzip.GzipFile, size: int) -> bytes:
    chunks = []
    while size:
        if not (chunk := file.read(min(size, _CHUNK_BYTES))):
            raise EOFError
        check_expansion(path, raw.tell(), file.tell())
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)
