"""Sent messages, steering and compaction with each agent library."""

import copy
from dataclasses import replace

import pytest
from agents import RunConfig
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelRequest, SystemPromptPart, UserPromptPart

from depute.integrations import openai_agents
from depute.integrations.pydantic_ai import messages, parent, subagent
from tests.integrations import test_langchain, test_openai_agents
from tests.integrations.clients import model
from tests.integrations.model_server import Refuse, call, text_of
from tests.support.chats import said, user
from tests.support.rig import ended, failure
from tests.support.waiting import PATIENCE, until


def with_pydantic_ai(app):
    parent(app, Agent(model("chat"), system_prompt="Be brief."), retries=0)


def with_langchain(app):
    agent = test_langchain.make_agent(checkpointer=InMemorySaver())

    @app.continuation(retries=0)
    async def answer(turn):
        state = await agent.ainvoke({"messages": []}, test_langchain.config(turn))
        await turn.append({"role": "assistant", "content": state["messages"][-1].text})


def with_openai_agents(app):
    @app.continuation(retries=0)
    async def answer(turn):
        await openai_agents.run(turn, test_openai_agents.make_agent(), run_config=RunConfig(tracing_disabled=True))


each_library = pytest.mark.parametrize("declare", [with_pydantic_ai, with_langchain, with_openai_agents])


def said_by_user(request):
    return [text_of(message) for message in request.messages if message["role"] == "user"]


@each_library
async def test_the_model_gets_each_sent_message_and_result_once_also_after_a_retry(app, models, declare):
    declare(app)
    answers = iter([Refuse(400), "Hello.", "Bye."])
    models.scripts["chat"] = lambda request: next(answers)

    async with app.local():
        session = app.session("s")
        await ended(await session.delegate("echo", "early", notify="inbox"))
        turn = await session.send("first words")
        await failure(turn)
        await (await turn.retry()).result(PATIENCE)
        await said(session, "second words")

        assert str(await session.transcript()).count("first words") == 1
    for request in models.requests:
        assert (request.text.count("first words"), request.text.count("echo:early")) == (1, 1)
    assert said_by_user(models.requests[-1])[-1] == "second words"
    assert models.requests[-1].text.count("Hello.") == 1


@each_library
async def test_steering_reaches_the_next_model_call_and_all_later_ones_once(app, models, declare):
    declare(app)
    released = []

    def script(request):
        models.hold(lambda: released)
        return [call("delegate", subagent="held", input="never")] if len(request.replies) < 2 else "Done."

    models.scripts["chat"] = script
    async with app.local():
        session = app.session("s")
        turn = await session.send("go")
        await until(lambda: models.requests)
        steered = await session.send("faster", if_busy="steer")
        released.append(True)

        assert await steered.result(PATIENCE) == await turn.result()
        await said(session, "thanks")
        assert str(await session.transcript()).count("faster") == 1
    assert [request.text.count("faster") for request in models.requests] == [0, 1, 1, 1]
    assert said_by_user(models.requests[1]) == ["go", "faster"]


@pytest.mark.parametrize("declare", [with_pydantic_ai, with_langchain])
async def test_a_message_that_is_other_json_is_shown_as_json(app, models, declare):
    declare(app)
    models.scripts["chat"] = lambda request: "Noted."

    async with app.local():
        await said(app.session("s"), {"clicked": "buy"}, "and?")

    assert [request.text.count('"clicked"') for request in models.requests] == [1, 1]


async def test_the_openai_integration_keeps_the_callers_own_input_filter(app, models):
    def shout(call):
        return replace(call.model_data, instructions="SHOUT")

    config = RunConfig(tracing_disabled=True, call_model_input_filter=shout)
    models.scripts["chat"] = ["OK"]
    async with app.local(), app.session("s").turn() as turn:
        await openai_agents.run(turn, test_openai_agents.make_agent(), "hi", run_config=config)

    assert "SHOUT" in models.requests[0].text


@pytest.mark.parametrize("kind", [UserPromptPart, SystemPromptPart])
@pytest.mark.parametrize("prepare", [list, copy.deepcopy])
async def test_a_processors_summary_is_paid_for_once_and_the_transcript_stays_whole(app, models, kind, prepare):
    summarised = []

    def summarise(history):
        if len(history) <= 8:
            return prepare(history)
        summarised.append(str(history))
        return [ModelRequest(parts=[kind(f"Summary {len(summarised)}.")]), *prepare(history[-1:])]

    parent(app, Agent(model("chat"), system_prompt="Be brief.", capabilities=[ProcessHistory(summarise)]))
    models.scripts["chat"] = lambda request: f"Answer {len(models.requests)}."
    async with app.local():
        session = app.session("s")
        await said(session, *(f"Question {number}." for number in range(1, 20)))

        whole = [part.content for message in messages(await session.transcript()) for part in message.parts]
        assert whole == [f"{word} {number}." for number in range(1, 20) for word in ("Question", "Answer")]
        assert len(await session.transcript(compacted=True)) <= 8
    assert len(summarised) == 4
    assert "Summary 3." in summarised[3]
    for request in models.requests[4:]:
        assert (request.text.count("Summary"), request.text.count("Be brief.")) == (1, 1)


async def test_a_cut_by_count_parts_no_call_from_its_result_and_drops_nothing_from_the_transcript(app, models):
    agent = Agent(model("chat"), name="digger", capabilities=[ProcessHistory(lambda history: history[-5:])])

    @agent.tool_plain
    def dig() -> str:
        return "earth"

    parent(app, agent)
    models.scripts["chat"] = lambda request: [call("dig")] if len(models.requests) % 5 else "Dug."
    async with app.local():
        session = app.session("s")
        await said(session, "one", "two")

        def kinds(entries):
            return [part.part_kind for message in messages(entries) for part in message.parts]

        assert kinds(await session.transcript()) == 2 * ["user-prompt", *4 * ["tool-call", "tool-return"], "text"]
        assert kinds(await session.transcript(compacted=True)) == [*2 * ["tool-call", "tool-return"], "text"]


async def test_a_small_edit_in_every_turn_does_not_store_the_history_again(app, models):
    def redact(history):
        return [
            replace(one, parts=[replace(part, content=part.content.replace("1234", "****")) for part in one.parts])
            for one in history
        ]

    parent(app, Agent(model("chat"), capabilities=[ProcessHistory(redact)]))
    models.scripts["chat"] = lambda request: "Noted."
    async with app.local():
        session = app.session("s")
        await said(session, "PIN 1234", "again 1234")

        assert await session.transcript(compacted=True) == await session.transcript()
        assert (await session.transcript())[0] == user("PIN 1234")
    assert "1234" not in models.requests[-1].text


async def test_a_named_agent_keeps_its_summary_too(app, models):
    def summarise(history):
        return (
            [ModelRequest(parts=[UserPromptPart("Summary.")]), history[-1]] if "old" in str(history[:-1]) else history
        )

    agent = Agent(model("chat"), name="helper", capabilities=[ProcessHistory(summarise)])
    helper = subagent(app, agent)
    models.scripts["chat"] = lambda request: "Done."
    async with app.local():
        for task in ("old", "second", "third"):
            await (await app.session("s").delegate(helper, task, agent_id="one")).result(PATIENCE)

    assert said_by_user(models.requests[-1]) == ["Summary.", "second", "third"]
