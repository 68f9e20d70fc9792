"""Work that meets an object store which is away, slow to reach, or misnamed."""

import asyncio

import pytest

from depute import ResultExpired, StepFailed, StoreUnavailable
from depute.records.settings import KIB
from depute.store.packer import WORKING_FOR
from depute.store.packing import Bulk
from tests.support.buckets import noise
from tests.support.rig import UNLOAD, both_styles, failure, questions, replay
from tests.support.storage import archived, pass_time, sizes, until_nothing_is_left
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.engine.test_room import set_full


async def test_an_attempt_keeps_its_slot_while_its_result_waits_for_the_object_store(rig, bucket):
    @rig.subagent()
    async def writer(ctx) -> str:
        return noise(100 * KIB)

    async def busy_slots():
        return (await rig.inspector.fleet()).workers[0].busy

    session = await rig.start(blob_url=bucket.url)
    bucket.stop()
    attempt = await session.delegate(writer)
    await until_record(attempt, waiting_reason="object_store")

    await until(busy_slots, "a heartbeat with a busy slot")

    bucket.start()
    assert len(await attempt.result(PATIENCE)) == 100 * KIB


@both_styles
@pytest.mark.parametrize("call", ["append", "delegate", "transcript"])
async def test_a_callers_turn_raises_where_an_attempt_waits(rig, bucket, call):
    text, echo = noise(50 * KIB), rig.echo()
    arguments = {"append": [text], "delegate": [echo, text], "transcript": []}[call]

    @rig.subagent(inherit="full")
    async def patient(ctx) -> None:
        await getattr(ctx, call)(*arguments)

    async def use_a_turn():
        async with session.turn() as turn:
            await getattr(turn, call)(*arguments)

    session = await rig.start(blob_url=bucket.url, lease_seconds=600)
    async with session.turn() as turn:
        await turn.append(text)
    bucket.stop()

    with pytest.raises(StoreUnavailable, match="cannot use the object store"):
        await asyncio.wait_for(use_a_turn(), PATIENCE)
    attempt = await session.delegate(patient)
    await until_record(attempt, waiting_reason="object_store")

    bucket.start()
    await attempt.result(PATIENCE)
    async with session.turn(timeout=PATIENCE) as turn:
        assert await turn.transcript() == [text]


@pytest.mark.parametrize("next_reader", ["the same turn", "the next turn"])
@pytest.mark.parametrize(("rig", "in_step"), [("async", False), ("blocking", False), ("async", True)], indirect=["rig"])
async def test_a_turn_that_goes_on_after_its_wait_raised_has_not_had_the_results(rig, bucket, in_step, next_reader):
    texts = ["small", noise(100 * KIB)]

    @rig.subagent()
    async def writer(ctx, number: int) -> str:
        return texts[number]

    async def outputs():
        return [result.output for result in await turn.wait()]

    session = await rig.start(blob_url=bucket.url, lease_seconds=600)
    async with session.turn() as turn:
        for number in range(2):
            await until_record(await session.delegate(writer, number), execution_status="completed")
        bucket.stop()
        with pytest.raises(StepFailed if in_step else StoreUnavailable, match="cannot use the object store"):
            await (turn.step("read", outputs) if in_step else outputs())
        bucket.start()
        seen = await outputs() if next_reader == "the same turn" else []
    async with session.turn(timeout=PATIENCE) as turn:
        seen += [result.output for result in turn.results]

    assert seen == texts


async def test_a_sessions_next_wait_gets_what_the_last_one_could_not_fetch(rig, bucket, monkeypatch):
    echo, text = rig.echo(), noise(100 * KIB)
    session = await rig.start(blob_url=bucket.url)
    await until_record(await session.delegate(echo, text), execution_status="completed")
    unpack = rig.store.packer.unpack

    async def fail_once(packed):
        monkeypatch.setattr(rig.store.packer, "unpack", unpack)
        bucket.stop()
        try:
            return await unpack(packed)
        finally:
            bucket.start()

    monkeypatch.setattr(rig.store.packer, "unpack", fail_once)
    with pytest.raises(StoreUnavailable, match="cannot use the object store"):
        await session.wait()

    assert [result.output for result in await session.wait()] == [text]


async def test_a_turn_that_was_told_that_a_result_is_lost_has_had_that_result(rig, bucket):
    echo = rig.echo()
    session = await rig.start(blob_url=bucket.url)
    async with session.turn() as turn:
        child = await turn.delegate(echo, noise(100 * KIB))
        await until_record(child, execution_status="completed")
        bucket.client().delete(bucket.paths())
        with pytest.raises(ResultExpired, match="is missing"):
            await child.result()

    assert (await child.record()).delivery_status == "delivered"


async def test_a_reader_that_waits_until_its_entries_are_archived_finds_them_there(rig, bucket, monkeypatch):
    session, said = await rig.start(blob_url=bucket.url), [noise(50 * KIB), noise(50 * KIB)]
    async with session.turn() as turn:
        await turn.append(*said)
    get, first_paths, reader = rig.store.packer.bucket.get, bucket.paths(), object()

    async def get_late(name, size):
        if WORKING_FOR.get() is reader:
            await rig.gate(rig.mark("reading"))
        return await get(name, size)

    async def read():
        WORKING_FOR.set(reader)
        return await session.transcript()

    monkeypatch.setattr(rig.store.packer.bucket, "get", get_late)
    reading = asyncio.create_task(read())
    await rig.until_marked("reading")
    await archived(rig.app)
    await until(lambda: not set(first_paths) & set(bucket.paths()))

    rig.open("reading")

    assert await reading == said


async def test_a_retry_that_is_slow_to_copy_its_journal_loses_no_object_to_the_archive(rig, bucket):
    @rig.subagent()
    async def child(ctx) -> None:
        if not (await rig.inspector.record(ctx.attempt_id)).retry_of:
            raise ValueError("not this time")

    @rig.subagent()
    async def parent(ctx) -> bool:
        async def start():
            return (await ctx.delegate(child)).id

        found = await ctx.step("find", lambda: rig.mark(noise(50 * KIB)))
        child_id = await ctx.step("start", start)
        if ctx.attempt_id == first.id:
            await until_record(rig.app.attempt(child_id), execution_status="failed")
            raise ValueError("not this time")
        return found == rig.marks[0]

    session = await rig.start(blob_url=bucket.url, lease_seconds=10**6, unload_seconds=10**6)
    first = await session.delegate(parent, delay=0.05)
    await failure(first)
    await rig.store.pause(name="parent", paused=True)
    retry = await first.retry()
    set_full(rig, True)  # so it waits between reading the old journal and writing its own, to retry the child
    await rig.store.pause(name="parent", paused=False)
    await until_record(retry, waiting_reason="store_full")

    for seconds in (301, 0, 3601, 0):
        await pass_time(rig.app, seconds)
    set_full(rig, False)

    assert await retry.result(PATIENCE) is True
    assert rig.marks[0] in str((await retry.export())["journal"])
    await until_nothing_is_left(rig.app, bucket)


async def test_a_delegation_that_a_full_redis_refuses_leaves_no_object(rig, bucket):
    echo = rig.echo()
    session = await rig.start(blob_url=bucket.url)
    set_full(rig, True)

    with pytest.raises(StoreUnavailable, match="nothing was written"):
        await session.delegate(echo, noise(50 * KIB))

    assert (bucket.paths(), sizes(rig.app)) == ([], {})


async def test_what_a_crash_left_of_a_file_is_deleted_with_its_object(rig, bucket, tmp_path):
    await rig.start(blob_url=bucket.url)
    await rig.store.packer.pack([Bulk(noise(50 * KIB).encode())])
    (file,) = tmp_path.glob("objects/*/*/*")
    file.rename(f"{file}#1")  # as obstore names it until it is whole

    await until_nothing_is_left(rig.app, bucket)

    assert list(tmp_path.glob("objects/*/*/*")) == []


@pytest.mark.heavy
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
@pytest.mark.parametrize(
    ("variable", "value", "hint"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "SignatureDoesNotMatch"),
        ("AWS_ALLOW_HTTP", "false", "set AWS_ALLOW_HTTP=true"),
    ],
)
async def test_an_error_names_its_cause_and_no_password(rig, bucket, monkeypatch, variable, value, hint):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("AWS_ENDPOINT", bucket.environment["AWS_ENDPOINT"].replace("//", "//proxy:hunter2@"))
    echo = rig.echo()
    session = await rig.start(blob_url=bucket.url)

    with pytest.raises(StoreUnavailable, match=hint) as caught:
        await session.delegate(echo, noise(50 * KIB))

    assert "hunter2" not in str(caught.value)


async def test_a_replay_of_a_wait_fails_where_the_first_run_saw_an_object_that_is_now_lost(rig, bucket):
    @rig.subagent()
    async def writer(ctx) -> str:
        return noise(100 * KIB)

    @rig.subagent()
    async def reader(ctx) -> None:
        await ctx.delegate(writer)
        rig.mark((await ctx.wait())[0].output is not None)
        await ctx.ask("Again?")

    session = await rig.start(blob_url=bucket.url, unload_seconds=UNLOAD)
    attempt = await session.delegate(reader)
    await questions(session)
    bucket.client().delete(bucket.paths())
    await replay(session, attempt)

    assert "is missing" in (await failure(attempt)).result_ref.error
    assert rig.marks == [True]


async def test_a_wait_that_first_ends_after_an_unload_passes_over_a_lost_object(rig, bucket):
    @rig.subagent()
    async def writer(ctx, size: int) -> str:
        return noise(size)

    @rig.subagent()
    async def reader(ctx) -> list[bool]:
        await ctx.delegate_many(writer, [10, 100 * KIB])
        await ctx.ask("Go on?")
        return [result.expired for result in await ctx.wait()]

    session = await rig.start(blob_url=bucket.url, unload_seconds=UNLOAD)
    attempt = await session.delegate(reader)
    await questions(session)
    for child in await rig.records(name="writer"):
        await until_record(rig.app.attempt(child.attempt_id), execution_status="completed")
    bucket.client().delete(bucket.paths())
    await replay(session, attempt)

    assert await attempt.result(PATIENCE) == [False, True]


async def test_a_follower_gets_past_a_turn_whose_object_is_lost(rig, bucket):
    session = await rig.start(blob_url=bucket.url)
    for entry in (noise(100 * KIB), "small"):
        async with session.turn() as turn:
            await turn.append(entry)
    bucket.client().delete(bucket.paths())

    seen = []
    async for event in session.events():
        seen += [event.type] if event.type in ("gap", "turn_committed") else []
        if event.entries:
            break

    assert (seen, event.entries) == (["gap", "turn_committed"], ["small"])
