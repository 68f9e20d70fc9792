"""Named limits. The store's clock is moved, so that no test waits for a window."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest
from pydantic import BaseModel

from depute import Budget, InvalidInput, LimitExceeded, RetryAfter, StepFailed
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowances, override
from depute.testing import replay as replay_export
from depute.testing import run
from tests.support.limits import allowance, at_noon, is_held, later, limit_keys, until_waiting
from tests.support.rig import UNLOAD, both_styles, ended, failure, questions, replay, until_unloaded
from tests.support.waiting import PATIENCE, until, until_record


def caller(rig, **options):
    """A subagent with one step, which marks its name, waits at the gate of that name if it `holds`, and spends."""

    @rig.subagent(**options)
    async def call(ctx, job: dict) -> str:
        async def ask_model():
            rig.mark(job["name"])
            if job.get("holds"):
                await rig.gate(job["name"])
            if "spend" in job:
                await ctx.spend(**job["spend"])
            return job["name"]

        reserve = Budget(**job["reserve"]) if "reserve" in job else None
        return await ctx.step("model", ask_model, limits=job["limits"], reserve=reserve)

    async def start(name, limits, tenant=None, **job):
        session = rig.session(tenant or "s", metadata={"tenant": tenant} if tenant else None)
        return await session.delegate(call, {"name": name, "limits": limits.split(), **job})

    return start


def tokens(reserved, spent=None):
    return {"reserve": {"tokens": reserved}} | ({} if spent is None else {"spend": {"tokens": spent}})


@both_styles
async def test_a_window_allows_one_burst_and_then_refills_evenly_in_order(rig):
    rig.app.limit("api", requests="3/h")
    start = caller(rig)
    await rig.start(unload_seconds=UNLOAD)
    await later(rig, 36_000)
    for name in "abc":
        await (await start(name, "api")).result()
    waiters = [await is_held(await start(name, "api"), "api") for name in "def"]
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
    start = caller(rig)
    await rig.start()
    await at_noon(rig)

    async def used_after(**job):
        await (await start("job", "api", **job)).result()
        now = await allowance(rig, "api")
        return pytest.approx(now.tokens.used, abs=60), pytest.approx(now.cost.used)

    assert await used_after(reserve={"tokens": 4000, "cost": 2}, spend={"tokens": 1000, "cost": 0.5}) == (1000, 0.5)
    assert await used_after(reserve={"tokens": 1000, "cost": 1}, spend={"tokens": 3000, "cost": 2}) == (4000, 2.5)
    assert await used_after(reserve={"tokens": 2000, "cost": 1}) == (6000, 3.5)
    assert await used_after(spend={"tokens": 500, "cost": 0.25}) == (6500, 3.75)
    assert [(one.tokens, one.cost) for one in await rig.app.usage()] == [(4500, 2.75)]


async def test_a_refund_never_returns_what_has_refilled_since(rig):
    rig.app.limit("api", tokens="1000/h")
    start = caller(rig)
    await rig.start(lease_seconds=20_000)
    slow = await start("slow", "api", holds=True, **tokens(1000, 0))
    await rig.until_marked("slow")
    await later(rig, 3600)
    await (await start("burst", "api", **tokens(1000, 1000))).result()

    rig.open("slow")
    await slow.result()

    assert (await allowance(rig, "api")).tokens.used > 980


async def test_a_large_reservation_is_not_overtaken_and_one_past_the_limit_is_refused_at_once(rig):
    rig.app.limit("api", tokens="1000/h")
    start = caller(rig)
    await rig.start(lease_seconds=20_000)
    await (await start("first", "api", **tokens(500))).result()
    large = await is_held(await start("large", "api", **tokens(900)), "api")
    small = await is_held(await start("small", "api", **tokens(200)), "api")

    record = await failure(await start("vast", "api", **tokens(1001)))
    assert (record.error_type, "allows only 1000/h" in record.result_ref.error) == ("LimitExceeded", True)
    await later(rig, 1500)
    await large.result()
    assert rig.marks == ["first", "large"]
    await later(rig, 700)
    await small.result()


async def test_a_tenants_day_ends_at_midnight_and_delays_nobody_else(rig):
    rig.app.limit("api", concurrency=1)
    rig.app.limit("tenant", cost="5/d", per="tenant")
    start = caller(rig)
    await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    await (await start("all", "api tenant", "acme", spend={"cost": 5})).result()
    waiters = [await start(f"acme {number}", "api tenant", "acme") for number in range(40)]
    await until_waiting(rig, "tenant", 40, "acme")

    for tenant in ("globex", None):
        await (await start("other", "api tenant", tenant, spend={"cost": 1})).result()
    listed = [(one.limit, one.tenant, one.running, one.waiting) async for one in allowances(unwrap(rig.app))]
    assert listed == [
        ("api", None, 0, 0),
        ("tenant", None, 0, 0),
        ("tenant", "acme", 0, 40),
        ("tenant", "globex", 0, 0),
    ]
    for waiter in waiters:
        assert (await until_unloaded(waiter)).waiting_detail == "tenant"
    await later(rig, 11.9 * 3600)
    assert (await allowance(rig, "tenant", "acme")).waiting == 40
    await later(rig, 0.2 * 3600)

    assert [await waiter.result() for waiter in waiters] == rig.marks[3:]
    await until(lambda: not limit_keys(rig))


async def test_a_step_takes_all_its_limits_or_none_and_waits_only_at_the_one_that_blocks(rig):
    rig.app.limit("a", concurrency=1, requests="10/h")
    rig.app.limit("b", concurrency=1)
    start = caller(rig)
    await rig.start()
    await start("holds b", "b", holds=True)
    await rig.until_marked("holds b")
    both = await is_held(await start("both", "a b"), "b")
    assert (await allowance(rig, "a")).requests.used == 0

    await start("holds a", "a", holds=True)
    await rig.until_marked("holds a")
    rig.open("holds b")
    await until_waiting(rig, "a", 1)
    await (await start("only b", "b")).result()
    rig.open("holds a")

    await both.result()
    assert rig.marks == ["holds b", "holds a", "only b", "both"]


@pytest.mark.parametrize("unload_seconds", [UNLOAD, 300])
async def test_many_steps_of_many_tenants_never_pass_a_concurrency(rig, unload_seconds):
    rig.app.limit("api", concurrency=4)
    rig.app.limit("tenant", concurrency=2, per="tenant")
    running, most = Counter(), Counter()

    @rig.subagent()
    async def agent(ctx) -> list[int]:
        async def work(number):
            for key in ("api", ctx.metadata["tenant"]):
                running[key] += 1
                most[key] = max(most[key], running[key])
            await rig.gate("go")
            await rig.breathe()
            running.subtract(["api", ctx.metadata["tenant"]])
            return rig.mark(number)

        return await asyncio.gather(*(ctx.step(f"{n}", work, n, limits=["api", "tenant"]) for n in range(5)))

    session = await rig.start(unload_seconds=unload_seconds, strict_replay=True)
    attempts = [await session.delegate(agent, metadata={"tenant": number % 3}) for number in range(12)]
    await until(lambda: running["api"] == 4)
    rig.open("go")

    assert [await attempt.result() for attempt in attempts] == [list(range(5))] * 12
    assert (len(rig.marks), most.pop("api"), max(most.values())) == (60, 4, 2)
    await until(lambda: not limit_keys(rig))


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


async def test_a_cancel_frees_a_place_and_a_place_in_line(rig):
    rig.app.limit("api", concurrency=1, tokens="1000/d")
    start = caller(rig)

    @rig.subagent()
    async def impatient(ctx) -> None:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.step("model", rig.mark, "never", limits=["api"]), 0.05)
        rig.mark("gave up")
        await rig.gate("end")

    session = await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    holder = await start("holder", "api", holds=True, **tokens(400))
    await rig.until_marked("holder")
    await session.delegate(impatient)
    await rig.until_marked("gave up")
    cancelled, last = [await is_held(await start(name, "api"), "api") for name in ("never", "last")]
    await until_unloaded(cancelled)
    await cancelled.cancel()
    await until_waiting(rig, "api", 1)
    await holder.cancel()

    await last.result()
    assert (rig.marks, (await allowance(rig, "api")).tokens.used) == (["holder", "gave up", "last"], 400)
    assert await rig.app.usage() == []


@both_styles
async def test_a_step_that_waits_for_children_gives_its_place_back_and_takes_it_again(rig):
    rig.app.limit("api", concurrency=1, requests="100/d")
    start = caller(rig)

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
    await is_held(await start("stranger", "api", holds=True), "api")
    rig.open("child")
    await rig.until_marked("stranger")
    await until_waiting(rig, "api", 1)
    assert "parent" not in rig.marks
    rig.open("stranger")

    await attempt.result()
    assert (await allowance(rig, "api")).requests.used == 3


async def test_retry_after_cools_only_that_tenant_and_uses_no_retry(rig):
    rig.app.limit("api", tokens="1000/d")
    rig.app.limit("tenant", concurrency=5, per="tenant")

    @rig.subagent()
    async def agent(ctx) -> None:
        async def ask_model():
            if rig.marks.count(rig.mark(ctx.metadata["tenant"])) == 1 and ctx.metadata["tenant"] == "acme":
                raise RetryAfter(600)

        await ctx.step("model", ask_model, limits=["api", "tenant"], reserve=Budget(tokens=100))

    session = await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    cooled = [await is_held(await session.delegate(agent, metadata={"tenant": "acme"}), "tenant") for _ in range(2)]
    await (await session.delegate(agent, metadata={"tenant": "globex"})).result()
    assert (await allowance(rig, "tenant", "acme")).cooling_until and not (await allowance(rig, "api")).cooling_until
    for attempt in cooled:
        await until_unloaded(attempt)
    await later(rig, 601)

    assert [(await ended(attempt)).execution_status for attempt in cooled] == ["completed"] * 2
    assert (rig.marks, (await allowance(rig, "api")).tokens.used) == (["acme", "globex", "acme", "acme"], 300)


async def test_a_waiter_that_cannot_come_loses_its_place_and_is_charged_only_when_it_runs(rig):
    rig.app.limit("api", requests="1/h")
    start = caller(rig)

    @rig.subagent()
    async def other(ctx) -> None:
        await ctx.step("model", rig.mark, "other", limits=["api"])

    session = await rig.start(unload_seconds=UNLOAD)
    await (await start("first", "api")).result()
    paused = await start("paused", "api")
    await until_unloaded(paused)
    behind = await session.delegate(other)
    await until_unloaded(behind)
    await rig.store.pause(name="call", paused=True)
    await later(rig, 3601)
    await later(rig, 60)

    await behind.result()
    await rig.store.pause(name="call", paused=False)
    await is_held(paused, "api")
    await paused.cancel()
    await later(rig, 3601)
    assert (rig.marks, limit_keys(rig)) == (["first", "other"], set())


async def test_an_override_applies_to_waiters_at_once_for_one_tenant_or_all(rig):
    rig.app.limit("tenant", tokens="100/d", per="tenant")
    start, runtime = caller(rig), unwrap(rig.app)
    await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    waiters = {}
    for tenant in ("a=b", "c", "d"):
        await (await start("first", "tenant", tenant, **tokens(100))).result()
        waiters[tenant] = await is_held(await start(tenant, "tenant", tenant, **tokens(50)), "tenant")

    await override(runtime, "tenant", "a=b", {"tokens": "150/d"})
    await waiters["a=b"].result()
    await override(runtime, "tenant", "c", {"tokens": "49/d"})
    assert (await failure(waiters["c"])).error_type == "LimitExceeded"
    assert (await allowance(rig, "tenant", "d")).waiting == 1
    await override(runtime, "tenant", None, {"tokens": "500/d"})
    await waiters["d"].result()

    assert [one.tokens.allowed async for one in allowances(runtime)] == ["500/d", "150/d", "49/d", "500/d"]
    for tenant in (None, "a=b", "c"):
        await override(runtime, "tenant", tenant, None)
    await later(rig, 86_400)
    assert [(one.tokens.allowed, one.is_overridden) async for one in allowances(runtime)] == [("100/d", False)]


async def test_a_waiting_step_holds_no_slot_and_a_callers_turn_waits_too(rig):
    rig.app.limit("api", concurrency=1)
    start = caller(rig, concurrency=1)
    session = await rig.start()

    async with session.turn() as turn:
        holding = asyncio.create_task(turn.step("hold", rig.gate, "turn", limits=["api"]))
        await until(lambda: "reservation" in limit_keys(rig))
        waiter = await is_held(await start("waiter", "api"), "api")
        await (await start("free", "")).result()
        rig.open("turn")
        await holding
        await turn.step("next", rig.mark, "turn", limits=["api"])

    await until_record(waiter, execution_status="completed")
    assert rig.marks == ["free", "waiter", "turn"]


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


@pytest.mark.parametrize("rule", ["100000/m", "2000/h", "1000/s", "500/h"])
async def test_an_override_changes_what_is_allowed_and_not_what_is_used(rig, rule):
    rig.app.limit("api", tokens="1000/h")
    start = caller(rig)
    await rig.start()
    await (await start("first", "api", **tokens(1000, 1000))).result()
    waiter = await is_held(await start("second", "api", **tokens(500, 500)), "api")

    await override(unwrap(rig.app), "api", None, {"tokens": rule})

    assert (await allowance(rig, "api")).tokens.used <= 1500
    if rule == "500/h":
        await later(rig, 3601)
        assert 400 < (await allowance(rig, "api")).tokens.used <= 500 and "second" not in rig.marks
        await later(rig, 3601)
    await waiter.result(PATIENCE)


def nesting(rig):
    """Two limits of one place each, a caller, and a subagent that has one of them in a step around the other."""
    for name in "ab":
        rig.app.limit(name, concurrency=1)
    start = caller(rig)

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
        occupant = await start(name, name, holds=True)
        await rig.until_marked(name)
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
    start, waits = caller(rig), []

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
    await start("stranger", "api", holds=True)
    await rig.until_marked("stranger")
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
    start = caller(rig)

    @rig.subagent()
    async def agent(ctx) -> None:
        step = asyncio.ensure_future(ctx.step("model", ctx.ask, "Go on?", limits=["api"]))
        await ctx.receive("enough")
        step.cancel()
        await asyncio.wait([step])

    session = await rig.start()
    attempt = await session.delegate(agent)
    (question,) = await questions(session)
    await start("stranger", "api", holds=True)
    await rig.until_marked("stranger")
    await session.answer(question.id, True)
    await until_waiting(rig, "api", 1)
    await attempt.signal("enough")

    await attempt.result(PATIENCE)
    await until_waiting(rig, "api", 0)


class Items(BaseModel):
    items: list[int]


async def test_nodes_and_fleet_turns_wait_unloaded_and_a_deleted_session_leaves_the_line(rig):
    rig.app.limit("api", concurrency=1, per="tenant")
    start, flow = caller(rig), rig.app.workflow("flow", Items)

    @flow.node(each=lambda state: state.items)
    async def node(ctx, state: Items, item: int) -> None:
        await ctx.step("model", rig.mark, item, limits=["api"])

    @rig.continuation()
    async def answer(turn) -> None:
        await turn.step("model", rig.mark, "turn", limits=["api"])

    await rig.start(unload_seconds=UNLOAD)
    chat, other, doomed = (rig.session(id, metadata={"tenant": "acme"}) for id in ("chat", "other", "doomed"))
    await start("holder", "api", "acme", holds=True)
    await rig.until_marked("holder")
    await until_unloaded(await doomed.delegate("call", {"name": "never", "limits": ["api"]}))
    run = await other.start(flow, {"items": [1, 2, 3]}, notify="none")
    await until_waiting(rig, "api", 4, "acme")
    turn = await chat.send("Hello")
    await until_unloaded(turn)
    await doomed.delete()
    await until_waiting(rig, "api", 4, "acme")
    rig.open("holder")

    await asyncio.gather(run.result(PATIENCE), turn.result(PATIENCE))
    assert (sorted(rig.marks[1:4]), rig.marks[4]) == ([1, 2, 3], "turn")
    await until(lambda: not limit_keys(rig))
