"""What the processes of a run saw, in files outside Redis.

Each process appends to a file of its own, with one write a line, so a kill can tear only a file's last line. A line is
written either before an act or after its acknowledgement, and may be missing if the process died in between. Times are
those of the monotonic clock, which the processes of one machine share.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar, cast, get_args


class Accepted(NamedTuple):
    """After `delegate`, `start` or `resume` returned."""

    attempt: str
    session: str
    request: str
    """Names what the caller meant to start once."""
    owed_to: str
    """The session or the attempt that is to get the result."""


class Began(NamedTuple):
    """As a subagent's function or a turn starts."""

    attempt: str
    session: str
    generation: int
    at: float
    request: str | None = None
    owed_to: str | None = None


class Ended(NamedTuple):
    """After anyone was told an outcome. What that caller could not see is None."""

    attempt: str
    status: str
    digest: str | None = None
    value: Any = None
    category: str | None = None
    error: str | None = None


class Waiting(NamedTuple):
    """Before a session's bare wait, for one attempt or for any."""

    wait: str
    session: str
    attempt: str | None = None


class Consumed(NamedTuple):
    """After a wait returned results that only one consumer may get."""

    consumer: str
    results: list[str]


class Entry(TypedDict):
    """What a turn appends."""

    turn: str
    generation: int
    after: int
    """How many entries the turn found."""
    results: list[str]


class Transcript(NamedTuple):
    """A session's, once it had gone quiet."""

    session: str
    entries: list[Entry]


class Wrote(NamedTuple):
    """After the store accepted a fenced write."""

    attempt: str
    generation: int
    sent_at: float


class Ledger(NamedTuple):
    """An agent's own transcript, to which each owner appends its generation and a count."""

    attempt: str
    entries: list[list[int]]


class Stepping(NamedTuple):
    """Inside a step's function."""

    step: str
    attempt: str
    session: str
    generation: int
    at: float


class Stepped(NamedTuple):
    """After a step returned. The fields are its value, and so name the call of it that was journaled."""

    step: str
    attempt: str
    generation: int


class Held(NamedTuple):
    """An owner had a turn or a limit at `since`, and a write that it sent at `until` was accepted."""

    kind: str
    what: str
    limit: int
    attempt: str
    since: float
    until: float


class Paced(NamedTuple):
    """A start under a rate limit, which the store allowed at some moment between the two times."""

    per_second: float
    asked_at: float
    began_at: float


class Expected(NamedTuple):
    """The only state in which that occurrence of a workflow may complete."""

    attempt: str
    state: dict[str, Any]


class Deleting(NamedTuple):
    """Before a session is deleted, after which nobody is owed its work."""

    session: str


class Up(NamedTuple):
    process: str


class Fault(NamedTuple):
    kind: str
    victim: str
    at: float


class Surprise(NamedTuple):
    """An error, a crash or a hang that no fault explains."""

    where: str
    what: str


class Process(NamedTuple):
    """One of the run's that was in the process table after the last attempt had ended."""

    pid: int
    argv: list[str]
    has_owner: bool


class Key(NamedTuple):
    """One that was in the store after retention had run out."""

    name: str
    expires: bool


Event = (
    Accepted | Began | Ended | Waiting | Consumed | Transcript | Wrote | Ledger | Stepping | Stepped | Held
    | Paced | Expected | Deleting | Up | Fault | Surprise | Process | Key
)  # fmt: skip
E = TypeVar("E", bound=Event)
_KINDS = {kind.__name__: kind for kind in get_args(Event)}


@cache
def _file(folder: str, pid: int) -> int:
    name = f"{os.environ.get('CHAOS_PROCESS', 'harness')}-{pid}.jsonl"
    return os.open(Path(folder, "observations", name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def note(*events: Event) -> None:
    lines = "".join(f"{json.dumps([type(event).__name__, *event])}\n" for event in events)
    os.write(_file(os.environ["CHAOS_FOLDER"], os.getpid()), lines.encode())


class Reader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "observations"
        self._offsets: dict[Path, int] = defaultdict(int)

    def news(self) -> Iterator[Event]:
        """The whole lines that have come since the last call."""
        for path in sorted(self._folder.iterdir()):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    kind, *fields = json.loads(line)
                    yield _KINDS[kind](*fields)


class Observations:
    def __init__(self, events: Iterable[Event]) -> None:
        self._events: dict[type, list[Event]] = defaultdict(list)
        for event in events:
            self._events[type(event)].append(event)

    def of(self, kind: type[E]) -> list[E]:
        return cast(list[E], self._events[kind])
