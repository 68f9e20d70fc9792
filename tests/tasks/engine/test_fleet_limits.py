import asyncio
import signal
from itertools import accumulate

import pytest

from depute import Budget
from tests.support.rig import ended, failure, questions
from tests.support.waiting import PATIENCE, until, until_record


async def two_workers(fleet, slots):
    await asyncio.gather(fleet.worker("-c", slots), fleet.worker("-c", slots))


def starts(record):
    return [transition for transition in record.timeline if transition.event == "running"]


async def test_concurrency_and_rate_hold_across_workers(fleet):
    module = fleet.load("limits", lease_seconds=30)
    await two_workers(fleet, 2)
    session = module.app.session("s")

    limited = await session.delegate_many(module.limited, ["go"] * 12)
    await fleet.until_marked("in", 3)
    rated = await session.delegate_many(module.rated, [None] * 10)
    times = sorted([(await ended(attempt)).started_at.timestamp() for attempt in rated])

    assert len({pid for _, pid in fleet.marks()}) == 2
    assert (fleet.count("in"), (await limited[-1].record()).waiting_reason) == (3, "concurrency")
    fleet.open_gate("go")
    await session.wait()
    assert max(accumulate(1 if text == "in" else -1 for text, _ in fleet.marks())) == 3
    assert times[-1] - times[0] >= 9 * 0.05 - 0.011


async def test_siblings_that_are_told_to_retry_sit_out_the_cooldown_and_all_finish(fleet):
    module = fleet.load("limits", lease_seconds=30)
    await two_workers(fleet, 10)
    session = module.app.session("s")
    siblings = await session.delegate_many(module.throttled, [None] * 20)
    await fleet.until_marked("request", 20)

    fleet.open_gate("429")
    assert {result.status for result in await session.wait()} == {"completed"}

    records = [await attempt.record() for attempt in siblings]
    refusals = [next(t.at.timestamp() for t in record.timeline if t.event == "cooldown") for record in records]
    restarts = [starts(record)[1].at.timestamp() for record in records]
    assert {(record.generation, record.retries_used) for record in records} == {(2, 0)}
    assert len({starts(record)[0].host_instance_id for record in records}) == 2
    assert all(restart - refusal >= 2 for refusal, restart in zip(refusals, restarts, strict=True))


@pytest.mark.heavy
async def test_a_shared_budget_is_overshot_by_one_call_each_at_most_and_a_replay_counts_nothing_twice(fleet):
    module = fleet.load("limits")
    first = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.team, budget=Budget(tokens=1000))
    await fleet.until_marked("spent", 5)

    first.send_signal(signal.SIGKILL)
    await fleet.worker()
    await fleet.until_marked("spent", 10)
    assert ((await attempt.record()).usage.tokens, fleet.count("call")) == (500, 5)

    fleet.open_gate("replayed")
    assert (await failure(attempt)).termination == "token_budget"
    for row in await module.app.session("s").processes():
        await ended(module.app.attempt(row.attempt_id))
    assert 1000 < (await attempt.record()).usage.tokens <= 100 * fleet.count("call") <= 1000 + 5 * 100


@pytest.mark.parametrize("answered", [pytest.param("before", marks=pytest.mark.heavy), "after"])
async def test_a_budgets_question_outlives_its_worker_and_is_asked_and_granted_once(fleet, answered):
    """It is answered before or after another worker has replayed the attempt."""
    module = fleet.load("named_limits", unload_seconds=300)
    first, session = await fleet.worker(), module.app.session("s")
    attempt = await session.delegate(module.spender, 3, budget=Budget(tokens=100, on_exceeded="ask"))
    (question,) = await questions(session)
    await until_record(attempt, waiting_reason="budget", waiting_detail="question")

    first.kill()
    await fleet.until_exited(first)
    if answered == "before":
        await session.answer(question.id, True)
    await fleet.worker()
    if answered == "after":

        async def waits_again():
            record = await attempt.record()
            assert not record.is_terminal
            return record.generation > 1 and record.waiting_detail == "question"

        await until(waits_again)
        assert ([one.id for one in await session.questions()], fleet.count("model 2")) == ([question.id], 0)
        await session.answer(question.id, True)

    assert await attempt.result(PATIENCE) == 3
    record = await attempt.record()
    assert (record.usage.tokens, record.budget.tokens, await session.questions()) == (180, 200, [])
    assert [text for text, _ in fleet.marks()] == ["model 0", "model 1", "model 2"]


@pytest.mark.heavy
async def test_a_remote_subagent_runs_only_on_a_worker_that_is_told_its_queue(fleet):
    module = fleet.load("limits")
    await fleet.worker()
    session = module.app.session("s")
    attempt = await session.delegate(module.remote)
    await (await session.delegate(module.rated)).result()
    await until_record(attempt, execution_status="accepted", waiting_reason="unserved")

    await fleet.worker("-Q", "depute.remote")

    assert (await ended(attempt)).execution_status == "completed"
