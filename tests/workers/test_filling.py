"""How workers start on a backlog without a wake-up for each attempt."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.servers import RedisServer
from tests.support.waiting import until
from tests.workers.watching import heavy, results


@pytest.mark.parametrize("pool", ["asyncio", heavy("threads")])
async def test_workers_that_have_lost_their_broker_start_a_whole_backlog_between_them(fleet, pool):
    with ExitStack() as stack:
        stack.callback((broker := RedisServer().start()).close)
        module = fleet.load("faults", broker_url=broker.url.replace("unix://", "redis+socket://"), lease_seconds=30)
        workers = await asyncio.gather(*[fleet.worker("-c", 60, pool=pool) for _ in range(2)])
        broker.kill()

        attempts = await module.app.session("s").delegate_many(module.held, ["held"] * 125)
        await fleet.until_marked("held", 120)

        assert Counter(pid for _, pid in fleet.marks()) == {worker.pid: 60 for worker in workers}
        fleet.open_gate("held")
        assert await results(attempts) == [1] * 125


@pytest.mark.heavy
async def test_one_heartbeat_fills_all_the_children_of_a_prefork_pool(fleet, redis):
    module = fleet.load("faults", lease_seconds=600, sweep_seconds=600)
    await module.app.session("s").delegate_many(module.held, ["held"] * 6)
    await until(lambda: redis.client.delete("depute"), "the wake-up")
    redis.client.hset("depute:{default}:rung", "depute", 100)  # so that no dequeue sends another

    await fleet.worker("-c", 4, pool="prefork")

    await fleet.until_marked("held", 4)
