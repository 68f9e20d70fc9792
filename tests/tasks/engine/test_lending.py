"""A step that only waits lends what it holds, and takes it back before it goes on."""

import asyncio
from contextlib import suppress
from itertools import permutations

import pytest

from tests.support.limits import (
    Calls,
    allowance,
    at_noon,
    is_held,
    limit_keys,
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
    """Limits of one place each, and a subagent with a step for each word of its `limits`, each around the next."""
    for name in "abc":
        rig.app.limit(name, concurrency=1)

    @rig.subagent()
    async def nested(ctx, job: dict) -> bool:
        """Returns whether the innermost step went on with all the places of those around it."""

        async def enter(limits):
            if limits:
                return await ctx.step("step", enter, limits[1:], limits=list(limits[0]))
            if job.get("asks"):
                await ctx.ask("Go on?")
            return all([(await allowance(rig, name)).running for name in job["limits"].replace(" ", "")])

        return await enter(job["limits"].split())

    return nested, Calls(rig)


async def until_all_wait(rig, count):
    async def check():
        return sum([(await allowance(rig, name)).waiting for name in "abc"]) == count

    await until(check, f"{count} waiters")


async def test_a_new_inner_step_and_one_that_comes_back_never_wait_for_each_other(rig):
    nested, calls = nesting(rig)
    session = await rig.start()
    first = await session.delegate(nested, {"limits": "a b", "asks": True})
    (question,) = await questions(session)
    await calls.hold("b", "b")
    second = await is_held(await session.delegate(nested, {"limits": "a b"}), "b")
    await calls.hold("a", "a")
    rig.open("b")
    await until_waiting(rig, "a", 1)
    await session.answer(question.id, True)
    await until_waiting(rig, "a", 2)
    rig.open("a")

    assert [await attempt.result(PATIENCE) for attempt in (first, second)] == [True] * 2


@pytest.mark.parametrize("opened", ["abc", "cba"])
@pytest.mark.parametrize(
    "nestings", [("b a", "a b"), ("ac b", "b c"), ("a b", "b c", "c a"), ("a b c", "c ab")], ids=str
)
async def test_steps_that_nest_limits_in_crossing_ways_never_wait_for_each_other(rig, nestings, opened):
    nested, calls = nesting(rig)
    session, attempts = await rig.start(), []
    for limits in nestings:
        attempts.append(await session.delegate(nested, {"limits": limits, "asks": True}))
        asked = await questions(session, len(attempts))
    occupants = {name: await calls.hold(name, name) for name in opened}
    for question in asked:
        await session.answer(question.id, True)
    await until_all_wait(rig, len(attempts))

    for name in opened:
        rig.open(name)
        await ended(occupants[name])

    assert all([await attempt.result(PATIENCE) for attempt in attempts])
    await until(lambda: not limit_keys(rig))


async def test_a_crowd_of_steps_that_nest_limits_in_every_way_all_finish(rig):
    nested, _ = nesting(rig)
    ways = [way.format(*order) for way in ("{} {}", "{}{} {}", "{} {}{}", "{} {} {}") for order in permutations("abc")]

    attempts = await (await rig.start()).delegate_many(nested, [{"limits": way} for way in ways])

    assert all([await attempt.result(PATIENCE) for attempt in attempts])
    await until(lambda: not limit_keys(rig))


async def test_a_step_that_waits_to_come_back_holds_none_of_its_limits(rig):
    nested, calls = nesting(rig)
    session = await rig.start()
    attempt = await session.delegate(nested, {"limits": "a b", "asks": True})
    (question,) = await questions(session)
    await calls.hold("b", "b")
    await session.answer(question.id, True)
    await until_waiting(rig, "b", 1)

    await (await calls.start("stranger", "a")).result(PATIENCE)

    rig.open("b")
    assert await attempt.result(PATIENCE)


async def test_a_step_that_comes_back_does_not_wait_behind_those_that_need_the_window(rig):
    rig.app.limit("d", concurrency=1, requests="2/h")
    nested, calls = nesting(rig)
    session = await rig.start()
    attempt = await session.delegate(nested, {"limits": "d b", "asks": True})
    (question,) = await questions(session)
    await calls.hold("d", "d")
    await is_held(await calls.start("in half an hour", "d"), "d")
    await session.answer(question.id, True)
    await until_waiting(rig, "d", 2)
    rig.open("d")

    assert await attempt.result(PATIENCE)


async def test_a_branch_goes_on_once_another_has_taken_back_what_their_step_lent(rig):
    _, calls = nesting(rig)

    @rig.subagent()
    async def agent(ctx) -> None:
        async def branch(name):
            await ctx.ask(name)
            await ctx.step(rig.mark(name), rig.gate, "end")

        async def both():
            await asyncio.gather(branch("one"), branch("other"))

        await ctx.step("both", both, limits=["a"])

    session = await rig.start()
    attempt = await session.delegate(agent)
    asked = await questions(session, 2)
    await calls.hold("stranger", "a")
    for question in asked:
        await session.answer(question.id, True)
    await until_waiting(rig, "a", 2)
    rig.open("stranger")

    for name in ("one", "other"):
        await rig.until_marked(name)
    rig.open("end")
    await attempt.result(PATIENCE)
    await until(lambda: not limit_keys(rig))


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
