from typing import Any

from pydantic import BaseModel

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


class Order(BaseModel):
    item: str
    count: int


@app.subagent()
async def echo(ctx, value: Any) -> Any:
    """Return [bold]the input[/bold]."""
    return value


@app.subagent()
async def shout(ctx, text: str) -> str:
    return text.upper()


@app.subagent()
async def order(ctx, order: Order) -> Order:
    return order


@app.subagent()
async def fail(ctx, message: str) -> None:
    raise RuntimeError(message)


@app.subagent()
async def approve(ctx) -> bool:
    return await ctx.ask("Ship it?", bool, data={"branch": "main"})


@app.subagent()
async def lead(ctx) -> list[bool]:
    return [await child.result() for child in [await ctx.delegate(approve), await ctx.delegate(approve)]]


@app.subagent()
async def listen(ctx) -> list[str]:
    mark("listening")
    await gate("listen")
    return await ctx.messages()


@app.subagent(isolation="remote")
async def remote(ctx) -> None: ...


@app.continuation(profile="broken", retries=0)
async def broken(turn) -> None:
    raise RuntimeError("no model")
