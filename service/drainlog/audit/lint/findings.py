"""What lint can find, and how the same finding on many pods or nodes becomes one."""

from enum import StrEnum
from heapq import nsmallest

from drainlog.audit.reports import Shown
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
    CANNOT_LAUNCH = "cannot-launch"
    PRICES_MISSING = "prices-missing"
    OFFERING_UNUSED = "offering-unused"
    MINIMUM_TOO_HIGH = "minimum-too-high"
    WINDOW_TOO_SHORT = "window-too-short"
    DOMAIN_LABEL_MISSING = "domain-label-missing"
    PAUSE_WITHOUT_POLICY = "pause-without-policy"
    PDB_HOLDS_UNREADY = "pdb-holds-unready"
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


class Findings:
    def __init__(self) -> None:
        self._found: dict[tuple[Code, str, str], tuple[str, Evidence, set[str]]] = {}

    def add(self, code: Code, subject: str, problem: str, fix: str, figures: Evidence, *about: str) -> None:
        """Adds a finding, merged with any that has the same code, subject and problem."""
        self._found.setdefault((code, subject, problem), (fix, figures, set()))[2].update(about)

    def on_pod(self, code: Code, pod: PodFact, problem: str, fix: str, figures: Evidence) -> None:
        """Adds a finding on the pod's workload, so that all of its replicas make one."""
        self.add(code, pod.workload, problem, fix, figures, pod.subject())

    def on_node(self, code: Code, node: Node, problem: str, fix: str, figures: Evidence) -> None:
        self.add(code, f"node/{node.name}", problem, fix, figures, node.name)

    def ranked(self) -> list[Finding]:
        found = [
            Finding(code, severity_of(code), subject, problem, fix, figures, len(about), nsmallest(MAX_EXAMPLES, about))
            for (code, subject, problem), (fix, figures, about) in self._found.items()
        ]
        return sorted(found, key=lambda f: (_RANK[f.code], -f.count, f.subject, f.problem))
