"""What lint can find, which findings count, and how the same one on many pods or nodes becomes one."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from heapq import nsmallest

from drainlog.audit.reports import Shown
from drainlog.manifests.chart import LINT_IGNORE, Chart
from drainlog.model.decisions import Evidence
from drainlog.model.facts import PodFact
from drainlog.state.records import Node

MAX_EXAMPLES = 5


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Code(StrEnum):
    """The kinds of finding, in the order in which they are listed. Scripts rely on the values."""

    POLICY_BROKEN = "policy-broken"
    POLICY_CONFLICT = "policy-conflict"
    PDB_NEVER_ALLOWS = "pdb-never-allows"
    PDB_OVERLAP = "pdb-overlap"
    STALE_DEADLINE = "stale-deadline"
    ANNOTATION_INVALID = "annotation-invalid"
    ANNOTATION_OBSOLETE = "annotation-obsolete"
    DRAIN_REQUEST_IGNORED = "drain-request-ignored"

    SURGE_FORBIDDEN = "surge-forbidden"
    EXPIRY_WITHOUT_DEADLINE = "expiry-without-deadline"
    ADOPTION_WITHOUT_DEADLINE = "adoption-without-deadline"
    MODE_TOO_LOW = "mode-too-low"
    CLAIM_WITHOUT_TGP = "claim-without-tgp"
    EXPIRY_WAVE = "expiry-wave"
    BUDGET_GAP = "budget-gap"
    BUDGET_USED_BY_UNREADY = "budget-used-by-unready"
    NO_PROVIDER = "no-provider"
    CANNOT_LAUNCH = "cannot-launch"
    PRICES_MISSING = "prices-missing"
    OFFERING_UNUSED = "offering-unused"
    MINIMUM_TOO_HIGH = "minimum-too-high"
    WINDOW_TOO_SHORT = "window-too-short"
    DOMAIN_LABEL_MISSING = "domain-label-missing"
    PAUSE_WITHOUT_POLICY = "pause-without-policy"
    PDB_HOLDS_UNREADY = "pdb-holds-unready"
    PDB_SELECTS_NOTHING = "pdb-selects-nothing"
    QUORUM_WITHOUT_PDB = "quorum-without-pdb"
    JOB_WITHOUT_RETRY = "job-without-retry"
    PERMANENT_DO_NOT_DISRUPT = "permanent-do-not-disrupt"
    POD_RULE_SHADOWED = "pod-rule-shadowed"
    NEVER_COMPLETES = "never-completes"
    COOPERATE_WITHOUT_CORDON = "cooperate-without-cordon"
    ZERO_READY = "zero-ready"
    NO_OWNER = "no-owner"
    LOCAL_VOLUME_KEPT = "local-volume-kept"
    LOCAL_VOLUME_EXPIRES = "local-volume-expires"
    PINNED_POD_EXPIRES = "pinned-pod-expires"
    GRACE_EXCEEDS_TGP = "grace-exceeds-tgp"
    TIERS_EXCEED_TGP = "tiers-exceed-tgp"
    DIES_WITH_NODE = "dies-with-node"
    UNKNOWN_SCHEDULER = "unknown-scheduler"
    ANNOTATION_IGNORED = "annotation-ignored"
    ANNOTATION_OVERRIDDEN = "annotation-overridden"
    KEEP_ELSEWHERE = "keep-elsewhere"
    BARE_CORDON = "bare-cordon"
    POLICY_SELECTS_NOTHING = "policy-selects-nothing"


_RANK = {code: rank for rank, code in enumerate(Code)}


def severity_of(code: Code) -> Severity:
    return Severity.ERROR if _RANK[code] <= _RANK[Code.DRAIN_REQUEST_IGNORED] else Severity.WARNING


class Finding(Shown):
    code: Code
    severity: Severity
    subject: str  # kind/name or kind/namespace/name
    problem: str
    fix: str
    figures: Evidence
    count: int  # of the pods, nodes or NodeClaims that it is about
    examples: list[str]
    decides: bool  # the exit status. Beside a dump, only what is found about the manifests does


@dataclass
class _Merged:
    fix: str
    figures: Evidence
    about: set[str] = field(default_factory=set)
    decides: bool = False


class Findings:
    def __init__(self, chart: Chart, stand_ins: bool) -> None:
        self.chart = chart
        self.stand_ins = stand_ins  # the nodes and pods are made up, so no finding may name them
        # A policy bears on the whole cluster, so whoever checks one alone is asking about all of that.
        self._all_decide = not chart.has_dump or chart.only_policies
        self._found: dict[tuple[Code, str, str], _Merged] = {}
        self._ignored: set[tuple[Code, str, str]] = set()

    def add(self, code: Code, subject: str, problem: str, fix: str, figures: Evidence, *about: str) -> None:
        """Adds a finding, merged with any that has the same code, subject and problem. `about` are names of nodes."""
        for name in about or ("",):
            self.involving(code, subject, problem, fix, figures, "" if self.stand_ins else name, [f"node/{name}"])

    def on_node(self, code: Code, node: Node, problem: str, fix: str, figures: Evidence) -> None:
        self.add(code, f"node/{node.name}", problem, fix, figures, node.name)

    def on_pod(
        self, code: Code, pod: PodFact, problem: str, fix: str, figures: Evidence, *others: str, subject: str = ""
    ) -> None:
        """Adds a finding, by default on the pod's workload, so that all of its replicas make one."""
        workload, name = pod.argo_rollout or pod.workload, pod.subject()
        subject = subject or (workload if self.stand_ins else pod.workload)
        objects = (workload, f"pod/{name}", *others)
        self.involving(code, subject, problem, fix, figures, workload if self.stand_ins else name, objects)

    def involving(
        self, code: Code, subject: str, problem: str, fix: str, figures: Evidence, name: str, others: Iterable[str]
    ) -> None:
        """Adds a finding about one name. Its subject or any of the `others` can pass it over, or make it decide."""
        objects, key = (subject, *others), (code, subject, problem)
        if any(code in self.chart.ignores.get(each, ()) for each in objects):
            self._ignored.add(key)
            return
        merged = self._found.setdefault(key, _Merged(fix, figures))
        merged.about.update([name] if name else ())
        merged.decides |= self._all_decide or not self.chart.manifests.isdisjoint(objects)

    def check_ignores(self) -> None:
        for subject, codes in self.chart.ignores.items():
            for code in set(codes).difference(Code):
                problem = f'{LINT_IGNORE} names "{code}", which is no code of lint.'
                fix = nearest(code, list(Code), "Take it out.")
                self.add(Code.ANNOTATION_INVALID, subject, problem, fix, {"annotation": LINT_IGNORE, "value": code})

    @property
    def ignored(self) -> int:
        return len(self._ignored - self._found.keys())

    def ranked(self) -> list[Finding]:
        found = []
        for (code, subject, problem), each in self._found.items():
            about = len(each.about), nsmallest(MAX_EXAMPLES, each.about)
            found.append(
                Finding(code, severity_of(code), subject, problem, each.fix, each.figures, *about, each.decides)
            )
        return sorted(found, key=lambda f: (not f.decides, _RANK[f.code], -f.count, f.subject, f.problem))


def nearest(value: str, known: Collection[str], otherwise: str) -> str:
    """The remedy for a misspelt value."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(value.lower(), spellings, n=1)
    return f'Write "{spellings[close[0]]}".' if close else otherwise
