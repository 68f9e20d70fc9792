import asyncio

from depute import Context, Depute
from depute.tasks.core.unwrapping import unwrap


async def test_dequeues_grow_while_a_backlog_waits_behind_a_slow_store(monkeypatch):
    app, sizes = Depute(), []

    @app.subagent()
    async def job(ctx: Context, number: int) -> int:
        return number

    async with app.local():
        store, session = unwrap(app).store, app.session("chat")
        dequeue = store.dequeue

        async def slow_dequeue(**args):
            await asyncio.sleep(0.21)  # longer than a Celery task goes on dequeueing
            dequeues = await dequeue(**args)
            sizes.append(len(dequeues))
            return dequeues

        monkeypatch.setattr(store, "dequeue", slow_dequeue)
        await session.wait(await session.delegate_many(job, range(200)))
    assert max(sizes) > 1
