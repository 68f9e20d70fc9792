"""Large values, in Redis and in an object store."""

import asyncio
import os
from typing import Annotated

import pytest
from pydantic import BaseModel

from depute import Append, Depute, DeputeError, InvalidInput, ResultExpired, Sequence, StoreUnavailable
from depute.cli.diagnosis import check_objects
from depute.records.settings import KIB, MIB
from depute.store.packing import Bulk
from depute.tasks.core.archiving import archive_idle
from depute.tasks.core.unwrapping import unwrap
from depute.testing import replay as replay_document
from tests.support.buckets import both_stores, noise
from tests.support.rig import ended, failure, questions, replay, until_unloaded
from tests.support.storage import DAY, archived, pass_time, sizes, stored_bytes, until_nothing_is_left
from tests.support.waiting import PATIENCE, until, until_record

PROSE = "All work and no play makes an agent large. é→😀\n" * 5000


class Pages(BaseModel):
    first: str
    more: Annotated[list[str], Append] = []


def every_kind(rig, text):
    """A subagent and a workflow that put the text, or its like, in each place that takes a value."""

    @rig.subagent()
    async def bulky(ctx, given: str) -> str:
        found = await ctx.step("find", lambda: rig.mark("find") and given[::-1])
        await ctx.append({"role": "system", "content": given}, found)
        await ctx.ask("Go on?")
        assert await ctx.transcript() == [{"role": "system", "content": given}, found]
        return "~" + found

    pages = rig.app.workflow("pages", Pages)

    @pages.node()
    async def add(ctx, state: Pages):
        return {"more": [await ctx.step("more", lambda: state.first.upper())]}

    return bulky, pages


async def use_every_kind(rig, session, bulky, pages, text):
    attempt = await session.delegate(bulky, text)
    await replay(session, attempt)
    assert await attempt.result(PATIENCE) == "~" + text[::-1]
    assert rig.marks == ["find"]
    assert await rig.inspector.input(attempt.id) == text
    run = await session.start(pages, Pages(first=text))
    assert await run.result(PATIENCE) == Pages(first=text, more=[text.upper()])
    copy = await session.restore(pages, run.id, checkpoint=Sequence(0))
    await copy.resume()
    assert await copy.result(PATIENCE) == Pages(first=text, more=[text.upper()])
    async with session.turn() as turn:
        await turn.append(text)
    assert await session.transcript() == [text]
    assert (await replay_document(rig.app, await attempt.export())).output == "~" + text[::-1]
    return attempt


@both_stores
async def test_every_kind_of_large_value_is_an_object_until_retention_deletes_it(rig, bucket):
    text = noise(200 * KIB)
    definitions = every_kind(rig, text)
    session = await rig.start(blob_url=bucket.url, unload_seconds=0.02)

    await use_every_kind(rig, session, *definitions, text)

    assert max(sizes(rig.app).values()) < 24 * KIB  # a result's preview
    assert len(bucket.paths()) >= 9
    await until_nothing_is_left(rig.app, bucket)


async def test_without_an_object_store_every_kind_of_large_value_is_compressed(rig):
    definitions = every_kind(rig, PROSE)
    session = await rig.start(unload_seconds=0.02)

    await use_every_kind(rig, session, *definitions, PROSE)

    assert stored_bytes(rig.app) < len(PROSE) / 2
    await until_nothing_is_left(rig.app)


async def test_a_result_that_looks_like_a_reference_stays_text(rig, bucket):
    echo, text = rig.echo(), f"~object:5:{'a' * 24}:{'b' * 64}"
    session = await rig.start(blob_url=bucket.url, inline_result_bytes=10)
    assert await (await session.delegate(echo, text)).result(PATIENCE) == text
    assert bucket.paths() == []


async def test_equal_inputs_share_an_object_and_small_jobs_make_none(rig, bucket):
    @rig.subagent()
    async def measure(ctx, text: str) -> int:
        return await ctx.step("measure", len, text)

    session = await rig.start(blob_url=bucket.url)
    await session.delegate_many(measure, ["small"] * 5 + [noise(100 * KIB)] * 60)
    assert [result.output for result in await session.wait()] == [5] * 5 + [100 * KIB] * 60
    await archived(rig.app)
    assert len(bucket.paths()) == 1


def researcher(rig):
    @rig.subagent()
    async def researcher(ctx) -> int:
        pages = [await ctx.step(f"page {n}", lambda: rig.mark(noise(25_000))) for n in range(40)]
        await ctx.log("".join(pages[:30]) + "é")
        await ctx.append(*({"role": "tool", "content": page} for page in pages))
        return len(pages)

    return researcher


@both_stores
async def test_an_ended_attempt_leaves_little_in_redis_and_can_still_be_read_and_retried(rig, bucket):
    definition = researcher(rig)
    session = await rig.start(blob_url=bucket.url)
    attempt = await session.delegate(definition)
    await attempt.result(PATIENCE)
    assert stored_bytes(rig.app) > 16 * KIB
    before, journal = await attempt.export(), await rig.inspector.journal(attempt.id)

    await archived(rig.app)

    assert stored_bytes(rig.app) <= 16 * KIB
    assert sum(found["size"] for found in bucket.client().list().collect()) < 1_000_000
    assert (await attempt.export())["journal"] == before["journal"]
    assert await rig.inspector.journal(attempt.id) == journal
    assert journal.entries[-1].preview[1:20] in "".join(rig.marks)
    assert "".join([page.text async for page in attempt.output()]) == "".join(rig.marks[:30]) + "é"
    retry = await attempt.retry(from_step="page 38")
    assert await retry.result(PATIENCE) == 40
    assert len(rig.marks) == 42
    await until_nothing_is_left(rig.app, bucket)


async def test_what_a_journal_an_output_and_a_transcript_all_hold_is_kept_once(rig):
    definition = researcher(rig)
    session = await rig.start()
    attempt = await session.delegate(definition)
    await attempt.result(PATIENCE)
    assert stored_bytes(rig.app) > 2_700_000

    await archived(rig.app)

    assert stored_bytes(rig.app) < 1_150_000
    assert "".join([page.text async for page in attempt.output()]) == "".join(rig.marks[:30]) + "é"
    await archived(rig.app)
    assert stored_bytes(rig.app) < 1_150_000
    await until_nothing_is_left(rig.app)


async def test_an_archived_output_keeps_its_cursors_and_gives_way_to_newer_output(rig):
    @rig.subagent()
    async def talker(ctx, text: str):
        await ctx.log(text)

    session = await rig.start(max_session_output_bytes=100_001)
    first = await session.delegate(talker, "é" * 30_000)
    await first.result(PATIENCE)
    pages = [page async for page in first.output()]
    await archived(rig.app)
    assert [page.text async for page in first.output(pages[0].next_cursor)] == [page.text for page in pages[1:]]
    await archived(rig.app)

    await (await session.delegate(talker, "x" * 60_000)).result(PATIENCE)

    assert "".join([page.text async for page in first.output()]) == "é" * 20_000


async def test_an_idle_transcript_moves_out_of_redis_and_goes_on_from_there(rig, bucket):
    session = await rig.start(blob_url=bucket.url)
    said = []
    for size in (1000, 3 * MIB, 1000):
        async with session.turn() as turn:
            assert await turn.transcript() == said
            added = [noise(size), *(noise(100) for _ in range(700))]
            await turn.append(*added)
        said += added
        await archived(rig.app)
        assert stored_bytes(rig.app) < 16 * KIB

    assert await session.transcript() == said
    commits = []
    async for event in session.events():
        commits += [event.entries] if event.type == "turn_committed" else []
        if len(commits) == 3:
            break
    assert [entry for entries in commits for entry in entries] == said

    await session.delete()
    await pass_time(rig.app, 0)
    assert bucket.paths()  # for the grace period
    await pass_time(rig.app, 3601)
    await until(lambda: not bucket.paths() and not sizes(rig.app))


async def test_a_transcript_that_grows_a_little_at_a_time_leaves_redis_too(rig, bucket):
    session, said = await rig.start(blob_url=bucket.url), [noise(5 * KIB) for _ in range(12)]
    for entry in said:
        async with session.turn() as turn:
            await turn.append(entry)
        await archived(rig.app)

    assert sum(size for name, size in sizes(rig.app).items() if "transcript" in name) < 16 * KIB
    assert await session.transcript() == said


async def test_the_archiving_gets_past_the_output_of_a_live_attempt(rig):
    @rig.subagent()
    async def runner(ctx) -> None:
        await ctx.exec(["seq", "20000"])
        await rig.gate(rig.mark("printed"))

    await (await rig.start(archive_seconds=0)).delegate(runner)
    await rig.until_marked("printed")

    await asyncio.wait_for(archive_idle(rig.store), PATIENCE)

    assert not await rig.store.sweep_idle()


async def test_an_object_stays_for_as_long_as_a_retry_uses_it(rig, bucket):
    @rig.subagent()
    async def shaky(ctx, given: str) -> bool:
        found = await ctx.step("find", lambda: rig.mark(noise(50_000)))
        if ctx.attempt_id == first.id:
            raise ValueError("not this time")
        await ctx.ask("Go on?")
        return (given, found) == (text, rig.marks[0])

    session, text = await rig.start(blob_url=bucket.url, unload_seconds=0.02, archive_seconds=DAY), noise(50_000)
    first = await session.delegate(shaky, text, delay=0.05)
    await failure(first)
    paths = bucket.paths()
    retry = await first.retry()
    await until_unloaded(retry)
    assert bucket.paths() == paths

    for _ in range(4):
        await pass_time(rig.app, 8 * DAY)

    assert set(paths) <= set(bucket.paths())
    await replay(session, retry)
    assert await retry.result(PATIENCE) is True
    assert len(rig.marks) == 1


@both_stores
@pytest.mark.parametrize("fate", ["missing", "damaged"])
async def test_an_object_that_is_lost_fails_its_attempt_and_the_step_does_not_run_again(rig, bucket, fate):
    @rig.subagent(retries=3)
    async def fetcher(ctx):
        await ctx.step("fetch", lambda: rig.mark(noise(50_000)))
        await ctx.ask("Go on?")

    session = await rig.start(blob_url=bucket.url, unload_seconds=0.02)
    attempt = await session.delegate(fetcher)
    await until_unloaded(attempt)
    (path,) = bucket.paths()
    bucket.client().delete(path) if fate == "missing" else bucket.client().put(path, b"something else")

    await replay(session, attempt)

    record = await failure(attempt)
    assert f"object {path} in {bucket.url} is {fate}" in record.result_ref.error
    assert "retry" not in [one.event for one in record.timeline]
    assert fate in (await failure(await attempt.retry())).result_ref.error
    assert len(rig.marks) == 1
    await until_nothing_is_left(rig.app, bucket)


async def test_a_result_whose_object_is_lost_says_so(rig, bucket):
    @rig.subagent()
    async def writer(ctx) -> str:
        return noise(100_000)

    session = await rig.start(blob_url=bucket.url)
    attempt = await session.delegate(writer)
    await ended(attempt)
    bucket.client().delete(bucket.paths())
    with pytest.raises(ResultExpired, match="is missing"):
        await attempt.result()


@both_stores
async def test_while_the_object_store_is_away_work_waits_and_says_why(rig, bucket):
    @rig.subagent()
    async def fetcher(ctx, pauses: bool) -> str:
        page = await ctx.step("fetch", lambda: rig.mark(noise(100_000)))
        if pauses:
            await ctx.ask("Go on?")
        return page

    echo = rig.echo()
    session = await rig.start(blob_url=bucket.url, unload_seconds=0.02)
    reader = await session.delegate(fetcher, True)
    await until_unloaded(reader)
    bucket.stop()

    writer = await session.delegate(fetcher, False)
    await until(lambda: len(rig.marks) == 2)
    cancelled = await session.delegate(fetcher, False)
    await replay(session, reader)
    for attempt in (reader, writer, cancelled):
        record = await until_record(attempt, waiting_reason="object_store")
        assert bucket.url in record.waiting_detail and "hunter2" not in record.waiting_detail
    await cancelled.cancel()
    await until_record(cancelled, execution_status="cancelled")
    with pytest.raises(StoreUnavailable, match="cannot use the object store"):
        await session.delegate(echo, noise(100_000))
    assert await (await session.delegate(echo, "small")).result(PATIENCE) == "small"

    bucket.start()
    assert [await reader.result(PATIENCE), await writer.result(PATIENCE)] == rig.marks[:2]
    assert len(rig.marks) == 3
    assert sizes(rig.app)[f"journal:{writer.id}"] < 4 * KIB
    await until_nothing_is_left(rig.app, bucket)


async def test_an_upload_that_nothing_comes_to_hold_is_deleted(rig, bucket):
    await rig.start(blob_url=bucket.url)
    await rig.store.packer.pack([Bulk(noise(50_000).encode())])
    await pass_time(rig.app, 3500)
    assert len(bucket.paths()) == 1
    await pass_time(rig.app, 200)
    await until(lambda: not bucket.paths() and not sizes(rig.app))


async def test_an_upload_that_lands_after_its_deletion_is_deleted_again_and_never_referred_to(rig, bucket, monkeypatch):
    @rig.subagent()
    async def measure(ctx, text: str) -> int:
        return len(text)

    session, late = await rig.start(blob_url=bucket.url), []
    put = rig.store.packer.bucket.put

    async def put_late(name, data):
        if not late:
            late.append(name)
            await pass_time(rig.app, DAY)
        await put(name, data)

    monkeypatch.setattr(rig.store.packer.bucket, "put", put_late)
    attempt = await session.delegate(measure, noise(50_000), delay=5)
    await pass_time(rig.app, 60)

    await until(lambda: len(bucket.paths()) == 1)
    assert late[0] not in bucket.paths()[0]
    assert await attempt.result(PATIENCE) == 50_000


async def test_a_process_with_no_blob_url_is_told_what_to_set(rig, bucket):
    echo = rig.echo()
    session = await rig.start(blob_url=bucket.url)
    attempt = await session.delegate(echo, noise(100_000))
    await ended(attempt)
    other = Depute(rig.store.url)
    with pytest.raises(DeputeError, match="set DEPUTE_BLOB_URL"):
        await other.attempt(attempt.id).result()
    assert "set DEPUTE_BLOB_URL" in (await check_objects(unwrap(other).store))[0].text
    unwrap(other).link.close()


async def test_a_forked_process_is_refused_where_obstore_would_hang(rig, bucket):
    await rig.start(blob_url=bucket.url)
    put = rig.store.packer.bucket.put
    await put("name", b"")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(DeputeError, match="was forked"):
        patch.setattr("depute.store.bucket._started_in", [os.getppid()])
        await put("name", b"")


@pytest.mark.parametrize("url", ["bucket", "file://relative", "s3://", "s3://key:hunter2@bucket", "s3://b?key=hunter2"])
def test_a_blob_url_that_cannot_work_is_refused_at_once(url):
    with pytest.raises(InvalidInput, match="blob_url must be") as caught:
        Depute(blob_url=url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.heavy
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
async def test_a_value_of_256_mib_passes_by_redis(rig, bucket):
    size = 256 * MIB - 2

    @rig.subagent()
    async def vast(ctx) -> int:
        text = await ctx.step("fetch", lambda: rig.mark("fetch") and noise(size))
        await ctx.ask("Go on?")
        return len(text)

    session = await rig.start(blob_url=bucket.url, max_value_bytes=256 * MIB, unload_seconds=0.02)
    attempt = await session.delegate(vast)
    await questions(session)
    assert stored_bytes(rig.app) < 16 * KIB
    await replay(session, attempt)
    assert (await attempt.result(PATIENCE), rig.marks) == (size, ["fetch"])


async def test_a_transcript_that_is_archived_between_two_pages_of_a_read_shows_each_entry_once(rig, monkeypatch):
    session, said = await rig.start(), [noise(25_000) for _ in range(40)]
    async with session.turn() as turn:
        await turn.append(*said)
    store = unwrap(rig.app).store
    read_log = store.read_log

    async def read_then_archive(**span):
        monkeypatch.setattr(store, "read_log", read_log)
        rows = await read_log(**span)
        assert len(rows) < len(said)
        await archived(rig.app)
        return rows

    monkeypatch.setattr(store, "read_log", read_then_archive)
    found = await session.transcript()
    assert (len(found), found == said) == (len(said), True)
