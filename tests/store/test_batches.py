import asyncio

from depute import Conflict, LimitExceeded
from depute.records.names import new_id
from depute.tasks.core.unwrapping import unwrap
from tests.support.rig import rig

__all__ = ["rig"]


async def test_a_refused_call_changes_nothing_for_those_that_share_its_batch(rig):
    held = rig.held()
    session = await rig.start(max_open_attempts=20)
    await session.delegate(held, "first", key="taken")

    calls = [session.delegate(held, "other", key="taken" if number % 2 else None) for number in range(60)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)

    assert all(isinstance(outcome, Conflict) for outcome in outcomes[1::2])
    assert all(isinstance(outcome, LimitExceeded) for outcome in outcomes[38::2])
    assert [record.attempt_id for record in await rig.records()][1:] == [attempt.id for attempt in outcomes[:38:2]]


async def test_a_dequeue_of_many_among_many_route_queues_does_little_more_work_than_a_dequeue_of_one(make_engine):
    engine = await make_engine(format=1)  # which has no shared queue
    definitions = [engine.declare(f"job{number}") for number in range(40)]
    await asyncio.gather(*[engine.session.delegate_many(definition, [1, 2]) for definition in definitions])
    routes = {unwrap(definition).route: definition.name for definition in definitions}

    async def reads(size):
        before = engine.client.info("commandstats")["cmdstat_zrange"]["calls"]
        tokens = [new_id("own") for _ in range(size)]
        assert await engine.store.dequeue(queue="depute", routes=routes, process="worker", tokens=tokens)
        return engine.client.info("commandstats")["cmdstat_zrange"]["calls"] - before

    assert await reads(32) < 3 * await reads(1)


async def test_a_wait_for_very_many_holds_them_for_longer_than_a_lease(make_engine):
    engine = await make_engine(lease_seconds=0.3, sweep_seconds=0.1)
    attempts, holds, call = await engine.session.delegate_many(engine.job, range(400)), set(), engine.store.call

    def noted(name, arguments):
        holds.add(arguments.get("hold") or arguments.get("duration"))
        return call(name, arguments)

    engine.store.call = noted
    for some in attempts[:2], attempts:
        assert await engine.session.wait(some, timeout=0) == []

    assert holds - {None} == {300, 400}
