"""An explicit turn whose client is in another process. The client has the lease, so any server can serve it."""

from collections.abc import Sequence
from typing import NamedTuple

from depute.records.errors import Conflict, Fenced, Stopping, TurnStopped
from depute.records.outcomes import Outcome, commit_fingerprint
from depute.records.prompt import build_prompt
from depute.records.results import Result
from depute.records.watching import lifecycle_of
from depute.store.bindings.attempts import TranscriptEntry, for_store
from depute.store.bindings.binding import Fence
from depute.store.store import pages
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.parents import SessionParent
from depute.tasks.delivery.transcripts import transcript_entries
from depute.tasks.delivery.turns import ExplicitTurn
from depute.tasks.engine.inspection import Inspector


class Opened(NamedTuple):
    turn_id: str
    token: str
    results: list[Result]
    prompt: str


async def open_turn(parent: SessionParent, key: str | None, timeout: float, interrupt: bool) -> Opened:
    """Takes the session's turn. From here on nothing renews its lease but the client."""
    inbox = await ExplicitTurn(parent, key, timeout, interrupt).open()
    parent.runtime.link.leases.close(inbox.owner.lease)
    return Opened(inbox.owner.attempt_id, inbox.owner.lease.token, inbox.results, build_prompt(inbox.shown))


class RemoteTurn:
    def __init__(self, runtime: Runtime, turn_id: str, token: str) -> None:
        self._runtime, self._id = runtime, runtime.check_id("a turn id", turn_id)
        # An explicit turn is never replayed, so it has only a first generation.
        token = runtime.check_id("a turn's token", token)
        self._fence = Fence(attempt_id=turn_id, generation=1, token=token)

    async def renew(self) -> None:
        store = self._runtime.store
        try:
            # Consuming nothing checks that the token is this turn's, which a renewal alone does not.
            await store.consume(self._fence, ids=[])
        except Fenced:
            raise await self._lost() from None
        if await store.renew(leases={self._fence["token"]: self._id}):
            raise await self._lost()

    async def commit(self, entries: Sequence[object], exclude: Sequence[str]) -> None:
        """Stores the entries and delivers the turn's results, with those in `exclude`. It is safe to repeat."""
        runtime = self._runtime
        settings = await runtime.store.fresh_settings()
        staged = transcript_entries(entries, settings)
        try:
            for page in pages([runtime.check_id("an attempt id", one) for one in exclude]):
                await runtime.store.consume(self._fence, ids=page)
        except Fenced:  # either a repeat or a loss, and the commit tells which
            pass
        if await self._end(Outcome(), staged) != "completed":
            raise await self._lost()

    async def abort(self) -> None:
        """Stores nothing, and releases the turn's results at once."""
        await self._end(Outcome("failed", "error", "execution_error", error="Aborted: its client gave the turn up"), [])

    async def _end(self, outcome: Outcome, entries: list[TranscriptEntry]) -> str:
        header = outcome.header()
        try:
            return await self._runtime.store.commit(
                self._fence,
                fingerprint=commit_fingerprint(
                    self._runtime.settings.namespace, self._id, 1, self._fence["token"], header
                ),
                outcome=header,
                error=outcome.error,
                entries=for_store(entries) or None,
            )
        except (Fenced, Stopping):
            raise await self._lost() from None

    async def _lost(self) -> Conflict:
        record = await Inspector(self._runtime).record(self._id)
        is_stopped = record.execution_status == "cancelled" or lifecycle_of(record) == "cancelling"
        return (TurnStopped if is_stopped else Conflict)(
            f"this token does not hold turn {self._id}: the turn has ended, was interrupted or lost its lease; "
            "open a new one"
        )
