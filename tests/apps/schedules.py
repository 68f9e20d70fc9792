import os

from depute import Context, Depute, Turn
from tests.support import crashes
from tests.support.marks import gate, mark

EVERY = 2
app = Depute()
crashes.arm()


@app.subagent(version=os.environ.get("VERSION", "1"))
async def check(ctx: Context) -> None:
    mark(f"tick {ctx.metadata['scheduled_at']}")
    if "held" in ctx.metadata:
        mark("held")
        await gate("held")


@app.continuation()
async def note(turn: Turn) -> None:
    await turn.append(*(result.attempt_id for result in turn.results))


if os.environ.get("DECLARES"):
    app.schedule("declared", check, every=EVERY)
