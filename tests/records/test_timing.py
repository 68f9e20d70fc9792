from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depute import InvalidInput
from depute.records.timing import Timing, zone_named

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def at(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def ticks(timing, start, end):
    found = []
    while (start := timing.after(start)) <= end:
        found.append(start)
    return found


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "UTC"])
@pytest.mark.parametrize(("hour", "minute"), [(0, 0), (0, 30), (1, 45), (2, 0), (2, 15), (3, 0), (23, 30)])
def test_a_daily_time_ticks_once_on_each_date_of_a_year(zone, hour, minute):
    first = datetime(2027, 1, 1, tzinfo=zone_named(zone))
    start = round(first.timestamp() * 1000) - 1
    found = ticks(Timing(cron=f"{minute} {hour} * * *", timezone=zone), start, start + 366 * DAY)[:365]

    local = [datetime.fromtimestamp(tick / 1000, zone_named(zone)) for tick in found]
    assert [one.date() for one in local] == [first.date() + timedelta(days) for days in range(365)]
    assert sum((one.hour, one.minute) != (hour, minute) for one in local) <= 1


def test_a_skipped_time_ticks_as_the_clocks_change_and_a_repeated_one_the_first_time():
    timing = Timing(cron="30 2 * * *", timezone="Europe/Oslo")

    assert timing.after(at("2027-03-28T00:00+01:00")) == at("2027-03-28T03:00+02:00")
    assert timing.after(at("2027-10-31T00:00+02:00")) == at("2027-10-31T02:30+02:00")
    assert timing.after(at("2027-10-31T02:10+01:00")) == at("2027-11-01T02:30+01:00")


@pytest.mark.parametrize("day", ["2027-03-27", "2027-10-30"])
def test_an_hourly_expression_ticks_each_real_hour_through_a_clock_change(day):
    found = ticks(Timing(cron="0 * * * *", timezone="Europe/Oslo"), at(f"{day}T12:00Z"), at(f"{day}T12:00Z") + DAY)
    assert [later - one for one, later in pairwise(found)] == [HOUR] * 23


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from(["30 2 * * *", "*/20 2 * * *", "*/15 * * * *", "0,45 1-3 * * *", "0 0 * * SUN"]),
    st.sampled_from([at("2027-03-28T01:00Z"), at("2027-10-31T01:00Z")]),
    st.integers(-3 * HOUR, 3 * HOUR),
)
def test_a_catch_up_is_the_tick_that_would_have_been_the_last(cron, change, offset):
    timing, now = Timing(cron=cron, timezone="Europe/Oslo"), change + offset
    found = ticks(timing, change - 8 * DAY, now)

    assert timing.latest(found[0], now) == found[-1]
    assert timing.after(now) == timing.after(found[-1])


def test_an_interval_keeps_its_step():
    timing = Timing(every=90)
    assert (timing.after(1000), timing.after(500_000, 1000), timing.latest(1000, 500_000)) == (91_000, 541_000, 451_000)


def test_a_catch_up_after_ten_years_of_minutes_is_the_last_minute():
    now = round(datetime(2037, 1, 1, tzinfo=UTC).timestamp() * 1000)
    assert Timing(cron="* * * * *").latest(now - 3650 * DAY, now + 5) == now


@settings(max_examples=300, deadline=None)
@given(st.lists(st.text("*,-/#LW01379", min_size=1, max_size=5) | st.just("*"), min_size=4, max_size=4))
def test_any_expression_either_ticks_or_is_refused(fields):
    try:
        timing = Timing.parse("it", {"cron": " ".join(["0", "0", "*", "*", fields[0]])})
        other = Timing.parse("it", {"cron": " ".join([*fields, "*"])})
    except InvalidInput:
        return
    assert min(timing.after(DAY), other.after(DAY)) > DAY
