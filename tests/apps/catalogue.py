"""One limited subagent in a catalogue that takes a moment to publish."""

import asyncio
import os

from depute import Depute
from tests.support.marks import mark

app = Depute()


@app.subagent(concurrency=1)
async def alone(ctx) -> None:
    mark("in")
    await asyncio.sleep(0.05)
    mark("out")


for number in range(int(os.environ.get("OTHERS", 0))):

    @app.subagent(name=f"other-{number}")
    async def other(ctx, values: dict[str, list[int]]) -> None: ...
