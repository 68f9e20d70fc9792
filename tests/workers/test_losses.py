"""Workers that are killed, frozen or stuck."""

import asyncio
import os
import re
import signal

import pytest

from tests.support.waiting import PATIENCE, until, until_record
from tests.workers.watching import POOLS, beat, events, failure, results, sweeps


@pytest.mark.parametrize("pool", POOLS)
async def test_another_worker_takes_over_from_a_killed_one_and_repeats_no_finished_branch(fleet, pool):
    module = fleet.load("faults")
    first = await fleet.worker("-c", "1", pool=pool)
    attempt = await module.app.session("s").delegate(module.branching)
    await fleet.until_marked("journaled", 10)
    await fleet.worker("-c", "1", pool=pool)

    os.killpg(first.pid, signal.SIGKILL)
    await fleet.until_exited(first)
    fleet.open_gate("odd branches")

    assert sorted(await attempt.result(PATIENCE)) == [[number, 1 + number % 2] for number in range(20)]
    assert [fleet.count(f"branch {number}") for number in range(20)] == [1] * 20
    assert (await events(attempt)).count("lost") == 1


@pytest.mark.heavy
async def test_only_losses_in_a_row_while_running_count_against_recoveries(fleet):
    module = fleet.load("faults")
    await fleet.worker("-c", "12", pool="prefork")
    session = module.app.session("s")

    async def killed(definition, name, times):
        attempt = await session.delegate(definition, name)
        for loss in range(1, times + 1):
            os.kill(await fleet.until_marked(name, loss), signal.SIGKILL)
        return attempt

    once, twice, advancing = await asyncio.gather(
        killed(module.held_once, "once", 1), killed(module.held_twice, "twice", 2), killed(module.advancing, "on", 2)
    )
    await fleet.until_marked("on", 3)
    fleet.open_gate("on")

    assert [(await failure(attempt)).failure_category for attempt in (once, twice)] == ["host_process_lost"] * 2
    assert (fleet.count("once"), fleet.count("twice")) == (1, 2)
    assert await advancing.result(PATIENCE) == 3


async def test_a_loss_while_starting_is_free(fleet):
    module = fleet.load("faults")
    fleet.open_gate("once")
    killed = await fleet.worker(CRASH_AT="before begin")
    attempt = await module.app.session("s").delegate(module.held_once, "once")
    assert await fleet.until_exited(killed) == -signal.SIGKILL
    assert (await attempt.record()).execution_status == "starting"

    await fleet.worker()

    assert await attempt.result(PATIENCE) == 2
    assert fleet.count("once") == 1


async def test_a_loss_while_waiting_is_free(fleet):
    module = fleet.load("faults", lease_seconds=1)
    await fleet.worker("-c", "3", pool="prefork")
    session = module.app.session("s")
    attempt = await session.delegate(module.asking)

    for generation in (1, 2, 3):
        pid = await fleet.until_marked("asking", generation)
        await until_record(attempt, generation=generation, waiting_reason="question")
        os.kill(pid, signal.SIGKILL)
    await session.answer((await session.questions())[0].id, 7)

    assert await attempt.result(PATIENCE) == 7


@pytest.mark.heavy
async def test_an_attempt_that_kills_its_worker_fails_and_its_neighbours_finish(fleet):
    module = fleet.load("faults", lease_seconds=1)
    await beat(fleet)
    worker = await fleet.worker()
    session = module.app.session("s")
    poison = await session.delegate(module.poison)
    neighbours = await session.delegate_many(module.held_twice, ["neighbour"] * 3)
    await fleet.until_marked("neighbour", 3)
    await fleet.until_marked("poison")
    fleet.open_gate("poison")

    async def supervise():
        nonlocal worker
        if worker.poll() is not None:
            worker = fleet.spawn("-m", "depute", "-A", fleet.target, "worker")
        if fleet.count("poison") > 1 and fleet.count("neighbour") > 3:
            fleet.open_gate("neighbour")
        return all([(await attempt.record()).is_terminal for attempt in (poison, *neighbours)])

    await until(supervise, "the end of all four")

    assert (await failure(poison)).failure_category == "host_process_lost"
    assert min(await results(neighbours)) > 1


async def test_every_write_of_an_owner_that_was_frozen_past_its_lease_is_refused(fleet):
    module = fleet.load("faults")
    workers = await asyncio.gather(fleet.worker(), fleet.worker())
    session = module.app.session("s")
    attempt = await session.delegate(module.freezing)
    frozen = await fleet.until_marked("freezing")
    assert await attempt.result(PATIENCE) == "owner 2"
    before = await attempt.record()

    os.kill(frozen, signal.SIGCONT)
    await fleet.until_marked("owner 1 returned")
    next(worker for worker in workers if worker.pid != frozen).kill()

    assert await (await session.delegate(module.double, 4)).result(PATIENCE) == 8
    log = next(worker.log for worker in workers if worker.pid == frozen)
    await until(lambda: re.search("lost its lease.*did not renew it.*frozen", log.read_text()), "its word on why")
    assert await attempt.record() == before
    assert (before.usage.tokens, fleet.count("owner 1 wrote")) == (100, 0)
    assert len((await fleet.inspector.page(name="double")).records) == 2


async def test_code_that_blocks_the_loop_keeps_its_lease_but_not_past_its_timeout(fleet):
    module = fleet.load("faults", cancel_grace_seconds=0.2)
    await fleet.worker()
    session = module.app.session("s")
    neighbour = await session.delegate(module.held, "neighbour")
    await fleet.until_marked("neighbour")

    hung = await session.delegate(module.blocking_the_loop, timeout=4)

    assert (await failure(hung)).failure_category == "timeout"
    assert fleet.count("blocking") == 1
    await sweeps(fleet, 2)
    fleet.open_gate("blocking")
    fleet.open_gate("neighbour")
    assert await neighbour.result(PATIENCE) == 1


async def test_a_worker_whose_loop_stalls_exits_and_says_why(fleet):
    module = fleet.load("faults", stall_seconds=1)
    worker = await fleet.worker()

    await module.app.session("s").delegate(module.blocking_the_loop)

    assert await fleet.until_exited(worker) == 70
    assert "stall_seconds" in worker.log.read_text()


async def test_a_lost_continuation_resumes_the_same_turn(fleet):
    module = fleet.load("faults")
    await asyncio.gather(fleet.worker(), fleet.worker())
    session = module.app.session("s", profile="auto")
    attempt = await session.delegate(module.double, 1)

    os.kill(await fleet.until_marked("continuation"), signal.SIGKILL)
    await fleet.until_marked("continuation", 2)
    fleet.open_gate("continuation")

    record = await until_record(attempt, delivery_status="delivered")
    assert await session.transcript() == [[attempt.id]]
    assert (fleet.count(f"turn {record.continuation_run_id}"), fleet.count("reply")) == (2, 1)
