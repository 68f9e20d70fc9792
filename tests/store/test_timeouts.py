import pytest

from depute.records.errors import Fenced


async def category_after(engine, attempt, seconds):
    await engine.timers(after=seconds)
    return (await attempt.record()).failure_category


async def test_a_timeout_ends_an_attempt_that_is_still_queued(engine):
    attempt = await engine.session.delegate(engine.declare("brief", timeout=500))
    assert await category_after(engine, attempt, 400) is None
    assert await category_after(engine, attempt, 101) == "timeout"
    assert (await attempt.record()).termination == "timeout"
    assert await engine.dequeue(await engine.runtime.resolve("brief")) is None


async def test_a_timeout_counts_from_the_end_of_the_delay(engine):
    attempt = await engine.session.delegate(engine.job, delay=1000, timeout=500)
    assert await category_after(engine, attempt, 900) is None
    assert await engine.dequeue() is None
    assert await category_after(engine, attempt, 500) is None
    assert await engine.dequeue()
    assert await category_after(engine, attempt, 101) == "timeout"


async def test_the_sweep_enforces_a_timeout_on_a_hung_owner_and_cancels_its_children(engine):
    attempt, owner = await engine.start(timeout=500)
    child = await owner.ctx.delegate(engine.job)
    assert await category_after(engine, attempt, 501) == "timeout"
    assert (await engine.inspector.record(child.id)).execution_status == "cancelled"
    with pytest.raises(Fenced):
        await owner.succeed()


async def test_a_timeout_spans_retries(engine):
    attempt, owner = await engine.start(timeout=500)
    await engine.store.retry(owner.fence, delay=900_000, reason="retry")
    between = await attempt.record()
    assert (between.execution_status, between.waiting_reason, between.owner_lease) == ("waiting", "retry", None)
    assert await category_after(engine, attempt, 501) == "timeout"
    await engine.timers(after=500)
    assert await engine.dequeue() is None


async def test_a_timeout_changes_nothing_that_has_ended(engine):
    attempt = await engine.finished("in time", timeout=500)
    before = await attempt.record()
    await engine.timers(after=501)
    assert await attempt.record() == before
