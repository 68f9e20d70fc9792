"""The retry tool, which a pydantic-ai agent has only if the application asks for it."""

from pydantic_ai import Agent

from depute.integrations.pydantic_ai import parent, subagent
from tests.integrations.clients import attempt_in, model
from tests.integrations.model_server import call


async def test_a_parent_can_retry_only_if_it_is_asked_for_that(app, models):
    plain = parent(app, Agent(model("chat")), profile="plain")
    able = parent(app, Agent(model("chat")), profile="able", retry=True)

    async with app.local():
        old = await app.session("s").delegate("echo", "a", delay=600, notify="none")
        await old.cancel()
        models.scripts["chat"] = ["No.", [call("retry_subagent", attempt_id=old.id)], "Retried."]
        await plain.run("s", "again")
        await able.run("s", "again")

        assert await app.attempt((await old.record()).retried_by).result() == "echo:a"
    assert ["retry_subagent" in request.tools for request in models.requests] == [False, True, True]


async def test_a_subagent_retries_its_own_child_and_is_given_the_result(app, models):
    lead, calls = subagent(app, Agent(model("lead"), name="lead"), subagents=["flaky"], retry=True), []

    @app.subagent()
    async def flaky(ctx) -> str:
        await ctx.step("paid", calls.append, "paid")
        calls.append("tried")
        assert calls.count("tried") > 1
        return "mended"

    models.scripts["lead"] = [
        [call("delegate", subagent="flaky")],
        lambda request: [call("wait_subagent", attempt_ids=[attempt_in(request.replies[0])])],
        lambda request: [call("retry_subagent", attempt_id=attempt_in(request.replies[0]))],
        "Done.",
        "Done.",
    ]
    async with app.local():
        await (await app.session("s").delegate(lead, "go")).result()

    assert (calls, models.requests[-1].text.count("mended")) == (["paid", "tried", "tried"], 1)
