import pytest
from pydantic import ValidationError

from depute import AttemptRecord

EARLY, LATE = "2030-01-01T00:00:00Z", "2030-01-01T00:00:10Z"
RESULT = {"digest": "sha256:0", "size_bytes": 1}
ARTIFACT = RESULT | {"namespace_id": "n", "attempt_id": "a", "created_at": EARLY}
LEASE = {"host_instance_id": "h", "fencing_generation": 1, "heartbeat_at": EARLY, "lease_expires_at": LATE}
CLAIMED = {"delivery_status": "claimed", "delivery_claim": {"claim_id": "c"}}
ACCEPTED = {
    "attempt_id": "a",
    "kind": "subagent",
    "subagent_name": "job",
    "version": "1",
    "queue": "depute",
    "agent_id": "a",
    "namespace_id": "n",
    "parent_session_id": "s",
    "execution_status": "accepted",
    "accepted_at": EARLY,
    "updated_at": EARLY,
}
RUNNING = ACCEPTED | {"execution_status": "running", "owner_lease": LEASE}
COMPLETED = ACCEPTED | {"execution_status": "completed", "result_ref": RESULT, "terminal_at": LATE}
FAILED = COMPLETED | {"execution_status": "failed", "failure_category": "timeout"}
CANCELLED = COMPLETED | {"execution_status": "cancelled", "cancellation_reason": "stop"}
EXPIRED = COMPLETED | {"retention_status": "expired"}


@pytest.mark.parametrize("fields", [ACCEPTED, RUNNING, COMPLETED | CLAIMED, FAILED, CANCELLED, EXPIRED])
def test_a_possible_record_survives_json(fields):
    record = AttemptRecord(**fields)
    assert AttemptRecord.model_validate_json(record.model_dump_json()) == record


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        (ACCEPTED | {"result_ref": RESULT}, "only a terminal attempt has a result"),
        (ACCEPTED | CLAIMED, "only a terminal attempt has a result or a claim"),
        (COMPLETED | {"failure_category": "timeout"}, "failure category"),
        (FAILED | {"failure_category": None}, "failure category"),
        (FAILED | {"cancellation_reason": "stop"}, "cancellation reason"),
        (COMPLETED | {"result_ref": None}, "terminal attempt has a result"),
        (COMPLETED | {"terminal_at": None}, "terminal_at"),
        (COMPLETED | {"delivery_status": "claimed"}, "has a claim"),
        (COMPLETED | CLAIMED | {"delivery_status": "delivered"}, "has a claim"),
        (EXPIRED | {"result_ref": RESULT | {"content": ""}}, "no content"),
        (EXPIRED | {"result_ref": RESULT | {"error": "e"}}, "no content"),
        (EXPIRED | {"result_ref": RESULT | {"artifact_ref": ARTIFACT}}, "no content"),
        (RUNNING | {"owner_lease": LEASE | {"heartbeat_at": LATE, "lease_expires_at": EARLY}}, "before its heartbeat"),
        (RUNNING | {"owner_lease": LEASE | {"fencing_generation": 0}}, "fencing_generation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_record_is_refused(fields, rule):
    with pytest.raises(ValidationError, match=rule):
        AttemptRecord(**fields)
