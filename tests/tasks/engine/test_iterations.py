import asyncio

import pytest

from depute import InvalidInput, LimitExceeded, NotFound, StepFailed
from depute.records.settings import KIB
from depute.testing import replay as replay_export
from tests.support.buckets import noise
from tests.support.rig import UNLOAD, both_styles, ended, failure, questions, until_unloaded
from tests.support.storage import DAY, pass_time, sizes, until_nothing_is_left
from tests.support.waiting import until, until_record


@both_styles
async def test_an_iteration_keeps_what_is_unread_and_gets_new_steps_keys_and_urls(rig):
    echo = rig.echo()

    @rig.subagent()
    async def agent(ctx, number: int) -> list:
        await rig.gate("go")
        await ctx.step("pay", lambda: rig.mark(ctx.idempotency_key))
        rig.mark(await ctx.callback_url("n"))
        await ctx.delegate(echo, number, key="child")
        await ctx.spend(tokens=10)
        await ctx.append(await ctx.receive("n", str))
        if number < 2:
            await ctx.continue_as_new(number + 1)
        return [[one.output for one in await ctx.wait()], await ctx.messages(), await ctx.transcript()]

    session = await rig.start(public_url="https://example.com")
    attempt = await session.delegate(agent, 0)
    await attempt.steer("hurry")
    for text in "abc":
        await attempt.signal("n", text)
    rig.open("go")

    assert await attempt.result() == [[0, 1, 2], ["hurry"], ["a", "b", "c"]]
    record = await attempt.record()
    assert (record.iteration, record.usage.tokens, len(set(rig.marks))) == (2, 30, 6)
    assert (await replay_export(rig.app, await attempt.export())).output[0] == [0, 1, 2]
    await until_nothing_is_left(rig.app)


async def test_retries_and_the_count_of_descendants_start_again_and_the_time_out_does_not(rig):
    echo = rig.echo()

    @rig.subagent(retries=1, timeout=DAY)
    async def agent(ctx, number: int):
        await (await ctx.delegate(echo, number)).result()
        if number < 2 and number not in rig.marks:
            raise ValueError(rig.mark(number))
        if number >= 2:
            await ctx.receive("next")
        await ctx.continue_as_new(number + 1)

    attempt = await (await rig.start(max_descendants=1, unload_seconds=UNLOAD)).delegate(agent, 0)
    await until_record(attempt, iteration=2, waiting_reason="signal", owner_lease=None)
    await pass_time(rig.app, 0.6 * DAY)
    await attempt.signal("next")
    await until_record(attempt, iteration=3, waiting_reason="signal", owner_lease=None)
    await pass_time(rig.app, 0.6 * DAY)

    assert (await failure(attempt)).termination == "timeout"


async def test_the_descendants_of_earlier_iterations_do_not_count_against_an_ancestor(rig):
    echo = rig.echo()

    @rig.subagent()
    async def loop(ctx, number: int) -> int:
        await (await ctx.delegate(echo, number)).result()
        return await ctx.continue_as_new(number + 1) if number < 4 else number

    @rig.subagent()
    async def parent(ctx) -> int:
        last = await (await ctx.delegate(loop, 0)).result()
        with pytest.raises(LimitExceeded, match="max_descendants"):
            await ctx.delegate(echo, "a third")
        return last

    assert await (await (await rig.start(max_descendants=2)).delegate(parent)).result() == 4


async def test_children_that_were_read_expire_and_redis_does_not_grow(rig):
    echo = rig.echo()

    @rig.subagent()
    async def agent(ctx, number: int):
        if number == 0:
            rig.mark((await ctx.delegate(echo, "unread")).id)
        child = await ctx.delegate(echo, number, key="child")
        await ctx.step("work", str, await child.result())
        await ctx.log(f"round {number}")
        if number in (40, 140):
            rig.mark(child.id)
            if await ctx.receive("stop"):
                return [one.output for one in await ctx.wait()]
        await ctx.continue_as_new(number + 1)

    async def held_at(iteration):
        await until_record(attempt, iteration=iteration, waiting_reason="signal", owner_lease=None)
        for _ in range(4):
            await pass_time(rig.app, 30 * DAY)
        return {name: size for name, size in sizes(rig.app).items() if not name.startswith("events:")}

    attempt = await (await rig.start(unload_seconds=UNLOAD)).delegate(agent, 0)
    early = await held_at(40)
    await attempt.signal("stop", False)
    late = await held_at(140)

    assert len(late) <= len(early) + 2 and sum(late.values()) < sum(early.values()) + 1000
    with pytest.raises(NotFound):
        await rig.app.attempt(rig.marks[1]).record()
    await attempt.signal("stop", True)
    assert await attempt.result() == ["unread"]


async def test_other_branches_give_back_their_signals_and_withdraw_their_questions(rig):
    @rig.subagent()
    async def agent(ctx, is_second: bool):
        if is_second:
            return await ctx.receive("n")
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.receive("n"))
            group.create_task(ctx.ask("Still there?"))
            await ctx.receive("go")
            await ctx.continue_as_new(True)

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent, False)
    await questions(session)
    await until_unloaded(attempt)
    await attempt.signal("go")
    await until_record(attempt, iteration=1)
    assert await session.questions() == []
    await attempt.signal("n", 5)

    assert await attempt.result() == 5
    await until_nothing_is_left(rig.app)


async def test_a_retry_goes_on_from_the_iteration_that_failed(rig):
    @rig.subagent()
    async def agent(ctx, number: int) -> int:
        await ctx.step("work", rig.mark, number)
        if number < 2:
            await ctx.continue_as_new(number + 1)
        rig.mark(ctx.idempotency_key)
        assert rig.is_open("fixed")
        return number

    attempt = await (await rig.start()).delegate(agent, 0)
    await failure(attempt)
    rig.open("fixed")

    assert await (await attempt.retry()).result() == 2
    assert rig.marks == [0, 1, 2, rig.marks[3], rig.marks[3]]


async def test_a_loop_can_be_cancelled_and_leaves_no_object(rig, bucket):
    @rig.subagent()
    async def agent(ctx, text: str):
        await ctx.step("work", noise, 100 * KIB)
        await ctx.continue_as_new(noise(100 * KIB))

    attempt = await (await rig.start(blob_url=bucket.url)).delegate(agent, "")

    async def has_looped():
        return (await attempt.record()).iteration > 3

    await until(has_looped)
    await attempt.cancel()

    assert (await ended(attempt)).execution_status == "cancelled"
    await until_nothing_is_left(rig.app, bucket)


async def test_a_wrong_input_a_step_and_a_turn_cannot_continue(rig):
    @rig.subagent()
    async def agent(ctx, number: int) -> str:
        with pytest.raises(InvalidInput, match="input"):
            await ctx.continue_as_new("text")
        with pytest.raises(StepFailed, match="inside a step"):
            await ctx.step("continue", ctx.continue_as_new, 1)
        return "ended"

    session = await rig.start()
    assert await (await session.delegate(agent, 0)).result() == "ended"
    async with session.turn() as turn:
        with pytest.raises(InvalidInput, match="only a subagent"):
            await turn.continue_as_new()
