"""An agent's exported run replays with no request to its model and no call of its tools."""

from pydantic_ai import Agent

from depute.integrations.pydantic_ai import subagent
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.replay.checking import Check
from depute.testing import replay
from tests.integrations.clients import model
from tests.integrations.model_server import Say, call
from tests.support.waiting import PATIENCE, until


async def test_a_pydantic_ai_agent_is_checked_while_it_runs_and_replayed_once_it_has_ended(app, models):
    agent, dug, released = Agent(model("digger"), name="digger"), [], []

    @agent.tool_plain
    def dig() -> str:
        dug.append(True)
        return "earth"

    def last_answer(request):
        models.hold(lambda: released)
        return "Only earth."

    models.scripts["digger"] = [Say("Let me look.", [call("dig"), call("dig")]), last_answer]
    digger = subagent(app, agent)

    async with app.local():
        attempt = await app.session("chat").delegate(digger, "Dig.")
        await until(lambda: len(models.requests) == 2)
        report, live = await Check(unwrap(app), PATIENCE).run(None), await attempt.export()
        released.append(True)
        await attempt.result(PATIENCE)
        ended = await attempt.export()

    assert (report.findings, report.replayed, report.partly_replayed) == ([], 1, 0)
    assert (await replay(app, live)).stopped_at == "a call of model()"
    assert (await replay(app, ended)).output == "Only earth."
    assert (len(models.requests), len(dug)) == (2, 2)
