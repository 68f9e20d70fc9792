"""What users may say about a command, and how one ended."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Annotated, Any, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from depute.records.attempts import Record
from depute.records.names import PositiveSeconds
from depute.records.options import Options
from depute.records.turn_states import Detectable

EXEC = "exec"
Word = str | PathLike[str]
Pattern = str | re.Pattern[str]
Detect = Mapping[Detectable, Pattern | Sequence[Pattern]]


def _as_argv(argv: Any) -> Any:
    if isinstance(argv, str | bytes):
        raise ValueError("no shell is involved, so pass a list such as ['pytest', '-q']")
    return argv


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a program cannot be passed a NUL")
    return text


# Asking for a length makes pydantic refuse a lone surrogate.
Text = Annotated[str, Field(min_length=0)]
Argument = Annotated[
    Text,
    BeforeValidator(lambda word: fspath(word) if isinstance(word, PathLike) else word),
    AfterValidator(_without_nul),
]
Patterns = Annotated[
    list[re.Pattern[str]], BeforeValidator(lambda given: [given] if isinstance(given, str | re.Pattern) else given)
]


class CommandSpec(Options):
    argv: Annotated[list[Argument], Field(min_length=1), BeforeValidator(_as_argv)]
    cwd: Argument | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Argument | None] | None = None
    input: Text | None = None
    pty: bool = False
    background: bool = False
    timeout: PositiveSeconds | None = None
    check: bool = True
    label: Text | None = None
    writes: bool = True
    detect: dict[Detectable, Patterns] | None = None
    key: Any = None


class ExecOptions(TypedDict, total=False):
    """`CommandSpec` as keyword arguments."""

    cwd: Word | None
    env: Mapping[str, str | None] | None
    input: str | None
    pty: bool
    background: bool
    timeout: float | None
    check: bool
    label: str | None
    writes: bool
    detect: Detect | None
    key: str | None


class CommandEnding(Record):
    """As the journal keeps it."""

    execution_id: str
    label: str
    exit_code: int
    output: str
    output_truncated: bool
    timed_out: bool
    was_killed: bool
