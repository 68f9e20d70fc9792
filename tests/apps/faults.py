"""Work that says how far it has come, and stays there until its test lets it go on."""

import asyncio
import ctypes
import os
import random
import shlex
import signal
import sys
import time
from contextlib import suppress

from depute import Depute
from tests.support import crashes
from tests.support.marks import gate, is_open, mark

crashes.arm()
app = Depute()


@app.subagent()
async def double(ctx, number: int) -> int:
    return 2 * number


@app.subagent()
def total(ctx, count: int) -> int:
    return sum(child.result() for child in ctx.delegate_many(double, range(count)))


async def hold(ctx, name: str) -> int:
    mark(name)
    await gate(name)
    return ctx.generation


held = app.subagent(name="held")(hold)
held_twice = app.subagent(name="held_twice", recoveries=1)(hold)
held_once = app.subagent(name="held_once", recoveries=0)(hold)
held_aside = app.subagent(name="held_aside", queue="aside")(hold)
held_remote = app.subagent(name="held_remote", isolation="remote")(hold)


@app.subagent()
async def stepping(ctx, name: str) -> int:
    await ctx.step("first", mark, f"{name} first")
    await hold(ctx, name)
    await ctx.step("second", mark, f"{name} second")
    return ctx.generation


@app.subagent(recoveries=1)
async def advancing(ctx, name: str) -> int:
    await ctx.step(f"step {ctx.generation}", int)
    return await hold(ctx, name)


@app.subagent(recoveries=1)
async def asking(ctx) -> int:
    mark("asking")
    return await ctx.ask("Which number?", int)


@app.subagent(recoveries=1)
async def poison(ctx) -> None:
    mark("poison")
    await gate("poison")
    crashes.die()


@app.subagent()
async def branching(ctx) -> list[list[int]]:
    async def work(number: int) -> list[int]:
        await asyncio.sleep(random.Random(number).uniform(0, 0.1))
        if number % 2:
            await gate("odd branches")
        mark(f"branch {number}")
        return [number, ctx.generation]

    async def branch(number):
        value = await ctx.step(f"branch {number}", work, number)
        mark("journaled")
        return value

    return await asyncio.gather(*map(branch, random.Random(ctx.generation).sample(range(20), 20)))


@app.subagent()
async def freezing(ctx) -> str:
    """The first owner stops its own process, so its writes are the first thing that it does on waking."""
    owner = f"owner {ctx.generation}"
    if ctx.generation == 1:
        mark("freezing")
        os.kill(os.getpid(), signal.SIGSTOP)
    with suppress(asyncio.CancelledError):
        await asyncio.gather(
            ctx.delegate(double, ctx.generation),
            ctx.spend(tokens=10**ctx.generation),
            ctx.append(owner),
            ctx.step(owner, str),
        )
        mark(f"{owner} wrote")
    mark(f"{owner} returned")
    return owner


@app.subagent()
async def blocking_the_loop(ctx) -> int:
    mark("blocking")
    while not is_open("blocking"):
        time.sleep(0.01)
    return ctx.generation


def keep_the_gil(name):
    """Until the gate is open, which one call of native code waits for."""
    mark(name)
    gate = shlex.quote(f"{os.environ['MARKS']}.{name}")
    ctypes.PyDLL(None).system(f"until [ -e {gate} ]; do sleep 0.05; done".encode())


@app.subagent()
async def crunching(ctx, name: str) -> int:
    if ctx.generation == 1:
        await ctx.step("crunch", keep_the_gil, name)
    return ctx.generation


@app.subagent()
async def crunching_in_a_turn(ctx) -> int:
    async with app.session("other").turn() as turn:
        await ctx.step("crunch", keep_the_gil, "turn")
        await turn.append("kept")
    return ctx.generation


@app.subagent()
async def forking(ctx) -> int:
    """Its child has copies of the worker's connections, and of the pipe to the keeper."""
    if ctx.generation == 1 and not os.fork():
        time.sleep(600)
        os._exit(0)
    return await hold(ctx, "forked")


@app.subagent()
async def stubborn(ctx) -> int:
    mark("stubborn")
    while not is_open("stubborn"):
        with suppress(asyncio.CancelledError):
            await gate("stubborn")
    return ctx.generation


@app.subagent()
async def brief(ctx, seconds: float) -> int:
    """Returns how many ran in this process as it began."""
    _running.add(ctx.attempt_id)
    company = len(_running)
    await asyncio.sleep(seconds)
    _running.remove(ctx.attempt_id)
    return company


_running = set()


@app.subagent()
async def sleeping(ctx) -> None:
    await ctx.sleep(3600)


@app.subagent()
async def text(ctx, size: int) -> str:
    mark(f"text {size}")
    return "0123456789" * (size // 10)


@app.subagent()
async def exiting(ctx) -> None:
    sys.exit(3)


@app.subagent()
def exiting_in_a_thread(ctx) -> None:
    sys.exit(3)


@app.subagent()
async def exiting_in_a_task(ctx) -> None:
    async def leave():
        sys.exit(3)

    await asyncio.create_task(leave())


@app.continuation(profile="auto")
async def wake(turn):
    await turn.step("reply", mark, "reply")
    await turn.append([result.attempt_id for result in turn.results])
    mark(f"turn {turn.attempt_id}")
    await hold(turn, "continuation")


def take_turn(name):
    """A parent's process, whose turn stays open until the gate "turn" is."""
    mark("parent")
    with app.sync.session("s").turn() as turn:
        turn.append({"by": name, "results": [result.attempt_id for result in turn.results]})
        mark("turn")
        asyncio.run(gate("turn"))
