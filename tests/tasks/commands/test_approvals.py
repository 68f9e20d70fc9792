import asyncio
from contextlib import suppress

import pytest

from depute import AttemptFailed, Conflict, Depute, testing
from tests.support.waiting import until, until_record


async def test_an_answer_reaches_the_command_and_a_replay_of_a_finished_one_asks_nobody():
    def approve(ctx) -> str:
        program = ctx.exec(["head", "-1"], background=True)
        program.send(f"{program.ask('How many?', int)}\n")
        program.wait()
        with pytest.raises(Conflict, match="has ended"):
            program.ask("More?")
        return program.output

    assert await testing.run(Depute().subagent()(approve), answers={"How many?": 3}) == "3\n"


async def test_a_question_is_withdrawn_when_its_command_ends_or_its_time_is_up(app, tmp_path):
    @app.subagent()
    async def approve(ctx) -> None:
        program = await ctx.exec(["sh", "-c", "until [ -e stop ]; do sleep 0.02; done"], cwd=tmp_path, background=True)
        with pytest.raises(TimeoutError):
            await program.ask("Quick?", timeout=0)
        with suppress(TimeoutError):
            await asyncio.wait_for(program.ask("Cancelled?"), 0.05)
        with pytest.raises(Conflict, match="withdrawn"):
            await program.ask("Edit?")
        await ctx.receive("end")

    session = app.session("s")
    attempt = await session.delegate(approve)
    [question] = await until_asked(session, "Edit?")

    (tmp_path / "stop").touch()

    await until_record(attempt, waiting_reason="signal")
    assert await session.questions() == []
    with pytest.raises(Conflict):
        await session.answer(question.id, True)
    await attempt.signal("end")
    await attempt.result(60)


async def test_a_command_that_runs_again_is_not_handed_the_answer_of_its_last_run(app):
    @app.subagent()
    async def approve(ctx) -> None:
        program = await ctx.exec(["sh", "-c", 'read answer; [ "$answer" = False ]'], background=True)
        await program.send(f"{await program.ask('Allow?')}\n")
        await program.wait()

    session = app.session("s")
    attempt = await session.delegate(approve)
    await session.answer((await until(session.questions))[0].id, True)
    with pytest.raises(AttemptFailed):
        await attempt.result(60)

    retry = await attempt.retry()

    await session.answer((await until(session.questions))[0].id, False)
    await retry.result(60)


@pytest.mark.parametrize("instead", ["another question", "a wait", "a wait in a step"])
async def test_a_replay_withdraws_the_question_that_it_no_longer_asks_and_keeps_the_others(local, instead):
    app = await local(unload_seconds=0)

    @app.subagent()
    async def fickle(ctx) -> None:
        async def first():
            if ctx.generation == 1:
                await ctx.ask("Old?")
            await (ctx.ask("New?") if instead == "another question" else ctx.receive("never"))

        async def kept():
            await ctx.ask("Kept?")

        changing = ctx.step("first", first) if instead == "a wait in a step" else first()
        await asyncio.gather(changing, ctx.step("kept", kept), ctx.receive("wake"))

    session = app.session("s")
    attempt = await session.delegate(fickle)
    await until_record(attempt, waiting_reason="question", owner_lease=None)
    before = {question.text: question.id for question in await session.questions()}

    await attempt.signal("wake")

    await until_record(attempt, generation=2, owner_lease=None)
    after = {question.text: question.id for question in await session.questions()}
    assert after.keys() == {"Kept?", "New?"} if instead == "another question" else after.keys() == {"Kept?"}
    assert after["Kept?"] == before["Kept?"]
    with pytest.raises(Conflict):
        await session.answer(before["Old?"], True)


async def test_an_answer_under_a_key_stands_when_only_the_wording_changes(local):
    app = await local(unload_seconds=0)

    @app.subagent()
    async def ask(ctx) -> bool:
        return await ctx.ask(f"Run {ctx.generation}?", key="go")

    session = app.session("s")
    attempt = await session.delegate(ask)
    await until_record(attempt, waiting_reason="question", owner_lease=None)

    await session.answer((await session.questions())[0].id, True)

    assert await attempt.result(60) is True


async def until_asked(session, text):
    async def check():
        questions = await session.questions()
        return any(question.text == text for question in questions) and questions

    return await until(check, f"the question {text!r}")
