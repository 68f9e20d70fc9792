"""An app that every release can run, so it uses only public names. As a program, it is a client that obeys stdin."""

import asyncio
import json
import sys

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def echo(ctx, text: str) -> str:
    return await ctx.step("echo", str, text)


@app.subagent()
async def in_flight(ctx) -> list:
    first = await ctx.step("first", lambda: mark("first") or 1)
    child = await (await ctx.delegate(echo, "child")).result()
    mark("halfway")
    await gate("upgraded")
    return [first, child, await ctx.step("second", lambda: mark("second") or 2), ctx.generation]


async def use_everything(name, running):
    """Each of these runs scripts that write, and a cancel also fires whichever timers are due."""
    session = app.session(name)
    result = await (await session.delegate(echo, name)).result(45)
    await (await session.delegate(echo, "never", delay=1000)).cancel()
    async with session.turn() as turn:
        await turn.append([one.status for one in turn.results])
    transcript = await session.transcript()
    assert (await app.attempt(running).record()).owner_lease
    await session.delete()
    return [result, transcript]


async def obey():
    await app.questions()
    mark("connected")
    for line in sys.stdin:
        print(json.dumps(await use_everything(*line.split())), flush=True)


if __name__ == "__main__":
    asyncio.run(obey())
