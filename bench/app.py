"""The Depute app that the benchmarks run."""

import asyncio
import ctypes
import os
import time
from typing import Annotated

from pydantic import BaseModel

from depute import Append, Context, Depute, Goto, Turn

app = Depute()


@app.subagent()
async def echo(ctx: Context, number: int) -> int:
    return number


for index in range(int(os.environ.get("BENCH_DEFINITIONS", 0))):
    app.subagent(name=f"echo{index}")(echo.function)


@app.subagent(concurrency=1)
async def limited(ctx: Context, number: int) -> int:
    return number


async def add_one(number: int) -> int:
    return number + 1


@app.subagent()
async def steps(ctx: Context, up_to: int) -> int:
    count = 0
    for index in range(up_to):
        count = await ctx.step(f"step {index}", add_one, count)
    return count


@app.subagent()
async def sleeper(ctx: Context, seconds: float) -> int:
    await ctx.sleep(seconds)
    return ctx.generation


@app.subagent()
async def napper(ctx: Context, seconds: float) -> int:
    """Unlike `sleeper`, it keeps its slot, as a model call would."""
    await asyncio.sleep(seconds)
    return ctx.generation


@app.subagent()
async def victim(ctx: Context) -> float:
    if ctx.generation == 1:
        await asyncio.sleep(3600)
    return time.time()


@app.subagent()
async def cruncher(ctx: Context, seconds: int) -> int:
    await ctx.step("crunch", ctypes.PyDLL(None).sleep, seconds)  # a call through PyDLL keeps the GIL
    return ctx.generation


@app.continuation(profile="woken")
async def wake(turn: Turn) -> None:
    await turn.append(time.time())


@app.celery.task(name="plain")
def plain(path: str) -> None:
    with open(path, "w") as file:
        file.write(str(time.time()))


class Count(BaseModel):
    up_to: int
    count: int = 0


counting = app.workflow("counting", Count)


@counting.node()
async def count(ctx: Context, state: Count) -> dict[str, int] | Goto:
    update = {"count": state.count + 1}
    return Goto("count", update=update) if state.count + 1 < state.up_to else update


class Notes(BaseModel):
    size: int
    notes: Annotated[list[str], Append] = []


looping, fanning = app.workflow("looping", Notes), app.workflow("fanning", Notes)


@looping.node()
async def note(ctx: Context, state: Notes) -> dict[str, list[str]] | Goto:
    update = {"notes": [f"note {len(state.notes):06}"]}
    return Goto("note", update=update) if len(state.notes) + 1 < state.size else update


@fanning.node(each=lambda state: range(state.size))
async def note_each(ctx: Context, state: Notes, item: int) -> dict[str, list[str]]:
    return {"notes": [f"note {item:06}"]}
