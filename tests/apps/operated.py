"""A fleet with something for each of the dashboard's lists."""

from typing import Literal

from pydantic import BaseModel

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()
provider = app.limit("provider", concurrency=1, tokens="1000/d", per="tenant")


@app.subagent()
async def job(ctx, error: str = "") -> str:
    """It fails of that error on its first go, and a retry completes."""
    if error and not (await app.attempt(ctx.attempt_id).record()).retry_of:
        raise {"key": KeyError, "value": ValueError}.get(error, RuntimeError)(error)
    return "done"


@app.subagent()
async def gated(ctx, name: str) -> None:
    mark(name)
    await gate(name)
    if name.startswith("fail"):
        raise TimeoutError(name)


@app.subagent()
async def spender(ctx, tokens: int) -> None:
    async def call():
        await gate("spend")
        await ctx.spend(turns=1, tokens=tokens, cost=tokens / 100)

    await ctx.step("call", call, limits=[provider])


@app.subagent()
async def asker(ctx, text: str) -> bool:
    return await ctx.ask(text)


class Address(BaseModel):
    city: str
    floor: int | None = None


class Order(BaseModel):
    account: int
    note: str | None
    speed: Literal["slow", "fast"] | None = None
    retries: int = 3
    to: Address
    bill_to: Address | None = None
    return_to: Address | None = None
    stops: list[Address] = []
    labels: dict[str, int] = {}
    reference: int | str


@app.subagent()
async def orderer(ctx) -> Order:
    return await ctx.ask("What shall I order?", Order)


@app.continuation(retries=0)
async def reply(turn) -> None:
    said = [one["content"] for one in turn.inputs]
    if said == ["slowly"]:
        await turn.log("Let me think")
        await gate("reply")
    if said == ["break"]:
        raise ConnectionError("the provider is down")
    if turn.prompt:
        await turn.append({"role": "user", "content": turn.prompt})
    await turn.append({"tool": "lookup"}, {"role": "assistant", "content": f"Heard {''.join(said) or 'the news'}"})


app.schedule("nightly", job, "", cron="0 3 29 2 *")
