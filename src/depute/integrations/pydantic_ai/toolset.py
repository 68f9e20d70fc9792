"""Depute's tools, as a toolset of pydantic-ai's."""

from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from depute.tasks.client.toolset import Toolset
from depute.tasks.core.unwrapping import unwrap


class _AsSent:
    """Leaves the arguments for Depute to check, so that a model's mistakes use up none of the agent's retries."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> dict[str, Any]:
        return {"arguments": input}

    def validate_python(self, input: Any, **options: Any) -> dict[str, Any]:
        return {"arguments": input}


class Tools(AbstractToolset[Any]):
    """pydantic-ai wraps no step around a toolset of this kind, and these calls journal themselves."""

    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._definitions = [
            ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)
            for name, description, schema in unwrap(toolset).specs()
        ]

    @property
    def is_empty(self) -> bool:
        return not self._definitions

    @property
    def id(self) -> str:
        return "depute"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            definition.name: ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=_AsSent())
            for definition in self._definitions
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        call_id = f"{ctx.run_id}/{ctx.run_step}/{ctx.tool_call_id}"
        return str(await self._toolset.call(name, tool_args["arguments"], call_id))
