"""Measures a turn's streamed text, one JSON line for each rate of tokens: python -m bench.streaming"""

import asyncio
import os
import random
import statistics
import time

import redis

from bench.commands import report
from bench.lab import Lab
from depute import Context, Depute, Turn

SECONDS = 10
RATES = (20, 100, 1000)

app = Depute()


@app.subagent()
async def echo(ctx: Context, rate: int) -> int:
    return rate


@app.continuation()
async def wake(turn: Turn) -> None:
    async def reply(rate: int) -> None:
        due_at = time.monotonic()
        for _ in range(rate * SECONDS):
            due_at += random.uniform(0, 2 / rate)
            await asyncio.sleep(due_at - time.monotonic())
            await turn.log(f"{time.monotonic():.5f} ")

    await turn.step("reply", reply, turn.results[0].output)


def scripts_run(server: redis.Redis) -> int:
    return int(server.info("commandstats")["cmdstat_evalsha"]["calls"])


async def measure(client: Depute, server: redis.Redis, rate: int) -> None:
    """The scripts are all that Redis ran meanwhile: the worker's, the follower's, heartbeats and sweeps."""
    session, delays, deltas = client.session(f"at {rate}"), [], 0
    await session.delegate("echo", rate)
    before = scripts_run(server)
    async for event in session.events(text=True):
        if event.text:
            now, deltas = time.monotonic(), deltas + 1
            delays += [(now - float(token)) * 1000 for token in event.text.split()]
        elif event.type == "turn_committed":
            break
    assert len(delays) == rate * SECONDS
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    report(
        f"{rate} tokens a second reach a follower",
        p50_ms=percentiles[49],
        p99_ms=percentiles[98],
        max_ms=max(delays),
        writes_a_token=deltas / len(delays),
        scripts_a_token=(scripts_run(server) - before) / len(delays),
    )


def main() -> None:
    with Lab() as lab:
        url = lab.redis()
        os.environ.update(DEPUTE_REDIS_URL=url, DEPUTE_WORK_DIR=str(lab.folder / "work"))
        lab.python("-m", "depute", "-A", "bench.streaming:app", "worker")
        client, server = Depute(), redis.from_url(url)
        lab.until(lambda: server.exists("depute:{default}:catalogue"))
        for rate in RATES:
            asyncio.run(measure(client, server, rate))


if __name__ == "__main__":
    main()
