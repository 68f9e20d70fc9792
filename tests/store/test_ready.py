"""The order in which ready work is dequeued, and what finding it costs."""

import random

import pytest

from depute.records.names import new_id
from depute.tasks.core.unwrapping import unwrap


async def take(engine, definitions, count=1):
    routes = {unwrap(definition).route: definition.name for definition in definitions}
    tokens = [new_id("own") for _ in range(count)]
    taken = await engine.store.dequeue(queue="depute", routes=routes, process="worker", tokens=tokens)
    return [assignment["attempt_id"] for assignment in taken]


@pytest.mark.parametrize("seed", range(6))
async def test_the_order_holds_across_definitions_that_are_paused_or_that_a_worker_lacks(make_engine, seed):
    engine, rng = await make_engine(format=1), random.Random(seed)
    definitions = [engine.declare(f"job{number}") for number in range(4)]
    waiting, turns, paused = [], [], set()

    def expected(served):
        open_to = [one for one in waiting if one["definition"] in served and one["definition"] not in paused]
        best = min(open_to, key=lambda one: (-one["priority"], turns.index(one["session"])), default=None)
        if best:
            waiting.remove(best)
            turns.append(turns.pop(turns.index(best["session"])))
            return [best["attempt"].id]
        return []

    for step in range(300):
        if step == 40:
            engine.raise_format()
        definition, choice = rng.choice(definitions), rng.random()
        if choice < (0.55 if seed % 2 else 0.4):  # a backlog that grows, or one that is often nearly empty
            session, priority = rng.choice("abcd"), rng.choice([0, 0, 0, 1, -1])
            attempt = await engine.app.session(session).delegate(definition, priority=priority)
            waiting.append({"attempt": attempt, "definition": definition, "session": session, "priority": priority})
            turns += [session] * (session not in turns)
        elif choice < 0.62:
            paused ^= {definition}
            await engine.store.pause(name=definition.name, paused=definition in paused)
        elif choice < 0.68 and waiting:
            await waiting.pop(rng.randrange(len(waiting)))["attempt"].cancel()
        else:
            served, count = rng.sample(definitions, rng.randint(2, 4)), rng.randint(1, 3)
            assert await take(engine, served, count) == [one for _ in range(count) for one in expected(served)]

    for one in waiting:
        await one["attempt"].cancel()
    assert not [key for key in engine.lasting_keys() if key.startswith(("ready", "lane", "flow", "queued"))]


async def test_a_dequeue_runs_as_many_commands_with_many_definitions_as_with_one(make_engine):
    async def commands(count):
        engine = await make_engine()
        definitions = [engine.declare(f"job{number}") for number in range(count)]
        for definition in definitions:
            for session in "ab":
                await engine.app.session(session).delegate_many(definition, range(4))
        await take(engine, definitions)
        before = engine.client.info("stats")["total_commands_processed"]
        assert await take(engine, definitions)
        return engine.client.info("stats")["total_commands_processed"] - before

    assert await commands(100) == await commands(1)


async def test_a_lone_sessions_backlog_is_taken_in_order_past_those_that_are_cancelled(engine):
    attempts = await engine.session.delegate_many(engine.job, range(3))
    _, parent = await engine.start(priority=1)
    await parent.ctx.delegate_many(engine.job, range(2))
    attempts += await engine.session.delegate_many(engine.job, range(3))
    await engine.app.attempt(parent.attempt_id).cancel()  # which has yet to reach its children

    assert await take(engine, [engine.job], 5) == [attempt.id for attempt in attempts[:5]]
    assert await take(engine, [engine.job], 5) == [attempts[5].id]


async def test_work_in_the_shared_queue_that_nobody_serves_is_reported(engine):
    await engine.session.delegate(engine.job)

    assert (await engine.inspector.fleet()).unserved == [unwrap(engine.job).route]


async def test_a_place_that_a_format_1_client_has_emptied_is_dropped_on_sight(engine):
    await engine.session.delegate(engine.job)
    later = await engine.app.session("other").delegate(engine.job)
    engine.client.delete(f"{engine.prefix}flow:{unwrap(engine.job).route}/s1", f"{engine.prefix}session:s1")

    assert await take(engine, [engine.job], 2) == [later.id]
    assert not [key for key in engine.lasting_keys() if key.startswith("ready:")]


async def test_sessions_still_take_turns_when_a_format_1_client_has_left_one_in_both_places(engine):
    route, wakeups = unwrap(engine.job).route, []
    busy = await engine.session.delegate_many(engine.job, range(4))
    lone = await engine.app.session("other").delegate(engine.job)
    # As if that client had delegated the last of each session's attempts.
    turns = dict(engine.client.zrange(f"{engine.prefix}ready:depute", 0, -1, withscores=True))
    engine.client.zadd(f"{engine.prefix}lane:{route}", turns)
    engine.client.sadd(f"{engine.prefix}lanes", route)
    engine.client.zrem(f"{engine.prefix}ready:depute", "s2")
    engine.client.delete(f"{engine.prefix}ready:depute/s2")
    engine.store.on_wakeups = wakeups.append

    assert [await take(engine, [engine.job]) for _ in range(3)] == [[busy[0].id], [lone.id], [busy[1].id]]
    assert wakeups == []
