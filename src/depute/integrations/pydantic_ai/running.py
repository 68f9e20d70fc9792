"""One run of an agent inside an attempt or a turn."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import ModelHTTPError, ModelQuotaExceededError
from pydantic_ai.messages import ModelRequest, UserContent
from pydantic_core import to_json

from depute.integrations.pydantic_ai import transcripts
from depute.integrations.pydantic_ai.durability import Durability, journaled
from depute.integrations.pydantic_ai.history import History, without
from depute.integrations.pydantic_ai.streaming import log_text
from depute.integrations.pydantic_ai.supervisor import Supervisor
from depute.integrations.pydantic_ai.toolset import Tools
from depute.records.errors import InvalidInput, RetryAfter
from depute.records.names import check_seconds
from depute.tasks.client.context import Context
from depute.tasks.client.turn import Turn
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.tools.offer import Subagents

Out = TypeVar("Out")
Prompt = str | Sequence[UserContent]
_DEFAULT_COOLDOWN_SECONDS = 5


async def run(
    ctx: Context,
    agent: AbstractAgent[Any, Out],
    prompt: Prompt | None = None,
    *,
    deps: Any = None,
    subagents: Subagents = (),
    retry: bool = False,
    schedules: bool = False,
    stream: bool = True,
    request_timeout: float | None = 600,
    usage_limits: UsageLimits | None = None,
    history: bool | None = None,
) -> AgentRunResult[Out]:
    """Runs the agent with every model request and tool call journaled, and may let it delegate to `subagents`.

    With `history` it goes on from the transcript and adds to it: by default everywhere but in a workflow, whose nodes
    share one. In a turn it is also given the turn's results, and answers the message that was sent.
    """
    if not isinstance(ctx, Context):
        raise InvalidInput("run takes the context of an `async def` subagent or node, or a turn")
    check_seconds("request_timeout", request_timeout)
    history = unwrap(ctx).owner.assignment["kind"] != "workflow" if history is None else history
    results = ctx.prompt if isinstance(ctx, Turn) else ""
    inputs = ctx.inputs if isinstance(ctx, Turn) else []
    if prompt is None and inputs and not transcripts.messages(inputs):
        prompt = "\n".join(to_json(message).decode() for message in inputs)
    if prompt is None and not (results or inputs):
        raise InvalidInput("the agent has nothing to answer; pass a prompt")
    identity = unwrap(ctx).owner.identify("agent", [agent.name, prompt if isinstance(prompt, str) else None])
    async with journaled(ctx, identity, request_timeout):
        entries = await unwrap(ctx).parent.own_transcript.read_for_agent() if history else inputs
        before, tools = transcripts.messages(entries), ctx.tools(subagents, retry=retry, schedules=schedules)
        opening = [ModelRequest(parts=[transcripts.Results.of(results)])] if prompt is None and results else []
        if prompt is None and not opening and not (before and isinstance(before[-1], ModelRequest)):
            raise InvalidInput("the turn's message has been answered; pass a prompt")
        supervisor, watched = Supervisor(ctx, tools, "" if opening else results), History([*before, *opening])
        capabilities: list[AbstractCapability[Any]] = [
            watched,
            supervisor,
            Durability(name="agent", event_stream_handler=partial(log_text, ctx) if stream else None),
        ]
        if before or opening:
            # pydantic-ai leaves out the agent's system prompt once there is a history, which may be another agent's.
            capabilities.insert(0, ReinjectSystemPrompt(replace_existing=True))
        try:
            result = await agent.run(
                prompt,
                message_history=[*before, *opening],
                instructions=transcripts.instructions(entries) or None,
                deps=deps,
                usage_limits=usage_limits,
                infer_name=False,
                toolsets=[Tools(tools)],
                capabilities=capabilities,
            )
        except Exception as error:
            if (seconds := _cooldown(error)) is not None and not unwrap(ctx).owner.is_explicit_turn:
                raise RetryAfter(seconds) from error
            raise
        if history:
            compacted = watched.compacted(result.all_messages())
            new = result.new_messages() if compacted is None else watched.own
            await transcripts.store(ctx, [*opening, *without(new, supervisor.heard)], compacted)
            if isinstance(ctx, Turn):  # they are in the transcript now, where another run of this turn finds them
                ctx.exclude([one.attempt_id for one in ctx.results])
    return result


def _cooldown(error: BaseException) -> float | None:
    """How long to wait, if the model, or one of a fallback's models, was only rate limited."""
    if isinstance(error, ExceptionGroup):
        return min((seconds for one in error.exceptions if (seconds := _cooldown(one)) is not None), default=None)
    if isinstance(error, ModelHTTPError) and error.status_code == 429:
        seconds = _DEFAULT_COOLDOWN_SECONDS if error.retry_after is None else error.retry_after
        return None if isinstance(error, ModelQuotaExceededError) else seconds
    return None
