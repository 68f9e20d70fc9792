import asyncio

import pytest

from tests.support.rig import UNLOAD, both_styles, questions, replay, until_unloaded
from tests.support.waiting import PATIENCE, until_record


@both_styles
@pytest.mark.parametrize("reason", ["children", "sleep", "question"])
async def test_a_wait_frees_the_slot_and_every_limit_even_inside_a_step(rig, reason):
    echo = rig.echo()

    @rig.subagent(concurrency=1, session_concurrency=1)
    async def agent(ctx, waits: bool):
        async def wait():
            if reason == "children":
                await (await ctx.delegate(echo, None, delay=1000)).result()
            await (ctx.sleep(1000) if reason == "sleep" else ctx.ask("go on?"))

        if waits:
            await ctx.step("wait", wait)
        return "done"

    session = await rig.start(slots=1)
    waiter = await session.delegate(agent, True)

    assert await (await session.delegate(agent, False)).result() == "done"
    record = await waiter.record()
    assert (record.execution_status, record.waiting_reason) == ("waiting", reason)
    assert record.owner_lease


async def test_a_step_in_flight_keeps_the_slot_though_another_branch_waits(rig):
    echo = rig.echo()

    @rig.subagent()
    async def agent(ctx):
        await asyncio.gather(ctx.ask("go on?"), ctx.step("work", rig.gate, "work"))

    session = await rig.start(slots=1, unload_seconds=UNLOAD)
    attempt, other = await session.delegate(agent), await session.delegate(echo, "other")
    await questions(session)

    with pytest.raises(TimeoutError):
        await other.result(0.1)
    assert (await attempt.record()).execution_status == "running"
    rig.open("work")
    assert await other.result() == "other"


@both_styles
async def test_code_outside_steps_does_not_rerun_and_goes_on_though_every_slot_is_taken(rig):
    held = rig.held()

    @rig.subagent()
    async def agent(ctx):
        rig.mark("outside")
        await ctx.ask("go on?")
        return ctx.generation

    session = await rig.start(slots=1)
    attempt = await session.delegate(agent)
    await session.delegate(held, "hog")
    await rig.until_marked("hog")
    await session.answer((await questions(session))[0].id, True)

    assert await attempt.result() == 1
    assert rig.marks == ["outside", "hog"]


@both_styles
async def test_a_function_retakes_its_concurrency_limit_before_it_goes_on(rig):
    @rig.subagent(concurrency=1)
    async def agent(ctx, name: str):
        if name == "waiter":
            await ctx.ask("go on?")
        rig.mark(name)
        await rig.gate(name)

    session = await rig.start()
    waiter = await session.delegate(agent, "waiter")
    await session.delegate(agent, "hog")
    await rig.until_marked("hog")
    await session.answer((await questions(session))[0].id, True)

    await until_record(waiter, waiting_reason="concurrency")
    assert rig.marks == ["hog"]
    rig.open("hog")
    await rig.until_marked("waiter")


@both_styles
async def test_an_unloaded_function_is_fenced_before_its_finally_runs(rig):
    @rig.subagent()
    async def agent(ctx):
        try:
            await ctx.ask("go on?")
        finally:
            try:
                await ctx.append(ctx.generation)
            finally:
                rig.mark("finally")
        return await ctx.transcript()

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await rig.until_marked("finally")
    record = await until_unloaded(attempt)
    await replay(session, attempt)

    assert (record.owner_lease, record.waiting_reason) == (None, "question")
    assert await attempt.result() == [2]


@both_styles
@pytest.mark.parametrize("until", ["all", "any"])
async def test_an_unloaded_parent_is_woken_by_its_children(rig, until):
    held = rig.held()

    @rig.subagent()
    async def agent(ctx):
        await ctx.delegate_many(held, ["a", "b"])
        return [result.output for result in await ctx.wait(until=until)]

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await until_unloaded(attempt)
    rig.open("b")
    await until_record(attempt, generation=2, execution_status="waiting", owner_lease=None)
    rig.open("a")

    assert await attempt.result() == (["a", "b"] if until == "all" else ["b"])


@both_styles
async def test_the_timeout_of_a_wait_wakes_an_unloaded_function(rig):
    echo = rig.echo()

    @rig.subagent()
    async def agent(ctx):
        child = await ctx.delegate(echo, None, delay=5000)
        results = await ctx.wait(timeout=1000)
        await child.cancel()
        return results

    session = await rig.start(unload_seconds=UNLOAD, lease_seconds=10_000)
    attempt = await session.delegate(agent)
    await until_unloaded(attempt)
    rig.store.clock_shift = 1_001_000

    assert await attempt.result() == []


@both_styles
async def test_a_function_with_no_recoveries_is_never_unloaded(rig):
    @rig.subagent(recoveries=0)
    async def agent(ctx):
        await ctx.sleep(10 * UNLOAD)
        return ctx.generation

    session = await rig.start(unload_seconds=UNLOAD)

    assert await (await session.delegate(agent)).result() == 1


async def test_a_function_cancelled_in_line_for_its_limit_frees_it_at_its_next_wait(rig):
    @rig.subagent(concurrency=1)
    async def limited(ctx, role: str) -> str:
        if role == "parent":
            asking = asyncio.create_task(ctx.ask("go on?"))
            await rig.gate("give up")
            asking.cancel()
            await asyncio.wait([asking])
            rig.mark("gave up")
            return await (await ctx.delegate(limited, "child")).result()
        rig.mark(role)
        await rig.gate(role)
        return role

    rig.open("child")
    session = await rig.start()
    parent = await session.delegate(limited, "parent")
    (question,) = await questions(session)
    await session.delegate(limited, "rival")
    await rig.until_marked("rival")
    await session.answer(question.id, True)
    await until_record(parent, waiting_reason="concurrency")
    rig.open("give up")
    await rig.until_marked("gave up")
    rig.open("rival")

    assert await parent.result(PATIENCE) == "child"


async def test_unloading_waits_for_the_write_of_another_branch(rig, monkeypatch):
    @rig.subagent()
    async def both(ctx):
        await asyncio.gather(ctx.ask("go on?"), ctx.append("written"))

    session = await rig.start(unload_seconds=UNLOAD)
    append = rig.store.append

    async def slow_append(*args, **options):
        await rig.gate("reached the store")
        return rig.mark(await append(*args, **options))

    monkeypatch.setattr(rig.store, "append", slow_append)
    attempt = await session.delegate(both)
    await until_record(attempt, waiting_reason="question")
    await asyncio.sleep(10 * UNLOAD)
    rig.open("reached the store")

    await until_unloaded(attempt)
    assert len(rig.marks) == 1
