"""Waiting for a state, where no event announces it."""

import asyncio
import inspect
import time

# Generous, since it is only ever spent by a test that fails.
PATIENCE = 45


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
        await asyncio.sleep(0.01)


async def until_record(attempt, **fields):
    """Returns the attempt's record once it has these values."""

    async def check():
        record = await attempt.record()
        return all(getattr(record, name) == value for name, value in fields.items()) and record

    return await until(check, f"{attempt} with {fields}")
