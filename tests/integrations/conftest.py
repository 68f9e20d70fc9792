import asyncio
import os
from collections import defaultdict

import pytest

from depute import Depute
from tests.integrations.model_server import ModelServer


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def models(monkeypatch, tmp_path):
    """Every OpenAI client and every Claude Code, of the test and of its processes, talks to this server."""
    server = ModelServer()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    monkeypatch.setenv("MARKS", str(tmp_path / "marks"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    yield server
    server.close()
    assert not server.violations


@pytest.fixture
def gates():
    return defaultdict(asyncio.Event)


@pytest.fixture
def app(gates):
    app = Depute()

    @app.subagent()
    async def echo(ctx, text: str) -> str:
        """Says the text again."""
        return f"echo:{text}"

    @app.subagent()
    async def held(ctx, gate: str) -> str:
        """Ends when its gate opens."""
        await gates[gate].wait()
        return f"passed:{gate}" + "".join(f" heard:{message}" for message in await ctx.messages())

    @app.subagent()
    async def broken(ctx) -> None:
        raise RuntimeError("it broke")

    return app


@pytest.fixture
def unloading_app():
    app = Depute(unload_seconds=0.05)

    @app.subagent()
    async def echo(ctx, text: str) -> str:
        return f"echo:{text}"

    return app
