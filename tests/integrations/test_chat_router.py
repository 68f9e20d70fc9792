"""What the chat's router shows of the entries that each integration stores."""

import pytest
from agents import Agent as OpenAIAgent
from agents import OpenAIChatCompletionsModel, RunConfig
from pydantic_ai import Agent

from depute.integrations import openai_agents, pydantic_ai
from tests.integrations.clients import openai_client
from tests.integrations.model_server import call
from tests.web.chats import Page, site_of
from tests.web.conftest import listening


def with_pydantic_ai(app):
    pydantic_ai.parent(app, Agent("openai-chat:chat", system_prompt="A secret."))


def with_openai_agents(app):
    agent = OpenAIAgent(name="chat", model=OpenAIChatCompletionsModel("chat", openai_client()))

    @app.continuation()
    async def answer(turn):
        await openai_agents.run(turn, agent, run_config=RunConfig(tracing_disabled=True))


@pytest.mark.parametrize("declare", [with_pydantic_ai, with_openai_agents])
async def test_only_what_was_said_is_shown_and_an_edit_starts_afresh(app, models, gates, declare):
    declare(app)
    models.scripts["chat"] = [[call("delegate", subagent="held", input="g")], "Started.", "It passed."]

    async with app.local(), listening(site_of(app)) as http:
        page = Page(http)
        first = await page.send("m1", "go")
        gates["g"].set()

        assert first.text == "Started." and "reset-step" not in first.types
        await page.until_shown("user: go", "assistant: Started.", "assistant: It passed.")
        models.scripts["chat"] = ["Fine."]
        await page.send("m1", "never mind", messageId="m1")
        assert await page.lines() == ["user: never mind", "assistant: Fine."]
