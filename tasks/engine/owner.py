"""One owner's run of an attempt's function: all that its context calls work on."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from depute.records.attempts import ExecutionStatus
from depute.records.errors import Conflict
from depute.records.names import clip
from depute.records.outcomes import Outcome, commit_fingerprint
from depute.records.prompt import MAX_PROMPT_BYTES
from depute.records.traits import Traits
from depute.store.bindings.attempts import Claim, Entry
from depute.tasks.core.leases import Lease
from depute.tasks.core.runtime import Runtime
from depute.tasks.engine.activity import Activity, Slot
from depute.tasks.journal.journal import Journal, Scope, value_entry

if TYPE_CHECKING:
    from depute.tasks.commands.resources import Workbench

_current: ContextVar[tuple["Run", Scope] | None] = ContextVar("depute_scope", default=None)


class Run:
    workbench: "Workbench | None" = None
    worktree: Path | None = None

    def __init__(self, runtime: Runtime, lease: Lease, claim: Claim, slot: Slot | None) -> None:
        lease.bind(claim)
        self.runtime, self.store, self.lease, self.claim = runtime, lease.store, lease, claim
        self.attempt_id = claim["attempt_id"]
        self.traits = Traits.load(claim.get("traits"))
        self.origin_id = claim.get("run_id", self.attempt_id)
        """What stays the same when it runs again: the attempt, or a workflow's run."""
        self.journal = Journal(lease, self.origin_id)
        self.root = Scope("", runtime.settings.max_journal_entries)
        self.activity = Activity(lease, self.root, slot, can_unload=claim["recoveries"] > 0)
        self.appends: dict[str, list[Entry]] = {}
        """What a turn has appended, by the identity of the call, so that a step's retry adds nothing twice."""
        self.excluded: set[str] = set()
        """The results that a turn is not to show."""
        self.has_ended = False
        """The block of an explicit turn is over, though its caller may still hold the turn and its handles."""

    def unstage(self, path: str) -> None:
        """Drops what an earlier try of that step appended."""
        for identity in [identity for identity in self.appends if identity.startswith(f"{path}/")]:
            del self.appends[identity]

    @property
    def staged(self) -> list[Entry]:
        return [entry for entries in self.appends.values() for entry in entries]

    @property
    def workspace(self) -> Path:
        return self.worktree or Path.cwd()

    @property
    def is_turn(self) -> bool:
        return self.claim["kind"] == "turn"

    @property
    def is_explicit_turn(self) -> bool:
        """Its caller's block holds it, so it never runs again. Only such a claim lists the pending results."""
        return "pending" in self.claim

    @property
    def scope(self) -> Scope:
        """The innermost step or activation of this run that the caller is in."""
        if self.has_ended:
            raise Conflict(f"turn {self.attempt_id} has ended; use its session, or open another turn")
        current = _current.get()
        return current[1] if current and current[0] is self else self.root

    @property
    def is_in_step(self) -> bool:
        """A workflow's outermost scopes are activations, and every other is a step."""
        return self.scope.path.count("/") > (self.claim["kind"] == "workflow")

    @asynccontextmanager
    async def enter(self, path: str) -> AsyncIterator[Scope]:
        """Opens a step or an activation. While its own code runs, the attempt is working."""
        scope = Scope(path, self.runtime.settings.max_journal_entries)
        with self.activity.step(self.scope, scope):
            await self.activity.run_on()
            token = _current.set((self, scope))
            try:
                yield scope
            finally:
                _current.reset(token)

    def identify(self, call: str, arguments: object = None, key: str | None = None) -> str:
        return self.scope.call(call, arguments, None if key is None else self.runtime.check_id("key", key))

    async def deadline(self, identity: str, seconds: float | None) -> float:
        """When `seconds` are over on the monotonic clock, counted from the first run and not from a replay."""
        if seconds is None:
            return math.inf
        at = self.lease.store_time(time.monotonic() + seconds)
        entry = await self.journal.once(identity, lambda: self.journal.write(identity, value_entry(str(at))))
        return self.lease.monotonic(entry["value"])

    async def sleep_until(self, deadline: float) -> None:
        async with self.activity.wait(self.scope, "sleep", deadline) as wait:
            if deadline > time.monotonic():
                wait.block()
                await asyncio.sleep(deadline - time.monotonic())

    async def commit(self, outcome: Outcome) -> ExecutionStatus:
        """One try. It is safe to repeat, even when the lease is gone because it succeeded."""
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
