"""The clock of `app.local()`."""

import asyncio
import math
import time
from datetime import timedelta

import pytest

from depute import AttemptFailed, Conflict, Depute, InvalidInput, NotFound, ResultExpired, RetryAfter, StepFailed
from depute.tasks.commands.work_directory import WorkDirectory
from depute.tasks.core.unwrapping import unwrap
from depute.testing import depute_local  # noqa: F401 (a fixture)
from tests.support.storage import sizes
from tests.support.waiting import until, until_record

HOUR, DAY = 3600, 86_400
YEAR = 365 * DAY
KEPT = {
    "unloaded": ({}, {}),
    "in memory": ({"unload_seconds": 10 * YEAR}, {}),
    "never unloaded": ({}, {"recoveries": 0}),
}
however_kept = pytest.mark.parametrize("settings, options", KEPT.values(), ids=KEPT)


def new_app(**settings):
    return Depute("unix:///nonexistent/redis.sock", **settings)


async def status(attempt):
    return (await attempt.record()).execution_status


def count_jumps(app):
    store, jumps = unwrap(app).store, []
    shift = store.shift
    store.shift = lambda by: (jumps.append(by), shift(by))
    return jumps


@however_kept
async def test_sleeps_and_delays_end_in_order_and_none_early(settings, options):
    app, woke = new_app(**settings), []

    @app.subagent(**options)
    async def sleeper(ctx, hours: list[int]) -> None:
        for number, one in enumerate(hours):
            await ctx.sleep(one * HOUR)
            await ctx.step(f"note {number}", woke.append, sum(hours[: number + 1]))

    async with app.local() as local:
        session = app.session("s")
        first, second = await session.delegate(sleeper, [2, 2, 2]), await session.delegate(sleeper, [1, 4])
        await session.delegate(sleeper, [0], delay=3 * HOUR)
        await local.advance(6 * HOUR - 600)
        assert woke == [1, 2, 0, 4, 5]
        assert (await status(first), await status(second)) == ("waiting", "completed")
        await local.advance(600)
        record = await first.record()
    assert record.execution_status == "completed"
    assert timedelta(hours=6) <= record.terminal_at - record.started_at < timedelta(hours=6, minutes=5)
    assert (record.generation > 1) == (not settings and not options)


@however_kept
async def test_the_time_outs_of_questions_waits_and_asyncio_run_out(settings, options):
    app = new_app(**settings)

    @app.subagent()
    async def slow(ctx) -> None:
        await ctx.sleep(YEAR)

    @app.subagent(**options)
    async def impatient(ctx) -> list[str]:
        seen = []
        try:
            await ctx.ask("Well?", timeout=HOUR)
        except TimeoutError:
            seen.append("ask")
        child = await ctx.delegate(slow)
        if not await ctx.wait([child], timeout=HOUR):
            seen.append("wait")
        await child.cancel()
        try:
            async with asyncio.timeout(HOUR):
                await ctx.ask("And now?")
        except TimeoutError:
            seen.append("asyncio")
        return seen

    async with app.local() as local:
        await local.advance(DAY)  # so that leases are granted on a clock that has moved
        attempt = await app.session("s").delegate(impatient)
        await local.advance(HOUR - 600)
        assert [question.text for question in await app.questions()] == ["Well?"]
        await local.advance(2 * HOUR)
        assert [question.text for question in await app.questions()] == ["And now?"]
        await local.advance(600)
        assert await status(attempt) == "completed"
        assert await attempt.result() == ["ask", "wait", "asyncio"]


@however_kept
async def test_a_receive_runs_out_and_now_shows_the_moved_clock(settings, options):
    app = new_app(**settings)

    @app.subagent(**options)
    async def patient(ctx, hours: list[float]) -> list[float]:
        began = await ctx.now()
        try:
            await ctx.receive("paid", int, timeout=DAY)
        except TimeoutError:
            await ctx.continue_as_new([*hours, (await ctx.now() - began) / timedelta(hours=1)])
        return [*hours, (await ctx.now() - began) / timedelta(hours=1)]

    async with app.local() as local:
        attempt = await app.session("s").delegate(patient, [])
        await local.advance(2 * DAY + HOUR)
        await attempt.signal("paid", 1)
        assert await attempt.result() == pytest.approx([24, 24, 1], abs=0.05)


async def test_an_unload_stores_what_is_left_of_a_wait_after_earlier_jumps():
    app = new_app()

    @app.subagent()
    async def both(ctx) -> None:
        await asyncio.gather(ctx.sleep(200), ctx.sleep(DAY))

    async with app.local() as local:
        attempt = await app.session("s").delegate(both)
        await local.advance(DAY - 200)
        assert await status(attempt) == "waiting"
        await local.advance(200)
        assert await status(attempt) == "completed"


async def test_what_is_left_of_a_sleep_or_a_wait_passes_in_real_time():
    app = new_app(unload_seconds=YEAR, lease_seconds=HOUR)

    @app.subagent()
    async def sleeper(ctx) -> None:
        await ctx.sleep(DAY)

    @app.subagent()
    async def asker(ctx) -> None:
        with pytest.raises(TimeoutError):
            await ctx.ask("Well?", timeout=DAY)

    async with app.local() as local:
        attempts = [await app.session("s").delegate(one) for one in (sleeper, asker)]
        await local.advance(DAY - 0.5)
        for attempt in attempts:
            await until_record(attempt, execution_status="completed")


async def test_an_attempt_times_out_while_it_waits():
    app = new_app()

    @app.subagent(timeout=DAY, recoveries=0)
    async def asker(ctx) -> None:
        await ctx.ask("Well?")

    async with app.local() as local:
        attempt = await app.session("s").delegate(asker)
        await local.advance(DAY)
        assert (await attempt.record()).error_type == "TimeoutError"


async def test_back_offs_cooldowns_and_rates_pass():
    app, tries, starts = new_app(), [], []

    def flaky():
        tries.append(1)
        if len(tries) == 10:
            raise RetryAfter(HOUR)
        raise ConnectionError

    @app.subagent(retries=1)
    async def caller(ctx) -> None:
        await ctx.step("flaky", flaky, retries=12)

    @app.subagent(rate="1/h")
    async def rationed(ctx, number: int) -> None:
        starts.append(number)

    async with app.local() as local:
        session = app.session("s")
        attempt = await session.delegate(caller)
        await session.delegate_many(rationed, range(5))
        await local.advance(HOUR / 2)
        assert (len(tries), starts) == (10, [0])
        await local.advance(2 * HOUR)
        assert starts == [0, 1, 2]
        assert await status(attempt) == "failed"
        assert len(tries) > 13


async def test_the_rate_of_a_named_limit_passes():
    app, calls = new_app(), []
    app.limit("api", requests="1/h")

    @app.subagent()
    async def caller(ctx) -> None:
        for number in range(5):
            await ctx.step(f"call {number}", calls.append, number, limits=["api"])

    async with app.local() as local:
        await app.session("s").delegate(caller)
        await local.advance(2.5 * HOUR)
        assert calls == [0, 1, 2]


async def test_a_wait_inside_a_step_ends_and_so_does_the_steps_time_out():
    app = new_app()

    @app.subagent()
    async def nested(ctx) -> str:
        async def nap(seconds):
            await ctx.sleep(seconds)

        await ctx.step("short", nap, HOUR, timeout=DAY)
        with pytest.raises(StepFailed, match="no result within"):
            await ctx.step("long", nap, YEAR, timeout=DAY)
        return "done"

    async with app.local() as local:
        attempt = await app.session("s").delegate(nested)
        await local.advance(DAY)
        assert await status(attempt) == "waiting"
        await local.advance(HOUR)
        assert await status(attempt) == "completed"


@however_kept
def test_blocking_code_advances_blocking_functions(settings, options):
    app = new_app(**settings)

    @app.subagent(**options)
    def sleeper(ctx) -> int:
        for _ in range(3):
            ctx.sleep(DAY)
            time.sleep(0.02)
        return 3

    with app.sync.local() as local:
        attempt = app.sync.session("s").delegate(sleeper)
        local.advance(3 * DAY)
        assert attempt.record().execution_status == "completed"


async def test_the_fixture_advances_even_while_it_blocks_the_tests_loop(depute_local):  # noqa: F811
    app = new_app()

    @app.subagent()
    async def sleeper(ctx) -> int:
        await ctx.sleep(DAY)
        return 1

    with pytest.raises(InvalidInput, match=r"depute_local\(app\) first"):
        depute_local.advance(1)
    assert depute_local(app) is app
    attempt = await app.session("s").delegate(sleeper)
    waiting = asyncio.create_task(attempt.result())
    await asyncio.sleep(0)
    depute_local.advance(DAY)
    assert app.sync.attempt(attempt.id).record().execution_status == "completed"
    assert await waiting == 1


async def test_the_last_result_reaches_its_continuation():
    app, woken = new_app(), []

    @app.subagent()
    async def sleeper(ctx) -> int:
        await ctx.sleep(DAY)
        return 1

    @app.continuation()
    async def wake(turn):
        woken.extend(result.output for result in turn.results)

    async with app.local() as local:
        await app.session("s").delegate(sleeper)
        await local.advance(DAY)
        assert woken == [1]


async def test_no_lease_heartbeat_hold_or_place_in_line_lapses_and_none_slows_the_clock():
    app, woken, turns = new_app(undelivered_retention_seconds=2 * YEAR), [], []

    @app.subagent(recoveries=0)
    async def asker(ctx, asks: bool) -> int:
        return await ctx.ask("Well?", int) if asks else 0

    @app.continuation()
    async def wake(turn):
        woken.append(turn)

    async def take_turn(number):
        async with app.session("busy").turn():
            turns.append(number)

    directory = WorkDirectory.open(unwrap(app).settings)
    async with app.local() as local:
        session, store = app.session("s"), unwrap(app).store
        await until(lambda: f"site:{directory.id}" in sizes(app))
        async with session.turn():  # which keeps the first result from a continuation until the wait holds it
            attempts = await session.delegate_many(asker, [False, True])
            waiting = asyncio.create_task(session.wait(attempts))
            await local.advance(0)
        in_line = []
        async with app.session("busy").turn():
            for number in range(4):
                in_line.append(asyncio.create_task(take_turn(number)))
                await local.advance(0)
            jumps = count_jumps(app)
            await local.advance(YEAR)
            assert len(jumps) < 10
            assert len((await store.read_fleet())["workers"]) == 1
            assert f"site:{directory.id}" in sizes(app)
        await asyncio.gather(*in_line)
        await session.answer((await app.questions())[0].id, 7)
        assert [result.output for result in await waiting] == [0, 7]
        assert (await attempts[1].record()).generation == 1
    assert (woken, turns) == ([], [0, 1, 2, 3])


async def test_a_wait_for_many_keeps_its_results_from_continuations_and_does_not_slow_the_clock():
    app, woken = new_app(), []

    @app.subagent()
    async def echo(ctx, number: int) -> int:
        return number

    @app.continuation()
    async def wake(turn) -> None:
        woken.extend(turn.results)

    async with app.local() as local:
        session, jumps = app.session("s"), count_jumps(app)
        await session.delegate_many(echo, range(60), delay=HOUR)
        await session.delegate(echo, 60, delay=12 * HOUR)
        waiting = asyncio.create_task(session.wait())
        await local.advance(13 * HOUR)
        assert [result.output for result in await waiting] == list(range(61))
    assert not woken
    assert len(jumps) < 20


async def test_an_explicit_turn_and_a_callers_wait_follow_the_clock():
    app = new_app()

    @app.subagent()
    async def slow(ctx) -> None:
        await ctx.sleep(YEAR)

    async def converse():
        async with app.session("s").turn() as turn:
            return await turn.wait([await turn.delegate(slow)], timeout=DAY)

    async with app.local() as local:
        other = await app.session("other").delegate(slow)
        tasks = [asyncio.create_task(one) for one in (converse(), app.session("other").wait([other], timeout=DAY))]
        await local.advance(DAY - 600)
        assert not any(task.done() for task in tasks)
        await local.advance(600)
        assert [task.result() for task in tasks] == [[], []]


async def test_retention_takes_each_of_its_steps_in_one_advance():
    app = new_app()

    @app.subagent()
    async def quick(ctx) -> int:
        return 1

    async with app.local() as local:
        attempt = await app.session("s").delegate(quick)
        await attempt.result()
        await local.advance(8 * DAY - 600)
        with pytest.raises(ResultExpired):
            await attempt.result()
        await local.advance(1200)
        with pytest.raises(NotFound):
            await attempt.record()
        await local.advance(90 * DAY)
        assert not sizes(app)
        jumps = count_jumps(app)
        await local.advance(YEAR)
        assert jumps == [YEAR * 1000]


async def test_what_live_work_keeps_from_expiring_does_not_slow_the_clock():
    app = new_app(retention_seconds=0, session_retention_seconds=1)

    @app.subagent()
    async def child(ctx) -> int:
        return 1

    @app.subagent()
    async def parent(ctx) -> int:
        value = await (await ctx.delegate(child)).result()
        await ctx.sleep(YEAR)
        return value

    async with app.local() as local:
        attempt = await app.session("s").delegate(parent)
        jumps = count_jumps(app)
        await local.advance(YEAR - 600)
        assert len(jumps) < 10
        assert await status(attempt) == "waiting"


async def test_a_step_that_never_ends_is_named_and_can_be_ignored():
    app, began = new_app(), asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    @app.subagent(timeout=DAY)
    async def stuck(ctx) -> None:
        await ctx.step("hang", hang)

    async with app.local() as local:
        attempt = await app.session("s").delegate(stuck)
        await began.wait()
        with pytest.raises(TimeoutError, match=rf"after 0 of 60 s.*{attempt.id} \(stuck, in step 'hang'\).*ignore="):
            await local.advance(60, timeout=0.2)
        await local.advance(DAY - 600, ignore=[attempt])
        record = await attempt.record()
        assert (record.execution_status, record.generation) == ("running", 1)
        await local.advance(600, ignore=[attempt.id])
        with pytest.raises(AttemptFailed, match="timeout"):
            await attempt.result()


@pytest.mark.heavy
async def test_400_days_of_a_daily_job_each_wake_the_session():
    app, woken = new_app(max_continuations=1000), []

    @app.subagent()
    async def daily(ctx, day: int) -> int:
        return await ctx.step("check", lambda: day)

    @app.continuation()
    async def wake(turn):
        woken.append([result.output for result in turn.results])

    async with app.local() as local:
        for day in range(1, 402):
            await app.session("s").delegate(daily, day, delay=day * DAY - (HOUR if day < 401 else 0))
        await local.advance(400 * DAY - HOUR / 2)
    assert woken == [[day] for day in range(1, 401)]


async def test_bad_calls_are_refused():
    app = new_app()
    async with app.local() as local:
        for seconds in (-1, math.nan, math.inf, "1", None, timedelta(days=1)):
            with pytest.raises(InvalidInput, match="seconds must be a number"):
                await local.advance(seconds)
        for ignore in ("att_1", [1], None):
            with pytest.raises(InvalidInput, match="ignore takes a list"):
                await local.advance(1, ignore=ignore)
        first, second = await asyncio.gather(local.advance(1), local.advance(1), return_exceptions=True)
        assert first is None
        assert isinstance(second, Conflict)
    with pytest.raises(Conflict, match="has ended"):
        await local.advance(1)
