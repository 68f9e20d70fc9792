"""Sweeps go on when the store's clock is set back."""

from tests.support.engine import DAY, HOUR


async def test_a_beat_that_died_before_the_stores_clock_was_set_back_is_missed_and_stood_in_for(make_engine):
    engine = await make_engine(lease_seconds=600, sweep_seconds=60)
    store = engine.store

    async def must_sweep():
        return (await store.heartbeat(process="w", info=None, queues={}, profiles=[], has_room=False)).get("sweep")

    await store.sweep_leases(by_beat=True)
    assert not await must_sweep()
    store.clock_shift -= HOUR * 1000
    assert await must_sweep()
    fleet = await engine.inspector.fleet()
    assert not engine.inspector.is_recent(fleet.beat_at, fleet.now)


async def test_a_grace_period_does_not_last_for_as_long_as_the_clock_was_set_back(engine):
    store = engine.store
    for shift in (0, DAY, -DAY):  # an outage begins the grace period
        store.clock_shift += shift * 1000
        await store.sweep_leases(by_beat=True)
    attempt, _ = await engine.start()
    await engine.lapse()
    assert (await attempt.record()).execution_status != "running"
