"""Workers publish their limits and retention, and every other process follows those that it did not set."""

import asyncio
from contextlib import ExitStack
from datetime import timedelta

import pytest

from depute import InvalidInput, LimitExceeded
from depute.cli.diagnosis import check_settings
from depute.records.settings import MIB, SHARED, Settings
from depute.store.fleet_settings import from_stored, to_stored
from depute.tasks.engine.registration import Registration
from tests.support.engine import DAY, LEASE, Engine


@pytest.fixture
def process(engine, shared_redis):
    """Makes another process of the engine's namespace."""
    with ExitStack() as stack:

        async def make(role="client", **settings):
            other = Engine(shared_redis, namespace=engine.runtime.settings.namespace, **settings)
            stack.callback(other.close)
            if role == "worker":
                other.store.become_worker()
            if role != "client":
                await other.store.sync_settings(role)
            return other

        yield make


async def kept_for(caller):
    attempt = await caller.finished()
    await attempt.result()
    record = await attempt.record()
    return round((record.retention_expires_at - record.terminal_at) / timedelta(days=1))


def test_every_shared_setting_is_stored_exactly():
    settings = Settings(retention_seconds=0, coalesce_seconds=0.25)
    assert from_stored(to_stored(settings, SHARED)) == {name: settings.in_effect(name) for name in SHARED}


async def test_a_caller_follows_the_published_retention_unless_it_set_its_own(process, monkeypatch):
    await process("worker", retention_seconds=30 * DAY)

    assert await kept_for(await process()) == 30
    assert await kept_for(await process(retention_seconds=DAY)) == 1
    monkeypatch.setenv("DEPUTE_RETENTION_SECONDS", str(2 * DAY))
    assert await kept_for(await process()) == 2


async def test_scripts_follow_a_change_at_once_in_a_caller_that_was_already_running(engine, process):
    assert await kept_for(engine) == 1
    await process("worker", retention_seconds=30 * DAY, max_open_attempts=1)

    assert await kept_for(engine) == 30
    await engine.session.delegate(engine.job)
    with engine.refuses(LimitExceeded, "may have 1 open"):
        await engine.session.delegate(engine.job)


async def test_the_sweeps_of_a_beat_on_defaults_keep_the_published_retention(process):
    worker = await process("worker", record_retention_seconds=30 * DAY, undelivered_retention_seconds=0)
    beat, attempt = await process("beat"), await worker.finished()

    await beat.expire(after=1)
    await beat.expire(after=29 * DAY)

    assert (await attempt.record()).retention_status == "expired"


async def test_a_callers_very_first_value_is_checked_against_the_published_limits(process):
    worker = await process("worker", max_value_bytes=9 * MIB, max_message_bytes=3, max_reason_bytes=3)
    attempt = await worker.session.delegate(worker.job)

    caller = await process()
    await caller.session.delegate(caller.job, "x" * (8 * MIB + 1))
    with pytest.raises(InvalidInput, match=r"limit of 3 \(max_message_bytes"):
        await (await process()).app.attempt(attempt.id).steer("four")
    with pytest.raises(InvalidInput, match=r"limit of 3 \(max_reason_bytes"):
        await (await process()).app.attempt(attempt.id).cancel("four")
    async with (await process()).session.turn() as turn:
        await turn.append("x" * (8 * MIB + 1))


async def test_the_latest_worker_to_start_wins_for_as_long_as_it_lives(engine, process):
    steady = await process("worker", retention_seconds=30 * DAY)
    await asyncio.sleep(0.002)
    latest = await process("worker", retention_seconds=3 * DAY)
    await steady.store.sync_settings("worker")
    assert (await kept_for(engine), await kept_for(steady)) == (3, 30)

    steady.advance(3 * LEASE + 1)
    await steady.store.sync_settings("worker")

    assert await kept_for(engine) == 30

    await latest.store.sync_settings("worker")  # it was only paused
    assert await kept_for(engine) == 3


async def test_a_worker_that_serves_no_definition_follows_the_others(engine, process):
    await process("worker", retention_seconds=30 * DAY)
    other = await process()

    await Registration(other.runtime).publish(other.store, [])

    assert (await kept_for(engine), await kept_for(other)) == (30, 30)


async def test_concurrent_callers_share_one_check_in_and_keep_their_order(engine, monkeypatch):
    calls, call = [], engine.store.call
    monkeypatch.setattr(engine.store, "call", lambda name, args: calls.append(name) or call(name, args))

    attempts = await asyncio.gather(*(engine.session.delegate(engine.job, number) for number in range(20)))

    assert calls.count("check_in") == 1
    assert [(await engine.dequeue()).attempt_id for _ in attempts] == [attempt.id for attempt in attempts]


async def test_doctor_names_each_process_that_disagrees_for_as_long_as_it_does(engine, process):
    async def findings():
        return [(one.level, one.text) for one in check_settings(await engine.inspector.overrides())]

    older = await process("worker", retention_seconds=2 * DAY)
    await process("worker", retention_seconds=30 * DAY)
    await process("beat", retention_seconds=30 * DAY)
    assert [level for level, _ in await findings()] == ["ok"]

    await older.store.sync_settings("worker")
    await process("beat", max_events=5)
    await kept_for(await process(retention_seconds=DAY))
    beat, client, worker = [text for level, text in await findings() if level == "warning"]
    assert beat.startswith("the beat ") and "uses max_events=5 (not 1000);" in beat
    assert client.startswith("the client ") and "used retention_seconds=86400 (not 2592000);" in client
    assert worker.startswith("the worker ") and "uses retention_seconds=172800 (not 2592000);" in worker

    engine.advance(3 * LEASE + 1)
    assert [level for level, _ in await findings()] == ["ok"]


async def test_only_so_many_processes_that_disagree_are_listed(engine, process):
    await process("worker")
    for number in range(230):
        await engine.store.check_in(process=f"host:{number}:a", role="client", own='{"retention":"1"}')

    assert len(await engine.inspector.overrides()) == 200
