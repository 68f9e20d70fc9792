"""Depute on its default settings, through its public API."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from bench.lab import Lab
from bench.systems import Client


def start(lab: Lab) -> str:
    return lab.redis()


def serve(url: str) -> None:
    argv = [sys.executable, "-m", "depute", "-A", "bench.app:app", "worker"]
    os.execve(sys.executable, argv, os.environ | {"DEPUTE_REDIS_URL": url})


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    os.environ["DEPUTE_REDIS_URL"] = url
    from bench.app import app, counting, echo

    session = app.session("bench")

    async def submit(job: str, number: int) -> Any:
        return await (session.start(counting, {"up_to": number}) if job == "waves" else session.delegate(job, number))

    async def result(handle: Any) -> int:
        output = await handle.result()
        return int(getattr(output, "count", output))

    async def run_all(numbers: range) -> list[int]:
        return [result.output for result in await session.wait(await session.delegate_many(echo, numbers))]

    yield Client(submit, result, run_all)
