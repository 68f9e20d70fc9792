from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner

from depute.integrations.openai_agents import run, tools
from tests.integrations.clients import openai_client
from tests.integrations.model_server import Refuse, call
from tests.support.waiting import until

QUIET = RunConfig(tracing_disabled=True)


def make_agent(**options):
    return Agent(name="chat", model=OpenAIChatCompletionsModel("chat", openai_client()), **options)


async def test_an_agent_delegates_and_a_continuation_brings_the_result(app, models, gates):
    agent = make_agent()
    mistake = ("delegate", '{"subagent": ')
    models.scripts["chat"] = [[call("delegate", subagent="held", input="g"), mistake], "Started.", "It passed.", "Bye."]

    @app.continuation()
    async def wake(turn):
        await run(turn, agent, run_config=QUIET)

    async with app.local():
        session = app.session("s")
        async with session.turn() as turn:
            assert (await run(turn, agent, "go", run_config=QUIET)).final_output == "Started."
        gates["g"].set()
        await until(lambda: len(models.requests) == 3)
        async with session.turn() as turn:
            await run(turn, agent, "thanks", run_config=QUIET)

    started, refused = models.requests[1].replies
    assert started.startswith("Started held") and "not valid JSON" in refused
    assert models.requests[3].text.count("passed:g") == models.requests[3].text.count("It passed.") == 1
    assert agent.tools == []


async def test_the_tools_alone_serve_an_agent_that_keeps_its_own_history(app, models):
    models.scripts["chat"] = [[call("delegate", subagent="echo", input="a")], [call("wait_subagent")], "Done."]

    async with app.local():
        await Runner.run(make_agent(tools=tools(app.session("s"), ["echo"])), "go", run_config=QUIET)

    assert "echo:a" in models.requests[-1].replies[-1]


async def test_what_a_continuation_waited_for_is_shown_again_when_it_is_retried(app, models, gates):
    agent = make_agent()

    def script(request):
        if len(models.requests) == 1:
            return [call("wait_subagent")]
        return Refuse(500) if len(models.requests) == 2 else "Seen."

    models.scripts["chat"] = script

    @app.continuation(retries=1)
    async def wake(turn):
        await run(turn, agent, run_config=QUIET)

    async with app.local():
        session = app.session("s")
        await session.delegate("held", "g")
        await session.delegate("echo", "a")
        await until(lambda: models.requests)
        gates["g"].set()
        transcript = str(await until(session.transcript))

    assert "passed:g" in models.requests[1].replies[0]
    assert transcript.count("passed:g") == transcript.count("echo:a") == 1


async def test_an_agent_can_retry_only_if_its_run_is_asked_for_that(app, models):
    async with app.local():
        session = app.session("s")
        old = await session.delegate("echo", "a", delay=600)
        await old.cancel()
        models.scripts["chat"] = ["No.", [call("retry_subagent", attempt_id=old.id)], "Retried."]
        for options in ({}, {"retry": True}):
            async with session.turn() as turn:
                await run(turn, make_agent(), "again", run_config=QUIET, **options)

        assert await app.attempt((await old.record()).retried_by).result() == "echo:a"
    assert ["retry_subagent" in request.tools for request in models.requests] == [False, True, True]


async def test_an_agent_can_schedule_only_if_its_run_is_asked_for_that(app, models):
    make = call("schedule", action="make", name="daily", subagent="echo", input="a", every=86_400)
    models.scripts["chat"] = ["No.", [make], "Made."]
    async with app.local():
        session = app.session("s")
        for options in ({}, {"schedules": True}):
            async with session.turn() as turn:
                await run(turn, make_agent(), "daily", run_config=QUIET, **options)

        assert [one.name for one in await session.schedules()] == ["daily"]
    assert ["schedule" in request.tools for request in models.requests] == [False, True, True]
