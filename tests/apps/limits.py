from depute import Depute, RetryAfter
from tests.support.marks import gate, mark

app = Depute()


@app.subagent(concurrency=3)
async def limited(ctx, name: str) -> None:
    mark("in")
    await gate(name)
    mark("out")


@app.subagent(rate="20/s")
def rated(ctx) -> None:
    pass


@app.subagent(isolation="remote")
async def remote(ctx) -> None:
    pass


@app.subagent()
async def throttled(ctx) -> None:
    async def call_model() -> None:
        if ctx.generation == 1:
            mark("request")
            await gate("429")
            raise RetryAfter(2)

    await ctx.step("model", call_model)


@app.subagent()
async def spender(ctx, name: str) -> None:
    for call in range(100):
        await ctx.step(f"model {call}", mark, "call")
        await ctx.spend(tokens=100)
        mark("spent")
        await gate("replayed")


@app.subagent()
async def team(ctx) -> None:
    await ctx.delegate_many(spender, list("abcde"))
    await ctx.wait()
