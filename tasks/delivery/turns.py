"""A session's turn: explicit in the caller's process, or a continuation on the fleet."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Self

from pydantic_core import to_json

from depute.records.errors import Conflict, DeputeError, Fenced, InvalidInput
from depute.records.names import mint
from depute.records.outcomes import Outcome
from depute.records.prompt import build_prompt, nameable
from depute.records.results import ContinuationCause, Result, StoredResult
from depute.store.bindings.attempts import Claim, Entry
from depute.store.store import present
from depute.tasks.client.context import Context, ContextFacts
from depute.tasks.core.leases import Lease, pages, persist
from depute.tasks.delivery.continuations import CAUSES
from depute.tasks.delivery.inbox import collect, deadline_in, result_of, slow_timer
from depute.tasks.delivery.parents import SessionParent
from depute.tasks.engine.owner import Run


class Inbox:
    """The results that a turn has claimed."""

    def __init__(self, stored: list[StoredResult], results: list[Result], causes: list[ContinuationCause]) -> None:
        self.stored, self.results, self.causes = stored, results, causes
        self.excluded: set[str] = set()


class TurnFacts(ContextFacts):
    _inbox: Inbox

    @property
    def results(self) -> list[Result]:
        """What has finished since the last turn, oldest first."""
        return [result for result in self._inbox.results if result.attempt_id not in self._inbox.excluded]

    @property
    def causes(self) -> list[ContinuationCause]:
        """Why a continuation was started. An explicit turn has none."""
        return list(self._inbox.causes)

    @property
    def prompt(self) -> str:
        """The results as text for a model, at most 16 KiB. It is empty if there are none."""
        return build_prompt([stored for stored in self._inbox.stored if stored.attempt_id not in self._inbox.excluded])

    def exclude(self, attempt_ids: Iterable[str]) -> None:
        """Names results that are already stored elsewhere. They are delivered with this turn, and not shown."""
        if isinstance(attempt_ids, str):
            raise InvalidInput("exclude takes a list of attempt ids")
        self._inbox.excluded.update([self._run.runtime.check_id("an attempt id", one) for one in attempt_ids])


class Turn(TurnFacts, Context):
    """What it appends and the delivery of its results are stored together when it ends well, or not at all."""

    def __init__(self, run: Run, inbox: Inbox) -> None:
        super().__init__(run)
        self._inbox, run.excluded = inbox, inbox.excluded

    @classmethod
    async def _open(cls, run: Run, stored: list[StoredResult], causes: list[ContinuationCause]) -> Self:
        return cls(run, Inbox(stored, [await result_of(run.runtime, one) for one in stored], causes))

    @classmethod
    async def _continue(cls, run: Run) -> Self:
        causes = CAUSES.validate_json(run.claim["attachment"])
        return await cls._open(run, await collect(run.store, [cause.attempt_id for cause in causes]), causes)

    async def _append(self, identity: str, entries: list[Entry]) -> None:
        run = self._run
        if run.scope is not run.root and not run.journal.get(identity):
            # A replay skips a finished step, so what the step appended must come back from the journal.
            await run.journal.write(identity, to_json({"staged": entries, "place": len(run.appends)}).decode())
        run.appends[identity] = entries

    async def _settle(self) -> None:
        """Its commit delivers whatever it has claimed, which must be just what it has seen or excluded."""
        run, excluded, opened_with = self._run, self._inbox.excluded, {one.attempt_id for one in self._inbox.stored}
        for page in pages(list(excluded - opened_with)):
            await run.lease.write(run.store.consume, ids=page)
        for page in pages(list(run.journal.unseen_claims() - excluded - opened_with)):
            await run.lease.write(run.store.release, ids=page)


class ExplicitTurn:
    """`async with` holds the session's turn. Losing it cancels the block, which then raises `Conflict`."""

    def __init__(self, parent: SessionParent, key: str | None, timeout: float | None, interrupt: bool) -> None:
        self._parent, self._key, self._timeout, self._interrupt = parent, key, timeout, interrupt

    async def __aenter__(self) -> Turn:
        link = self._link = self._parent.runtime.link
        self._id, self._lease = mint("turn"), link.keeper.open()
        self._task, self._has_cancelled = asyncio.current_task(), False
        try:
            claim = await self._take(self._lease)
            self._run = run = Run(self._parent.runtime, self._lease, claim, None)
            pending = nameable([StoredResult.model_validate(result) for result in claim["pending"]])
            ids = [result.attempt_id for result in pending]
            taken = await self._lease.write(run.store.consume, ids=ids) if ids else []
            self._turn = await Turn._open(run, [result for result in pending if result.attempt_id in taken], [])
            if self._lease.is_lost or self._lease.is_stopping:
                raise self._lost()
        except BaseException as error:
            displaced = self._lease.is_lost and not (self._task and self._task.cancelling())
            await self._leave()
            if displaced and isinstance(error, asyncio.CancelledError | Fenced):
                raise self._lost() from None
            raise
        self._lease.on_news = self._stop
        return self._turn

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        lease, run, task = self._lease, self._run, asyncio.current_task()
        lease.on_news = None
        if self._has_cancelled and self._task:
            self._task.uncancel()
        try:
            try:
                if run.workbench:
                    await run.workbench.close()
            finally:
                run.activity.abandon(spare=task)
            if error is None:
                await self._commit()
            else:
                with suppress(DeputeError):  # the lease then lapses, which releases the results too
                    await run.commit(Outcome.of_error(error))
                if isinstance(error, asyncio.CancelledError):
                    raise error
        except asyncio.CancelledError:
            if (lease.is_lost or lease.is_stopping) and not (task and task.cancelling()):
                raise self._lost() from None
            raise
        finally:
            run.has_ended = True
            self._link.keeper.close(lease)

    async def _take(self, lease: Lease) -> Claim:
        store, parent, deadline = self._link.store, self._parent, deadline_in(self._timeout)
        spec = {"kind": "turn", "subagent_name": "turn", "version": "1", "queue": "", "recoveries": 0, "notify": "none"}
        spec |= present(explicit=True, profile=parent.profile, key=self._key and f"turn\0{self._key}")
        ask = partial(store.open_turn, session_id=parent.session_id, turn_id=self._id, host=store.host, spec=spec)
        with store.signals.listen([f"session:{parent.session_id}"]) as listener:
            claim = await ask(token=lease.token, interrupt=self._interrupt)
            while not claim:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(
                        f"session {parent.session_id!r} still has another turn after {self._timeout} s; "
                        "wait longer, or pass interrupt=True"
                    )
                if not await listener.next(min(left, store.settings.lease_seconds / 3, slow_timer(store))):
                    # The turn ahead may have died, and there may be no worker or beat to notice.
                    self._link.sweeper.sweep_soon()
                claim = await persist(store, partial(ask, token=lease.token), deadline)
        return claim

    async def _commit(self) -> None:
        await self._turn._settle()
        try:
            status = await persist(self._run.store, partial(self._run.commit, Outcome()))
        except Fenced:
            status = "cancelled"
        if status != "completed":
            raise self._lost()

    async def _leave(self) -> None:
        self._link.keeper.close(self._lease)
        with suppress(DeputeError):
            await self._link.store.leave_turn(session_id=self._parent.session_id, turn_id=self._id)

    def _stop(self) -> None:
        self._lease.is_lost, self._lease.on_news = True, None
        self._run.activity.abandon(spare=self._task)
        self._has_cancelled = bool(self._task and self._task.cancel())

    def _lost(self) -> Conflict:
        return Conflict(
            f"turn {self._id} was interrupted, cancelled or lost its lease, so nothing that it appended is stored; "
            "its results go to a later turn"
        )
