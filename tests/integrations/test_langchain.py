import asyncio
import os

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from depute import InvalidInput
from depute.integrations.langchain import DeputeMiddleware
from tests.integrations.model_server import Refuse, call
from tests.support.waiting import until, until_record


def make_agent(*tools, middleware=None, **options):
    model = ChatOpenAI(model="chat", base_url=os.environ["OPENAI_BASE_URL"], max_retries=0, use_responses_api=False)
    return create_agent(model, tools, middleware=[middleware or DeputeMiddleware()], **options)


def config(turn):
    return {"configurable": {"thread_id": turn.session_id, "depute_turn": turn}}


def said(text):
    return {"messages": [("user", text)]}


async def test_an_agent_delegates_and_a_continuation_brings_the_result(app, models, gates):
    def clock() -> str:
        """Tells the time."""
        return "noon"

    agent = make_agent(clock, checkpointer=InMemorySaver())
    models.scripts["chat"] = [
        [call("delegate", subagent="held", input="g"), call("delegate", subagent="ecko"), call("clock")],
        "Started.",
        "It passed.",
    ]

    @app.continuation()
    async def wake(turn):
        state = await agent.ainvoke({"messages": []}, config(turn))
        await turn.append(state["messages"][-1].text)

    async with app.local():
        session = app.session("s")
        async with session.turn() as turn:
            await agent.ainvoke(said("go"), config(turn))
        gates["g"].set()

        assert await until(session.transcript) == ["It passed."]
    started, refused, time = models.requests[1].replies
    assert started.startswith("Started held") and "did you mean 'echo'" in refused and time == "noon"
    assert models.requests[2].text.count("passed:g") == 1


@pytest.mark.parametrize("how", ["pending", "waited for"])
async def test_a_result_that_a_checkpoint_kept_does_not_come_again_after_a_failed_turn(app, models, gates, how):
    agent = make_agent(checkpointer=InMemorySaver())

    def script(request):
        return "Seen." if "passed:g" in request.text else [call("wait_subagent")]

    models.scripts["chat"] = script
    async with app.local():
        session = app.session("s")
        attempt = await session.delegate("held", "g")
        if how == "pending":
            gates["g"].set()
            await until_record(attempt, execution_status="completed")
        with pytest.raises(ZeroDivisionError):
            async with session.turn() as turn:
                opener = asyncio.create_task(open_after_a_request(models, gates["g"]))
                await agent.ainvoke(said("news?"), config(turn))
                await opener
                raise ZeroDivisionError
        assert (await attempt.record()).delivery_status == "undelivered"

        async with session.turn() as turn:
            await agent.ainvoke(said("and now?"), config(turn))

        assert (await attempt.record()).delivery_status == "delivered"
    assert models.requests[-1].text.count("passed:g") == 1


async def open_after_a_request(models, gate):
    await until(lambda: models.requests)
    gate.set()


def test_a_blocking_graph_with_the_agent_as_a_node_has_the_tools(app, models):
    class State(MessagesState):
        depute_delivered: list[str]

    graph = StateGraph(State).add_node("agent", make_agent()).add_edge(START, "agent").compile()
    models.scripts["chat"] = [[call("delegate", subagent="echo", input="a")], [call("wait_subagent")], "Done."]

    with app.sync.local(), app.sync.session("s").turn() as turn:
        state = graph.invoke(said("go"), config(turn))

    assert state["messages"][-1].text == "Done." and models.requests[-1].text.count("echo:a") == 1
    assert len(state["depute_delivered"]) == 1


async def test_without_a_turn_the_error_says_how_to_pass_one(models):
    with pytest.raises(InvalidInput, match="depute_turn"):
        await make_agent().ainvoke(said("go"))


@pytest.mark.parametrize("beside", [[], [call("subagent_info")]], ids=["alone", "beside a valid call"])
async def test_arguments_that_are_not_json_get_an_error_reply(app, models, beside):
    models.scripts["chat"] = [[("delegate", "subagent=echo"), *beside], "Sorry."]

    async with app.local(), app.session("s").turn() as turn:
        state = await make_agent().ainvoke(said("go"), config(turn))

    assert state["messages"][-1].text == "Sorry." and len(models.requests[1].replies) == 1 + len(beside)
    assert any("JSON" in reply and "delegate" in reply for reply in models.requests[1].replies)


@pytest.mark.parametrize("is_kept", [False, True])
async def test_what_a_continuation_waited_for_is_seen_once_when_it_is_retried(app, models, gates, is_kept):
    agent = make_agent(checkpointer=InMemorySaver() if is_kept else None)

    def script(request):
        if len(models.requests) == 1:
            return [call("wait_subagent")]
        return Refuse(500) if len(models.requests) == 2 else "Seen."

    models.scripts["chat"] = script

    @app.continuation(retries=1)
    async def wake(turn):
        await agent.ainvoke({"messages": []}, config(turn))
        await turn.append("done")

    async with app.local():
        session = app.session("s")
        await session.delegate("held", "g")
        await session.delegate("echo", "a")
        await until(lambda: models.requests)
        gates["g"].set()
        await until(session.transcript)

    _, failed, last = models.requests
    assert "passed:g" in failed.replies[0]
    assert last.text.count("passed:g") == last.text.count("echo:a") == 1


async def test_an_agent_can_retry_only_if_the_middleware_is_asked_for_that(app, models):
    async with app.local():
        session = app.session("s")
        old = await session.delegate("echo", "a", delay=600)
        await old.cancel()
        models.scripts["chat"] = ["No.", [call("retry_subagent", attempt_id=old.id)], "Retried."]
        saver = InMemorySaver()
        for middleware in (DeputeMiddleware(), DeputeMiddleware(retry=True)):
            async with session.turn() as turn:
                await make_agent(middleware=middleware, checkpointer=saver).ainvoke(said("again"), config(turn))

        assert await app.attempt((await old.record()).retried_by).result() == "echo:a"
    assert ["retry_subagent" in request.tools for request in models.requests] == [False, True, True]


async def test_an_agent_can_schedule_only_if_the_middleware_is_asked_for_that(app, models):
    make = call("schedule", action="make", name="daily", subagent="echo", input="a", every=86_400)
    models.scripts["chat"] = ["No.", [make], "Made."]
    async with app.local():
        session, saver = app.session("s"), InMemorySaver()
        for middleware in (DeputeMiddleware(), DeputeMiddleware(schedules=True)):
            async with session.turn() as turn:
                await make_agent(middleware=middleware, checkpointer=saver).ainvoke(said("daily"), config(turn))

        assert [one.name for one in await session.schedules()] == ["daily"]
    assert ["schedule" in request.tools for request in models.requests] == [False, True, True]
