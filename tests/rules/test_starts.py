"""Which drains start, and when: budgets, brakes, protections and policies."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import Deferred, Mark
from drainlog.model.marks import ANNOTATIONS
from drainlog.model.rows import DeferralRow, NodeActivityRow
from drainlog.rules import pool as start_rules
from drainlog.rules.start import waiting
from tests.rules.incidents import (
    REPAIR,
    SPARE,
    UNLIMITED,
    change_policy,
    deferrals,
    drifting,
    expiring,
    guarded,
    kept,
    node_pool,
    pooled,
    readiness,
    starts,
)
from tests.scenario import (
    DO_NOT_DISRUPT,
    annotate,
    apply,
    daemon_set,
    delete,
    drain,
    hours,
    minutes,
    node,
    node_claim,
    pdb,
    pod,
    policy,
    seconds,
    stop_controller,
)


def old_nodes(count):
    """The higher its number, the older."""
    return [node(f"n{n}", age=f"{1000 + n}m") for n in range(count)]


def first_wave(run):
    return [name for at, name in starts(run) if at == starts(run)[0][0]]


def test_wave_of_expiries_goes_two_at_a_time_oldest_first(simulate):  # karpenter#1750
    run = simulate(policy(expireAfter="1h"), old_nodes(20))
    assert [name for _, name in starts(run)] == [f"n{n}" for n in reversed(range(20))]
    assert first_wave(run) == ["n19", "n18"]
    assert [at for at, _ in starts(run)[:5]] == [0, 0, seconds(5), seconds(5), seconds(10)]


@pytest.mark.parametrize(
    ("spec", "wave"),
    [
        ({}, 2),
        ({"budgets": [{"nodes": "0%"}]}, 0),
        ({"budgets": [{"nodes": "3"}, {"nodes": "1", "reasons": ["Expired"]}]}, 1),
        ({"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}, 3),
        ({"budgets": [{"nodes": "0", "reasons": []}]}, 3),
        ({"budgets": [], "maxDisrupted": 5}, 5),
        ({"budgets": [{"nodes": "0"}], "enforceExpireAfter": True}, 3),
    ],
)
def test_tightest_of_the_budgets_and_max_disrupted_counts_rounded_up(simulate, spec, wave):  # draino#89
    run = simulate(policy(expireAfter="1h", **spec), old_nodes(11), duration="1s")
    assert len(run.actions("taint")) == wave


def test_only_manual_drains_pass_max_disrupted_and_they_use_it_up(simulate):
    asked = [drain("1m", name) for name in "bcd"]
    withdrawn = [drain(f"{20 + n}m", name, None) for n, name in enumerate("bcd")]
    run = simulate(expiring(enforceExpireAfter=True), [node(name, age="0s") for name in "bcd"], asked, withdrawn)
    assert first_wave(run) == ["b", "c", "d"]
    assert deferrals(run)[0] == ("max-disrupted", minutes(10), minutes(22))


def test_node_that_is_not_ready_uses_up_the_budget(simulate):
    steps = [readiness("1m", "b", "False"), readiness("20m", "b", "True")]
    run = simulate(policy(expireAfter="2h"), node("a", age="110m"), node("b"), steps)
    assert starts(run) == [(minutes(20), "a")]
    [row] = run.rows(DeferralRow)
    assert (row.kind, row.figures) == ("budget", {"limit": 1, "poolSize": 2, "used": 1, "usedBy": ("b",)})


@pytest.mark.parametrize(
    ("start", "zone", "wait"),
    [
        ("2026-01-05T08:00:00Z", "UTC", 10),
        ("2026-01-05T18:00:00Z", "UTC", 0),
        ("2026-01-04T09:00:00Z", "UTC", 0),  # Sunday: an inactive budget restricts nothing (karpenter#1939)
        ("2026-03-27T12:00:00Z", "Europe/Oslo", 5),
        ("2026-03-30T12:00:00Z", "Europe/Oslo", 4),  # the Monday after the clocks went forward
    ],
)
def test_scheduled_budget_holds_until_its_window_closes(simulate, start, zone, wait):
    budget = {"nodes": "0", "schedule": "0 8 * * mon-fri", "duration": "10h", "timeZone": zone}
    run = simulate(drifting(budgets=[budget]), node("a"), start=start, duration="12h")
    assert starts(run) == [(hours(wait), "a")]


def test_window_that_opened_while_drainlog_was_down_counts_at_once(simulate):
    budget = {"nodes": "0", "schedule": "8 * * * *", "duration": "30m"}
    run = simulate(expiring(budgets=[budget]), stop_controller("5m", "10m"))
    assert starts(run) == [(minutes(38), "a")]


def test_displaced_pod_with_no_node_keeps_its_place_in_the_budget(simulate):
    nodes = [policy(expireAfter="1h", maxDisrupted="100%"), old_nodes(2), node("c", cpu=1)]
    pods = [pod(f"web-{n}", f"n{n}", cpu="3") for n in range(2)]
    run = simulate(*nodes, pods, drain("5m", "c"), drain("6m", "c", None), apply("20m", SPARE), duration="30m")
    assert starts(run) == [(0, "n1"), (minutes(5), "c"), (minutes(20) + seconds(5), "n0")]
    assert "missing" in [kind for kind, *_ in deferrals(run, "n0")]


def test_repair_stops_above_a_fifth_of_the_pool_and_waits_anew_when_that_clears(simulate):
    steps = [readiness("1m", "n0", "Unknown"), readiness("5m", "n1", "Unknown"), readiness("30m", "n1", "True")]
    run = simulate(policy(repair=REPAIR), old_nodes(5), steps)
    assert deferrals(run, "n0") == [("too-many-unhealthy", minutes(11), minutes(30))]
    assert starts(run) == [(minutes(40), "n0")]


def test_node_that_recovers_in_time_is_not_repaired(simulate):
    run = simulate(policy(repair=REPAIR), node("a"), readiness("1m", "a", "Unknown"), readiness("10m59s", "a", "True"))
    assert run.actions() == []


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([node("a"), pod("web", "a", annotations={names.SAFE_TO_EVICT: "false"})], "do-not-disrupt"),  # aws#3775
        ([node("a", annotations={names.SCALE_DOWN_DISABLED: "true"})], "node-do-not-disrupt"),
        ([node("a"), daemon_set("logs", annotations=DO_NOT_DISRUPT)], "do-not-disrupt"),
        ([node("a"), pod("api", "a"), pdb("one", "api", minAvailable=0), pdb("two", "api", minAvailable=0)], "pdb"),
    ],
)
def test_protection_in_any_spelling_stops_drift(simulate, parts, kind):
    run = simulate(drifting(), SPARE, parts)
    assert [request.action for request in run.actions()] == ["mark"]  # the soft taint
    assert deferrals(run) == [(kind, 0, None)]


def test_drift_starts_when_a_timed_do_not_disrupt_runs_out(simulate):
    run = simulate(drifting(), node("a"), pod("job", "a", annotations={names.DO_NOT_DISRUPT: "25m"}))
    assert starts(run) == [(minutes(25), "a")]


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([node("a", labels={names.CONTROL_PLANE[0]: ""})], "control-plane"),
        ([node("a"), kept("postgres")], "keep"),
    ],
)
def test_control_plane_and_database_nodes_are_drained_only_by_hand(simulate, parts, kind):
    run = simulate(policy(expireAfter="10m", enforceExpireAfter=True), SPARE, parts, drain("30m", "a", terminate=True))
    assert deferrals(run) == [(kind, minutes(10), minutes(30))]
    assert "a" not in run.nodes


@pytest.mark.parametrize(("after", "grace", "at"), [("2m", "0s", 7), ("2m", "9m", 14), ("9m", "2m", 14)])
def test_empty_node_waits_from_its_last_pod_event(simulate, after, grace, at):
    spec = policy(consolidateAfter=after, consolidationGracePeriod=grace)
    run = simulate(spec, node("a"), daemon_set("logs"), pod("job", "a", owner=None, run_for="5m"))
    assert starts(run) == [(minutes(at), "a")]


def test_empty_node_stays_by_default_and_when_cordoned(simulate):
    assert simulate(policy(), node("a")).actions() == []
    assert simulate(policy(consolidateAfter="0s"), node("a", unschedulable=True)).actions() == []


def test_other_reasons_ignore_the_consolidation_waits(simulate):
    run = simulate(expiring(consolidateAfter="1h", consolidationGracePeriod="1h"), apply("9m", pod("web", "a")))
    assert starts(run) == [(minutes(10), "a")]


def test_deferral_is_recorded_once_for_each_change_even_across_a_restart(simulate):
    steps = [
        stop_controller("5m", "1m"),
        apply("7m", node("b", labels={"image": "v2"})),
        annotate("10m", "a", DO_NOT_DISRUPT),
        change_policy("20m", desiredNode=None),
    ]
    run = simulate(drifting(), node("a"), guarded(), steps)
    assert deferrals(run) == [("pdb", 0, minutes(10)), ("node-do-not-disrupt", minutes(10), minutes(20))]
    assert len(run.events(Deferred)) == 3


def test_node_that_two_policies_select_is_only_observed(simulate):
    twin = policy("twin", nodeSelector={"matchLabels": {"pool": "web"}}, expireAfter="1m")
    run = simulate(expiring(), twin, drain("20m", "a"))
    assert run.actions() == []
    assert {row.node: row.mode for row in run.rows(NodeActivityRow)}["a"] == "Observe"
    assert run.rows(DeferralRow)[-1].figures["problem"] == "selected by twin and web"


def test_node_pools_budget_does_not_cover_expiry(simulate):
    run = simulate(node_pool(expireAfter="10m", disruption={"budgets": [{"nodes": "0"}]}), pooled("a"), duration="11m")
    assert [(r.at, r.reason) for r in run.actions("taint")] == [(minutes(10), "Expired")]


def test_policy_that_names_a_node_pool_inherits_what_it_does_not_say(simulate):
    pool = node_pool(expireAfter="10m", terminationGracePeriod="40m")
    run = simulate(pool, policy("own", nodePool="web", terminationGracePeriod="5m"), pooled("a"), guarded())
    assert (run.times("taint"), run.times("terminate")) == ([minutes(10)], [minutes(15)])


def test_age_counts_from_the_node_claim(simulate):
    run = simulate(policy(expireAfter="30m"), node("a"), node_claim("a-claim", "a", age="20m"))
    assert starts(run) == [(minutes(10), "a")]


@pytest.mark.parametrize(("budget", "ours"), [({"nodes": "0", "reasons": ["Drifted"]}, True), ({"nodes": "1"}, False)])
def test_drift_stays_karpenters_until_its_node_pool_has_a_budget_of_zero(simulate, budget, ours):
    pool = node_pool(disruption={"budgets": [budget], "consolidateAfter": "Never"})
    run = simulate(pool, drifting(nodePool="web", **UNLIMITED), pooled("a"), node_claim("a-claim", "a"))
    assert (bool(starts(run)), deferrals(run)) == (ours, [] if ours else [("karpenter", 0, None)])


def test_deleting_the_blocking_pdb_lets_drift_start_at_once(simulate):
    run = simulate(drifting(), node("a"), guarded(), delete("17m", "PodDisruptionBudget", "api"))
    assert starts(run) == [(minutes(17), "a")]


def test_very_many_nodes_with_no_room_are_looked_at_in_turns_and_none_is_forgotten(simulate, monkeypatch):
    looks = []
    find_room = start_rules.find_room

    def counted(state, node, when, *more):
        looks.append((when.now, node.name))
        return find_room(state, node, when, *more)

    monkeypatch.setattr(start_rules, "find_room", counted)
    monkeypatch.setattr(waiting, "MAX_LOOKS_FOR_ROOM", 4)
    full = [[node(f"n{n:02}"), pod(f"p{n}", f"n{n:02}", cpu="3" if n < 11 else "2")] for n in range(12)]
    drifting = policy(desiredNode={"matchLabels": {"image": "v2"}})
    run = simulate(drifting, *full, apply("10m", node("small", pool=None, cpu=2)), duration="24h")

    [(started, name)] = starts(run)
    assert name == "n11"
    assert minutes(10) <= started <= minutes(10) + seconds(15)
    assert len({name for at, name in looks if at == run.start + minutes(10)}) == 4
    assert max(at for at, _ in looks) <= run.start + minutes(15)  # once it is called stuck, it is left alone


def test_node_that_two_policies_select_is_warned_of(simulate):
    run = simulate(policy(expireAfter="1s"), policy("all", nodeSelector={}), node("a"))
    assert run.notices == ["warning: node a is only observed, since it is selected by all and web."]
    assert run.actions() == []


def test_drainlogs_own_scale_down_disabled_is_not_blamed_on_the_user(simulate):
    run = simulate(drifting(), node("a", annotations=ANNOTATIONS[Mark.NO_SCALE_DOWN]), duration="1m")
    assert ([name for _, name in starts(run)], deferrals(run)) == (["a"], [])
