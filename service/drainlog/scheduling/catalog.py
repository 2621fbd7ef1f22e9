"""The objects that pods refer to by name: namespaces, claims and volumes."""

from typing import TypeAlias, TypeVar

from drainlog.model.facts import NamespaceFact, PvcFact, PvFact
from drainlog.model.scheduling import PodTerm, Selector, selects
from drainlog.scheduling.domains import Match

MAX_REMEMBERED_SELECTORS = 4096

Named: TypeAlias = NamespaceFact | PvcFact | PvFact
F = TypeVar("F", NamespaceFact, PvcFact, PvFact)


class Catalog:
    def __init__(self) -> None:
        # After a relist, an object and its namesake may both be here for a while. Neither is then trusted.
        self._named: dict[tuple[type, str], dict[str, Named]] = {}
        self._namespaces: dict[str, NamespaceFact] = {}  # by UID
        self._selected: dict[Selector, frozenset[str]] = {}

    def add(self, fact: Named) -> None:
        self._named.setdefault((type(fact), fact.subject()), {})[fact.uid] = fact
        if isinstance(fact, NamespaceFact):
            self._namespaces[fact.uid] = fact
            self._selected.clear()

    def remove(self, fact: Named) -> None:
        key = type(fact), fact.subject()
        del self._named[key][fact.uid]
        if not self._named[key]:
            del self._named[key]
        if isinstance(fact, NamespaceFact):
            del self._namespaces[fact.uid]
            self._selected.clear()

    def _find(self, kind: type[F], subject: str) -> F | None:
        found = [fact for fact in self._named.get((kind, subject), {}).values() if isinstance(fact, kind)]
        return found[0] if len(found) == 1 else None

    def volume(self, namespace: str, claim: str) -> PvFact | str:
        """The volume behind a claim, or why there is none."""
        pvc = self._find(PvcFact, f"{namespace}/{claim}")
        if pvc is None:
            return "unknown claim"
        return (self._find(PvFact, pvc.volume) or "unknown volume") if pvc.volume else "unbound claim"

    def volume_named(self, name: str) -> PvFact | None:
        return self._find(PvFact, name)

    def for_one_pod(self, namespace: str, claim: str) -> bool:
        pvc = self._find(PvcFact, f"{namespace}/{claim}")
        return pvc is not None and "ReadWriteOncePod" in pvc.access_modes

    def can_resolve(self, term: PodTerm) -> bool:
        return not term.namespace_selector or bool(self._namespaces)

    def match(self, term: PodTerm, own: str) -> Match:
        """The pods that a term is about, if a pod in the namespace `own` has it."""
        selector = term.namespace_selector
        if selector is None:
            return Match(frozenset(term.namespaces or (own,)), term.selector)
        if not selector:
            return Match(None, term.selector)
        if (selected := self._selected.get(selector)) is None:
            if len(self._selected) >= MAX_REMEMBERED_SELECTORS:
                self._selected.clear()
            selected = frozenset(ns.name for ns in self._namespaces.values() if selects(selector, ns.labels))
            self._selected[selector] = selected
        return Match(selected.union(term.namespaces) if term.namespaces else selected, term.selector)

    def covers(self, term: PodTerm, own: str, namespace: str, if_unknown: bool) -> bool:
        if term.namespace_selector is None:
            return namespace in (term.namespaces or (own,))
        if namespace in term.namespaces or not term.namespace_selector:
            return True
        fact = self._find(NamespaceFact, namespace)
        return if_unknown if fact is None else selects(term.namespace_selector, fact.labels)
