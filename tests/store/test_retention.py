import pytest

from depute import Budget, NotFound, ResultExpired
from depute.records.errors import Fenced
from tests.support.engine import DAY, HOUR


async def retention_after(engine, attempt, seconds):
    await engine.expire(after=seconds)
    return (await engine.inspector.record(attempt.id)).retention_status


async def test_delivered_content_lasts_a_day_and_its_bare_record_a_week_more(make_engine):
    engine = await make_engine(inline_result_bytes=4)
    attempt, owner = await engine.start(input="question", key="k")
    await owner.ctx.step("one", int)
    await owner.succeed("an answer")
    await attempt.result()
    before = await attempt.record()
    content = {f"{kind}:{attempt.id}" for kind in ("content", "artifact", "journal")}

    assert await retention_after(engine, attempt, 23 * HOUR) == "artifact"
    assert content <= engine.lasting_keys()
    assert await retention_after(engine, attempt, 2 * HOUR) == "expired"
    assert not content & engine.lasting_keys()
    bare = await attempt.record()
    assert bare.result_ref == before.result_ref.model_copy(update={"content": None, "artifact_ref": None})
    assert bare.fingerprint == before.fingerprint
    with pytest.raises(ResultExpired, match=bare.result_ref.digest):
        await attempt.result()

    await engine.expire(after=7 * DAY - HOUR)
    assert (await engine.session.delegate(engine.job, "question", key="k")).id == attempt.id
    await engine.expire(after=2 * HOUR)
    with pytest.raises(NotFound):
        await attempt.record()
    assert (await engine.session.delegate(engine.job, "another", key="k")).id != attempt.id


async def test_an_error_and_its_traceback_expire_and_the_category_stays(engine):
    attempt, owner = await engine.start()
    await owner.fail()
    await engine.expire(after=8 * DAY)
    record = await attempt.record()
    assert (record.failure_category, record.result_ref.error) == ("execution_error", None)
    assert await engine.inspector.traceback(attempt.id) is None


async def test_a_result_that_expires_undelivered_is_delivered_once_as_a_notice(engine):
    attempt = await engine.finished("hello")
    digest = (await attempt.record()).result_ref.digest
    assert await retention_after(engine, attempt, 7 * DAY - HOUR) == "inline"
    assert await retention_after(engine, attempt, 2 * HOUR) == "expired"

    async with engine.session.turn() as turn:
        [notice] = turn.results
        assert (notice.expired, notice.output, notice.digest, notice.size_bytes) == (True, None, digest, 5)
        assert digest in turn.prompt
    async with engine.session.turn() as turn:
        assert turn.results == []


async def test_nothing_live_expires_nor_does_its_session(engine):
    await engine.session.delegate(engine.job, "still here")
    await engine.expire(after=365 * DAY)
    assert (await engine.dequeue()).assignment["attachment"] == '"still here"'


async def test_a_claimed_result_does_not_expire(engine):
    attempt = await engine.finished("hello")
    async with engine.session.turn():
        assert await retention_after(engine, attempt, 30 * DAY) == "inline"
    assert await retention_after(engine, attempt, 2 * DAY) == "expired"


async def test_a_result_that_a_live_parent_or_reader_may_replay_does_not_expire(engine):
    _, owner = await engine.start()
    child, stranger = await engine.finished("own", owner.ctx), await engine.finished("borrowed")
    await owner.ctx.wait([child, stranger])
    for attempt in (child, stranger):
        assert await retention_after(engine, attempt, 30 * DAY) == "inline"
    await owner.succeed()
    for attempt in (child, stranger):
        assert await retention_after(engine, attempt, 2 * DAY) == "expired"


async def test_an_agents_transcript_outlasts_its_earlier_records(engine):
    first, owner = await engine.start(agent_id="ada")
    await owner.ctx.append("earlier")
    await owner.succeed()
    _, second = await engine.start(agent_id="ada")
    for _ in range(2):
        await engine.expire(after=8 * DAY)
    with pytest.raises(NotFound):
        await first.record()
    assert await second.ctx.transcript() == ["earlier"]


async def remember(engine, agent_id, *entries, **options):
    """Returns the attempt, and the transcript that it found."""
    attempt, owner = await engine.start(agent_id=agent_id, **options)
    found = await owner.ctx.transcript()
    for entry in entries:
        await owner.ctx.append(entry)
    await owner.succeed()
    return attempt, found


async def outlast_records(engine):
    for _ in range(3):
        await engine.expire(after=8 * DAY)


async def test_a_named_agent_remembers_for_as_long_as_its_session_lives(engine):
    days = []
    for day in range(5):
        attempt, found = await remember(engine, "ada", day, key="the same")
        assert found == days
        days.append(day)
        await outlast_records(engine)
        with pytest.raises(NotFound):
            await attempt.record()
    for _ in range(2):
        await engine.expire(after=90 * DAY)
    assert engine.lasting_keys() == set()
    assert (await remember(engine, "ada"))[1] == []


async def test_an_idle_agent_keeps_what_it_inherited_and_inherits_no_more(engine):
    heir, seen = engine.declare("heir", inherit="full"), []
    for entry in ("before", "after"):
        async with engine.session.turn() as turn:
            await turn.append(entry)
        seen.append((await remember(engine, "ada", definition=heir))[1])
        await outlast_records(engine)
    assert seen == [["before"], ["before"]]


async def test_nothing_is_kept_of_an_agent_with_no_name_or_no_transcript(engine):
    first, _ = await remember(engine, None, "one")
    await remember(engine, first.id, "two")
    await remember(engine, "silent")
    await outlast_records(engine)
    assert not [key for key in engine.lasting_keys() if key.startswith(("transcript:", "idle-agents:"))]


async def test_past_the_limit_the_longest_idle_agent_forgets(make_engine):
    engine = await make_engine(max_idle_agents=2)
    for name in ("ada", "zed", "ada", "bob"):
        await remember(engine, name, name)
        await outlast_records(engine)
    found = [(await remember(engine, name))[1] for name in ("ada", "zed", "bob")]
    assert found == [["ada", "ada"], [], ["bob"]]


async def test_the_longest_idle_agent_forgets_even_if_its_record_is_the_last_to_expire(make_engine):
    engine = await make_engine(max_idle_agents=1)
    await remember(engine, "ada", "ada")  # its result is never read, so its record is kept for longer
    await engine.expire(after=1)
    attempt, _ = await remember(engine, "bob", "bob")
    await attempt.result()
    await engine.expire(after=2 * DAY)
    await outlast_records(engine)
    assert [(await remember(engine, name))[1] for name in ("ada", "bob")] == [[], ["bob"]]


async def test_deleting_a_session_removes_more_than_a_page_of_idle_agents(engine):
    for number in range(60):
        await remember(engine, f"agent {number}", number)
    await outlast_records(engine)
    assert sum(key.startswith("transcript:") for key in engine.lasting_keys()) == 60
    await engine.session.delete()
    assert engine.lasting_keys() == set()


async def test_a_session_lasts_ninety_days_from_its_last_use(engine):
    for entry in ("one", "two"):
        async with engine.session.turn() as turn:
            await turn.append(entry)
        await engine.expire(after=89 * DAY)
    assert await engine.session.transcript() == ["one", "two"]
    await engine.expire(after=2 * DAY)
    assert await engine.session.transcript() == []


async def use_everything(engine):
    """Leaves something in each kind of key that a session can have. Returns an owner that is still at work."""
    store, session = engine.store, engine.session
    await engine.publish(engine.job, concurrency=3)
    async with session.turn(key="first") as turn:
        await turn.append({"role": "system", "content": "be brief"})
    await engine.finished("x" * 70_000, key="k", agent_id="ada")
    await engine.start()
    await engine.lapse()
    suspect = await engine.dequeue()

    parent, owner = await engine.start(timeout=DAY, budget=Budget(tokens=10))
    await parent.steer("hurry")
    await owner.ctx.append({"role": "system"})
    await store.ask(owner.fence, identity="ask", question_id="q", body="{}", expires_at=None)
    await engine.finished("unread", owner.ctx)
    _, sleeper = await engine.start(owner.ctx)
    await store.unload(sleeper.fence, reason="children", attempts=[suspect.attempt_id], questions=[], wake_at=None)

    _, blocked = await engine.start()
    await store.park(blocked.fence, reason="sleep")
    await engine.start()
    assert not await store.resume(blocked.fence)
    await session.delegate(engine.job, delay=DAY)
    await session.delegate_many(engine.declare("heir", inherit="full"), range(110))

    used = {key.partition(":")[0] for key in engine.lasting_keys()}
    assert used >= {"artifact", "asked", "blocked", "due", "held", "messages", "sleepers", "suspects", "system"}
    return owner


async def test_no_key_is_left_when_retention_has_run_its_course(engine):
    await use_everything(engine)
    await engine.session.cancel()
    for days in (0, 8, 8, 8, 91):
        await engine.expire(after=days * DAY)
    assert engine.lasting_keys() == set()
    assert await engine.artifact_bytes() == 0


async def test_deleting_a_session_removes_all_its_keys_and_nothing_of_another(engine):
    await use_everything(engine)
    other = engine.app.session("another")
    kept = await other.delegate(engine.job, "kept")
    await engine.session.delete()
    await (await engine.dequeue()).succeed("kept")
    assert await kept.result() == "kept"

    await other.delete()
    await engine.timers()
    assert engine.lasting_keys() == {"catalogue", "served", "gate:job"}
    assert await engine.artifact_bytes() == 0


async def test_a_deletion_fences_at_once_and_the_sweep_finishes_it_beside_a_namesake(engine):
    await engine.session.delegate_many(engine.declare("other"), range(120))
    await engine.finished("old", key="k")
    old, owner = await engine.start(agent_id="ada")
    async with engine.session.turn() as turn:
        await turn.append("old")
    assert await engine.store.delete_session(session_id="chat")

    with engine.refuses(Fenced):
        await owner.succeed()
    with engine.refuses(NotFound, "session was deleted"):
        await old.record()
    new = await engine.finished("new", input="another input", key="k", agent_id="ada")
    await engine.timers()

    async with engine.session.turn() as turn:
        assert [result.attempt_id for result in turn.results] == [new.id]
        assert await turn.transcript() == []
    await engine.session.delete()
    assert engine.lasting_keys() == set()


async def test_deleting_or_cancelling_a_session_that_does_not_exist_writes_nothing(engine):
    before = engine.snapshot()
    await engine.session.cancel()
    await engine.session.delete()
    assert engine.snapshot() == before


async def test_one_retention_script_expires_a_bounded_share(engine):
    attempts = await engine.session.delegate_many(engine.job, range(80))
    await engine.session.cancel()
    await engine.timers()
    engine.advance(8 * DAY)
    assert await engine.store.sweep_retention() is True
    assert [(await attempt.record()).retention_status for attempt in attempts].count("expired") == 50
    assert await engine.store.sweep_retention() is False
