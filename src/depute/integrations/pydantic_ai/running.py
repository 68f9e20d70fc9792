"""One run of an agent inside an attempt or a turn."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import ModelRequest, UserContent
from pydantic_core import to_json

from depute.integrations.pydantic_ai import transcripts
from depute.integrations.pydantic_ai.durability import Durability, journaled
from depute.integrations.pydantic_ai.history import History, without
from depute.integrations.pydantic_ai.streaming import log_text
from depute.integrations.pydantic_ai.supervisor import Supervisor
from depute.integrations.pydantic_ai.toolset import Tools
from depute.integrations.runs.options import OVERLOAD_RETRIES, Limits, RunOptions
from depute.records.errors import InvalidInput, RetryAfter
from depute.records.options import Budget
from depute.tasks.client.context import Context
from depute.tasks.client.turn import Turn
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.tools.offer import Subagents

Out = TypeVar("Out")
Prompt = str | Sequence[UserContent]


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
    overload_retries: int = OVERLOAD_RETRIES,
    limits: Limits = (),
    reserve: Budget | None = None,
    usage_limits: UsageLimits | None = None,
    history: bool | None = None,
) -> AgentRunResult[Out]:
    """Runs the agent with every model request and tool call journaled, and may let it delegate to `subagents`.

    With `history` it goes on from the transcript and adds to it: by default everywhere but in a workflow, whose nodes
    share one. In a turn it is also given the turn's results, and answers the message that was sent.
    """
    if not isinstance(ctx, Context):
        raise InvalidInput("run takes the context of an `async def` subagent or node, or a turn")
    options = RunOptions(subagents, retry, stream, request_timeout, overload_retries, limits, reserve)
    history = unwrap(ctx).owner.assignment["kind"] != "workflow" if history is None else history
    results = ctx.prompt if isinstance(ctx, Turn) else ""
    inputs = ctx.inputs if isinstance(ctx, Turn) else []
    if prompt is None and inputs and not transcripts.messages(inputs):
        prompt = "\n".join(to_json(message).decode() for message in inputs)
    if prompt is None and not (results or inputs):
        raise InvalidInput("the agent has nothing to answer; pass a prompt")
    identity = unwrap(ctx).owner.identify("agent", [agent.name, prompt if isinstance(prompt, str) else None])
    async with journaled(ctx, identity, options) as journal:
        entries = await unwrap(ctx).parent.own_transcript.read_for_agent() if history else inputs
        before, tools = transcripts.messages(entries), ctx.tools(options.subagents, retry=retry, schedules=schedules)
        opening = [ModelRequest(parts=[transcripts.Results.of(results)])] if prompt is None and results else []
        if prompt is None and not opening and not (before and isinstance(before[-1], ModelRequest)):
            raise InvalidInput("the turn's message has been answered; pass a prompt")
        supervisor, watched = (
            Supervisor(ctx, tools, journal.meter, "" if opening else results),
            History([*before, *opening]),
        )
        capabilities: list[AbstractCapability[Any]] = [
            *([watched] if history else []),
            supervisor,
            Durability(name="agent", event_stream_handler=partial(log_text, ctx) if stream else None),
        ]
        if before or opening:
            # pydantic-ai leaves out the agent's system prompt once there is a history, which may be another agent's.
            capabilities.insert(0, ReinjectSystemPrompt(replace_existing=True))
        toolset = Tools(tools)
        try:
            result = await agent.run(
                prompt,
                message_history=[*before, *opening],
                instructions=transcripts.instructions(entries) or None,
                deps=deps,
                usage_limits=usage_limits,
                infer_name=False,
                toolsets=[] if toolset.is_empty else [toolset],  # a second toolset costs each request several tasks
                capabilities=capabilities,
            )
        except Exception as error:
            if not unwrap(ctx).owner.is_explicit_turn and (seconds := await journal.cooldown(error)) is not None:
                raise RetryAfter(seconds) from error
            raise
        if history:
            compacted = watched.compacted(result.all_messages())
            new = result.new_messages() if compacted is None else watched.own
            await transcripts.store(ctx, [*opening, *without(new, supervisor.heard)], compacted)
            if isinstance(ctx, Turn):  # they are in the transcript now, where another run of this turn finds them
                ctx.exclude([one.attempt_id for one in ctx.results])
    return result
