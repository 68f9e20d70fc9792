import asyncio

import pytest

from depute import Conflict, LimitExceeded
from tests.support.rig import both_styles, ended


@both_styles
async def test_messages_are_read_once_in_order_and_a_key_queues_one_only_once(rig):
    @rig.subagent()
    async def agent(ctx):
        await rig.gate("read")
        return [await ctx.messages(), await ctx.messages()]

    session = await rig.start()
    attempt = await session.delegate(agent)
    for _ in range(2):
        await attempt.steer("keyed", key="k")
        await attempt.steer("plain")
    with pytest.raises(Conflict, match="another message"):
        await attempt.steer("other", key="k")
    rig.open("read")

    assert await attempt.result() == [["keyed", "plain", "plain"], []]
    await attempt.steer("keyed", key="k")
    assert (await attempt.record()).unread_messages == []


@both_styles
async def test_a_message_that_was_never_read_is_reported_with_the_result(rig):
    held = rig.held()
    session = await rig.start(max_messages=1)
    attempt = await session.delegate(held, "child")
    await attempt.steer("stop at page 3")
    with pytest.raises(LimitExceeded, match="max_messages"):
        await attempt.steer("one too many")
    rig.open("child")
    await ended(attempt)

    async with session.turn() as turn:
        assert turn.results[0].unread_messages == ["stop at page 3"]
        assert "steering messages that it never read: 1" in turn.prompt


@both_styles
async def test_steering_a_finished_attempt_is_a_conflict_and_changes_nothing(rig):
    echo = rig.echo()
    session = await rig.start()
    record = await ended(attempt := await session.delegate(echo, None))

    with pytest.raises(Conflict, match="has finished"):
        await attempt.steer("too late")

    assert await attempt.record() == record


async def test_a_message_sent_as_the_child_finishes_is_read_or_reported_or_refused(rig):
    @rig.subagent()
    async def agent(ctx):
        while not (read := await ctx.messages()):
            await rig.breathe()
        return read

    async def steer_until_refused(attempt):
        accepted = []
        with pytest.raises(Conflict):
            while True:
                await attempt.steer(str(len(accepted)))
                accepted.append(str(len(accepted)))
        return accepted

    session = await rig.start(max_messages=100_000)
    attempts = await session.delegate_many(agent, [None] * 10)

    accepted = await asyncio.gather(*map(steer_until_refused, attempts))

    assert [result.output + result.unread_messages for result in await session.wait(attempts)] == accepted
