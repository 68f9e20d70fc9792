"""A step that only waits lends what it holds, and takes it back before it goes on."""

import asyncio
from contextlib import suppress

from tests.support.limits import (
    Calls,
    allowance,
    at_noon,
    is_held,
    until_waiting,
)
from tests.support.rig import both_styles, ended, questions
from tests.support.waiting import PATIENCE, until


@both_styles
async def test_a_step_that_waits_for_children_gives_its_place_back_and_takes_it_again(rig):
    rig.app.limit("api", concurrency=1, requests="100/d")
    calls = Calls(rig)

    @rig.subagent()
    async def parent(ctx) -> None:
        async def oversee():
            await (await ctx.delegate("call", {"name": "child", "limits": ["api"], "holds": True})).result()
            rig.mark("parent")

        await ctx.step("oversee", oversee, limits=["api"])

    session = await rig.start()
    await at_noon(rig)
    attempt = await session.delegate(parent)
    await rig.until_marked("child")
    await is_held(await calls.start("stranger", "api", holds=True), "api")
    rig.open("child")
    await rig.until_marked("stranger")
    await until_waiting(rig, "api", 1)
    assert "parent" not in rig.marks
    rig.open("stranger")

    await attempt.result()
    assert (await allowance(rig, "api")).requests.used == 3


def nesting(rig):
    """Two limits of one place each, a caller, and a subagent that has one of them in a step around the other."""
    for name in "ab":
        rig.app.limit(name, concurrency=1)
    calls = Calls(rig)

    @rig.subagent()
    async def nested(ctx, job: dict) -> list[int]:
        async def inner():
            if job.get("asks"):
                await ctx.ask("Go on?")
            return [(await allowance(rig, name)).running for name in "ab"]

        async def outer():
            return await ctx.step("inner", inner, limits=[job["order"][1]])

        return await ctx.step("outer", outer, limits=[job["order"][0]])

    async def occupy(name):
        occupant = await calls.hold(name, name)
        return occupant

    return nested, occupy


async def test_a_new_inner_step_and_one_that_comes_back_never_wait_for_each_other(rig):
    nested, occupy = nesting(rig)
    session = await rig.start()
    first = await session.delegate(nested, {"order": "ab", "asks": True})
    (question,) = await questions(session)
    await occupy("b")
    second = await is_held(await session.delegate(nested, {"order": "ab"}), "b")
    await occupy("a")
    rig.open("b")
    await until_waiting(rig, "a", 1)
    await session.answer(question.id, True)
    await until_waiting(rig, "a", 2)
    rig.open("a")

    assert [await attempt.result(PATIENCE) for attempt in (first, second)] == [[1, 1]] * 2


async def test_steps_that_nest_two_limits_in_opposite_orders_never_wait_for_each_other(rig):
    nested, occupy = nesting(rig)
    session, attempts = await rig.start(), []
    for order in ("ba", "ab"):
        attempts.append(await session.delegate(nested, {"order": order, "asks": True}))
        asked = await questions(session, len(attempts))
    occupants = [await occupy(name) for name in "ab"]
    for question in asked:
        await session.answer(question.id, True)

    async def both_wait():
        return sum([(await allowance(rig, name)).waiting for name in "ab"]) == 2

    await until(both_wait)
    rig.open("a")
    await ended(occupants[0])
    await until(both_wait)
    rig.open("b")

    assert [await attempt.result(PATIENCE) for attempt in attempts] == [[1, 1]] * 2


async def test_a_step_that_cancels_its_own_wait_does_not_go_on_without_its_place(rig):
    rig.app.limit("api", concurrency=1)
    calls, waits = Calls(rig), []

    @rig.subagent()
    async def agent(ctx) -> None:
        async def ask_model():
            waits.append(asyncio.current_task())
            with suppress(asyncio.CancelledError):
                await ctx.ask("Go on?")
            rig.mark("went on")

        await ctx.step("model", ask_model, limits=["api"])

    session = await rig.start()
    attempt = await session.delegate(agent)
    (question,) = await questions(session)
    await calls.hold("stranger", "api")
    await session.answer(question.id, True)
    await until_waiting(rig, "api", 1)
    waits[0].get_loop().call_soon_threadsafe(waits[0].cancel)
    await rig.sweep()
    await asyncio.sleep(0.2)

    assert "went on" not in rig.marks
    rig.open("stranger")
    await attempt.result(PATIENCE)


async def test_a_step_that_is_cancelled_while_it_waits_to_come_back_ends_at_once(rig):
    rig.app.limit("api", concurrency=1)
    calls = Calls(rig)

    @rig.subagent()
    async def agent(ctx) -> None:
        step = asyncio.ensure_future(ctx.step("model", ctx.ask, "Go on?", limits=["api"]))
        await ctx.receive("enough")
        step.cancel()
        await asyncio.wait([step])

    session = await rig.start()
    attempt = await session.delegate(agent)
    (question,) = await questions(session)
    await calls.hold("stranger", "api")
    await session.answer(question.id, True)
    await until_waiting(rig, "api", 1)
    await attempt.signal("enough")

    await attempt.result(PATIENCE)
    await until_waiting(rig, "api", 0)
