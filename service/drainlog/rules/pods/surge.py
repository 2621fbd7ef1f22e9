"""The pod rule `Surge`: a pod goes only while its workload has another that is Ready, started for it if need be."""

from collections.abc import Collection, Sequence

from drainlog.model import names
from drainlog.model.actions import Evict, Surge
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import Kind, PdbFact, PodFact
from drainlog.model.policy import OnDrain, PodRule
from drainlog.model.units import SECOND, Duration, format_duration, format_instant
from drainlog.rules.pods import protection
from drainlog.rules.pods.fate import Fate
from drainlog.rules.staleness import unknown
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node, OpenSurge
from drainlog.state.workloads import Workload

SETTLE: Duration = 5 * SECOND  # for proxies to learn of the second pod; minReadySeconds counts if it is longer
_SHARED = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def obstacle(state: State, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> str:
    """Says why no second pod can run beside this one. It is empty if one can."""
    ctx.depend_on(Topic.WORKLOAD, pod.workload)
    deployment = state.index.workloads[pod.workload].deployment
    if deployment is None:
        return "no Deployment owns it"
    if not deployment.surges:
        return "its Deployment's strategy allows no extra pod"
    for name in pod.needs.claims:
        if name not in pod.needs.ephemeral:
            claim = state.index.pvcs.get((pod.namespace, name))
            ctx.depend_on(Topic.VOLUMES)
            if claim is None or _SHARED.isdisjoint(claim.access_modes):
                return f"its claim {name} cannot be used on two nodes"
    if any(requirement.key == names.TEMPLATE_HASH for pdb in pdbs for requirement in pdb.selector or ()):
        return f"its PDB selects {names.TEMPLATE_HASH}"
    return ""


def frees_from_pdb(state: State, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> bool:
    """Whether a spent PDB need not stop a drain, because one more pod will satisfy it."""
    if len(pdbs) != 1 or not pod.ready or obstacle(state, pod, pdbs, ctx):
        return False
    workload = state.index.workloads[pod.workload]
    return pdbs[0].healthy >= pdbs[0].desired and (_lacks_one(workload, pdbs) or workload.detached > 0)


def _lacks_one(workload: Workload, pdbs: Sequence[PdbFact]) -> bool:
    """Whether the PDB needs every pod that there is. Under a whole `minAvailable`, it expects finished pods too."""
    if len(pdbs) != 1 or not (pdb := pdbs[0]).desired:
        return False
    return pdb.desired == pdb.expected or (
        pdb.min_available.isdigit() and pdb.desired == pdb.healthy == workload.wanted
    )


def expected(state: State, node: Node, pod: PodFact, ctx: Context) -> bool:
    """Whether a drain that began now would have to run a second pod beside this one."""
    rule = rule_for(state, node, pod, ctx)
    if rule is None or rule.action is not OnDrain.SURGE:
        return False
    pdbs = [state.of(PdbFact)[uid] for uid in state.index.node_pods(node.name).pdbs.get(pod.uid, ())]
    workload = state.index.workloads[pod.workload]
    return not obstacle(state, pod, pdbs, ctx) and (workload.ready.keys() == {pod.uid} or _lacks_one(workload, pdbs))


class Replica:
    """One running pod under a `Surge` rule. `going` are the node's pods that are evicted before it."""

    def __init__(self, state: State, node: Node, pod: PodFact, rule: PodRule, going: Collection[str], ctx: Context):
        self.state, self.pod, self.rule, self.ctx = state, pod, rule, ctx
        self.drain = node.drain
        ctx.depend_on(Topic.WORKLOAD, pod.workload)
        workload = self.workload = state.index.workloads[pod.workload]
        self.departing = {pod.uid, *workload.leaving, *(uid for uid in going if uid in workload.ready)}
        self.leaving = len(self.departing) - 1
        self.staying = len(workload.ready) - (pod.uid in workload.ready) - self.leaving
        # A ReplicaSet that has too many pods is about to delete some, and may pick those that were to stay.
        self.covered = self.staying > max(0, len(workload.ready) - workload.wanted)
        self.min_ready = workload.deployment.min_ready_seconds * SECOND if workload.deployment else 0

    def fate(self, pdbs: Sequence[PdbFact]) -> tuple[Fate, Blocker | None]:
        state, pod, workload = self.state, self.pod, self.workload
        if pod.owner is None or pod.owner.kind in ("DaemonSet", "Job"):
            return Fate.EVICT, None
        if pod.workload.startswith("deployment/") and (blocker := unknown(state, Kind.DEPLOYMENT)):
            return Fate.WAITING, blocker
        surge = state.stored.workloads.surges.get(pod.workload)
        if workload.deployment and workload.wanted and surge and surge.pod == pod.uid:
            if found := self._while_surging(surge):
                return found
        elif pod.detached:
            return Fate.UNSURGE, None
        if not pod.ready or not workload.wanted:
            return Fate.EVICT, None
        if why_not := obstacle(state, pod, pdbs, self.ctx):
            return self._one_by_one(why_not)
        stuck = protection.would_refuse(pod, pdbs) and (_lacks_one(workload, pdbs) or self._waited_in_vain(pdbs))
        if self.covered and not stuck and not (pdbs and workload.detached):
            return self._once_available()
        if self.drain and pod.uid in self.drain.pods.surged:
            return Fate.WAITING, self._timed_out()
        if workload.detached or (surge and not self.ctx.reached(surge.until)):
            return Fate.WAITING, self._blocker("surge-queue")
        return (Fate.WAITING, self._blocker("replicas")) if self._recovering() else (Fate.SURGE, None)

    def _waited_in_vain(self, pdbs: Sequence[PdbFact]) -> bool:
        """Whether its PDB is one pod short, although the drain has run for the rule's time-out.

        The pods that a whole `minAvailable` still expects may have finished, which its status does not show.
        """
        if len(pdbs) != 1 or not pdbs[0].min_available.isdigit() or pdbs[0].healthy != pdbs[0].desired:
            return False
        since = self.drain.draining_at if self.drain else None
        return since is not None and self.ctx.reached(since + self.rule.timeout)

    def _while_surging(self, surge: OpenSurge) -> tuple[Fate, Blocker | None] | None:
        """Gives None once the surge is over, and the pod is back with its ReplicaSet."""
        pod, ctx = self.pod, self.ctx
        expired = not (self.drain and self.drain.deadline.paused_at is not None) and ctx.reached(surge.until)
        if not pod.detached:
            return None if expired else (Fate.SURGE, None)
        replaced = self.covered and self.staying >= min(self.workload.wanted, surge.ready)
        eviction = self.state.attempt(pod.uid, Evict.TYPE)
        # One that was replaced while drainlog was away is still evicted, however late that is.
        if expired and not (replaced and self.drain and self.drain.own and not (eviction and eviction.failed)):
            return Fate.UNSURGE, self._timed_out()
        if replaced and (surge.ready_at is None or ctx.reached(surge.ready_at + max(SETTLE, self.min_ready))):
            return Fate.EVICT, None
        return Fate.WAITING, self._blocker("surge", {"until": format_instant(surge.until)})

    def _one_by_one(self, why_not: str) -> tuple[Fate, Blocker | None]:
        if self._recovering():
            return Fate.WAITING, self._blocker("replicas")
        if self.covered or not (self.staying or self.workload.unready):
            return self._once_available()
        return Fate.WAITING, self._blocker("last-ready", {"obstacle": why_not})

    def _once_available(self) -> tuple[Fate, Blocker | None]:
        """Evicts the pod once one that stays has been Ready for `minReadySeconds`."""
        wait = self.min_ready
        since = self.workload.ready_since(without=self.departing) if wait else None
        # A time in the future is by a kubelet's wrong clock, and waiting for it could take any time.
        if since is not None and self.ctx.reached(since) and not self.ctx.reached(since + wait):
            return Fate.WAITING, self._blocker("replicas")
        return Fate.EVICT, None

    def _recovering(self) -> bool:
        """Whether another replica is on its way out, or went down less than the rule's time-out ago."""
        state, owner = self.state, self.pod.owner
        awaited = [state.stored.pods.displaced[uid] for uid in state.index.awaiting.get(owner.uid if owner else "", ())]
        times = [self.workload.down_at, *(d.gone_at or d.row.at for d in awaited if d.row.pod_uid != self.pod.uid)]
        latest = max(filter(None, times), default=None)
        return self.leaving > 0 or (latest is not None and not self.ctx.reached(latest + self.rule.timeout))

    def _timed_out(self) -> Blocker:
        surge, pods = self.state.stored.workloads.surges.get(self.pod.workload), self.state.of(PodFact)
        attempt = self.state.attempt(self.pod.uid, Surge.SLOT)
        second = pods.get(surge.second) if surge and surge.pod == self.pod.uid else None
        if attempt and attempt.outcome and attempt.failed:
            cause = f"the pod could not be detached: {attempt.outcome.message}"
        elif second is None:
            cause = "no second pod was made, as when a quota refuses it"
        elif second.ready:
            cause = f"{second.name} became Ready, but the pod could not be evicted"
        else:
            cause = f"{second.name} " + ("did not become Ready" if second.node else "found no node")
        return self._blocker("surge-timeout", {"timeout": format_duration(self.rule.timeout), "cause": cause})

    def _blocker(self, kind: str, figures: Evidence | None = None) -> Blocker:
        return Blocker(kind, self.pod.workload, self.pod.namespace, self.pod.name, figures or {})
