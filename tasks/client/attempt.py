"""The handle of an attempt."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any, Generic, TypeVar

from depute.records.attempts import AttemptRecord
from depute.records.errors import AttemptCancelled, AttemptFailed
from depute.records.executions import OutputPage
from depute.records.names import check_seconds, check_text, mint
from depute.records.prompt import receipt
from depute.records.results import StoredResult
from depute.records.values import Codec
from depute.tasks.commands.following import follow_output
from depute.tasks.core.definitions import Definition
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.inbox import output_of
from depute.tasks.delivery.parents import Observer
from depute.tasks.engine.inspection import Inspector

Out_co = TypeVar("Out_co", covariant=True)


def check_reason(runtime: Runtime, reason: str | None) -> None:
    if reason is not None:
        check_text("the reason", reason, runtime.settings.max_reason_bytes, "max_reason_bytes")


class Attempt(Generic[Out_co]):
    """A piece of delegated work. The handle can be dropped, and had again from `app.attempt`."""

    __slots__ = ("_definition", "_first_holder", "_notify", "id")

    def __init__(self, holder: Observer, id: str, definition: Definition | None = None, notify: str = "wake") -> None:
        self.id = id
        self._first_holder, self._definition, self._notify = holder, definition, notify

    def __repr__(self) -> str:
        return f"<Attempt {self.id}>"

    @property
    def _holder(self) -> Observer:
        return self._first_holder.heir

    @property
    def receipt(self) -> str:
        """What to tell a model that has just delegated."""
        return receipt(self._definition.name if self._definition else "the work", self.id, self._notify)

    async def record(self) -> AttemptRecord:
        """Its record as it stands. This consumes nothing."""
        return await self._holder.observe(
            "record", self.id, AttemptRecord, partial(Inspector(self._holder.runtime).record, self.id)
        )

    async def result(self, timeout: float | None = None) -> Out_co:
        """Waits for its output. On the parent's own handle this also counts as the result's delivery.

        Raises `AttemptFailed` if it ended otherwise, and `TimeoutError`, which cancels nothing.
        """
        check_seconds("timeout", timeout)
        for stored in await self._holder.results([self.id], "all", timeout):
            if stored.status == "completed":
                output: Out_co = await output_of(self._holder.runtime, stored, self._codec(stored))
                return output
            raise (AttemptCancelled if stored.status == "cancelled" else AttemptFailed)(await self.record())
        raise TimeoutError(f"attempt {self.id} has not ended within {timeout} s; it goes on")

    async def cancel(self, reason: str | None = None) -> None:
        """Cancels it and its descendants. It is safe to repeat, and the first reason is kept."""
        check_reason(self._holder.runtime, reason)
        await self._holder.act(
            "cancel", self.id, partial(self._holder.runtime.store.cancel, attempt_id=self.id, reason=reason)
        )

    async def steer(self, message: str, *, key: str | None = None) -> None:
        """Queues a message for its `ctx.messages()`, or a command's input. The same `key` queues it only once."""
        runtime = self._holder.runtime
        check_text("the message", message, runtime.settings.max_message_bytes, "max_message_bytes")
        steer = partial(
            runtime.store.steer,
            attempt_id=self.id,
            message=message,
            key=mint("msg") if key is None else runtime.check_id("key", key),
        )
        await self._holder.act("steer", [self.id, message, key], steer)

    def output(self, cursor: str | None = None, *, follow: bool = True) -> AsyncGenerator[OutputPage, None]:
        """What it logs and what its commands print, until it ends. Without `follow`, only what there is now."""
        return follow_output(self._holder.runtime, self.id, cursor, follow)

    def _codec(self, stored: StoredResult) -> Codec[Any] | None:
        definition = self._definition
        return definition._output if definition and definition._policy.version == stored.version else None
