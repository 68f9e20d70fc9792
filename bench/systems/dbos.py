"""DBOS on Postgres, polling every 10 ms rather than every second. A job is a queued workflow."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from dbos import DBOS, DBOSClient

from bench.lab import Lab
from bench.systems import Client

POLL_SECONDS = 0.01


@DBOS.workflow(name="echo")
def echo(number: int) -> int:
    return number


@DBOS.step()
def add_one(number: int) -> int:
    return number + 1


@DBOS.workflow(name="count")
def count(up_to: int) -> int:
    number = 0
    while number < up_to:
        number = add_one(number)
    return number


def start(lab: Lab) -> str:
    return lab.postgres()


def serve(url: str) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue("bench", polling_interval_sec=POLL_SECONDS)
    print("ready", flush=True)
    signal.pause()


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    client = DBOSClient(system_database_url=url)

    async def submit(job: str, number: int) -> Any:
        options: Any = {"queue_name": "bench", "workflow_name": "echo" if job == "echo" else "count"}
        return await client.enqueue_async(options, number)

    async def result(handle: Any) -> int:
        return int(await handle.get_result(polling_interval_sec=POLL_SECONDS))

    yield Client(submit, result)
    client.destroy()
