"""What an iteration costs as an agent grows old: `python -m bench.iterations [ITERATIONS]`."""

import asyncio
import statistics
import sys
import time
from typing import Any

import redis

from depute import Attempt, Context, Depute
from depute.tasks.core.unwrapping import unwrap

MEASURED = 10
app = Depute()


@app.subagent()
async def loop(ctx: Context, left: int) -> None:
    """Runs as many iterations as each signal asks for."""
    left = left or await ctx.receive("run", int)
    await ctx.step("work", str, await ctx.now())
    await ctx.spend(tokens=1)
    await ctx.continue_as_new(left - 1)


async def run(attempt: Attempt[None], count: int) -> float:
    """Returns the milliseconds that each iteration took, by the store's clock."""
    goal = (await attempt.record()).iteration + count
    await attempt.signal("run", count)
    while (record := await attempt.record()).iteration < goal:
        await asyncio.sleep(0.1)
    times = [entry.at for entry in record.timeline if entry.event == "continued"][-MEASURED:]
    return (times[-1] - times[0]).total_seconds() * 1000 / (len(times) - 1)


def stored(client: Any) -> int:
    """Leaves out the keys that expire, which are the statistics of the last hours."""
    return sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter() if client.ttl(key) == -1)


async def main(iterations: int) -> None:
    async with app.local():
        client = redis.from_url(unwrap(app).store.url)
        old = await app.session("old").delegate(loop, 0)
        await run(old, MEASURED)
        early, began = stored(client), time.monotonic()
        await run(old, iterations - MEASURED)
        print(f"Redis holds {early:,} bytes after {MEASURED} and {stored(client):,} after {iterations:,}")
        print(f"{iterations / (time.monotonic() - began):.0f} iterations a second")
        pairs = []
        for number in range(21):
            young = await app.session(f"young-{number}").delegate(loop, 0)
            pairs.append((await run(young, MEASURED), await run(old, MEASURED)))
        first, last = map(statistics.median, zip(*pairs, strict=True))
        print(f"an iteration takes {first:.2f} ms at {MEASURED} and {last:.2f} ms at {iterations:,}")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
