"""Words for why a drain began and ended, and for what it did."""

from collections import Counter
from decimal import Decimal

from drainlog.audit.explain.answer import DrainFacts, actor_name
from drainlog.audit.explain.leaving import moved_without_outage
from drainlog.audit.explain.moment import Moment
from drainlog.model import names
from drainlog.model.decisions import Evidence, Phase
from drainlog.model.policy import Reason
from drainlog.model.rows import DrainRow, PodDisruptionRow
from drainlog.model.units import MONEY, format_price
from drainlog.model.wording import evidence_text
from drainlog.rules.external import attribution
from drainlog.rules.table import SPECS

RETURNED = "returned"  # the cause with which a drained node goes back into service
EMPTIED = "emptied"  # and a drain by cordon

_TOLD = 3  # pods that were not simply evicted
_UNTOLD_FIGURES = ("poolSize", "unavailable", "budget", "limit", "disrupted", "maxDisrupted", "step", "price", "saving")
_OVERRIDDEN = {"pdb": "its PDB", "do-not-disrupt": "its do-not-disrupt annotation", "grace": "its grace period"}
_ENDS = {
    "hold": "the node was put on hold",
    "mode": "its mode was lowered",
    "taint-removed": "someone took the taint off",
    "uncordoned": "someone lifted the cordon",
    "surge-timeout": "a surge timed out, and was undone",
    "cooperate-timeout": "an operator did not move its pod in time",
    "last-ready": "it held a workload's last Ready pod",
    "withdrawn": "the request was withdrawn",
    "policy-gone": "the node no longer had a policy",
    "keep": f"a pod with the label {names.KEEP} ran on the node",
    "no-longer-due": "its reason no longer applied",
    "yielded": "someone else began to remove the node",
    "superseded": "a more urgent reason took over",
    "pending-pod": "the successor of a pod that had left had no node",
    "no-room": "a pod had no room on the other nodes",
    "returning": "a pod's successor came back to the node",
    "needs-replacement": "its policy was changed to OneForOne, and it had no replacement",
    "min-nodes": "its policy was changed to a minimum that it would have broken",
    "soft-spread": "a pod could not move without leaving its workload less evenly spread",
    "soft-anti-affinity": "a pod could not move without joining pods that it should be apart from",
    "headroom": "it would have left less of the pool free than its headroom",
    "replacement-lost": "its replacement went away",
    RETURNED: "the node went back into service",
    EMPTIED: "the node was emptied, and stayed cordoned",
    "taken-over": "drainlog had a reason of its own to drain the node",
    "aborted": "whoever started it gave it up",
}


def removed_its_node(row: DrainRow) -> bool:
    return row.phase == Phase.DONE and row.end_cause not in (RETURNED, EMPTIED)


def end_text(row: DrainRow) -> str:
    cause = row.end_cause or ""
    return _ENDS.get(cause, cause.replace("-", " "))


def cause_text(drain: DrainFacts) -> str:
    lifetime = drain.evidence.get("expireAfter")
    reason = f"Expired at {lifetime}" if drain.reason == Reason.EXPIRED and lifetime else drain.reason
    return f"{reason}, started by {actor_name(drain.actor)}{'; inferred' if drain.inferred else ''}"


def overrode_text(row: PodDisruptionRow) -> str:
    return " and ".join(_OVERRIDDEN.get(name, name) for name in row.overrode.split(",")) if row.overrode else ""


def why_text(drain: DrainFacts) -> str:
    figures = {name: value for name, value in drain.evidence.items() if name not in _UNTOLD_FIGURES}
    own = SPECS[drain.reason].clauses if drain.reason in SPECS else ()
    told = evidence_text((*own, *attribution.CLAUSES), figures, past=True)
    return "; ".join(filter(None, [_saving_text(drain), told]))


def _saving_text(drain: DrainFacts) -> str:
    """The evidence has the figures of the whole step, which may trade several nodes for several machines."""
    own, share = drain.hourly_price, drain.hourly_saving
    if "price" not in drain.evidence:
        return f"it cost {own} an hour, and removing it was to save {share}" if share else ""
    price, saving = (Decimal(str(drain.evidence[name])) for name in ("price", "saving"))
    bought = f"with new capacity at {format_price(int((price - saving) * MONEY))}" if saving < price else ""
    if own is None or own >= price:
        how = f"replacing it {bought}" if bought else "removing it"
        return f"it cost {price} an hour, and {how} was to save {saving}"
    how = f"replacing them {bought}" if bought else "removing them"
    return (
        f"it cost {own} an hour, as one of several nodes that cost {price} together; "
        f"{how} was to save {saving}, and its share of that is {share or 0}"
    )


def tally(pods: list[PodDisruptionRow]) -> str:
    return ", ".join(f"{number:,} {method}" for method, number in Counter(pod.method for pod in pods).most_common())


async def pods_text(moment: Moment, pods: list[PodDisruptionRow]) -> str:
    overridden = [
        f"{pod.namespace}/{pod.pod} was {pod.method} despite {overrode_text(pod)}, with {pod.grace_seconds}s of grace"
        for pod in pods
        if pod.overrode
    ]
    died = [
        f"{pod.namespace}/{pod.pod} died with the node" + (f", under the rule {pod.rule}" if pod.rule else "")
        for pod in pods
        if pod.method == "abandoned" and not pod.workload.startswith(("daemonset/", "node/"))
    ]
    lost = [f"{pod.namespace}/{pod.pod} lost its Job's work" for pod in pods if pod.workload.startswith("job/")]
    moved = [
        f"{pod.namespace}/{pod.pod} was moved with no outage" for pod in pods if await moved_without_outage(moment, pod)
    ]
    return "; ".join(filter(None, [tally(pods), *[*overridden, *died, *lost, *moved][:_TOLD]]))


def budget_text(figures: Evidence) -> str:
    if "poolSize" not in figures:
        return ""
    text = f"when it started, {figures['unavailable']} of the pool's {figures['poolSize']} were out, and "
    text += f"budget {figures['budget']} allowed {figures['limit']}" if "budget" in figures else "no budget applied"
    if "maxDisrupted" in figures:
        text += f"; {figures['disrupted']} were draining, and maxDisrupted allowed {figures['maxDisrupted']}"
    return text
