"""Steps with large results, for tests that kill their worker or their object store."""

from depute import Depute
from tests.support.buckets import noise
from tests.support.marks import gate, mark

app = Depute()


async def fetch(name: str) -> str:
    await gate(name)
    mark(f"fetched {name}")
    return noise(50_000)


@app.subagent()
async def collector(ctx, given: str) -> str:
    mark("began")
    return given + await ctx.step("a", fetch, "a") + await ctx.step("b", fetch, "b")
