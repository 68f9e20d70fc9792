"""The tools that a model is given, as users hold them."""

from collections.abc import Mapping
from typing import Any, Literal

from depute.records.errors import InvalidInput
from depute.tasks.tools.replies import Reply
from depute.tasks.tools.toolset import Tools


class Toolset:
    """Lets a model start, follow and stop background work: its own session's, or in an attempt its own children."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def __unwrap__(self) -> Tools:
        return self._tools

    def schemas(self, format: Literal["openai", "anthropic"] = "openai") -> list[dict[str, Any]]:
        """The `tools` of a Chat Completions or Messages request. An attempt that may not delegate has none."""
        specs = self._tools.specs()
        if format == "openai":
            return [{"type": "function", "function": spec._asdict()} for spec in specs]
        if format == "anthropic":
            return [{"name": name, "description": text, "input_schema": schema} for name, text, schema in specs]
        raise InvalidInput(f"the format is 'openai' or 'anthropic', not {format!r:.80}")

    async def call(self, name: str, arguments: Mapping[str, Any] | str | None, call_id: str) -> Reply:
        """Runs a model's tool call. A repeat starts nothing twice, and a model's mistake is a reply, not an error."""
        return await self._tools.call(name, arguments, call_id)

    async def results(self, *, wait: bool = False) -> Reply:
        """Takes the unread results, as text for a model that is empty if there are none.

        With `wait`, it first lets all unread work end. Results that do not fit come with the next call.
        """
        return await self._tools.results(wait)
