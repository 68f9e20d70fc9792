"""A request on a connection that its sender gave up can still reach Redis, after the sender's later ones."""

import asyncio

from depute.store.pipeline import Interrupted


async def test_a_write_that_arrives_after_its_repeat_changes_nothing(engine, monkeypatch):
    await engine.publish(engine.job, concurrency=1)
    _, owner = await engine.start()
    await engine.session.delegate(engine.job)
    pipeline, held_up = engine.store.pipeline, []

    def hold_up(call):
        monkeypatch.delattr(pipeline, "submit")
        held_up.append(call._replace(future=asyncio.get_running_loop().create_future()))
        call.future.set_exception(Interrupted("no reply"))

    monkeypatch.setattr(pipeline, "submit", hold_up)
    await engine.store.park(owner.fence, reason="sleep")
    assert await engine.store.resume(owner.fence)

    pipeline.submit(held_up[0])
    (outcome,) = await asyncio.gather(held_up[0].future, return_exceptions=True)
    assert await engine.dequeue() is None, "the late park freed a limit that its owner is using"
    assert isinstance(outcome, Interrupted)
    assert await owner.succeed() == "completed"
