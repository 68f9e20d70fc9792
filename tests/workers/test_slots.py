"""How much a worker takes on, and what one attempt can do to it."""

import asyncio

import pytest

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.heartbeat import Heartbeat, Load
from depute.tasks.engine.registration import Registration
from tests.support.waiting import PATIENCE, until, until_record
from tests.workers.watching import POOLS, failure, heavy, results


@pytest.mark.parametrize(("pool", "slots"), [("asyncio", 200), ("threads", 20), heavy("prefork", 4)])
async def test_a_backlog_fills_every_slot_and_no_more(fleet, pool, slots):
    module = fleet.load("faults", lease_seconds=600, sweep_seconds=600)
    await fleet.worker("-c", slots, pool=pool)
    session = module.app.session("s")

    attempts = await session.delegate_many(module.held, ["held"] * (slots + 30))
    await fleet.until_marked("held", slots)
    await asyncio.sleep(0.3)

    assert fleet.count("held") == slots
    fleet.open_gate("held")
    assert await results(attempts) == [1] * len(attempts)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("count", [600, heavy(20_000)])
async def test_a_long_backlog_keeps_few_wakeups_in_the_broker(fleet, redis, count):
    module = fleet.load("faults", lease_seconds=30, sweep_seconds=0.25)
    await fleet.worker("-c", "4")
    attempts = await module.app.session("s").delegate_many(module.brief, [0.005] * count)

    deepest = 0
    while not (await attempts[-1].record()).is_terminal:
        deepest = max(deepest, redis.client.llen("depute"))
        await asyncio.sleep(0.02)

    assert 0 < deepest <= 24
    assert max(await results(attempts)) == 4


async def test_a_heartbeat_replaces_wakeups_only_after_a_whole_beat_with_room_in_which_none_came(fleet):
    module = fleet.load("faults", lease_seconds=600, sweep_seconds=600)
    await module.app.session("s").delegate(module.double, 1)
    await module.app.session("s").delegate(module.held_aside, "aside")
    load, woken = Load(["depute", "aside"], slots=1, busy=0, is_draining=False), []
    runtime = unwrap(module.app)
    heartbeat = Heartbeat(
        runtime, Registration(runtime), "node", "asyncio", lambda: load, lambda queue, _: woken.append(queue)
    )

    async def beat(busy):
        nonlocal load
        load = load._replace(busy=busy)
        woken.clear()
        await heartbeat.beat()
        return sorted(woken)

    assert await beat(busy=1) == []
    assert await beat(busy=0) == []
    heartbeat.note_wakeup("depute")
    assert await beat(busy=0) == ["aside"]
    assert await beat(busy=0) == ["aside", "depute"]


@pytest.mark.parametrize("pool", POOLS)
async def test_a_parent_that_waits_frees_the_only_slot_and_system_exit_fails_one_attempt(fleet, pool):
    module = fleet.load("faults")
    await fleet.worker("-c", "1", pool=pool)
    session = module.app.session("s")
    neighbour = await session.delegate(module.asking)
    await until_record(neighbour, waiting_reason="question")

    for exiting in (module.exiting, module.exiting_in_a_thread, module.exiting_in_a_task):
        record = await failure(await session.delegate(exiting))
        assert (record.failure_category, record.result_ref.error) == ("execution_error", "SystemExit: 3")
    assert await (await session.delegate(module.total, 20)).result(PATIENCE) == 380
    await session.answer((await session.questions())[0].id, 7)

    assert await neighbour.result(PATIENCE) == 7
    assert fleet.count("asking") == 1


async def test_a_result_of_20_mb_arrives_whole_and_one_of_40_fails_once(fleet):
    module = fleet.load("faults", lease_seconds=30)
    await fleet.worker()

    large, too_large = await module.app.session("s").delegate_many(module.text, [20_000_000, 40_000_000])

    is_whole = await large.result(PATIENCE) == "0123456789" * 2_000_000
    assert is_whole
    record = await failure(too_large)
    assert record.failure_category == "artifact_quota"
    assert "max_artifact_bytes" in record.result_ref.error
    assert fleet.count("text 40000000") == 1


@pytest.fixture
async def model_server():
    """Answers /ok over connections that it keeps open, and nothing else ever."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        while line := await reader.readline():
            if line.startswith(b"GET /ok"):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", connections
    server.close()
    for writer in connections:
        writer.close()


async def test_one_async_http_client_serves_every_attempt_of_a_prefork_child(fleet, model_server):
    url, connections = model_server
    module = fleet.load("http_calls", lease_seconds=30)
    await fleet.worker("-c", "1", pool="prefork")
    session = module.app.session("s")

    replies = [await (await session.delegate(module.fetch, f"{url}/ok")).result(PATIENCE) for _ in range(50)]

    assert replies == [("ok", replies[0][1])] * 50
    assert len(connections) < 10


async def test_a_step_times_out_on_a_silent_server_though_its_lease_is_healthy(fleet, model_server):
    url, connections = model_server
    module = fleet.load("http_calls")
    await fleet.worker()
    session = module.app.session("s")

    attempts = [await session.delegate(one, f"{url}/silent") for one in (module.impatient, module.impatient_blocking)]
    await until(lambda: len(connections) == 2, "both requests")

    for attempt in attempts:
        record = await failure(attempt)
        assert "no result within 2.5 s" in record.result_ref.error
        assert record.generation == 1
