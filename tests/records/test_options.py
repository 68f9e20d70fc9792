import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from depute import Budget, Depute, InvalidInput
from depute.records.options import Policy, backoff, rate_interval
from tests.support.generated import seeded, texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 3}, "did you mean .*'retries'"),
        ({"retries": -1}, "retries"),
        ({"recoveries": 10**400}, "recoveries"),
        ({"timeout": float("inf")}, "timeout"),
        ({"role": "explorer"}, "'explore'"),
        ({"rate": "10/day"}, "such as '10/s'"),
        ({"rate": "0/s"}, "positive"),
        ({"retry_on": "ValueError"}, "retry_on"),
        ({"name": "a/b"}, "no valid name"),
        ({"version": "1@2"}, "no valid name"),
    ],
)
def test_a_bad_option_of_a_definition_is_refused_where_it_is_declared(options, message):
    with pytest.raises(InvalidInput, match=message):
        Depute().subagent(**{"name": "job"} | options)(lambda ctx: None)


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"token": 1}, "did you mean 'tokens'"), ({"tokens": sys.maxsize}, "tokens"), ({"cost": float("nan")}, "cost")],
)
def test_a_bad_budget_is_refused(limits, message):
    with pytest.raises(InvalidInput, match=message):
        Budget(**limits)


@seeded(100)
@given(st.integers(1, 999_999_999), st.sampled_from([("", 1), ("/s", 1), ("/m", 60), ("/h", 3600)]))
def test_a_rate_spreads_its_count_evenly_over_its_period(count, period):
    assert rate_interval(f"{count}{period[0]}") * count == pytest.approx(period[1])


@seeded(200)
@given(texts | st.text("0123456789./smhe-", max_size=8))
def test_any_text_is_a_usable_rate_or_is_refused(text):
    try:
        Policy.parse("job", {"rate": text})
    except InvalidInput as error:
        assert "a rate is" in str(error)
    else:
        assert 0 < rate_interval(text) < 1e10


@pytest.mark.parametrize(("retries_used", "longest"), [(0, 0.5), (3, 4), (10**6, 60)])
def test_backoff_doubles_up_to_a_minute_with_jitter(retries_used, longest):
    delays = {backoff(retries_used) for _ in range(50)}
    assert len(delays) > 1
    assert longest / 2 <= min(delays) <= max(delays) <= longest
