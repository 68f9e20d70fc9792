"""Calls that add work while Redis is full."""

import asyncio

import pytest
import redis
from pydantic import BaseModel

from tests.support.rig import UNLOAD, both_styles, ended, failure, replay, until_unloaded
from tests.support.waiting import PATIENCE, until_record


def set_full(rig, is_full):
    with redis.from_url(rig.store.url) as client:
        client.config_set("maxmemory", int(is_full))


async def blocked(rig, attempt):
    """Fills Redis while the attempt stands at the gate "go", and returns once it waits for room."""
    await rig.until_marked("ready")
    set_full(rig, True)
    rig.open("go")
    await until_record(attempt, execution_status="waiting", waiting_reason="store_full")


async def at_gate(rig):
    rig.mark("ready")
    await rig.gate("go")


def declare_parent(rig):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        await at_gate(rig)
        return [await child.result() for child in await ctx.delegate_many(echo, range(60))]

    return parent


@both_styles
async def test_a_delegation_goes_on_once_there_is_room(rig):
    parent = declare_parent(rig)
    attempt = await (await rig.start()).delegate(parent)
    await blocked(rig, attempt)

    set_full(rig, False)

    assert await attempt.result(PATIENCE) == list(range(60))
    assert (await attempt.record()).generation == 1


@both_styles
@pytest.mark.parametrize("unload_seconds", [300, UNLOAD])
async def test_it_can_be_cancelled_and_then_retried(rig, unload_seconds):
    parent = declare_parent(rig)
    attempt = await (await rig.start(unload_seconds=unload_seconds, cancel_grace_seconds=600)).delegate(parent)
    await blocked(rig, attempt)
    if unload_seconds == UNLOAD:
        await until_unloaded(attempt)

    await attempt.cancel()

    record = await ended(attempt)
    assert (record.execution_status, record.waiting_reason, record.waiting_detail) == ("cancelled", None, None)
    set_full(rig, False)
    assert await (await attempt.retry()).result(PATIENCE) == list(range(60))


async def test_its_time_out_still_counts(rig):
    parent = declare_parent(rig)
    attempt = await (await rig.start(lease_seconds=600)).delegate(parent, timeout=100)
    await blocked(rig, attempt)

    rig.store.clock_shift += 101_000

    assert (await failure(attempt)).failure_category == "timeout"


async def test_the_stored_reason_is_one_that_format_1_knows(rig):
    parent = declare_parent(rig)
    attempt = await (await rig.start()).delegate(parent)
    await blocked(rig, attempt)

    assert (await rig.store.read_record(attempt_id=attempt.id))["waiting_for"] == "sleep"


async def test_other_branches_pass_it_and_a_replay_sees_the_same_order(rig):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        await at_gate(rig)
        seen = []

        async def note(name, call):
            try:
                await call
            except TimeoutError:
                name += " timed out"
            seen.append(rig.mark(name))

        await asyncio.gather(
            note("patient", ctx.delegate(echo, 1)),
            note("hasty", asyncio.wait_for(ctx.delegate(echo, 2), 0.05)),
            note("step", ctx.step("step", int)),
        )
        rig.mark(tuple(seen))
        await ctx.ask("again?")

    session = await rig.start(unload_seconds=0.3, strict_replay=True)
    attempt = await session.delegate(parent)
    await blocked(rig, attempt)
    await rig.until_marked("hasty timed out")
    await rig.until_marked("step")

    set_full(rig, False)
    await replay(session, attempt)

    await attempt.result(PATIENCE)
    first, *replays = [mark for mark in rig.marks if isinstance(mark, tuple)]
    assert (set(first[:2]), first[2], set(replays)) == ({"step", "hasty timed out"}, "patient", {first})
    assert len(await rig.records(name="echo")) == 1


async def test_a_branch_that_delegates_while_others_wait_changes_the_reason(rig):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        async def later():
            await rig.gate("go")
            await ctx.delegate(echo, 1)

        await asyncio.gather(ctx.ask("well?"), later())

    attempt = await (await rig.start()).delegate(parent)
    await until_record(attempt, waiting_reason="question")
    rig.mark("ready")
    await blocked(rig, attempt)

    set_full(rig, False)

    await until_record(attempt, waiting_reason="question")


class State(BaseModel):
    count: int = 0


@pytest.mark.parametrize("call", ["start", "restore", "resume", "retry"])
async def test_each_call_that_adds_work_waits(rig, call):
    flow = rig.app.workflow("flow", State)

    @flow.node()
    async def node(ctx, state):
        return {"count": state.count + 1}

    @rig.subagent()
    async def failing(ctx):
        raise ValueError

    @rig.subagent()
    async def parent(ctx):
        run = await ctx.start(flow)
        await run.result()
        planned = await ctx.restore(flow, run, position="entrypoint")
        detached = await ctx.delegate(failing, detach=True)
        await ctx.wait([detached])
        await at_gate(rig)
        calls = {
            "start": lambda: ctx.start(flow),
            "restore": lambda: ctx.restore(flow, run),
            "resume": planned.resume,
            "retry": detached.retry,
        }
        return (await calls[call]()).id

    attempt = await (await rig.start()).delegate(parent)
    await blocked(rig, attempt)

    set_full(rig, False)

    assert (await attempt.result(PATIENCE)).startswith(("att_", "run_"))


async def test_a_retry_waits_to_retry_the_child_of_a_finished_step(rig):
    held = rig.held()

    @rig.subagent()
    async def parent(ctx):
        async def start():
            await ctx.delegate(held, "held")

        await ctx.step("start", start)
        if "mended" not in rig.marks:
            raise ValueError
        return [result.status for result in await ctx.wait()]

    attempt = await (await rig.start()).delegate(parent)
    await failure(attempt)
    await ended(rig.app.attempt((await rig.records(name="held"))[0].attempt_id))
    rig.mark("mended"), rig.open("held")
    await rig.store.pause(name="parent", paused=True)
    retry = await attempt.retry()
    set_full(rig, True)
    await rig.store.pause(name="parent", paused=False)
    await until_record(retry, waiting_reason="store_full")

    set_full(rig, False)

    assert await retry.result(PATIENCE) == ["completed"]


async def test_a_continuation_waits_and_steering_gets_through(rig):
    echo = rig.echo()

    @rig.subagent()
    async def listener(ctx):
        await rig.gate("steered")
        return await ctx.messages()

    @rig.continuation()
    async def wake(turn):
        if "ready" not in rig.marks:
            await at_gate(rig)
            await turn.delegate(echo, 2, notify="none")

    session = await rig.start()
    steered = await session.delegate(listener, notify="none")
    await session.delegate(echo, 1)
    await rig.until_marked("ready")
    turn = rig.app.attempt((await rig.turns())[0].attempt_id)
    await blocked(rig, turn)

    await steered.steer("stop")
    rig.open("steered")
    assert await steered.result(PATIENCE) == ["stop"]
    set_full(rig, False)

    assert (await ended(turn)).execution_status == "completed"
