"""A store or a broker that goes away, fills up or forgets."""

import asyncio
import signal

import pytest

from depute import StoreUnavailable
from depute.tasks.core.unwrapping import unwrap
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE, until, until_record
from tests.workers.watching import POOLS, results


@pytest.mark.parametrize("pool", POOLS)
async def test_work_rides_out_a_restart_of_redis_that_lasts_two_leases(fleet, redis, pool):
    module = fleet.load("faults")
    worker = await fleet.worker("-c", "2", pool=pool)
    session = module.app.session("s")
    attempts = await session.delegate_many(module.stepping, ["during", "after"])
    await fleet.until_marked("during")
    await fleet.until_marked("after")

    redis.kill()
    fleet.open_gate("during")
    await asyncio.sleep(2 * unwrap(module.app).settings.lease_seconds)
    redis.start()
    assert await attempts[0].result(PATIENCE) == 1
    assert await (await session.delegate(module.double, 2)).result(PATIENCE) == 4
    fleet.open_gate("after")

    assert await attempts[1].result(PATIENCE) == 1
    assert len({text for text, _ in fleet.marks()}) == len(fleet.marks()) == 6
    assert worker.poll() is None


async def test_the_wait_tool_shows_what_it_took_just_before_an_outage(fleet, redis, monkeypatch):
    module = fleet.load("faults")
    await fleet.worker("-c", "1")
    session, store = module.app.session("s"), unwrap(module.app).store
    attempt, read_owed = await session.delegate(module.double, 21), store.read_owed

    async def kill_once_consumed(**args):
        if (await attempt.record()).delivery_status == "delivered":
            redis.kill()
        return await read_owed(**args)

    monkeypatch.setattr(store, "read_owed", kill_once_consumed)
    reply = await session.tools().call("wait_subagent", {}, "call")

    assert (reply.is_error, reply.attempt_ids) == (False, [attempt.id])
    with pytest.raises(StoreUnavailable):
        await attempt.record()


async def test_a_wait_that_is_cancelled_in_an_outage_gives_its_results_back_once_redis_returns(
    fleet, redis, monkeypatch
):
    module = fleet.load("faults")
    await fleet.worker("-c", "1")
    session, store = module.app.session("s"), unwrap(module.app).store
    attempt, collect, release, refusals = await session.delegate(module.double, 21), store.collect, store.release, []

    async def kill_once_consumed(**args):
        found = await collect(**args)
        if (await attempt.record()).delivery_status == "delivered":
            redis.kill()
            waiter.cancel()
            await asyncio.sleep(0)
        return found

    async def note_refusals(*fence, **args):
        try:
            await release(*fence, **args)
        except StoreUnavailable as error:
            refusals.append(error)
            raise

    with monkeypatch.context() as patch:
        patch.setattr(store, "collect", kill_once_consumed)
        patch.setattr(store, "release", note_refusals)
        waiter = asyncio.create_task(session.wait())
        await until(lambda: refusals, "a release that fails")
    redis.start()

    await until_record(attempt, delivery_status="undelivered")
    assert waiter.cancelled()
    assert [result.output for result in await session.wait()] == [42]


async def test_a_full_redis_refuses_new_work_clearly_and_running_work_still_commits(fleet, redis):
    module = fleet.load("faults")
    await fleet.worker("-c", "1")
    session = module.app.session("s")
    running = await session.delegate(module.stepping, "running")
    await fleet.until_marked("running")
    queued = await session.delegate(module.double, 1)
    redis.client.config_set("maxmemory", 1)

    with pytest.raises(StoreUnavailable, match=r"maxmemory.*nothing was written"):
        await module.app.session("refused").delegate(module.double, 2)
    fleet.open_gate("running")

    assert await results([running, queued]) == [1, 2]
    assert len((await fleet.inspector.page()).records) == 2


async def test_work_whose_wakeups_were_purged_from_the_broker_still_runs(fleet, redis):
    module = fleet.load("faults")
    attempts = [await module.app.session("s").delegate(module.double, number) for number in range(30)]
    await until(lambda: redis.client.llen("depute") == 8, "the wake-ups")
    redis.client.delete("depute")

    await fleet.worker()

    assert await results(attempts) == list(range(0, 60, 2))


async def test_work_is_accepted_while_the_broker_is_down_and_runs_when_it_is_back(fleet, caplog):
    broker = RedisServer()
    module = fleet.load("faults", broker_url=broker.url.replace("unix://", "redis+socket://"))

    attempt = await module.app.session("s").delegate(module.double, 4)
    await until(lambda: "the broker takes no wake-ups" in caplog.text, "the warning")
    broker.start()
    try:
        await fleet.worker()
        assert await attempt.result(PATIENCE) == 8
    finally:
        broker.close()


async def test_a_worker_goes_on_after_redis_forgets_its_scripts_and_then_its_data(fleet, redis):
    module = fleet.load("faults")
    await fleet.worker()
    session = module.app.session("s")
    attempt = await session.delegate(module.stepping, "running")
    await fleet.until_marked("running")

    redis.client.script_flush()
    fleet.open_gate("running")
    assert await attempt.result(PATIENCE) == 1

    redis.client.flushall()
    await until(fleet.inspector.catalogue, "the catalogue's return")
    assert await (await session.delegate(module.double, 2)).result(PATIENCE) == 4


@pytest.mark.heavy
async def test_sigterm_stops_a_worker_while_redis_is_down(fleet, redis):
    module = fleet.load("faults", shutdown_grace_seconds=0.2)
    worker = await fleet.worker()
    await module.app.session("s").delegate_many(module.stepping, ["held", "writing"])
    await fleet.until_marked("writing")
    redis.kill()
    fleet.open_gate("writing")

    worker.send_signal(signal.SIGTERM)

    assert await fleet.until_exited(worker) == 0
