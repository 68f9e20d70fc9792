"""The answer times of the dashboard's pages and the API's lists: `python -m bench.pages [ATTEMPTS]`.

It prints one JSON line. A page's time is that of all its requests, sent one after another.
"""

import asyncio
import json
import statistics
import sys
import time

import httpx

from bench.engine import Bench
from bench.lab import Lab, free_port
from depute.tasks.core.unwrapping import unwrap

SESSION, ROUNDS = 1000, 20


async def fill(bench: Bench, count: int) -> dict[str, str]:
    """Half of the attempts are one session's. A twentieth stay queued, and as many are cancelled."""
    module, app = bench.module, bench.module.app
    stepped = await app.session("old").delegate(module.steps, 1000)
    run = await app.session("old").start(module.looping, {"size": 200})
    await app.session("old").wait()
    for index, start in enumerate(range(0, count * 9 // 10, SESSION)):
        session = app.session("big" if start < count // 2 else f"s{index}")
        await session.wait(await session.delegate_many(module.echo, range(min(SESSION, count * 9 // 10 - start))))
    await unwrap(app).store.pause(name="limited", paused=True)
    for name in ("queued", "cancelled"):
        await app.session(name).delegate_many(module.limited, range(count // 20))
    await app.session("cancelled").cancel()
    while (await bench.inspector.fleet()).counts["open"] > count // 20:
        await asyncio.sleep(0.1)
    return {"attempt": f"attempts/{stepped.id}", "attempt_id": stepped.id, "run": f"runs/{run.id}"}


def pages(attempt: str, attempt_id: str, run: str) -> dict[str, list[str]]:
    family = ["questions?session_id=old", f"attempts?session_id=old&text={attempt_id}&count=false"]
    lists = ["status=open", "status=running", "status=completed", "status=cancelled", "status=undelivered"]
    lists += ["name=echo", "name=echo&status=failed", "session_id=big", "kind=workflow", "limit=250"]
    return {
        "overview": ["overview", "throughput?span=6h", "attempts?status=failed&limit=4"],
        "attempts": ["attempts"],
        "search with no match": ["attempts?text=nothing&count=false"] * 4,
        "session": ["attempts?session_id=big&limit=200", "questions?session_id=big"],
        "attempt": [attempt, *(f"{attempt}/{part}" for part in ("journal", "traceback", "input")), *family],
        "run": [run, f"{run}/changes", "questions?session_id=old"],
        "history": [f"{run}/history"],
        "definitions": ["definitions"],
        "metrics": ["../metrics"],
    } | {f"attempts?{query}": [f"attempts?{query}"] for query in lists}


async def measure(lab: Lab, count: int) -> dict[str, object]:
    bench, port = Bench(lab), free_port()
    lab.python("-m", "depute", "serve", "--port", port)
    await bench.worker()
    requests, times = pages(**await fill(bench, count)), {}
    lab.until_succeeds(sys.executable, "-m", "depute", "health", "--url", f"http://127.0.0.1:{port}")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/v1/", timeout=60, trust_env=False) as client:
        for name, urls in requests.items():
            rounds = []
            for _ in range(ROUNDS):
                start = time.perf_counter()
                for url in urls:
                    client.get(url).raise_for_status()
                rounds.append(1000 * (time.perf_counter() - start))
            times[name] = {"median_ms": round(statistics.median(rounds), 1), "max_ms": round(max(rounds), 1)}
    stored = sum((await bench.inspector.fleet()).counts.values())
    return {"attempts": stored, "slowest_ms": max(page["max_ms"] for page in times.values()), "pages": times}


if __name__ == "__main__":
    with Lab() as lab:
        print(json.dumps(asyncio.run(measure(lab, int(sys.argv[1]) if sys.argv[1:] else 100_000))))
