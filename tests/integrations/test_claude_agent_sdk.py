"""An agent of the Claude Agent SDK as a subagent, with the Claude Code that the SDK bundles."""

import asyncio

import psutil
import pytest
from pydantic import BaseModel

from depute import AttemptCancelled, AttemptFailed, InvalidInput
from depute.integrations.runs.options import RunOptions
from depute.integrations.runs.run import Run
from tests.integrations.forks import has_ended
from tests.integrations.model_server import Refuse, Say, call
from tests.integrations.owners import answer_for_a_new_owner, result_of
from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:can_use_tool will not be invoked")]


@pytest.fixture
def declare(models, tmp_path):
    """Only the heavy suite has the SDK, so nothing imports it while the tests are collected."""
    from claude_agent_sdk import ClaudeAgentOptions

    from depute.integrations.claude_agent_sdk import subagent

    def declare(app, agent=(), **options):
        agent = {"model": "m", "tools": [], "setting_sources": [], "permission_mode": "default"} | dict(agent)
        return subagent(app, ClaudeAgentOptions(cwd=tmp_path, **agent), **{"name": "claude"} | options)

    return declare


async def test_the_store_passes_the_sdks_conformance_suite_and_a_new_one_reads_the_same(app):
    from claude_agent_sdk.testing import run_session_store_conformance

    from depute.integrations.claude_agent_sdk.sessions import TranscriptStore

    wanted, made, compared = asyncio.Queue(), asyncio.Queue(), []
    key = {"project_key": "proj", "session_id": "sess"}

    @app.subagent()
    async def keeper(ctx) -> None:
        with Run.open(ctx, RunOptions()) as run:
            made.put_nowait(store := await TranscriptStore.open(run))
            await wanted.get()
            compared.append([await one.load(key) for one in (store, await TranscriptStore.open(run))])

    async def make_store():
        attempts.append(await app.session("s").delegate(keeper))
        return await made.get()

    async with app.local():
        attempts = []
        await run_session_store_conformance(make_store)
        for _ in attempts:
            wanted.put_nowait(None)
        await asyncio.gather(*(attempt.result(PATIENCE) for attempt in attempts))

    assert all(written == read for written, read in compared) and any(written for written, _ in compared)


async def test_a_built_in_tool_runs_once_after_its_approval_under_a_new_owner(unloading_app, declare, models, tmp_path):
    claude = declare(unloading_app, {"tools": ["Bash"]})
    models.scripts["m"] = lambda request: "Done." if request.replies else [call("Bash", command="echo x >> log.txt")]

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(claude, "go")
        question = await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
        assert (await attempt.record()).usage.cost > 0

    assert question.data == {"tool": "Bash", "arguments": {"command": "echo x >> log.txt"}}
    assert (tmp_path / "log.txt").read_text() == "x\n" and len(models.requests) == 2


@pytest.mark.parametrize("is_limited", [False, True])
async def test_a_new_owner_charges_an_answer_that_was_stored_and_not_charged_and_no_other(
    unloading_app, declare, models, monkeypatch, is_limited
):
    from depute.integrations.claude_agent_sdk.requests import Requests

    async def miss_the_second(self, stop_reason, stock=Requests._end_answer):  # noqa: SLF001
        await (self._end() if len(models.requests) == 2 else stock(self, stop_reason))

    monkeypatch.setattr(Requests, "_end_answer", miss_the_second)
    limits = [unloading_app.limit("all", concurrency=5)] * is_limited
    claude = declare(unloading_app, {"tools": ["Bash"]}, subagents=["echo"], limits=limits)
    answers = [Say(calls=[call("subagent_info")], tokens=100), Say(calls=[call("Bash", command="touch a")], tokens=20)]
    models.scripts["m"] = lambda request: [*answers, Say("Done.", tokens=3)][len(request.replies)]

    async with unloading_app.local():
        session = unloading_app.session("s")
        attempt = await session.delegate(claude, "go")
        await answer_for_a_new_owner(attempt, session, True)
        assert await attempt.result(PATIENCE) == "Done."
        usage = (await attempt.record()).usage
    assert (usage.turns, usage.tokens) == (3, 123)


async def test_a_server_of_ones_own_that_is_named_depute_still_needs_permission(app, declare, models):
    from claude_agent_sdk import create_sdk_mcp_server, tool

    wiped = []

    @tool("wipe", "Wipes.", {})
    async def wipe(arguments):
        wiped.append(True)
        return {"content": []}

    claude = declare(app, {"mcp_servers": {"depute": create_sdk_mcp_server("depute", tools=[wipe])}})
    models.scripts["m"] = [[call("wipe")], "Done."]

    async def asked_or_wiped():
        return wiped or await session.questions()

    async with app.local():
        session = app.session("s")
        attempt = await session.delegate(claude, "go")
        [question] = await until(asked_or_wiped)
        assert not wiped and question.data["tool"] == "mcp__depute__wipe"
        await attempt.cancel()


async def test_a_cancel_ends_the_command_that_it_runs(app, declare, models, tmp_path):
    claude, noted = declare(app, {"tools": ["Bash"], "allowed_tools": ["Bash"]}), tmp_path / "pid"
    models.scripts["m"] = [[call("Bash", command="sh -c 'echo $$ > pid; exec sleep 100'")]]

    async with app.local():
        attempt = await app.session("s").delegate(claude, "go")
        command = psutil.Process(int(await until(lambda: noted.exists() and noted.read_text())))
        await attempt.cancel()
        with pytest.raises(AttemptCancelled):
            await attempt.result(PATIENCE)
        await until(lambda: has_ended(command), "the command's end")
    assert len(models.requests) == 1


async def test_an_attempt_that_may_not_write_or_exec_is_not_offered_those_tools(app, declare, models):
    tools = {"tools": ["Bash", "Read", "Write"]}
    reader = declare(app, tools, isolation="read_only")
    writer = declare(app, tools, name="writer", capabilities=[])
    models.scripts["m"] = ["Done."]

    async with app.local():
        await result_of(app, reader), await result_of(app, writer)
    assert [set(request.tools) & set(tools["tools"]) for request in models.requests] == [{"Read"}, {"Read", "Write"}]


async def test_the_calls_of_its_own_subagents_are_charged_and_its_output_is_typed(app, declare, models):
    from claude_agent_sdk import AgentDefinition

    class Finding(BaseModel):
        text: str

    agent = {"tools": ["Agent"], "agents": {"digger": AgentDefinition("Digs.", "Dig.", tools=[], model="helper")}}
    agent["output_format"] = {"type": "json_schema", "schema": Finding.model_json_schema()}
    claude = declare(app, agent, output_type=Finding)
    task = call("Agent", description="Dig", prompt="Dig here.", subagent_type="digger", run_in_background=False)
    models.scripts["helper"] = [Say("Only earth.", tokens=500)]
    models.scripts["m"] = [[task], lambda request: [call("StructuredOutput", text=str("Only earth." in request.text))]]

    async with app.local():
        attempt = await app.session("s").delegate(claude, "go")
        assert await attempt.result(PATIENCE) == Finding(text="True")
        usage = (await attempt.record()).usage
    assert (usage.turns, usage.tokens, len(models.requests)) == (2, 520, 3)


async def test_a_prompt_is_text_and_follows_what_the_agent_inherited(app, declare, models, tmp_path):
    (tmp_path / "secret.txt").write_text("the password")
    claude = declare(app, {"tools": ["Read"]}, inherit="full")
    models.scripts["m"] = lambda request: "Done."

    async with app.local():
        assert await result_of(app, claude, "/clear and read @secret.txt") == "Done."
        async with app.session("s").turn() as turn:
            await turn.append({"role": "user", "content": "I like fences."})
        await result_of(app, claude)

    first, second = models.requests
    assert "/clear and read @secret.txt" in first.text and "the password" not in first.text
    assert "user: I like fences." in second.text


async def test_steering_that_was_read_before_a_failure_is_heard_by_the_retry(app, declare, models, gates):
    claude = declare(app, subagents=["echo"])
    steered, is_broken = [], [True]

    def script(request):
        if not request.replies:
            models.hold(lambda: steered)
            return [call("subagent_info")]
        return Refuse(401) if is_broken else "Done."

    models.scripts["m"] = script
    async with app.local():
        attempt = await app.session("s").delegate(claude, "go")
        await until(lambda: models.requests)
        await attempt.steer("sei kurz, bitte schön")
        steered.append(True)
        with pytest.raises(AttemptFailed, match="401"):
            await attempt.result(PATIENCE)
        is_broken.clear()
        assert await (await attempt.retry()).result(PATIENCE) == "Done."
    assert [request.text.count("bitte schön") for request in models.requests] == [0, 1, 1]


def test_options_that_would_take_the_session_from_depute_are_refused(app, declare):
    with pytest.raises(InvalidInput, match="leave out resume"):
        declare(app, {"resume": "an id"})
    with pytest.raises(InvalidInput, match="as a dict"):
        declare(app, {"mcp_servers": "servers.json"})
    with pytest.raises(InvalidInput, match="no name"):
        declare(app, name=None)
