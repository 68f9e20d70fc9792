"""Any text is a valid id, and any JSON value comes back exactly as it was sent."""

import itertools
import json
from uuid import UUID, uuid4

import pytest
from hypothesis import example, given
from pydantic import BaseModel, Field

from depute import Conflict, Depute
from tests.support.generated import ids, json_values, seeded

DEEPEST = json.loads("[" * 62 + "]" * 62)
EDGES = [[], {}, "", "null", '"', None, -0.0, 1.0, 2**53 + 1, -(10**30), 0.1 + 0.2, 5e-324, 1.7e308, "\0", {"": {}}]


def exactly(value):
    """Unlike `==`, this tells 1 from 1.0 and from True, and sees the order of keys."""
    return json.dumps(value)


def test_any_json_value_comes_back_exactly_as_sent():
    app, seen, numbers = Depute(inline_result_bytes=50), {}, itertools.count()

    @app.subagent()
    async def echo(ctx, value):
        await ctx.append(value)
        seen.update(input=value, metadata=ctx.metadata["sent"], agent_transcript=(await ctx.transcript())[0])
        seen["step"] = await ctx.step("echo", lambda: value)
        return value

    def check(value):
        seen.clear()
        session = app.sync.session(f"chat {next(numbers)}")
        attempt = session.delegate(echo, value, metadata={"sent": value})
        seen["result"] = app.sync.attempt(attempt.id).result()
        seen["record"] = attempt.record().metadata["sent"]
        with session.turn() as turn:
            seen["turn"] = turn.results[0].output
            turn.append(value)
        seen["transcript"] = session.transcript()[0]
        assert len(seen) == 8
        assert {place: exactly(found) for place, found in seen.items()} == dict.fromkeys(seen, exactly(value))

    with app.sync.local():
        for value in [*EDGES, DEEPEST]:
            check(value)
        seeded(50)(given(json_values)(check))()


def test_any_text_is_a_valid_id_and_names_one_thing():
    app, attempt_ids = Depute(), {}

    @app.subagent()
    async def job(ctx, name: str):
        return [ctx.session_id, ctx.agent_id, await ctx.step(name, str, name)]

    @seeded(50)
    @given(ids)
    @example("🙂" * 128)
    @example("lost:token")
    @example("{hash}tag")
    def check(text):
        session = app.sync.session(text)
        attempt = session.delegate(job, text, key=text, agent_id=text, task_id=text)
        assert attempt.result() == [text] * 3
        record = attempt.record()
        assert [record.parent_session_id, record.agent_id, record.linked_task_id] == [text] * 3
        assert attempt_ids.setdefault(text, attempt.id) == attempt.id
        assert len(set(attempt_ids.values())) == len(attempt_ids)

    with app.sync.local():
        check()


async def test_a_default_from_a_factory_does_not_make_a_repeat_another_request():
    class Job(BaseModel):
        topic: str
        id: UUID = Field(default_factory=uuid4)
        tags: list[str] = []

    app = Depute()

    @app.subagent()
    async def work(ctx, job: Job) -> None: ...

    async with app.local():
        session = app.session("s")
        inputs = ({"topic": "a"}, {"topic": "a"}, Job(topic="a"))
        assert len({(await session.delegate(work, job, key="k")).id for job in inputs}) == 1
        tagged = Job(topic="a")
        tagged.tags.append("filled in place")
        with pytest.raises(Conflict):
            await session.delegate(work, tagged, key="k")
