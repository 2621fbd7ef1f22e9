import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainlog.manifests.windows import window_state
from drainlog.model.policy import Window
from drainlog.model.units import HOUR, MINUTE, parse_duration, parse_instant


def at(time):
    return time and parse_instant(f"2026-{time}Z")


@pytest.mark.parametrize(
    ("schedule", "duration", "zone", "now", "is_open", "until"),
    [
        ("0 8 * * mon-fri", "10h", "UTC", "01-05T07:59:59.999", False, "01-05T08:00"),
        ("0 8 * * mon-fri", "10h", "UTC", "01-05T08:00", True, "01-05T18:00"),
        ("0 8 * * mon-fri", "10h", "UTC", "01-09T18:00", False, "01-12T08:00"),
        ("0 0 * * mon-fri", "24h", "UTC", "01-05T01:00", True, "01-10T00:00"),
        ("@weekly", "1h", "UTC", "01-05T00:00", False, "01-11T00:00"),
        ("0 0 */2 * tue", "1h", "UTC", "01-05T02:00", False, "01-06T00:00"),
        ("0 0 ? * 5/2", "1h", "UTC", "01-10T00:00", False, "01-16T00:00"),
        ("0 0 30 2 *", "1h", "UTC", "01-05T00:00", True, None),
        ("@hourly", "0", "UTC", "01-05T00:00", False, None),
        ("0 8 * * *", "1h", "Europe/Oslo", "03-28T12:00", False, "03-29T06:00"),
        ("30 2 * * *", "1h", "Europe/Oslo", "03-29T00:00", False, "03-29T01:00"),
        ("30 2 * * *", "10m", "Europe/Oslo", "10-25T00:35", True, "10-25T00:40"),
        ("30 2 * * *", "10m", "Europe/Oslo", "10-25T01:35", False, "10-26T01:30"),
    ],
)
def test_window(schedule, duration, zone, now, is_open, until):
    assert window_state(Window(schedule, parse_duration(duration), zone), at(now)) == (is_open, at(until))


def test_endless_overlap_gives_a_time_to_ask_again():
    is_open, until = window_state(Window("* * * * *", 10_000 * HOUR), at("01-05T00:00"))
    assert is_open
    assert until > at("01-06T00:00")


@given(
    st.sampled_from(["30 2 * * *", "0,30 1-3 * * *", "0 */6 * * *", "*/20 2 * * sun"]),
    st.integers(1, 300),
    st.sampled_from(["03-28T22:00", "10-24T22:00"]),
    st.integers(0, 8 * HOUR),
)
def test_the_state_holds_until_the_time_given_even_as_clocks_change(schedule, minutes, night, offset):
    window, now = Window(schedule, minutes * MINUTE, "Europe/Oslo"), at(night) + offset
    is_open, until = window_state(window, now)
    assert until > now
    assert window_state(window, (now + until) // 2) == window_state(window, until - 1) == (is_open, until)
    assert window_state(window, until)[0] != is_open
