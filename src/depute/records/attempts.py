"""The record of an attempt."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from depute.records.options import Budget, Inheritance, Isolation, Notify, Role

SCHEMA_VERSION = 1

Kind = Literal["subagent", "workflow", "command", "turn"]
Ending = Literal["completed", "failed", "cancelled"]
ExecutionStatus = Literal["accepted", "starting", "running", "waiting", "completed", "failed", "cancelled"]
FailureCategory = Literal[
    "execution_error", "invalid_result", "timeout", "budget", "denied", "artifact_quota", "host_process_lost"
]
Termination = Literal["completed", "max_turns", "token_budget", "timeout", "user_abort", "error", "milestone_exceeded"]
Lifecycle = Literal["planned", "running", "cancelling", "needs_recovery", "completed"]
RunOutcome = Literal["cancellation", "denial", "failure", "blocked", "success"]
WaitingReason = Literal[
    "queued",
    "unserved",
    "concurrency",
    "session_concurrency",
    "rate",
    "cooldown",
    "paused",
    "delay",
    "retry",
    "sleep",
    "children",
    "question",
    "revision",
    "object_store",
    "store_full",
    "turn",
    "signal",
    "limit",
    "budget",
    "machine",
    "remote",
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class OwnerLease(Record):
    host_instance_id: str
    fencing_generation: int = Field(ge=1)
    heartbeat_at: datetime
    lease_expires_at: datetime

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.lease_expires_at < self.heartbeat_at:
            raise ValueError("a lease cannot end before its heartbeat")
        return self


class ArtifactRef(Record):
    """A result past the inline limit. `Attempt.result` reads the whole."""

    namespace_id: str
    attempt_id: str
    digest: str
    size_bytes: int
    created_at: datetime
    expires_at: datetime | None = None


class ResultRef(Record):
    content: str | None = None
    """The result's text, or its beginning if there is an artifact."""
    content_type: str | None = None
    error: str | None = None
    artifact_ref: ArtifactRef | None = None
    digest: str
    size_bytes: int


class DeliveryClaim(Record):
    claim_id: str
    continuation_run_id: str | None = None
    deadline: datetime | None = None
    """The end of the claiming turn's lease. A continuation has none while it has no owner."""


class Usage(Record):
    """What the attempt and its descendants have spent."""

    turns: int = 0
    tokens: int = 0
    cost: float = 0
    milestone_failures: int = 0


class Progress(Record):
    """How many of a workflow's nodes have ended, and one that runs."""

    completed: int
    total: int
    active: str | None = None


class Transition(Record):
    at: datetime
    event: str
    host_instance_id: str | None = None
    fencing_generation: int | None = None


class Workspace(Record):
    """A git worktree."""

    host: str
    """Names the `work_dir` that holds it, and begins with the name of the host that made that."""
    path: str
    branch: str
    commit: str
    """Where it began, and once the attempt's function has ended, where that left it."""
    folder: str = ""
    """The subfolder of `path` that the attempt works in."""
    remote_ref: str | None = None
    """Where the remote has the branch, once the attempt's function has ended."""


class AttemptRecord(Record):
    schema_version: int = SCHEMA_VERSION
    attempt_id: str
    kind: Kind
    subagent_name: str
    version: str
    queue: str
    agent_id: str
    linked_task_id: str | None = None
    namespace_id: str
    parent_session_id: str
    parent_run_id: str | None = None
    parent_attempt_id: str | None = None
    child_run_id: str | None = None
    continuation_run_id: str | None = None
    retry_of: str | None = None
    retried_by: str | None = None
    profile: str = "default"
    metadata: dict[str, Any] = {}
    trace_context: dict[str, str] = {}
    priority: int = 0
    notify: Notify = "wake"
    role: Role = "custom"
    isolation: Isolation = "shared"
    context_inheritance: Inheritance = "none"
    permitted_capability_ids: list[str] | None = None
    workspace: Workspace | None = None
    budget: Budget | None = None
    usage: Usage = Field(default_factory=Usage)

    execution_status: ExecutionStatus
    waiting_reason: WaitingReason | None = None
    waiting_detail: str | None = None
    progress: Progress | None = None
    owner_lease: OwnerLease | None = None
    generation: int = 0
    """How many owners it has had."""
    iteration: int = 0
    """How many times it has continued as new."""
    retries_used: int = 0
    result_ref: ResultRef | None = None
    fingerprint: str | None = None
    failure_category: FailureCategory | None = None
    error_type: str | None = None
    """The class of the error that it failed of, seen through steps, nodes and groups. Or else `Cancelled`."""
    cancellation_reason: str | None = None
    termination: Termination | None = None
    unread_children: list[str] = []
    unread_messages: list[str] = []

    delivery_status: Literal["undelivered", "claimed", "delivered"] = "undelivered"
    delivery_claim: DeliveryClaim | None = None
    delivered_claim_id: str | None = None
    release_reason: Literal["retryable", "consumer_terminated"] | None = None
    automatic_continuation_suppressed_by_run_id: str | None = None

    retention_status: Literal["inline", "artifact", "expired"] = "inline"
    retention_expires_at: datetime | None = None

    accepted_at: datetime
    started_at: datetime | None = None
    updated_at: datetime
    terminal_at: datetime | None = None
    timeline: list[Transition] = []

    @property
    def is_terminal(self) -> bool:
        return self.execution_status in ("completed", "failed", "cancelled")

    @model_validator(mode="after")
    def _possible(self) -> Self:
        status, result = self.execution_status, self.result_ref
        has_content = result is not None and (result.content, result.error, result.artifact_ref) != (None, None, None)
        impossible = {
            "only a terminal attempt has a result or a claim": not self.is_terminal and (result or self.delivery_claim),
            "a terminal attempt has a result and a terminal_at": self.is_terminal and not (result and self.terminal_at),
            "a failed attempt, and no other, has a failure category": (status == "failed")
            != (self.failure_category is not None),
            "only a cancelled attempt has a cancellation reason": status != "cancelled" and self.cancellation_reason,
            "a claimed result, and no other, has a claim": (self.delivery_status == "claimed")
            != (self.delivery_claim is not None),
            "an expired attempt has no content": self.retention_status == "expired" and has_content,
        }
        for rule, broken in impossible.items():
            if broken:
                raise ValueError(rule)
        return self
