from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from depute.integrations.runs.overload import overload_of


def refusal(status, text="", retry_after=None):
    """An error of an HTTP client, inside one of an agent library's."""
    response = httpx.Response(status, headers={} if retry_after is None else {"Retry-After": retry_after})
    error = RuntimeError("the model failed")
    error.__cause__ = httpx.HTTPStatusError(text, request=None, response=response)
    return error


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        (refusal(429, retry_after="1.5"), 1.5),
        (refusal(503, retry_after="-4"), 0),
        (refusal(529, retry_after="soon"), None),
        (refusal(529, retry_after="nan"), None),
        (refusal(500, "Overloaded"), None),
        (ExceptionGroup("", [refusal(401), refusal(429, retry_after="9"), refusal(503, retry_after="3")]), 3),
    ],
)
def test_a_busy_provider_is_known_with_the_wait_that_it_asks_for(error, wait):
    assert overload_of(error).retry_after == wait


def test_retry_after_may_be_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(minutes=30), usegmt=True)
    assert 1500 < overload_of(refusal(429, retry_after=date)).retry_after <= 1800


@pytest.mark.parametrize(
    "error",
    [
        refusal(400, "the word overloaded is not allowed"),
        refusal(401),
        refusal(429, "insufficient_quota"),
        refusal(429, retry_after="86400"),
        ValueError("no JSON"),
    ],
)
def test_what_no_wait_would_mend_is_no_overload(error):
    assert overload_of(error) is None
