"""The app whose work tests/compatibility/format-1.jsonl holds. Its names, steps and arguments must stay as they are."""

import asyncio
import os
import socket
from typing import Annotated

from pydantic import BaseModel

from depute import Append, Budget, Collect, Depute, Goto, RetryAfter, Sum
from depute.tasks.core.unwrapping import unwrap
from tests.support.marks import mark

IS_WRITING = "FIXTURE_CLOCK_SHIFT" not in os.environ
LATER = 1800

app = Depute()
if not IS_WRITING:
    unwrap(app).store.clock_shift = int(os.environ["FIXTURE_CLOCK_SHIFT"])
elif "FIXTURE_HOST" in os.environ:
    socket.gethostname = lambda: os.environ["FIXTURE_HOST"]


async def hold(name):
    """Where the work stands in the fixture."""
    if IS_WRITING:
        mark(f"holding {name}")
        await asyncio.Event().wait()


async def step(ctx, name):
    """Each is marked when it runs, which a journaled one must not do again."""
    return await ctx.step(name, lambda: mark(name) or name)


class Note(BaseModel):
    text: str
    weights: list[float] = []


@app.subagent()
async def echo(ctx, note: Note) -> Note:
    await ctx.log(f"{note.text}\n")
    await ctx.append({"role": "system", "content": "Be brief."}, note.text)
    return note


@app.subagent(rate="1000/s")
async def repeat(ctx, times: int) -> str:
    return "é" * times


@app.subagent()
async def paused(ctx) -> str:
    return "unpaused"


@app.subagent()
async def fail(ctx) -> None:
    raise ValueError("no good")


@app.subagent(isolation="worktree")
async def in_worktree(ctx) -> str:
    return (await ctx.exec(["cat", "file"])).output


@app.subagent(role="plan", budget=Budget(tokens=10))
async def midway(ctx) -> list:
    before = await step(ctx, "before")
    await ctx.spend(tokens=6)
    await ctx.append("once")
    child = await (await ctx.delegate(repeat, 2)).result()
    printed = (await ctx.exec(["sh", "-c", 'echo "command $$" >> "$MARKS"; echo printed'])).output
    await ctx.log("halfway\n")
    await hold("midway")
    return [before, child, printed, await ctx.messages(), await ctx.transcript(), await step(ctx, "after")]


@app.subagent()
async def lost_twice(ctx) -> int:
    await hold("lost_twice")
    return ctx.generation


@app.subagent()
async def stubborn(ctx) -> None:
    try:
        await hold("stubborn")
    finally:
        await hold("stubborn's clean-up")


@app.subagent()
async def sleeper(ctx) -> str:
    await step(ctx, "before the sleep")
    await ctx.sleep(LATER)
    return await step(ctx, "after the sleep")


@app.subagent()
async def asker(ctx) -> Note:
    return await ctx.ask("Which note?", Note, data={"hint": 1})


@app.subagent()
async def parent(ctx) -> list:
    await ctx.delegate(repeat, 1)
    await ctx.delegate(repeat, 3, delay=LATER)
    return [result.output for result in await ctx.wait()]


@app.subagent()
async def returned_early(ctx) -> str:
    await ctx.delegate(repeat, 4, delay=LATER)
    return await step(ctx, "returned")


@app.subagent()
async def cooling(ctx) -> str:
    if IS_WRITING:
        raise RetryAfter(LATER)
    return "cooled"


@app.subagent(concurrency=1, session_concurrency=1)
async def limited(ctx, asks: bool) -> bool:
    if asks:
        return await ctx.ask("Go on?")
    await hold("limited")
    return False


app.command("print", ["printf", "%s\\n", "{input}"], pty=True)
app.command("tail", ["sh", "-c", 'echo started; [ -n "$FIXTURE_CLOCK_SHIFT" ] || sleep 1000'], recoveries=1)


@app.continuation(profile="reply")
async def reply(turn) -> None:
    outputs = [result.output for result in turn.results]
    await turn.step("think", mark, f"think {outputs}")
    await turn.append({"role": "assistant", "content": outputs})
    if turn.session_id == "continuing":
        await hold("reply")


@app.continuation(profile="broken", retries=0)
async def broken(turn) -> None:
    raise RuntimeError("no model")


class Work(BaseModel):
    stop_at: str = ""
    rounds: Annotated[int, Sum] = 0
    squares: Annotated[list[int], Collect] = []
    trail: Annotated[list[str], Append] = []


flow = app.workflow("flow", Work, exports=["rounds"])


@flow.node()
async def loop(ctx, state):
    mark(f"{state.stop_at}: loop {state.rounds}")
    update = {"rounds": 1, "trail": ["loop"]}
    return update if state.rounds else Goto("loop", update=update)


@flow.node(after=loop, each=lambda state: [2, 3], concurrency=1)
async def square(ctx, state, item):
    mark(f"{state.stop_at}: square {item}")
    if (item, state.stop_at) == (3, "wave"):
        await hold("square")
    if (item, state.stop_at, IS_WRITING) == (3, "failure", True):
        raise ValueError("not yet")
    return {"squares": [item * item]}


@flow.node(after=square, recoveries=0)
async def publish(ctx, state):
    mark(f"{state.stop_at}: publish")
    if state.stop_at == "loss":
        await hold("publish")
    return {"trail": ["publish"]}
