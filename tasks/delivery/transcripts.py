"""The entries of transcripts, on their way to and from the store."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from depute.records.errors import InvalidInput
from depute.records.settings import Settings
from depute.records.values import JSON
from depute.store.bindings.attempts import TranscriptEntry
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
        plain = JSON.decode("a transcript entry", text)
        entries.append(TranscriptEntry(text=text, system=isinstance(plain, dict) and plain.get("role") == "system"))
    return entries


async def read_transcript(
    store: Store, session_id: str, start: int = 0, stop: int | None = None, agent_id: str | None = None
) -> list[Any]:
    entries: list[Any] = []
    read = partial(store.read_transcript, session_id=session_id, agent_id=agent_id, stop=stop)
    while start + len(entries) != stop and (page := await read(start=start + len(entries))):
        entries += (JSON.decode("a transcript entry", text) for text in page)
    return entries
