"""What these tests look at, beside an attempt's record."""

import asyncio

import pytest

from depute import AttemptFailed
from tests.support.waiting import PATIENCE, until


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


POOLS = ["asyncio", heavy("prefork"), heavy("threads")]


async def results(attempts):
    return await asyncio.gather(*(attempt.result(PATIENCE) for attempt in attempts))


async def failure(attempt):
    """The record of an attempt that must fail."""
    with pytest.raises(AttemptFailed) as failed:
        await attempt.result(PATIENCE)
    return failed.value.record


async def events(attempt):
    return [transition.event for transition in (await attempt.record()).timeline]


async def sweeps(fleet, count):
    """Lets that many sweeps pass, in which something must not happen."""
    seen = set()

    async def passed():
        seen.add((await fleet.inspector.fleet()).swept_at)
        return len(seen) > count

    await until(passed, f"{count} sweeps")


async def beat(fleet, **env):
    """Starts beat, and waits for a sweep by it or by another beat."""
    process = fleet.spawn("-m", "depute", "-A", fleet.target, "beat", **env)
    await until_beat_swept(fleet)
    return process


async def until_beat_swept(fleet):
    async def has_swept():
        return (await fleet.inspector.fleet()).beat_at

    await until(has_swept, "a sweep by beat")


def wakeups_sent(redis):
    return redis.client.info("commandstats").get("cmdstat_lpush", {"calls": 0})["calls"]
