"""An agent of the Claude Agent SDK as a subagent."""

from depute.extras import require

require("claude-agent-sdk", "claude_agent_sdk", "mcp")

from depute.integrations.claude_agent_sdk.running import subagent  # noqa: E402

__all__ = ["subagent"]
