"""Who waits for a named limit, where, and in what order."""

import asyncio
from collections import Counter

import pytest
from pydantic import BaseModel

from depute import Budget, RetryAfter
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowances
from tests.support.limits import (
    Calls,
    allowance,
    at_noon,
    is_held,
    later,
    limit_keys,
    tokens,
    until_waiting,
)
from tests.support.rig import UNLOAD, ended, failure, until_unloaded
from tests.support.waiting import PATIENCE, until, until_record


async def test_a_large_reservation_is_not_overtaken_and_one_past_the_limit_is_refused_at_once(rig):
    rig.app.limit("api", tokens="1000/h")
    calls = Calls(rig)
    await rig.start(lease_seconds=20_000)
    await calls.finish("first", "api", **tokens(500))
    large = await is_held(await calls.start("large", "api", **tokens(900)), "api")
    small = await is_held(await calls.start("small", "api", **tokens(200)), "api")

    record = await failure(await calls.start("vast", "api", **tokens(1001)))
    assert (record.error_type, "allows only 1000/h" in record.result_ref.error) == ("LimitExceeded", True)
    await later(rig, 1500)
    await large.result()
    assert rig.marks == ["first", "large"]
    await later(rig, 700)
    await small.result()


async def test_a_tenants_day_ends_at_midnight_and_delays_nobody_else(rig):
    rig.app.limit("api", concurrency=1)
    rig.app.limit("tenant", cost="5/d", per="tenant")
    calls = Calls(rig)
    await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    await calls.finish("all", "api tenant", "acme", spend={"cost": 5})
    waiters = [await is_held(await calls.start(f"acme {n}", "api tenant", "acme"), "tenant") for n in range(40)]
    await until_waiting(rig, "tenant", 40, "acme")

    for tenant in ("globex", None):
        await calls.finish("other", "api tenant", tenant, spend={"cost": 1})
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
    calls = Calls(rig)
    await rig.start()
    await calls.start("holds b", "b", holds=True)
    await rig.until_marked("holds b")
    both = await is_held(await calls.start("both", "a b"), "b")
    assert (await allowance(rig, "a")).requests.used == 0

    await calls.start("holds a", "a", holds=True)
    await rig.until_marked("holds a")
    rig.open("holds b")
    await until_waiting(rig, "a", 1)
    await calls.finish("only b", "b")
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


@pytest.mark.parametrize("unload_seconds", [UNLOAD, 300])
@pytest.mark.parametrize("rule", [{"concurrency": 1}, {"requests": "1/h"}], ids=str)
async def test_a_waiter_asks_when_it_comes_and_when_it_is_called_and_never_between(rig, rule, unload_seconds):
    rig.app.limit("api", **rule)
    calls, scripts = Calls(rig), []
    await rig.start(unload_seconds=unload_seconds, lease_seconds=20_000)
    await calls.hold("holder", "api")
    call = rig.store.call

    def counted(name, args):
        scripts.append((name, (args.get("fence") or {}).get("attempt_id")))
        return call(name, args)

    rig.store.call = counted
    waiter = await is_held(await calls.start("waiter", "api"), "api")
    if unload_seconds == UNLOAD:
        await until_unloaded(waiter)
    waiting_from = len(scripts)
    for number in range(10):
        await calls.finish(f"{number}", "")
        await rig.sweep()
    # The store does not look at the line either, before its window has room.
    next_timer = (await rig.store.sweep_timers()).get("wait")
    assert next_timer is None if "concurrency" in rule else next_timer > 3_000_000
    assert [name for name, attempt_id in scripts[waiting_from:] if attempt_id == waiter.id] == []

    rig.open("holder")
    await later(rig, 3600)
    await waiter.result(PATIENCE)
    assert scripts.count(("reserve", waiter.id)) == 2


async def test_a_cancel_frees_a_place_and_a_place_in_line(rig):
    rig.app.limit("api", concurrency=1, tokens="1000/d")
    calls = Calls(rig)

    @rig.subagent()
    async def impatient(ctx) -> None:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.step("model", rig.mark, "never", limits=["api"]), 0.05)
        rig.mark("gave up")
        await rig.gate("end")

    session = await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    holder = await calls.hold("holder", "api", **tokens(400))
    await session.delegate(impatient)
    await rig.until_marked("gave up")
    cancelled, last = [await is_held(await calls.start(name, "api"), "api") for name in ("never", "last")]
    await until_unloaded(cancelled)
    await cancelled.cancel()
    await until_waiting(rig, "api", 1)
    await holder.cancel()

    await last.result()
    assert (rig.marks, (await allowance(rig, "api")).tokens.used) == (["holder", "gave up", "last"], 400)
    assert await rig.app.usage() == []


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
    calls = Calls(rig)

    @rig.subagent()
    async def other(ctx) -> None:
        await ctx.step("model", rig.mark, "other", limits=["api"])

    session = await rig.start(unload_seconds=UNLOAD)
    await calls.finish("first", "api")
    paused = await calls.start("paused", "api")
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


async def test_a_waiting_step_holds_no_slot_and_a_callers_turn_waits_too(rig):
    rig.app.limit("api", concurrency=1)
    calls = Calls(rig, concurrency=1)
    session = await rig.start()

    async with session.turn() as turn:
        holding = asyncio.create_task(turn.step("hold", rig.gate, "turn", limits=["api"]))
        await until(lambda: "reservation" in limit_keys(rig))
        waiter = await is_held(await calls.start("waiter", "api"), "api")
        await calls.finish("free", "")
        rig.open("turn")
        await holding
        await turn.step("next", rig.mark, "turn", limits=["api"])

    await until_record(waiter, execution_status="completed")
    assert rig.marks == ["free", "waiter", "turn"]


class Items(BaseModel):
    items: list[int]


async def test_nodes_and_fleet_turns_wait_unloaded_and_a_deleted_session_leaves_the_line(rig):
    rig.app.limit("api", concurrency=1, per="tenant")
    calls, flow = Calls(rig), rig.app.workflow("flow", Items)

    @flow.node(each=lambda state: state.items)
    async def node(ctx, state: Items, item: int) -> None:
        await ctx.step("model", rig.mark, item, limits=["api"])

    @rig.continuation()
    async def answer(turn) -> None:
        await turn.step("model", rig.mark, "turn", limits=["api"])

    await rig.start(unload_seconds=UNLOAD)
    chat, other, doomed = (rig.session(id, metadata={"tenant": "acme"}) for id in ("chat", "other", "doomed"))
    await calls.hold("holder", "api", "acme")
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
