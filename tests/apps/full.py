"""Work of every kind, for a Redis that is full."""

from typing import Annotated

from pydantic import BaseModel

from depute import Append, Depute
from tests.support.marks import gate, mark

app = Depute()
printer = app.command("printer", ["printf", "{input}"])


@app.subagent()
async def echo(ctx, value):
    return value


@app.subagent()
async def chatty(ctx) -> str:
    await ctx.log("logged")
    await ctx.append({"role": "user", "content": "hello"})
    await ctx.spend(turns=1)
    await ctx.step("work", lambda: "x" * 100_000)
    await ctx.sleep(0.01)
    return (await ctx.exec(["printf", "printed"])).output


@app.subagent()
async def held(ctx, name: str) -> None:
    mark(name)
    await gate(name)


@app.subagent(concurrency=1)
async def parent(ctx, value):
    return await (await ctx.delegate(echo, value)).result()


class Notes(BaseModel):
    log: Annotated[list[str], Append] = []


plain, nested = app.workflow("plain", Notes), app.workflow("nested", Notes)


@plain.node(each=lambda state: ["a", "b"])
async def fan(ctx, state, item):
    return {"log": [item]}


@nested.node()
async def starter(ctx, state):
    mark("starter")
    run = await ctx.start(plain)
    mark("started")
    return {"log": (await run.result()).log}


@app.continuation(profile="woken")
async def woken(turn):
    await turn.append({"role": "assistant", "content": "seen"})
    mark("woken")
