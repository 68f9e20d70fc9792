"""An agent of the OpenAI Agents SDK as a session's parent."""
# ruff: noqa: E402 (the check for the library comes before its import)

from functools import partial
from typing import Any

from depute.extras import require

require("openai-agents", "agents")

from agents import Agent, FunctionTool, Runner, RunResult
from agents.tool_context import ToolContext

from depute.records.errors import InvalidInput
from depute.tasks.client.delegator import Delegator
from depute.tasks.client.turn import Turn
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.tools.offer import Subagents

__all__ = ["run", "tools"]


def tools(delegator: Delegator, subagents: Subagents = None, *, retry: bool = False) -> list[FunctionTool]:
    """Depute's tools for a session, a turn or a context."""
    toolset = delegator.tools(subagents, retry=retry)

    async def invoke(name: str, context: ToolContext[Any], arguments: str) -> str:
        return str(await toolset.call(name, arguments, context.tool_call_id))

    return [
        FunctionTool(name, description, schema, partial(invoke, name), strict_json_schema=False)
        for name, description, schema in unwrap(toolset).specs()
    ]


async def run(
    turn: Turn,
    agent: Agent[Any],
    prompt: str | None = None,
    *,
    subagents: Subagents = None,
    retry: bool = False,
    **options: Any,
) -> RunResult:
    """Runs the agent on the transcript, the turn's results and the prompt. Its new items commit with the turn.

    The options are those of `Runner.run`.
    """
    if not isinstance(turn, Turn):
        raise InvalidInput("run takes a turn: `async with session.turn() as turn`, or an async continuation's")
    taken = await unwrap(turn.tools(subagents)).taken_before()
    news = [{"role": "user", "content": str(text)} for text in (turn.prompt, *taken, prompt) if text]
    if not news:
        raise InvalidInput("the agent has nothing to answer; pass a prompt")
    items: list[Any] = [*await turn.transcript(), *news]
    equipped = agent.clone(tools=[*agent.tools, *tools(turn, subagents, retry=retry)])
    result = await Runner.run(equipped, items, **options)
    added: list[Any] = [*news, *(item.to_input_item() for item in result.new_items)]
    for item in added:  # one append is bounded, and a run that was paid for must not fail for its length
        await turn.append(item)
    # Another run of this turn finds them in the transcript.
    turn.exclude([*(one.attempt_id for one in turn.results), *(one for reply in taken for one in reply.attempt_ids)])
    return result
