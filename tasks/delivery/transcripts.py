"""The entries of transcripts, on their way to and from the store."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from depute.records.errors import InvalidInput
from depute.records.settings import Settings
from depute.records.values import JSON
from depute.store.bindings.attempts import TranscriptEntry
from depute.store.bindings.objects import Span
from depute.store.reading import read_spans
from depute.store.store import Store


def transcript_entries(values: Iterable[object], settings: Settings) -> list[TranscriptEntry]:
    """Encodes the entries of one append. They are bounded together, since one script stores them all."""
    entries, size = [], 0
    for value in values:
        text = JSON.encode("a transcript entry", value, settings)
        if (size := size + len(text.encode())) > settings.max_value_bytes:
            raise InvalidInput(
                f"the entries of one append are past the limit of {settings.max_value_bytes:,} bytes as JSON "
                "(max_value_bytes); append fewer at a time"
            )
        plain = decode_entry(text)
        entries.append(TranscriptEntry(text=text, system=isinstance(plain, dict) and plain.get("role") == "system"))
    return entries


def decode_entry(text: str) -> Any:
    return JSON.decode("a transcript entry", text)


def log_of(sid: str, agent_id: str | None = None) -> str:
    """The log of what was appended to a session's transcript, or to that of one of its agents."""
    return f"transcript:{sid}" if agent_id is None else f"transcript:{sid}/{agent_id}"


def spans_seen(journaled: Any, own_log: str) -> list[Span]:
    """What a read of a transcript showed. Format 1 journaled only how long its own log was."""
    return [(own_log, 0, journaled)] if isinstance(journaled, int) else [tuple(span) for span in journaled]


async def read_entries(store: Store, spans: Iterable[Span]) -> list[Any]:
    return [decode_entry(text) for text in await read_spans(store, spans)]


async def read_transcript(
    store: Store, session_id: str, start: int = 0, stop: float = math.inf, *, compacted: bool = False
) -> list[Any]:
    """The entries of a session's transcript from one position to another."""
    spans = from_json(await store.see_transcript(None, session_id=session_id, compacted=compacted))["value"]
    return await read_entries(store, between(spans, start, stop))


def between(spans: Sequence[Span], start: int, stop: float) -> Iterator[Span]:
    position = 0
    for log, first, end in spans:
        yield log, first + max(start - position, 0), int(min(end, first + stop - position))
        position += end - first
