"""Work that shows what a failover kept, and what a broker gave to which worker."""

import asyncio
import os
import signal
from contextlib import suppress

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def double(ctx, number: int) -> int:
    return 2 * number


@app.subagent()
async def total(ctx, count: int) -> int:
    return sum([await child.result() for child in await ctx.delegate_many(double, range(count))])


@app.subagent()
async def held(ctx, name: str) -> int:
    mark(name)
    await gate(name)
    return ctx.generation


@app.subagent()
async def drawing(ctx, name: str) -> str:
    """Its result differs each time that its step runs."""
    drawn = await ctx.step("draw", lambda: os.urandom(8).hex())
    mark(f"{name} drew {drawn}")
    return drawn


@app.subagent()
async def owning(ctx) -> str:
    """The owner called "stale" stops its own process, so its writes are the first thing that it does on waking."""
    owner = os.environ["OWNER"]
    mark(f"{owner} has generation {ctx.generation}")
    if owner == "stale":
        os.kill(os.getpid(), signal.SIGSTOP)
    else:
        await gate("fresh")
    with suppress(asyncio.CancelledError):
        await asyncio.gather(ctx.step(owner, str), ctx.delegate(double, len(owner)))
        mark(f"{owner} wrote")
    mark(f"{owner} returned")
    return owner


@app.celery.task(name="plain", shared=False)
def plain(name):
    mark(name)
    asyncio.run(gate(name))
