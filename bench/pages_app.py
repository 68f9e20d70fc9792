"""The Depute app behind the benchmark of the dashboard: that of the other benchmarks, with something for each page."""

import asyncio

from pydantic import BaseModel

from bench.app import app, echo
from depute import Context, Turn

provider = app.limit("provider", concurrency=2, tokens="2000000/d", cost="50/d", per="tenant")
app.schedule("pulse", echo, 0, every=1)
app.schedule("nightly", echo, 0, cron="0 3 * * *", timezone="Europe/Paris")


class RateLimitError(Exception):
    pass


@app.subagent()
async def flaky(ctx: Context, number: int) -> None:
    if number % 10 == 0:
        raise KeyError("price")
    raise RateLimitError("429 from the provider") if number % 4 else ConnectionError("the provider is down")


@app.subagent()
async def spender(ctx: Context, seconds: float) -> None:
    async def call() -> None:
        await ctx.spend(turns=1, tokens=1200, cost=0.02)
        await asyncio.sleep(seconds)

    await ctx.step("call", call, limits=[provider])


class Address(BaseModel):
    city: str
    floor: int | None = None


class Delivery(BaseModel):
    to: Address
    note: str | None = None


@app.subagent()
async def asker(ctx: Context, number: int) -> None:
    await (ctx.ask(f"Refund order {number}?") if number % 10 else ctx.ask(f"Where shall order {number} go?", Delivery))


@app.continuation(profile="chat")
async def reply(turn: Turn) -> None:
    if turn.inputs[0]["content"] == "Take your time.":
        await turn.log("Let me look that up")
        await asyncio.sleep(3600)
    await turn.append({"role": "assistant", "content": "A lease gives one worker the attempt for a time. " * 8})
