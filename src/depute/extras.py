"""Optional dependencies."""

from importlib.util import find_spec

from depute.records.errors import DeputeError

_PACKAGES = {
    "web": "fastapi uvicorn prometheus-client",
    "pydantic-ai": "'pydantic-ai-slim[openai]'",
    "mcp": "mcp",
    "blobs": "obstore",
    "langchain": "langchain",
    "openai-agents": "openai-agents",
    "langgraph": "langgraph",
    "claude-agent-sdk": "claude-agent-sdk mcp",
}


def require(extra: str, *modules: str) -> None:
    """Raise a one-line error that says what to install, unless all these top-level modules can be imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise DeputeError(
            f"Depute's {extra} support needs {', '.join(missing)}, which this Python lacks. "
            f"Run: pip install {_PACKAGES[extra]}"
        )
