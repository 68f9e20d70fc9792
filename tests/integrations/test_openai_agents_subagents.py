"""An agent of the OpenAI Agents SDK as a subagent. An unloaded attempt has a new owner, which replays it."""

import json
import sys

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    CustomTool,
    GuardrailFunctionOutput,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    ToolOutputImage,
    Usage,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServerStdio
from openai.types.responses import Response
from pydantic import BaseModel

from depute import AttemptFailed, InvalidInput, RetryAfter
from depute.integrations.openai_agents import subagent
from tests.integrations.clients import openai_client
from tests.integrations.model_formats import Responses
from tests.integrations.model_server import Say, call
from tests.integrations.owners import answer_for_a_new_owner, result_of
from tests.support.waiting import PATIENCE

CONFIG = RunConfig(tracing_disabled=True)


class Finding(BaseModel):
    text: str


def model(name):
    return OpenAIChatCompletionsModel(name, openai_client())


@function_tool(needs_approval=True)
def deploy() -> str:
    return "deployed"


@pytest.fixture
def dug():
    return []


@pytest.fixture
def dig(dug):
    @function_tool
    def dig() -> Finding:
        dug.append(True)
        return Finding(text="earth")

    return dig


async def test_agents_that_are_handed_off_to_are_journaled_and_may_delegate(unloading_app, models, dig, dug):
    first = Agent(name="first", model="first", tools=[dig])
    third = Agent(name="third", model=model("third"), tools=[deploy], output_type=Finding)
    second = Agent(name="second", model=model("second"), tools=[dig], handoffs=[handoff(third), first])
    first.handoffs = [second]
    triage = subagent(unloading_app, first, run_config=CONFIG, subagents=["echo"])
    script = [[call("dig")], [call("transfer_to_second")], [call("dig"), call("delegate", subagent="echo", input="a")]]
    script += [[call("wait_subagent")], [call("transfer_to_third")], [call("deploy")], '{"text": "found"}']
    models.scripts = dict.fromkeys(["first", "second", "third"], script)

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(triage, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == {"text": "found"}
        assert (await attempt.record()).usage.tokens == 70

    assert [request.model for request in models.requests] == ["first"] * 2 + ["second"] * 3 + ["third"] * 2
    assert len(dug) == 2 and models.requests[-1].replies[0] == "text='earth'"
    assert models.requests[-1].text.count("echo:a") == 1 and first.tools == [dig]


async def test_agents_that_are_tools_or_guardrails_are_journaled_and_charged(unloading_app, models, dig, dug):
    @input_guardrail
    async def is_safe(context, agent, input):
        verdict = await Runner.run(Agent(name="judge", model=model("judge")), input, run_config=CONFIG)
        return GuardrailFunctionOutput(None, tripwire_triggered=verdict.final_output != "Safe.")

    helper = Agent(name="helper", model=model("helper"), tools=[dig, deploy]).as_tool("help", "Helps.")
    agent = Agent(name="boss", model=model("boss"), tools=[helper], input_guardrails=[is_safe], output_type=Finding)
    boss = subagent(unloading_app, agent, run_config=CONFIG, subagents=["echo"])
    models.scripts["judge"] = ["Safe."]
    models.scripts["helper"] = [[call("dig")], [call("deploy")], "Helped."]
    models.scripts["boss"] = [[call("help", input="please")], lambda request: json.dumps({"text": request.replies[0]})]

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(boss, "go")
        await answer_for_a_new_owner(attempt, session, False)
        assert await attempt.result(PATIENCE) == Finding(text="Helped.")
        assert (await attempt.record()).usage.turns == len(models.requests) == 6

    last = models.to("helper")[-1]
    assert len(dug) == 1 and "deployed" not in last.text and "delegate" not in last.tools


async def test_retry_after_in_a_tool_is_waited_for_and_any_other_error_goes_to_the_model(app, models):
    errors = [ValueError("no such place"), RetryAfter(0)]

    @function_tool
    def fetch() -> str:
        raise errors.pop()

    fetcher = subagent(app, Agent(name="fetcher", model=model("m"), tools=[fetch]), run_config=CONFIG, stream=False)
    models.scripts["m"] = [[call("fetch")], "Done."]

    async with app.local():
        attempt = await app.session("s").delegate(fetcher, "go")
        assert await attempt.result(PATIENCE) == "Done."
        assert (await attempt.record()).generation == 2
    assert not errors and len(models.requests) == 2 and "error" in models.requests[-1].replies[0]


@pytest.mark.parametrize("stream", [True, False])
async def test_an_answer_that_is_cut_short_fails_the_agent_and_is_still_charged(app, models, monkeypatch, stream):
    whole, frame = Responses.whole, Responses.frame
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    monkeypatch.setattr(Responses, "whole", lambda self: whole(self) | cut)
    monkeypatch.setattr(
        Responses,
        "frame",
        staticmethod(lambda event: frame(event).replace("response.completed", "response.incomplete")),
    )
    agent = Agent(name="writer", model=OpenAIResponsesModel("m", openai_client()))
    writer = subagent(app, agent, run_config=CONFIG, stream=stream)
    models.scripts["m"] = [Say("Once upon", tokens=700)]

    async with app.local():
        with pytest.raises(AttemptFailed, match="max_output_tokens") as failure:
            await result_of(app, writer)
    assert (failure.value.record.usage.turns, failure.value.record.usage.tokens) == (1, 700)


async def test_a_tools_image_and_the_runs_context_reach_their_places(app, models):
    @function_tool
    def look(context: RunContextWrapper) -> ToolOutputImage:
        return ToolOutputImage(image_url=f"data:image/png;base64,{context.context}")

    agent = Agent(name="looker", model="m", tools=[look])
    looker = subagent(app, agent, run_config={"tracing_disabled": True}, context=lambda ctx: ctx.session_id)
    models.scripts["m"] = [[call("look")], "Done."]

    async with app.local():
        await result_of(app, looker)
    assert models.requests[-1].messages[-1]["content"] == [
        {"type": "input_image", "image_url": "data:image/png;base64,s"}
    ]


async def test_shell_and_custom_tools_are_journaled(unloading_app):
    ran, inputs = [], []
    calls = [
        {"type": "shell_call", "call_id": "a", "status": "completed", "action": {"commands": ["ls"]}},
        {"type": "custom_tool_call", "call_id": "b", "name": "note", "input": "milk"},
        {"type": "function_call", "call_id": "c", "name": "deploy", "arguments": "{}"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]

    class Scripted(Model):
        stream_response = None

        async def get_response(self, input, **request):
            inputs.append(input)
            item = calls[len(inputs) - 1] | {"id": f"item_{len(inputs)}"}
            response = ModelResponse(output=[], usage=Usage(), response_id=None)
            response.output = Response.model_construct(output=[item]).output
            return response

    def shell(request):
        ran.append("shell")
        return ShellResult(output=[ShellCommandOutput(stdout="a.py")])

    def note(context, text):
        ran.append("note")
        return f"noted {text}"

    tools = [ShellTool(executor=shell), CustomTool("note", "Notes.", note), deploy]
    agent = subagent(unloading_app, Agent(name="a", model=Scripted(), tools=tools), run_config=CONFIG, stream=False)

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(agent, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
    assert ran == ["shell", "note"] and "a.py" in str(inputs[-1]) and "noted milk" in str(inputs[-1])


@pytest.mark.heavy
async def test_the_tools_of_an_mcp_server_are_journaled(unloading_app, models, tmp_path):
    marks = tmp_path / "dug"
    program = f"""
from mcp.server.mcpserver import MCPServer
server = MCPServer("garden")
@server.tool()
def dig() -> str:
    open({str(marks)!r}, "a").write("x")
    return "earth"
server.run()
"""
    models.scripts["m"] = [[call("dig")], [call("deploy")], "Done."]
    server = MCPServerStdio(
        {"command": sys.executable, "args": ["-c", program]}, client_session_timeout_seconds=PATIENCE
    )
    agent = Agent(name="digger", model=model("m"), tools=[deploy], mcp_servers=[server])
    digger = subagent(unloading_app, agent, run_config=CONFIG)

    async with server, unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(digger, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
    assert marks.read_text() == "x" and "earth" in models.requests[-1].replies[0]


def test_what_cannot_be_journaled_is_refused_when_it_is_declared(app):
    with pytest.raises(InvalidInput, match="not str"):
        subagent(app, "assistant")
    with pytest.raises(InvalidInput, match="cannot journal the ApplyPatchTool"):
        subagent(app, Agent(name="a", tools=[ApplyPatchTool(editor=object())]))
