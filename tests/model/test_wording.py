import pytest

from drainlog.model.wording import evidence_text

CLAUSES = ("its disk {was} {used}% full, of {size}", "it {had} a notice for {at}")


@pytest.mark.parametrize(
    ("evidence", "past", "text"),
    [
        ({"used": 0, "size": "8Gi"}, False, "its disk is 0% full, of 8Gi"),
        ({"used": 91, "size": None, "at": "noon"}, True, "its disk was 91% full, of unset; it had a notice for noon"),
        ({"used": 91, "at": None}, True, "used 91"),
        ({"at": "{was}", "zone": "a"}, False, "it has a notice for {was}; zone a"),
    ],
)
def test_evidence_fills_the_clauses_that_it_can_and_the_rest_is_listed(evidence, past, text):
    assert evidence_text(CLAUSES, evidence, past=past) == text
