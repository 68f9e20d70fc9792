"""An attempt in the process that has its lease: all that its function's context calls work on."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from depute.records.attempts import ExecutionStatus
from depute.records.errors import Conflict
from depute.records.names import clip
from depute.records.outcomes import Outcome, commit_fingerprint
from depute.records.prompt import MAX_PROMPT_BYTES
from depute.records.traits import Traits
from depute.store.bindings.attempts import Assignment, TranscriptEntry
from depute.tasks.core.leases import Lease
from depute.tasks.core.runtime import Runtime
from depute.tasks.engine.activity import Activity, Slot
from depute.tasks.journal.entries import Staged, Value
from depute.tasks.journal.journal import Journal
from depute.tasks.journal.scopes import Scope

_current: ContextVar[tuple["Owner", Scope] | None] = ContextVar("depute_scope", default=None)


class Owner:
    """One process's work on an attempt, from the grant of its lease. A replay or a retry has a new owner."""

    def __init__(self, runtime: Runtime, lease: Lease, assignment: Assignment, slot: Slot | None) -> None:
        lease.bind(assignment)
        self.runtime, self.store, self.lease, self.assignment = runtime, lease.store, lease, assignment
        self.attempt_id = assignment["attempt_id"]
        self.traits = Traits.load(assignment.get("traits"))
        self.origin_id = assignment.get("run_id", self.attempt_id)
        """What stays the same when it runs again: the attempt, or a workflow's run."""
        self.journal = Journal(lease, self.origin_id)
        self.root = Scope("", runtime.settings.max_journal_entries)
        self.activity = Activity(lease, self.root, slot, can_unload=assignment["recoveries"] > 0)
        self.appends: dict[str, list[TranscriptEntry]] = {}
        """What a turn has appended, by the identity of the call, so that a step's retry adds nothing twice."""
        self.has_ended = False
        """The block of an explicit turn is over, though its caller may still hold the turn and its handles."""

    def unstage(self, path: str) -> None:
        """Drops what an earlier try of that step appended."""
        for identity in [identity for identity in self.appends if identity.startswith(f"{path}/")]:
            del self.appends[identity]

    def staged_under(self, path: str) -> dict[str, list[TranscriptEntry]]:
        """What the journal says that a turn appended inside that step."""
        in_order = sorted(self.journal.of_kind(Staged).items(), key=lambda pair: pair[1].place)
        return {identity: entry.staged for identity, entry in in_order if identity.startswith(f"{path}/")}

    @property
    def staged(self) -> list[TranscriptEntry]:
        return [entry for entries in self.appends.values() for entry in entries]

    @property
    def is_turn(self) -> bool:
        return self.assignment["kind"] == "turn"

    @property
    def is_explicit_turn(self) -> bool:
        """Whether it is a caller's block, which never runs again. Only such an assignment lists pending results."""
        return "pending" in self.assignment

    @property
    def scope(self) -> Scope:
        """The innermost step or activation that the caller is in."""
        if self.has_ended:
            raise Conflict(f"turn {self.attempt_id} has ended; use its session, or open another turn")
        current = _current.get()
        return current[1] if current and current[0] is self else self.root

    @property
    def is_in_step(self) -> bool:
        """A workflow's outermost scopes are activations, and every other is a step."""
        return self.scope.path.count("/") > (self.assignment["kind"] == "workflow")

    @asynccontextmanager
    async def enter(self, path: str) -> AsyncIterator[Scope]:
        """Opens a step or an activation. While its own code runs, the attempt is working."""
        scope = Scope(path, self.runtime.settings.max_journal_entries)
        with self.activity.step(self.scope, scope):
            await self.activity.resume_if_parked()
            token = _current.set((self, scope))
            try:
                yield scope
            finally:
                _current.reset(token)

    def identify(self, call: str, arguments: object = None, key: str | None = None) -> str:
        return self.scope.call(call, arguments, None if key is None else self.runtime.check_id("key", key))

    async def deadline(self, identity: str, seconds: float | None) -> float:
        """When `seconds` are over on the monotonic clock, counted from the first time and not from a replay."""
        if seconds is None:
            return math.inf
        at = self.lease.store_time(time.monotonic() + seconds)
        return self.lease.monotonic(await self.journal.value(identity, Value.of(at)))

    async def sleep_until(self, deadline: float) -> None:
        async with self.activity.wait(self.scope, "sleep", deadline) as wait:
            if deadline > time.monotonic():
                wait.block()
                await asyncio.sleep(deadline - time.monotonic())

    async def commit(self, outcome: Outcome) -> ExecutionStatus:
        """Tries once to store the outcome. It is safe to repeat, even when the lease is gone because it succeeded."""
        settings, header, content = self.runtime.settings, outcome.header(), outcome.content
        artifact = None
        oversize = content is not None and header["size_bytes"] > settings.inline_result_bytes
        if content is not None and oversize:
            artifact = content.encode() if header["size_bytes"] <= settings.max_artifact_bytes else None
            content = clip(content, min(settings.inline_result_bytes, MAX_PROMPT_BYTES))
        return await self.store.commit(
            self.lease.fence,
            fingerprint=commit_fingerprint(settings.namespace, header=header, **self.lease.fence),
            outcome=header,
            content=content,
            error=outcome.error,
            traceback=outcome.traceback,
            oversize=oversize,
            artifact=artifact,
            entries=self.staged if self.appends and not outcome.error else None,
        )
