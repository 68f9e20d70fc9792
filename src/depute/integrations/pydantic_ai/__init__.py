"""A pydantic-ai agent as a subagent, or as a session's parent."""

from depute.extras import require

require("pydantic-ai", "pydantic_ai")

from depute.integrations.pydantic_ai.agents import Parent, parent, subagent  # noqa: E402
from depute.integrations.pydantic_ai.running import run  # noqa: E402
from depute.integrations.pydantic_ai.transcripts import messages  # noqa: E402

__all__ = ["Parent", "messages", "parent", "run", "subagent"]
