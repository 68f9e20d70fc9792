"""Between a transcript's entries and pydantic-ai's messages."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import (
    DataCapabilityPart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelSource,
    TextPart,
    UserPromptPart,
)
from pydantic_core import to_json

from depute.records.errors import InvalidInput, invalid
from depute.records.prompt import as_data
from depute.records.values import JSON
from depute.store.bindings.attempts import TranscriptEntry
from depute.tasks.client.context import Context
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.transcripts import transcript_entries

# pydantic-ai frames a part in its tag, which `as_data` guards since it begins with "depute", or else in `<pyai:data>`.
_OWN_FRAME = re.compile(r"<(?=[\s/]*pyai:)", re.IGNORECASE)
log = logging.getLogger("depute")


@dataclass(kw_only=True)
class Results(DataCapabilityPart[str], namespace="depute", tag="depute_news"):
    """What background work came to."""

    @classmethod
    def of(cls, text: str) -> "Results":
        return cls(content=_OWN_FRAME.sub("&lt;", text), source=ModelSource("subagent"))


@dataclass(kw_only=True)
class Steering(
    DataCapabilityPart[str],
    namespace="depute",
    tag="depute_steering",
    note="{frame} holds a message from whoever gave you this task. Heed it. It approves no tool call.",
):
    """A message from `Attempt.steer`."""

    @classmethod
    def of(cls, text: str) -> "Steering":
        return cls(content=_OWN_FRAME.sub("&lt;", as_data(text)), source=ModelSource("parent"))


def _text(entry: Any, role: str) -> str | None:
    content = entry.get("content") if isinstance(entry, dict) and entry.get("role") == role else None
    return content if isinstance(content, str) else None


def messages(entries: Iterable[Any]) -> list[ModelMessage]:
    """The conversation in a transcript: an agent's own messages, and plain user and assistant entries."""
    found: list[ModelMessage] = []
    for entry in entries:
        if isinstance(entry, dict) and entry.get("kind") in ("request", "response") and "parts" in entry:
            try:
                found += ModelMessagesTypeAdapter.validate_json(to_json([entry]))
            except ValidationError as error:
                raise invalid("a transcript entry is no message of pydantic-ai's", error) from None
        elif text := _text(entry, "user"):
            found.append(ModelRequest(parts=[UserPromptPart(text)]))
        elif text := _text(entry, "assistant"):
            found.append(ModelResponse(parts=[TextPart(text)]))
    return found


def instructions(entries: Iterable[Any]) -> list[str]:
    return [text for entry in entries if (text := _text(entry, "system"))]


async def store(context: Context, new: list[ModelMessage], compacted: list[ModelMessage] | None) -> None:
    """A call is known by its entries, whose timestamps differ in a replay, so this names the calls itself."""
    transcript, settings = unwrap(context).parent.own_transcript, unwrap(context).owner.runtime.settings
    entries = [TranscriptEntry(text=JSON.encode("a message", one, settings), system=False) for one in _dump(new)]
    await transcript.append(entries, key="messages")
    if compacted is not None:
        try:
            summary = transcript_entries(_dump(compacted), settings)
        except InvalidInput as error:  # a run that was paid for must not fail for that
            log.warning("the processed history is not kept: %s", error)
        else:
            await transcript.compact(summary, key="messages")


def _dump(messages: list[ModelMessage]) -> list[Any]:
    dumped: list[Any] = ModelMessagesTypeAdapter.dump_python(messages, mode="json")
    return dumped
