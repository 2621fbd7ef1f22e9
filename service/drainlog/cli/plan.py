"""`drainlog plan`."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from drainlog.cli.options import Dump, Format, KeepNamespaces, Log, ModeOption, NodeName, Output, PolicyFiles
from drainlog.cli.output import emit, print_table, say
from drainlog.cli.present import present_state
from drainlog.model.policy import Mode
from drainlog.model.units import Instant, to_instant
from drainlog.model.wording import count, roughly, time_left

if TYPE_CHECKING:
    from drainlog.audit.plan import ClusterPlan, NodePlan, PodPlan

_LISTED = 30  # nodes that stay; JSON has them all
_HEADLINES = {
    "drain": "would be drained now",
    "draining": "is draining already",
    "guard": "would be guarded",
    "later": "would be drained later",
    "waits": "is due, and would wait",
    "stays": "would stay",
}


def plan(
    log: Log,
    dump: Dump = None,
    policy: PolicyFiles = None,
    mode: ModeOption = Mode.MANAGE,
    node: NodeName = None,
    keep_namespace: KeepNamespaces = None,
    steering: Annotated[bool, Option("--steering", help="Plan as if successors were steered.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """What a mode would do now: which nodes go and why, where each pod would land, and the saving. Changes nothing.

    Example: `drainlog plan -f dump.json --policy policy.yaml`
    """
    from drainlog.audit.plan import plan_cluster

    state, now, _ = present_state(dump, policy, mode, log, keep_namespace, steering=steering)
    report = plan_cluster(state, now, node)
    emit(output, report, partial(_print, now=now, everything=node is not None))


def _print(report: "ClusterPlan", now: Instant, everything: bool) -> None:
    order = list(_HEADLINES)
    nodes = sorted(report.nodes, key=lambda plan: order.index(plan.verdict))
    staying = [] if everything else [plan for plan in nodes if plan.verdict == "stays"]
    for plan in nodes[: len(nodes) - len(staying)]:
        _print_node(plan, now)
    if staying:
        print_table(("STAYS", "WHY"), [(plan.node, _why_it_stays(plan)) for plan in staying[:_LISTED]])
        if len(staying) > _LISTED:
            say(f"... and {len(staying) - _LISTED:,} more.")
        say()
    for schedule in report.schedules:
        say(f"Policy {schedule.policy}: {schedule.text}.")
    for gap in report.price_gaps:
        say(f"Policy {gap.policy}: {gap.problem} {gap.fix}", "yellow")
    if not everything:
        verdicts = Counter(plan.verdict for plan in nodes)
        going, guarded = verdicts["drain"] + verdicts["later"], verdicts["guard"]
        summary = f"Mode {report.mode} would drain {going:,} of {count(len(nodes), 'node')}"
        summary += f" and guard {count(guarded, 'drain')}" if guarded else ""
        summary += _saving(report)
        summary += f"; {verdicts['waits']:,} more would be due, and wait" if verdicts["waits"] else ""
        say(f"{summary}.", "bold")


def _saving(report: "ClusterPlan") -> str:
    unpriced = f"{count(report.unpriced_nodes, 'node')} with no price" if report.unpriced_nodes else ""
    if not report.hourly_saving:
        return unpriced and f", saving an unknown amount on {unpriced}"
    return f", saving {report.hourly_saving} an hour" + (unpriced and f" and an unknown amount on {unpriced}")


def _why_it_stays(plan: "NodePlan") -> str:
    return f"{plan.why}. To move it, {plan.remedy}" if plan.remedy else plan.why


def _print_node(plan: "NodePlan", now: Instant) -> None:
    say(f"{plan.node} {_HEADLINES[plan.verdict]}" + (f": {plan.reason}" if plan.reason else ""), "bold")
    facts = {
        "Why": plan.why,
        "Remedy": plan.remedy,
        "Deadline": plan.deadline and time_left(plan.deadline, "", now),
        "Launch": ", ".join(plan.replacements),
        "Saving": plan.hourly_saving and f"{plan.hourly_saving} an hour",
    }
    for label, text in facts.items():
        if text:
            say(f"  {label:<9} {text}")
    for pod in plan.pods:
        say(f"  {'Pod':<9} {pod_text(pod, now)}")
    say()


def pod_text(pod: "PodPlan", now: Instant) -> str:
    deletion = ""
    if pod.delete_at:
        left = to_instant(pod.delete_at) - now
        deletion = f"deleted in {roughly(left)} if still there" if left > 0 else "deleted at once"
    notes = "; ".join(filter(None, (pod.note, deletion)))
    rule = f" [{pod.rule}: {pod.action}]" if pod.rule else ""
    return pod.pod + (f" -> {pod.to}" if pod.to else "") + rule + (f": {notes}" if notes else "")
