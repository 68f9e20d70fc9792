"""One agent, as each library writes it. Its tools are `look_up`, and `deploy`, which needs an approval."""

import os
from importlib import import_module

from tests.integrations.clients import chat_openai, model, openai_client
from tests.support.marks import gate, mark

LIBRARIES = ["pydantic_ai", "langgraph", "openai_agents", "claude_agent_sdk"]


async def look_up(topic: str) -> str:
    """Looks a topic up."""
    mark(f"look up {topic}")
    if topic.startswith("slow"):
        await gate(topic)
    return f"notes on {topic}" + (os.urandom(2000).hex() if topic.startswith("long") else "")


async def deploy(target: str) -> str:
    """Deploys."""
    mark(f"deploy {target}")
    return f"deployed {target}"


def pydantic_ai():
    from pydantic_ai import Agent, Tool

    return Agent(model("m"), tools=[look_up, Tool(deploy, requires_approval=True)]), {}


def langgraph():
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    return create_agent(
        chat_openai("m"), [look_up, deploy], middleware=[HumanInTheLoopMiddleware({"deploy": True})]
    ), {}


def openai_agents():
    from agents import Agent, OpenAIResponsesModel, RunConfig, function_tool

    tools = [function_tool(look_up), function_tool(deploy, needs_approval=True)]
    agent = Agent(name="m", model=OpenAIResponsesModel("m", openai_client()), tools=tools)
    return agent, {"run_config": RunConfig(tracing_disabled=True), "max_turns": 50}


def claude_agent_sdk():
    from claude_agent_sdk import ClaudeAgentOptions, ToolAnnotations, create_sdk_mcp_server, tool

    def as_tool(function, argument):
        # Claude Code runs only read-only tools in parallel.
        @tool(function.__name__, function.__doc__, {argument: str}, annotations=ToolAnnotations(readOnlyHint=True))
        async def call(arguments):
            return {"content": [{"type": "text", "text": await function(**arguments)}]}

        return call

    assert os.environ["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")
    server = create_sdk_mcp_server("own", tools=[as_tool(look_up, "topic"), as_tool(deploy, "target")])
    options = {"tools": [], "mcp_servers": {"own": server}, "allowed_tools": ["mcp__own__look_up"]}
    return ClaudeAgentOptions(model="m", setting_sources=[], permission_mode="default", **options), {}


def declare(library, app, name, **options):
    agent, own = globals()[library]()
    return import_module(f"depute.integrations.{library}").subagent(app, agent, name=name, **own | options)
