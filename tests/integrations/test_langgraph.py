"""A graph as a subagent. An unloaded attempt has a new owner, as one whose worker was killed has."""

import operator
import os
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import get_runtime
from langgraph.types import RetryPolicy, interrupt
from pydantic import BaseModel

from depute import AttemptFailed, Budget, InvalidInput
from depute.integrations.langgraph import subagent
from depute.integrations.langgraph.checkpointer import JournalSaver
from depute.integrations.langgraph.differences import Values
from depute.tasks.core.unwrapping import unwrap
from tests.integrations.clients import chat_openai
from tests.integrations.model_server import Refuse, Say, call
from tests.integrations.owners import answer_for_a_new_owner, result_of
from tests.support.waiting import PATIENCE, until


def chain(state, *nodes, **options):
    graph = StateGraph(state)
    for node in nodes:
        graph.add_node(node, **options)
    for before, after in zip([START, *graph.nodes], graph.nodes, strict=False):
        graph.add_edge(before, after)
    return graph.compile()


def dig() -> str:
    """Digs."""
    return "earth"


async def test_the_checkpointer_passes_langgraphs_conformance_suite_and_a_new_one_reads_the_same(app):
    reports, compared = [], []

    @app.subagent()
    async def conform(ctx) -> None:
        owner = unwrap(ctx).owner

        @checkpointer_test(name="Depute")
        async def factory():
            with owner.enter_unordered(owner.identify("suite")):
                yield (saver := JournalSaver(owner))
                await owner.journal.load()
                compared.append([list(await listed(one)) for one in (saver, JournalSaver(owner))])

        async def listed(saver):
            return [one async for one in saver.alist(None)]

        reports.append(await validate(factory))

    async with app.local():
        await result_of(app, conform, None)

    results = reports[0].results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert reports[0].passed_all_base() and sum(result.tests_passed for result in results.values()) > 50
    assert all(written == read for written, read in compared) and any(written for written, _ in compared)


def test_a_long_value_that_is_edited_anywhere_is_stored_as_about_the_edit():
    values, value, versions = Values(), os.urandom(3_000_000), []
    for at in (0, len(value), 0, 1_500_000):
        value = value[:at] + os.urandom(1000) + value[at + 10 :]
        values.add(difference := values.difference("state", ("bytes", value)))
        assert len(difference.data) < 10_000 or not versions
        versions.append(value)
    assert [values.get(number)[1] == versions[number] for number in (2, 0, 3, 1)] == [True] * 4


async def test_each_task_of_a_graph_and_of_a_graph_inside_it_has_a_scope_of_its_own(unloading_app):
    class State(TypedDict):
        answers: Annotated[list, operator.add]

    async def spend(state):
        ctx = get_runtime().context
        await ctx.spend(tokens=5)
        await ctx.step("work", list)
        return {}

    def ask_twice(state):
        return {"answers": [interrupt("First?"), interrupt({"count": 2}, response_schema=int)]}

    inner = (
        StateGraph(State).add_sequence([("a", spend), ("ask", ask_twice), ("b", spend)]).add_edge(START, "a").compile()
    )

    async def nested(state):
        return await inner.ainvoke({"answers": []})

    outer = StateGraph(State).add_sequence([("a", spend), nested, ("b", spend)]).add_edge(START, "a").compile()
    graph = subagent(unloading_app, outer, name="graph", context=lambda ctx: ctx)

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(graph, {"answers": ["given"]})
        assert (await answer_for_a_new_owner(attempt, session, None)).text == "First?"
        [second] = await until(session.questions)
        with pytest.raises(InvalidInput):
            await session.answer(second.id, "two")
        assert (await answer_for_a_new_owner(attempt, session, 2)).data == {"count": 2}

        assert await attempt.result(PATIENCE) == {"answers": ["given", None, 2]}
        assert (await attempt.record()).usage.tokens == 20


async def test_a_blocking_node_repeats_no_model_call_that_came_before_its_interrupt(unloading_app, models):
    model = chat_openai("m")
    models.scripts["m"] = lambda request: f"draft {len(models.requests)}"

    def write(state):
        drafts = [model.invoke("Write.").text, "".join(chunk.text for chunk in model.stream("Write."))]
        return {"messages": [AIMessage(drafts[interrupt(drafts)])]}

    writer = subagent(unloading_app, chain(MessagesState, write), name="writer")
    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(writer, "go")
        assert (await answer_for_a_new_owner(attempt, session, 1)).data == ["draft 1", "draft 2"]
        assert await attempt.result(PATIENCE) == "draft 2"
        assert (await attempt.record()).usage.turns == len(models.requests) == 2

    assert (await model.ainvoke("Outside a subagent.")).text == "draft 3"


async def test_a_tool_node_with_several_calls_repeats_none_that_had_ended(unloading_app, models):
    dug = []

    def dig() -> str:
        """Digs."""
        dug.append(True)
        return "earth"

    async def confirm() -> str:
        """Asks."""
        return str(await get_runtime().context.ask("Go on?"))

    model = chat_openai("m").bind_tools([dig, confirm])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([dig, confirm]))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    digger = subagent(unloading_app, graph.compile(), name="digger", subagents=["echo"], context=lambda ctx: ctx)
    calls = [call("dig"), call("confirm"), call("delegate", subagent="echo", input="a")]
    models.scripts["m"] = lambda request: calls if not request.turn else str("echo:a" in request.text)

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(digger, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "True"
        assert len(await session.processes()) == 2
    assert len(dug) == 1 and models.requests[-1].replies[:2] == ["earth", "True"]


class Finding(BaseModel):
    text: str


@pytest.mark.parametrize("strategy", [None, ToolStrategy, ProviderStrategy])
async def test_an_agent_with_no_tools_of_its_own_delegates_and_gives_a_structured_response(app, models, strategy):
    agent = create_agent(chat_openai("m"), response_format=strategy and strategy(Finding), name="finder")
    finder = subagent(app, agent, subagents=["echo"], output_type=Finding if strategy else str)
    last = [call("Finding", text="found")] if strategy is ToolStrategy else '{"text": "found"}'
    models.scripts["m"] = [
        [call("delegate", subagent="echo", input="a", continues=None)],
        [call("wait_subagent")],
        last,
    ]

    async with app.local():
        assert await result_of(app, finder) == (Finding(text="found") if strategy else last)
    assert models.requests[-1].text.count("echo:a") == 1 and len(models.requests) == 3


async def test_an_approval_for_each_call_is_a_yes_or_no_too(app, models):
    middleware = [HumanInTheLoopMiddleware({"dig": True}, interrupt_mode="per_call")]
    digger = subagent(
        app, create_agent(chat_openai("m", use_responses_api=True), [dig], middleware=middleware, name="d")
    )
    models.scripts["m"] = [[call("dig")], "Done."]

    async with app.local():
        session = app.session("s")
        attempt = await session.delegate(digger, "go")
        [question] = await until(session.questions)
        await session.answer(question.id, False)
        assert await attempt.result(PATIENCE) == "Done."
    assert question.data == {"tool": "dig", "arguments": {}} and "denied" in models.requests[-1].replies[0]


async def test_a_fallback_is_tried_before_any_wait_and_a_tools_own_503_is_no_overload(app, models):
    class Unavailable(Exception):
        status_code = 503

    model, tries = chat_openai("main").with_fallbacks([chat_openai("spare")]), []
    models.scripts |= {"main": lambda request: Refuse(503), "spare": lambda request: "Done."}

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    def fail(state):
        tries.append(True)
        raise Unavailable("the shop is down")

    graph = subagent(app, chain(MessagesState, think, fail), name="graph")
    async with app.local():
        with pytest.raises(AttemptFailed, match="the shop is down"):
            await result_of(app, graph)
    assert [request.model for request in models.requests] == ["main", "spare"] and len(tries) == 1


async def test_a_retry_policy_asks_the_model_anew_and_loses_no_steering(app, models):
    model = chat_openai("m")
    models.scripts["m"] = lambda request: "7" if len(models.requests) > 1 else "seven"

    async def count(state):
        await until(lambda: steered)
        return {"messages": [AIMessage(str(int((await model.ainvoke(state["messages"])).text)))]}

    policy, steered = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError), []
    counter = subagent(app, chain(MessagesState, count, retry_policy=policy), name="counter")
    async with app.local():
        attempt = await app.session("s").delegate(counter, "Count.")
        steered.append(await attempt.steer("Use digits."))
        assert await attempt.result(PATIENCE) == "7"
    assert [request.text.count("Use digits.") for request in models.requests] == [1, 1]


async def test_an_entrypoint_is_a_subagent_too(unloading_app):
    doubled = []

    @task
    async def double(number):
        doubled.append(number)
        return number * 2

    @entrypoint()
    async def calculate(number):
        return await double(number) + interrupt("Plus?")

    calculator = subagent(unloading_app, calculate, name="calculator", input_type=int)
    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(calculator, 4)
        await answer_for_a_new_owner(attempt, session, 1)
        assert (await attempt.result(PATIENCE), doubled) == (9, [4])


@pytest.mark.parametrize("is_blocking", [False, True])
async def test_an_entrypoints_task_does_not_get_the_calls_of_one_that_had_ended(unloading_app, models, is_blocking):
    model = chat_openai("m")
    models.scripts["m"] = lambda request: f"draft {len(models.requests)}"

    @task
    async def draft():
        await get_runtime().context.spend(tokens=1)
        return (await model.ainvoke("Write.")).text + await get_runtime().context.step("end", lambda: ".")

    @task
    def draft_blocking():
        return model.invoke("Write.").text + "."

    @entrypoint()
    async def write(topic):
        one = draft_blocking if is_blocking else draft
        return [await one(), interrupt("Another?"), await one()]

    writer = subagent(unloading_app, write, name="writer", context=lambda ctx: ctx)
    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(writer, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == ["draft 1.", True, "draft 2."]
        assert (await attempt.record()).usage.tokens == (20 if is_blocking else 22)


async def test_an_agent_that_a_blocking_tool_invokes_goes_on_with_its_next_model_call(unloading_app, models):
    dug = []

    def dig(place: str) -> str:
        """Digs."""
        dug.append(place if place == "here" or interrupt("There too?") else None)
        return "earth"

    digger = create_agent(chat_openai("helper"), [dig])

    def survey() -> str:
        """Asks the digger."""
        return digger.invoke({"messages": ["Dig."]})["messages"][-1].text

    boss = subagent(unloading_app, create_agent(chat_openai("m"), [survey], name="boss"))
    models.scripts["helper"] = [[call("dig", place="here")], [call("dig", place="there")], "Only earth."]
    models.scripts["m"] = [[call("survey")], "Done."]

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(boss, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
        assert (await attempt.record()).usage.turns == len(models.requests) == 5
        assert "".join([page.text async for page in attempt.output()]) == "Done.\n"
    assert dug == ["here", "there"]


async def test_an_agent_that_a_blocking_node_invokes_on_its_messages_may_delegate(app, models):
    agent = create_agent(chat_openai("m"), [dig])

    def pass_on(state):
        return agent.invoke(state)

    graph = subagent(app, chain(MessagesState, pass_on), name="graph", subagents=["echo"])
    models.scripts["m"] = [[call("delegate", subagent="echo", input="a")], [call("wait_subagent")], "Done."]

    async with app.local():
        assert await result_of(app, graph) == "Done."
    assert models.requests[-1].text.count("echo:a") == 1


async def test_the_values_of_a_config_reach_the_nodes_and_are_not_stored(app, monkeypatch):
    stored, stock = [], Values.difference
    monkeypatch.setattr(Values, "difference", lambda *given: stored.append(given[2][1]) or stock(*given))

    def check(state, config):
        return {"messages": [AIMessage(str(len(config["configurable"]["api_key"])))]}

    config = {"configurable": {"api_key": "sk-made-up"}}
    graph = subagent(app, chain(MessagesState, check), name="graph", config=config)
    async with app.local():
        assert await result_of(app, graph) == "10"
    assert stored and not any(b"sk-made-up" in one for one in stored)


async def test_a_named_agent_goes_on_from_the_summary_that_its_graph_made(app, models):
    summarising = SummarizationMiddleware(chat_openai("summary"), trigger=("messages", 3), keep=("messages", 1))
    chat = subagent(app, create_agent(chat_openai("m"), middleware=[summarising], name="chat"), subagents=["echo"])
    models.scripts |= {"m": lambda request: "Yes.", "summary": lambda request: f"gist {len(models.to('summary'))}"}

    async with app.local():
        for prompt in ("one", "two", "three"):
            await result_of(app, chat, prompt, agent_id="a")

    assert "gist 1" in (last := models.to("summary")[-1]).text and "Human: one" not in last.text and not last.tools
    assert len(models.requests[-1].messages) == 2


@pytest.mark.heavy
async def test_a_deep_agents_files_and_subagents_outlast_its_owner(unloading_app, models):
    from deepagents import create_deep_agent

    helper = {"name": "digger", "description": "Digs.", "system_prompt": "Dig.", "model": chat_openai("helper")}
    helper |= {"tools": [dig], "interrupt_on": {"dig": True}}
    deep = subagent(
        unloading_app, create_deep_agent(chat_openai("m"), subagents=[helper], name="deep"), subagents=["echo"]
    )
    models.scripts["helper"] = [Say("Digging.", [call("dig")]), "Only earth."]
    models.scripts["m"] = [
        [call("write_file", file_path="/notes.txt", content="fencing tokens")],
        [call("task", subagent_type="digger", description="Dig here.")],
        [call("read_file", file_path="/notes.txt")],
        "Done.",
    ]

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(deep, "go", budget=Budget(turns=6))
        await until(session.questions)
        await attempt.steer("be brief")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
        assert (await attempt.record()).usage.turns == len(models.requests) == 6
        assert "".join([page.text async for page in attempt.output()]) == "Done.\n"

    last, helped = models.requests[-1], models.to("helper")[-1]
    assert "Only earth." in last.replies[1] and "fencing tokens" in last.replies[2] and last.text.count("be brief") == 1
    assert "delegate" in last.tools and "delegate" not in helped.tools and "be brief" not in helped.text


def test_what_cannot_be_a_subagent_is_refused_when_it_is_declared(app, models):
    agent = create_agent(chat_openai("m"))
    for given, options, problem in [
        (StateGraph(MessagesState), {}, "a compiled graph, not StateGraph"),
        (agent, {}, "no name"),
        (create_agent(chat_openai("m"), interrupt_before=["model"]), {"name": "a"}, "call interrupt"),
        (agent, {"name": "a", "context": {}}, "context is a function"),
        (agent, {"name": "a", "overload_retries": -1}, "overload_retries"),
        (agent, {"name": "a", "limits": "openai"}, "limits is a list"),
        (agent, {"name": "a", "reserve": 4000}, "reserve takes"),
        (agent, {"name": "a", "timout": 1}, "timeout"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            subagent(app, given, **options)
