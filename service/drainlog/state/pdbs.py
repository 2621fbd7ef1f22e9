"""Finds the PodDisruptionBudgets that select a pod, without trying every one in its namespace."""

from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.scheduling import exact_labels, selects


class PdbIndex:
    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str, str], dict[str, PdbFact]] = {}

    def add(self, pdb: PdbFact) -> None:
        self._buckets.setdefault(_bucket(pdb), {})[pdb.uid] = pdb

    def remove(self, pdb: PdbFact) -> None:
        bucket = _bucket(pdb)
        del self._buckets[bucket][pdb.uid]
        if not self._buckets[bucket]:
            del self._buckets[bucket]

    def selecting(self, pod: PodFact) -> list[PdbFact]:
        found = [
            pdb
            for key, value in (("", ""), *pod.labels.items())
            if (bucket := self._buckets.get((pod.namespace, key, value)))
            for pdb in bucket.values()
            if selects(pdb.selector, pod.labels)
        ]
        if len(found) > 1:
            found.sort(key=lambda pdb: (pdb.name, pdb.uid))
        return found


def _bucket(pdb: PdbFact) -> tuple[str, str, str]:
    """The PDB's key in the index: one label that every selected pod must have, if there is one."""
    key, value = min(exact_labels(pdb.selector).items(), default=("", ""))
    return pdb.namespace, key, value
