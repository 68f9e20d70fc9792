"""Declaring named limits, and what steps take from them. The store's clock is moved past the windows."""

import pytest

from depute import Budget, InvalidInput, LimitExceeded, StepFailed
from depute.testing import replay as replay_export
from depute.testing import run
from tests.support.limits import Calls, allowance, at_noon, is_held, later, limit_keys, tokens
from tests.support.rig import UNLOAD, both_styles, replay, until_unloaded


@both_styles
async def test_a_window_allows_one_burst_and_then_refills_evenly_in_order(rig):
    rig.app.limit("api", requests="3/h")
    calls = Calls(rig)
    await rig.start(unload_seconds=UNLOAD)
    await later(rig, 36_000)
    for name in "abc":
        await calls.finish(name, "api")
    waiters = [await is_held(await calls.start(name, "api"), "api") for name in "def"]
    for waiter in waiters:
        await until_unloaded(waiter)

    await later(rig, 1100)
    assert (await allowance(rig, "api")).waiting == 3
    for number, waiter in enumerate(waiters):
        await later(rig, 1200 if number else 110)
        await waiter.result()
        assert (await allowance(rig, "api")).waiting == 2 - number

    assert rig.marks == list("abcdef")
    await later(rig, 3700)
    assert limit_keys(rig) == set()


async def test_spending_settles_a_reservation_up_or_down_and_one_never_settled_is_spent(rig):
    rig.app.limit("api", tokens="10000/h", cost="5/d")
    calls = Calls(rig)
    await rig.start()
    await at_noon(rig)

    async def used_after(**job):
        await calls.finish("job", "api", **job)
        now = await allowance(rig, "api")
        return pytest.approx(now.tokens.used, abs=60), pytest.approx(now.cost.used)

    assert await used_after(reserve={"tokens": 4000, "cost": 2}, spend={"tokens": 1000, "cost": 0.5}) == (1000, 0.5)
    assert await used_after(reserve={"tokens": 1000, "cost": 1}, spend={"tokens": 3000, "cost": 2}) == (4000, 2.5)
    assert await used_after(reserve={"tokens": 2000, "cost": 1}) == (6000, 3.5)
    assert await used_after(spend={"tokens": 500, "cost": 0.25}) == (6500, 3.75)
    assert [(one.tokens, one.cost) for one in await rig.app.usage()] == [(4500, 2.75)]


async def test_a_refund_never_returns_what_has_refilled_since(rig):
    rig.app.limit("api", tokens="1000/h")
    calls = Calls(rig)
    await rig.start(lease_seconds=20_000)
    slow = await calls.hold("slow", "api", **tokens(1000, 0))
    await later(rig, 3600)
    await calls.finish("burst", "api", **tokens(1000, 1000))

    rig.open("slow")
    await slow.result()

    assert (await allowance(rig, "api")).tokens.used > 980


async def test_each_try_takes_and_spends_and_a_replay_does_neither(rig):
    limit = rig.app.limit("api", requests="100/d", tokens="1000/d")

    @rig.subagent()
    async def agent(ctx) -> None:
        async def flaky(name):
            await ctx.spend(tokens=10)
            assert rig.marks.count(rig.mark(name)) == 2

        await ctx.step("limited", flaky, "limited", retries=1, limits=[limit], reserve=Budget(tokens=100))
        await ctx.step("plain", flaky, "plain", retries=1)
        await ctx.ask("Again?")

    session = await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    now = await allowance(rig, "api")
    assert (now.requests.used, now.tokens.used, (await attempt.record()).usage.tokens) == (2, 20, 40)
    assert (await replay_export(rig.app, await attempt.export())).stopped_at is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tokens": "200,000/m"}, "such as '200000/m'"),
        ({"tokens": 5}, "tokens"),
        ({"cost": "5/w"}, "second, minute, hour or day"),
        ({"cost": "0/d"}, "positive"),
        ({"requests": "0.5/s"}, "one whole request"),
        ({"concurrency": 0}, "concurrency"),
        ({"per": "name"}, "by definition"),
    ],
)
def test_a_bad_limit_is_refused_as_it_is_declared(rig, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        rig.app.limit("api", **options)


async def test_a_bad_step_is_refused_before_it_runs(rig):
    rig.app.limit("openai", tokens="10/m")
    with pytest.raises(InvalidInput, match="twice"):
        rig.app.limit("openai")

    async with (await rig.start()).turn() as turn:
        for options, cause in [
            ({"limits": ["opnai"]}, "openai"),
            ({"limits": "openai"}, "a list"),
            ({"reserve": 4000}, "Budget"),
            ({"reserve": Budget(tokens=1, on_exceeded="ask")}, "Budget"),
        ]:
            with pytest.raises(InvalidInput, match=cause):
                await turn.step("model", rig.mark, "ran", **options)
        with pytest.raises(LimitExceeded, match="reserves 11 for tokens"):
            await turn.step("large", rig.mark, "ran", retries=3, limits=["openai"], reserve=Budget(tokens=11))
        with pytest.raises(StepFailed, match="enclosing step"):
            await turn.step("outer", lambda: turn.step("in", rig.mark, "ran", limits=["openai"]), limits=["openai"])

    assert rig.marks == []


async def test_a_test_of_one_subagent_waits_for_no_limit(rig):
    rig.app.limit("api", requests="1/d")

    @rig.subagent()
    async def agent(ctx) -> list[int]:
        return [await ctx.step(f"{number}", int, number, limits=["api"]) for number in range(3)]

    assert await run(agent) == [0, 1, 2]
