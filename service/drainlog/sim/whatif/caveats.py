"""What a comparison cannot know, as far as its own log shows."""

from collections.abc import Collection, Iterator, Sequence

from drainlog.model.facts import NodePoolFact, PolicyFileFact
from drainlog.model.policy import Mode, OnDrain, ProviderType
from drainlog.model.scheduling import selects
from drainlog.model.units import format_duration, format_instant
from drainlog.model.wording import count, roughly, some
from drainlog.sim.whatif.recorded import Recorded
from drainlog.sim.whatif.roles import Roles
from drainlog.sim.whatif.script import EditNode, Script
from drainlog.sim.whatif.tally import Figures

_UNBOUNDED = "The nodes of {} of one type and zone are taken for a group, with no minimum or maximum."


def caveats(
    recorded: Recorded, script: Script, given: Sequence[PolicyFileFact], columns: Sequence[Figures], unrepeated: int
) -> Iterator[str]:
    yield from _of_the_record(recorded, script)
    yield from _of_karpenter(recorded, script, given)
    yield from _of_machines(recorded, script, columns)
    if unrepeated:
        yield (
            f"{count(unrepeated, 'outside change')} to nodes, such as a failure or an annotation, could not be "
            "repeated under the new policy, where those nodes were gone or never launched."
        )
    yield from _of_pods(recorded, given)
    yield (
        "Demand is as recorded: pod autoscalers and people would have reacted to other drains in other ways. "
        "Pods go to the least-allocated node, with no preferences or preemption."
    )


def of_the_policy(script: Script, given: Sequence[PolicyFileFact]) -> Iterator[str]:
    nodes = [change.new for _, change in script.changes if isinstance(change, EditNode) and change.new]
    for policy in given:
        if not any(selects(policy.selector, node.labels) for node in nodes):
            yield f"The new policy {policy.name} selects none of the recorded nodes."
        if policy.settings.grouped:
            yield _UNBOUNDED.format(f"the new policy {policy.name}")
        if rules := [rule.name for rule in policy.settings.pod_rules if rule.action is OnDrain.COOPERATE]:
            yield f"No operator is simulated, so nothing moves a pod that its PDB holds under the rule {_some(rules)}."
        if hooks := [hook.name for hook in policy.settings.hooks]:
            yield f"Nothing answers the hook {_some(hooks)}, so each drain waits for its timeout or the deadline."


def _of_the_record(recorded: Recorded, script: Script) -> Iterator[str]:
    spans: list[tuple[int, int]] = []
    for since, until in sorted((max(g.since, script.start), g.until or script.end) for g in recorded.gaps.values()):
        if spans and since <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(until, spans[-1][1])
        elif since < until:
            spans.append((since, until))
    if spans:
        since, until = max(spans, key=lambda span: span[1] - span[0])
        yield (
            f"drainlog was down or blind {count(len(spans), 'time')}, at the longest for up to "
            f"{roughly(until - since)} from {format_instant(since)}. What changed then counts from when it was seen, "
            "and the simulated drainlog is never down."
        )
    if recorded.under_way:
        yield f"{count(recorded.under_way, 'drain')} had begun before the start. The simulations decide those afresh."


def _of_karpenter(recorded: Recorded, script: Script, given: Sequence[PolicyFileFact]) -> Iterator[str]:
    before, after = (
        {name for change in recorded.policies for name in Roles(change, policies, script.shapes).left_to_karpenter()}
        for policies in ((), given)
    )
    if before:
        yield (
            f"A model of Karpenter's method consolidates NodePool {_some(before)}. It knows only the machine types in "
            "the log and in offerings, goes by size where prices are missing, and swaps no spot machine for another."
        )
    if taken := before - after:
        yield f"Under the new policy, NodePool {_some(taken)} is taken to be handed over to drainlog."


def _of_machines(recorded: Recorded, script: Script, columns: Sequence[Figures]) -> Iterator[str]:
    facts = [fact for change in recorded.policies for fact in change.facts]
    if unpriced := max(column.unpriced_node_hours for column in columns):
        yield (
            f"Up to {unpriced:,} node-hours have no price. Cost leaves them out, and consolidation cannot replace "
            "such nodes with cheaper ones. Give the policy offerings, or the nodes drainlog.dev/hourly-price."
        )
    if pools := {fact.name for fact in facts if isinstance(fact, NodePoolFact)}:
        yield (
            f"drainlog's rules stand in for Karpenter's drift in NodePool {_some(pools)}. Pending pods get "
            "the machine types that were recorded, without the pool's limits."
        )
    if grouped := {fact.name for fact in facts if fact.settings.grouped}:
        yield _UNBOUNDED.format(f"policy {_some(grouped)}")
    if claims := recorded.fleet.unlike_their_pool:
        yield (
            f"The simulations give {count(len(claims), 'NodeClaim')} ({_some(claims)}) the pool's expireAfter and "
            "terminationGracePeriod, where Karpenter went by the claim's own."
        )
    launch = format_duration(script.launch_time)
    if recorded.fleet.launch_time() is None:
        yield f"No launch was timed, so a machine is assumed to take {launch}, and always to be in stock."
    else:
        yield f"Every launch takes the recorded median of {launch}, and no machine is ever out of stock."
    if not script.autoscale:
        yield "No autoscaler was seen at work, so pods that fit nowhere stay pending. If you have one, add --autoscale."
    manages = (
        any(change.max_mode is Mode.MANAGE for change in recorded.policies)
        and not recorded.state.stored.leader.simulated
    )
    idle = {
        fact.name
        for fact in facts
        if fact.template is None and not fact.node_pool
        if fact.settings.provider is None or fact.settings.provider.type is ProviderType.NONE
    }
    if manages and idle and not pools:
        yield f"The simulator terminates a drained node at once, though policy {_some(idle)} has no provider to do so."


def _of_pods(recorded: Recorded, given: Sequence[PolicyFileFact]) -> Iterator[str]:
    demand = recorded.demand
    if unseen := [workload for workload in demand.owners if not demand.timings.seen_stopping(workload)]:
        yield (
            f"No pod of {count(len(unseen), 'workload')} ({_some(unseen)}) was seen to stop, "
            "so theirs take their whole grace period."
        )
    if cut := demand.tasks.unknown_length:
        yield f"For {count(cut, 'disrupted pod')} of a Job or with no owner, the log does not show the full run time."
    schedulers = recorded.state.policies.schedulers.union(*(policy.settings.schedulers for policy in given))
    if unchecked := [workload for workload, needs in demand.unmodelled.items() if needs.unchecked(schedulers)]:
        yield f"The simulator passes over some scheduling constraints of {_some(unchecked)}."
    if demand.foreign:
        yield f"The owners of {_some(demand.foreign)} are taken to behave like ReplicaSets."


def _some(subjects: Collection[str]) -> str:
    return some(sorted(subjects))
