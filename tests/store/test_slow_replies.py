"""An owner learns Redis's time from the reply that gives it its attempt, and that reply may be slow."""

import asyncio
import time

import pytest

from depute.tasks.core.leases import Lease

SLOW = 0.5


def redis_time(engine):
    seconds, microseconds = engine.client.time()
    return seconds * 1000 + microseconds // 1000


def delay_replies_of(name, store, monkeypatch):
    call = store.call

    async def slowly(called, args):
        reply = await call(called, args)
        if called == name and reply:
            await asyncio.sleep(SLOW)
        return reply

    monkeypatch.setattr(store, "call", slowly)


async def test_a_slow_reply_makes_no_stored_deadline_early(engine, monkeypatch):
    began = time.monotonic()
    await engine.store.sync_settings()
    quick = time.monotonic() - began
    delay_replies_of("dequeue", engine.store, monkeypatch)
    _, owner = await engine.start()

    before = redis_time(engine)
    stored = owner.lease.store_time(time.monotonic())

    assert before - quick * 1000 - 2 <= stored <= redis_time(engine) + 2


@pytest.mark.parametrize("step", [-3600, 3600])
async def test_a_new_owner_follows_a_clock_that_has_been_set(engine, step):
    await engine.store.sync_settings()
    lease, now = Lease(engine.store), redis_time(engine) + step * 1000

    lease.bind({"attempt_id": "att_1", "generation": 1, "now": now})

    assert lease.monotonic(now) == pytest.approx(time.monotonic(), abs=60)
