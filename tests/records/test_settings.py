import pytest

from depute import Depute, InvalidInput
from depute.records.settings import DAY, GIB, KIB, MIB, load_settings, redact

DEFAULTS = {
    "lease_seconds": 10,
    "sweep_seconds": 1,
    "cancel_grace_seconds": 5,
    "shutdown_grace_seconds": 25,
    "unload_seconds": 300,
    "stall_seconds": 300,
    "slots": 1000,
    "max_id_bytes": 512,
    "max_reason_bytes": KIB,
    "max_messages": 32,
    "max_message_bytes": 16 * KIB,
    "max_value_bytes": 8 * MIB,
    "max_json_depth": 64,
    "inline_result_bytes": 64 * KIB,
    "max_artifact_bytes": 32 * MIB,
    "artifact_quota_bytes": GIB,
    "retention_seconds": DAY,
    "undelivered_retention_seconds": 7 * DAY,
    "record_retention_seconds": 7 * DAY,
    "session_retention_seconds": 90 * DAY,
    "max_open_attempts": 100_000,
    "max_tree_depth": 8,
    "max_descendants": 5000,
    "max_continuations": 100,
    "max_journal_entries": 50_000,
}


def test_the_defaults_are_the_promised_ones():
    assert load_settings().model_dump(include=set(DEFAULTS)) == DEFAULTS


def test_an_argument_wins_over_the_environment_which_wins_over_the_default(monkeypatch):
    monkeypatch.setenv("DEPUTE_SLOTS", "7")
    assert (load_settings().slots, load_settings(slots=None).slots, load_settings(slots=3).slots) == (7, 7, 3)


def test_a_short_lease_shortens_the_sweep():
    assert load_settings(lease_seconds=2).sweep_seconds == 0.2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lease_second": 5}, "did you mean 'lease_seconds'"),
        ({"lease_seconds": 0}, "lease_seconds: Input should be greater than 0$"),
        ({"retention_seconds": float("nan")}, "retention_seconds"),
        ({"slots": "many"}, "slots"),
        ({"sweep_seconds": 11}, "longer than lease_seconds"),
        ({"namespace": "a}b"}, "no valid name"),
        ({"redis_url": "http://user:secret@host"}, "must start with redis://"),
    ],
)
def test_a_bad_setting_is_named_and_no_password_is_quoted(given, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        Depute(**given)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:secret@host",
        "redis://user:secret@secret/@host:1/0",
        "redis://secret@host",
        "unix:///host?password=secret",
    ],
)
def test_a_url_is_shown_without_its_password(url):
    assert "secret" not in redact(url)
    assert "host" in redact(url)
