import asyncio

import pytest

from depute import Conflict, NotFound
from depute.records.names import new_id
from depute.tasks.core.unwrapping import unwrap


async def test_an_accepted_attempt_has_a_whole_record_on_the_stores_clock(engine):
    engine.advance(1_000_000)
    session = engine.app.session("chat", profile="support")
    attempt = await session.delegate(engine.job, 1, agent_id="ada", task_id="T-1", metadata={"user": 7})
    record = await attempt.record()

    expected = {
        "schema_version": 1,
        "attempt_id": attempt.id,
        "kind": "subagent",
        "subagent_name": "job",
        "version": "1",
        "agent_id": "ada",
        "linked_task_id": "T-1",
        "namespace_id": engine.runtime.settings.namespace,
        "parent_session_id": "chat",
        "profile": "support",
        "metadata": {"user": 7},
        "execution_status": "accepted",
        "delivery_status": "undelivered",
        "retention_status": "inline",
    } | dict.fromkeys(
        ["parent_run_id", "parent_attempt_id", "child_run_id", "owner_lease", "result_ref", "terminal_at"]
    )
    assert record.model_dump(include=set(expected)) == expected
    assert record.accepted_at.utcoffset().total_seconds() == 0
    assert record.accepted_at.timestamp() - engine.client.time()[0] == pytest.approx(1_000_000, abs=100)


async def test_a_child_names_the_attempt_or_the_turn_that_delegated_it(engine):
    parent, owner = await engine.start()
    child = await (await owner.ctx.delegate(engine.job)).record()
    async with engine.session.turn() as turn:
        of_turn = await (await turn.delegate(engine.job)).record()

    assert (child.parent_run_id, child.parent_attempt_id) == (parent.id, parent.id)
    assert (of_turn.parent_run_id, of_turn.parent_attempt_id) == (turn.attempt_id, None)
    assert (await parent.record()).child_run_id == parent.id


async def test_an_attempt_that_is_not_running_says_why(engine):
    queued, delayed = await engine.session.delegate(engine.job), await engine.session.delegate(engine.job, delay=500)
    assert (await queued.record()).waiting_reason == "unserved"
    routes = {"depute": {unwrap(engine.job).route: "job"}}
    await engine.store.heartbeat(process="w", info=None, queues=routes, profiles=[], has_room=False)
    assert (await queued.record()).waiting_reason == "queued"
    assert (await delayed.record()).waiting_reason == "delay"
    await engine.store.pause(name="job", paused=True)
    assert (await queued.record()).waiting_reason == "paused"


async def test_an_accept_that_is_sent_again_after_a_lost_reply_starts_nothing_more(engine):
    request = {"session_id": "chat", "spec": unwrap(engine.job).spec(), "items": [{"id": new_id("att"), "input": "1"}]}
    first = await engine.store.accept(None, remaining=1, **request)
    before = engine.snapshot()
    assert await engine.store.accept(None, remaining=1, **request) == first
    assert engine.snapshot() == before


async def test_the_same_key_gives_the_same_attempt_before_and_after_it_ends(engine):
    racing = await asyncio.gather(*(engine.session.delegate(engine.job, {"a": 1, "b": 2}, key="k") for _ in range(5)))
    await (await engine.dequeue()).succeed()
    later = await engine.session.delegate("job", {"b": 2, "a": 1}, key="k")

    assert {attempt.id for attempt in racing} == {later.id}
    assert await engine.dequeue() is None


@pytest.mark.parametrize(("name", "value"), [("other", 1), ("job", 2), ("job", "1"), ("job", True)])
async def test_the_same_key_with_another_subagent_or_input_is_a_conflict(engine, name, value):
    engine.declare("other")
    first = await engine.session.delegate("job", 1, key="k")
    with engine.refuses(Conflict, f"{first.id}.*use a new key"):
        await engine.session.delegate(name, value, key="k")


async def test_a_key_belongs_to_its_parent(engine):
    (_, one), (_, two) = await engine.start(), await engine.start()
    parents = [one.ctx, two.ctx, engine.session, engine.app.session("another")]
    assert len({(await parent.delegate(engine.job, key="k")).id for parent in parents}) == 4


async def test_a_key_covers_a_whole_batch_of_several_pages(engine):
    first = await engine.session.delegate_many(engine.job, range(150), key="k")
    again = await engine.session.delegate_many(engine.job, range(150), key="k")
    assert [attempt.id for attempt in again] == [attempt.id for attempt in first]
    assert (await engine.inspector.fleet()).counts["open"] == 150


async def test_an_unknown_name_is_refused_with_its_close_matches(engine):
    engine.declare("researcher")
    with engine.refuses(NotFound, "did you mean 'researcher'"):
        await engine.session.delegate("resercher")


async def test_an_unknown_attempt_is_not_found(engine):
    attempt = engine.app.attempt("att_nothing")
    for call in (attempt.record, attempt.result, attempt.cancel, lambda: attempt.steer("hello")):
        with engine.refuses(NotFound, "att_nothing"):
            await call()


async def test_an_agent_has_one_live_attempt_in_its_session(engine):
    first = await engine.session.delegate(engine.job, agent_id="ada")
    with engine.refuses(Conflict, f"still at work in attempt {first.id}"):
        await engine.session.delegate(engine.job, agent_id="ada")
    await engine.app.session("another").delegate(engine.job, agent_id="ada")


@pytest.mark.parametrize("agent_id", ["ada", None])
async def test_delegating_to_a_finished_agent_continues_its_transcript(engine, agent_id):
    first, owner = await engine.start(agent_id=agent_id)
    await owner.ctx.append("earlier")
    await owner.succeed()

    _, again = await engine.start(agent_id=(await first.record()).agent_id)
    _, stranger = await engine.start()
    assert await again.ctx.transcript() == ["earlier"]
    assert await stranger.ctx.transcript() == []
