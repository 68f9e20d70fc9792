"""Docket on Redis streams, 100 jobs at a time. It has no steps."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from docket import Docket, Worker

from bench.lab import Lab
from bench.systems import Client, each


async def echo(number: int) -> int:
    return number


def start(lab: Lab) -> str:
    return f"{lab.redis()}?max_connections=9000"


def serve(url: str) -> None:
    async def work() -> None:
        async with Docket(url=url) as docket:
            docket.register(echo)
            async with Worker(docket, concurrency=100, minimum_check_interval=timedelta(milliseconds=10)) as worker:
                await worker.run_forever()

    asyncio.run(work())


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    async with Docket(url=url) as docket:

        async def submit(job: str, number: int) -> Any:
            return await docket.add(echo)(number)

        async def result(handle: Any) -> int:
            return int(await handle.get_result(timeout=timedelta(seconds=60)))

        async def run_all(numbers: range) -> list[int]:
            return await each(result, await docket.add_many(docket.call(echo)(number) for number in numbers))

        yield Client(submit, result, run_all)
