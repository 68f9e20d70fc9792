from depute import Depute
from tests.support.marks import is_open, mark

app = Depute()


class RateLimitError(Exception):
    pass


def call(step, number):
    mark(f"{step} {number}")
    if step == "publish" and not is_open("provider"):
        raise RateLimitError("the provider is down")
    return f"{step} {number}"


@app.subagent()
async def report(ctx, number: int) -> list[str]:
    return [await ctx.step(step, call, step, number) for step in ("search", "write", "publish")]


@app.continuation()
async def hear(turn) -> None:
    await turn.append(*([result.attempt_id, result.status] for result in turn.results))
