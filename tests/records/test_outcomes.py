import hashlib

import pytest

from depute.records.outcomes import Outcome, commit_fingerprint, result_digest


def test_the_digest_matches_the_published_test_vector():
    assert result_digest("hello") == "sha256:74abc9ce703079ef6d70389b2a33c8361748bcfcd2ef71891c4a48ec615e1ac2"


@pytest.mark.parametrize(
    ("outcome", "body"),
    [(Outcome(content=""), b"content\0"), (Outcome(error="é"), b"error\0\xc3\xa9"), (Outcome(), b"empty\0")],
)
def test_content_an_error_and_nothing_are_digested_apart(outcome, body):
    digest = hashlib.sha256(b"starweaver.session.background_subagent.result.v1\0" + body).hexdigest()
    assert outcome.header()["digest"] == f"sha256:{digest}"


def test_the_fingerprint_covers_identity_owner_outcome_and_result():
    text = Outcome.of_json('"1"')
    base = {"namespace": "n", "attempt_id": "a", "generation": 1, "token": "t", "header": text.header()}
    changes = [{}, {"namespace": "m"}, {"attempt_id": "b"}, {"generation": 2}, {"token": "u"}]
    changes += [{"header": Outcome.of_json(other).header()} for other in ("1", '"2"')]
    changes += [{"header": text.header() | {"execution_status": "failed"}}]
    assert len({commit_fingerprint(**base | change) for change in changes}) == len(changes)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error", [ValueError("🙂" * 50_000), ValueError("\ud800"), Unprintable(), KeyError()])
def test_any_error_becomes_bounded_text_that_starts_with_its_type(error):
    outcome = Outcome.of_error(error)
    assert outcome.error.startswith(type(error).__name__)
    assert len(outcome.error.encode()) <= 2048
    assert len(outcome.traceback.encode()) <= 16_384
