"""The inboxes of a running attempt and of a turn, whose waits are fenced and journaled."""

import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

from depute.records.errors import NotFound, StoreUnavailable
from depute.records.results import ContinuationCause, Result, StoredResult
from depute.store.store import pages
from depute.tasks.delivery.inbox import Inbox, Reader, T, Until, Wait, owed_to_session, read_statuses
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.calls import Call
from depute.tasks.journal.entries import Child, Claiming, Read, Value
from depute.tasks.journal.inheritance import CARRIED, replacement_of
from depute.tasks.journal.journal import Effect
from depute.tasks.journal.scopes import DEADLINE, Scope

OnRead = Callable[[Sequence[StoredResult], str | None], Awaitable[None]]
_CONSUMED_WITH_ENTRY = 50


class AttemptInbox(Inbox):
    """An attempt consumes its children's results, together with the entry that says which it read."""

    _passes_over_gone = False  # without one of its children, a function would go on with part of its work

    def __init__(self, owner: Owner, on_read: OnRead) -> None:
        """`on_read` is awaited with the results that a wait is about to return, and with its identity."""
        super().__init__(owner.runtime, owner.assignment["session_id"])
        self._on_read = on_read
        self.owner, self._journal, self._store = owner, owner.journal, owner.store
        self._taking: dict[str, list[str]] = {}
        """What each wait has set out to take, until it returns. No wait beside it takes those too."""
        self._given_back: set[str] = set()

    async def unread(self, scope: Scope | None = None) -> list[str]:
        """The children of a scope, by default the caller's, whose results no wait has returned."""
        scope, read = scope or self.owner.scope, self._read_ids()
        own = [entry for identity, entry in self._journal.of_kind(Child).items() if scope.has_reached(identity)]
        own.sort(key=lambda entry: entry.place)
        awaited = (replacement_of(entry.child, self._journal.entries) for entry in own if entry.awaited)
        carried = self._journal.entries.get(CARRIED) if scope is self.owner.root else None
        earlier = carried.parsed() if isinstance(carried, Value) else ()
        return [one for one in dict.fromkeys((*earlier, *awaited)) if one not in read]

    async def wait_and_read(
        self,
        ids: Sequence[str] | None,
        until: Until,
        timeout: float | None,
        read: Reader[T],
        *,
        read_again: Reader[T] | None = None,
        for_prompt: bool = False,
        scope: Scope | None = None,
    ) -> T:
        owner = self.owner
        identity = owner.identify("take") if for_prompt else owner.identify("wait", [ids, until, timeout])
        if isinstance(chosen := self._journal.entries.get(identity), Value):
            # Format 1 journaled a tool's choice, and then a wait for it.
            return await self.wait_and_read(chosen.parsed(), "all", None, read)

        if read_again and owner.may_be_replay and (chosen is not None or owner.is_retry):
            read = read_again
        ids = ids and [replacement_of(one, self._journal.entries) for one in ids]
        known: dict[str, StoredResult] = {}  # a turn reads the unread results as it takes them

        async def work() -> Effect | None:
            deadline = -math.inf if timeout == 0 else await owner.deadline(identity + DEADLINE, timeout)
            wait = Wait(identity, ids, until, deadline, for_prompt, results=known)
            taken = await self._receive(wait, partial(self.unread, scope))
            if for_prompt and not taken:  # the step of the tool call journals that
                return None
            statuses = [known[one].status for one in taken] if known else await read_statuses(self._store, taken)
            entry = Read(taken, failed=wait.timed_out or any(status != "completed" for status in statuses))
            return Effect(partial(self._store.consume, ids=taken[:_CONSUMED_WITH_ENTRY]), entry)

        async def body(call: Call[T]) -> T:
            entry = self._journal.entries.get(identity) if call.recorded else await call.record(work)
            taken = entry.read if isinstance(entry, Read) else []
            # Consuming is repeatable, so what a crash left undone of a long list is done by the replay.
            await self._consume(taken[_CONSUMED_WITH_ENTRY:])
            wait = Wait(identity, taken, "all", math.inf, for_prompt=False)
            missing = [one for one in taken if one not in known]
            known.update((result.attempt_id, result) for result in await self._read_ended(wait, missing))
            # An ending that Redis had lost by then was not consumed with the entry.
            await self._consume([one for one in missing if not known[one].delivered_claim_id])
            results = [known[one] for one in taken]
            try:
                await self._on_read(results, identity)
                return await read(results)
            except (StoreUnavailable, NotFound):
                if owner.is_explicit_turn:  # its caller may go on and commit, which would deliver them unseen
                    await self._undo(call)
                raise

        try:
            return await owner.call(identity, body, undo=self._undo)
        finally:
            self._taking.pop(identity, None)

    def read_ahead(self, scope: Scope, call: str) -> list[list[str]]:
        """What an earlier owner read in each of the scope's calls of this kind that the function has not come to."""
        return [
            entry.read
            for identity, entry in self._journal.of_kind(Read).items()
            if identity.startswith(f"{scope.path}/#{call}") and not scope.has_reached(identity)
        ]

    async def _undo(self, call: Call[Any]) -> None:
        """Makes what a wait took, and did not return, unread again."""
        entry, taking = self._journal.entries.get(call.identity), self._taking.pop(call.identity, None)
        if taking is None and not (call.is_ordered and isinstance(entry, Read)):
            return  # it took nothing, or else an earlier owner's wait did return, and its entry stands
        self._journal.drop(call.identity)
        taken = set(entry.read if isinstance(entry, Read) else taking or ())
        self._given_back |= taken
        for page in pages(sorted(taken - self._kept())):
            await self.owner.lease.write(self._store.release, ids=page)
        await self._journal.forget([call.identity], call.write)

    async def _consume(self, ids: Sequence[str]) -> list[str]:
        return [one for page in pages(ids) for one in await self.owner.lease.write(self._store.consume, ids=page)]

    def _kept(self) -> set[str]:
        """The results that stay taken, whatever becomes of one wait."""
        return self._read_ids()

    def _read_ids(self) -> set[str]:
        return set[str]().union(*(entry.read for entry in self._journal.of_kind(Read).values()), *self._taking.values())

    async def _until_ended(
        self, wait: Wait, ids: Sequence[str], on_block: Callable[[Collection[str]], None] | None = None
    ) -> list[str]:
        async with self.owner.activity.wait(self.owner.scope, "children", wait.deadline) as waiting:
            return await super()._until_ended(wait, ids, waiting.block)

    async def _take(self, wait: Wait, ended: list[str]) -> list[str]:
        self._taking.pop(wait.id, None)
        read = self._read_ids() if wait.ids is None else ()
        self._taking[wait.id] = [one for one in ended if one not in read]
        return self._taking[wait.id]

    def _gives_up_at(self, wait: Wait) -> float:
        return math.inf


class TurnInbox(AttemptInbox):
    """A turn claims its session's results. Its commit delivers them."""

    _passes_over_gone = True

    def __init__(
        self,
        owner: Owner,
        on_read: OnRead,
        opened_with: list[StoredResult],
        results: list[Result],
        causes: list[ContinuationCause],
    ) -> None:
        """It is opened with the results that were pending, as they are stored and as `results` that were read."""
        super().__init__(owner, on_read)
        self._opened_with, self.results, self.causes = opened_with, results, causes
        self.inputs: list[Any] = []
        """The message that it answers, if it was sent one."""
        self.excluded: set[str] = set()
        """The results that it delivers without showing them."""
        self._gone: set[str] = set()

    @property
    def shown(self) -> list[StoredResult]:
        """The results that it was opened with, but for those that it has excluded."""
        return [result for result in self._opened_with if result.attempt_id not in self.excluded]

    async def unread(self, scope: Scope | None = None) -> list[str]:
        owed = await self._store.persist(partial(owed_to_session, self._runtime, self.owner.assignment["session_id"]))
        claims = [one for one in self._unread_claims() if one not in self._gone]
        return [one for one in dict.fromkeys(claims + owed) if one not in self.excluded]

    def read_ahead(self, scope: Scope, call: str) -> list[list[str]]:
        return [[one for one in ids if one not in self.excluded] for ids in super().read_ahead(scope, call)]

    async def claim_again(self) -> None:
        """Claims for a retry what the turn before it had seen, and released when it ended."""
        await self._consume(sorted(self._kept().union(self._unread_claims())))

    async def settle(self) -> None:
        """Leaves it with a claim on just the results that it has seen or excluded, which its commit then delivers."""
        write, opened_with = self.owner.lease.write, {result.attempt_id for result in self._opened_with}
        reads = self._journal.of_kind(Read)
        seen = {one for identity, entry in reads.items() if identity not in self._taking for one in entry.read}
        unseen = self._given_back.union(self._unread_claims(), *self._taking.values()) - seen
        await self._consume(list(self.excluded - opened_with))
        for page in pages(list(unseen - self.excluded - opened_with)):
            await write(self._store.release, ids=page)

    async def _take(self, wait: Wait, ended: list[str]) -> list[str]:
        taken = await super()._take(wait, ended)
        if wait.ids is None and taken:
            # A claim outlasts the wait that made it, so a wait that runs afresh has to find it in the journal.
            own = self._child_ids()
            claiming = Claiming(self._claims_of(wait.id) | {one: one in own for one in taken})
            await self._journal.record(f"{wait.id}/#claiming", claiming, replace=True)
            claimed = await self._consume(taken)
            # It reads them here, where it can still go on to others. An explicit turn has no replay to mend a loss.
            wait.results.update((result.attempt_id, result) for result in await self._read_ended(wait, taken))
            if len(claimed) < len(taken):  # another has the rest, unless Redis had lost their endings
                claimed = await self._consume(taken)
            self._taking[wait.id] = taken = [one for one in claimed if one in wait.results]
        self._gone |= wait.gone
        return taken

    def _kept(self) -> set[str]:
        return self._read_ids() | self.excluded | {result.attempt_id for result in self._opened_with}

    def _claims_of(self, identity: str) -> dict[str, bool]:
        earlier = self._journal.of_kind(Claiming).get(f"{identity}/#claiming")
        return earlier.claiming if earlier else {}

    def _child_ids(self) -> set[str]:
        return {entry.child for entry in self._journal.of_kind(Child).values()}

    def _unread_claims(self) -> list[str]:
        """The results that it has claimed and not read, but for children that a retry has replaced."""
        read, own = self._read_ids(), self._child_ids()
        claims = {
            one: is_own for entry in self._journal.of_kind(Claiming).values() for one, is_own in entry.claiming.items()
        }
        return [one for one, is_own in claims.items() if one not in read and (one in own or not is_own)]
