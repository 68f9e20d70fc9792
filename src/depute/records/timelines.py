"""What an attempt has done and is doing, call by call, for people to read."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

Kind = Literal[
    "step",
    "node",
    "model",
    "tool",
    "command",
    "child",
    "wait",
    "sleep",
    "question",
    "signal",
    "message",
    "group",
    "call",
]
State = Literal["running", "waiting", "completed", "failed", "cancelled", "interrupted"]


class TimelineRow(TypedDict):
    """A call. Times are milliseconds since 1970, and what is not known is left out."""

    id: str
    kind: Kind
    name: str
    state: State
    depth: int
    """It lies inside the nearest row above it that is less deep."""
    started_ms: NotRequired[int]
    ended_ms: NotRequired[int]
    tries: NotRequired[int]
    """If there was more than one."""
    tokens: NotRequired[int]
    cost: NotRequired[float]
    preview: NotRequired[str]
    """The beginning of its value's JSON, or of its error."""
    attempt_id: NotRequired[str]
    """Of a child."""


class AskedQuestion(TypedDict):
    text: str
    data: Any
    answered_by: str | None


class TimelineValue(TypedDict, total=False):
    """What one row came to, whole. It has no field while there is nothing to show."""

    value: Any
    error: str
    question: AskedQuestion
