"""The handle of a workflow run."""

from functools import partial
from typing import Any, Generic

from depute.records.errors import Conflict, NotFound
from depute.records.workflows import Checkpoint, HistoryPage, RunStatus, Selector, parse_selector
from depute.tasks.client.attempt import Attempt, Out_co, check_reason
from depute.tasks.core.definitions import Definition
from depute.tasks.delivery.parents import Observer, Parent, SessionParent
from depute.tasks.workflows import history
from depute.tasks.workflows.starting import Resume


class WorkflowRun(Generic[Out_co]):
    """A run of a workflow. Each occurrence of it, the first and each resume, is an attempt."""

    def __init__(
        self, holder: Observer, id: str, definition: Definition | None = None, first: str | None = None
    ) -> None:
        self.id = id
        self._first_holder, self._definition, self._known_attempt_id = holder, definition, first

    def __repr__(self) -> str:
        return f"<WorkflowRun {self.id}>"

    @property
    def _holder(self) -> Observer:
        return self._first_holder.heir

    @property
    def _subject(self) -> list[str | None]:
        """What its reads are journaled under. A retry that resumes it afresh must not replay those of before."""
        return [self.id, self._known_attempt_id]

    async def status(self) -> RunStatus:
        """Its lifecycle, outcome, nodes and exports. This consumes nothing."""
        read = partial(history.status, self._holder.runtime.store, self.id)
        return await self._holder.observe("status", self._subject, RunStatus, read)

    async def result(self, timeout: float | None = None) -> Out_co:
        """Waits for the final state. Raises `AttemptFailed` for any outcome but success."""
        attempt: Attempt[Out_co] = Attempt(self._holder, await self._attempt_id(), self._definition)
        return await attempt.result(timeout)

    async def cancel(self, reason: str | None = None) -> None:
        check_reason(self._holder.runtime, reason)
        store = self._holder.runtime.store
        await self._holder.act("cancel", self.id, partial(store.cancel_run, run_id=self.id, reason=reason))

    async def resume(self, *, recover_uncertain: bool = False) -> Attempt[Out_co]:
        """Starts a planned run, or a new occurrence of an unsuccessful one that reuses every successful activation.

        A node with `recoveries=0` that was interrupted runs again only with `recover_uncertain`.
        """
        holder, run = self._holder, await self._view()
        if run["lifecycle"] == "planned" and "attempt_id" in run:  # it was started, and no worker has it yet
            return Attempt(holder, run["attempt_id"], self._definition)
        parent = holder if isinstance(holder, Parent) else SessionParent(holder.runtime, run["session_id"], "default")
        request = Resume(parent, run, bool(recover_uncertain))
        (self._known_attempt_id,) = await parent.accept(request)
        return Attempt(holder, self._known_attempt_id, self._definition, request.options.notify)

    async def checkpoint(self, selector: Selector = "latest") -> Checkpoint:
        """The head, or the checkpoint that a `Sequence` or an `Action` selects."""
        selection = parse_selector(selector)
        read = partial(history.select, self._holder.runtime.store, self.id, *selection)
        return await self._holder.observe("checkpoint", [self._subject, selection], Checkpoint, read)

    async def history(self, cursor: str | None = None, limit: int = 100) -> HistoryPage:
        """Checkpoints from the first, up to the head as it stood at the first page."""
        read = partial(history.history, self._holder.runtime.store, self.id, cursor, limit)
        return await self._holder.observe("history", [self._subject, cursor, limit], HistoryPage, read)

    async def delete(self) -> None:
        """Removes its checkpoints and node results. A run that is under way must be cancelled first."""
        await self._holder.act("delete", self.id, partial(self._holder.runtime.store.delete_run, run_id=self.id))

    async def _view(self) -> dict[str, Any]:
        read = partial(self._holder.runtime.store.read_run, run_id=self.id)
        return await self._holder.observe("run", self._subject, dict[str, Any], read)

    async def _attempt_id(self) -> str:
        """Of its latest occurrence, whose record outlasts the run."""
        try:
            attempt_id: str | None = (await self._view()).get("attempt_id")
        except NotFound:
            if self._known_attempt_id is None:
                raise
            return self._known_attempt_id
        if attempt_id is None:
            raise Conflict(f"run {self.id} has not been started, so it has no result to wait for; resume it")
        return attempt_id
