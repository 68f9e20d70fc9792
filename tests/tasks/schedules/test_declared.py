"""Schedules that are declared in code, through deploys."""

from datetime import timedelta

import pytest

from depute import InvalidInput
from depute.tasks.schedules.directing import Schedules
from tests.support.engine import DAY, HOUR
from tests.tasks.schedules.conftest import nominal


@pytest.fixture
def deploy(make_process):
    async def start(beside=None, input=None, **options):
        process = make_process(beside)
        process.app.schedule("check", "job", input, **{"every": HOUR, "overlap": "allow"} | options)
        await process.wait()
        return process

    return start


async def the_schedule(process):
    (schedule,) = await Schedules(process.runtime).all()
    return schedule


async def last_input(process):
    return await process.inspector.input((await the_schedule(process)).last_attempt_id)


async def test_with_no_session_its_results_notify_nobody(deploy):
    process = await deploy()
    await process.wait(HOUR)
    await process.finish()

    (record,) = await process.started()
    assert (record.parent_session_id, record.notify, record.delivery_status) == ("schedule:check", "none", "delivered")
    with pytest.raises(InvalidInput, match="nobody to notify"):
        process.app.schedule("other", "job", every=HOUR, notify="wake")
    with pytest.raises(InvalidInput, match="declared twice"):
        process.app.schedule("check", "job", every=HOUR)


async def test_ticks_have_the_metadata_of_the_handle_that_either_kind_was_made_with(process):
    process.app.schedule("declared", "job", every=HOUR, session=process.app.sync.session("a", metadata={"org": "a"}))
    await process.wait()
    await process.app.session("b", metadata={"org": "b", "schedule": "no"}).schedule("own", "job", every=HOUR)

    await process.wait(HOUR)

    assert {one.metadata["schedule"]: one.metadata["org"] for one in await process.started()} == {
        "declared": "a",
        "own": "b",
    }


async def test_it_stops_at_once_when_its_only_worker_drains(deploy, make_process):
    old = await deploy(every=60)
    new = make_process(old)
    old.is_draining = True
    await old.wait()

    await new.wait(60)

    assert (await new.started(), (await the_schedule(new)).state) == ([], "undeclared")


async def test_one_that_left_the_code_stops_and_in_the_end_is_forgotten(deploy, make_process):
    old = await deploy()
    new = make_process(old)
    await new.wait(DAY)
    await new.wait(80 * DAY)
    assert (await new.started(), (await the_schedule(new)).state) == ([], "undeclared")

    await new.wait(10 * DAY)

    assert not [key for key in new.lasting_keys() if "declared" in key or key.startswith(("schedules", "timers"))]


async def test_its_last_tick_and_its_pause_survive_a_deploy_and_an_outage(deploy):
    old = await deploy()
    await old.wait(HOUR)
    before = await the_schedule(old)
    await old.heartbeat.leave()

    new = await deploy(old, "new")
    assert (await the_schedule(new), len(await new.started())) == (before, 1)
    new.advance(5 * HOUR)
    await new.sweep()
    newer = await deploy(new, "new")
    assert [nominal(one) for one in await newer.started()] == [before.last_at, before.last_at + timedelta(hours=5)]

    await Schedules(newer.runtime).set_paused("check", True)
    newer.advance(30 * DAY)
    await newer.sweep()
    newest = await deploy(newer, "newest", every=60)
    await newest.wait(DAY)
    assert ((await the_schedule(newest)).state, len(await newest.started())) == ("paused", 2)


async def test_the_latest_worker_decides_and_after_a_rollback_the_earlier_one_does(deploy):
    old = await deploy(input="old", every=60)
    new = await deploy(old, "new", every=60)
    await old.wait()
    await old.wait(60)
    assert await last_input(old) == "new"

    new.advance(60)
    await new.heartbeat.leave()
    await old.wait()
    await old.wait(60)

    assert (await last_input(old), len(await old.started())) == ("old", 2)


async def test_it_keeps_the_session_that_it_wakes_and_outlives_its_deletion(deploy):
    process = await deploy(session="chat", every=200 * DAY)
    await process.finished()
    for _ in range(2):
        await process.wait(80 * DAY)
        await process.expire()
    assert process.client.hexists(f"{process.prefix}sessions", "chat")
    assert await process.session.schedules() == []
    assert [one.declared for one in await Schedules(process.runtime, "chat").all()] == [True]

    await process.session.delete()
    await process.wait(40 * DAY)
    await process.finish()

    assert len(await process.session.wait(timeout=0)) == 1
