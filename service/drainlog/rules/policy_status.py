"""Keeps the status of a DisruptionPolicy true: whether it can be used, its pause and its rollout."""

from collections.abc import Iterator

from drainlog.model.actions import ReportPolicy, RolloutStatus
from drainlog.model.facts import PolicyFact
from drainlog.model.policy import Mode
from drainlog.rules.retry import may_send
from drainlog.rules.start.rollouts import waiting
from drainlog.rules.subjects import on_policy
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context


def report_status(state: State, pool: Pool, ctx: Context) -> Iterator[ReportPolicy]:
    fact = state.of(PolicyFact).get(pool.policy.uid)
    if fact is None or state.stored.leader.max_mode is Mode.OBSERVE:
        return
    policy, latest = pool.policy, state.stored.pools.rollouts.get(pool.policy.uid)
    rollout = None
    if latest:
        rollout = RolloutStatus(latest.id, latest.progress, latest.done, latest.started_at, latest.expected_end)
    unmanaged = policy.mode is not Mode.MANAGE and not state.open_rollout(policy.uid) and any(waiting(state, pool))
    outdated = (fact.reported_generation, fact.reported_error) != (fact.generation, policy.problem)
    # The log does not hold the rest of the status, so that is written whenever it differs from the last report.
    if outdated or rollout or unmanaged or policy.settings.paused or state.attempt(fact.uid, ReportPolicy.TYPE):
        report = ReportPolicy(
            **on_policy(policy),
            generation=fact.generation,
            error=policy.problem,
            paused=policy.settings.paused,
            rollout=rollout,
            unmanaged=unmanaged,
            rule="status",
        )
        if may_send(state, report, ctx):
            yield report
