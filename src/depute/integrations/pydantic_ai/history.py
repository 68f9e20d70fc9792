"""What one run adds to a transcript, and what its history processors make of the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import CompactionPart, ModelMessage, SystemPromptPart, UserPromptPart, repair_messages
from pydantic_ai.models import ModelRequestContext


def parts_of(messages: Iterable[ModelMessage]) -> Iterator[Any]:
    return (part for message in messages for part in message.parts)


def without(messages: Iterable[ModelMessage], unwanted: Iterable[Any]) -> list[ModelMessage]:
    """The messages but for those very parts, and but for any message that this leaves empty."""
    ids = set(map(id, unwanted))
    kept = ((message, [part for part in message.parts if id(part) not in ids]) for message in messages)
    return [_with_parts(message, parts) for message, parts in kept if parts or not message.parts]


def _with_parts(message: Any, parts: list[Any]) -> Any:
    return replace(message, parts=parts)


class History(AbstractCapability[Any]):
    """Stands before the processors, so it sees each new message as it came, and then sees what they left."""

    def __init__(self, before: list[ModelMessage]) -> None:
        self.own: list[ModelMessage] = []
        """The run's messages, whatever became of them."""
        self._before = before
        self._seen = {id(part): part for part in parts_of(before)}
        self._summaries: set[int] = set()
        """The system prompts that a processor made. Any other is the agent's own, which each run puts in afresh."""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        self._note_own(messages)
        return messages

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if new := {id(part): part for part in parts_of(request_context.messages) if id(part) not in self._seen}:
            prompts = [part for part in self._seen.values() if isinstance(part, SystemPromptPart)]
            agents_own = [part for part in prompts if id(part) not in self._summaries]
            made = (part for part in new.values() if isinstance(part, SystemPromptPart) and part not in agents_own)
            self._summaries.update(map(id, made))
            self._seen |= new
        return request_context

    def compacted(self, messages: list[ModelMessage]) -> list[ModelMessage] | None:
        """The history that the run ended with, if it is worth storing in place of the earlier one."""
        self._note_own(messages)
        processed = self._storable(messages)
        if not _is_worth_keeping(_conversation([*self._before, *self.own]), _conversation(processed)):
            return None
        # A processor that cuts by count may have parted a tool's result from its call.
        return repair_messages(processed)

    def _storable(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """The next run would remove every system prompt, so a summary in one becomes a user's part."""
        prompts = [part for part in parts_of(messages) if isinstance(part, SystemPromptPart)]
        summaries = {id(part): UserPromptPart(part.content) for part in prompts if id(part) in self._summaries}
        return [
            _with_parts(message, [summaries.get(id(part), part) for part in message.parts])
            for message in without(messages, [part for part in prompts if id(part) not in summaries])
        ]

    def _note_own(self, messages: list[ModelMessage]) -> None:
        new = {id(part): part for part in parts_of(messages) if id(part) not in self._seen}
        own = {key for key, part in new.items() if not isinstance(part, SystemPromptPart | CompactionPart)}
        for message in messages:
            if parts := [part for part in message.parts if id(part) in own]:
                self.own.append(_with_parts(message, parts))
        self._seen |= new


def _conversation(messages: list[ModelMessage]) -> list[Any]:
    return [part for part in parts_of(messages) if not isinstance(part, SystemPromptPart)]


def _is_worth_keeping(original_parts: list[Any], processed_parts: list[Any]) -> bool:
    """An edit that is made in every turn of a history that still grows would store that history each time."""
    if list(map(id, original_parts)) == list(map(id, processed_parts)):
        return False
    original, processed = list(map(repr, original_parts)), list(map(repr, processed_parts))
    is_shorter = len(processed) < len(original)
    is_summarised_or_cut = is_shorter and (original[0] not in processed or not set(processed) <= set(original))
    return is_summarised_or_cut or 2 * sum(map(len, processed)) < sum(map(len, original))
