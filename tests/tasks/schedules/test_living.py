"""Schedules on a real worker, with a clock that the test moves."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from datetime import datetime, timedelta

import pytest
import redis
from pydantic import BaseModel

from depute import Context, Depute, InvalidInput, Turn
from depute.records.timing import zone_named
from depute.tasks.core.unwrapping import unwrap
from tests.support.census import Census
from tests.support.fleet import ROOT
from tests.support.storage import DAY

OSLO = zone_named("Europe/Oslo")
# Its entries, and where each turn begins among them.
TRANSCRIPT = {"transcript", "chunks", "starts"}


@pytest.mark.heavy
@pytest.mark.timeout(600)
async def test_400_days_of_a_daily_schedule_wake_the_session_400_times_and_redis_does_not_grow():
    app, ran, woken = Depute(), [], []

    @app.subagent()
    async def check(ctx: Context) -> str:
        ran.append((ctx.attempt_id, datetime.fromisoformat(ctx.metadata["scheduled_at"]).astimezone(OSLO)))
        return await ctx.step("look", lambda: "all is well")

    @app.continuation()
    async def report(turn: Turn) -> None:
        woken.append([result.attempt_id for result in turn.results])
        await turn.append(turn.prompt)

    async with app.local() as local:
        session = app.session("ann")
        # From noon in UTC, no clock change moves a tick past the end of a day.
        await local.advance(DAY - (await now(app) + DAY / 2) % DAY)
        made = await session.schedule("morning", check, cron="30 2 * * *", timezone="Europe/Oslo")
        await local.advance(40 * DAY)
        early = Census(app, without=TRANSCRIPT)
        await local.advance(360 * DAY)
        late = Census(app, without=TRANSCRIPT)
        (schedule,) = await session.schedules()
        assert len(await session.transcript()) == 400

    first = made.next_at.astimezone(OSLO).date()
    assert [at.date() for _, at in ran] == [first + timedelta(days) for days in range(400)]
    assert {f"{at:%H:%M}" for _, at in ran} == {"02:30", "03:00"}
    assert woken == [[attempt_id] for attempt_id, _ in ran]
    assert schedule.misses == []
    wider = late.number_bytes - early.number_bytes
    print(f"MEMORY USAGE: {early.memory.total()} on day 40, and {late.memory.total()} on day 400")
    print(f"more in {dict(late.memory - early.memory)}; wider numbers: {dict(wider)}")
    assert late.values <= early.values
    assert late.text_bytes <= early.text_bytes
    # A counter has to hold a larger number, such as 400 for 40. Nothing else may take one more byte.
    assert set(late.memory - early.memory) <= {kind for kind, _ in wider}
    assert late.dead_entries == 0


@pytest.mark.parametrize("burst", [1, 100])
async def test_a_tick_drops_the_events_of_the_days_whose_records_have_gone(process, burst):
    """Each attempt has two events, so the larger burst makes a stream that is too long to be written anew."""

    def numbers():
        with redis.from_url(process.store.url) as client:
            (key,) = client.keys(f"{process.prefix}events:*")
            return [number for number, _ in client.xrange(key)]

    await process.session.schedule("check", process.job, every=16 * DAY + 1)
    await process.finished()
    await process.wait(2 * DAY)
    for _ in range(burst):
        await process.finished()
    before = numbers()

    await process.wait(14 * DAY + 2)

    assert len(await process.started()) == 1
    assert numbers() == before[2:] and len(before) == 2 + 2 * burst


async def test_scheduled_results_never_run_into_max_continuations_but_a_runaway_still_does():
    app, woken = Depute(max_continuations=2), []

    @app.subagent()
    async def check(ctx: Context, seconds: float) -> None:
        await ctx.sleep(seconds)

    @app.subagent()
    async def follow_up(ctx: Context) -> None:
        await ctx.sleep(10)

    @app.continuation()
    async def run_away(turn: Turn) -> None:
        woken.extend(result.name for result in turn.results)
        await turn.delegate(follow_up)

    async with app.local() as local:
        session = app.session("s")
        await session.schedule("slow", check, 60, every=DAY)
        # The limit is reached while the first scheduled attempt is live.
        await local.advance(DAY - 5)
        await session.delegate(follow_up)
        await local.advance(3 * DAY - 60)

    assert woken == ["follow_up"] * 2 + ["check", "follow_up"] * 3


async def test_a_scheduled_result_that_waits_for_one_profile_neither_frees_nor_suffers_from_anothers_runaway():
    app, woken = Depute(max_continuations=2), []

    @app.subagent()
    async def job(ctx: Context) -> None: ...

    @app.continuation()
    async def run_away(turn: Turn) -> None:
        woken.append("default")
        await turn.delegate(job, delay=10)

    async with app.local() as local:
        await app.session("s", profile="late").schedule("check", job, every=DAY)
        await local.advance(DAY + 1)
        await app.session("s").delegate(job)
        await local.advance(100)
        app.continuation(profile="late")(lambda turn: woken.append("late"))
        await local.advance(100)

    assert woken == ["default", "default", "late"]


async def test_more_scheduled_results_than_fit_in_the_allowed_continuations_all_arrive():
    app, batches = Depute(max_continuations=1), []

    @app.subagent()
    async def check(ctx: Context) -> str:
        return "x" * 500

    @app.continuation()
    async def note(turn: Turn) -> None:
        batches.append(len(turn.results))

    async with app.local() as local:
        session = app.session("s")
        await local.advance(0)
        for number in range(60):
            await session.schedule(f"s{number}", check, cron="0 0 1 1 *")
        async with session.turn():
            await local.advance(((await session.schedules())[0].next_at.timestamp() - await now(app)) + 60)
        await local.advance(60)

    assert sum(batches) == 60 and len(batches) > 1


async def now(app):
    return json.loads(await unwrap(app).store.read_clock(None, identity=None))["value"] / 1000


async def test_a_cancelled_session_is_not_woken_by_what_it_cancelled_and_its_schedule_goes_on():
    app, woken = Depute(), []

    @app.subagent()
    async def check(ctx: Context) -> None:
        await ctx.sleep(60)

    @app.continuation()
    async def note(turn: Turn) -> None:
        woken.extend(result.status for result in turn.results)

    async with app.local() as local:
        await app.session("s").schedule("check", check, every=DAY)
        await local.advance(DAY + 1)
        await app.session("s").cancel()
        await local.advance(DAY + 100)

    assert woken == ["completed"]


class Tally(BaseModel):
    count: int = 1
    blob: bytes = b""


async def test_a_workflow_is_scheduled_by_itself_or_by_a_name_that_is_declared_later():
    app, seen = Depute(), []
    app.schedule("early", "flow", every=DAY)
    flow = app.workflow("flow", Tally)
    app.schedule("large", flow, Tally(count=2, blob=b"\xff" * 50_000), every=DAY, session=app.session("s", profile="p"))

    @flow.node()
    async def add(ctx: Context, state: Tally) -> None:
        seen.append((ctx.metadata["schedule"], state.count, len(state.blob)))

    @app.continuation(profile="p")
    async def note(turn: Turn) -> None:
        seen.append((turn.results[0].status, 0, 0))

    async with app.local() as local:
        await app.session("t").schedule("own", "flow", {"count": 3, "blob": b"\xff" * 50_000}, every=DAY)
        await local.advance(2 * DAY + 1)

    assert Counter(seen) == dict.fromkeys(
        [("early", 1, 0), ("large", 2, 50_000), ("own", 3, 50_000), ("completed", 0, 0)], 2
    )


async def test_a_large_input_is_one_object_that_goes_with_the_schedule_and_its_attempts(tmp_path):
    app, lengths, folder = Depute(blob_url=(tmp_path / "objects").as_uri()), [], tmp_path / "objects"
    folder.mkdir()

    @app.subagent()
    async def check(ctx: Context, text: str) -> None:
        lengths.append(len(text))

    def objects():
        return sum(path.is_file() for path in folder.rglob("*"))

    async with app.local() as local:
        session = app.session("s")
        await session.schedule("check", check, "a" * 50_000, every=30 * DAY)
        await session.schedule("check", check, "b" * 60_000, every=30 * DAY)
        await local.advance(80 * DAY)
        assert (lengths, objects()) == ([60_000] * 2, 1)
        await session.unschedule("check")
        await local.advance(DAY)
        assert objects() == 0


def test_blocking_code_makes_lists_and_removes_a_schedule():
    app = Depute()

    @app.subagent()
    def double(ctx, number: int) -> int:
        return 2 * number

    with app.sync.local() as local:
        session = app.sync.session("s")
        made = session.schedule("twice", double, 21, every=60)
        assert session.schedules() == [made]
        local.advance(61)
        session.unschedule("twice")
        local.advance(600)

        assert ([result.output for result in session.wait()], session.schedules()) == ([42], [])
        assert "schedule" in [tool["name"] for tool in session.tools(schedules=True).schemas("anthropic")]


async def test_a_model_has_the_tool_only_if_it_is_given_and_schedules_only_what_it_is_offered():
    app, replies = Depute(), []

    @app.subagent()
    async def check(ctx: Context, city: str) -> str:
        with pytest.raises(InvalidInput, match="only a session or a turn"):
            ctx.tools(schedules=True)
        return city

    @app.subagent()
    async def hidden(ctx: Context) -> None: ...

    @app.continuation()
    async def answer(turn: Turn) -> None:
        replies.extend(result.output for result in turn.results)
        for number, arguments in enumerate(turn.inputs):
            replies.append(await turn.tools([check], schedules=True).call("schedule", arguments, f"call{number}"))

    async def call(session_id="s", **arguments):
        await (await app.session(session_id).send(arguments)).result()
        return replies.pop()

    async with app.local() as local:
        make = {"action": "make", "name": "weather", "subagent": "check", "input": "Oslo"}
        assert "schedule" not in [tool["name"] for tool in app.session("s").tools().schemas("anthropic")]
        assert "there is no tool" in await app.session("s").tools().call("schedule", {"action": "list"}, "id")
        for wrong, cause in [
            ({"every": 5}, "at least 60 s"),
            ({"every": DAY, "subagent": "hidden"}, "there is no subagent 'hidden'"),
            ({"every": DAY, "input": 7}, "It takes"),
            ({"cron": "daily"}, "five fields"),
            ({"every": DAY, "name": None}, "needs the argument name"),
        ]:
            assert (reply := await call(**make | wrong)).is_error and cause in reply

        assert "cron 0 7 * * * in Asia/Tokyo" in await call(**make, cron="0 7 * * *", timezone="Asia/Tokyo")
        await local.advance(DAY)
        assert replies == ["Oslo"]
        assert "weather: starts check" in await call(action="list")
        assert await call("another", action="list") == "You have no schedules."
        assert (await call("another", action="remove", name="weather")).is_error
        assert "is removed" in await call(action="remove", name="weather")
        assert await app.session("s").schedules() == []


async def test_the_example_lives_through_a_week():
    argv = [sys.executable, ROOT / "examples/morning.py"]
    ran = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)

    lines = ran.stdout.splitlines()
    assert sorted(line[:3] for line in lines[:-1]) == ["Fri", "Mon", "Thu", "Tue", "Wed"], ran.stderr
    assert all(" 07:00: " in line for line in lines[:-1]) and lines[-1] == "Schedules left: 0"
