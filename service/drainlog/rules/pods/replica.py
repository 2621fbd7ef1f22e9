"""The pod rule `Surge`: a pod goes only once its workload can spare it, with a second pod started if need be."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from drainlog.model.actions import AnnounceOutage, Delete, Evict, Surge
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import Kind, PdbFact, PodFact
from drainlog.model.inputs import Result
from drainlog.model.policy import PodRule
from drainlog.model.units import HOUR, MINUTE, Duration, format_duration, format_instant
from drainlog.rules.pods import protection, surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.retry import doubled, quiet_since, under_way
from drainlog.rules.staleness import stale, unknown
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Attempt, Drain, Node, OpenSurge

LONGEST_REST: Duration = HOUR  # between surges that time out
IN_DOUBT_FOR: Duration = 5 * MINUTE  # then a request that got no answer, and that the watch does not show, was lost

Judged: TypeAlias = tuple[Fate, Blocker | None]
Going: TypeAlias = Mapping[str, Collection[str]]


def _leaving(state: State, workload: str, ctx: Context) -> set[str]:
    """The Ready pods that may be on their way out. Once its drain has ended, nothing repeats a request in doubt."""

    def lost(pod: PodFact) -> bool:
        node = state.nodes.get(pod.node)
        if (node and node.drain) or under_way(state, pod, Evict.TYPE, Delete.TYPE) or stale(state, [Kind.POD]):
            return False
        sent_at = max(quiet_since(state, state.attempt(pod.uid, each.TYPE)) for each in (Evict, Delete))
        return ctx.reached(sent_at + IN_DOUBT_FOR)

    view = state.index.workloads[workload]
    return view.doomed | {uid for uid in view.leaving if not lost(state.of(PodFact)[uid])}


def announcement(state: State, pod: PodFact, drain: Drain) -> Attempt | None:
    """Gives the drain's announcement of an outage once it has any answer, so that a failed write holds up nothing."""
    attempt = state.attempt(pod.uid, AnnounceOutage.TYPE)
    if attempt is None or attempt.request != str(drain.id) or attempt.outcome is None:
        return None
    return None if attempt.outcome.result is Result.WITHDRAWN else attempt


class Replica:
    """One running pod under a `Surge` rule. `going` are the node's pods that are evicted before it, by workload."""

    def __init__(self, state: State, node: Node, pod: PodFact, rule: PodRule, going: Going, ctx: Context):
        self.state, self.node, self.drain, self.pod, self.rule, self.ctx = state, node, node.drain, pod, rule, ctx
        ctx.depend_on(Topic.WORKLOAD, name := pod.workload)
        self.name, self.all_going, self.going, self.missing = name, going, going.get(name, ()), state.missing(name)
        workload = self.workload = state.index.workloads[name]
        departing = {pod.uid, *_leaving(state, name, ctx), *self.going} & workload.ready.keys()
        self.leaving = len(departing - {pod.uid})
        self.unsettled = len(state.unsettled(name, ctx) - departing)
        self.staying = len(workload.ready) - len(departing) - self.unsettled
        self.wanted = workload.wanted
        if workload.controller is None:  # its pods no longer show one that has gone with no successor
            self.wanted = max([self.wanted, *(entry.ready for entry in self.missing.values())])
        # A ReplicaSet that has too many pods is about to delete some, and may pick those that were to stay.
        surplus = len(workload.ready) - self.wanted if workload.deployment else 0
        self.covered = self.staying > max(0, surplus)

    def fate(self, pdbs: Sequence[PdbFact]) -> Judged:
        state, pod, workload = self.state, self.pod, self.workload
        if blocker := self._controller_unknown():
            return Fate.WAITING, blocker
        last = state.stored.workloads.surges.get(self.name)
        if workload.deployment and self.wanted and last and last.pod == pod.uid:
            if found := self._while_surging(last):
                return found
        elif pod.detached:
            return Fate.UNSURGE, None
        refused = protection.would_refuse(pod, pdbs)
        if self._starting(pdbs):
            return Fate.WAITING, self._blocker("starting-pod")
        if not self.wanted or not (pod.ready or (refused and self.missing)):
            return Fate.EVICT, None
        why_not = surge.obstacle(state, pod, pdbs, self.ctx)
        if not pod.ready:  # its PDB holds even a broken successor, until a pod on another node is Ready
            return (Fate.EVICT, None) if why_not or len(pdbs) > 1 else self._with_second(last)
        if not (pdbs and self.staying) and self._other_revision_short() and not self._confined:
            return Fate.WAITING, self._blocker("replicas")
        stuck = refused and not why_not and (surge.lacks_one(workload, pdbs) or self._waited_in_vain(pdbs))
        if self.covered and not stuck and not (pdbs and workload.detached) and (refused or self._can_spare(pdbs)):
            return Fate.EVICT, None
        if why_not or self._confined:
            return self._without_second(why_not or "no other node could take one", pdbs)
        return self._with_second(last)

    def _controller_unknown(self) -> Blocker | None:
        if not (self.state.stored.watches.stale or self.state.stored.watches.unreadable):
            return None
        kind = self.name.partition("/")[0]
        if kind == Kind.DEPLOYMENT:
            return unknown(self.state, Kind.DEPLOYMENT)
        return stale(self.state, [Kind(kind)]) if kind in (Kind.STATEFUL_SET, Kind.REPLICA_SET) else None

    def _starting(self, pdbs: Sequence[PdbFact]) -> bool:
        """Whether its PDB is waiting for it. The API server would evict a Pending pod regardless."""
        if self.pod.phase != "Pending" or self.missing or self.node.interrupted:
            return False
        short = any(pdb.healthy < pdb.desired for pdb in pdbs)
        return short and not self.ctx.reached(self.state.stored.pods.bound_at[self.pod.uid] + self.rule.timeout)

    def _other_revision_short(self) -> bool:
        """Whether another ReplicaSet of its Argo Rollout, which serves the same clients, is losing a pod."""
        state, pods = self.state, self.state.of(PodFact)
        for name in state.index.workloads.argo.get(self.pod.argo_rollout, set()) - {self.name}:
            self.ctx.depend_on(Topic.WORKLOAD, name)
            other = state.index.workloads[name]
            told = any(under_way(state, pods[uid], AnnounceOutage.TYPE) for uid in other.ready)
            if told or _leaving(state, name, self.ctx) or name in self.all_going or state.missing(name):
                return True
        return False

    def _can_spare(self, pdbs: Sequence[PdbFact], beyond_help: int = 0) -> bool:
        """Whether the pod's going leaves the workload no shorter than its PDB allows, or else its own rollout."""
        if pdbs:  # the API server counts a sibling for as long as it shows as Ready
            return not (self.unsettled or self.workload.doomed) or self.unsettled + self.leaving < pdbs[0].allowed
        deployment = self.workload.deployment
        return self.wanted - self.staying - beyond_help <= max(1, deployment.may_lack if deployment else 1)

    @cached_property
    def _confined(self) -> bool:
        return surge.confined(self.state, self.node, self.pod, self.ctx)

    def _without_second(self, why_not: str, pdbs: Sequence[PdbFact]) -> Judged:
        # Siblings that have left a node which they cannot do without come back only once its drain is over.
        beyond_help = 0
        if self.wanted > 1 and self._confined:
            drain = self.drain.id if self.drain else None
            left = {uid for uid, entry in self.missing.items() if entry.drain == drain}
            going = (*self.going, *self.workload.leaving)
            here = (uid for uid in going if self.workload.ready.get(uid) == self.pod.node)
            beyond_help = len(left.union(here) - {self.pod.uid})
        if self.covered and self._can_spare(pdbs, beyond_help):
            return Fate.EVICT, None
        # An owner that has let a sibling go unreplaced may be broken, and would not bring this pod back either.
        alone = self.wanted - beyond_help <= 1 and self.name not in self.state.stored.workloads.unreplaced
        if alone and not (self.staying or self.unsettled):
            refused = bool(pdbs) and not pdbs[0].stale and (len(pdbs) > 1 or pdbs[0].allowed <= self.leaving)
            return (Fate.EVICT, None) if refused else self._outage(why_not)
        if self.staying or self._recovering():
            return Fate.WAITING, self._blocker("replicas")
        return Fate.WAITING, self._blocker("last-ready", {"obstacle": why_not})

    def _outage(self, cause: str) -> Judged:
        if self.drain and (not (self.drain.own or self.drain.enforced) or self._announced(self.drain)):
            return Fate.EVICT, None
        return Fate.ANNOUNCE, self._blocker("outage", {"cause": cause})

    def _announced(self, drain: Drain) -> bool:
        """Whether people have had notice."""
        if (attempt := announcement(self.state, self.pod, drain)) is None:
            return False
        return self.node.interrupted or self.ctx.reached(attempt.trying_since + self.state.stored.leader.outage_notice)

    def _with_second(self, last: OpenSurge | None) -> Judged:
        if self.workload.detached or (last and not self.ctx.reached(last.until)):
            return Fate.WAITING, self._blocker("surge-queue")
        if last and self.drain and self.pod.uid in self.drain.pods.surged and not self._cause_passed(last):
            return Fate.WAITING, self._timed_out()
        return (Fate.WAITING, self._blocker("replicas")) if self._recovering() else (Fate.SURGE, None)

    def _cause_passed(self, last: OpenSurge) -> bool:
        """Whether to surge again. A new node can be seen, but a raised quota or a mended image only by trying."""
        if last.homeless:
            self.ctx.depend_on(Topic.NODES)
            if self.state.stored.machines.joined_at > last.until:
                return True
        return self.ctx.reached(last.until + doubled(self.rule.timeout, last.tries - 1, LONGEST_REST))

    def _waited_in_vain(self, pdbs: Sequence[PdbFact]) -> bool:
        """Whether its PDB is one pod short, although the drain has run for the rule's time-out.

        The pods that a whole `minAvailable` still expects may have finished, which its status does not show.
        """
        if len(pdbs) != 1 or not pdbs[0].min_available.isdigit() or pdbs[0].healthy != pdbs[0].desired:
            return False
        since = self.drain.draining_at if self.drain else None
        return since is not None and not self.missing and self.ctx.reached(since + self.rule.timeout)

    def _while_surging(self, own: OpenSurge) -> Judged | None:
        """Gives None once the surge is over, and the pod is back with its ReplicaSet."""
        pod, drain, deployment = self.pod, self.drain, self.workload.deployment
        expired = not (drain and drain.deadline.paused_at is not None) and self.ctx.reached(own.until)
        if not pod.detached:
            return None if expired else (Fate.SURGE, None)
        replaced = self.covered and self.staying >= min(self.wanted, own.ready)
        if not expired:
            waiting = self._blocker("surge", {"until": format_instant(own.until)})
            return (Fate.EVICT, None) if replaced else (Fate.WAITING, waiting)
        eviction, second_runs = self.state.attempt(pod.uid, Evict.TYPE), own.second and not own.homeless
        if drain and drain.own and not (eviction and eviction.failed):
            if replaced:  # while drainlog was away, and it is still evicted however late that is
                return Fate.EVICT, None
            if self.unsettled and self.staying + self.unsettled >= min(self.wanted, own.ready):
                if not self.ctx.reached(own.until + self.workload.settle):
                    return Fate.WAITING, self._blocker("surge", {"until": format_instant(own.until)})
            elif deployment and deployment.may_lack >= self.wanted and second_runs and not self.state.skewed:
                # That is how a pod moves that is Ready only as leader.
                cause = "no second pod became Ready, and its Deployment's maxUnavailable allows for none"
                return (Fate.EVICT, None) if self.covered else self._outage(cause)
        return Fate.UNSURGE, self._timed_out()

    def _recovering(self) -> bool:
        """Whether another replica is on its way out or back. One that has been down for the rule's time-out is not."""
        down_at, began = self.workload.down_at, self.drain.draining_at if self.drain else None
        if down_at and began:  # one that crashes again and again has always just gone down
            down_at = min(down_at, began)
        times = [down_at, *(entry.since for uid, entry in self.missing.items() if uid != self.pod.uid)]
        latest = max(filter(None, times), default=None)
        if self.leaving or self.unsettled:
            return True
        return latest is not None and not self.ctx.reached(latest + self.rule.timeout)

    def _timed_out(self) -> Blocker:
        last, pods = self.state.stored.workloads.surges.get(self.name), self.state.of(PodFact)
        attempt = self.state.attempt(self.pod.uid, Surge.SLOT)
        second = pods.get(last.second) if last and last.pod == self.pod.uid else None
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
        return Blocker(kind, self.name, self.pod.namespace, self.pod.name, figures or {})
