"""Temporal's dev server on SQLite, with eager activities. A job is a workflow of one activity.

TEMPORAL_BIN names its program, which is conda-forge's `temporalio-cli`.
"""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client as TemporalClient
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.lab import Lab, free_port
from bench.systems import Client

SHORTEN = 10
"""It gets a tenth of each workload, since the whole would take it minutes."""


@activity.defn
async def add(number: int, more: int) -> int:
    return number + more


@workflow.defn
class Job:
    @workflow.run
    async def run(self, job: str, number: int) -> int:
        total = 0
        for more in [number] if job == "echo" else [1] * number:
            total = await workflow.execute_activity(
                add, args=[total, more], start_to_close_timeout=timedelta(minutes=5)
            )
        return total


def start(lab: Lab) -> str:
    program, port = os.environ.get("TEMPORAL_BIN", "temporal"), free_port()
    tuning = ["history.transferProcessorMaxPollRPS=1000", "system.enableActivityEagerExecution=true"]
    options = [
        "--headless",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--db-filename=temporal.db",
        "--sqlite-pragma=journal_mode=WAL",
    ]
    lab.spawn(program, "server", "start-dev", *options, *[f"--dynamic-config-value={value}" for value in tuning])
    lab.until_succeeds(program, "operator", "namespace", "describe", "-n", "default", f"--address=127.0.0.1:{port}")
    return f"127.0.0.1:{port}"


def serve(url: str) -> None:
    async def work() -> None:
        await Worker(
            await TemporalClient.connect(url),
            task_queue="bench",
            workflows=[Job],
            activities=[add],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=5000,
            max_cached_workflows=5000,
        ).run()

    asyncio.run(work())


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    client = await TemporalClient.connect(url)

    async def submit(job: str, number: int) -> Any:
        return await client.start_workflow(Job.run, args=[job, number], id=uuid.uuid4().hex, task_queue="bench")

    async def result(handle: Any) -> int:
        return int(await handle.result())

    yield Client(submit, result)
