"""Runs one workload on one system, with fresh servers: `python -m bench.once WORKLOAD SYSTEM [OPTION]`.

It prints the figure, then the milliseconds of CPU that each job or step took in the client and in the rest.
"""

import asyncio
import json
import statistics
import sys
import time
from importlib import import_module
from typing import Any

import psutil

from bench.lab import Lab
from bench.systems import Client, each

JOBS, STEPS = 2000, 200


async def _timed(client: Client, job: str, number: int) -> float:
    began = time.perf_counter()
    assert await client.result(await client.submit(job, number)) == number
    return time.perf_counter() - began


async def _throughput(client: Client, at_once: bool, count: int) -> float:
    began = time.perf_counter()
    if at_once and client.run_all:
        results = await client.run_all(range(count))
    else:
        results = await each(client.result, await each(lambda number: client.submit("echo", number), range(count)))
    seconds = time.perf_counter() - began
    assert results == list(range(count))
    return count / seconds


def size_of(workload: str) -> int:
    return JOBS if workload in ("jobs", "batch") else STEPS


async def warm_up(client: Client, workload: str) -> None:
    for _ in range(5):
        await _timed(client, workload if workload in ("waves", "steps") else "echo", 2)


async def measure(client: Client, workload: str, count: int) -> float:
    if workload in ("jobs", "batch"):
        return await _throughput(client, at_once=workload == "batch", count=count)
    if workload == "latency":
        return 1000 * statistics.median([await _timed(client, "echo", number) for number in range(count)])
    return count / await _timed(client, workload, count)


def _cpu() -> dict[str, float]:
    me, used = psutil.Process(), dict[str, float]()
    for process in (me, *me.children(recursive=True)):
        name = "client" if process == me else "worker" if process.name().startswith("python") else "server"
        used[name] = used.get(name, 0) + sum(process.cpu_times()[:2])
    return used


async def _run(system: Any, url: str, workload: str, options: list[str]) -> dict[str, float]:
    async with system.connect(url, *options) as client:
        await warm_up(client, workload)
        count = size_of(workload) // getattr(system, "SHORTEN", 1)
        before = _cpu()
        figure = await measure(client, workload, count)
        return {"figure": figure} | {name: 1000 * (used - before.get(name, 0)) / count for name, used in _cpu().items()}


def serve(lab: Lab, system: Any, *arguments: str) -> None:
    lab.python("-c", f"import sys, {system.__name__} as system; system.serve(*sys.argv[1:])", *arguments)


def main(workload: str, name: str, *options: str) -> None:
    system = import_module(f"bench.systems.{name}")
    with Lab() as lab:
        url = system.start(lab)
        if hasattr(system, "serve"):
            serve(lab, system, url, *options)
        if name == "dbos":  # its worker makes the tables that its client needs
            lab.until(lambda: "ready\n" in (lab.folder / "log").read_text().splitlines(keepends=True))
        print(
            json.dumps(
                {
                    name: round(value, 3)
                    for name, value in asyncio.run(_run(system, url, workload, list(options))).items()
                }
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
