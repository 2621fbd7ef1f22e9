"""Force comes last: half the period, a reprieve, and no second blow."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import Reprieved
from drainlog.model.rows import ShortfallRow
from tests import scenario as s
from tests.rules.incidents import SPARE, blockers, change_policy, deletes, expiring, guarded

WEEK = 7 * 24 * 3600


def members(*on, **options):
    return [s.pod(f"db-{n}", name, app="db", owner="StatefulSet", **options) for n, name in enumerate(on)]


def test_a_week_of_grace_does_not_skip_the_pdb(simulate):
    pods = members("a", "a", "spare", grace=WEEK, stop_after="20s", start_after="2m")
    run = simulate(expiring("4h"), pods, s.pdb("db", maxUnavailable=1), duration="1h")
    evictions = [(r.at, r.grace_seconds) for r in run.actions("evict", outcome="ok")]
    assert (evictions, deletes(run)) == ([(s.minutes(10), 14400), (s.seconds(745), 14255)], [])


def test_a_protected_pod_keeps_its_whole_allowance(simulate):
    run = simulate(expiring("1h"), s.pod("p", "a", grace=WEEK, annotations=s.DO_NOT_DISRUPT), duration="2h")
    assert deletes(run) == [(s.minutes(10), 3600)]


@pytest.mark.parametrize(
    ("period", "late", "until"),
    [
        ("30m", [s.stop_controller("10m1s", "2h")], s.minutes(140) + s.seconds(1)),
        ("10m", [s.stop_controller("10m1s", "2h")], s.minutes(135) + s.seconds(1)),
        ("9h", [change_policy("2h", terminationGracePeriod="30m")], s.minutes(130)),
    ],
)
def test_an_overdue_deadline_first_gives_pods_time_to_leave_safely(simulate, period, late, until):
    slow = members("a", "a", "spare", start_after="3h")
    run = simulate(expiring(period), slow, guarded(), s.drain("10m", "a"), late, duration="3h")
    [(at, reprieve)] = run.events(Reprieved)
    assert reprieve.until - run.start == until
    assert [(r.at, r.pod) for r in run.actions("delete")] == [(at, "default/api"), (until, "default/db-1")]


def test_a_pod_is_surged_though_drainlog_was_down_past_the_deadline(simulate):
    web = s.pod("web", "a", owner="Deployment", start_after="30s")
    run = simulate(expiring("30m"), web, s.daemon_set("cni"), s.stop_controller("10m1s", "2h"), duration="3h")
    assert (deletes(run), run.rows(ShortfallRow), list(run.nodes)) == ([], [], ["spare"])


def test_an_enforced_expiry_gets_no_reprieve(simulate):
    slow = members("a", "a", "spare", start_after="3h")
    run = simulate(expiring(enforceExpireAfter=True), slow, s.stop_controller("10m1s", "2h"), duration="3h")
    assert (run.events(Reprieved), deletes(run)) == ([], [(s.minutes(130) + s.seconds(1), 30)])


def test_a_deadline_strikes_no_second_blow(simulate):
    parts = expiring("30m"), members("a", "a", "spare", start_after="2h"), s.daemon_set("cni")
    run = simulate(*parts, duration="3h")
    assert deletes(run) == []
    assert ("second-blow", "db-1") in [(kind, pod) for kind, pod, *_ in blockers(run)]
    assert run.times("evict", pod="db-1")[0] < run.times("evict", workload="cni")[0] < run.times("terminate")[0]


def test_nor_do_two_nodes_whose_deadlines_fall_together(simulate):
    policy = s.policy(expireAfter="10m", terminationGracePeriod="30m", budgets=[], maxDisrupted=2)
    parts = s.node("a"), s.node("b"), SPARE, members("a", "b", start_after="1m"), s.pdb("db", minAvailable=2)
    run = simulate(policy, *parts, duration="1h")
    first, second = run.times("delete")
    assert second - first >= s.seconds(95)
    assert [row.kind for row in run.rows(ShortfallRow)] == ["below-pdb"] * 2


def test_pods_that_fall_due_together_on_one_node_go_together(simulate):
    run = simulate(expiring("30m"), members("a", "a", start_after="Never"), s.pdb("db", minAvailable=2), duration="1h")
    assert deletes(run) == [(s.minutes(39.5), 30)] * 2


@pytest.mark.parametrize(
    "parts",
    [
        [s.node("a"), SPARE, s.drain("10m", "a", "30m")],
        expiring("30m", enforceExpireAfter=True),
        [
            s.policy(interruption={}),
            s.node("a"),
            SPARE,
            s.annotate("10m", "a", {names.INTERRUPT_AT: "2026-01-05T00:40:00Z"}),
        ],
    ],
)
def test_some_drains_always_force(simulate, parts):
    run = simulate(parts, members("a", "a", "spare", start_after="Never"), duration="1h")
    assert deletes(run) == [(s.minutes(39.5), 30)]


def test_overrode_names_the_pdb_for_the_deletes_that_take_the_workload_below_it(simulate):
    pods = members("a", "a", "a", annotations=s.DO_NOT_DISRUPT)
    run = simulate(expiring("30m"), pods, s.pdb("db", maxUnavailable=1), duration="1h")
    assert ["pdb" in request.decision.overrode for request in run.actions("delete")] == [False, True, True]


def test_a_sibling_that_a_surge_gives_back_does_not_pass_for_the_missing_pod(simulate):
    web = [s.pod(f"web-{on}", on, app="web", owner="Deployment", start_after="Never") for on in "ab"]
    requests = [s.annotate("1m", on, {names.MAINTENANCE: period}) for on, period in (("a", "30m"), ("b", "5m"))]
    parts = s.policy(budgets=[], maxDisrupted=2), s.node("a"), s.node("b"), SPARE, web, s.pdb("web", minAvailable=2)
    assert [request.pod for request in simulate(*parts, requests, duration="1h").actions("delete")] == ["default/web-b"]


def test_overrode_counts_the_delete_of_a_detached_pod_too(simulate):
    web = [s.pod(f"web-{on}", on, app="web", owner="Deployment", start_after="4m27s") for on in "ab"]
    parts = s.node("a"), s.node("b"), SPARE, web, s.pdb("web", minAvailable=2)
    run = simulate(*parts, s.drain("1m", "a", "5m"), s.drain("1m", "b", "5m"), duration="6m")
    assert ["pdb" in request.decision.overrode for request in run.actions("delete")] == [False, True]
