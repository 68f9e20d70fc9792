"""A client that no fault is aimed at. It follows the observations, and adds how each attempt and session ended."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from chaos.evidence import begin_turn, finish_turn
from chaos.observations import Accepted, Began, Consumed, Ended, Reader, Stepping, Transcript, Up, note
from chaos.settings import CROWDED
from depute import Conflict, Depute, NotFound, StoreUnavailable

_ROUND_SECONDS = 0.7
_QUIET_SECONDS = 1.5
# Reading a whole backlog in each round would slow down the Redis that has to work it off.
_RECHECK_SECONDS = 3
_MAX_OPEN = 800


class Auditor:
    def __init__(self, app: Depute, folder: Path) -> None:
        self._app, self._reader, self._crowded = app, Reader(folder), folder / CROWDED
        self.up: set[str] = set()
        self.is_draining = False
        self.progress_at = time.monotonic()
        """When it last saw an attempt end."""
        self._known: set[str] = set()
        self._open: dict[str, str] = {}
        """The session of each attempt that has not been seen to end."""
        self._left_until: dict[str, float] = {}
        """Open attempts that the observations say nothing new of."""
        self._stirred_at: dict[str, float] = {}
        self._settling: dict[str, asyncio.Task[None]] = {}

    @property
    def is_done(self) -> bool:
        self._read_history()
        return not (self._open or self._stirred_at or self._settling)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._read_history()
                due = [attempt for attempt in self._open if self._left_until.get(attempt, 0) < time.monotonic()]
                await asyncio.gather(*map(self._look_at, due))
                if self.is_draining or len(self._open) > _MAX_OPEN:
                    self._crowded.touch()
                else:
                    self._crowded.unlink(missing_ok=True)
                busy, now = {*self._open.values(), *self._settling}, time.monotonic()
                for session, at in list(self._stirred_at.items()):
                    if session not in busy and now > at + _QUIET_SECONDS:
                        del self._stirred_at[session]
                        self._settling[session] = tasks.create_task(self._settle(session))
                await asyncio.sleep(_ROUND_SECONDS)

    async def read_unsettled(self) -> None:
        """For a run that does not drain."""
        for session in {*self._stirred_at, *self._settling}:
            await self._read_transcript(session)

    def _read_history(self) -> None:
        for event in self._reader.news():
            if isinstance(event, Accepted | Began | Stepping) and event.attempt not in self._known:
                self._known.add(event.attempt)
                self._open[event.attempt] = event.session
                self._stirred_at[event.session] = time.monotonic()
                self._left_until[event.attempt] = time.monotonic() + _RECHECK_SECONDS
            if isinstance(event, Began | Ended):
                self._left_until.pop(event.attempt, None)
            elif isinstance(event, Up):
                self.up.add(event.process)

    async def _look_at(self, attempt: str) -> None:
        self._left_until.pop(attempt, None)
        try:
            record = await self._app.attempt(attempt).record()
        except StoreUnavailable:
            return
        except NotFound:  # the checker knows whether it was allowed to go
            del self._open[attempt]
            return
        if result := record.result_ref:
            value = json.loads(result.content) if result.content else None
            note(Ended(attempt, record.execution_status, result.digest, value, record.failure_category, result.error))
            if record.unread_children:
                note(Consumed(f"the ending of {attempt}", record.unread_children))
            del self._open[attempt]
            self.progress_at = time.monotonic()
        else:
            self._left_until[attempt] = time.monotonic() + _RECHECK_SECONDS

    async def _settle(self, session_id: str) -> None:
        """Takes what no continuation will, and reads the transcript once nothing is live or undelivered."""
        session, is_settled = self._app.session(session_id), False
        with suppress(StoreUnavailable, Conflict, TimeoutError):
            rail = await session.rail()
            if not rail:
                await self._read_transcript(session_id)
                is_settled = True
            elif not any(row.is_live for row in rail):
                async with session.turn(timeout=1) as turn:
                    await finish_turn(turn, begin_turn(turn))
                note(Ended(turn.attempt_id, "completed"))
        if not is_settled:
            self._stirred_at.setdefault(session_id, 0)
        del self._settling[session_id]

    async def _read_transcript(self, session: str) -> None:
        entries: list[Any] = await self._app.session(session).transcript()
        note(Transcript(session, entries))
