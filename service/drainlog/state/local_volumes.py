"""Finds the Bound `local` and `hostPath` volumes of a node, without going through those of the others."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact, PvcFact, PvFact
from drainlog.model.scheduling import NAME_FIELD
from drainlog.scheduling.shapes import meets_any
from drainlog.state.queue import Context, Topic

F = TypeVar("F", PvFact, PvcFact)

# Endings of the labels that many nodes share. They do not say which node has the data.
_SHARED_LABELS = ("/zone", "/region", "/os", "/arch")
_NEW_KEY = ""  # the place that changes when volumes are first filed under some label


def _labels(volume: PvFact) -> set[tuple[str, str]]:
    """Picks from each term of its node affinity the label that names nodes best."""
    found: set[tuple[str, str]] = set()
    for term in volume.node_affinity or ():
        if naming := [wanted for wanted in term if wanted.op == "In" and not wanted.key.endswith(_SHARED_LABELS)]:
            best = max(naming, key=lambda wanted: wanted.key in (NAME_FIELD, names.HOSTNAME))
            found.update((best.key, value) for value in best.values)
    return found


def _places(volume: PvFact) -> list[str]:
    return [f"{key}={value}" for key, value in _labels(volume)]


def _file(table: dict[str, dict[str, F]], keys: Iterable[str], fact: F, present: bool) -> None:
    for key in keys:
        if present:
            table.setdefault(key, {})[fact.uid] = fact
        else:
            del table[key][fact.uid]
            if not table[key]:
                del table[key]


class LocalVolumes:
    """Files each volume under places: the node labels that it names (`key=value`) and its claim (`namespace/name`)."""

    def __init__(self) -> None:
        self._by_label: dict[str, dict[str, PvFact]] = {}  # then by UID, like the next three
        self._by_name: dict[str, dict[str, PvFact]] = {}
        self._claims_by_volume: dict[str, dict[str, PvcFact]] = {}
        self._claims_by_name: dict[str, dict[str, PvcFact]] = {}
        self._keys: Counter[str] = Counter()  # of the labels in use
        self._changed: set[str] = set()

    def add(self, fact: PvFact | PvcFact) -> None:
        self._change(fact, present=True)

    def remove(self, fact: PvFact | PvcFact) -> None:
        self._change(fact, present=False)

    def _change(self, fact: PvFact | PvcFact, present: bool) -> None:
        if isinstance(fact, PvFact) and fact.local:
            keys = Counter(key for key, _ in _labels(fact))
            if keys.keys() - self._keys.keys():
                self._changed.add(_NEW_KEY)
            self._keys = self._keys + keys if present else self._keys - keys
            _file(self._by_label, _places(fact), fact, present)
            _file(self._by_name, [fact.name], fact, present)
            self._changed.update(_places(fact))
            self._changed.update(claim.subject() for claim in self._claims_by_volume.get(fact.name, {}).values())
        elif isinstance(fact, PvcFact) and fact.volume and not fact.ephemeral:
            _file(self._claims_by_volume, [fact.volume], fact, present)
            _file(self._claims_by_name, [fact.subject()], fact, present)
            for volume in self._by_name.get(fact.volume, {}).values():
                self._changed.update(_places(volume), [fact.subject()])

    def take_changes(self) -> set[str]:
        """Gives the places whose volumes have changed since it was last asked."""
        changed, self._changed = self._changed, set()
        return changed

    def held_by(self, node: NodeFact, pods: Iterable[PodFact], ctx: Context) -> list[PvcFact]:
        """Lists the claims whose data is on the node: their volume names it, or one of these pods of it uses them."""
        labels = {**node.labels, NAME_FIELD: node.name} if self._keys else {}
        places = [f"{key}={labels[key]}" for key in self._keys if key in labels]
        used = [f"{pod.namespace}/{name}" for pod in pods for name in pod.needs.claims]
        for place in (_NEW_KEY, *places, *used):
            ctx.depend_on(Topic.LOCAL_VOLUMES, place)
        return [
            claim
            for place in places
            for volume in self._by_label.get(place, {}).values()
            if meets_any(volume.node_affinity or (), node)
            for claim in self._claims_by_volume.get(volume.name, {}).values()
        ] + [
            claim
            for name in used
            for claim in self._claims_by_name.get(name, {}).values()
            if claim.volume in self._by_name
        ]
