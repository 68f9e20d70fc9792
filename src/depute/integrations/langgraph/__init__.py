"""A compiled LangGraph graph as a subagent, such as one from `create_agent` or `create_deep_agent`."""

from depute.extras import require

require("langgraph", "langgraph")

from depute.integrations.langgraph.running import subagent  # noqa: E402

__all__ = ["subagent"]
