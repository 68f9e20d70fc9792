"""Who has a handle decides what its calls do. An observer only looks, and a session consumes its own results."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json

from depute.records.encoding.surveys import Limit
from depute.records.errors import InvalidInput, StoreUnavailable
from depute.records.names import check_text, new_id
from depute.records.options import Delegation
from depute.records.settings import Settings
from depute.records.traits import ROOT, Traits
from depute.records.values import JSON
from depute.store.bindings.binding import Fence
from depute.tasks.core.declarations import Declaration, Target
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import background_loop
from depute.tasks.delivery.inbox import Inbox, SessionInbox
from depute.tasks.delivery.transcripts import read_transcript
from depute.tasks.engine.requests import Request
from depute.tasks.engine.signals import Signal

T = TypeVar("T")


class Script(Protocol):
    """One that anyone may call, and that an owner calls with its fence and the identity of a journal entry."""

    def __call__(self, fence: Fence | None, /, *, identity: str | None) -> Awaitable[str]: ...


class Observer:
    def __init__(self, runtime: Runtime, inbox: Inbox | None = None) -> None:
        self.runtime, self.inbox = runtime, inbox or Inbox(runtime)

    @property
    def current(self) -> "Observer":
        """Who has its handles now. Those of a turn that has ended pass to its session."""
        return self

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Where the sync wrappers run its calls."""
        return background_loop("calls")

    async def settings(self) -> Settings:
        """The settings to check its caller's values against."""
        return await self.runtime.store.fresh_settings()

    async def observe(self, call: str, arguments: object, kind: type[T], read: Callable[[], Awaitable[T]]) -> T:
        """Reads something that changes. The other arguments are for the journal of a running attempt."""
        return await read()

    async def act(self, call: str, arguments: object, script: Script) -> Any:
        """Runs a script that has an effect, and returns the value of its entry."""
        return from_json(await script(None, identity=None))["value"]

    async def check_reason(self, reason: str | None) -> None:
        if reason is not None:
            check_text("the reason", reason, (await self.settings()).max_reason_bytes, "max_reason_bytes")

    async def cancel(self, attempt_id: str, reason: str | None) -> None:
        await self.check_reason(reason)
        await self.act("cancel", attempt_id, partial(self.runtime.store.cancel, attempt_id=attempt_id, reason=reason))

    async def cancel_run(self, run_id: str, reason: str | None) -> None:
        await self.check_reason(reason)
        await self.act("cancel", run_id, partial(self.runtime.store.cancel_run, run_id=run_id, reason=reason))

    async def steer(self, attempt_id: str, message: str, key: str | None) -> None:
        runtime = self.runtime
        check_text("the message", message, (await self.settings()).max_message_bytes, "max_message_bytes")
        stored_key = new_id("msg") if key is None else runtime.check_id("key", key)
        steer = partial(runtime.store.steer, attempt_id=attempt_id, message=message, key=stored_key)
        await self.act("steer", [attempt_id, message, key], steer)

    async def signal(self, target: str, name: str, value: object, key: str | None) -> None:
        """Sends a signal to `target`, which is an attempt or a run."""
        self.runtime.check_id("a signal's name", name)
        signal = Signal(self.runtime, await self.settings(), value, key)
        await self.act("signal", [target, name, signal.text, key], partial(signal.send, target=target, name=name))


class Parent(Observer, ABC):
    session_id: str
    profile: str
    traits: Traits
    metadata: str | None = None
    """What its writes are to store as the session's metadata, as JSON."""

    @property
    def key_scope(self) -> str:
        """The scope within which its keys are unique."""
        return ""

    async def resolve(self, target: Target) -> Declaration:
        return await self.runtime.resolve(target)

    async def checked(self, target: Target, check: Callable[[Declaration], T]) -> T:
        """Finds the declaration, and calls `check` with it once the settings are up to date."""
        declaration = await self.resolve(target)
        try:
            await self.settings()
        except StoreUnavailable:
            check(declaration)  # bad input is the first thing to tell of
            raise
        return check(declaration)

    async def request(
        self, target: Target, inputs: Iterable[object], options: Mapping[str, Any], many: bool
    ) -> Request:
        """Checks a delegation, for `accept`."""

        def check(declaration: Declaration) -> Request:
            if declaration.kind == "workflow":
                raise InvalidInput(f"{declaration.name} is a workflow; use start for it")
            return Request(
                self.runtime, declaration, inputs, options, parent=self.traits, profile=self.profile, many=many
            )

        return await self.checked(target, check)

    @abstractmethod
    async def accept(self, request: Request) -> list[str]:
        """Stores the request's attempts, and returns their ids."""

    @abstractmethod
    async def transcript(self, compacted: bool) -> list[Any]: ...


class SessionParent(Parent):
    def __init__(
        self, runtime: Runtime, session_id: str, profile: str, metadata: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(runtime, SessionInbox(runtime, session_id))
        self.session_id, self.profile, self.traits = session_id, profile, ROOT
        if metadata is not None:
            settings, given = runtime.settings, Delegation.parse("the session", {"metadata": metadata}).metadata
            JSON.encode("metadata", given, settings, limit=Limit(settings.max_metadata_bytes, "max_metadata_bytes"))
            self.metadata = JSON.dump("metadata", given, None, has_bytes=False)

    async def accept(self, request: Request) -> list[str]:
        request.key_within(self.key_scope)
        accept = partial(self.runtime.store.accept, None, session_id=self.session_id, metadata=self.metadata)
        return await request.send(accept, request.items)

    async def transcript(self, compacted: bool) -> list[Any]:
        return await read_transcript(self.runtime.store, self.session_id, compacted=compacted)
