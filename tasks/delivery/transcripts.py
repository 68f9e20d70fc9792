"""The entries of transcripts, on their way to and from the store."""

from functools import partial
from typing import Any

from depute.records.settings import Settings
from depute.records.values import ANY
from depute.store.bindings.attempts import TranscriptEntry
from depute.store.store import Store


def transcript_entry(value: object, settings: Settings) -> TranscriptEntry:
    text = ANY.encode("a transcript entry", value, settings)
    plain = ANY.decode("a transcript entry", text)
    return TranscriptEntry(text=text, system=isinstance(plain, dict) and plain.get("role") == "system")


async def read_transcript(
    store: Store, session_id: str, start: int = 0, stop: int | None = None, agent_id: str | None = None
) -> list[Any]:
    entries: list[Any] = []
    read = partial(store.read_transcript, session_id=session_id, agent_id=agent_id, stop=stop)
    while start + len(entries) != stop and (page := await read(start=start + len(entries))):
        entries += (ANY.decode("a transcript entry", text) for text in page)
    return entries
