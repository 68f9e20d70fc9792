"""How a cancel, a time-out and the loss of a lease reach code that is running."""

import asyncio
import threading

import pytest

from depute import AttemptCancelled, Depute
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import PATIENCE, until, until_record

# No renewal and no grace period ends within a test, so only the notification can bring the news.
PATIENT = {"lease_seconds": 1000, "sweep_seconds": 0.05, "cancel_grace_seconds": 500}


async def test_cancel_reaches_running_code_which_may_clean_up_and_is_not_retried():
    app, started, cleaned = Depute(**PATIENT), asyncio.Event(), []

    @app.subagent(retries=3, retry_on=BaseException)
    async def job(ctx):
        try:
            started.set()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cleaned.append(await ctx.step("clean up", str, "done"))
            raise

    async with app.local():
        attempt = await app.session("chat").delegate(job)
        await started.wait()
        await attempt.cancel("enough")
        with pytest.raises(AttemptCancelled, match="enough") as cancelled:
            await attempt.result(PATIENCE)
    assert (cleaned, cancelled.value.record.retries_used) == (["done"], 0)


async def test_cancel_reaches_blocking_code_at_its_next_context_call():
    app, started, raised = Depute(**PATIENT), threading.Event(), []

    @app.subagent()
    def job(ctx):
        started.set()
        try:
            while True:
                ctx.messages()
        except BaseException as error:
            raised.append(type(error))
            raise

    async with app.local():
        attempt = await app.session("chat").delegate(job)
        await until(started.is_set)
        await attempt.cancel()
        await until_record(attempt, execution_status="cancelled")
    assert raised == [asyncio.CancelledError]


@pytest.mark.parametrize("cause", ["cancel", "timeout", "deletion"])
async def test_code_that_will_not_stop_is_fenced_and_its_next_call_stores_nothing(cause):
    app, started, go_on, raised = Depute(**PATIENT), threading.Event(), threading.Event(), []

    @app.subagent(timeout=800 if cause == "timeout" else None)
    def job(ctx):
        started.set()
        go_on.wait(PATIENCE)
        try:
            ctx.delegate("job")
        except BaseException as error:
            raised.append(type(error))
        return "too late"

    async with app.local():
        session = app.session("chat")
        attempt = await session.delegate(job)
        await until(started.is_set)
        if cause == "deletion":
            await session.delete()
        else:
            if cause == "cancel":
                await attempt.cancel()
            unwrap(app).store.clock_shift = 900_000
            await until_record(attempt, termination="user_abort" if cause == "cancel" else "timeout")
        go_on.set()
        assert await until(lambda: raised) == [asyncio.CancelledError]
        counts = (await Inspector(unwrap(app)).fleet()).counts
        assert (counts["open"], counts["completed"]) == (0, 0)


async def test_a_cancel_that_races_a_growing_tree_leaves_nothing_running():
    app, started = Depute(**PATIENT), []

    @app.subagent()
    async def grow(ctx, depth: int):
        started.append(ctx.attempt_id)
        for _ in range(6 if depth < 4 else 0):
            await ctx.delegate("grow", depth + 1)
        await asyncio.Event().wait()

    async def has_no_open_attempt():
        return (await Inspector(unwrap(app)).fleet()).counts["open"] == 0

    async with app.local():
        root = await app.session("chat").delegate(grow, 0)
        await until(lambda: len(started) > 20)
        await root.cancel("stop")
        await until(has_no_open_attempt)
        records = [record async for page in Inspector(unwrap(app)).pages() for record in page.records]
    assert {record.cancellation_reason for record in records} == {"stop"}
