"""Which worker gets an attempt: versions, queues and namespaces."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.waiting import PATIENCE, until_record
from tests.workers.watching import results, sweeps, wakeups_sent


@pytest.mark.heavy
async def test_a_question_answered_after_a_deploy_waits_quietly_for_a_worker_of_its_version(fleet, redis):
    module = fleet.load("releases")
    old = await fleet.worker(RELEASE="1")
    session = module.app.session("s")
    attempt = await session.delegate(module.approval)
    await until_record(attempt, waiting_reason="question")
    old.terminate()
    await fleet.worker(RELEASE="2")
    await fleet.until_exited(old)

    await session.answer((await session.questions())[0].id, True)
    await until_record(attempt, waiting_reason="unserved")
    await sweeps(fleet, 8)

    assert (await fleet.inspector.fleet()).unserved == ["depute/approval@1"]
    assert wakeups_sent(redis) <= 3
    assert fleet.count("wake-up for 2") <= 2
    await fleet.worker(RELEASE="1")
    assert await attempt.result(PATIENCE) == ("1", True)


async def test_work_whose_wakeup_went_to_another_version_starts_within_two_sweeps(fleet):
    module = fleet.load("releases", lease_seconds=30, sweep_seconds=1)
    await asyncio.gather(fleet.worker(RELEASE="1"), fleet.worker(RELEASE="2"))

    while not fleet.count("wake-up for 2"):
        attempt = await module.app.session("s").delegate(module.report)

        assert await attempt.result(PATIENCE) == "1"
        record = await attempt.record()
        assert record.started_at - record.accepted_at <= timedelta(seconds=2)


async def test_a_worker_serves_every_queue_but_remote_ones_unless_it_is_given_its_own(fleet):
    module = fleet.load("faults")
    session = module.app.session("s")
    for name in ("aside", "remote"):
        fleet.open_gate(name)
    remote = await session.delegate(module.held_remote, "remote")
    usual = await fleet.worker()

    assert await (await session.delegate(module.held_aside, "aside")).result(PATIENCE) == 1
    await sweeps(fleet, 2)
    assert (await remote.record()).waiting_reason == "unserved"

    usual.terminate()
    special = await fleet.worker("-Q", "depute.held_remote")
    assert await fleet.until_marked("remote") == special.pid
    await fleet.until_exited(usual)
    plain = await session.delegate(module.double, 1)
    await sweeps(fleet, 3)
    assert (await plain.record()).execution_status == "accepted"


async def test_two_namespaces_on_one_redis_share_neither_work_nor_wakeups(fleet):
    workers, sessions = [], []
    fleet.open_gate("north")
    fleet.open_gate("default")
    for namespace in ("north", "default"):
        # No heartbeat comes in time to make up for a wake-up that went astray.
        module = fleet.load("faults", namespace=namespace, lease_seconds=600, sweep_seconds=600)
        workers.append(await fleet.worker())
        sessions.append(module.app.session("s"))

    for turn in range(6):
        await results([await sessions[0].delegate("held", "north", key=str(turn))])
    await results([await sessions[1].delegate("held", "default", key="0")])

    assert set(fleet.marks()) == {("north", workers[0].pid), ("default", workers[1].pid)}
    assert [len(await session.processes()) for session in sessions] == [6, 1]
