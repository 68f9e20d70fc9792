import asyncio

import pytest

from tests.support.rig import both_styles, ended
from tests.support.waiting import until_record


@both_styles
async def test_anyone_reads_a_result_but_only_its_parent_consumes_it(rig):
    echo = rig.echo()
    session = await rig.start()
    attempt = await session.delegate(echo, "hello")
    observer = rig.app.attempt(attempt.id)

    assert await observer.result() == await observer.result() == "hello"
    assert [result.output for result in await rig.session("other").wait([attempt.id])] == ["hello"]
    await session.rail(), await session.processes()
    assert (await attempt.record()).delivery_status == "undelivered"

    assert await attempt.result() == await attempt.result() == await observer.result() == "hello"
    assert (await attempt.record()).delivery_status == "delivered"
    async with session.turn() as turn:
        assert (turn.results, turn.prompt) == ([], "")


@both_styles
async def test_every_ending_is_delivered(rig):
    echo = rig.echo()

    @rig.subagent()
    async def broken(ctx):
        raise KeyError("oops")

    @rig.subagent(timeout=0.05)
    async def slow(ctx):
        await ctx.sleep(1000)

    session = await rig.start()
    await session.delegate(echo, "fine"), await session.delegate(broken), await session.delegate(slow)
    await (await session.delegate(echo, None, delay=1000)).cancel("not needed")

    assert [(result.status, result.failure_category, result.summary) for result in await session.wait()] == [
        ("completed", None, "echo completed: fine"),
        ("failed", "execution_error", "broken failed: KeyError: 'oops'"),
        ("failed", "timeout", "slow failed: TimeoutError: the attempt ran past its timeout"),
        ("cancelled", None, "echo cancelled: not needed"),
    ]
    assert await session.wait() == []


@both_styles
async def test_a_result_goes_to_its_direct_parent_only(rig):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        return await (await ctx.delegate(echo, "inner")).result() + " and outer"

    session = await rig.start()
    await ended(attempt := await session.delegate(parent))

    async with session.turn() as turn:
        assert [result.output for result in turn.results] == ["inner and outer"]
    assert (await rig.records(name="echo"))[0].delivered_claim_id == attempt.id


@both_styles
async def test_a_wait_that_times_out_returns_what_has_ended_and_cancels_nothing(rig):
    held = rig.held()
    session = await rig.start()
    quick, slow = await session.delegate_many(held, ["quick", "slow"])
    rig.open("quick")

    assert [result.output for result in await session.wait(until="any")] == ["quick"]
    assert [result.attempt_id for result in await session.wait([quick, slow], timeout=0.01)] == [quick.id]
    with pytest.raises(TimeoutError, match="it goes on"):
        await slow.result(0.01)
    rig.open("slow")
    assert [result.output for result in await session.wait()] == ["slow"]


async def test_two_waits_for_whatever_comes_never_share_a_result(rig):
    held = rig.held()
    session = await rig.start()
    await session.delegate_many(held, ["a"] * 5)
    waits = asyncio.gather(session.wait(), session.wait())
    rig.open("a")

    assert sum(map(len, await waits)) == 5


async def test_no_continuation_takes_a_result_that_its_parent_waits_for(rig):
    held = rig.held()

    @rig.continuation()
    async def wake(turn):
        rig.mark([result.output for result in turn.results])

    session = await rig.start(coalesce_seconds=0)
    first, second = await session.delegate_many(held, ["first", "second"])
    waiting = asyncio.create_task(session.wait([first, second]))
    await asyncio.sleep(0)
    await first.record()
    rig.open("first")
    await ended(first)
    await rig.sweep()

    assert (await first.record()).delivery_status == "undelivered"
    rig.open("second")
    assert [result.output for result in await waiting] == ["first", "second"]
    assert await rig.turns() == []


async def test_the_hold_of_a_waiter_that_died_expires(rig):
    echo = rig.echo()

    @rig.continuation()
    async def wake(turn):
        rig.mark(turn.results[0].output)

    session = await rig.start(lease_seconds=1000)
    attempt = await session.delegate(echo, "late", delay=1000)
    await rig.store.collect(ids=[attempt.id], process="dead", session_id="s", claim_id="wait_dead")
    await attempt.cancel()
    await rig.sweep()
    assert (await attempt.record()).delivery_status == "undelivered"

    rig.store.clock_shift = 1_001_000
    await until_record(attempt, delivery_status="delivered")


async def test_a_wait_that_gives_up_lets_a_continuation_have_the_result_at_once(rig):
    held = rig.held()

    @rig.continuation()
    async def wake(turn):
        rig.mark([result.output for result in turn.results])

    session = await rig.start(lease_seconds=1000)
    attempt = await session.delegate(held, "slow")
    with pytest.raises(TimeoutError):
        await attempt.result(0.01)
    rig.open("slow")

    await rig.until_marked(["slow"])


@pytest.mark.parametrize(
    ("count", "size", "read"), [(1, 1, "collect"), (101, 1, "collect"), (1, 10**5, "read_content")]
)
async def test_a_wait_that_is_cancelled_as_it_reads_consumes_nothing(rig, monkeypatch, count, size, read):
    echo = rig.echo()
    session = await rig.start(inline_result_bytes=1000)
    attempts = await session.delegate_many(echo, ["x" * size] * count)
    for attempt in attempts:
        await ended(attempt)
    script = getattr(rig.store, read)

    async def cancel_at_the_reply(**args):
        reply = await script(**args)
        if args.get("results", True):  # and not only statuses
            waiter.cancel()
            await asyncio.sleep(0)
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(rig.store, read, cancel_at_the_reply)
        waiter = asyncio.create_task(session.wait())
        await asyncio.wait([waiter])
    assert waiter.cancelled()

    for attempt in attempts:
        await until_record(attempt, delivery_status="undelivered")
    assert {result.attempt_id for result in await session.wait()} == {attempt.id for attempt in attempts}


async def test_a_retried_continuation_gets_again_what_its_wait_had_claimed(rig):
    echo, held = rig.echo(), rig.held()

    @rig.subagent()
    async def flaky(ctx):
        if "failed" not in rig.marks:
            raise ValueError(rig.mark("failed"))
        return "fresh"

    @rig.continuation()
    async def wake(turn):
        rig.open("held")
        await turn.delegate(flaky)
        results = await turn.wait()
        assert all(result.status == "completed" for result in results)
        await turn.append(sorted(result.output for result in results))

    session = await rig.start()
    slow = await session.delegate(held, "held")
    await session.delegate(echo, "first")

    await until_record(slow, delivery_status="delivered")
    assert await session.transcript() == [["fresh", "held"]]


async def test_a_turns_wait_shares_no_result_with_a_wait_outside_it(rig):
    held = rig.held()
    session = await rig.start()

    async with session.turn() as turn:
        attempt = await turn.delegate(held, "held")
        waits = asyncio.gather(turn.wait(), session.wait())
        await rig.until_marked("held")
        await rig.sweep()
        rig.open("held")
        inside, outside = await waits

    assert [result.attempt_id for result in inside + outside] == [attempt.id]


async def test_a_turns_wait_leaves_out_what_the_turn_excluded(rig):
    echo = rig.echo()
    session = await rig.start()

    async with session.turn() as turn:
        known, new = await turn.delegate_many(echo, ["known", "new"])
        await ended(known)
        turn.exclude([known.id])
        assert [result.attempt_id for result in await turn.wait()] == [new.id]

    assert (await known.record()).delivery_status == "delivered"
