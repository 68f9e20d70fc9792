"""The handle of a workflow run."""

from functools import partial
from typing import Generic

from depute.records.workflows import Checkpoint, HistoryPage, RunStatus, Selector, parse_selector
from depute.store.store import Store
from depute.tasks.client.attempt import Attempt, Out_co
from depute.tasks.core.declarations import Declaration
from depute.tasks.delivery.parents import Observer, Parent, SessionParent
from depute.tasks.workflows import history
from depute.tasks.workflows.references import RunReference
from depute.tasks.workflows.starting import Resume


class WorkflowRun(Generic[Out_co]):
    """A run of a workflow. Each occurrence of it, the first and each resume, is an attempt."""

    def __init__(
        self, caller: Observer, id: str, declaration: Declaration | None = None, first: str | None = None
    ) -> None:
        self.id = id
        self._run, self._declaration = RunReference(caller, id, first), declaration

    def __repr__(self) -> str:
        return f"<WorkflowRun {self.id}>"

    def __unwrap__(self) -> RunReference:
        return self._run

    @property
    def _store(self) -> Store:
        return self._run.caller.runtime.store

    async def status(self) -> RunStatus:
        """Its lifecycle, outcome, nodes and exports. This consumes nothing."""
        return await self._run.observe("status", RunStatus, partial(history.status, self._store, self.id))

    async def result(self, timeout: float | None = None) -> Out_co:
        """Waits for the final state. Raises `AttemptFailed` for any outcome but success."""
        attempt: Attempt[Out_co] = Attempt(self._run.caller, await self._run.attempt_id(), self._declaration)
        return await attempt.result(timeout)

    async def cancel(self, reason: str | None = None) -> None:
        await self._run.caller.cancel_run(self.id, reason)

    async def signal(self, name: str, value: object = None, *, key: str | None = None) -> None:
        """Sends a value for a node's `ctx.receive(name)`, now or later. The same `key` sends it only once."""
        await self._run.caller.signal(self.id, name, value, key)

    async def resume(self, *, recover_uncertain: bool = False) -> Attempt[Out_co]:
        """Starts a planned run, or a new occurrence of an unsuccessful one that reuses every successful activation.

        A node that `status().uncertain` lists runs again only with `recover_uncertain`.
        """
        caller, run = self._run.caller, await self._run.view()
        if run["lifecycle"] == "planned" and "attempt_id" in run:  # it was started, and no worker has it yet
            return Attempt(caller, run["attempt_id"], self._declaration)
        parent = caller if isinstance(caller, Parent) else SessionParent(caller.runtime, run["session_id"], "default")
        request = Resume(parent, run, bool(recover_uncertain))
        (self._run.known_attempt_id,) = await parent.accept(request)
        return Attempt(caller, self._run.known_attempt_id, self._declaration, request.options.notify)

    async def checkpoint(self, selector: Selector = "latest") -> Checkpoint:
        """The head, or the checkpoint that a `Sequence` or an `Action` selects."""
        selection = parse_selector(selector)
        read = partial(history.select, self._store, self.id, *selection)
        return await self._run.observe("checkpoint", Checkpoint, read, selection)

    async def history(self, cursor: str | None = None, limit: int = 100) -> HistoryPage:
        """Checkpoints from the first, up to the head as it stood at the first page."""
        read = partial(history.history, self._store, self.id, cursor, limit)
        return await self._run.observe("history", HistoryPage, read, cursor, limit)

    async def delete(self) -> None:
        """Removes its checkpoints and node results. A run that is under way must be cancelled first."""
        await self._run.caller.act("delete", self.id, partial(self._store.delete_run, run_id=self.id))
