"""A worker that has died is told from one that is busy, frozen or cut off."""

import os
import random
import re
import signal

import pytest

from chaos.proxy import Proxy
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE, until, until_record
from tests.workers.takeover import NO_LAPSE, check_takeover, has_ended, keepers, seen, until_outlived, until_watched
from tests.workers.watching import POOLS, events, sweeps


@pytest.fixture
async def proxy(redis):
    proxy = Proxy(redis.folder / "redis.sock", random.Random(0))
    proxy.url = f"redis://127.0.0.1:{await proxy.start()}"
    yield proxy
    proxy.close()


async def two_workers(fleet, first={}, second={}, **settings):  # noqa: B006 (they are only read)
    """Returns an attempt, and the worker that runs it."""
    module = fleet.load("faults", **NO_LAPSE, sweep_seconds=0.2, **settings)
    worker = await fleet.worker(**first)
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    await fleet.worker(**second)
    return attempt, worker


async def assert_kept(fleet, attempt):
    await sweeps(fleet, 15)
    assert "lost" not in await events(attempt)


@pytest.mark.parametrize("pool", POOLS)
async def test_a_killed_group_is_taken_over_long_before_its_lease_lapses(fleet, redis, pool):
    await check_takeover(fleet, fleet.load("faults", **NO_LAPSE), redis.client, pool=pool)


@pytest.mark.heavy
@pytest.mark.parametrize("pool", ["asyncio", "prefork", "threads"])
async def test_so_is_a_worker_that_is_killed_alone(fleet, redis, pool):
    await check_takeover(fleet, fleet.load("faults", **NO_LAPSE), redis.client, os.kill, pool)


@pytest.mark.heavy
async def test_a_keeper_reports_a_death_that_no_other_worker_saw_though_a_fork_keeps_the_connections(fleet):
    module = fleet.load("faults", **NO_LAPSE)
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.forking)
    await fleet.until_marked("forked")
    (keeper,) = keepers(worker)

    worker.kill()
    await until(lambda: has_ended(keeper), "the keeper's end")
    fleet.open_gate("forked")
    await fleet.worker()

    assert await attempt.result(PATIENCE) == 2


@pytest.mark.heavy
@pytest.mark.parametrize("seconds", [0, 300])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
async def test_a_setting_turns_the_takeover_off_or_puts_it_off(fleet, seconds, kill):
    attempt, worker = await two_workers(fleet, takeover_seconds=seconds)

    kill(worker.pid, signal.SIGKILL)

    await assert_kept(fleet, attempt)


@pytest.mark.heavy
async def test_a_worker_that_is_only_slow_is_not_taken_over(fleet, redis):
    attempt, worker = await two_workers(fleet)
    await until_watched(redis.client, 2)

    os.killpg(worker.pid, signal.SIGSTOP)

    await assert_kept(fleet, attempt)


@pytest.mark.heavy
@pytest.mark.parametrize("fault", ["restart", "proxy"])
async def test_a_worker_that_is_late_to_come_back_after_all_were_cut_off_is_not_taken_over(fleet, redis, proxy, fault):
    through = {"DEPUTE_REDIS_URL": proxy.url}
    attempt, worker = await two_workers(fleet, through, through)
    fleet.beat()  # which no proxy cuts off
    await until_watched(redis.client, 2)
    os.killpg(worker.pid, signal.SIGSTOP)

    if fault == "restart":
        redis.kill(), redis.start()
    else:
        proxy.cut()
    await until_watched(redis.client, 1)

    await assert_kept(fleet, attempt)
    os.killpg(worker.pid, signal.SIGCONT)
    fleet.open_gate("held")
    assert await attempt.result(PATIENCE) == 1


@pytest.mark.heavy
async def test_a_worker_that_alone_was_cut_off_is_taken_over_and_says_why(fleet, redis, proxy):
    attempt, worker = await two_workers(fleet, {"DEPUTE_REDIS_URL": proxy.url})
    await until_watched(redis.client, 2)
    os.killpg(worker.pid, signal.SIGSTOP)

    proxy.cut()
    await until_record(attempt, generation=2)
    os.killpg(worker.pid, signal.SIGCONT)

    await until(lambda: re.search("lost its lease.*takeover_seconds", worker.log.read_text()), "its word on why")


@pytest.mark.parametrize("pool", POOLS)
async def test_a_step_that_holds_the_gil_runs_once_and_its_worker_stays_listed(fleet, pool):
    module = fleet.load("faults", lease_seconds=3, sweep_seconds=0.5)
    fleet.beat()
    worker = await fleet.worker("-c", "1", pool=pool)
    attempt = await module.app.session("s").delegate(module.crunching, "crunch")
    await fleet.until_marked("crunch")

    await until_outlived(attempt)

    async def is_listed():
        workers, definitions = (await fleet.inspector.fleet()).workers, await fleet.inspector.catalogue()
        return [one.pid for one in workers] == [worker.pid] and all(one.served for one in definitions)

    await until(is_listed, "its heartbeat")
    fleet.open_gate("crunch")
    assert await attempt.result(PATIENCE) == 1


@pytest.mark.heavy
async def test_an_explicit_turn_in_a_worker_outlasts_a_step_that_holds_the_gil(fleet):
    module = fleet.load("faults", lease_seconds=3)
    fleet.beat()
    await fleet.worker()
    attempt = await module.app.session("s").delegate(module.crunching_in_a_turn)
    await fleet.until_marked("turn")

    await until_outlived(attempt, 2)
    fleet.open_gate("turn")

    assert (await attempt.result(PATIENCE), await module.app.session("other").transcript()) == (1, ["kept"])


@pytest.mark.heavy
async def test_a_worker_that_holds_the_gil_past_stall_seconds_loses_its_work_and_says_why(fleet):
    module = fleet.load("faults", stall_seconds=5)
    stuck = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.crunching, "crunch")
    await fleet.until_marked("crunch")
    await fleet.worker()

    assert await attempt.result(PATIENCE) == 2
    fleet.open_gate("crunch")
    await until(lambda: re.search("lost its lease.*GIL past stall_seconds", stuck.log.read_text()), "its word on why")


@pytest.mark.heavy
async def test_a_keeper_is_replaced_if_it_dies_and_outlasts_a_signal_to_the_group_but_not_its_worker(fleet):
    module = fleet.load("faults", lease_seconds=3)
    worker = await fleet.worker()
    (first,) = keepers(worker)
    first.kill()
    (second,) = await until(lambda: [one for one in keepers(worker) if one != first], "another keeper")
    assert "keeper is down" in worker.log.read_text()
    attempt = await module.app.session("s").delegate(module.crunching, "crunch")
    shell = await fleet.until_marked("crunch")
    await until_outlived(attempt)

    for pid in (shell, second.pid):
        os.kill(pid, signal.SIGTERM)
    await until_outlived(attempt)
    fleet.open_gate("crunch")

    assert await fleet.until_exited(worker) == 0
    assert (await attempt.result(PATIENCE), has_ended(second)) == (1, True)


@pytest.mark.heavy
async def test_an_attempt_whose_commit_redis_lost_runs_again_though_its_worker_lives(fleet, redis):
    module = fleet.load("faults")
    worker = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    before = {key: redis.client.dump(key) for key in redis.client.keys("depute:{default}:*")}
    fleet.open_gate("held")
    await until_record(attempt, execution_status="completed")

    with redis.client.pipeline() as rollback:
        rollback.flushall()
        for key, value in before.items():
            if value:
                rollback.restore(key, 0, value)
        rollback.execute()

    await fleet.until_marked("held", 2)
    assert worker.pid in seen(redis.client)


async def test_a_local_stack_starts_no_keeper_and_keeps_its_lease_when_its_clock_moves(fleet):
    module = fleet.load("faults")
    async with module.app.local() as local:
        attempt = await module.app.session("s").delegate(module.asking)
        await until_record(attempt, waiting_reason="question")

        await local.advance(200)

        assert not unwrap(module.app).link.keeper.is_running
        assert (await attempt.record()).owner_lease.fencing_generation == 1


async def test_a_crowded_worker_unloads_the_waiting_attempts_that_are_too_many_and_loses_none(fleet):
    # A heartbeat could start a dequeue, whose leases count towards the crowd while it is on its way.
    module = fleet.load("faults", loaded_attempts=3, lease_seconds=600, sweep_seconds=600)
    async with module.app.local() as local:
        attempts = []
        for _ in range(5):
            attempts.append(await module.app.session("s").delegate(module.sleeping))
            await until_record(attempts[-1], waiting_reason="sleep")

        await local.advance(2)
        assert [bool((await attempt.record()).owner_lease) for attempt in attempts] == [True] * 3 + [False] * 2

        await local.advance(3600)
        for attempt in attempts:
            await attempt.result(PATIENCE)
            assert "lost" not in await events(attempt)
