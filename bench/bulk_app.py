"""The Depute app that the benchmarks of large values run."""

import base64
import os
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from depute import Context, Depute
from depute.integrations.pydantic_ai import subagent

STEPS, STEP_BYTES = 40, 25_000

app = Depute()


def noise(size: int = STEP_BYTES) -> str:
    return base64.b85encode(os.urandom(size)).decode()[:size]


@app.subagent()
async def echo(ctx: Context, number: int) -> int:
    return await ctx.step("echo", lambda: number)


@app.subagent()
async def reader(ctx: Context, pauses: bool) -> float:
    """Returns when it had all its pages again."""
    for number in range(STEPS):
        await ctx.step(f"page {number}", noise)
    caught_up_at = time.time()
    if pauses:
        await ctx.ask("Go on?")
    return caught_up_at


@app.subagent()
async def hoarder(ctx: Context) -> None:
    """Leaves much for one purge to drop: 2,000 objects, and 30 commands that each print 0.5 MB."""
    for number in range(2000):
        await ctx.step(f"page {number}", noise)
    for _ in range(30):
        await ctx.exec(["seq", "90000"])


@app.subagent(inherit="full")
async def heir(ctx: Context) -> int:
    return len(await ctx.transcript())


async def write(messages: list[Any], info: Any) -> AsyncIterator[Any]:
    """A model that streams a long answer at each call, and asks for a tool at all but the last."""
    calls = sum(message.kind == "response" for message in messages) + 1
    if calls > STEPS:
        yield "Done."
        return
    for _ in range(25):
        yield noise(STEP_BYTES // 25)
    yield {0: DeltaToolCall(name="save", json_args="{}", tool_call_id=f"call {calls}")}


def save() -> str:
    return "saved"


writer = subagent(
    app,
    Agent(FunctionModel(stream_function=write), name="writer", instructions=noise(2000), tools=[save]),
    usage_limits=UsageLimits(request_limit=100),
)
