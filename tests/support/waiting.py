"""Waiting for a state, where no event announces it."""

import asyncio
import contextvars
import inspect
import time

# Generous, since it is only ever spent by a test that fails.
PATIENCE = 45


async def pause(seconds):
    """Sleeps as I/O would, with no timer that a running attempt could journal."""
    loop = asyncio.get_running_loop()
    over = loop.create_future()
    timer = loop.call_later(seconds, lambda: over.done() or over.set_result(None), context=contextvars.Context())
    try:
        await over
    finally:
        timer.cancel()


async def until(check, what="the condition"):
    """Returns the first true value of `check`, which may be async."""
    give_up_at = time.monotonic() + PATIENCE
    while True:
        value = check()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < give_up_at, f"{what} never came about"
        await pause(0.01)


async def until_record(attempt, **fields):
    """Returns the attempt's record once it has these values."""

    async def check():
        record = await attempt.record()
        return all(getattr(record, name) == value for name, value in fields.items()) and record

    return await until(check, f"{attempt} with {fields}")
