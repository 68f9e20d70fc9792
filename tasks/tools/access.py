"""What a model may see, and how it takes results: in a bare session, or journaled in a turn or an attempt."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from depute.records.attempts import AttemptRecord
from depute.records.errors import NotFound
from depute.records.names import mint
from depute.records.options import StepPolicy
from depute.records.prompt import nameable
from depute.records.results import StoredResult
from depute.records.values import ANY
from depute.tasks.core.leases import persist
from depute.tasks.delivery.attempt_parent import RunParent
from depute.tasks.delivery.inbox import Until, collect, deadline_in, until_ended
from depute.tasks.delivery.parents import Parent, let_go
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.steps import run_step
from depute.tasks.journal.journal import DEADLINE, value_entry

T = TypeVar("T")
# Clients of a bare session, such as MCP's, commonly give up on a call after a minute.
SESSION_WAIT_SECONDS = 50


class Reach(ABC):
    def __init__(self, parent: Parent) -> None:
        self.parent, self.runtime = parent, parent.runtime

    def sees(self, record: AttemptRecord) -> bool:
        return record.parent_session_id == self.parent.session_id and record.kind != "turn"

    async def record(self, attempt_id: str) -> AttemptRecord:
        """Another's attempt looks just like one that does not exist."""
        with suppress(NotFound):
            if self.sees(record := await Inspector(self.runtime).record(attempt_id)):
                return record
        raise NotFound(f"you have no attempt {attempt_id!r:.80}; subagent_info lists your work")

    async def sees_work_of(self, attempt_id: str | None) -> bool:
        """Whether it may see a run or an execution of its session that belongs to this attempt, or to none."""
        return True

    async def outstanding(self) -> list[AttemptRecord]:
        found = await Inspector(self.runtime).outstanding(self.parent.session_id)
        return [record for record, _ in found if self.sees(record)]

    async def unread(self) -> list[str]:
        return await self.parent.owed_to_session()

    async def once(self, key: str | None, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work, unless a journal has what it returned."""
        return await work()

    async def look(self, read: Callable[[], Awaitable[T]]) -> T:
        """Reads the store. An attempt rides out an outage here, as in its other calls."""
        return await read()

    async def taken_before(self) -> list[list[StoredResult]]:
        """The batches that tool calls took before a crash or a retry, and have not replayed since."""
        return []

    @abstractmethod
    async def take(self, ids: Sequence[str] | None, until: Until, timeout: float | None) -> list[StoredResult]:
        """Waits for these attempts or else the unread ones, and consumes as many results as one reply can name."""


class SessionReach(Reach):
    async def take(self, ids: Sequence[str] | None, until: Until, timeout: float | None) -> list[StoredResult]:
        store, holder = self.runtime.store, {"session_id": self.parent.session_id, "claim_id": mint("wait")}
        awaited = await self.unread() if ids is None else ids
        deadline = deadline_in(SESSION_WAIT_SECONDS if timeout is None else timeout)
        chosen: list[str] = []
        taken: list[StoredResult] = []
        try:
            ended = await until_ended(store, awaited, until, deadline, holder) if timeout != 0 else awaited
            chosen = [result.attempt_id for result in nameable(await collect(store, ended, deadline))]
            taken = await collect(store, chosen, deadline, **holder)
        finally:
            let_go(store, awaited if timeout != 0 else chosen, taken, holder)
        # Another wait or a turn may have been quicker, and an unread result goes to only one of them.
        return [result for result in taken if ids is not None or result.delivered_claim_id == holder["claim_id"]]


class RunReach(Reach):
    def __init__(self, parent: RunParent, excluded: Collection[str]) -> None:
        super().__init__(parent)
        self.run, self._scope, self._excluded = parent.run, parent.run.scope, excluded
        self._taking = asyncio.Lock()

    def sees(self, record: AttemptRecord) -> bool:
        return super().sees(record) and (self.run.is_turn or record.parent_attempt_id == self.run.attempt_id)

    async def sees_work_of(self, attempt_id: str | None) -> bool:
        if attempt_id and not self.run.is_turn:
            with suppress(NotFound):
                return bool(await self.record(attempt_id))
        return self.run.is_turn

    async def unread(self) -> list[str]:
        if self.run.is_turn:
            return [one for one in await self.look(super().unread) if one not in self._excluded]
        return self.run.journal.unread_children(self._scope)

    async def once(self, key: str | None, work: Callable[[], Awaitable[T]]) -> T:
        value: T = await run_step(
            self.run, "a tool call", self.run.scope.call("tool", None, key), work, ANY, StepPolicy()
        )
        return value

    async def look(self, read: Callable[[], Awaitable[T]]) -> T:
        return await persist(self.run.store, read)

    async def taken_before(self) -> list[list[StoredResult]]:
        reads = self.run.journal.reads_ahead(self.run.scope, "tool")
        batches = [[one for one in ids if one not in self._excluded] for ids in reads]
        return [await collect(self.run.store, ids) for ids in batches if ids]

    async def take(self, ids: Sequence[str] | None, until: Until, timeout: float | None) -> list[StoredResult]:
        run, identity = self.run, self.run.identify("take")
        if run.journal.get(identity) is None:
            awaited = await self.unread() if ids is None else ids
            if not awaited:
                return []
            if timeout != 0:
                deadline = await run.deadline(identity + DEADLINE, timeout)
                async with run.activity.wait(run.scope, "children", deadline) as wait:
                    await until_ended(run.store, awaited, until, deadline, on_block=wait.block, patient=True)
        async with self._taking:
            # The choice is journaled first: once they are consumed, a replay would not find them among the unread.
            chosen: Any = (await run.journal.once(identity, partial(self._choose, identity, ids)))["value"]
            return await self.parent.results(chosen, "all", None) if chosen else []

    async def _choose(self, identity: str, ids: Sequence[str] | None) -> str:
        ended = await collect(self.run.store, await self.unread() if ids is None else ids)
        chosen = [result.attempt_id for result in nameable(ended)]
        return await self.run.journal.write(identity, value_entry(ANY.dump("attempt ids", chosen, None)))
