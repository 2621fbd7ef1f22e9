"""What the leader says of pauses and rollouts on its Lease, for `pause`, `resume`, `drain` and `maintain` to read."""

from collections import Counter, defaultdict

from drainlog.kube.pauses import PauseReport, PolicyReport
from drainlog.model.actions import Terminate
from drainlog.model.blockers import blocker_text
from drainlog.model.claims import karpenters_deadline
from drainlog.model.decisions import Stage
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import format_instant
from drainlog.model.wording import some
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.records import Missing, Node

NAMED_NODES = 200  # in all, since an object's annotations are limited to 256 KiB


def pause_report(state: State) -> PauseReport:
    beyond: defaultdict[str, list[str]] = defaultdict(list)
    found = [(node, text) for node in state.index.draining.values() if (text := _beyond_a_pause(state, node))]
    for node, text in found[:NAMED_NODES]:
        beyond[node.policy.uid].append(f"{node.name}: {text}")
    for uid, more in Counter(node.policy.uid for node, _ in found[NAMED_NODES:]).items():
        beyond[uid].append(f"{more} more, which `drainlog status` lists")
    policies = [_policy_report(state, policy, beyond[uid]) for uid, policy in state.policies.by_uid.items()]
    pools = state.stored.pools
    return PauseReport(pools.paused, policies, pools.resumed, state.stored.leader.stuck_after)


def _policy_report(state: State, policy: Policy, beyond: list[str]) -> PolicyReport:
    report = PolicyReport(policy.name, policy.settings.paused, policy.kind == "NodePool", policy.selector, beyond)
    report.interrupts = policy.mode is Mode.MANAGE and policy.settings.interruption is not None
    missing = [entry for entries in state.missing_in(policy).values() for entry in entries.values()]
    report.missing = len(missing)
    if awaited := [entry for entry in missing if _for_maintenance(state, entry)]:
        pods, nodes = sorted({entry.pod for entry in awaited}), sorted({entry.node for entry in awaited})
        report.not_back = f"pods are not back since the maintenance of {some(nodes)}: {some(pods)}"
    if rollout := state.open_rollout(policy.uid):
        only_exempt = rollout.progress.exempt and not (rollout.progress.waiting or rollout.progress.draining or missing)
        report.stopped = rollout.progress.stage is Stage.STOPPED and not only_exempt
        report.waits = blocker_text(rollout.progress.blocker) if rollout.progress.blocker else ""
        report.canary_failure = blocker_text(rollout.canary.failure) if rollout.canary.failure else ""
    return report


def _for_maintenance(state: State, entry: Missing) -> bool:
    node = state.nodes.get(entry.node)
    return node is not None and any(d and d.reason == Reason.MAINTENANCE for d in (node.drain, node.last_drain))


def _beyond_a_pause(state: State, node: Node) -> str | None:
    if not node.policy.settings.paused or node.drain is None:
        return None
    if node.claim and node.claim.deleted is not None:
        if (deadline := karpenters_deadline(node.claim)) is None:
            return "Karpenter is deleting it, and keeps any deadline that its NodeClaim has had"
        return f"Karpenter is deleting it, and forces the pods that remain by {format_instant(deadline)}"
    termination = state.attempt(node.uid, Terminate.TYPE)
    if node.drain.machines.accepted_at is not None or (termination and termination.succeeded):
        return "its provider has accepted its termination"
    if termination and termination.may_have_landed:
        return "its provider has been asked to terminate it, and may have accepted"
    if not node.drain.own:
        return "its drain is someone else's"
    return f"it has the notice {node.notice.sign}" if node.hurried and node.notice else None
