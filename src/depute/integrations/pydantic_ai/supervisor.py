"""What happens between an agent's model calls: results, steering, budgets and approvals."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, AgentNode, NodeResult
from pydantic_ai.messages import ToolCallPart, UserPromptPart
from pydantic_ai.models import ModelRequestContext

from depute.integrations.pydantic_ai.budgets import Meter
from depute.integrations.pydantic_ai.transcripts import Results, Steering
from depute.integrations.runs.approvals import approve
from depute.records.names import clip
from depute.tasks.client.context import Context
from depute.tasks.client.toolset import Toolset
from depute.tasks.core.unwrapping import unwrap

_LAST_CALL = "Your budget is nearly spent, so your tools are gone. Give your final answer now, from what you have."


class Supervisor(AbstractCapability[Any]):
    def __init__(self, context: Context, tools: Toolset, meter: Meter, opening: str) -> None:
        """`opening` is the results that go with the first request."""
        self._context, self._tools, self._opening = context, tools, opening
        self._is_turn, self._traits = unwrap(context).owner.is_turn, unwrap(context).owner.traits
        self._meter = meter
        self._is_last_call = False
        self.heard: list[UserPromptPart] = []
        """What has steered a turn. A sent message joins the transcript as it is read, so it is not stored again."""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def before_node_run(self, ctx: RunContext[Any], *, node: AgentNode[Any]) -> AgentNode[Any]:
        await self._meter.charge(ctx.usage, ctx.run_step)
        if Agent.is_model_request_node(node):
            if self._opening:
                ctx.enqueue(Results.of(self._opening))
                self._opening = ""
            self._is_last_call = await self._meter.is_nearly_spent() or self._is_last_call
            await self._deliver(ctx, wait=self._is_last_call)
            if self._is_last_call:
                ctx.enqueue(_LAST_CALL)
        return node

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if Agent.is_end_node(result):
            await self._meter.charge(ctx.usage, ctx.run_step)
            # A turn's children belong to its session, and what they return later starts a continuation.
            # Steering that comes this late likewise gets a turn of its own.
            if not self._is_turn and not self._is_last_call:
                await self._deliver(ctx, wait=True)
        return result

    async def _deliver(self, ctx: RunContext[Any], wait: bool) -> None:
        """What is queued joins the next request after its tool results, or makes one if the agent meant to end."""
        while results := await unwrap(self._tools).results(wait, is_between_calls=True):
            ctx.enqueue(Results.of(results))
            if not self._is_last_call:
                break
        for message in await self._context.messages():
            if self._is_turn:
                self.heard.append(UserPromptPart(message))
            ctx.enqueue(self.heard[-1] if self._is_turn else Steering.of(message))

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        return [] if self._is_last_call else [tool for tool in tool_defs if self._permits(tool.metadata or {})]

    def _permits(self, metadata: dict[str, Any]) -> bool:
        if self._traits.read_only and metadata.get("writes"):
            return False
        return "capability" not in metadata or self._traits.allows(metadata["capability"])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._is_last_call:
            parameters = request_context.model_request_parameters
            request_context.model_request_parameters = replace(parameters, native_tools=[])
        return request_context

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        async def ask(call: ToolCallPart) -> tuple[str, bool]:
            key = f"{ctx.run_step}/{clip(call.tool_call_id, 256)}"
            return call.tool_call_id, await approve(self._context, call.tool_name, call.args_as_dict(), key)

        if not requests.approvals:
            return None
        return requests.build_results(approvals=dict(await asyncio.gather(*map(ask, requests.approvals))))
