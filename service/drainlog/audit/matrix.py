"""What overrides what, in words: in general, or as it works out for one policy."""

from itertools import product

import msgspec

from drainlog.audit.plan import look_again
from drainlog.model import facts, names
from drainlog.model.policy import TIMEOUTS, Mode, OnDrain, PodRule, Reason, Replace, Rollout, Settings
from drainlog.model.units import format_duration
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.filters import start_blocker
from drainlog.rules.pods.verdict import verdicts
from drainlog.rules.table import CASES, Case, Effect, case_of, cases_of, grace_period
from drainlog.state.cluster import State
from drainlog.state.limits import Limit, LimitKind, limits_of
from drainlog.state.pod_rules import DEFAULT
from drainlog.state.policies import Policy
from drainlog.state.queue import Context

HEADINGS = (
    "Reason",
    "Pod do-not-disrupt",
    "Blocking PDB",
    "Node do-not-disrupt",
    "Budget",
    "maxDisrupted",
    "Pods must fit first",
    "Deadline",
)
RULE_HEADINGS = (
    "Pod rule",
    "A sole pod",
    "PDB of 1 of 1",
    "Pod do-not-disrupt",
    "Consolidation",
    "Deadline",
    "Timeout",
)
_FATES = {
    Fate.EVICT: "evicted",
    Fate.ANNOUNCE: "evicted",
    Fate.SURGE: "surged",
    Fate.WAITING: "awaited",
    Fate.LEFT: "left",
    Fate.HELD: "holds",
}


class Line(msgspec.Struct, frozen=True, rename="camel"):
    reason: Reason
    variant: str
    pod_do_not_disrupt: Effect
    pdb: Effect
    node_do_not_disrupt: Effect
    budget: Effect
    max_disrupted: Effect
    pods_must_fit: bool
    deadline: str  # from the start of Draining
    deadline_source: str | None = None
    budgets: tuple[str, ...] = ()  # those of the policy that cover this reason
    off: str | None = None  # why the policy starts no drain for this reason

    def cells(self) -> tuple[str, ...]:
        return (
            f"{self.reason}, {self.variant}" if self.variant else self.reason,
            self.pod_do_not_disrupt,
            self.pdb,
            self.node_do_not_disrupt,
            f"{self.budget}: {'; '.join(self.budgets)}" if self.budgets else self.budget,
            self.max_disrupted,
            "yes" if self.pods_must_fit else "no",
            f"{self.deadline} ({self.deadline_source})" if self.deadline_source else self.deadline,
        )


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


class Matrix(msgspec.Struct, frozen=True, rename="camel"):
    policy: str | None
    mode: Mode | None
    rows: list[Line]
    pod_rules: list[RuleLine]


def general_matrix() -> Matrix:
    rules = [_rule_line(PodRule("", action, timeout=TIMEOUTS.get(action, 0))) for action in OnDrain]
    return Matrix(None, None, [_line(case, _usual_deadline(case)) for case in CASES], rules)


def policy_matrix(policy: Policy) -> Matrix:
    settings, limits, rows = policy.settings, limits_of(policy.settings), []
    for case in sorted(cases_of(settings), key=CASES.index):
        period, field = grace_period(case.reason, settings)
        budgets = tuple(map(_budget, case.limits(limits, (LimitKind.BUDGET,))))
        row = msgspec.structs.replace(
            _line(case, "none" if period is None else format_duration(period)),
            deadline_source=None if period is None else field,
            budget=_budget_effect(case, bool(budgets)),
            budgets=budgets,
            off=case.spec.why_off(policy) if policy.mode.allows(case.spec.mode) else f"the mode is {policy.mode}",
        )
        rows.append(row)
    default = msgspec.structs.replace(_rule_line(DEFAULT), default=True)
    return Matrix(policy.title, policy.mode, rows, [*map(_rule_line, settings.pod_rules), default])


def _line(case: Case, deadline: str) -> Line:
    protections = (case.pod_do_not_disrupt, case.pdb, case.node_do_not_disrupt)
    budget = _budget_effect(case, case.keeps_to(LimitKind.BUDGET))
    max_disrupted = Effect.STOPS if case.keeps_to(LimitKind.MAX_DISRUPTED) else Effect.IGNORED
    return Line(case.reason, case.variant, *protections, budget, max_disrupted, case.must_fit, deadline)


def _budget_effect(case: Case, budgeted: bool) -> Effect:
    return Effect.STOPS if budgeted else Effect.OWN_LIMIT if case.repairs else Effect.IGNORED


def _usual_deadline(case: Case) -> str:
    """Asks the rules what the case gets with a grace period and without one."""
    enforced = case.enforced
    found = []
    for given, replace in product((1, None), Replace):
        settings = Settings(termination_grace_period=given, enforce_expire_after=enforced, rollout=Rollout(replace))
        if case_of(case.reason, settings) is case:
            period, _ = grace_period(case.reason, settings)
            found.append("none" if period is None else "TGP" if period == given else format_duration(period))
    return ", or else ".join(dict.fromkeys(found))


def _budget(budget: Limit) -> str:
    if (window := budget.during) is None:
        return str(budget.nodes)
    return f"{budget.nodes} for {format_duration(window.duration)} from {window.schedule} {window.time_zone}"


def _rule_line(rule: PodRule) -> RuleLine:
    """Finds what the rule's action does about each protection, by asking the rules about a cluster of one pod."""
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
