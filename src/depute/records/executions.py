"""The records of commands and logs, and pages of their output."""

from datetime import datetime
from typing import Annotated, Literal, Self, TypedDict

from pydantic import Field, model_validator

from depute.records.attempts import Record
from depute.records.options import Options

Source = Literal["output", "screen", "detection"]
ProcessStatus = Literal["running", "exited", "unknown"]
TurnState = Literal["busy", "awaiting_input", "awaiting_approval", "unknown"]
Coverage = Literal["none", "partial", "complete"]

MIN_PAGE_BYTES, MAX_PAGE_BYTES = 4, 65_536
MAX_IDS = 32


class PromptReceipt(Record):
    """The latest input that was written to the process."""

    number: int
    """How many inputs it has been sent."""
    size_bytes: int
    output_offset: int
    """Where its output stood, so that the answer begins there."""
    written_at: datetime


class ExecutionRecord(Record):
    """A command, what one owner of an attempt has logged, or a terminal that Depute did not start."""

    execution_id: str
    kind: Literal["command", "log", "outside"]
    attempt_id: str | None = None
    execution_token: str
    command_generation: int
    background_id: str | None = None
    cwd: str | None = None
    label: str | None = None

    process_status: ProcessStatus
    exit_code: int | None = None
    unknown_reason: str | None = None
    turn_state: TurnState = "unknown"
    explanation: str | None = None
    prompt_receipt: PromptReceipt | None = None

    first_observed_at: datetime
    last_observed_at: datetime
    finished_at: datetime | None = None
    expires_at: datetime | None = None

    sequence: int
    """Of its latest change, among all of the session's records."""
    state_sequence: int
    output_sequence: int = 0
    output_revision: int
    activity_seq: int
    output_activity_seq: int
    output_pending: bool
    """Activity has passed the last capture of output."""

    retained_start: int
    retained_end: int
    retained_bytes: int
    screen_retained_bytes: int
    output_truncated: bool
    """The head of the output is no longer kept."""
    runtime_output_truncated: bool = False
    """Some output never reached the store."""
    screen_truncated: bool = False
    output_coverage: Coverage
    dropped_output_file: str | None = None


class OutputPage(Record):
    execution_id: str | None
    """None only in a gap of `Attempt.output`, where a whole record is gone."""
    source: Source = "output"
    text: str = ""
    next_cursor: str
    has_more: bool = False
    gap: bool = False
    """Text is missing here. The page is empty, and its cursor goes on with what is kept."""
    resync_required: bool = False
    restarted: bool = False
    """In `Attempt.output`: the attempt ran again from here, so a step that was in flight repeats its output."""
    retained_start: int = 0
    retained_end: int = 0
    output_truncated: bool = False
    output_coverage: Coverage = "none"


class ExecutionList(Record):
    records: list[ExecutionRecord]
    """The latest to change comes first."""
    cursor: str
    """For `changes`."""


class ExecutionChanges(ExecutionList):
    sequence: int
    after_sequence: int
    missing_ids: list[str]
    resync_required: bool
    """A record was removed since the cursor, so list them again."""


class Observation(Record):
    """One item of `observe`: a record with a page, or else an error."""

    record: ExecutionRecord | None = None
    page: OutputPage | None = None
    error: str | None = None


Note = Annotated[str, Field(max_length=4096)]
Count = Annotated[int, Field(ge=0, le=10**13)]


class Capture(Options):
    """What is known of an outside terminal at one moment."""

    execution_token: Annotated[str, Field(min_length=1, max_length=512)] | None = None
    command_generation: Count | None = None
    background_id: Note | None = None
    cwd: Note | None = None
    label: Note | None = None
    process_status: Literal["running", "exited"] | None = None
    exit_code: Annotated[int, Field(ge=-(2**32), le=2**32)] | None = None
    turn_state: TurnState | None = None
    explanation: Note | None = None
    activity_seq: Count | None = None
    fragment: str | None = None
    snapshot: str | None = None
    screen: str | None = None
    detection: str | None = None
    runtime_output_truncated: bool | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.fragment is not None and self.snapshot is not None:
            raise ValueError("a capture has a fragment or a snapshot, not both")
        if self.exit_code is not None and self.process_status != "exited":
            raise ValueError("an exit_code needs process_status='exited'")
        return self


class CaptureOptions(TypedDict, total=False):
    """`Capture` as keyword arguments."""

    execution_token: str
    command_generation: int
    background_id: str
    cwd: str
    label: str
    process_status: Literal["running", "exited"]
    exit_code: int
    turn_state: TurnState
    explanation: str
    activity_seq: int
    fragment: str
    snapshot: str
    screen: str
    detection: str
    runtime_output_truncated: bool
