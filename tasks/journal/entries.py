"""The kinds of journal entries, and the JSON that each is stored as. No other module reads or writes that JSON."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json, to_json

from depute.records.commands import CommandEnding
from depute.records.errors import REFUSALS, StepFailed, lineage
from depute.records.outcomes import describe
from depute.records.redaction import redact_error
from depute.store.bindings.attempts import Addition

_VALUE = '{"value":'
_RAISES: dict[str, type[Exception]] = {**REFUSALS, "TimeoutError": TimeoutError}


@dataclass(frozen=True, slots=True)
class Value:
    """What a step or a call returned. It stays JSON text, which a typed decoder may then parse."""

    text: str

    @classmethod
    def of(cls, value: object) -> Self:
        return cls(to_json(value).decode())

    def parsed(self) -> Any:
        return from_json(self.text)


@dataclass(frozen=True, slots=True)
class Failure:
    """What a step raised."""

    type: str
    message: str
    lineage: list[str]

    @classmethod
    def of(cls, error: BaseException) -> Self:
        kind = error.error_type if isinstance(error, StepFailed) else type(error).__name__
        return cls(kind, describe(error), list(lineage(error)))


@dataclass(frozen=True, slots=True)
class FailedCommand:
    """A command that exited with an error, was killed or ran out of time."""

    ending: CommandEnding


@dataclass(frozen=True, slots=True)
class Refusal:
    """What any other call raised. Code that caught it must take the same path in a replay."""

    refused: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(type(error).__name__, redact_error(str(error)))

    def error(self) -> Exception:
        return _RAISES[self.refused](self.message)


@dataclass(frozen=True, slots=True)
class Child:
    """An attempt that was accepted, whether a `wait()` for all children covers it, and its place among them."""

    child: str
    awaited: bool
    place: int


@dataclass(frozen=True, slots=True)
class Staged:
    """What a turn appended from inside a step, and its place among all that the turn appended."""

    staged: list[Addition]
    place: int


@dataclass(frozen=True, slots=True)
class Read:
    """The attempts whose results a wait returned, and whether any failed or time ran out."""

    read: list[str]
    failed: bool


@dataclass(frozen=True, slots=True)
class Claiming:
    """The results that a turn's `wait()` for all children set out to claim, and whether each is its own child."""

    claiming: dict[str, bool]


Entry = Value | Failure | FailedCommand | Refusal | Child | Staged | Read | Claiming
FAILURES = (Failure, FailedCommand, Refusal)
_BY_KEY: dict[str, type[Entry]] = {
    "refused": Refusal,
    "child": Child,
    "staged": Staged,
    "read": Read,
    "claiming": Claiming,
}


def dump(entry: Entry) -> bytes:
    match entry:
        case Value(text):
            return f"{_VALUE}{text}}}".encode()
        case Failure():
            return to_json({"error": entry})
        case FailedCommand(ending):
            return to_json({"error": ending})
    return to_json(entry)


def load(text: str) -> Entry:
    if text.startswith(_VALUE):
        return Value(text[len(_VALUE) : -1])
    fields = from_json(text)
    if error := fields.get("error"):
        return FailedCommand(CommandEnding(**error)) if "exit_code" in error else Failure(**error)
    return next(kind for key, kind in _BY_KEY.items() if key in fields)(**fields)


def preview(head: str, is_whole: bool) -> tuple[str, bool]:
    """What to show people of an entry that begins with `head`, and whether it is a failure."""
    if head.startswith(_VALUE):
        return head[len(_VALUE) : -1 if is_whole else None], False
    fields = from_json(head, allow_partial="trailing-strings")
    if "error" in fields or "refused" in fields:
        return fields.get("error", fields).get("message", head), True
    return head, False


def activation_success(update: dict[str, Any], goto: list[str]) -> Value:
    """The entry of a workflow's activation that succeeded."""
    return Value.of({"update": update, "goto": goto})
