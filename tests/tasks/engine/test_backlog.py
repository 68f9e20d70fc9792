"""A worker that takes several attempts at a time."""

import asyncio

from depute import Depute
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE, until


async def test_long_attempts_behind_short_ones_fill_every_slot_and_no_more(monkeypatch):
    app, release, running, sizes = Depute(slots=100), asyncio.Event(), [], []
    monkeypatch.setattr("depute.tasks.engine.worker._CHAIN_SECONDS", PATIENCE)  # however slow the machine is

    @app.subagent()
    async def job(ctx, is_long: bool) -> int:
        running.append(ctx.attempt_id)
        company = len(running)
        if is_long:
            await release.wait()
        running.remove(ctx.attempt_id)
        return company

    async with app.local():
        store, session = unwrap(app).store, app.session("s")
        dequeue = store.dequeue

        async def counted(**arguments):
            sizes.append(len(assignments := await dequeue(**arguments)))
            return assignments

        store.dequeue = counted
        await store.pause(name="job", paused=True)
        attempts = await session.delegate_many(job, [False] * 400 + [True] * 150)
        await store.pause(name="job", paused=False)
        await until(lambda: len(running) == 100, "a full worker")
        release.set()
        results = await session.wait(attempts, timeout=PATIENCE)

    assert len(results) == sum(sizes) == 550
    assert max(result.output for result in results) == 100
    assert max(sizes) > 1
