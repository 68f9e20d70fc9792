"""A result reaches its parent's code once, whatever other waits are under way or cancelled."""

import asyncio

import pytest

from tests.support.rig import UNLOAD, ended, replay
from tests.support.waiting import PATIENCE


def outputs(results):
    return [result.output for result in results]


async def cancel_at_a_reply(rig, monkeypatch, script, wait):
    """Cancels the wait once that script has run. The caller goes on before the wait has learnt of it."""
    call, has_run = getattr(rig.store, script), asyncio.Event()

    async def lose_the_reply(*args, **options):
        await call(*args, **options)
        has_run.set()
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(rig.store, script, lose_the_reply)
        waiter = asyncio.create_task(wait)
        await has_run.wait()
    waiter.cancel()
    return waiter


@pytest.mark.parametrize("until", ["all", "any"])
@pytest.mark.parametrize("parent_is_a_turn", [False, True])
async def test_waits_side_by_side_share_no_child(rig, parent_is_a_turn, until):
    held = rig.held()

    async def parent(ctx):
        first, _ = await ctx.delegate_many(held, ["a", "b"])
        waits = asyncio.gather(ctx.wait(until=until), ctx.wait(until=until))
        rig.open("a")
        await ended(rig.app.attempt(first.id))
        rig.open("b")
        return sorted(outputs([result for results in await waits for result in results]))

    declared = rig.subagent()(parent)
    session = await rig.start()
    if parent_is_a_turn:
        async with session.turn() as turn:
            assert await parent(turn) == ["a", "b"]
    else:
        assert await (await session.delegate(declared)).result(PATIENCE) == ["a", "b"]


@pytest.mark.parametrize("script", ["consume", "read_content"])
async def test_what_a_cancelled_wait_had_read_goes_to_the_next_also_in_a_replay(rig, monkeypatch, script):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        await ended(rig.app.attempt((await ctx.delegate(echo, "an artifact")).id))
        if ctx.generation == 1:
            await asyncio.wait([await cancel_at_a_reply(rig, monkeypatch, script, ctx.wait())])
        else:
            assert await ctx.wait() == []
        rig.mark(outputs(await ctx.wait()))
        await ctx.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD, inline_result_bytes=5)
    attempt = await session.delegate(parent)
    await replay(session, attempt)
    await attempt.result(PATIENCE)

    assert rig.marks == 2 * [["an artifact"]]


@pytest.mark.parametrize("named", [False, True])
async def test_what_a_cancelled_wait_had_claimed_is_left_to_the_next_turn(rig, monkeypatch, named):
    echo = rig.echo()
    session = await rig.start()
    await ended(shown := await session.delegate(echo, "shown"))

    async with session.turn() as turn:
        read, unseen = await turn.delegate_many(echo, ["read", "unseen"])
        await read.result()
        await cancel_at_a_reply(rig, monkeypatch, "consume", turn.wait([shown, read, unseen] if named else None))

    async with session.turn() as turn:
        assert outputs(turn.results) == ["unseen"]


async def test_what_a_later_wait_returned_is_delivered_with_the_turn(rig, monkeypatch):
    echo = rig.echo()
    session = await rig.start()

    async with session.turn() as turn:
        await turn.delegate(echo, "once")
        await asyncio.wait([await cancel_at_a_reply(rig, monkeypatch, "consume", turn.wait())])
        assert outputs(await turn.wait()) == ["once"]

    assert await session.rail() == []
