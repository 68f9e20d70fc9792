import asyncio
from contextvars import Context
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, field_validator

from depute import Conflict, InvalidInput, LimitExceeded, NotFound
from depute.records.names import new_id
from depute.tasks.core.threads import spawn
from depute.tasks.core.unwrapping import unwrap
from depute.testing import replay as replay_export
from depute.testing import run
from tests.support.rig import UNLOAD, both_styles, ended, failure, replay, until_unloaded
from tests.support.storage import until_nothing_is_left
from tests.support.waiting import PATIENCE, until_record


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_not_thirteen(cls, cents):
        assert cents != 13
        return cents


@both_styles
async def test_signals_that_come_early_or_late_are_received_in_order_and_once(rig):
    @rig.subagent()
    async def agent(ctx) -> list[int]:
        await rig.gate("listen")
        return [(await ctx.receive("paid", Payment)).cents for _ in range(3)]

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await attempt.signal("other", "never read")
    for _ in range(2):
        await attempt.signal("paid", Payment(cents=1), key="first")
    await attempt.signal("paid", {"cents": 2})
    with pytest.raises(Conflict, match="another value"):
        await attempt.signal("paid", {"cents": 9}, key="first")
    rig.open("listen")

    record = await until_unloaded(attempt)
    assert (record.waiting_reason, record.waiting_detail, await session.questions()) == ("signal", "paid", [])
    await attempt.signal("paid", {"cents": 3}, key="last")

    assert await attempt.result() == [1, 2, 3]
    assert (await replay_export(rig.app, await attempt.export())).output == [1, 2, 3]
    await attempt.signal("paid", {"cents": 3}, key="last")
    with pytest.raises(Conflict, match="has finished"):
        await attempt.signal("paid", {"cents": 4})
    await until_nothing_is_left(rig.app)


async def test_a_wrong_value_is_refused_to_its_sender_or_else_raised_in_receive(rig):
    @rig.subagent()
    async def agent(ctx) -> int:
        await rig.gate("listen")
        for number in range(3):
            try:
                return (await ctx.receive("paid", Payment)).cents
            except InvalidInput as error:
                await ctx.step(f"note {number}", rig.mark, "the signal 'paid'" in str(error))

    attempt = await (await rig.start(unload_seconds=UNLOAD)).delegate(agent)
    await attempt.signal("paid", "early")
    rig.open("listen")
    await until_unloaded(attempt)

    with pytest.raises(InvalidInput, match="cents"):
        await attempt.signal("paid", {"cents": "many"})
    await attempt.signal("paid", {"cents": 13})
    await attempt.signal("paid", {"cents": 5})

    assert (await attempt.result(), rig.marks) == (5, [True, True])


async def test_signals_that_race_time_outs_are_each_received_once(rig):
    @rig.subagent()
    async def agent(ctx) -> list[int]:
        got = []
        while len(got) < 20:
            try:
                got.append(await ctx.receive("n", int, timeout=0.004))
            except TimeoutError:
                rig.mark("missed")
        return got

    attempt = await (await rig.start()).delegate(agent)
    await rig.until_marked("missed")
    for number in range(20):
        await asyncio.sleep(number % 5 / 500)
        await attempt.signal("n", number)

    assert await attempt.result() == list(range(20))


async def test_a_receive_that_loses_a_race_takes_no_signal(rig):
    @rig.subagent()
    async def agent(ctx) -> list[str]:
        got = []
        while len(got) < 12:
            tasks = [asyncio.create_task(ctx.receive(name, str)) for name in "ab"]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            got += [task.result() for task in tasks if task in done]
            for task in pending:
                task.cancel()
            got += [one for one in await asyncio.gather(*pending, return_exceptions=True) if isinstance(one, str)]
        await ctx.ask("Again?")
        return got

    session = await rig.start(unload_seconds=UNLOAD, strict_replay=True)
    attempt = await session.delegate(agent)
    for number in range(6):
        await asyncio.gather(*(attempt.signal(name, f"{name}{number}") for name in "ab"))
    await replay(session, attempt)

    got = await attempt.result()
    assert sorted(got, key=lambda one: one[0]) == [f"{name}{number}" for name in "ab" for number in range(6)]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 1, 0)])
async def test_signals_that_several_cancelled_receives_give_back_keep_their_order(engine, order):
    attempt, owner = await engine.start()
    for number in range(4):
        await owner.store.ask(
            owner.fence, identity=f"/{number}", question_id=new_id("ask"), body=None, expires_at=None, signal="n"
        )
    for number in range(3):
        await attempt.signal("n", number)
    for number in (*order, 3):
        await owner.store.withdraw_question(owner.fence, identity=f"/{number}")
    await attempt.signal("n", 3)

    assert [await owner.ctx.receive("n") for _ in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("turns", [1, 2, 3, 5])
async def test_a_race_that_a_kept_signal_has_won_is_not_unloaded_to_wait_for_the_loser(rig, turns):
    @rig.subagent()
    async def agent(ctx) -> str:
        activity = unwrap(ctx).owner.activity

        async def unload_all_the_time():
            while not loser.done():
                for _ in range(turns):
                    await asyncio.sleep(0)
                await activity.unload()

        async def winner():
            await rig.gate("race")
            if ctx.generation == 1:
                asyncio.get_running_loop().call_soon(spawn, unload_all_the_time(), context=Context())
            return await ctx.receive("won", str)

        loser = asyncio.create_task(ctx.receive("lost"))
        done, _ = await asyncio.wait([loser, asyncio.create_task(winner())], return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return done.pop().result()

    attempt = await (await rig.start()).delegate(agent)
    await attempt.signal("won", "yes")
    await until_record(attempt, waiting_reason="signal")
    rig.open("race")

    assert await attempt.result(PATIENCE) == "yes"


async def test_a_repeat_is_the_same_value_whatever_the_order_of_its_fields(engine):
    attempt, owner = await engine.start()
    await attempt.signal("paid", {"cents": 1, "by": "ann"}, key="k")
    await attempt.signal("paid", {"by": "ann", "cents": 1}, key="k")
    await attempt.signal("paid", "last")

    assert [await owner.ctx.receive("paid") for _ in range(2)] == [{"cents": 1, "by": "ann"}, "last"]


async def test_the_buffer_is_bounded_in_count_and_in_bytes(rig):
    held = rig.held()
    attempt = await (await rig.start(max_signals=3, max_value_bytes=1000)).delegate(held, "held")

    await attempt.signal("a", "x" * 600)
    with pytest.raises(LimitExceeded, match="max_value_bytes"):
        await attempt.signal("b", "x" * 600)
    await attempt.signal("b")
    await attempt.signal("c")
    with pytest.raises(LimitExceeded, match="max_signals"):
        await attempt.signal("d")
    with pytest.raises(InvalidInput, match="name"):
        await attempt.signal("")
    with pytest.raises(NotFound):
        await rig.app.attempt("att_0").signal("a")


async def test_a_retry_keeps_what_was_received_what_was_not_and_the_url(rig):
    @rig.subagent()
    async def agent(ctx) -> list[int]:
        rig.mark(await ctx.callback_url("n"))
        first = await ctx.receive("n", int)
        await rig.gate("go")
        assert rig.is_open("fixed")
        return [first, await ctx.receive("n", int), await ctx.receive("n", int)]

    attempt = await (await rig.start(public_url="https://example.com/d/")).delegate(agent)
    for number in (1, 2):
        await attempt.signal("n", number)
    rig.open("go")
    await failure(attempt)
    rig.open("fixed")
    retry = await attempt.retry()
    await retry.signal("n", 3)

    assert await retry.result() == [1, 2, 3]
    assert rig.marks == [rig.marks[0]] * 2 and rig.marks[0].startswith("https://example.com/d/v1/callbacks/")
    assert rig.marks[0][-64:] not in str(await rig.inspector.journal(retry.id, None))
    await until_nothing_is_left(rig.app)


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_retry_does_not_wait_again_ahead_of_a_signal_that_was_received(rig, retries):
    @rig.subagent(retries=retries)
    async def agent(ctx) -> list[int]:
        got = []
        while len(got) < 2:
            try:
                got.append(await ctx.receive("n", int, timeout=0.2))
            except TimeoutError:
                rig.mark("missed")
            if got and "failed" not in rig.marks:
                await rig.gate("fail")
                raise ValueError(rig.mark("failed"))
        return got

    attempt = await (await rig.start()).delegate(agent)
    await rig.until_marked("missed")
    for number in (1, 2):
        await attempt.signal("n", number)
    rig.open("fail")
    if not retries:
        await failure(attempt)
        attempt = await attempt.retry()

    assert await attempt.result() == [1, 2]


async def test_a_parent_signals_its_child_once_across_a_replay(rig):
    @rig.subagent()
    async def child(ctx) -> list[int]:
        return [await ctx.receive("n", int), await ctx.receive("n", int)]

    @rig.subagent()
    async def parent(ctx) -> list[int]:
        started = await ctx.delegate(child)
        if ctx.generation == 1:  # by a later replay the child may have ended
            await until_record(rig.app.attempt(started.id), waiting_reason="signal")
        await started.signal("n", 1)
        await ctx.ask("Again?")
        await started.signal("n", 2)
        return await started.result()

    session = await rig.start(unload_seconds=UNLOAD, strict_replay=True)
    attempt = await session.delegate(parent)
    await replay(session, attempt)

    assert await attempt.result() == [1, 2]


async def test_a_run_is_signalled_across_a_resume(rig):
    class State(BaseModel):
        cents: int = 0

    flow = rig.app.workflow("flow", State)

    @flow.node()
    async def pay(ctx, state):
        return {"cents": (await ctx.receive("paid", Payment)).cents}

    started = await (await rig.start()).start(flow, {})
    await until_record(first := rig.app.attempt((await started.status()).attempt_id), waiting_reason="signal")
    await started.cancel()
    await ended(first)
    resumed = await started.resume()
    await started.signal("paid", {"cents": 7})

    assert (await resumed.result()).cents == 7


async def test_a_callback_url_says_which_setting_it_needs(rig):
    @rig.subagent()
    async def agent(ctx):
        await ctx.callback_url("paid")

    assert "DEPUTE_PUBLIC_URL" in (await failure(await (await rig.start()).delegate(agent))).result_ref.error


@both_styles
async def test_now_is_the_stores_time_and_the_same_in_a_replay(rig):
    @rig.subagent()
    async def agent(ctx):
        rig.mark(await ctx.now())
        await ctx.ask("Again?")

    session = await rig.start(unload_seconds=UNLOAD)
    rig.store.clock_shift += 86_400_000
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    record = await ended(attempt)

    assert rig.marks == [rig.marks[0]] * 2
    assert datetime.now(UTC) < record.accepted_at <= rig.marks[0] <= record.terminal_at


async def test_a_test_stubs_signals_and_their_time_outs(rig):
    @rig.subagent()
    async def agent(ctx, rounds: int) -> int:
        try:
            cents = (await ctx.receive("paid", Payment, timeout=86_400)).cents
        except TimeoutError:
            return 0
        return await ctx.continue_as_new(rounds - 1) if rounds else cents

    assert await run(agent, 2, signals={"paid": {"cents": 3}}) == 3
    assert await run(agent, 0, signals={"paid": TimeoutError}) == 0
    with pytest.raises(AssertionError, match="signals="):
        await run(agent, 0)
