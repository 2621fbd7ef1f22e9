"""The shape of an explanation: a sentence, labelled details, and the same facts for scripts."""

from datetime import datetime
from decimal import Decimal

from drainlog.audit.reports import HoldOrPause, Obstacle, Shown, ShownDrain
from drainlog.model import names
from drainlog.model.decisions import Evidence


class Detail(Shown):
    label: str
    text: str


class DrainFacts(ShownDrain):
    inferred: bool
    ended_at: datetime | None
    evidence: Evidence
    hourly_price: Decimal | None  # of this node
    hourly_saving: Decimal | None  # its share, if several nodes go together


class PodFacts(Shown):
    pod: str
    workload: str
    node: str
    at: datetime
    method: str
    actor: str
    overrode: list[str]
    grace_seconds: int | None
    disruption_id: int | None
    replacement_node: str | None
    replacement_ready_at: datetime | None
    rule: str | None
    surged: bool


class Gap(Shown):
    since: datetime
    until: datetime | None
    blind: bool
    cause: str


class Explanation(Shown):
    subject: str
    at: datetime
    summary: str = ""
    details: list[Detail] = []
    drain: DrainFacts | None = None
    blockers: list[Obstacle] = []  # the one that matters most comes first
    pods: list[PodFacts] = []
    policy: str | None = None
    settings: Evidence = {}
    gaps: list[Gap] = []
    hold: HoldOrPause | None = None
    pauses: list[HoldOrPause] = []

    def add(self, label: str, text: str) -> None:
        if text:
            self.details.append(Detail(label, text if text.endswith((".", "?")) else f"{text}."))


def actor_name(actor: str) -> str:
    known = {names.KARPENTER: "Karpenter", names.CLUSTER_AUTOSCALER: "Cluster Autoscaler"}
    return "someone else" if actor == names.UNKNOWN_ACTOR else known.get(actor, actor)
