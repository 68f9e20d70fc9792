from depute import Depute
from tests.support import crashes
from tests.support.marks import mark

app = Depute()
crashes.arm()


@app.subagent(recoveries=5)
async def tally(ctx, amounts: list[int]) -> list[int]:
    await ctx.step("invoice", mark, await ctx.callback_url("paid"))
    amounts = [*amounts, await ctx.receive("paid", int)]
    return amounts if len(amounts) == 3 else await ctx.continue_as_new(amounts)


@app.subagent()
async def code(ctx) -> str:
    return await ctx.receive("code", str)
