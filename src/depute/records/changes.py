"""What each checkpoint of a run changed, in short."""

from collections import Counter
from datetime import datetime
from typing import Any, Self

from pydantic_core import to_json

from depute.records.attempts import Record, RunOutcome
from depute.records.deltas import diff
from depute.records.workflows import Checkpoint

_PREVIEW_CHARACTERS = 400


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
