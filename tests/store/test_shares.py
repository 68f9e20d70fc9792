"""How the store shares a backlog out, and wakes a slot that stands by, with no broker."""

import asyncio

import pytest

from depute.records.fleet import WorkerInfo
from depute.records.names import new_id
from depute.tasks.client.bodies import BODIES
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.worker import Worker
from tests.support.engine import LEASE, subscribed
from tests.support.waiting import PATIENCE, until


async def beat(engine, process, slots, busy=0, definition=None):
    """Returns how many attempts the worker is told to start."""
    definition = definition or engine.job
    route = unwrap(definition).route
    about = {"node": process, "hostname": "host", "pid": 1, "pool": "asyncio", "queues": ["depute"], "routes": [route]}
    reply = await engine.store.heartbeat(
        process=process,
        info=WorkerInfo(host_instance_id=process, slots=slots, busy=busy, **about).model_dump_json(),
        queues={"depute": {route: definition.name}},
        profiles=[],
        has_room=busy < slots,
        unfed={},
    )
    return reply["ready"].get("depute", 0)


@pytest.fixture
def told(engine):
    """Gives what the store has told each process since it was last called."""
    with engine.client.pubsub() as pubsub:
        pubsub.psubscribe(f"{engine.prefix}signals:*")
        pubsub.get_message(timeout=PATIENCE)

        def read():
            pubsub.ping()
            messages = iter(lambda: pubsub.get_message(timeout=PATIENCE), None)
            heard = {}
            while (message := next(messages))["type"] != "pong":
                if message["data"]:
                    heard[message["channel"].rpartition("signals:")[2]] = message["data"]
            return heard

        yield read


async def test_a_heartbeat_shares_a_backlog_evenly_among_the_workers_that_can_take_it(engine, told):
    other = engine.declare("other")
    for worker in ("small", 1000, 990), ("large", 1000), ("full", 8, 8), ("stranger", 1000, 0, other):
        assert await beat(engine, *worker) == 0
    await engine.session.delegate_many(engine.job, range(200))

    assert await beat(engine, "dealer", 1000) == 95
    assert told() == {"small": "share\00010 depute", "large": "share\00095 depute"}


@pytest.mark.parametrize(("connected", "share"), [(["dealer", "live"], 150), ([], 100)], ids=["one", "uncounted"])
async def test_a_worker_that_has_died_is_dealt_no_share_unless_subscribers_cannot_be_counted(engine, connected, share):
    """A cluster counts none of them once the namespace has moved to another node, though they all still hear."""
    with engine.client.pubsub() as pubsub:
        for process in connected:
            pubsub.subscribe(f"{engine.prefix}signals:{process}")
            pubsub.get_message(timeout=PATIENCE)
        for process in "dead", "live":
            await beat(engine, process, 1000)
        await engine.session.delegate_many(engine.job, range(300))

        assert await beat(engine, "dealer", 1000) == share


async def test_a_backlog_that_nobody_took_in_two_beats_goes_to_whoever_beats(engine, told):
    await engine.session.delegate_many(engine.job, range(200))
    engine.advance(2 * LEASE + 1)
    await beat(engine, "frozen", 1000)

    assert await beat(engine, "live", 1000) == 200


async def test_work_that_a_limit_holds_back_is_not_shared_out(engine, told):
    await engine.publish(engine.job, concurrency=6)
    await beat(engine, "other", 1000)
    await engine.session.delegate_many(engine.job, range(200))

    assert await beat(engine, "dealer", 1000) == 3


@pytest.mark.parametrize(
    ("count", "expected"), [(5, {}), (41, {"one": "share\00020 depute", "two": "share\00020 depute"})]
)
async def test_the_first_wakeup_of_a_large_backlog_shares_it_out(engine, told, count, expected):
    for process in "one", "two":
        await beat(engine, process, 1000)
    await engine.session.delegate_many(engine.job, range(count))

    routes = engine.runtime.routes["depute"]
    await engine.store.dequeue(queue="depute", routes=routes, process="one", tokens=[new_id("own")], spread=True)

    assert told() == expected


@pytest.fixture
async def standing(engine, monkeypatch):
    """A worker whose one Celery task has run an attempt and stands by, and the wake-ups that the broker gets."""
    monkeypatch.setattr("depute.tasks.engine.worker._CHAIN_SECONDS", PATIENCE)
    worker, wakeups = Worker(engine.runtime, 10, asyncio.get_running_loop(), BODIES), []
    await worker.start()
    await subscribed(engine)
    first = await engine.session.delegate(engine.job, 0)
    task = asyncio.create_task(worker.serve("depute", woken=True))
    await first.result(PATIENCE)
    await until_standing_by(engine)
    engine.store.on_wakeups = wakeups.append
    yield worker, wakeups
    task.cancel()
    await worker.stop(0)


async def until_standing_by(engine):
    await until(lambda: engine.client.exists(f"{engine.prefix}listeners:work:depute"), "a slot that stands by")


async def test_a_slot_that_stands_by_gets_the_next_attempts_without_the_broker(engine, standing):
    for number in range(3):
        assert await (await engine.session.delegate(engine.job, number)).result(PATIENCE) == number
        await until_standing_by(engine)

    assert standing[1] == []


async def test_a_slot_that_can_no_longer_take_its_wakeup_passes_it_to_the_broker(engine, standing):
    worker, wakeups = standing
    worker.is_draining = True

    attempt = await engine.session.delegate(engine.job, 1)

    await until(lambda: wakeups, "the wake-up")
    assert (await attempt.record()).execution_status == "accepted"


async def test_the_broker_gets_the_wakeup_of_a_slot_whose_process_has_died(engine):
    routes, wakeups = engine.runtime.routes["depute"], []
    await engine.store.dequeue(queue="depute", routes=routes, process="dead", tokens=["own"], stands_by=True)
    engine.store.on_wakeups = wakeups.append

    await engine.session.delegate(engine.job)

    assert wakeups == [{"depute": 1}]
