"""Passing a model's text on as it comes: to the attempt's output, and in a turn to its session's deltas."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import AgentStreamEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from depute.integrations.runs.model_calls import AnswerText
from depute.tasks.client.context import Context


async def log_text(context: Context, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
    """Runs inside the step of a model's request, so the text of a request that is made again is withdrawn."""
    answer = AnswerText(context)
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                await answer.add(text)
    await answer.end()
