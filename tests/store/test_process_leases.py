"""The one lease of a worker's process, and the scripts that find it dead."""

import asyncio
from contextlib import ExitStack

import pytest

from depute.tasks.client.bodies import BODIES
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine import worker as slots
from tests.support.engine import GRACE, LEASE
from tests.support.waiting import PATIENCE, until


class Played:
    """A process whose subscription the test opens and closes."""

    def __init__(self, engine, name):
        self.engine, self.name, self.since = engine, name, None
        self._channel, self._pubsub = f"{engine.prefix}signals:{name}", engine.client.pubsub()

    async def subscribe(self):
        self._pubsub.subscribe(self._channel)
        await until(self._is_subscribed)
        self.since = None
        self.since = (await self.renew())["now"]

    async def cut(self):
        self.close()
        await until(lambda: not self._is_subscribed())

    def close(self):
        self._pubsub.reset()

    async def renew(self):
        return await self.engine.store.renew_process(process=self.name, takeover=True, since=self.since, late=300)

    def _is_subscribed(self):
        return self.engine.client.pubsub_numsub(self._channel)[0][1]


@pytest.fixture
async def pair(engine):
    """The first has an attempt. The second came after it."""
    with ExitStack() as stack:
        victim, witness = Played(engine, "victim"), Played(engine, "witness")
        stack.callback(victim.close), stack.callback(witness.close)
        await victim.subscribe()
        victim.attempt = await engine.session.delegate(engine.job)
        await engine.dequeue(process="victim")
        engine.advance(0.01)
        await witness.subscribe()
        yield victim, witness


async def status_after_a_sweep(engine, attempt):
    await engine.runtime.link.sweeper.leases()
    return (await attempt.record()).execution_status


async def start_many(engine, count, process):
    attempts = await engine.session.delegate_many(engine.job, range(count))
    return attempts, [await engine.dequeue(process=process) for _ in attempts]


async def test_one_renewal_keeps_all_of_a_process_s_attempts_and_no_other_s(engine):
    attempts, _ = await start_many(engine, 3, "alive")
    other, _ = await engine.start()
    await engine.store.sweep_leases()
    engine.advance(LEASE + 1)

    now = (await engine.store.renew_process(process="alive"))["now"]

    assert [await status_after_a_sweep(engine, one) for one in (*attempts, other)] == [*["running"] * 3, "waiting"]
    assert (await attempts[0].record()).owner_lease.lease_expires_at.timestamp() == pytest.approx(now / 1000 + LEASE)


async def test_a_process_is_reclaimed_in_bounded_shares_and_leaves_no_key(engine):
    await start_many(engine, 60, "dead")
    await engine.store.renew_process(process="dead")
    await engine.store.renew_process(process="idle")
    engine.advance(LEASE + 1)

    assert await engine.store.sweep_leases() is True
    assert (await engine.store.read_load())["leases"] == 10
    assert await engine.store.sweep_leases() is False
    names = ("owned:dead", "process-leases", "connected", "takeovers")
    assert engine.client.exists(*(engine.prefix + name for name in names)) == 0
    assert (await engine.store.renew_process(process="dead"))["is_new"]


async def test_a_process_that_is_late_is_missing_only_once_its_subscription_has_gone(engine, pair):
    victim, witness = pair
    engine.advance(60)
    assert (await witness.renew())["missing"] == {}

    await victim.cut()
    engine.advance(1)

    assert list((await witness.renew())["missing"]) == ["victim"]


@pytest.mark.parametrize("jump", [0.01, -60], ids=["restart", "failover to a clock that is behind"])
async def test_one_whose_own_subscription_broke_is_no_witness(engine, pair, jump):
    victim, witness = pair
    await victim.cut(), await witness.cut()
    engine.advance(1)
    assert "missing" not in await witness.renew()

    engine.advance(jump)
    await witness.subscribe()
    engine.advance(120)

    assert (await witness.renew())["missing"] == {}


@pytest.mark.parametrize("by_keeper", [False, True])
async def test_one_that_renews_without_its_subscription_is_left_to_its_lease(engine, pair, by_keeper):
    victim, witness = pair
    await victim.cut()
    engine.advance(1)
    seen_at = (await witness.renew())["missing"]["victim"]

    await engine.store.call("renew_process", {"process": "victim", "takeover": True, "by_keeper": by_keeper})
    await engine.store.report_death(process="victim", delay=0, seen_at=seen_at)
    engine.advance(60)

    assert (await witness.renew())["missing"] == {}
    assert await status_after_a_sweep(engine, victim.attempt) == "running"


async def test_a_reported_death_is_acted_on_after_its_delay_even_in_the_grace_period_after_an_outage(engine, pair):
    victim, witness = pair
    await engine.store.sweep_leases()
    engine.advance(10 * LEASE)
    await engine.store.report_death(process="victim", delay=100_000)
    assert (await status_after_a_sweep(engine, victim.attempt), (await witness.renew())["sweep"]) == ("running", False)

    engine.advance(100)

    assert (await witness.renew())["sweep"]
    assert await status_after_a_sweep(engine, victim.attempt) == "waiting"
    assert not (await witness.renew())["sweep"]


async def test_a_keeper_brings_back_neither_a_lease_nor_a_worker_that_the_store_has_lost(engine):
    queues = {"depute": {unwrap(engine.job).route: "job"}}
    before = engine.snapshot()

    await engine.store.call("renew_process", {"process": "p", "by_keeper": True})
    await engine.store.call(
        "heartbeat", {"process": "p", "info": "{}", "queues": queues, "profiles": [], "by_keeper": 1}
    )

    assert engine.snapshot() == before


async def test_an_attempt_that_a_live_process_let_go_of_lapses_alone(engine):
    attempts, (stray, kept) = await start_many(engine, 2, "alive")
    page = await engine.store.check_owned(process="alive", cursor="0")
    assert (set(page["tokens"]), page["cursor"]) == ({stray.lease.token, kept.lease.token}, "0")

    for _ in range(2):
        await engine.store.check_owned(process="alive", strays=[stray.lease.token])
    await engine.lapse(sparing=[kept])

    assert [(await attempt.record()).execution_status for attempt in attempts] == ["waiting", "running"]
    assert (await engine.store.read_load())["leases"] == 1


async def test_a_repeated_dequeue_gives_no_second_attempt_the_token_of_a_stray(engine):
    (attempt,), (stray,) = await start_many(engine, 1, "alive")
    other, tokens = await engine.session.delegate(engine.job), [stray.lease.token]
    await engine.store.check_owned(process="alive", strays=tokens)

    routes = {unwrap(engine.job).route: engine.job.name}
    assert not await engine.store.dequeue(queue="depute", routes=routes, process="alive", tokens=tokens)
    await engine.store.check_owned(process="alive", strays=tokens)
    await engine.lapse()

    assert [(await one.record()).execution_status for one in (attempt, other)] == ["waiting", "accepted"]


async def test_where_format_1_has_been_its_clients_find_each_token_and_may_end_its_attempt(engine):
    engine.client.hincrby(engine.prefix + "meta", "sequence")
    _, (done, ended) = await start_many(engine, 2, "new")
    await done.succeed()
    assert engine.client.zrange(engine.prefix + "leases", 0, -1) == [ended.lease.token]

    engine.client.delete(f"{engine.prefix}attempt:{ended.attempt_id}", engine.prefix + "leases")  # as it would
    await engine.lapse()

    assert not engine.client.exists(engine.prefix + "owned:new")


async def end_as_format_1_would(engine, attempt, owner):
    """It knows nothing of the process's list."""
    await attempt.cancel()
    await engine.timers(after=GRACE + 1)
    engine.client.hset(f"{engine.prefix}owned:{owner.process}", owner.lease.token, attempt.id)


async def test_an_owner_that_missed_the_news_learns_that_a_format_1_client_has_ended_its_attempt(engine):
    unlisted = (await engine.start())[1]
    engine.client.hincrby(engine.prefix + "meta", "sequence")
    (attempt, owner), (_, listed) = await engine.start(), await engine.start()

    await end_as_format_1_would(engine, attempt, owner)

    assert await engine.renew(owner, listed, unlisted) == {owner.lease.token: "lost"}


async def test_a_repeated_dequeue_does_not_return_an_attempt_that_a_format_1_client_has_ended(engine):
    engine.client.hincrby(engine.prefix + "meta", "sequence")
    attempt, owner = await engine.start()
    await end_as_format_1_would(engine, attempt, owner)

    again = {"routes": engine.runtime.routes["depute"], "process": owner.process, "tokens": [owner.lease.token]}

    assert not await engine.store.dequeue(queue="depute", **again)


def standing_alone(engine):
    return engine.client.hvals(engine.prefix + "owners")


async def test_an_attempt_that_its_process_has_given_up_lapses_though_its_code_runs_on(engine):
    attempt, renewer = await engine.session.delegate(engine.job), engine.runtime.link.leases
    lease, routes = renewer.open(), engine.runtime.routes["depute"]
    await engine.store.dequeue(queue="depute", routes=routes, process=engine.store.process_id, tokens=[lease.token])

    lease.hear("lost")  # as when Redis has lost its writes, and the hand-over has failed too
    renewer.tell("missed", "")

    await until(lambda: standing_alone(engine) == [attempt.id], "a lease that lapses")


async def test_an_attempt_that_a_worker_cannot_set_up_lapses_and_the_rest_of_its_dequeue_runs(engine, monkeypatch):
    before, bad, after = await engine.session.delegate_many(engine.job, range(3))
    worker, real = slots.Worker(engine.runtime, 10, asyncio.get_running_loop(), BODIES), slots.Owner

    def set_up(runtime, lease, assignment, slot):
        if assignment["attempt_id"] == bad.id:
            assignment["traits"] = "not JSON"
        return real(runtime, lease, assignment, slot)

    monkeypatch.setattr(slots, "Owner", set_up)
    await worker.start()
    try:
        await worker.fill("depute", 3)

        assert [await one.result(PATIENCE) for one in (before, after)] == [0, 2]
        await until(lambda: standing_alone(engine) == [bad.id], "a lease that lapses")
        await until(lambda: not worker.busy, "its slot")
    finally:
        await worker.stop(0)


async def test_an_outage_before_the_first_sweep_of_a_namespace_gives_a_grace_period_too(engine, pair):
    victim, _ = pair
    for seconds, status in [(10 * LEASE, "running"), (0.8 * LEASE, "running"), (0.3 * LEASE, "waiting")]:
        engine.advance(seconds)
        assert await status_after_a_sweep(engine, victim.attempt) == status
