"""Who has asked for a drain, maintenance, a hold or a pause, from an object's annotations and their field managers.

A signature counts only while drainlog's field manager was the last to change its request. So one that is left
behind says nothing of a later `kubectl annotate`. The chart's admission policy goes by the same rule.
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from drainlog.manifests import wire
from drainlog.manifests.builtin import MAX_ANNOTATION_CHARS, paused_names, pauses_in
from drainlog.manifests.reshape import reshape
from drainlog.model import names
from drainlog.model.facts import Fact, NamespaceFact, NodeFact, Signature

F = TypeVar("F", bound=Fact | None)


def with_signatures(fact: F, metadata: Callable[[], wire.ManagedMeta]) -> F:
    """Adds one for each request. Field managers are much of a node's bytes, so `metadata` is called only then."""
    if isinstance(fact, NodeFact) and (requests := [key for key in names.SIGNED if key in fact.annotations]):
        meta = metadata()
        return replace(fact, signatures={key: _of_request(meta, key) for key in requests})
    if isinstance(fact, NamespaceFact) and fact.paused:
        return replace(fact, signatures=_of_pauses(metadata()))
    return fact


def managed(parsed: object) -> wire.ManagedMeta:
    return reshape(parsed, wire.Managed)[0].metadata


def pause_lines(meta: wire.ManagedMeta) -> dict[str, str]:
    """The lines ENTRY, USER and REASON, with tabs between, that sign the entries of `drainlog.dev/paused`."""
    if _manager(meta, names.PAUSED) != names.DRAINLOG:
        return {}
    entries = set(paused_names(meta.annotations.get(names.PAUSED, "")))
    lines = meta.annotations.get(names.PAUSED + names.BY, "").split("\n")
    return {entry: line for line in lines if line.count("\t") == 2 and (entry := line.partition("\t")[0]) in entries}


def _of_pauses(meta: wire.ManagedMeta) -> dict[str, Signature]:
    manager, lines = _manager(meta, names.PAUSED), pause_lines(meta)
    return {
        name: _signature(manager, *lines.get(entry, "").split("\t")[1:])
        for name, (entry, _) in pauses_in(meta.annotations.get(names.PAUSED, "")).items()
    }


def _of_request(meta: wire.ManagedMeta, key: str) -> Signature:
    if (manager := _manager(meta, key)) != names.DRAINLOG:
        return _signature(manager)
    return _signature(manager, meta.annotations.get(key + names.BY, ""), meta.annotations.get(key + names.WHY, ""))


def _signature(manager: str, user: str = "", reason: str = "") -> Signature:
    return Signature((user or manager)[:MAX_ANNOTATION_CHARS], reason[:MAX_ANNOTATION_CHARS], signed=bool(user))


def _manager(meta: wire.ManagedMeta, key: str) -> str:
    """Empty if that is not known, as in a dump. An apply of the same value shares a field, and takes it from nobody."""
    managers = [each.manager for each in meta.managed_fields if f"f:{key}" in each.fields_v1.metadata.annotations]
    return names.DRAINLOG if names.DRAINLOG in managers else next(iter(managers), "")
