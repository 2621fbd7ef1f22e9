"""Sums up a run, in the shape of `--output json`."""

import msgspec

from drainlog.model.inputs import Result
from drainlog.model.units import HOUR, MONEY, SECOND
from drainlog.sim.simulation import Simulation


class ActionLine(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    at: float  # seconds from the start
    action: str
    node: str
    pod: str = ""
    reason: str
    outcome: Result
    grace_seconds: int | None = None
    instance_type: str = ""
    message: str = ""


class Summary(msgspec.Struct, rename="camel"):
    nodes_terminated: int
    nodes_launched: int
    evictions: int
    forced_deletions: int
    cost: float | None  # None if no node has a price
    pending_pod_seconds: float
    nodes_autoscaled: int  # of those launched
    zero_ready_seconds: float  # summed over workloads
    jobs_lost: int
    unpriced_node_hours: float  # left out of `cost`


class Outage(msgspec.Struct, rename="camel"):
    workload: str
    zero_ready_seconds: float


class LostJob(msgspec.Struct):
    at: float
    job: str


class Report(msgspec.Struct, rename="camel"):
    actions: list[ActionLine]
    summary: Summary
    outages: list[Outage]  # the longest first
    lost_jobs: list[LostJob]


def report(simulation: Simulation) -> Report:
    world, requests = simulation.world, simulation.api.requests

    def targets(action: str) -> int:
        return len({r.decision.target() for r in requests if r.action == action and r.outcome is Result.OK})

    actions = [
        ActionLine(
            at=request.at / SECOND,
            action=request.action,
            node=request.node,
            pod=request.pod,
            reason=request.reason,
            outcome=request.outcome,
            grace_seconds=request.grace_seconds,
            instance_type=request.instance_type,
            message=request.answer.message,
        )
        for request in requests
    ]
    down = sorted(world.outages.by_workload.items(), key=lambda entry: (-entry[1], entry[0]))
    lost = [LostJob((at - world.start) / SECOND, job) for job, at in world.owners.lost_jobs.items()]
    summary = Summary(
        nodes_terminated=targets("terminate"),
        nodes_launched=len(world.machines.launched),
        evictions=targets("evict"),
        forced_deletions=targets("delete"),
        cost=world.meter.cost / MONEY if world.meter.cost_known else None,
        pending_pod_seconds=world.meter.pending_time / SECOND,
        nodes_autoscaled=world.autoscaler.launches if world.autoscaler else 0,
        zero_ready_seconds=sum(time for _, time in down) / SECOND,
        jobs_lost=len(lost),
        unpriced_node_hours=world.meter.unpriced_time / HOUR,
    )
    return Report(actions, summary, [Outage(workload, time / SECOND) for workload, time in down], lost)
