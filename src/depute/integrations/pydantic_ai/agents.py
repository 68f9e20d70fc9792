"""Declaring an existing agent to an app."""

from collections.abc import Callable
from typing import Any, Generic, TypedDict, TypeVar, Unpack, get_origin

from pydantic_ai import AgentRunResult, NativeOutput, PromptedOutput, ToolOutput, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_core import to_json

from depute.app import Depute
from depute.integrations.pydantic_ai.running import Prompt, run
from depute.records.errors import InvalidInput
from depute.records.names import check_seconds
from depute.records.options import SubagentOptions
from depute.tasks.client.context import Context
from depute.tasks.client.turn import Turn
from depute.tasks.engine.subagents import Subagent
from depute.tasks.tools.offer import Subagents, check_subagents

Out = TypeVar("Out")
Deps = Callable[[Context], Any] | None


class ContinuationOptions(TypedDict, total=False):
    version: str
    queue: str | None
    timeout: float | None
    retries: int


def subagent(
    app: Depute,
    agent: AbstractAgent[Any, Out],
    *,
    name: str | None = None,
    description: str | None = None,
    input_type: Any = str,
    deps: Deps = None,
    subagents: Subagents = (),
    retry: bool = False,
    stream: bool = True,
    request_timeout: float | None = 600,
    usage_limits: UsageLimits | None = None,
    **options: Unpack[SubagentOptions],
) -> Subagent[Any, Out]:
    """Declares the agent as a subagent. Its input is its prompt, as JSON if it is not text."""
    runner = _Runner(agent, deps, subagents, retry, stream, request_timeout, usage_limits)
    if not (name := name or agent.name):
        raise InvalidInput("the agent has no name; pass name= here or to Agent()")

    async def function(ctx: Context, task: Any) -> Out:
        return (await runner.run(ctx, task if isinstance(task, str) else to_json(task).decode())).output

    function.__doc__ = description or agent.description
    function.__annotations__ = {"task": input_type, "return": _output_type(agent)}
    return app.subagent(name=name, **options)(function)


def parent(
    app: Depute,
    agent: AbstractAgent[Any, Out],
    *,
    profile: str = "default",
    deps: Deps = None,
    subagents: Subagents = None,
    retry: bool = False,
    schedules: bool = False,
    stream: bool = True,
    request_timeout: float | None = 600,
    usage_limits: UsageLimits | None = None,
    **options: Unpack[ContinuationOptions],
) -> "Parent[Out]":
    """Makes the agent the parent of the profile's sessions: it answers what they are sent, and their results."""
    runner = _Runner(agent, deps, subagents, retry, stream, request_timeout, usage_limits, schedules)

    @app.continuation(profile=profile, **options)
    async def wake(turn: Turn) -> None:
        await runner.run(turn, None)

    return Parent(app, profile, runner)


class Parent(Generic[Out]):
    """An agent that holds conversations. `parent` makes one."""

    def __init__(self, app: Depute, profile: str, runner: "_Runner[Out]") -> None:
        self._app, self._profile, self._runner = app, profile, runner

    async def run(
        self,
        session_id: str,
        prompt: Prompt,
        *,
        key: str | None = None,
        timeout: float | None = None,
        interrupt: bool = False,
    ) -> AgentRunResult[Out]:
        """Answers a user in one turn, which commits the messages. The options are those of `Session.turn`."""
        session = self._app.session(session_id, profile=self._profile)
        async with session.turn(key=key, timeout=timeout, interrupt=interrupt) as turn:
            return await self._runner.run(turn, prompt)


class _Runner(Generic[Out]):
    def __init__(
        self,
        agent: AbstractAgent[Any, Out],
        deps: Deps,
        subagents: Subagents,
        retry: bool,
        stream: bool,
        request_timeout: float | None,
        usage_limits: UsageLimits | None,
        schedules: bool = False,
    ) -> None:
        if not isinstance(agent, AbstractAgent):
            raise InvalidInput(f"this takes the app and a pydantic-ai Agent, not {type(agent).__name__}")
        if deps is not None and not callable(deps):
            raise InvalidInput("deps is a function that is given Depute's context, such as lambda ctx: Deps(...)")
        check_seconds("request_timeout", request_timeout)
        self._agent, self._deps = agent, deps
        self._options: dict[str, Any] = {
            "subagents": check_subagents(subagents),
            "retry": retry,
            "schedules": schedules,
            "stream": stream,
            "request_timeout": request_timeout,
            "usage_limits": usage_limits,
        }

    async def run(self, ctx: Context, prompt: Prompt | None) -> AgentRunResult[Out]:
        return await run(ctx, self._agent, prompt, deps=self._deps(ctx) if self._deps else None, **self._options)


def _output_type(agent: AbstractAgent[Any, Any]) -> Any:
    """The agent's output type if that is a plain type. With functions, lists and markers, any JSON."""
    declared: Any = agent.output_type
    if isinstance(declared, ToolOutput):
        declared = declared.output
    elif isinstance(declared, NativeOutput | PromptedOutput):
        declared = declared.outputs
    return declared if isinstance(declared, type) or get_origin(declared) else Any
