"""Schedules on real workers and beats, which are killed."""

import asyncio
import random
import signal
from datetime import timedelta
from itertools import count

import pytest

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.schedules.directing import Schedules
from tests.support.waiting import until
from tests.tasks.schedules.conftest import nominal

CRASHES = [f"{when} {script}" for script in ("fire_schedule", "read_catalogue") for when in ("before", "after")]


async def records(app, **filters):
    return [record async for record in app.attempts(name="check", **filters)][::-1]


@pytest.mark.heavy
@pytest.mark.timeout(300)
async def test_two_beats_that_are_killed_at_random_start_each_tick_once(fleet):
    module = fleet.load("schedules", lease_seconds=10, sweep_seconds=0.1)
    app, session = module.app, module.app.session("s")
    unwrap(app).store.on_alarm = lambda seconds: None
    await fleet.worker()
    made = await session.schedule("often", module.check, every=module.EVERY, overlap="allow")
    print("seed", seed := random.randrange(2**32))
    chance, deaths, points = random.Random(seed), [], iter(CRASHES * 100)
    is_over = asyncio.Event()

    async def keep_killing():
        """Every second beat kills itself in the midst of a tick, if it gets to fire one."""
        for life in count(chance.randrange(2)):
            point = next(points) if life % 2 else ""
            beat = fleet.spawn("-m", "depute", "-A", fleet.target, "beat", CRASH_AT=point)
            await until(lambda beat=beat: beat.log.read_text(), "beat's start")
            for _ in range(chance.randrange(40, 80) if point else chance.randrange(1, 40)):
                await asyncio.sleep(0.1 if beat.poll() is None and not is_over.is_set() else 0)
            deaths.append("at random" if beat.poll() is None else point)
            beat.kill()
            assert await fleet.until_exited(beat) == -signal.SIGKILL
            if is_over.is_set():
                return

    killers = asyncio.gather(keep_killing(), keep_killing())
    while not killers.done() and (len(fleet.marks()) < 20 or not {"at random", *CRASHES} <= set(deaths)):
        await asyncio.sleep(0.1)
    is_over.set()
    await killers
    last = await Schedules(unwrap(app), "s").set_paused("often", True)
    started = await records(app)

    async def all_have_woken_it():
        return len(await session.transcript()) >= len(started)

    await until(all_have_woken_it)
    print(len(started), "ticks; deaths:", deaths)
    expected = [made.next_at + timedelta(seconds=module.EVERY * tick) for tick in range(len(started))]
    assert ([nominal(record) for record in started], last.misses) == (expected, [])
    assert sorted(text for text, _ in fleet.marks()) == sorted(f"tick {at.isoformat()}" for at in expected)
    assert sorted(await session.transcript()) == sorted(record.attempt_id for record in started)


@pytest.mark.heavy
async def test_the_attempt_of_a_tick_outlives_its_worker_and_a_deploy_ends_a_declared_schedule(fleet):
    module = fleet.load("schedules")
    app, session = module.app, module.app.session("s")
    old = await fleet.worker(DECLARES="1")
    await session.schedule("own", "check", every=module.EVERY, metadata={"held": True})
    await fleet.until_marked("held")
    await until(lambda: records(app, session="schedule:declared"), "a declared tick")

    old.kill()
    await fleet.worker()
    await fleet.until_marked("held", 2)
    (survivor,) = await records(app, session="s")
    await fleet.worker(VERSION="2")

    async def has_stopped():
        return (await Schedules(unwrap(app), "schedule:declared").all())[0].state == "undeclared"

    await until(has_stopped)
    declared = len(await records(app, session="schedule:declared"))
    fleet.open_gate("held")

    async def has_ticked_twice_more():
        return len(await session.transcript()) >= 3

    await until(has_ticked_twice_more)
    own = await records(app, session="s")
    assert [(one.attempt_id == survivor.attempt_id, one.version) for one in own[:2]] == [(True, "1"), (False, "2")]
    assert len(await records(app, session="schedule:declared")) == declared
