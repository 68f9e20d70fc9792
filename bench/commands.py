"""Measures commands' output, one JSON line for each measurement: python -m bench.commands"""

import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import suppress

import psutil
import redis

from bench.lab import Lab
from depute import Depute
from depute.tasks.core.unwrapping import unwrap

MIB = 2**20
LINES = 300
TICKER = f"""
import random, time
for _ in range({LINES}):
    time.sleep(random.uniform(0, 0.06))
    print(time.monotonic(), flush=True)
"""

app = Depute()
app.command("flood", ["sh", "-c", 'yes "a line of a build log, of an ordinary length" | head -c "$0"', "{input}"])
app.command("ticker", [sys.executable, "-c", TICKER])


def report(measurement: str, **figures: float) -> None:
    rounded = {name: round(value, 3) for name, value in figures.items()}
    print(json.dumps({"measurement": measurement, **rounded, "load_average": round(os.getloadavg()[0], 1)}), flush=True)


async def flood(client: Depute, server: redis.Redis, worker: psutil.Process) -> None:
    """Redis is measured twice: all of its keys at their peak, and its whole memory afterward."""

    def stored() -> int:
        return sum(server.memory_usage(key, samples=0) or 0 for key in server.scan_iter())

    await (await client.session("warm-up").delegate("flood", "100")).result()
    worker_before, stored_before = worker.memory_info().rss, stored()
    used_before = server.info("memory")["used_memory"]
    worker_peak, stored_peak, began = worker_before, stored_before, time.monotonic()
    attempt = await client.session("flood").delegate("flood", str(10**9))
    while not (await attempt.record()).is_terminal:
        with suppress(TimeoutError):
            await attempt.result(0.05)
        worker_peak, stored_peak = max(worker_peak, worker.memory_info().rss), max(stored_peak, stored())
    seconds, stored_peak = time.monotonic() - began, max(stored_peak, stored())
    [record] = (await client.session("flood").executions.list()).records
    assert (record.exit_code, record.retained_end) == (0, 10**9)
    await asyncio.sleep(5)  # for Redis to shrink the buffers of its connections
    report(
        "a command prints 1 GB",
        seconds=seconds,
        worker_peak_growth_mib=(worker_peak - worker_before) / MIB,
        redis_keys_peak_growth_mib=(stored_peak - stored_before) / MIB,
        redis_used_memory_growth_mib=(server.info("memory")["used_memory"] - used_before) / MIB,
        record_bound_mib=unwrap(client).settings.max_output_bytes / MIB,
    )


async def latency(client: Depute) -> None:
    delays, unfinished = [], ""
    async for page in (await client.session("ticker").delegate("ticker")).output():
        *lines, unfinished = (unfinished + page.text).split("\n")
        delays += [(time.monotonic() - float(line)) * 1000 for line in lines]
    assert len(delays) == LINES
    percentiles = statistics.quantiles(delays, n=100)
    report("a printed line reaches a follower", p50_ms=percentiles[49], p99_ms=percentiles[98], lines=LINES)


async def pages(client: Depute) -> None:
    executions, sizes = client.session("pages").executions, {"10_kib": 10 * 1024, "1_mib": MIB}
    cursors, times = {}, {name: [] for name in sizes}
    for name, size in sizes.items():
        await executions.record(name, execution_token="bench", fragment="x" * size)
        cursor = None
        for _ in range(size // 2048):
            cursor = (await executions.read(name, cursor, limit=1024)).next_cursor
        cursors[name] = cursor
    for _ in range(2000):
        for name in sizes:
            began = time.perf_counter()
            page = await executions.read(name, cursors[name], limit=4096)
            times[name].append((time.perf_counter() - began) * 1000)
            assert len(page.text) == 4096
    report("a page of 4 KiB from the middle", **{f"p50_ms_at_{name}": statistics.median(times[name]) for name in sizes})


def main() -> None:
    with Lab() as lab:
        url = lab.redis()
        os.environ.update(DEPUTE_REDIS_URL=url, DEPUTE_WORK_DIR=str(lab.folder / "work"))
        worker = lab.python("-m", "depute", "-A", "bench.commands:app", "worker")
        client, server = Depute(), redis.from_url(url)
        lab.until(lambda: server.exists("depute:{default}:catalogue"))
        asyncio.run(flood(client, server, psutil.Process(worker.pid)))
        asyncio.run(latency(client))
        asyncio.run(pages(client))


if __name__ == "__main__":
    main()
