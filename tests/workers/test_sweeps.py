"""Who sweeps, and what happens when they die."""

import json
import signal

import pytest

from tests.support.waiting import PATIENCE, until_record
from tests.workers.watching import beat, events, failure, sweeps, until_beat_swept


async def test_with_no_beat_a_worker_sweeps_though_every_slot_is_busy(fleet):
    module = fleet.load("faults")
    await fleet.worker("-c", "1")
    session = module.app.session("s")
    await session.delegate(module.held, "busy")
    await fleet.until_marked("busy")

    # Due too late for an alarm in this process, so only a sweep can end it.
    queued = await session.delegate(module.double, 1, timeout=1)

    assert (await failure(queued)).failure_category == "timeout"
    assert (await fleet.inspector.fleet()).beat_at is None


async def test_two_beats_reclaim_a_lease_once_and_put_no_ticks_in_the_broker(fleet, redis):
    module = fleet.load("faults", lease_seconds=1)
    beats = [fleet.beat(), fleet.spawn("-m", "celery", "-A", f"{fleet.target}.celery", "beat")]
    worker = await fleet.worker()
    await until_beat_swept(fleet)
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")

    worker.kill()
    await until_record(attempt, execution_status="waiting")
    await sweeps(fleet, 5)

    assert (await events(attempt)).count("lost") == 1
    # The accept's wake-up is still there too if the worker's heartbeat found the attempt first.
    queued = [json.loads(message)["headers"]["task"] for message in redis.client.lrange("depute", 0, -1)]
    assert queued in ([], ["depute.run"], ["depute.run"] * 2)
    beats[0].terminate()
    assert await fleet.until_exited(beats[0]) == 0
    await sweeps(fleet, 3)


@pytest.mark.heavy
async def test_work_runs_again_though_the_sweep_died_between_reclaiming_and_publishing(fleet, redis):
    module = fleet.load("faults")
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.stepping, "held")
    await fleet.until_marked("held")
    sweeper = await beat(fleet, CRASH_AT="publishing")

    worker.kill()
    assert await fleet.until_exited(sweeper) == -signal.SIGKILL
    assert (await events(attempt))[-1] == "lost"
    fleet.open_gate("held")
    await fleet.worker()

    assert await attempt.result(PATIENCE) == 2
    assert fleet.count("held first") == 1


async def test_beat_admits_a_result_whose_committer_died(fleet):
    module = fleet.load("faults", lease_seconds=60, sweep_seconds=0.1, coalesce_seconds=0.5)
    fleet.beat()
    worker = await fleet.worker(CRASH_AT="after commit")
    await until_beat_swept(fleet)
    session = module.app.session("s", profile="auto")

    attempt = await session.delegate(module.double, 1)
    assert await fleet.until_exited(worker) == -signal.SIGKILL
    await until_record(attempt, delivery_status="claimed")
    fleet.open_gate("continuation")
    await fleet.worker()

    await until_record(attempt, delivery_status="delivered")
    assert await session.transcript() == [[attempt.id]]
