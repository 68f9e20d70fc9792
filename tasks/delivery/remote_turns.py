"""An explicit turn whose client is in another process. The client holds the lease, so any server can serve it."""

from collections.abc import Sequence
from typing import NamedTuple

from depute.records.errors import Conflict, Fenced, Stopping
from depute.records.outcomes import Outcome, commit_fingerprint
from depute.records.results import Result
from depute.records.values import ANY
from depute.store.bindings.attempts import Entry
from depute.store.bindings.binding import Fence
from depute.tasks.client.context import transcript_entry
from depute.tasks.client.session import Session
from depute.tasks.core.leases import pages
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.turns import ExplicitTurn
from depute.tasks.engine.inspection import Inspector


class Opened(NamedTuple):
    turn_id: str
    token: str
    results: list[Result]
    prompt: str


class _HandedOut(ExplicitTurn):
    async def open(self) -> Opened:
        turn = await self.__aenter__()
        self._link.keeper.close(self._lease)
        return Opened(turn.attempt_id, self._lease.token, turn.results, turn.prompt)


async def open_turn(session: Session, key: str | None, timeout: float, interrupt: bool) -> Opened:
    """From here on nothing renews the lease but the client."""
    key = None if key is None else session._runtime.check_id("key", key)
    return await _HandedOut(session._parent, key, timeout, interrupt).open()


class RemoteTurn:
    def __init__(self, runtime: Runtime, turn_id: str, token: str) -> None:
        self._runtime, self._id = runtime, runtime.check_id("a turn id", turn_id)
        # An explicit turn is never replayed, so it has only a first generation.
        self._fence = Fence(attempt_id=turn_id, generation=1, token=runtime.check_id("a turn's token", token))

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
        staged = [transcript_entry(ANY.encode("a transcript entry", entry, runtime.settings)) for entry in entries]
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

    async def _end(self, outcome: Outcome, entries: list[Entry]) -> str:
        header = outcome.header()
        try:
            return await self._runtime.store.commit(
                self._fence,
                fingerprint=commit_fingerprint(self._runtime.settings.namespace, header=header, **self._fence),
                outcome=header,
                error=outcome.error,
                entries=entries or None,
            )
        except (Fenced, Stopping):
            raise await self._lost() from None

    async def _lost(self) -> Conflict:
        await Inspector(self._runtime).record(self._id)
        return Conflict(
            f"this token does not hold turn {self._id}: the turn has ended, was interrupted or lost its lease; "
            "open a new one"
        )
