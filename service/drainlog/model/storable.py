"""Makes any value fit in Postgres, which refuses a whole commit for one value that does not."""

import json
import re
from hashlib import sha256

import msgspec

MAX_INDEXED_BYTES = 2000  # a b-tree entry holds 2,704, with its other columns

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_encode = msgspec.json.Encoder().encode


def clean(text: str) -> str:
    """Replaces NUL and unpaired surrogates, which Postgres cannot store."""
    return _UNSTORABLE.sub("\ufffd", text)


def indexable(name: str, max_bytes: int = MAX_INDEXED_BYTES) -> str:
    """The name as an indexed column holds it. One that is too long becomes its start, `~` and its SHA-256."""
    if len(name) <= max_bytes and name.isascii() and "\0" not in name:
        return name
    name = clean(name)
    encoded = name.encode()
    return name if len(encoded) <= max_bytes else f"{name[: max_bytes // 8]}~{sha256(encoded).hexdigest()}"


def to_json(value: object) -> bytes:
    """Encodes a value as JSON. An unpaired surrogate, which UTF-8 lacks, becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return clean(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))).encode()
