"""A child's transcript refers to its parent's."""

import pytest

from depute.records.settings import MIB
from tests.support.buckets import noise
from tests.support.rig import ended, replay, until_unloaded
from tests.support.storage import DAY, archived, pass_time, stored_bytes, until_nothing_is_left
from tests.support.waiting import PATIENCE

RULE = {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("is_committed", [True, False])
async def test_fifty_children_of_a_large_chat_take_no_copy_of_it(rig, is_committed):
    chat = [noise(20_000) for _ in range(100)]

    @rig.subagent(inherit="full")
    async def reader(ctx) -> bool:
        await ctx.append("mine")
        return await ctx.transcript() == [*chat, "mine"]

    session = await rig.start()
    async with session.turn() as turn:
        await turn.append(*chat)
        children = [await turn.delegate(reader) for _ in range(0 if is_committed else 50)]
    once = stored_bytes(rig.app) if is_committed else 2 * 2_150_000
    children += [await session.delegate(reader) for _ in range(50 - len(children))]

    assert [await child.result(PATIENCE) for child in children] == [True] * 50
    assert stored_bytes(rig.app) - once < MIB
    await until_nothing_is_left(rig.app)


async def test_what_a_child_inherited_outlasts_its_parent_and_is_not_its_namesakes(rig, bucket):
    page = noise(50_000)

    @rig.subagent(inherit="full")
    async def heir(ctx) -> list:
        await ctx.ask("Go on?")
        return await ctx.transcript()

    @rig.subagent(inherit="full")
    async def middle(ctx) -> str:
        await ctx.append("middle")
        return (await ctx.delegate(heir, detach=True)).id

    @rig.subagent()
    async def founder(ctx, entries: list) -> list:
        await ctx.append(*entries)
        if len(entries) > 1:
            rig.mark(await (await ctx.delegate(middle)).result())
            await ctx.append("later")
        return await ctx.transcript()

    session = await rig.start(blob_url=bucket.url, unload_seconds=0.02, max_idle_agents=1)
    first = await session.delegate(founder, [RULE, page], agent_id="founder")
    await ended(first)
    await pass_time(rig.app, 1)
    await ended(await session.delegate(founder, ["this makes the founder forget"], agent_id="later"))
    last = rig.app.attempt(rig.marks[0])
    await until_unloaded(last)
    await archived(rig.app)
    for _ in range(6):
        await pass_time(rig.app, 8 * DAY)
    assert [record.subagent_name for record in await rig.records()] == ["heir"]

    assert await (await session.delegate(founder, ["anew"], agent_id="founder")).result(PATIENCE) == ["anew"]
    await replay(session, last)
    assert await last.result(PATIENCE) == [RULE, page, "middle"]
    await until_nothing_is_left(rig.app, bucket)
