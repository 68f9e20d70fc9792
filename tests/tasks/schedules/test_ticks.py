"""A session's schedules, tick by tick."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from depute import Budget, Conflict, InvalidInput, LimitExceeded, NotFound, Worktree
from depute.tasks.schedules.directing import Schedules
from depute.tasks.schedules.ticks import fire_due
from tests.support.engine import DAY, GRACE, HOUR, LEASE
from tests.tasks.schedules.conftest import Process, nominal

ONE_HOUR = timedelta(hours=1)


async def hourly(process, **options):
    return await process.session.schedule("check", process.job, "in", every=HOUR, **options)


async def the_schedule(process):
    (schedule,) = await process.session.schedules()
    return schedule


async def statuses(process):
    return [record.execution_status for record in await process.started()]


async def test_each_tick_starts_one_attempt_with_its_options_and_nominal_time(process):
    options = {"priority": 3, "budget": Budget(tokens=5), "timeout": DAY, "task_id": "t", "capabilities": {"web"}}
    made = await hourly(process, metadata={"user": "ann"}, **options)
    await process.wait(HOUR - 60)
    assert await process.started() == []

    await process.wait(70)
    await process.finish()
    await process.wait(HOUR)

    first, second = await process.started()
    assert (nominal(first), nominal(second)) == (made.next_at, made.next_at + ONE_HOUR)
    assert first.metadata == {"user": "ann", "schedule": "check", "scheduled_at": made.next_at.isoformat()}
    assert (first.parent_session_id, first.priority, first.budget.tokens) == ("chat", 3, 5)
    assert (first.linked_task_id, first.permitted_capability_ids) == ("t", ["web"])
    assert await process.inspector.input(second.attempt_id) == "in"
    schedule = await the_schedule(process)
    assert (schedule.last_attempt_id, schedule.last_at) == (second.attempt_id, nominal(second))
    assert (schedule.next_at, schedule.state, schedule.misses) == (made.next_at + 2 * ONE_HOUR, "active", [])
    assert [result.attempt_id for result in await process.session.wait(timeout=0)] == [first.attempt_id]


async def test_a_worktree_reaches_the_attempts(process):
    await hourly(process, worktree=Worktree("/srv/shop", "main"))
    await process.wait(HOUR)
    assert [record.isolation for record in await process.started()] == ["worktree"]


async def test_a_tick_that_many_fire_or_whose_first_sweeper_died_starts_one_attempt(process):
    await hourly(process, overlap="allow")
    await process.wait(HOUR - 1)
    process.advance(1)
    lost = (await process.store.sweep_timers())["schedules"]
    assert len(lost) == 1 and not (await process.store.sweep_timers())["schedules"]

    await process.wait(LEASE)
    assert len(await process.started()) == 1
    await asyncio.gather(
        *(fire_due(process.runtime, process.store, process.runtime.link.catalogue, lost) for _ in "ab")
    )

    assert len(await process.started()) == 1
    assert (await the_schedule(process)).misses == []


async def test_a_nominal_time_starts_one_attempt_even_if_the_clock_goes_back(process):
    await process.session.schedule("check", process.job, cron="0 0 1 1 *")
    await process.wait(366 * DAY)
    await process.finish()
    await process.session.unschedule("check")
    process.advance(-366 * DAY)
    await process.session.schedule("check", process.job, cron="0 0 1 1 *")

    await process.wait(366 * DAY)

    assert len(await process.started()) == 1


@pytest.mark.parametrize("beat_goes_on", [False, True])
async def test_one_catch_up_follows_an_outage(process, beat_goes_on):
    made = await hourly(process, overlap="allow")
    for _ in range(10):
        process.advance(HOUR)
        if beat_goes_on:
            await process.sweep()
    assert (await the_schedule(process)).state == "unserved"

    await process.wait(60)

    assert [nominal(record) for record in await process.started()] == [made.next_at + 9 * ONE_HOUR]
    schedule = await the_schedule(process)
    assert schedule.next_at == made.next_at + 10 * ONE_HOUR
    assert [(miss.kind, miss.at) for miss in schedule.misses] == [("missed", made.next_at)]


async def test_skip_records_each_tick_that_finds_the_last_attempt_live(process):
    made = await hourly(process)
    for _ in range(13):
        await process.wait(HOUR)

    (only,) = await process.started()
    schedule = await the_schedule(process)
    assert (schedule.skipped, schedule.failed) == (12, 0)
    assert [miss.at for miss in schedule.misses] == [made.next_at + hours * ONE_HOUR for hours in range(3, 13)]
    assert only.attempt_id in schedule.misses[-1].reason


async def test_a_retry_of_the_last_attempt_counts_as_it(process):
    await hourly(process)
    await process.wait(HOUR)
    await (await process.dequeue()).fail()
    await process.app.attempt((await the_schedule(process)).last_attempt_id).retry()

    await process.wait(HOUR)

    assert (await the_schedule(process)).skipped == 1


async def test_queue_keeps_one_tick_and_starts_it_when_the_last_attempt_ends(process):
    made = await hourly(process, overlap="queue")
    for _ in range(4):
        await process.wait(HOUR)
    waiting = await the_schedule(process)
    assert (waiting.queued_at, waiting.skipped) == (made.next_at + ONE_HOUR, 2)

    await process.finish()
    await process.sweep()

    assert [nominal(record) for record in await process.started()] == [made.next_at, made.next_at + ONE_HOUR]
    schedule = await the_schedule(process)
    assert (schedule.queued_at, schedule.next_at) == (None, made.next_at + 4 * ONE_HOUR)


async def test_a_queued_tick_gives_way_to_the_catch_up_after_an_outage(process):
    made = await hourly(process, overlap="queue")
    await process.wait(HOUR)
    await process.wait(HOUR)
    await process.finish()

    await process.wait(5 * HOUR)

    assert [nominal(record) for record in await process.started()] == [made.next_at, made.next_at + 6 * ONE_HOUR]
    assert (await the_schedule(process)).queued_at is None


async def test_cancel_ends_the_last_attempt_before_the_next_starts(process):
    await hourly(process, overlap="cancel")
    await process.wait(HOUR)
    await process.wait(HOUR)
    assert await statuses(process) == ["cancelled", "accepted"]

    await process.dequeue()
    await process.wait(HOUR)
    assert await statuses(process) == ["cancelled", "running"]
    await process.wait(GRACE)
    assert await statuses(process) == ["cancelled", "cancelled", "accepted"]


async def test_allow_starts_every_tick_and_a_failure_to_start_is_recorded(make_process):
    process = make_process(max_open_attempts=2)
    made = await hourly(process, overlap="allow")
    for _ in range(3):
        await process.wait(HOUR)

    schedule = await the_schedule(process)
    (miss,) = schedule.misses
    assert (len(await process.started()), schedule.failed) == (2, 1)
    assert (miss.kind, miss.at) == ("failed", made.next_at + 2 * ONE_HOUR) and "max_open_attempts" in miss.reason
    await process.finish()
    await process.wait(HOUR)
    assert len(await process.started()) == 3


async def test_an_agent_that_is_busy_with_other_work_is_left_alone(process):
    await hourly(process, agent_id="clerk", overlap="cancel")
    await process.wait(HOUR)
    await process.finish()
    other = await process.session.delegate(process.job, agent_id="clerk")

    await process.wait(HOUR)

    assert "still at work" in (await the_schedule(process)).misses[0].reason
    assert (await other.record()).execution_status == "accepted"


async def test_a_tick_that_a_full_redis_refuses_is_recorded(redis):
    process = Process(redis)
    try:
        await hourly(process)
        await process.wait()
        redis.client.config_set("maxmemory", 1)
        await process.wait(HOUR)
        redis.client.config_set("maxmemory", 0)
        await process.wait(HOUR)

        schedule = await the_schedule(process)
        assert (len(await process.started()), schedule.failed) == (1, 1) and "memory" in schedule.misses[0].reason
    finally:
        process.close()


async def test_a_tick_takes_the_current_version_and_replaces_an_attempt_that_a_deploy_stranded(process, make_process):
    await hourly(process)
    await process.wait(HOUR)
    new = make_process(process)
    new.runtime.declarations.clear()
    new.runtime.routes.clear()
    new.declare("job", version="2")

    await new.wait(HOUR)

    assert [(one.version, one.execution_status) for one in await new.started()] == [
        ("1", "cancelled"),
        ("2", "accepted"),
    ]


async def test_the_same_name_replaces_it_and_only_new_timing_moves_its_next_tick(process):
    made = await hourly(process)
    await Schedules(process.runtime, "chat").set_paused("check", True)
    process.advance(60)

    same = await process.session.schedule("check", process.job, "other", every=HOUR)
    assert (same.next_at, same.paused) == (made.next_at, True)
    await Schedules(process.runtime, "chat").set_paused("check", False)
    await process.wait(HOUR)
    assert await process.inspector.input((await the_schedule(process)).last_attempt_id) == "other"

    daily = await process.session.schedule("check", process.job, every=DAY)
    assert daily.next_at > made.next_at + timedelta(days=1)
    assert await the_schedule(process) == daily


async def test_a_pause_stops_the_ticks_and_a_resume_catches_nothing_up(process):
    made, schedules = await hourly(process), Schedules(process.runtime, "chat")
    await schedules.set_paused("check", True)
    await process.wait(5.5 * HOUR)
    paused = await the_schedule(process)
    assert (paused.state, paused.next_at) == ("paused", made.next_at + 5 * ONE_HOUR)

    await schedules.set_paused("check", False)
    await process.wait()
    assert await process.started() == []
    await process.wait(HOUR)
    assert [nominal(record) for record in await process.started()] == [paused.next_at]


async def test_a_trigger_obeys_overlap_and_its_key_and_leaves_the_next_tick(process):
    made, schedules = await hourly(process), Schedules(process.runtime, "chat")
    await schedules.set_paused("check", True)

    first = await schedules.trigger("check", "k")
    assert await schedules.trigger("check", "k") == first
    with process.refuses(Conflict, first):
        await schedules.trigger("check")
    await hourly(process, overlap="queue")
    assert await schedules.trigger("check", "queued") is None
    await process.finish()
    await process.sweep()

    assert await schedules.trigger("check", "queued") is None
    assert await statuses(process) == ["completed", "accepted"]
    schedule = await the_schedule(process)
    assert (schedule.next_at, schedule.queued_at) == (made.next_at, None)
    process.advance(DAY)
    with pytest.raises(Conflict, match="no live worker serves job"):
        await schedules.trigger("check")


async def test_a_schedule_keeps_its_session_and_once_it_is_removed_nothing_is_left(process):
    before = process.lasting_keys()
    await process.session.schedule("check", process.job, "x" * 100_000, every=400 * DAY)
    await Schedules(process.runtime, "chat").trigger("check")
    await process.finish()
    for _ in range(3):
        await process.expire(100 * DAY)
    assert (await the_schedule(process)).name == "check"

    await process.session.unschedule("check")
    await process.session.unschedule("check")
    await process.wait(100 * DAY)
    await process.expire()

    assert process.lasting_keys() - before == set()


async def test_deleting_a_session_removes_its_schedules_whatever_their_state(process):
    before, absent = process.lasting_keys(), process.declare("absent", queue="elsewhere")
    for number in range(60):
        await process.session.schedule(f"s{number}", absent if number % 2 else process.job, every=HOUR)
    await Schedules(process.runtime, "chat").set_paused("s0", True)
    process.advance(HOUR)
    await process.sweep()

    await process.session.delete()

    assert await process.session.schedules() == await Schedules(process.runtime).all() == []
    assert process.lasting_keys() - before == set()


async def test_a_session_has_at_most_max_schedules_and_a_listing_has_pages(process):
    names = [f"s{number}" for number in range(100)]
    for name in names:
        await process.session.schedule(name, process.job, every=HOUR)
    await process.app.session("other").schedule("s0", process.job, every=HOUR)

    with process.refuses(LimitExceeded, "max_schedules"):
        await process.session.schedule("more", process.job, every=HOUR)
    await process.session.schedule("s0", process.job, every=DAY)
    assert [one.name for one in await Schedules(process.runtime).all()] == [*names, "s0"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "exactly one of cron and every"),
        ({"cron": "* * * * *", "every": 60}, "exactly one of cron and every"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 * MON#5"}, "matches no date"),
        ({"cron": 7}, "cron"),
        ({"cron": "0 7 * * *", "timezone": "Europe/Olso"}, "did you mean 'Europe/Oslo'"),
        ({"cron": "0 7 * * *", "timezone": "localtime"}, "no IANA time zone"),
        ({"every": 0}, "every"),
        ({"every": True}, "every"),
        ({"every": float("nan")}, "every"),
        ({"every": 0.5}, "min_schedule_seconds"),
        ({"every": 60, "overlap": "never"}, "overlap"),
        ({"every": 60, "key": "k"}, "takes no key"),
        ({"every": 60, "delay": 5}, "takes no delay"),
        ({"every": 60, "priorty": 5}, "priority"),
        ({"every": 60, "overlap": "allow", "agent_id": "a"}, "one live attempt"),
        ({"every": 60, "metadata": {"schedule": 1}}, "each tick sets"),
        ({"every": 60, "metadata": {"a": "x" * 16_350}}, "max_metadata_bytes"),
        ({"every": 60, "metadata": "text"}, "metadata"),
        ({"every": 60, "input": object()}, "the input of job"),
        ({"every": 60, "name": "a/b"}, "no valid name"),
        ({"every": 60, "target": print}, "no definition"),
    ],
)
async def test_a_bad_schedule_is_refused_at_once(process, given, cause):
    arguments = {"name": "check", "target": process.job} | given
    with process.refuses(InvalidInput, cause):
        await process.session.schedule(**arguments)
    with pytest.raises(InvalidInput, match=cause):
        process.app.schedule(**arguments)


async def test_an_unknown_target_a_wrong_state_and_a_cron_that_is_too_frequent_are_refused(make_process):
    class State(BaseModel):
        count: int = 0

    process = make_process(min_schedule_seconds=HOUR)
    with pytest.raises(NotFound, match="did you mean 'job'"):
        await process.session.schedule("check", "jbo", every=DAY)
    with pytest.raises(InvalidInput, match="count"):
        await process.session.schedule("check", process.app.workflow("flow", State), {"count": "x"}, every=DAY)
    with pytest.raises(InvalidInput, match="these would be 1800 s"):
        await process.session.schedule("check", process.job, cron="0,30 9 1 1 *")
    assert (await process.session.schedule("check", process.job, cron="0 * * * *")).cron == "0 * * * *"


async def test_a_schedule_is_refused_while_workers_of_format_1_may_get_it(make_engine):
    engine = await make_engine(format=1)
    await engine.publish(engine.job)
    await engine.store.fresh_settings()

    with engine.refuses(Conflict, "older release"):
        await hourly(engine)
    assert await engine.session.schedules() == []
