"""An agent of the OpenAI Agents SDK as a subagent, or as a session's parent."""

from depute.extras import require

require("openai-agents", "agents")

from depute.integrations.openai_agents.running import subagent  # noqa: E402
from depute.integrations.openai_agents.turns import run, tools  # noqa: E402

__all__ = ["run", "subagent", "tools"]
