"""Concurrent code and stubborn steps, for tests that kill their worker or their Redis."""

import asyncio
import os
import random
import signal

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


async def after(seconds: float, value: str) -> str:
    await asyncio.sleep(seconds)
    mark(f"fetched {value}")
    return value


async def held(name: str) -> None:
    mark(f"at {name}")
    await gate(name)


@app.subagent()
async def reader(ctx) -> list[str]:
    async def read(name, seconds):
        try:
            return await asyncio.wait_for(ctx.step(name, after, seconds, name), 2)
        except TimeoutError:
            return f"no {name}"

    summaries = []
    for page in asyncio.as_completed([read("a", 0.6), read("b", 600), read("c", 0)]):
        page = await page
        summaries.append(page + "=" + await ctx.step(f"summary {len(summaries)}", after, 0, page.upper()))
    await ctx.step("halfway", held, "halfway")
    return summaries


@app.subagent()
async def stubborn(ctx) -> None:
    async def fail():
        mark("try")
        if open(os.environ["MARKS"]).read().count("try") == 3:  # noqa: SIM115
            await held("third")
        raise ConnectionError("still away")

    await ctx.step("fail", fail, retries=3)


@app.subagent(recoveries=2)
async def killer(ctx, inside: bool) -> None:
    async def spend_and_die():
        await ctx.spend(cost=random.random())
        mark("dying")
        os.kill(os.getpid(), signal.SIGKILL)

    await (ctx.step("die", spend_and_die) if inside else spend_and_die())


@app.subagent()
async def scribe(ctx, writes_again: bool) -> list[int] | None:
    for number in range(2):
        await ctx.append(number)
        mark(f"wrote {number}")
        await gate(str(number))
    if writes_again:
        await ctx.append(2)
        return await ctx.transcript()
