"""Workers that are told to stop. Leases are long here, so only a hand-over can free an attempt."""

import os
import signal
from functools import partial

import pytest

from tests.support.waiting import PATIENCE, until, until_record
from tests.workers.watching import POOLS, events, failure, heavy, results


def load(fleet, grace):
    return fleet.load("faults", lease_seconds=600, sweep_seconds=0.1, shutdown_grace_seconds=grace)


async def until_draining(fleet):
    async def is_draining():
        return all(worker.draining for worker in (await fleet.inspector.fleet()).workers)

    await until(is_draining, "the drain")


@pytest.mark.parametrize(
    ("pool", "kill"),
    [("asyncio", os.kill), heavy("threads", os.kill), heavy("prefork", os.kill), ("prefork", os.killpg)],
)
async def test_sigterm_lets_running_work_finish_unloads_waiting_work_and_takes_no_more(fleet, pool, kill):
    module = load(fleet, grace=600)
    worker = await fleet.worker("-c", "1", pool=pool)
    session = module.app.session("s")
    waiting = await session.delegate(module.asking)
    await until_record(waiting, waiting_reason="question")
    running = await session.delegate(module.held, "running")
    await fleet.until_marked("running")
    queued = await session.delegate(module.double, 1)

    kill(worker.pid, signal.SIGTERM)
    await until_record(waiting, owner_lease=None, waiting_reason="question")
    await until_draining(fleet)
    fleet.open_gate("running")

    assert await fleet.until_exited(worker) == 0
    assert await running.result(0) == 1
    assert (await queued.record()).execution_status == "accepted"
    assert (await fleet.inspector.fleet()).workers == []
    # Celery itself reports the task of a child that got the signal as lost.
    assert kill is os.killpg or "Traceback" not in worker.log.read_text()


@pytest.mark.parametrize("pool", POOLS)
async def test_after_the_grace_period_work_is_handed_over_even_if_it_ignores_its_cancel(fleet, pool):
    module = load(fleet, grace=0.2)
    worker = await fleet.worker("-c", "2", pool=pool)
    session = module.app.session("s")
    attempts = [await session.delegate(module.held, "held"), await session.delegate(module.stubborn)]
    await fleet.until_marked("held")
    await fleet.until_marked("stubborn")

    worker.terminate()

    assert await fleet.until_exited(worker) == 0
    assert [(await events(attempt))[-1] for attempt in attempts] == ["handed_over"] * 2


async def test_a_hand_over_costs_no_recovery_but_never_reruns_what_must_run_once(fleet):
    module = load(fleet, grace=0)
    session = module.app.session("s")
    attempt = await session.delegate(module.held_twice, "twice")
    once = await session.delegate(module.held_once, "once")

    for generation in (1, 2):
        worker = await fleet.worker()
        await fleet.until_marked("twice", generation)
        await fleet.until_marked("once")
        worker.terminate()
        await until_record(attempt, owner_lease=None)
    fleet.open_gate("twice")
    await fleet.worker()

    assert await attempt.result(PATIENCE) == 3
    assert (await failure(once)).failure_category == "host_process_lost"
    assert fleet.count("once") == 1


@pytest.mark.parametrize("pool", ["asyncio", "prefork", heavy("threads")])
async def test_a_cold_shutdown_hands_work_over_at_once(fleet, pool):
    module = load(fleet, grace=600)
    worker = await fleet.worker("-c", "2", pool=pool)
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")

    worker.send_signal(signal.SIGQUIT)

    await fleet.until_exited(worker)
    assert (await events(attempt))[-1] == "handed_over"


@pytest.mark.heavy
@pytest.mark.parametrize("pool", POOLS)
async def test_a_second_ctrl_c_ends_the_grace_period(fleet, pool):
    module = load(fleet, grace=600)
    worker = await fleet.worker("-c", "1", pool=pool)
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")

    os.killpg(worker.pid, signal.SIGINT)
    await until_draining(fleet)
    os.killpg(worker.pid, signal.SIGINT)

    await fleet.until_exited(worker)
    assert (await events(attempt))[-1] == "handed_over"


@pytest.mark.heavy
async def test_a_cold_shutdown_reaches_a_child_whose_signal_handler_is_cut_short(fleet):
    module = load(fleet, grace=600)
    worker = await fleet.worker("-c", "1", "--include", "tests.apps.deaf_at_first", pool="prefork")
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")

    worker.send_signal(signal.SIGQUIT)

    await fleet.until_exited(worker)
    assert (await events(attempt))[-1] == "handed_over"


@pytest.mark.heavy
async def test_a_ctrl_c_that_breaks_off_celerys_soft_shutdown_still_ends_the_grace_period(fleet):
    module = load(fleet, grace=600)
    worker = await fleet.worker("-c", "1", "--include", "tests.apps.soft_shutdown", pool="threads")
    attempt = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")

    worker.send_signal(signal.SIGQUIT)
    await until(lambda: "Initiating Soft Shutdown" in worker.log.read_text(), "the soft shutdown")
    await until_draining(fleet)
    worker.send_signal(signal.SIGINT)

    await fleet.until_exited(worker)
    assert (await events(attempt))[-1] == "handed_over"


@pytest.mark.heavy
async def test_a_blocked_loop_does_not_hold_up_a_shutdown(fleet):
    module = fleet.load("faults", lease_seconds=1, shutdown_grace_seconds=0.2)
    worker = await fleet.worker()
    await module.app.session("s").delegate(module.blocking_the_loop)
    await fleet.until_marked("blocking")

    worker.terminate()

    assert await fleet.until_exited(worker) == 70


@pytest.mark.heavy
async def test_a_waiting_attempt_outlives_a_recycled_child_and_is_not_replayed_until_its_wait_ends(fleet):
    module = load(fleet, grace=600)
    await fleet.worker("-c", "1", "--max-tasks-per-child", "1", pool="prefork")
    session = module.app.session("s")

    attempt = await session.delegate(module.asking)
    await until_record(attempt, generation=1, owner_lease=None, waiting_reason="question")
    assert await (await session.delegate(module.double, 1)).result(PATIENCE) == 2
    await session.answer((await session.questions())[0].id, 7)

    assert await attempt.result(PATIENCE) == 7
    assert fleet.count("asking") == 2


@pytest.mark.heavy
async def test_a_worker_stopped_amid_dequeues_leaves_no_attempt_under_its_lease(fleet):
    module = load(fleet, grace=0)
    attempts = await module.app.session("s").delegate_many(module.held, ["held"] * 1000)
    worker = fleet.spawn("-m", "depute", "-A", fleet.target, "worker")
    await fleet.until_marked("held")

    worker.terminate()
    assert await fleet.until_exited(worker) == 0
    fleet.open_gate("held")
    await fleet.worker()

    assert set(await results(attempts)) <= {1, 2}


@pytest.mark.heavy
async def test_a_drain_releases_thousands_of_sleeping_attempts(fleet):
    module = load(fleet, grace=25)
    await module.app.session("s").delegate_many(module.sleeping, [None] * 3000)
    worker = await fleet.worker()

    async def has_leases(count):
        return (await fleet.inspector.load()).leases >= count

    for thousands in range(1, 4):
        await until(partial(has_leases, 1000 * thousands), "the sleepers")

    worker.terminate()

    assert await fleet.until_exited(worker) == 0
    assert not await has_leases(1)
