"""What a model may see, and how it takes results: in a bare session, or journaled in a turn or an attempt."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from depute.records.attempts import AttemptRecord
from depute.records.errors import NotFound
from depute.records.options import StepPolicy
from depute.records.results import StoredResult
from depute.records.values import ANY
from depute.tasks.delivery import retries
from depute.tasks.delivery.attempt_parent import AttemptParent
from depute.tasks.delivery.inbox import Reader, Until, read_results
from depute.tasks.delivery.parents import Parent
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.steps import Steps
from depute.tasks.journal.entries import Child
from depute.tasks.journal.inheritance import replacement_of

T = TypeVar("T")
# Clients of a bare session, such as MCP's, commonly give up on a call after a minute.
SESSION_WAIT_SECONDS = 50


class Access:
    """A bare session's access: all of its work, and nothing journaled."""

    def __init__(self, parent: Parent) -> None:
        self.parent, self.runtime = parent, parent.runtime
        self.speaks_for_session = True

    def sees(self, record: AttemptRecord) -> bool:
        return record.parent_session_id == self.parent.session_id and record.kind != "turn"

    def current_id(self, attempt_id: str) -> str:
        """Returns the id that an attempt has now. A model may know a child by its id from before a retry."""
        return attempt_id

    async def record(self, attempt_id: str) -> AttemptRecord:
        """Reads a record that the model may see. Another's attempt looks just like one that does not exist."""
        with suppress(NotFound):
            if self.sees(record := await Inspector(self.runtime).record(self.current_id(attempt_id))):
                return record
        raise NotFound(f"you have no attempt {attempt_id!r:.80}; subagent_info lists your work")

    async def sees_work_of(self, attempt_id: str | None) -> bool:
        """Whether it may see a run or an execution of its session that belongs to this attempt, or to none."""
        return True

    async def outstanding(self) -> list[AttemptRecord]:
        found = await Inspector(self.runtime).outstanding(self.parent.session_id)
        return [record for record, _ in found if self.sees(record)]

    async def unread(self) -> list[str]:
        return await self.parent.inbox.unread()

    async def retry(self, attempt_id: str, key: str) -> str:
        return await retries.retry(self.parent, attempt_id, None, None, key)

    async def once(self, key: str | None, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work, unless a journal has what it returned."""
        return await work()

    async def read(self, call: Callable[[], Awaitable[T]]) -> T:
        """Reads the store. An attempt rides out an outage here, as in its other calls."""
        return await call()

    def skip_take(self) -> bool:
        """Passes over the step of a take if there is no work whose result it could find. Returns whether it has."""
        return False

    async def taken_before(self) -> list[list[StoredResult]]:
        """The batches that tool calls took before a crash or a retry, and have not replayed since."""
        return []

    async def take(self, ids: Sequence[str] | None, until: Until, timeout: float | None, read: Reader[T]) -> T:
        """Waits for these attempts or else the unread ones, and has `read` make a reply of as many as one can name."""
        timeout = SESSION_WAIT_SECONDS if timeout is None else timeout
        return await self.parent.inbox.wait_and_read(ids, until, timeout, read, for_prompt=True)


class AttemptAccess(Access):
    """An attempt's access to its own children, or a turn's to its session's work. Each tool call is a step."""

    def __init__(self, parent: AttemptParent, steps: Steps) -> None:
        super().__init__(parent)
        self._parent, self._owner, self._inbox, self._steps = parent, parent.owner, parent.inbox, steps
        self.speaks_for_session = parent.owner.is_turn
        self._scope = parent.owner.scope
        """Where the tools were made. The children of all their calls count as this scope's."""

    def sees(self, record: AttemptRecord) -> bool:
        owner = self._owner
        if owner.is_turn or record.parent_attempt_id == owner.attempt_id:
            return super().sees(record)
        children = owner.journal.of_kind(Child).values()  # which a retry has from the attempt before it
        return record.parent_attempt_id is not None and any(one.child == record.attempt_id for one in children)

    def current_id(self, attempt_id: str) -> str:
        return replacement_of(attempt_id, self._owner.journal.entries)

    async def sees_work_of(self, attempt_id: str | None) -> bool:
        if attempt_id and not self._owner.is_turn:
            with suppress(NotFound):
                return bool(await self.record(attempt_id))
        return self._owner.is_turn

    async def unread(self) -> list[str]:
        return await self._inbox.unread(self._scope)

    async def retry(self, attempt_id: str, key: str) -> str:
        return await (super().retry(attempt_id, key) if self._owner.is_turn else self._parent.retry_child(attempt_id))

    async def once(self, key: str | None, work: Callable[[], Awaitable[T]]) -> T:
        identity = self._owner.scope.call("tool", None, key)
        value: T = await self._steps.run("a tool call", identity, work, ANY, StepPolicy())
        return value

    async def read(self, call: Callable[[], Awaitable[T]]) -> T:
        return await self._owner.store.persist(call)

    def skip_take(self) -> bool:
        owner, scope = self._owner, self._scope
        # A turn takes its session's results, and an attempt's own scope those of its earlier iterations.
        if owner.is_turn or scope is owner.root or any(map(scope.has_reached, owner.journal.of_kind(Child))):
            return False
        return owner.scope.skip("tool", owner.journal.entries)

    async def taken_before(self) -> list[list[StoredResult]]:
        batches = self._inbox.read_ahead(self._owner.scope, "tool")
        return [await read_results(self._owner.store, ids) for ids in batches if ids]

    async def take(self, ids: Sequence[str] | None, until: Until, timeout: float | None, read: Reader[T]) -> T:
        return await self._inbox.wait_and_read(ids, until, timeout, read, for_prompt=True, scope=self._scope)
