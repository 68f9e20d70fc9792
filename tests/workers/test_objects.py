"""Real workers, and an object store that fails."""

import os
import signal

import pytest

from tests.support.buckets import both_stores, noise
from tests.support.storage import until_nothing_is_left
from tests.support.waiting import PATIENCE, until, until_record


@both_stores
async def test_a_step_that_finished_while_the_object_store_was_away_outlives_its_worker(fleet, bucket):
    module, given = fleet.load("bulky", blob_url=bucket.url), noise(50_000)
    first = await fleet.worker()
    attempt = await module.app.session("s").delegate(module.collector, given)
    await fleet.until_marked("began")
    bucket.stop()
    fleet.open_gate("a")
    await until_record(attempt, waiting_reason="object_store")

    os.killpg(first.pid, signal.SIGKILL)
    second = await fleet.worker()
    fleet.open_gate("b")
    await until(lambda: "work waits: cannot use the object store" in second.log.read_text())
    bucket.start()

    result = await attempt.result(PATIENCE)
    assert result.startswith(given) and len(result) == 150_000
    assert (fleet.count("fetched a"), fleet.count("fetched b")) == (1, 1)
    os.killpg(second.pid, signal.SIGKILL)
    await until_nothing_is_left(module.app, bucket)


@both_stores
@pytest.mark.parametrize("pool", ["asyncio", pytest.param("prefork", marks=pytest.mark.heavy)])
async def test_beat_deletes_the_objects_of_a_deleted_session(fleet, bucket, pool):
    module = fleet.load("bulky", blob_url=bucket.url, blob_grace_seconds=0, archive_seconds=0)
    fleet.beat()
    await fleet.worker("-c", "1", pool=pool)
    fleet.open_gate("a"), fleet.open_gate("b")
    session = module.app.session("s")
    await (await session.delegate(module.collector, noise(50_000))).result(PATIENCE)
    await until(lambda: len(bucket.paths()) == 3, "an input, a result and one archive")

    await session.delete()

    await until(lambda: not bucket.paths())


async def test_a_worker_with_no_blob_url_says_what_to_set_and_leaves_the_attempt_to_the_next(fleet, bucket):
    module = fleet.load("bulky", blob_url=bucket.url)
    first = await fleet.worker(DEPUTE_BLOB_URL="", DEPUTE_SHUTDOWN_GRACE_SECONDS="0")
    fleet.open_gate("a"), fleet.open_gate("b")
    attempt = await module.app.session("s").delegate(module.collector, noise(50_000))
    assert "set DEPUTE_BLOB_URL" in (await until_record(attempt, waiting_reason="object_store")).waiting_detail

    first.terminate()
    await fleet.worker()

    assert len(await attempt.result(PATIENCE)) == 150_000
