"""Passing a model's text on as it comes: to the attempt's output, and in a turn to its session's deltas."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import AgentStreamEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from depute.tasks.client.context import Context
from depute.tasks.core.unwrapping import unwrap


async def log_text(context: Context, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
    """Runs inside the step of a model's request, so the text of a request that is made again is withdrawn.

    In the output each answer ends its line. In the deltas a line break only parts two answers, so that the deltas of a
    single one add up to exactly its text.
    """
    resources, last = unwrap(context).resources, ""
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                if text and not last and resources.turn_log:
                    resources.turn_log.start_line()
                await context.log(text)
                last = text or last
    if last and not last.endswith("\n"):
        await resources.log.write("\n", is_streamed=False)
