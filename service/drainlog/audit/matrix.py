"""What overrides what, in words: in general, or as it works out for one policy."""

from itertools import product

import msgspec

from drainlog.audit.rule_matrix import RuleLine, general_rule_lines, rule_line
from drainlog.model.policy import Mode, Reason, Replace, Rollout, Settings
from drainlog.model.units import format_duration
from drainlog.rules.table import CASES, Case, Effect, case_of, cases_of, grace_period
from drainlog.state.limits import Limit, LimitKind, limits_of
from drainlog.state.pod_rules import DEFAULT
from drainlog.state.policies import Policy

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


class Matrix(msgspec.Struct, frozen=True, rename="camel"):
    policy: str | None
    mode: Mode | None
    rows: list[Line]
    pod_rules: list[RuleLine]


def general_matrix() -> Matrix:
    return Matrix(None, None, [_line(case, _usual_deadline(case)) for case in CASES], general_rule_lines())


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
    default = msgspec.structs.replace(rule_line(DEFAULT), default=True)
    return Matrix(policy.title, policy.mode, rows, [*map(rule_line, settings.pod_rules), default])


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
