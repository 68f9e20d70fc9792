"""What a session shows of its work: views derived from attempt records, events and questions."""

import warnings
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from depute.records.attempts import (
    AttemptRecord,
    Ending,
    Kind,
    Lifecycle,
    Progress,
    Record,
    ResultRef,
    RunOutcome,
    Termination,
)
from depute.records.options import Inheritance, Isolation, Role


class AgentProcess(Record):
    """An agent, as its latest attempt shows it."""

    agent_id: str
    attempt_id: str
    name: str
    parent_session_id: str
    parent_attempt_id: str | None
    role: Role
    isolation: Isolation
    context_inheritance: Inheritance
    permitted_capability_ids: list[str] | None
    state: Literal["running", "joined", "failed"]
    termination: Termination | None
    result: ResultRef | None


def process_of(record: AttemptRecord) -> AgentProcess:
    state = "joined" if record.execution_status == "completed" else "failed" if record.is_terminal else "running"
    derived = {"name": record.subagent_name, "state": state, "result": record.result_ref}
    return AgentProcess.model_validate(vars(record) | derived)


def outcome_of(record: AttemptRecord) -> RunOutcome | None:
    if record.execution_status == "failed":
        return "denial" if record.failure_category == "denied" else "failure"
    if record.execution_status == "cancelled":
        return "cancellation"
    return "success" if record.is_terminal else None


def lifecycle_of(record: AttemptRecord) -> Lifecycle:
    if record.is_terminal:
        is_lost_run = record.kind == "workflow" and record.failure_category == "host_process_lost"
        return "needs_recovery" if is_lost_run else "completed"
    if any(transition.event == "cancelling" for transition in record.timeline):
        return "cancelling"
    return "running" if record.started_at else "planned"


class RailRow(Record):
    """One line of progress, for a user interface."""

    attempt_id: str
    agent_id: str
    run_id: str | None
    parent_attempt_id: str | None
    name: str
    lifecycle: Lifecycle
    outcome: RunOutcome | None
    completed_tasks: int
    total_tasks: int
    active_task: str | None
    started_at: datetime
    elapsed_seconds: float
    is_live: bool
    is_failure: bool


def rail_row_of(record: AttemptRecord, now: datetime) -> RailRow:
    outcome, started_at = outcome_of(record), record.started_at or record.accepted_at
    active = record.subagent_name if record.execution_status == "running" else None
    progress = record.progress or Progress(completed=record.is_terminal, total=1, active=active)
    return RailRow(
        attempt_id=record.attempt_id,
        agent_id=record.agent_id,
        run_id=record.child_run_id,
        parent_attempt_id=record.parent_attempt_id,
        name=record.subagent_name,
        lifecycle=lifecycle_of(record),
        outcome=outcome,
        completed_tasks=progress.completed,
        total_tasks=progress.total,
        active_task=progress.active,
        started_at=started_at,
        elapsed_seconds=max(((record.terminal_at or now) - started_at).total_seconds(), 0),
        is_live=not record.is_terminal,
        is_failure=outcome not in (None, "success"),
    )


class Event(Record):
    """Something that happened in a session. `gap` says that events before the next one are no longer kept."""

    type: Literal[
        "started", "output", "question", "finished", "message", "turn_committed", "rewound", "gap", "delta", "reset"
    ]
    cursor: str
    """Pass it to `events` to go on after this event."""
    at: datetime
    attempt_id: str | None = None
    agent_id: str | None = None
    name: str | None = None
    kind: Kind | None = None
    status: Ending | None = None
    question_id: str | None = None
    execution_id: str | None = None
    """Whose output has grown. `session.executions.read` has the text."""
    text: str | None = None
    """Of a delta: what to add to the turn's text. Of a reset: all of that text which still stands."""
    entries: list[Any] = []
    """What a committed turn appended to the transcript, or the message that has just joined it."""
    position: int | None = None
    """Where the turn begins in `transcript()`, as `rewind` takes it. Of a rewind: how many entries it kept."""


with warnings.catch_warnings():
    # The field `schema` hides a deprecated method of pydantic's.
    warnings.filterwarnings("ignore", 'Field name "schema"')

    class Question(Record):
        id: str
        attempt_id: str
        session_id: str
        text: str
        data: Any = None
        schema: dict[str, Any] = Field()  # type: ignore[assignment]
        """The JSON Schema that an answer must fit."""
        asked_at: datetime
        expires_at: datetime | None = None
