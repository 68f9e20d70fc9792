"""Real workers that start when Redis, which is their broker too, is already full."""

import asyncio

import pytest

from depute import StoreUnavailable
from tests.support.following import take, texts
from tests.support.waiting import PATIENCE, until, until_record


def fill(redis):
    redis.client.config_set("maxmemory", 1)


def make_room(redis):
    redis.client.config_set("maxmemory", 0)


@pytest.mark.parametrize(("pool", "namespace"), [("asyncio", "default"), ("threads", "shop"), ("prefork", "default")])
async def test_a_new_worker_finishes_accepted_work_of_every_kind(fleet, redis, pool, namespace):
    module = fleet.load("full", namespace=namespace, lease_seconds=10)
    session, sleeper = module.app.session("s"), module.app.session("sleeper", profile="woken")
    many = await session.delegate_many(module.echo, range(40))
    chatty, printer = await session.delegate(module.chatty), await session.delegate(module.printer, "hi")
    run = await session.start(module.plain)
    late = await sleeper.delegate(module.echo, 1, delay=0.5)
    fill(redis)

    fleet.beat()
    worker = await fleet.worker("-c", "2", "-E", pool=pool)

    assert [await attempt.result(PATIENCE) for attempt in many] == list(range(40))
    assert (await chatty.result(PATIENCE), (await run.result(PATIENCE)).log) == ("printed", ["a", "b"])
    assert await printer.result(PATIENCE) == "hi"
    await until_record(late, delivery_status="delivered")
    assert await sleeper.transcript() == [{"role": "assistant", "content": "seen"}]

    async def has_beat():
        return (await fleet.inspector.fleet()).beat_at

    await until(has_beat, "beat's tick")
    worker.terminate()
    assert await fleet.until_exited(worker) == 0
    assert [process.args for process in fleet.processes if "memory" in process.log.read_text().lower()] == []


async def test_a_stock_worker_with_gossip_mingle_and_acks_in_redis_starts_too(fleet, redis):
    module = fleet.load("guest")
    attempt = await module.app.session("s").delegate(module.long, 0)
    module.tick.delay()
    fleet.open_gate("step")
    fill(redis)

    worker = fleet.spawn("-m", "celery", "-A", "tests.apps.guest:celery", "worker", "--pool", "threads")

    assert await attempt.result(PATIENCE) == 1
    await fleet.until_marked("tick")
    make_room(redis)

    await until(lambda: asyncio.to_thread(module.celery.control.ping, timeout=0.5, limit=1), "remote control")
    assert "memory" not in worker.log.read_text().lower()


@pytest.mark.parametrize("namespace", ["default", "shop"])
async def test_wakeups_still_reach_the_broker(fleet, redis, namespace):
    module = fleet.load("full", namespace=namespace, lease_seconds=600, sweep_seconds=600)
    attempts = await module.app.session("s").delegate_many(module.held, [f"held {n}" for n in range(30)])
    fill(redis)

    await fleet.worker()

    for number in range(len(attempts)):  # all at once, though only one heartbeat has been
        await fleet.until_marked(f"held {number}")


@pytest.mark.parametrize("unload_seconds", [300, 0.02])
async def test_parents_wait_for_room_without_a_slot_or_a_limit_and_go_on_by_themselves(fleet, redis, unload_seconds):
    module = fleet.load("full", unload_seconds=unload_seconds)
    session = module.app.session("s")
    parents = await session.delegate_many(module.parent, [1, 2])
    run = await session.start(module.nested)
    behind = await session.delegate(module.echo, "behind")
    fill(redis)
    await fleet.worker("-c", "1")

    assert await behind.result(PATIENCE) == "behind"
    for attempt in parents:
        await until_record(attempt, execution_status="waiting", waiting_reason="store_full", waiting_detail=None)
        if unload_seconds < 1:
            await until_record(attempt, waiting_reason="store_full", owner_lease=None)

    async def node_waits():
        return (await fleet.inspector.page(name="nested")).records[0].waiting_reason == "store_full"

    await until(node_waits, "the workflow's wait")
    make_room(redis)

    assert [await attempt.result(PATIENCE) for attempt in parents] == [1, 2]
    assert (await run.result(PATIENCE)).log == ["a", "b"]
    assert [text for text, _ in fleet.marks()][:2] == ["starter", "started"]  # a node is not run again for this wait
    assert redis.client.keys("*sleepers*") == []


async def test_a_turn_opens_only_to_deliver_and_cannot_delegate(fleet, redis):
    module = fleet.load("full")
    session = module.app.session("s")
    attempt = await session.delegate(module.echo, 1)
    fill(redis)
    await fleet.worker()
    await until_record(attempt, execution_status="completed")

    async with session.turn() as turn:
        with pytest.raises(StoreUnavailable, match="depute purge"):
            await turn.delegate(module.echo, 2)
        await turn.append("read")

    assert ((await attempt.record()).delivery_status, await session.transcript()) == ("delivered", ["read"])
    for other in (session, module.app.session("new")):
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            async with other.turn():
                pass


async def test_a_turn_still_logs_and_streams(fleet, redis):
    app = fleet.load("full").app
    await fleet.worker()

    async with app.session("s").turn() as turn:
        fill(redis)
        await turn.log("Hello")

    assert texts(await take(app.session("s").events(text=True))) == ["Hello"]
    assert [page.text async for page in app.attempt(turn.attempt_id).output()] == ["Hello"]


async def test_an_outside_terminal_may_finish_but_none_may_begin(fleet, redis):
    executions = fleet.load("full").app.session("s").executions
    await executions.record("old", execution_token="t", fragment="a")
    fill(redis)

    record = await executions.record("old", execution_token="t", fragment="b", process_status="exited", exit_code=0)

    assert (record.retained_bytes, record.exit_code) == (2, 0)
    with pytest.raises(StoreUnavailable, match="maxmemory"):
        await executions.record("new", execution_token="t")
