"""What each action of a pod rule does about each protection, found by asking the rules about a cluster of one pod."""

import msgspec

from drainlog.audit.plan import look_again
from drainlog.model import facts, names
from drainlog.model.policy import TIMEOUTS, Mode, OnDrain, PodRule, Reason, Settings
from drainlog.model.units import format_duration
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.filters import start_blocker
from drainlog.rules.pods.verdict import verdicts
from drainlog.rules.table import case_of
from drainlog.state.cluster import State
from drainlog.state.queue import Context

HEADINGS = ("Pod rule", "A sole pod", "PDB of 1 of 1", "Pod do-not-disrupt", "Consolidation", "Deadline", "Timeout")
_FATES = {
    Fate.EVICT: "evicted",
    Fate.ANNOUNCE: "evicted",
    Fate.SURGE: "surged",
    Fate.WAITING: "awaited",
    Fate.LEFT: "left",
    Fate.HELD: "holds",
}


class RuleLine(msgspec.Struct, frozen=True, rename="camel"):
    name: str | None  # None in the general table, and for the default
    action: OnDrain
    pod: str  # what a drain does with the only pod of a Deployment
    pdb_stops: bool  # a drift with no deadline
    do_not_disrupt: str
    consolidated: bool
    forced: bool  # if it is still there at the deadline
    timeout: str | None
    default: bool = False  # it is for the pods that no rule of the policy names

    def cells(self) -> tuple[str, ...]:
        name = "(default)" if self.default else self.name
        return (
            f"{name}: {self.action}" if name else self.action,
            self.pod,
            "stops" if self.pdb_stops else "starts",
            self.do_not_disrupt,
            "starts" if self.consolidated else "stops",
            "deleted" if self.forced else "left",
            self.timeout or "-",
        )


def general_rule_lines() -> list[RuleLine]:
    return [rule_line(PodRule("", action, timeout=TIMEOUTS.get(action, 0))) for action in OnDrain]


def rule_line(rule: PodRule) -> RuleLine:
    fate, stopped = _ask(rule.action, Reason.UNDERUTILIZED)
    _, pdb_stops = _ask(rule.action, Reason.DRIFTED, with_pdb=True)
    protected, _ = _ask(rule.action, Reason.DRIFTED, protected=True)
    return RuleLine(
        name=rule.name or None,
        action=rule.action,
        pod=_FATES[fate],
        pdb_stops=pdb_stops,
        do_not_disrupt=_FATES[protected],
        consolidated=not stopped,
        forced=fate is not Fate.LEFT,
        timeout=format_duration(rule.timeout) if rule.timeout else None,
    )


def _ask(action: OnDrain, reason: Reason, with_pdb: bool = False, protected: bool = False) -> tuple[Fate, bool]:
    """The pod's fate, and whether it stops a drain for this reason from starting."""
    settings = Settings(pod_rules=(PodRule("rule", action),))
    pod = facts.PodFact(
        uid="pod",
        name="web-1-a",
        namespace="default",
        created=0,
        node="a",
        owner=facts.Owner(kind="ReplicaSet", name="web-1", uid="owner"),
        labels={names.TEMPLATE_HASH: "1"},
        annotations={names.DO_NOT_DISRUPT: "true"} if protected else {},
        conditions=(facts.Condition(type="Ready", status="True"),),
    )
    cluster = [facts.NodeFact("node", "a", 0), facts.DeploymentFact("deployment", "web", "default"), pod]
    if with_pdb:
        cluster.append(facts.PdbFact("pdb", "web", "default", (), "1", healthy=1, desired=1, expected=1))
    state = State()
    look_again(state, Mode.MANAGE, 0, cluster, [facts.PolicyFileFact("policy", "all", (), settings=settings)])
    node, ctx = state.nodes["a"], Context(0)
    [verdict] = verdicts(state, node, ctx)
    return verdict.fate, start_blocker(state, node, case_of(reason, settings), ctx) is not None
