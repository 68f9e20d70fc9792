"""Redis loses a write that somebody else has heard of: a child's ending, or a cancel."""

import asyncio
from contextlib import AsyncExitStack
from itertools import count

import pytest

from depute.records.errors import NotFound, WritesLost
from depute.store.store import PAGE
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.inbox import as_stored
from tests.support.waiting import PATIENCE, until


def go_back_to(engine, snapshot):
    engine.client.delete(*engine.snapshot())
    for key, dump in snapshot.items():
        engine.client.restore(key, 0, dump)


async def wait_through_a_loss(engine, monkeypatch, waiting, child, calls_before_the_loss):
    """Starts the wait, and ends the child. Returns the wait's task once that has met the loss of the ending."""
    call, calls, looks = engine.store.call, [], []

    async def lose_and_call(name, args):
        if "process" in args and name == "collect":
            calls_so_far, reply = len(calls), await call(name, args)
            looks.append(calls_so_far)
            return reply
        if name in ("collect", "consume", "write_entry"):
            if len(calls) == calls_before_the_loss:
                go_back_to(engine, saved)
            calls.append(name)
        return await call(name, args)

    monkeypatch.setattr(engine.store, "call", lose_and_call)
    task = asyncio.create_task(waiting)
    await until(lambda: looks)
    saved = engine.snapshot()
    await child.succeed("lost")
    await until(lambda: task.done() or looks[-1] > calls_before_the_loss)
    return task


async def end_again(engine, child, result):
    await engine.store.hand_over(fences=[child.fence])
    await (await engine.dequeue()).succeed(result)


@pytest.mark.parametrize(
    ("waiter", "how", "calls_before_the_loss"),
    [
        *((waiter, how, 0) for waiter in ("session", "attempt", "turn") for how in ("named", "unread", "for a prompt")),
        ("attempt", "named", 1),
        ("attempt", "unread", 1),
        ("turn", "named", 1),
    ],
)
async def test_a_wait_goes_on_until_the_child_has_ended_again(engine, monkeypatch, waiter, how, calls_before_the_loss):
    async with AsyncExitStack() as stack:
        parent = (await engine.start())[1].ctx if waiter == "attempt" else engine.session
        if waiter == "turn":
            parent = await stack.enter_async_context(engine.session.turn())
        first, (second, owner) = await engine.finished(1, parent), await engine.start(parent)
        inbox = (unwrap(parent) if waiter == "session" else unwrap(parent).parent).inbox
        ids = [first.id, second.id] if how == "named" else None
        wait = inbox.wait_and_read(ids, "all", None, as_stored, for_prompt=how == "for a prompt")
        waiting = await wait_through_a_loss(engine, monkeypatch, wait, owner, calls_before_the_loss)

        await end_again(engine, owner, 2)

        assert [result.content for result in await asyncio.wait_for(waiting, PATIENCE)] == ["1", "2"]
    assert (await second.record()).delivery_status == "delivered"


async def test_a_replay_consumes_the_result_that_the_journaled_wait_could_not(engine, monkeypatch):
    _, parent = await engine.start()
    child, owner = await engine.start(parent.ctx)
    waiting = await wait_through_a_loss(engine, monkeypatch, parent.ctx.wait([child]), owner, 1)
    parent.lease.end()
    waiting.cancel()
    await asyncio.wait([waiting])
    await end_again(engine, owner, 2)
    await engine.store.hand_over(fences=[parent.fence])
    replay = await engine.dequeue()
    await replay.journal.load()
    await replay.ctx.delegate(engine.job)

    assert [result.output for result in await replay.ctx.wait([child])] == [2]
    assert (await engine.inspector.record(child.id)).delivery_status == "delivered"


@pytest.mark.parametrize("ending", ["succeed", "fail"])
async def test_an_attempt_that_stopped_for_a_lost_cancel_runs_again(engine, ending):
    attempt, owner = await engine.start()
    saved = engine.snapshot()
    await attempt.cancel()
    owner.lease.hear("stop")
    go_back_to(engine, saved)

    with pytest.raises(WritesLost, match="cancel"):
        await getattr(owner, ending)()

    await (await engine.dequeue()).succeed("whole")
    assert await attempt.result(PATIENCE) == "whole"


@pytest.mark.parametrize("waiter", ["attempt", "turn"])
async def test_a_wait_consumes_a_result_that_ends_again_just_after_its_entry_is_written(engine, monkeypatch, waiter):
    async with AsyncExitStack() as stack:
        parent = (await engine.start())[1].ctx if waiter == "attempt" else None
        parent = parent or await stack.enter_async_context(engine.session.turn())
        child, owner = await engine.start(parent)
        saved, consume = engine.snapshot(), engine.store.consume
        await owner.succeed("lost")

        async def consume_while_it_is_lost(fence, **args):
            monkeypatch.undo()
            go_back_to(engine, saved)
            taken = await consume(fence, **args)
            await end_again(engine, owner, 2)
            return taken

        monkeypatch.setattr(engine.store, "consume", consume_while_it_is_lost)
        assert [result.output for result in await parent.wait([child])] == [2]
    assert (await engine.inspector.record(child.id)).delivery_status == "delivered"


@pytest.mark.parametrize("waiter", ["session", "turn"])
async def test_a_wait_for_all_that_is_unread_passes_over_an_attempt_that_redis_has_lost(engine, monkeypatch, waiter):
    async with AsyncExitStack() as stack:
        parent = engine.session if waiter == "session" else await stack.enter_async_context(engine.session.turn())
        await engine.finished(1)
        saved, collect = engine.snapshot(), engine.store.collect
        await engine.start()

        async def lose_and_collect(**args):
            monkeypatch.undo()
            go_back_to(engine, saved)
            return await collect(**args)

        monkeypatch.setattr(engine.store, "collect", lose_and_collect)
        assert [result.output for result in await parent.wait()] == [1]


async def test_a_turn_passes_over_an_attempt_at_whichever_call_of_its_wait_redis_loses_it(engine, monkeypatch):
    call, outcomes = engine.store.call, []

    async def lose_and_call(name, args):
        if next(calls) == len(outcomes):
            go_back_to(engine, saved)
        return await call(name, args)

    while [1, 2] not in outcomes:  # until the loss would come after the wait's last call
        async with engine.session.turn() as turn:
            kept, saved, calls = await engine.finished(1), engine.snapshot(), count()
            await engine.finished(2)
            with monkeypatch.context() as patch:
                patch.setattr(engine.store, "call", lose_and_call)
                outcomes.append([result.output for result in await turn.wait()])
            assert await turn.wait() == []
        assert (await kept.record()).delivery_status == "delivered"

    assert outcomes[:-1] == [[1]] * (len(outcomes) - 1)
    assert len(outcomes) > 5


async def test_a_sessions_wait_keeps_the_pages_that_it_consumed_before_it_met_a_lost_attempt(engine, monkeypatch):
    for number in range(PAGE + 1):
        await engine.finished(number)
    saved, collect = engine.snapshot(), engine.store.collect
    await engine.finished("lost")

    async def lose_and_collect(**args):
        if args.get("results"):
            monkeypatch.undo()
            go_back_to(engine, saved)
        return await collect(**args)

    monkeypatch.setattr(engine.store, "collect", lose_and_collect)
    assert [result.output for result in await engine.session.wait()] == list(range(PAGE + 1))


@pytest.mark.parametrize("waiter", ["session", "turn"])
async def test_a_wait_that_loses_a_large_result_as_it_fetches_it_raises_and_leaves_the_others_unread(
    engine, monkeypatch, waiter
):
    async with AsyncExitStack() as stack:
        parent = engine.session if waiter == "session" else await stack.enter_async_context(engine.session.turn())
        kept, saved, read_content = await engine.finished(1), engine.snapshot(), engine.store.read_content
        large = await engine.finished("x" * 2 * engine.runtime.settings.inline_result_bytes)

        async def lose_and_read(**args):
            go_back_to(engine, saved)
            return await read_content(**args)

        monkeypatch.setattr(engine.store, "read_content", lose_and_read)
        with pytest.raises(NotFound, match=large.id):
            await parent.wait()

        assert [result.output for result in await until(parent.wait, "the other result")] == [1]
    assert (await kept.record()).delivery_status == "delivered"


async def test_a_turns_wait_for_any_goes_on_if_redis_loses_all_that_it_took(engine, monkeypatch):
    async with engine.session.turn() as turn:
        _, running = await engine.start()
        saved, consume = engine.snapshot(), engine.store.consume
        await engine.finished("lost")

        async def consume_and_lose(fence, **args):
            monkeypatch.undo()
            taken = await consume(fence, **args)
            go_back_to(engine, saved)
            await running.succeed(1)
            return taken

        monkeypatch.setattr(engine.store, "consume", consume_and_lose)
        assert [result.output for result in await turn.wait(until="any", timeout=PATIENCE)] == [1]


async def test_a_turn_passes_over_a_lost_attempt_that_a_cancelled_wait_had_claimed(engine, monkeypatch):
    async with engine.session.turn() as turn:
        await engine.finished(1)
        saved, consume = engine.snapshot(), engine.store.consume
        await engine.finished("lost")

        async def consume_and_cancel(fence, **args):
            monkeypatch.undo()
            taken = await consume(fence, **args)
            waiting.cancel()
            await asyncio.sleep(0)
            return taken

        monkeypatch.setattr(engine.store, "consume", consume_and_cancel)
        waiting = asyncio.create_task(turn.wait())
        with pytest.raises(asyncio.CancelledError):
            await waiting
        go_back_to(engine, saved)
        assert [result.output for result in await turn.wait()] == [1]


@pytest.mark.parametrize("ends_at", ["all", "any"])
@pytest.mark.parametrize("for_prompt", [False, True])
async def test_a_turn_gets_the_work_that_is_left_however_late_in_its_wait_the_loss_comes(
    engine, monkeypatch, ends_at, for_prompt
):
    call, point = engine.store.call, 0

    async def lose_and_call(name, args):
        if next(calls) == point:
            go_back_to(engine, saved)
        return await call(name, args)

    while True:
        async with engine.session.turn() as turn:
            kept, saved, calls = await engine.finished(1), engine.snapshot(), count()
            await engine.finished(2)
            inbox = unwrap(turn).parent.inbox
            with monkeypatch.context() as patch:
                patch.setattr(engine.store, "call", lose_and_call)
                results = await inbox.wait_and_read(None, ends_at, None, as_stored, for_prompt=for_prompt)
            assert [result.content for result in results] in (["1"], ["1", "2"])
            assert await inbox.unread() == []
        assert (await kept.record()).delivery_status == "delivered"
        if next(calls) <= (point := point + 1):
            break

    assert point > 5


async def test_a_turns_tool_does_not_promise_an_attempt_that_redis_lost_once_it_was_claimed(engine, monkeypatch):
    async with engine.session.turn() as turn:
        saved, consume = engine.snapshot(), engine.store.consume
        await engine.finished("lost")

        async def consume_and_lose(fence, **args):
            monkeypatch.undo()
            taken = await consume(fence, **args)
            go_back_to(engine, saved)
            return taken

        monkeypatch.setattr(engine.store, "consume", consume_and_lose)
        assert "nothing to wait for" in await turn.tools().call("wait_subagent", {}, "call")


async def test_an_attempt_does_not_go_on_without_a_child_that_is_gone(engine):
    _, parent = await engine.start()
    child, _ = await engine.start(parent.ctx)
    engine.client.delete(*engine.client.keys(f"*{child.id}"))

    with pytest.raises(NotFound, match=child.id):
        await parent.ctx.wait()


async def test_a_turns_wait_returns_the_second_ending_unless_the_first_is_lost_at_its_last_call(engine, monkeypatch):
    call, outputs = engine.store.call, []

    async def lose_and_call(name, args):
        if next(calls) == len(outputs):
            go_back_to(engine, saved)
            await end_again(engine, owner, "second")
        return await call(name, args)

    while outputs.count("first") < 2:
        async with engine.session.turn() as turn:
            (child, owner), saved, calls = await engine.start(), engine.snapshot(), count()
            await owner.succeed("first")
            with monkeypatch.context() as patch:
                patch.setattr(engine.store, "call", lose_and_call)
                outputs += [result.output for result in await turn.wait()]

    assert await child.result(0) == "first"  # the wait had no further call at which to lose it
    assert outputs.count("second") == len(outputs) - 2 > 3
