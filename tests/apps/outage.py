import os

from depute import Depute
from tests.support.marks import is_open, mark

STEPS = ("search", "write", "publish")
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
    done = [await ctx.step(os.environ.get(f"NAME_OF_{step}", step), call, step, number) for step in STEPS]
    if number < 0:  # it stays live
        await ctx.ask("Is it good?")
    return done


@app.continuation()
async def hear(turn) -> None:
    await turn.append(*([result.attempt_id, result.status] for result in turn.results))
