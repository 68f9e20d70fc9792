"""Replay across real deaths: of a worker, and of a Redis that comes back without its last writes."""

import pytest

from depute import AttemptFailed
from tests.support.waiting import PATIENCE


async def test_concurrent_code_takes_the_same_path_after_its_worker_is_killed(fleet):
    module = fleet.load("races", lease_seconds=1, strict_replay=True)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.reader)
    await fleet.until_marked("at halfway")

    worker.kill()
    fleet.open_gate("halfway")
    await fleet.worker()

    summaries = await attempt.result(PATIENCE)
    assert summaries == ["c=C", "a=A", "no b=NO B"]
    assert [text for text, _ in fleet.marks() if "fetched" in text] == [
        f"fetched {one}" for one in ("c", "C", "a", "A", "NO B")
    ]


async def test_a_steps_count_of_retries_outlasts_its_worker(fleet):
    module = fleet.load("races", lease_seconds=1)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.stubborn)
    await fleet.until_marked("at third")

    worker.kill()
    await fleet.worker()

    with pytest.raises(AttemptFailed, match="still away"):
        await attempt.result(PATIENCE)
    assert fleet.count("try") == 5  # its four, and the one that was cut short


@pytest.mark.parametrize("inside", [True, pytest.param(False, marks=pytest.mark.heavy)])
async def test_spending_another_amount_each_time_does_not_let_code_kill_workers_for_ever(fleet, inside):
    module = fleet.load("races")
    fleet.beat()
    attempt = await module.app.session("s").delegate(module.killer, inside)

    for _ in range(3):
        await fleet.until_exited(fleet.spawn("-m", "depute", "-A", fleet.target, "worker"))

    with pytest.raises(AttemptFailed, match="host_process_lost"):
        await attempt.result(PATIENCE)
    assert fleet.count("dying") == 3


@pytest.mark.parametrize("writes_again", [True, False], ids=["at a write", "at the commit"])
async def test_an_owner_notices_that_redis_has_lost_its_writes_and_is_replayed(fleet, writes_again):
    module = fleet.load("races", lease_seconds=30)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.scribe, writes_again)
    await fleet.until_marked("wrote 0")
    fleet.redis.client.save()
    fleet.open_gate("0")
    await fleet.until_marked("wrote 1")

    fleet.redis.kill()
    fleet.redis.options = ("--appendonly", "no")
    fleet.redis.start()
    fleet.open_gate("1")

    assert await attempt.result(PATIENCE) == ([0, 1, 2] if writes_again else None)
    assert "Redis has lost writes" in worker.log.read_text()
    assert fleet.count("wrote 1") == 2
