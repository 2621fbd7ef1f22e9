"""The status of PodDisruptionBudgets, and the answers to evictions."""

from msgspec.structs import replace

from drainlog.model.facts import Fact, PdbFact, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.policy import Share
from drainlog.model.scheduling import selects
from drainlog.sim.cluster import Cluster
from drainlog.sim.operators import Operators
from drainlog.sim.owners import Owners
from drainlog.state.pdbs import PdbIndex


class Pdbs:
    def __init__(self, cluster: Cluster, owners: Owners, operators: Operators) -> None:
        self._cluster = cluster
        self._owners = owners
        self._operators = operators
        self.index = PdbIndex()
        self._selected: dict[str, dict[str, PodFact]] = {}  # by the PDB's UID, then the pod's
        self._by_namespace: dict[str, dict[str, PodFact]] = {}
        self._changed: dict[str, None] = {}
        cluster.watchers.append(self._observe)

    def keep_status(self, uid: str) -> None:
        """Keeps a PDB's present status until one of its pods changes."""
        self._changed.pop(uid, None)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(old, PodFact):
            if new is None:
                del self._by_namespace[old.namespace][old.uid]
            for pdb in self.index.selecting(old):
                del self._selected[pdb.uid][old.uid]
                self._changed[pdb.uid] = None
        elif isinstance(old, PdbFact):
            self.index.remove(old)
            if not isinstance(new, PdbFact) or new.selector != old.selector:
                del self._selected[old.uid]
        if isinstance(new, PodFact):
            self._by_namespace.setdefault(new.namespace, {})[new.uid] = new
            for pdb in self.index.selecting(new):
                self._selected[pdb.uid][new.uid] = new
                self._changed[pdb.uid] = None
        elif isinstance(new, PdbFact):
            self.index.add(new)
            self._changed[new.uid] = None
            if new.uid not in self._selected:
                pods = self._by_namespace.get(new.namespace, {})
                self._selected[new.uid] = {uid: pod for uid, pod in pods.items() if selects(new.selector, pod.labels)}

    def reconcile(self) -> None:
        for uid in list(self._changed):
            if pdb := self._cluster.of(PdbFact).get(uid):
                self._cluster.put(self._with_status(pdb, list(self._selected[uid].values())))
        self._changed = {}

    def _with_status(self, pdb: PdbFact, pods: list[PodFact]) -> PdbFact:
        share = share_of(pdb.max_unavailable or pdb.min_available or "0")
        expected = len(pods) if pdb.min_available else 0
        if pdb.max_unavailable or share.percent:
            scales = dict(self._owners.scale_of(pod) for pod in pods if pod.owner)
            if None in scales.values():
                # The real controller fails, allows nothing, and does not note the generation that it has read.
                return replace(pdb, allowed=0, stale=True, sync_failed=True)
            expected = sum(scale or 0 for scale in scales.values())
        desired = max(0, expected - share.of(expected)) if pdb.max_unavailable else share.of(expected)
        healthy = sum(pod.ready and pod.deleted is None for pod in pods)
        allowed = max(0, healthy - desired) if expected else 0
        return replace(
            pdb, allowed=allowed, healthy=healthy, desired=desired, expected=expected, stale=False, sync_failed=False
        )

    def evict(self, pod: PodFact, grace_seconds: int | None = None) -> Outcome:
        if refusal := self._operators.refusal(pod):
            return refusal
        pdbs = self.index.selecting(pod) if pod.active and pod.phase != "Pending" else []
        if len(pdbs) > 1:
            return Outcome(Result.REFUSED, 500, "pdb", "the pod has more than one PodDisruptionBudget")
        for pdb in pdbs:
            if not pod.ready and (pdb.always_allow_unhealthy or pdb.healthy >= pdb.desired > 0):
                continue
            if pdb.stale:
                return Outcome(Result.REFUSED, 429, "pdb", f"budget {pdb.name} is still being processed")
            if pdb.allowed <= 0:
                message = f"budget {pdb.name} needs {pdb.desired} healthy pods and has {pdb.healthy}"
                return Outcome(Result.REFUSED, 429, "pdb", message)
            self._cluster.put(replace(pdb, allowed=pdb.allowed - 1))
        self._cluster.delete_pod(pod, grace_seconds, disruption="EvictionByEvictionAPI")
        return Outcome(Result.OK, 201)


def share_of(text: str) -> Share:
    digits = text.removesuffix("%")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise ValueError(f"{text[:20]!r} is not a number of pods. Write it like 1 or 25%")
    return Share(int(digits), percent=digits != text)
