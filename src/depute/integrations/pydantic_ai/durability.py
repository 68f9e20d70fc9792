"""Depute's journal as one of pydantic-ai's durable engines."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    conversation_id_from_run_id,
    record_durable_unit,
    replay_scope,
)
from pydantic_ai.exceptions import ModelTimeoutError
from pydantic_ai.models import Model

from depute.records.options import StepPolicy
from depute.records.values import ANY, JSON
from depute.tasks.client.context import Context
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.journal.calls import Call
from depute.tasks.journal.entries import Value

Body = Callable[[], Awaitable[object]]


class Journaled:
    """One run of an agent, in a scope of its own."""

    def __init__(self, context: Context, request_timeout: float | None) -> None:
        self.context, self._owner, self._request_timeout = context, unwrap(context).owner, request_timeout
        self._steps = unwrap(context).steps
        self.run_id = context.idempotency_key
        self._answers: Counter[int] = Counter()

    async def request(self, model_name: str, run_step: int, body: Body) -> object:
        """Only answers are journaled, whichever model gave them.

        So an error keeps its type for a fallback to judge, and a replay goes straight to the answer that was used.
        """
        owner = self._owner
        identity = owner.identify("model", key=f"{run_step}.{self._answers[run_step]}")
        is_new = identity not in owner.journal.entries

        async def ask(call: Call[Any]) -> Value:
            try:
                answer = await self._steps.try_once(call, body, self._request_timeout)
            except TimeoutError as error:
                raise ModelTimeoutError(model_name, f"{model_name} gave {error} (request_timeout)") from None
            return Value(JSON.encode("a model's answer", answer, owner.runtime.settings))

        entry = await self._steps.record(identity, ask, is_transient=True)
        assert isinstance(entry, Value)
        self._answers[run_step] += 1
        record_durable_unit(executed=is_new)
        return entry.parsed()

    async def step(self, name: str, call_id: str | None, body: Body) -> object:
        """Parallel calls of one tool share a name and start in any order, so the call's id tells them apart."""
        identity = self._owner.identify("unit", [name, call_id])
        is_new = identity not in self._owner.journal.entries
        value = await self._steps.run(f"step {name!r}", identity, body, ANY, StepPolicy())
        record_durable_unit(executed=is_new)
        return value


_current: ContextVar[Journaled] = ContextVar("depute_agent_run")


@asynccontextmanager
async def journaled(context: Context, identity: str, request_timeout: float | None) -> AsyncIterator[None]:
    """An agent with `Durability` that runs inside this is journaled."""
    with unwrap(context).owner.enter(identity, is_group=True):
        token = _current.set(Journaled(context, request_timeout))
        try:
            with replay_scope():
                yield
        finally:
            _current.reset(token)


class _Backend(JournalCallableOperationBackend[dict[str, Any]]):
    async def execute(
        self, *, operation_id: DurableOperationId, name: str, body: Body, cache_key: tuple[object, ...], config: Any
    ) -> object:
        if isinstance(operation_id, EventStreamHandlerId):
            return await body()  # the handler only passes on a model's text, which comes inside the request
        ctx = next((part for part in cache_key if isinstance(part, RunContext)), None)
        if isinstance(operation_id, ModelRequestId) and ctx:
            return await _current.get().request(operation_id.model_name, ctx.run_step, body)
        return await _current.get().step(name, ctx.tool_call_id if ctx else None, body)

    def execution_attempt(self) -> int:
        return _current.get().context.generation


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Depute", durable_unit_noun="step", durable_container_noun="attempt", codec=JSON_CODEC
    )

    @property
    def in_durable_context(self) -> bool:
        return _current.get(None) is not None

    def get_durable_operation_backend(self) -> _Backend:
        config = RoleBasedOperationConfig[dict[str, Any]](model={}, event={}, capability={}, tool={})
        return _Backend(agent_name=self.name, default_model_id=self.default_model_id, config=config)

    def get_default_run_id(self) -> str | None:
        return _current.get().run_id if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await super().before_run(ctx)
        # Steps run in this process, so a model from `agent.override` can serve them as well as the agent's own.
        if isinstance(ctx.model, Model) and ctx.model_id is None and self.agent and ctx.model is not self.agent.model:
            self.register_model("override", ctx.model)

    async def durable_sleep(self, seconds: float) -> None:
        await _current.get().context.sleep(max(seconds, 0))
