import pytest

from depute import AttemptCancelled
from depute.records.errors import Fenced, Stopping
from depute.records.names import new_id
from depute.tasks.core.unwrapping import unwrap
from tests.support.engine import GRACE


async def statuses(engine, attempts):
    return {(await engine.inspector.record(attempt.id)).execution_status for attempt in attempts}


@pytest.mark.parametrize("delay", [None, 500])
async def test_an_attempt_with_no_owner_is_cancelled_at_once_and_never_runs(engine, delay):
    attempt = await engine.session.delegate(engine.job, delay=delay)
    await attempt.cancel("not needed")
    with pytest.raises(AttemptCancelled, match="not needed") as cancelled:
        await attempt.result()
    assert (cancelled.value.record.termination, cancelled.value.record.failure_category) == ("user_abort", None)
    await engine.timers(after=501)
    assert await engine.dequeue() is None


@pytest.mark.parametrize("first", ["first", None])
async def test_cancel_repeats_harmlessly_and_keeps_the_first_reason(engine, first):
    attempt, owner = await engine.start()
    await attempt.cancel(first)
    await attempt.cancel("second")
    await owner.fail()
    await attempt.cancel("third")
    record = await attempt.record()
    assert (record.execution_status, record.cancellation_reason) == ("cancelled", first)


async def test_an_owner_that_ignores_a_cancel_is_fenced_after_the_grace_period(engine):
    attempt, owner = await engine.start()
    await attempt.cancel()
    assert await engine.renew(owner) == {owner.fence["token"]: "stop"}
    await engine.timers(after=GRACE - 100)
    await attempt.cancel()
    assert await statuses(engine, [attempt]) == {"running"}
    await engine.timers(after=101)
    assert await statuses(engine, [attempt]) == {"cancelled"}
    with pytest.raises(Fenced):
        await owner.succeed()


async def test_a_success_that_commits_first_stays_completed(engine):
    done = await engine.finished("before")
    in_grace, owner = await engine.start()
    await done.cancel("late")
    await in_grace.cancel("late")
    await owner.succeed("within")
    await engine.timers(after=GRACE + 1)
    assert [await done.result(), await in_grace.result()] == ["before", "within"]


async def test_a_cancel_outlasts_the_loss_of_its_owner(engine):
    attempt, _ = await engine.start()
    await attempt.cancel("stop")
    await engine.lapse()
    assert (await attempt.record()).cancellation_reason == "stop"


async def test_cancel_reaches_every_descendant_with_its_reason_and_nothing_else(engine):
    root, owner = await engine.start()
    child, middle = await engine.start(owner.ctx)
    grandchild = await middle.ctx.delegate(engine.job)
    others = [await middle.ctx.delegate(engine.job, detach=True), await engine.session.delegate(engine.job)]

    await root.cancel("enough")
    await engine.timers(after=GRACE + 1)
    for attempt in (root, child, grandchild):
        assert (await engine.inspector.record(attempt.id)).cancellation_reason == "enough"
    assert await statuses(engine, others) == {"accepted"}


async def test_cancel_goes_in_bounded_steps_and_nothing_slips_past_it_meanwhile(engine):
    other = engine.declare("other")
    root, owner = await engine.start()
    children = await owner.ctx.delegate_many(other, range(180))
    _, unreached = await engine.start(owner.ctx)
    _, joining = await engine.start(owner.ctx)
    queued = await joining.ctx.delegate(engine.job)
    assert await joining.succeed() == "waiting"

    await root.cancel()
    assert await statuses(engine, children) == {"cancelled", "accepted"}
    assert await engine.renew(unreached) == {}

    with engine.refuses(Stopping):
        item = {"id": new_id("att"), "input": "1", "identity": "late"}
        await engine.store.accept(
            unreached.fence, session_id="chat", spec=unwrap(other).spec(), items=[item], remaining=1
        )
    assert await engine.dequeue() is None
    assert await statuses(engine, [queued, engine.app.attempt(joining.attempt_id)]) == {"cancelled"}

    await engine.timers()
    assert await statuses(engine, children) == {"cancelled"}
    assert await engine.renew(unreached) == {unreached.fence["token"]: "stop"}


async def test_a_failed_parents_record_outlasts_the_cancelling_of_its_children(make_engine):
    engine = await make_engine(retention_seconds=0, record_retention_seconds=0)
    _, owner = await engine.start(notify="none")
    await owner.ctx.delegate(engine.job)
    await owner.fail()
    for _ in range(2):
        await engine.store.sweep_retention()
    assert await engine.dequeue() is None


async def test_a_sessions_cancel_covers_pages_of_earlier_work_and_no_later_work(engine):
    earlier = await engine.session.delegate_many(engine.job, range(130))
    await engine.session.cancel("new topic")
    later = await engine.session.delegate(engine.job)
    await engine.timers()
    assert {(await attempt.record()).cancellation_reason for attempt in earlier} == {"new topic"}
    assert (await engine.dequeue()).attempt_id == later.id
