"""Who holds a handle decides what its calls do. An observer only looks; a session consumes its own results."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json

from depute.records.errors import DeputeError
from depute.records.names import mint
from depute.records.results import StoredResult
from depute.records.traits import ROOT, Traits
from depute.records.values import ANY
from depute.store.bindings.binding import Fence
from depute.store.store import Store
from depute.tasks.core.definitions import Definition
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import background_loop, spawn
from depute.tasks.delivery.inbox import Until, collect, collect_when_ended, deadline_in, until_ended, watch
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.requests import Request

T = TypeVar("T")


class Effect(Protocol):
    def __call__(self, fence: Fence | None, /, *, identity: str | None) -> Awaitable[str]: ...


class Observer:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @property
    def heir(self) -> "Observer":
        """Who holds its handles now."""
        return self

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Where the blocking twins run its calls."""
        return background_loop("calls")

    async def observe(self, call: str, arguments: object, kind: type[T], read: Callable[[], Awaitable[T]]) -> T:
        """Reads something that changes. The other arguments are for the journal of a running attempt."""
        return await read()

    async def act(self, call: str, arguments: object, script: Effect) -> Any:
        """Runs a script that has an effect, and returns the value of its entry."""
        return from_json(await script(None, identity=None))["value"]

    async def results(self, ids: Sequence[str], until: Until, timeout: float | None) -> list[StoredResult]:
        """Waits, and returns those that have ended."""
        return await self._results(ids, until, deadline_in(timeout))

    async def _results(self, ids: Sequence[str], until: Until, deadline: float, **holder: str) -> list[StoredResult]:
        store, results = self.runtime.store, []
        try:
            if len(ids) == 1:
                results = await collect_when_ended(store, ids[0], deadline, holder)
            else:
                await until_ended(store, ids, until, deadline, holder)
                results = await collect(store, ids, deadline, **holder)
        finally:
            if holder and len(results) < len(ids):
                let_go(store, ids, results, holder)
        return results


def let_go(store: Store, ids: Sequence[str], returned: Sequence[StoredResult], holder: dict[str, str]) -> None:
    """Ends a wait's hold on what it does not return, and gives back any of that which it had consumed."""

    async def release() -> None:
        with suppress(DeputeError):  # the holds then lapse by themselves
            await watch(store, rest, 0, release=True, give_back=True, **holder)

    def see_out(task: asyncio.Task[None]) -> None:
        if task.cancelled():  # by the end of its loop
            asyncio.run_coroutine_threadsafe(release(), background_loop("house"))

    if rest := list(set(ids) - {result.attempt_id for result in returned}):
        spawn(release()).add_done_callback(see_out)  # on this loop, so that it follows the wait's own calls


class Parent(Observer, ABC):
    session_id: str
    profile: str
    traits: Traits

    @property
    def key_scope(self) -> str:
        """Within which its keys are unique."""
        return ""

    async def resolve(self, target: Definition | str) -> Definition:
        return await self.runtime.resolve(target)

    @abstractmethod
    async def accept(self, request: Request) -> list[str]: ...

    @abstractmethod
    async def unread_results(self, until: Until, timeout: float | None) -> list[StoredResult]:
        """Waits for the children whose results it has not had."""

    def give_back(self, results: list[StoredResult]) -> None:
        """What `unread_results` returned never reached its caller."""

    @abstractmethod
    async def transcript(self) -> list[Any]: ...

    async def owed_to_session(self) -> list[str]:
        outstanding = await Inspector(self.runtime).outstanding(self.session_id)
        own = (record for record, _ in outstanding if not record.parent_attempt_id)
        return [record.attempt_id for record in own if record.delivery_status == "undelivered"]


class SessionParent(Parent):
    def __init__(self, runtime: Runtime, session_id: str, profile: str) -> None:
        super().__init__(runtime)
        self.session_id, self.profile, self.traits = session_id, profile, ROOT

    async def accept(self, request: Request) -> list[str]:
        request.key_within(self.key_scope)
        return await request.send(partial(self.runtime.store.accept, None, session_id=self.session_id), request.items)

    async def results(self, ids: Sequence[str], until: Until, timeout: float | None) -> list[StoredResult]:
        return await self._results(ids, until, deadline_in(timeout), session_id=self.session_id, claim_id=mint("wait"))

    async def unread_results(self, until: Until, timeout: float | None) -> list[StoredResult]:
        deadline = deadline_in(timeout)
        while ids := await self.owed_to_session():
            claim_id = mint("wait")  # the last round may still be letting go of its own
            ended = await self._results(ids, until, deadline, session_id=self.session_id, claim_id=claim_id)
            # Another wait or a turn may have been quicker, and a result goes to only one of them.
            if (own := [result for result in ended if result.delivered_claim_id == claim_id]) or not ended:
                return own
        return []

    def give_back(self, results: list[StoredResult]) -> None:
        if results and (claim_id := results[0].delivered_claim_id):
            ids = [result.attempt_id for result in results]
            let_go(self.runtime.store, ids, [], {"session_id": self.session_id, "claim_id": claim_id})

    async def transcript(self) -> list[Any]:
        return await read_transcript(self.runtime.store, self.session_id)


async def read_transcript(
    store: Store, session_id: str, start: int = 0, stop: int | None = None, agent_id: str | None = None
) -> list[Any]:
    entries: list[Any] = []
    read = partial(store.read_transcript, session_id=session_id, agent_id=agent_id, stop=stop)
    while start + len(entries) != stop and (page := await read(start=start + len(entries))):
        entries += (ANY.decode("a transcript entry", text) for text in page)
    return entries
