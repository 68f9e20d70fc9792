"""A turn that streams its reply, and stops in the middle until its test lets it go on."""

import asyncio

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def echo(ctx, text: str) -> str:
    return text


@app.continuation()
async def wake(turn):
    async def quick():
        await turn.log("Quick. ")
        mark("quick")

    async def slow():
        await turn.log(f"Slow, try {turn.generation}")
        await gate("rest")
        await turn.log(", done.")

    await turn.log("Hello. ")
    await asyncio.gather(turn.step("quick", quick), turn.step("slow", slow))
    await turn.append("reply")
