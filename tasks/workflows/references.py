"""A workflow run, as one caller knows it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from depute.records.errors import Conflict, NotFound
from depute.tasks.delivery.parents import Observer, T
from depute.tasks.workflows.history import RunView


class RunReference:
    def __init__(self, caller: Observer, run_id: str, known_attempt_id: str | None) -> None:
        self._caller, self._run_id = caller, run_id
        self.known_attempt_id = known_attempt_id
        """The occurrence that this caller last started, if it started any."""

    @property
    def caller(self) -> Observer:
        return self._caller.current

    async def observe(self, call: str, kind: type[T], read: Callable[[], Awaitable[T]], *arguments: object) -> T:
        """Reads the run. An attempt journals that for each occurrence, so a retry that resumes it reads afresh."""
        subject = [self._run_id, self.known_attempt_id]
        return await self.caller.observe(call, [subject, *arguments] if arguments else subject, kind, read)

    async def view(self) -> RunView:
        read = partial(self.caller.runtime.store.read_run, run_id=self._run_id)
        return await self.observe("run", dict[str, Any], read)

    async def attempt_id(self) -> str:
        """The id of its latest occurrence, whose record outlasts the run."""
        try:
            attempt_id: str | None = (await self.view()).get("attempt_id")
        except NotFound:
            if self.known_attempt_id is None:
                raise
            return self.known_attempt_id
        if attempt_id is None:
            raise Conflict(f"run {self._run_id} has not been started, so it has no result to wait for; resume it")
        return attempt_id
