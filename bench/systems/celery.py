"""Plain Celery, with Redis as broker and result backend, late acks and a deep prefetch.

Options: the pool, and `unacked`, which keeps no copy of a message that a worker has taken, so a kill loses it.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from celery import Celery, chain, group

from bench.lab import Lab
from bench.systems import Client

app = Celery("bench")


@app.task(name="echo")
def echo(number: int) -> int:
    return number


@app.task(name="add_one")
def add_one(number: int) -> int:
    return number + 1


def start(lab: Lab) -> str:
    return lab.redis()


def _configure(url: str, acks: str) -> None:
    app.conf.update(broker_url=url, result_backend=url, task_acks_late=True, worker_prefetch_multiplier=128)
    app.conf.broker_transport_options = {"ack_emulation": acks != "unacked"}


def serve(url: str, pool: str, acks: str = "") -> None:
    _configure(url, acks)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["worker", "--pool", pool, "--concurrency", "2" if pool == "prefork" else "16", *quiet])


@asynccontextmanager
async def connect(url: str, pool: str, acks: str = "") -> AsyncIterator[Client]:
    _configure(url, acks)

    async def submit(job: str, number: int) -> Any:
        if job == "echo":
            return echo.delay(number)
        return chain(add_one.s(0), *[add_one.s() for _ in range(1, number)]).delay()

    async def result(handle: Any) -> int:
        return int(handle.get(timeout=300))

    async def run_all(numbers: range) -> list[int]:
        return list(group(map(echo.s, numbers)).delay().get(timeout=300))

    yield Client(submit, result, run_all)
