import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainlog.model import units


@given(st.none() | st.integers(0, units.MAX_DURATION))
def test_durations_round_trip(duration):
    assert units.parse_duration(units.format_duration(duration)) == duration


@given(st.integers(0, units.parse_instant("9999-01-01T00:00:00Z")))
def test_instants_round_trip(instant):
    assert units.parse_instant(units.format_instant(instant)) == instant


@given(st.integers(0, units.MONEY**2))
def test_prices_round_trip(price):
    assert units.parse_price(units.format_price(price)) == price


@pytest.mark.parametrize(("text", "ms"), [("1.5h", 5_400_000), ("1d1s", 86_401_000), ("1ns", 1), ("0", 0), ("5ms", 5)])
def test_durations(text, ms):
    assert units.parse_duration(text) == ms


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "0.1", 100),
        ("cpu", "1n", 1),
        ("memory", "1.5Ki", 1536),
        ("memory", "1e3", 1000),
        ("memory", "1E", 10**18),
    ],
)
def test_quantities(resource, text, amount):
    assert units.parse_quantity(resource, text) == amount


@pytest.mark.parametrize("text", ["", "5", "-1s", "1h 30m", "1w", "999999999h"])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="Never"):
        units.parse_duration(text)


def test_a_time_needs_its_zone():
    assert units.parse_instant("1970-01-01T01:00:00+01:00") == 0
    with pytest.raises(ValueError, match="not a time"):
        units.parse_instant("2026-01-05T00:00:00")


@given(st.text("0123456789.eE+-mshKi", max_size=8))
def test_parsers_give_a_whole_amount_or_name_the_text(text):
    for parse in (units.parse_duration, units.parse_price, lambda text: units.parse_quantity("cpu", text)):
        try:
            amount = parse(text)
        except ValueError as error:
            assert repr(text) in str(error)
        else:
            assert type(amount) is int
            assert amount >= 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("yesterday", "is not a time. Write"),
        ("2026-01-05 08:00 CET", "is not a time"),
        ("1969-12-31T23:59:59Z", "is before 1970"),
        ("30000d", "is before 1970"),
        ("9999-12-31T23:59:59Z", "is too far in the future"),
    ],
)
def test_a_bad_moment_is_refused_with_its_own_cause(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        units.parse_moment(text, units.parse_instant("2026-01-05T08:00:00Z"))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2026-01-05", "2026-01-05T00:00:00Z"),
        ("2026-01-05 08:00", "2026-01-05T08:00:00Z"),
        (" 2026-01-05 08:00:07\t", "2026-01-05T08:00:07Z"),
        ("2026-01-05 08:00:07 UTC", "2026-01-05T08:00:07Z"),
        ("2026-01-05 08:00:00+01:00", "2026-01-05T07:00:00Z"),
    ],
)
def test_a_moment_with_no_zone_is_utc(text, meant):
    assert units.format_instant(units.parse_moment(text, 0)) == meant
