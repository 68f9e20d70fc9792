"""A schedule: what it is to start, and its record."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from depute.records.attempts import Record
from depute.records.timing import Timing

Overlap = Literal["skip", "queue", "cancel", "allow"]


class Miss(Record):
    """A tick that started nothing."""

    at: datetime
    """Its nominal time. For an outage, that of the first tick that was missed."""
    kind: Literal["skipped", "failed", "missed"]
    reason: str


class Schedule(Record):
    name: str
    target: str
    cron: str | None = None
    every: float | None = None
    timezone: str
    overlap: Overlap
    session_id: str
    """Where its attempts stand."""
    declared: bool
    """Whether it comes from `app.schedule`."""
    paused: bool = False
    state: Literal["active", "paused", "undeclared", "unserved"]
    next_at: datetime
    """While it is paused, the tick that would come next. While it is held up, the first that is overdue."""
    last_at: datetime | None = None
    """The nominal time of its last attempt."""
    last_attempt_id: str | None = None
    queued_at: datetime | None = None
    """The nominal time of the tick that waits for the last attempt to end."""
    skipped: int = 0
    failed: int = 0
    """How many ticks could not start an attempt."""
    misses: list[Miss] = []
    """The latest ten, oldest first."""


class ScheduleSpec(NamedTuple):
    """A schedule as its maker gave it, checked and ready to store."""

    name: str
    timing: Timing
    fields: dict[str, Any]
    """What its document starts with. Its `revision` is a digest of all else that was given."""
    options: str
    input: str
