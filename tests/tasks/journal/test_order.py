"""A replay is handed the outcomes of the first run, in their order: those of calls, of timers and of cancels."""

import asyncio
import contextvars

import pytest

from depute import Conflict, Depute, RetryAfter, StepFailed
from depute.tasks.core.unwrapping import unwrap
from tests.support.rig import UNLOAD, ended, questions, replay, until_unloaded
from tests.support.waiting import PATIENCE, pause, until
from tests.tasks.journal.programs import interrupt


async def both_runs(rig, body, **settings):
    """What `body(ctx)` returned the first time, and in a replay."""
    runs = []

    @rig.subagent()
    async def job(ctx):
        runs.append(await body(ctx))
        if len(runs) == 1:
            interrupt(unwrap(ctx).owner)
            await asyncio.Event().wait()

    attempt = await (await rig.start(strict_replay=True, **settings)).delegate(job)
    await attempt.result(PATIENCE)
    return runs


async def forever():
    await asyncio.Event().wait()


async def test_a_time_out_that_ran_out_runs_out_again_at_once_and_what_it_prevented_stays_undone(rig):
    async def body(ctx):
        try:
            async with asyncio.timeout(600):
                await ctx.step("quick", str)
                if ctx.generation == 1:  # ten minutes pass
                    next(iter(unwrap(ctx).owner.root.order.timers))._fall_due()  # noqa: SLF001
                await asyncio.sleep(900)
                await ctx.step("pay", rig.mark, "paid")
        except TimeoutError:
            return "timed out"

    assert (await both_runs(rig, body), rig.marks) == (["timed out"] * 2, [])


async def test_a_cancelled_step_ends_after_its_clean_up_and_does_not_run_in_a_replay(rig):
    async def slow():
        try:
            await forever()
        finally:
            await pause(0.05)
            rig.mark("cleaned up")

    async def body(ctx):
        task = asyncio.create_task(ctx.step("slow", slow))
        await ctx.step("quick", str)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), list(rig.marks)

    assert await both_runs(rig, body) == [(True, ["cleaned up"])] * 2


@pytest.mark.parametrize("cause", ["unload", "hand-over"])
async def test_a_call_that_depute_cancels_is_not_taken_for_abandoned(rig, cause):
    @rig.subagent()
    async def job(ctx):
        rig.mark(unwrap(ctx).owner)
        return await asyncio.gather(ctx.ask("One?"), ctx.step("inner", lambda: ctx.ask("Two?"), returns=bool))

    session = await rig.start(strict_replay=True, unload_seconds=UNLOAD if cause == "unload" else 600)
    attempt = await session.delegate(job)
    asked = await questions(session, 2)
    await until_unloaded(attempt) if cause == "unload" else interrupt(rig.marks[0])
    for question in asked:
        await session.answer(question.id, True)

    assert await attempt.result(PATIENCE) == [True, True]


async def test_a_time_out_around_a_wait_still_runs_out_when_the_function_was_unloaded(rig):
    @rig.subagent()
    async def job(ctx):
        try:
            return await asyncio.wait_for(ctx.ask("Anyone?"), 1.5)
        except TimeoutError:
            return ctx.generation

    attempt = await (await rig.start(unload_seconds=UNLOAD)).delegate(job)

    assert await attempt.result(PATIENCE) == 2


async def test_a_retry_starts_a_new_order_and_so_tries_again_what_timed_out(rig):
    async def primary():
        if rig.marks.count(rig.mark("primary")) == 1:
            await forever()
        return "primary"

    @rig.subagent()
    async def job(ctx):
        await ctx.step("first", rig.mark, "first")
        try:
            value = await asyncio.wait_for(ctx.step("primary", primary), 0.05 if ctx.generation == 1 else 600)
        except TimeoutError:
            await ctx.step("fallback", rig.mark, "fallback")
            raise RetryAfter(0) from None
        await ctx.ask("Go on?")
        return value

    session = await rig.start(strict_replay=True, unload_seconds=UNLOAD)
    attempt = await session.delegate(job)
    await replay(session, attempt)

    assert (await attempt.result(PATIENCE), rig.marks) == ("primary", ["first", "primary", "fallback", "primary"])


async def test_an_error_that_has_no_entry_is_raised_again(rig):
    held = rig.held()

    async def body(ctx):
        await ctx.delegate(held, "held", agent_id="one", key="first")
        try:
            await ctx.delegate(held, "held", agent_id="one", key="second")
        except Conflict:
            rig.open("held")
            await ctx.wait()
            return "refused"

    assert await both_runs(rig, body) == ["refused"] * 2


async def test_the_appends_of_a_turns_steps_are_in_the_order_of_their_ends_in_every_run(rig):
    echo, seen = rig.echo(), []

    @rig.continuation()
    async def reply(turn):
        async def write(name):
            await turn.append(f"{name} 1")
            await rig.gate(name)
            await turn.step("inner", turn.append, f"{name} 2")
            assert await turn.transcript() == [f"{name} 1", f"{name} 2"]

        async def quick():
            await turn.step("quick", write, "quick")
            await turn.append("between")
            rig.open("slow")

        rig.open("quick")
        await asyncio.gather(turn.step("slow", write, "slow"), quick())
        seen.append(await turn.transcript())
        if len(seen) == 1:
            interrupt(unwrap(turn).owner)
            await forever()

    session = await rig.start(strict_replay=True)
    await session.delegate(echo, 1)

    assert [await until(session.transcript)] * 2 == seen == [["quick 1", "quick 2", "between", "slow 1", "slow 2"]] * 2


async def test_a_cancelled_ask_withdraws_its_question(rig):
    @rig.subagent()
    async def job(ctx):
        asking = asyncio.create_task(ctx.ask("Ship it?", key="ship"))
        await ctx.step("until asked", rig.gate, "asked")
        asking.cancel()
        await asyncio.wait([asking])
        await ctx.step("until seen", rig.gate, rig.mark("cancelled"))
        return await ctx.ask("Ship it now?", key="ship")

    session = await rig.start()
    attempt = await session.delegate(job)
    (first,) = await questions(session)
    rig.open("asked")
    await rig.until_marked("cancelled")

    assert await session.questions() == []
    with pytest.raises(Conflict):
        await session.answer(first.id, False)
    rig.open("cancelled")
    await session.answer((await questions(session))[0].id, True)
    assert await attempt.result(PATIENCE) is True


async def test_a_child_that_a_cancelled_wait_had_read_is_among_the_unread(rig, monkeypatch):
    echo = rig.echo()

    @rig.subagent()
    async def job(ctx):
        child, consume = await ctx.delegate(echo, 1), rig.store.consume

        async def then_cancel(*args, **options):
            taken = await consume(*args, **options)
            waiting.cancel()
            return taken

        monkeypatch.setattr(rig.store, "consume", then_cancel)
        await asyncio.wait([waiting := asyncio.create_task(child.result())])
        assert waiting.cancelled()
        return child.id

    attempt = await (await rig.start()).delegate(job)
    child_id = await attempt.result(PATIENCE)

    assert (await attempt.record()).unread_children == [child_id]


async def test_timers_past_the_limit_fire_unjournaled(rig):
    @rig.subagent()
    async def job(ctx):
        for _ in range(30):
            await asyncio.sleep(0.001)
        return unwrap(ctx).owner.journal.stamps.next_position()

    attempt = await (await rig.start(max_journal_entries=10)).delegate(job)

    assert await attempt.result(PATIENCE) == 11


async def test_entries_record_their_times_their_tries_and_their_spending(rig):
    @rig.subagent()
    async def job(ctx):
        async def costly():
            await ctx.spend(tokens=5, cost=0.5, key=str(len(rig.marks)))
            await pause(0.03)
            if rig.marks.count(rig.mark("try")) == 1:
                raise ConnectionError

        await ctx.step("costly", costly, retries=1)
        await ctx.step("free", str)
        if ctx.generation == 1:
            raise RetryAfter(0)

    attempt = await (await rig.start()).delegate(job)
    record = await ended(attempt)
    page = await rig.inspector.journal(attempt.id)

    costly, free = (entry for entry in page.entries if entry.is_step)
    assert page.total == len(page.entries) == 4
    assert (costly.tries, costly.usage.tokens, costly.usage.cost, free.tries, free.usage) == (2, 10, 1, 1, None)
    retried_at = next(one.at for one in record.timeline if one.event == "cooldown")
    assert (costly.ended_at - costly.started_at).total_seconds() >= 0.059
    assert costly.ended_at <= free.started_at <= free.ended_at and (free.ended_at - retried_at).total_seconds() < 0.005


async def test_other_code_on_the_loop_passes_through_and_the_loop_is_left_as_it_was():
    loop, as_completed = asyncio.get_running_loop(), asyncio.as_completed
    before = set(vars(loop))

    async with Depute().local():
        async with Depute().local():
            task, timer = asyncio.create_task(asyncio.sleep(0)), loop.call_later(60, print)
        assert (type(task), type(timer)) == (asyncio.Task, asyncio.TimerHandle)
        assert set(vars(loop)) - before == {"call_soon", "call_at", "call_later", "create_task"}
        timer.cancel()

    assert (set(vars(loop)), asyncio.as_completed) == (before, as_completed)


async def test_a_local_worker_shows_attempts_none_of_the_callers_context_variables(rig):
    user = contextvars.ContextVar("user", default="nobody")

    @rig.subagent()
    async def job(ctx):
        return user.get()

    user.set("the caller")
    session = await rig.start()

    assert await (await session.delegate(job)).result(PATIENCE) == "nobody"


async def test_a_failed_step_in_a_race_is_the_same_failure_in_a_replay(rig):
    async def fail():
        raise KeyError("gone")

    async def body(ctx):
        try:
            await asyncio.gather(ctx.step("never", forever), ctx.step("fail", fail))
        except StepFailed as error:
            return error.error_type

    assert await both_runs(rig, body) == ["KeyError"] * 2
