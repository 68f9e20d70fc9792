from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def double(ctx, number: int) -> int:
    return 2 * number


@app.subagent()
def total(ctx, count: int) -> int:
    children = ctx.delegate_many(double, range(count))
    return sum(child.result() for child in children)


@app.subagent()
async def held(ctx) -> int:
    await ctx.step("first", mark, "first")
    mark("held")
    await gate("held")
    return ctx.generation
