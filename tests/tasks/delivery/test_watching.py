import asyncio

import pytest

from depute import InvalidInput
from tests.support.rig import both_styles, ended, questions


async def take(events, last):
    taken = []
    async for event in events:
        taken.append(event)
        if event.type == last:
            return taken


@both_styles
async def test_the_rail_lists_live_and_undelivered_work_by_start_time(rig):
    echo, held = rig.echo(), rig.held()

    @rig.subagent()
    async def broken(ctx):
        raise KeyError

    session = await rig.start()
    await (await session.delegate(echo, "delivered")).result()
    running = await session.delegate(held, "running")
    await rig.until_marked("running")
    await ended(done := await session.delegate(echo, "done"))
    await ended(failed := await session.delegate(broken))
    planned = await session.delegate(echo, "planned", delay=1000)

    rail = await session.rail()

    fields = ["attempt_id", "name", "lifecycle", "outcome", "completed_tasks", "active_task", "is_live", "is_failure"]
    assert [tuple(getattr(row, field) for field in fields) for row in rail] == [
        (running.id, "held", "running", None, 0, "held", True, False),
        (done.id, "echo", "completed", "success", 1, None, False, False),
        (failed.id, "broken", "completed", "failure", 1, None, False, True),
        (planned.id, "echo", "planned", None, 0, None, True, False),
    ]


async def test_a_finished_row_is_frozen_whatever_comes_late(rig):
    held = rig.held()
    session = await rig.start(cancel_grace_seconds=0, lease_seconds=1000)
    stopped, running = await session.delegate_many(held, ["stopped", "running"])
    await rig.until_marked("stopped")
    await stopped.cancel()
    await ended(stopped)
    before = {row.attempt_id: row for row in await session.rail()}

    rig.open("stopped")
    await stopped.cancel("again")
    rig.store.clock_shift = 60_000
    after = {row.attempt_id: row for row in await session.rail()}

    assert after[stopped.id] == before[stopped.id]
    assert (after[stopped.id].outcome, after[stopped.id].is_failure) == ("cancellation", True)
    assert after[running.id].elapsed_seconds >= 59


@both_styles
async def test_events_bring_a_reply_to_a_follower_and_resume_from_a_cursor(rig):
    @rig.subagent()
    async def agent(ctx):
        return await ctx.ask("Deploy?")

    @rig.continuation()
    async def wake(turn):
        await turn.append({"role": "assistant", "content": "Deployed."})

    session = await rig.start()
    following = asyncio.create_task(take(session.events(), "turn_committed"))
    attempt = await session.delegate(agent)
    (question,) = await questions(session)
    await session.answer(question.id, True)
    events = await following

    assert [event.type for event in events] == ["started", "question", "finished", "started", "turn_committed"]
    assert (events[1].question_id, events[2].attempt_id, events[2].status) == (question.id, attempt.id, "completed")
    assert events[-1].entries == [{"role": "assistant", "content": "Deployed."}]
    assert await take(session.events(events[1].cursor), "turn_committed") == events[2:]


async def test_events_consume_nothing(rig):
    echo = rig.echo()
    session = await rig.start()
    attempt = await session.delegate(echo, "hello")

    await take(session.events(), "finished")

    assert (await attempt.record()).delivery_status == "undelivered"


async def test_the_stream_is_bounded_and_says_when_it_has_a_gap(rig):
    echo = rig.echo()
    session = await rig.start(max_events=10)
    await session.delegate(echo, "first")
    cursor = (await take(session.events(), "finished"))[-1].cursor
    await session.delegate_many(echo, range(150))
    await session.wait()
    async with session.turn():
        pass

    events = await take(session.events(cursor), "turn_committed")

    assert [event.type == "gap" for event in events] == [True] + [False] * (len(events) - 1)
    assert 10 <= len(events) < 150


async def test_a_cursor_of_another_session_is_refused(rig):
    echo = rig.echo()
    session = await rig.start()
    await session.delegate(echo, "hello")
    cursor = (await take(session.events(), "started"))[0].cursor

    for wrong in (cursor, "nonsense"):
        with pytest.raises(InvalidInput, match="cursor"):
            rig.session("other").events(wrong)
