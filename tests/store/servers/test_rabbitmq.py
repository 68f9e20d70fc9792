"""RabbitMQ as the broker. The tests share one node, which is slow to start."""

import asyncio
import signal

import pytest

from tests.store.servers.checks import UNAIDED, assert_no_password_was_logged, findings, run, run_plain_task
from tests.store.servers.nodes import SECRET
from tests.store.servers.rabbit import Rabbit
from tests.support.waiting import PATIENCE, until
from tests.workers.watching import results

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(500)]
POOLS = ["asyncio", "threads", "prefork"]


@pytest.fixture(scope="module")
def node():
    node = Rabbit()
    try:
        asyncio.run(node.start())
        yield node
    finally:
        node.close()


@pytest.fixture
def rabbit(node):
    node.purge()
    return node


def wakeups_on_their_way(fleet):
    return int(fleet.redis.client.hget("depute:{default}:rung", "depute"))


@pytest.mark.parametrize("pool", POOLS)
async def test_a_full_worker_takes_no_more_and_leaves_the_wakeups_to_one_with_room(fleet, rabbit, pool):
    module = fleet.load("servers", broker_url=rabbit.url, **UNAIDED)
    full = await fleet.worker("-c", "3", pool=pool)
    session = module.app.session("s")
    attempts = await session.delegate_many(module.held, ["first"] * 3 + ["second"] * 4)
    await fleet.until_marked("first", 3)

    await until(lambda: rabbit.queue() == (wakeups_on_their_way(fleet), 0), "every wake-up being in the broker")
    assert fleet.count("second") == 0
    spare = await fleet.worker("-c", "4")
    await fleet.until_marked("second", 4)

    assert {pid for text, pid in fleet.marks() if text == "second"} == {spare.pid}
    spare.send_signal(signal.SIGTERM)
    fleet.open_gate("second")
    await fleet.until_exited(spare)
    fleet.open_gate("first")
    assert await results(attempts) == [1] * 7
    parents = await session.delegate_many(module.total, [10] * 6)  # twice as many as there are slots
    assert await results(parents) == [90] * 6
    await run_plain_task(fleet, module)
    assert "only supported for Redis" not in full.log.read_text()
    full.send_signal(signal.SIGTERM)
    assert await fleet.until_exited(full) == 0


async def test_plain_tasks_share_the_slots_and_a_backlog_of_them_stays_in_the_broker(fleet, rabbit):
    module = fleet.load("servers", broker_url=rabbit.url, **UNAIDED)
    await fleet.worker("-c", "3")
    attempt = await module.app.session("s").delegate(module.held, "attempt")
    await fleet.until_marked("attempt")
    for _ in range(40):
        module.plain.delay("plain")

    await fleet.until_marked("plain", 2)
    await until(lambda: rabbit.queue()[1] == 0, "the worker's pause")
    await until(lambda: rabbit.queue()[0] >= 40 - 2 - 3, "the backlog")
    assert fleet.count("plain") == 2
    fleet.open_gate("plain")
    await fleet.until_marked("plain", 40)
    fleet.open_gate("attempt")

    assert await attempt.result(PATIENCE) == 1
    assert fleet.count("plain") == 40


async def test_doctor_names_a_wrong_password_without_showing_it(fleet, rabbit):
    assert (await findings(fleet.redis.url, broker_url=rabbit.url))["broker"].startswith("ok")
    wrong = rabbit.url.replace(SECRET, f"{SECRET}s")
    assert "ACCESS_REFUSED" in (await findings(fleet.redis.url, broker_url=wrong))["broker"]


async def test_every_pool_rides_out_a_crash_of_the_broker_whether_it_is_full_or_not(fleet, rabbit, caplog):
    module = fleet.load("servers", broker_url=rabbit.url, lease_seconds=20)
    workers = await asyncio.gather(*(fleet.worker("-c", "1", pool=pool) for pool in POOLS))
    session = module.app.session("s")
    before = await session.delegate_many(module.held, ["ends meanwhile", "outlasts it"])
    await fleet.until_marked("ends meanwhile")
    await fleet.until_marked("outlasts it")

    rabbit.kill()
    during = await session.delegate(module.total, 5)
    fleet.open_gate("ends meanwhile")
    assert await before[0].result(PATIENCE) == 1
    await rabbit.start()

    assert await during.result(PATIENCE) == 20
    fleet.open_gate("outlasts it")
    assert await before[1].result(PATIENCE) == 1
    await until(lambda: rabbit.queue()[1] == len(POOLS), "every worker's return")
    for _ in POOLS:
        await asyncio.to_thread(module.plain.delay, "one each")
    await fleet.until_marked("one each", len(POOLS))
    assert len({pid for text, pid in fleet.marks() if text == "one each"}) == len(POOLS)
    fleet.open_gate("one each")
    assert await run(module, module.double, 2) == 4
    assert [worker.poll() for worker in workers] == [None] * len(POOLS)
    assert_no_password_was_logged(fleet, caplog)
