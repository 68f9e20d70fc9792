"""The schedule tool, which a pydantic-ai agent has only if the application asks for it."""

from pydantic_ai import Agent

from depute.integrations.pydantic_ai import parent
from tests.integrations.clients import model
from tests.integrations.model_server import call


async def test_a_parent_that_may_schedule_is_woken_by_each_result(app, models):
    plain = parent(app, Agent(model("chat")), profile="plain")
    able = parent(app, Agent(model("chat")), profile="able", schedules=True)
    make = call("schedule", action="make", name="daily", subagent="echo", input="a", every=86_400)
    models.scripts["chat"] = ["No.", [make], "Made.", "One.", "Two."]

    async with app.local() as local:
        await plain.run("s", "daily")
        await able.run("s", "daily")
        await local.advance(2 * 86_400)

    assert ["schedule" in request.tools for request in models.requests] == [False, True, True, True, True]
    assert models.requests[-1].text.count("echo:a") == 2
