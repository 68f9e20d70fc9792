"""A session's metadata, and the daily totals of spending."""

import time
from datetime import timedelta

import pytest
from pydantic import BaseModel

from depute import InvalidInput
from tests.support.limits import at_noon
from tests.support.rig import UNLOAD, both_styles, replay
from tests.support.storage import DAY, pass_time, sizes
from tests.support.waiting import until


@both_styles
async def test_a_sessions_metadata_labels_all_that_it_starts_from_its_next_write_on(rig):
    @rig.subagent(role="verify")
    async def agent(ctx) -> dict:
        return ctx.metadata

    @rig.continuation()
    async def answer(turn) -> None:
        await turn.append(turn.metadata)

    class State(BaseModel):
        seen: dict = {}

    flow = rig.app.workflow("flow", State)
    flow.node(name="look")(lambda ctx, state: {"seen": ctx.metadata})
    plain = await rig.start()
    labels = {"tenant": 'ac"}me', "account": 2**70, "tags": []}

    async def seen_by(session, **options):
        return await (await session.delegate(agent, notify="none", **options)).result()

    labelled = rig.session("s", metadata=labels)
    assert await seen_by(plain) == {}
    assert await seen_by(labelled) == await seen_by(plain) == labels
    assert await seen_by(plain, metadata={"tenant": "own", "n": 1}) == labels | {"tenant": "own", "n": 1}
    assert await (await plain.send("hello")).result() == [labels]
    await plain.delegate(agent)
    await until(lambda: has_entries(rig, 3))
    async with plain.turn() as turn:
        assert turn.metadata == await seen_by(turn) == labels
    assert (await (await rig.app.session("s").start(flow, {}, notify="none")).result()).seen == labels
    assert await plain.transcript() == [{"role": "user", "content": "hello"}, labels, labels]
    assert len([one async for one in rig.app.attempts(metadata={"tenant": "own"})]) == 1

    assert await (await rig.session("s", metadata={"tenant": "b"}).send("hi")).result() == [{"tenant": "b"}]
    assert await seen_by(rig.session("s", metadata={})) == {}


async def has_entries(rig, count):
    return len(await rig.app.session("s").transcript()) == count


@pytest.mark.parametrize("metadata", ["acme", {"tenant": object()}, {"tenant": "x" * 20_000}])
def test_bad_metadata_is_refused_as_the_handle_is_made(rig, metadata):
    with pytest.raises(InvalidInput, match="metadata"):
        rig.app.session("s", metadata=metadata)


async def test_usage_is_counted_once_by_day_and_group_and_outlives_its_attempts(rig):
    rig.app.limit("tenant", per="tenant")

    @rig.subagent()
    async def child(ctx) -> None:
        await ctx.spend(tokens=5)

    @rig.subagent()
    async def agent(ctx) -> None:
        for _ in range(3):
            await ctx.spend(turns=1, tokens=100, cost=0.1)
        await (await ctx.delegate(child)).result()
        await ctx.milestone("checked", False)
        await ctx.ask("Again?")

    session = await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    for metadata in ({"tenant": 7}, {"tenant": "7"}, {}, {"tenant": "é" * 600}):
        attempt = await session.delegate(agent, metadata=metadata)
        await replay(session, attempt)
        await attempt.result()
        await pass_time(rig.app, 0 if metadata else DAY)
    await session.delete()
    await pass_time(rig.app, 30 * DAY)

    async def totals(**options):
        return [
            (one.group[:3], one.attempts, one.turns, one.tokens, one.cost) for one in await rig.app.usage(**options)
        ]

    first, second = sorted({one.day for one in await rig.app.usage()})
    assert second - first == timedelta(days=1)
    assert await totals(until=second) == [("age", 3, 9, 900, 0.9), ("chi", 3, 0, 15, 0)]
    assert await totals(by="tenant") == [("", 2, 3, 305, 0.3), ("7", 4, 6, 610, 0.6), ("ééé", 2, 3, 305, 0.3)]
    assert await totals(since="30d") == await totals(since=second) == [("age", 1, 3, 300, 0.3), ("chi", 1, 0, 5, 0)]
    assert await totals(since="29d") == []
    with pytest.raises(InvalidInput, match="tenant"):
        await rig.app.usage(by="tenent")

    await pass_time(rig.app, 60 * DAY)
    assert {one.day for one in await rig.app.usage()} == {second}
    await pass_time(rig.app, DAY)
    assert not [name for name in sizes(rig.app) if name.startswith("usage")]


@pytest.mark.heavy
async def test_a_day_has_100_000_groups_for_a_key_and_adds_up_the_rest_as_others(engine):
    engine.app.limit("tenant", per="tenant")
    engine.advance((DAY / 2 - time.time()) % DAY)

    async def spend(tenant, tokens):
        _, owner = await engine.start(metadata={"tenant": tenant})
        await owner.ctx.spend(tokens=tokens)

    await spend("first", 1)
    (key,) = engine.client.keys(f"{engine.prefix}usage:*/tenant")
    copy = "for n = 1, 99998 do redis.call('HSET', KEYS[1], n, redis.call('HGET', KEYS[1], 'first')) end"
    engine.client.eval(copy, 1, key)
    for tenant, tokens in [("last", 10), ("one more", 100), ("another", 1000), ("last", 10)]:
        await spend(tenant, tokens)

    totals = {row.group: row.tokens for row in await engine.app.usage(by="tenant")}
    assert (len(totals), totals["last"], totals["(others)"]) == (100_001, 20, 1100)
    assert sum(totals.values()) == 99_999 + 1120
