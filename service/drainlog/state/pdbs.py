"""Matches PodDisruptionBudgets with pods, without trying every pair in a namespace."""

from typing import TypeAlias

from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.scheduling import selects

_Slot: TypeAlias = tuple[str, str, str]  # a namespace, and a label's key and value


def _choices(pdb: PdbFact) -> list[list[_Slot]]:
    """Gives sets of labels, of each of which every selected pod has one."""
    labels = (requirement for requirement in pdb.selector or () if requirement.op == "In")
    choices = [[(pdb.namespace, r.key, value) for value in dict.fromkeys(r.values)] for r in labels]
    return choices or [[(pdb.namespace, "", "")]]


def _slots(pod: PodFact) -> list[_Slot]:
    return [(pod.namespace, "", ""), *((pod.namespace, key, value) for key, value in pod.labels.items())]


class _Filed(dict[_Slot, dict[str, None]]):
    """UIDs by label."""

    def add(self, uid: str, slots: list[_Slot]) -> None:
        for slot in slots:
            self.setdefault(slot, {})[uid] = None

    def remove(self, uid: str, slots: list[_Slot]) -> None:
        for slot in slots:
            del self[slot][uid]
            if not self[slot]:
                del self[slot]

    def rarest(self, pdb: PdbFact) -> list[_Slot]:
        """Picks the label with the least under it. Helm gives the same `component` to thousands."""
        return min(_choices(pdb), key=lambda slots: sum(len(self.get(slot, ())) for slot in slots))


class PdbIndex:
    """Finds the PDBs that select a pod."""

    def __init__(self) -> None:
        self._filed = _Filed()
        self._pdbs: dict[str, tuple[PdbFact, list[_Slot]]] = {}

    def add(self, pdb: PdbFact) -> None:
        self._pdbs[pdb.uid] = pdb, (slots := self._filed.rarest(pdb))
        self._filed.add(pdb.uid, slots)

    def remove(self, pdb: PdbFact) -> None:
        self._filed.remove(pdb.uid, self._pdbs.pop(pdb.uid)[1])

    def selecting(self, pod: PodFact) -> list[PdbFact]:
        filed, namespace = self._filed, pod.namespace
        found = [
            pdb
            for key, value in (("", ""), *pod.labels.items())
            for uid in filed.get((namespace, key, value), ())
            if selects((pdb := self._pdbs[uid][0]).selector, pod.labels)
        ]
        if len(found) > 1:
            found.sort(key=lambda pdb: (pdb.name, pdb.uid))
        return found


class PodsByLabel:
    """Finds, among some pods, those that a PDB selects."""

    def __init__(self) -> None:
        self._filed = _Filed()
        self._pods: dict[str, PodFact] = {}

    def put(self, pod: PodFact) -> None:
        self.discard(pod.uid)
        self._pods[pod.uid] = pod
        self._filed.add(pod.uid, _slots(pod))

    def discard(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._filed.remove(uid, _slots(pod))

    def selected_by(self, pdb: PdbFact) -> list[str]:
        near = (uid for slot in self._filed.rarest(pdb) for uid in self._filed.get(slot, ()))
        return [uid for uid in near if selects(pdb.selector, self._pods[uid].labels)]
