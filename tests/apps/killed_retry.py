from depute import Depute
from tests.support import crashes
from tests.support.marks import gate, is_open, mark

KEPT = 150  # more than one page of an inheritance
app = Depute()
crashes.arm()


async def publish():
    mark("publish")
    if not is_open("provider"):
        raise ConnectionError("the provider is down")


async def announce():
    mark("announce")
    await gate("announce")


@app.subagent(recoveries=5)
async def report(ctx) -> str:
    for number in range(KEPT):
        await ctx.step(f"kept {number}", mark, "kept")
    await ctx.step("publish", publish)
    await ctx.step("announce", announce)
    return "done"


@app.continuation()
async def hear(turn) -> None:
    await turn.append(*([result.attempt_id, result.status] for result in turn.results))
