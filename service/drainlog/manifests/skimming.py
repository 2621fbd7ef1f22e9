"""Decodes only those fields of a dumped pod that are read, which are a small part of its bytes."""

from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Any, TypedDict, get_args, get_origin

import msgspec

from drainlog.manifests import wire


def skim_pod(item: msgspec.Raw, kind: str) -> dict[str, Any] | None:
    """None unless the item is a sound pod from an API server. `kind` is what its List says that it is, if anything."""
    try:
        pod: dict[str, Any] = _decoder().decode(item)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
    return pod if pod.get("kind", kind) == "Pod" and "resourceVersion" in pod.get("metadata", ()) else None


@cache
def _decoder() -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_plain(wire.FilePod))


def _plain(shape: Any) -> Any:
    """The type that decodes the same fields into dicts and lists, as the rest of a file is."""
    if get_origin(shape) is tuple:
        return list[_plain(get_args(shape)[0])]  # type: ignore[misc]
    if get_origin(shape) is UnionType:
        return reduce(or_, map(_plain, get_args(shape)))
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        fields = {field.encode_name: _plain(field.type) for field in msgspec.structs.fields(shape)}
        return TypedDict(shape.__name__, fields, total=False)  # type: ignore[operator]
    return shape
