"""When `drainlog maintain` takes the leader's report for the end of its work."""

import itertools

import pytest

from drainlog.cli import rollout_watch
from drainlog.cli.rollout_watch import RolloutStopped, RolloutWatch
from drainlog.kube.pauses import PauseReport, PolicyReport, Sighting
from tests.rules.test_answers import NODE

FAILED = {"canary_failure": "its canary failed"}
MISSING = {"missing": 1, "not_back": "pods are not back"}


@pytest.fixture
def lease(monkeypatch):
    """Holds the fields of the policy's report. Each read finds a new version."""
    fields, versions = {}, itertools.count()

    async def read_report(api):
        return Sighting(str(next(versions)), PauseReport((), [PolicyReport("web", selector=(), **fields)]), True)

    monkeypatch.setattr(rollout_watch, "read_report", read_report)
    return fields


async def after_a_return(lease, **fields):
    watch = RolloutWatch(None, [NODE])
    await watch.begin()
    lease |= fields
    watch.expect_news(returned=True)
    await watch.read()
    watch.raise_if_stopped(finished=True)  # that report may be from before the return
    assert watch.unfinished
    await watch.read()
    return watch


async def test_a_canary_that_fails_stops_it_at_once(lease):
    watch = await after_a_return(lease, **FAILED, **MISSING)
    with pytest.raises(RolloutStopped, match=r"its canary failed; pods are not back.*drainlog resume web"):
        watch.raise_if_stopped(finished=False)


async def test_going_back_gives_the_pods_their_time_though_the_rollout_is_still_stopped(lease):
    lease |= FAILED | MISSING | {"stopped": True}
    watch = await after_a_return(lease)
    watch.raise_if_stopped(finished=True)
    assert watch.unfinished == ["waiting: pods are not back"]

    lease.clear()
    await watch.read()
    watch.raise_if_stopped(finished=True)
    assert watch.unfinished == []


async def test_a_rollout_that_stays_stopped_with_no_pod_to_wait_for_is_a_failure(lease):
    lease |= FAILED | {"stopped": True}
    watch = await after_a_return(lease)
    with pytest.raises(RolloutStopped, match="its canary failed"):
        watch.raise_if_stopped(finished=True)
