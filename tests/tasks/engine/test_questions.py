import asyncio
from datetime import datetime

import pytest
from pydantic import BaseModel
from redis import Redis

from depute import Conflict, InvalidInput, NotFound
from tests.support.rig import UNLOAD, both_styles, ended, questions, replay, until_unloaded
from tests.support.waiting import until


class Plan(BaseModel):
    region: str
    replicas: int


@pytest.mark.parametrize("unload_seconds", [UNLOAD, 300])
async def test_questions_answered_backwards_and_twice_each_get_their_own_answer_once(rig, unload_seconds):
    @rig.subagent()
    async def agent(ctx):
        async def branch(text):
            return await ctx.step(text, rig.mark, await ctx.ask(text, str))

        return await asyncio.gather(*map(branch, "abc"))

    session = await rig.start(unload_seconds=unload_seconds)
    attempt = await session.delegate(agent)

    for question in reversed(await questions(session, 3)):
        if unload_seconds == UNLOAD:
            await until_unloaded(attempt)
        for _ in range(2 if question.text == "b" else 1):
            await session.answer(question.id, question.text.upper())
        await rig.until_marked(question.text.upper())

    assert await attempt.result() == ["A", "B", "C"]
    assert sorted(rig.marks) == ["A", "B", "C"]


@both_styles
async def test_the_session_lists_and_answers_a_grandchilds_question(rig):
    @rig.subagent()
    async def chain(ctx, left: int) -> Plan:
        if left:
            return await (await ctx.delegate("chain", left - 1)).result()
        return rig.mark(await ctx.ask("Where?", Plan, data={"budget": 3}))

    session = await rig.start()
    attempt = await session.delegate(chain, 2)
    (question,) = await questions(session)

    assert (question.text, question.data, question.schema) == ("Where?", {"budget": 3}, Plan.model_json_schema())
    assert (question.session_id, question.attempt_id) == ("s", (await rig.records())[2].attempt_id)
    assert await rig.app.questions() == [question]
    assert await rig.session("other").questions() == []
    with pytest.raises(NotFound):
        await rig.session("other").answer(question.id, {"region": "us", "replicas": 1})

    await session.answer(question.id, {"region": "eu", "replicas": 2}, by="ada")
    assert [await attempt.result()] == rig.marks == [Plan(region="eu", replicas=2)]
    assert await session.questions() == []


@both_styles
async def test_the_first_valid_answer_wins_and_one_of_the_wrong_type_changes_nothing(rig):
    @rig.subagent()
    async def agent(ctx):
        return await ctx.ask("Deploy?")

    session = await rig.start()
    attempt = await session.delegate(agent)
    (question,) = await questions(session)

    for wrong in ("yes", 1, None):
        with pytest.raises(InvalidInput, match="boolean"):
            await session.answer(question.id, wrong)
    assert await session.questions() == [question]

    await session.answer(question.id, False)
    with pytest.raises(Conflict, match="another answer"):
        await session.answer(question.id, True)
    assert await attempt.result() is False
    await session.answer(question.id, False)


async def test_an_answer_that_only_the_asker_can_find_invalid_is_asked_for_again(rig):
    @rig.subagent()
    async def agent(ctx):
        return (await ctx.ask("When?", datetime)).year

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt, "tomorrow")

    (again,) = await questions(session)
    assert again.text.startswith("When?") and "valid datetime" in again.text
    await replay(session, attempt, "2030-01-02T03:04:05Z")
    assert await attempt.result() == 2030


@both_styles
@pytest.mark.parametrize("unload_seconds", [UNLOAD, 300])
async def test_a_question_times_out_and_then_takes_no_answer(rig, unload_seconds):
    @rig.subagent()
    async def agent(ctx):
        try:
            await ctx.ask("Deploy?", timeout=0.1)
        except TimeoutError:
            return "timed out"

    session = await rig.start(unload_seconds=unload_seconds)

    assert await (await session.delegate(agent)).result() == "timed out"
    async for event in session.events():
        if event.question_id:
            break
    with pytest.raises(Conflict, match="timed out"):
        await session.answer(event.question_id, True)


async def test_the_question_of_a_cancelled_attempt_is_withdrawn(rig):
    @rig.subagent()
    async def agent(ctx):
        await ctx.ask("Deploy?")

    session = await rig.start()
    attempt = await session.delegate(agent)
    (question,) = await questions(session)
    await attempt.cancel()
    await ended(attempt)

    assert await session.questions() == []
    with pytest.raises(Conflict, match="stopped waiting"):
        await session.answer(question.id, True)


async def test_many_questions_are_withdrawn_and_removed_a_share_at_a_time(rig):
    @rig.subagent()
    async def curious(ctx):
        await asyncio.gather(*(ctx.ask(f"question {number}?") for number in range(300)))

    session = await rig.start()
    attempt = await session.delegate(curious)
    await questions(session, 300)

    await attempt.cancel()

    async def none_is_open():
        return not await session.questions()

    await until(none_is_open, "the withdrawal of every question")
    await session.delete()
    with Redis.from_url(rig.store.url) as client:
        await until(lambda: not client.keys("*:question*") + client.keys("*:asked:*"), "their removal")
