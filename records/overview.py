"""What an operator reads about the whole namespace, an attempt's journal, and a run's changes."""

from collections import Counter
from datetime import datetime
from typing import Any, Literal, Self

from pydantic_core import to_json

from depute.records.attempts import Record, RunOutcome
from depute.records.deltas import diff
from depute.records.fleet import Fleet
from depute.records.watching import Question
from depute.records.workflows import Checkpoint

_PREVIEW_CHARACTERS = 400


class Backlog(Record):
    """The ready work of one version of a definition."""

    queue: str
    name: str
    version: str
    depth: int
    oldest_wait_seconds: float = 0
    held_by: Literal["unserved", "paused", "cooldown", "concurrency", "rate"] | None = None


class Load(Record):
    backlogs: list[Backlog]
    totals: dict[str, dict[str, int]]
    """By name, how often each ending, retry, loss, hand-over and unloading has happened."""
    questions: int
    leases: int
    overdue_seconds: float
    """How late the most overdue timer is."""


class Period(Record):
    """What happened from `at` until the next period."""

    at: datetime
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    retry: int = 0
    lost: int = 0


class SuppressedResults(Record):
    """A session's results that only an explicit turn or a wait will get."""

    session_id: str
    count: int
    since: datetime
    by: str
    """The turn or cancellation that suppressed the last of them."""


class LostRun(Record):
    """A workflow run in `needs_recovery`."""

    run_id: str
    workflow: str
    session_id: str
    since: datetime


class Overview(Record):
    """Its lists hold a page of each kind, and `load` and the totals count all."""

    namespace: str
    fleet: Fleet
    load: Load
    has_beat: bool
    is_swept: bool
    """Whether beat, or a worker in its place, has swept lately."""
    questions: list[Question]
    needs_recovery: list[LostRun]
    needs_recovery_total: int
    suppressed: list[SuppressedResults]
    suppressed_total: int


class JournalEntry(Record):
    identity: str
    path: list[str]
    """The steps that it lies in, and last its own name."""
    is_step: bool
    failed: bool
    preview: str
    """The beginning of its JSON, or of its error."""
    size_bytes: int


def _preview(value: Any) -> str:
    text = to_json(value).decode()
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"


class Change(Record):
    """How one field of the state changed, as the beginnings of JSON texts."""

    field: str
    removed: str | None
    added: str
    is_appended: bool

    @classmethod
    def of(cls, field: str, before: dict[str, Any], after: dict[str, Any]) -> Self:
        delta = (field in before and diff(before[field], after[field])) or {}
        removed = _preview(before[field]) if field in before and "append" not in delta else None
        added = _preview(delta.get("append", after[field]))
        return cls(field=field, removed=removed, added=added, is_appended="append" in delta)


class ChangeSet(Record):
    """A checkpoint with what it changed, in place of its whole state."""

    sequence: int
    kind: str
    created_at: datetime
    control: str | None
    outcome: RunOutcome | None
    nodes: dict[str, int]
    """How many activations of each node it holds."""
    error: str | None
    changes: list[Change]

    @classmethod
    def of(cls, checkpoint: Checkpoint, before: dict[str, Any]) -> Self:
        derived = {
            "nodes": Counter(outcome.node for outcome in checkpoint.outcomes),
            "error": next((f"{one.node}: {one.error}" for one in checkpoint.outcomes if one.error), None),
            "changes": [Change.of(field, before, checkpoint.state) for field in checkpoint.changed],
        }
        return cls.model_validate(vars(checkpoint) | derived)
