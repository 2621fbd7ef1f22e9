"""Reading pod rules, Deployments and detached pods."""

import pytest

from drainlog.manifests.objects import fact_of
from drainlog.model import names
from drainlog.model.facts import Kind
from tests import scenario as s


def error_of(*rules):
    return fact_of(Kind.POLICY, s.policy(podRules=list(rules))).error


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"action": "Surge"}, "spec.podRules[0].name is missing"),
        ({"name": "a", "action": "surge"}, "Surge"),
        ({"name": "a", "ownerKind": ["Job"]}, "ownerKinds"),
        ({"name": "a", "ownerKinds": ["job"]}, "Job"),
        ({"name": "a", "ownerKinds": ["Deployments"]}, "is not a kind"),
        ({"name": "a", "ownerKinds": ["CronJob"]}, "Write Job"),
        ({"name": "a", "ownerKinds": []}, "is empty"),
        ({"name": "a", "selector": {"app": "web"}}, "spec.podRules[0].selector"),
        ({"name": "a", "action": "Skip", "timeout": "1m"}, "only for Surge and Cooperate"),
        ({"name": "a", "action": "Surge", "timeout": 0}, "is 0"),
        ({"name": "a", "action": "Surge", "timeout": "Never"}, "cannot be Never"),
        ({"name": "a", "order": 2**40}, "out of range"),
    ],
)
def test_a_bad_rule_is_refused_by_name(rule, says):
    assert says in error_of(rule)


def test_rules_have_distinct_names_and_a_limit():
    assert "another entry is named" in error_of({"name": "a"}, {"name": "a"})
    assert "The limit is 100" in error_of(*({"name": f"r{i}"} for i in range(101)))
    assert not error_of(*({"name": f"r{i}"} for i in range(100)))


@pytest.mark.parametrize(
    ("strategy", "surges"),
    [
        (None, True),
        ({"type": "Recreate"}, False),
        *(({"rollingUpdate": {"maxSurge": n}}, n not in (0, "0%")) for n in (0, "0%", 1, 10, "100%")),
    ],
)
def test_a_deployments_strategy_says_whether_it_may_run_an_extra_pod(strategy, surges):
    assert fact_of(Kind.DEPLOYMENT, s.deployment("web", spec={"strategy": strategy})).surges is surges


def pod(value, manager="drainlog", **options):
    metadata = {"namespace": "n", "managedFields": [{"manager": manager}]}
    return fact_of(Kind.POD, s.pod("p", "a", annotations={names.DETACHED_FROM: value}, metadata=metadata, **options))


def test_a_detached_pod_keeps_its_workload_however_long_the_name():
    fact = pod(f"{'w' * 242}-5d8f7c9b64/{'0' * 36}", owner=None)
    assert (fact.detached, fact.workload, fact.reschedulable) == (True, f"deployment/n/{'w' * 242}", False)


def test_the_annotation_counts_for_nothing_on_a_pod_that_is_not_detached():
    assert not pod("web-abc/uid", owner=None, labels={names.TEMPLATE_HASH: "abc"}).detached
    assert not pod("web-abc/uid", owner="StatefulSet").detached
    assert not pod("web-abc/uid", manager="kubectl-debug", owner=None).detached
    assert not pod("../nonsense/", owner=None).detached
