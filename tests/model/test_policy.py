from itertools import permutations

import pytest

from drainlog.manifests.objects import fact_of
from drainlog.model.facts import Kind
from drainlog.model.policy import Reason
from tests import scenario as s

NIGHTLY = {"schedule": "0 2 * * *", "duration": "4h"}
FOUR = ("Empty", "Underutilized", "Drifted", "Expired")


def covered(field, **written):
    [limit] = getattr(fact_of(Kind.POLICY, s.policy(**{field: [NIGHTLY | written]})).settings, field)
    return {reason for reason in (*Reason, "Unknown") if limit.covers(reason)}


@pytest.mark.parametrize("field", ["budgets", "windows"])
def test_a_list_of_reasons_covers_just_those_in_any_order(field):
    assert all(covered(field, reasons=list(order)) == set(FOUR) for order in permutations(FOUR))


@pytest.mark.parametrize("field", ["budgets", "windows"])
def test_naming_no_reasons_covers_all_that_can_be_limited(field):
    assert covered(field) == set(Reason) - {"Manual", "Interrupted", "Unhealthy", "Cordoned"}
