import asyncio
import logging
from typing import Annotated, Literal

from pydantic import BaseModel

from depute import Append, Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def echo(ctx, text: str) -> str:
    await ctx.log(text)
    return await ctx.step(text[:100], str, text)


@app.subagent()
async def broken(ctx, text: str) -> None:
    logging.getLogger("agents").warning("about to break")
    await ctx.step("explode", explode, text)


def explode(text):
    raise RuntimeError(text)


@app.subagent()
async def talker(ctx) -> list[str]:
    await ctx.log("\x1b[32mfirst line\x1b[0m\n")
    while not (messages := await ctx.messages()):
        await asyncio.sleep(0.05)
    await ctx.log(f"heard {messages[0]}\n")
    await gate("talker")
    return messages


@app.subagent()
async def stepper(ctx) -> None:
    async def held():
        mark("held")
        await gate("held")

    await ctx.step("held", held)


class Placement(BaseModel):
    region: Literal["east", "west"]
    replicas: int
    note: str = ""


@app.subagent()
async def asker(ctx, text: str) -> Placement | None:
    return await ctx.ask("Where?", Placement) if await ctx.ask(text, data={"quoted": text}) else None


@app.subagent(isolation="remote")
async def elsewhere(ctx) -> None: ...


class Essay(BaseModel):
    topic: str = ""
    lines: Annotated[list[str], Append] = []


essay = app.workflow("essay", Essay, exports=["lines"])


@essay.node()
async def draft(ctx, state):
    return {"lines": [f"draft on {state.topic}"]}


@essay.node(after=[draft])
async def polish(ctx, state):
    return {"lines": [f"polish on {state.topic}"]}


payment = app.workflow("payment", Essay)


@payment.node(recoveries=0)
async def charge(ctx, state):
    mark("charge")
    await gate("charge")
