"""Reading a session's transcript turn by turn, with the messages that wait and how each turn stands."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from depute.records.attempts import Record
from depute.store.bindings.objects import Span
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.transcripts import between, decode_entry, read_entries

PAGE_TURNS, PAGE_ENTRIES = 50, 1000
_SENT = "send\0"

TurnStatus = Literal["waiting", "running", "completed", "failed", "stopped"]
_ENDINGS: dict[str | None, TurnStatus] = {
    "completed": "completed",
    "failed": "failed",
    "cancelled": "stopped",
    None: "completed",
}


class ConversationTurn(Record):
    turn_id: str | None
    """None for entries from before the upgrade to format 2, whose turns are not known."""
    attempt_id: str | None = None
    """Its latest retry, or else the turn itself. None once that record has expired."""
    kind: Literal["message", "continuation", "explicit"] | None = None
    status: TurnStatus = "completed"
    """A turn whose record has expired counts as completed."""
    error_type: str | None = None
    key: str | None = None
    """What its message was sent with."""
    position: int | None = None
    """Where it begins in the transcript, as a rewind takes it. None while it has no entries there."""
    entries: list[Any] = []
    """Its entries in the transcript, or the message that waits to join it."""

    @property
    def is_live(self) -> bool:
        return self.status in ("waiting", "running")


class TurnPage(NamedTuple):
    turns: list[ConversationTurn]
    before: int | None
    """What gives the page before this one, if there is one."""


class Conversation:
    """Reads one session, and consumes nothing. No id or key finds a turn of another."""

    def __init__(self, runtime: Runtime, session_id: str) -> None:
        self._store, self._session_id = runtime.store, session_id

    async def exists(self) -> bool:
        return "sid" in await self._store.read_draft(session_id=self._session_id, only_end=True)

    async def page(self, before: int | None = None, limit: int = PAGE_TURNS) -> TurnPage:
        """The latest turns, or those before a position, oldest first.

        It has fewer if they hold more than `PAGE_ENTRIES`, but never part of a turn. The latest page also has the
        active turn, the messages that wait, and a continuation that failed and still has its results to tell.
        """
        turns = await self._read(limit, before=before)
        return TurnPage(turns, turns[0].position or None if turns else None)

    async def find(
        self, *, turn_id: str | None = None, key: str | None = None, position: int | None = None, limit: int = 1
    ) -> list[ConversationTurn]:
        """The turn with that id, the key of a message or an entry at that position, and then those after it.

        It is empty for a turn that was rewound. An id or a key finds one only while its record is kept.
        """
        return await self._read(limit, turn_id=turn_id, key=key and _SENT + key, position=position)

    async def _read(self, limit: int, **which: Any) -> list[ConversationTurn]:
        while True:
            page = await self._store.read_turns(session_id=self._session_id, limit=limit, **which)
            views = list(page.get("turns", ()))
            if "before" in which:
                views = _fitting(views, page.get("length", 0), which["before"])
            turns = await asyncio.gather(*(self._turn(view, page["spans"]) for view in views))
            # A message that has moved into the transcript since the script ran is in neither place.
            if all(turn.entries for turn in turns if turn.kind == "message" and turn.is_live):
                return turns

    async def _turn(self, view: dict[str, Any], spans: Sequence[Span]) -> ConversationTurn:
        entries = []
        if "position" in view:
            entries = await read_entries(self._store, between(spans, view["position"], view["stop"]))
        elif view.get("has_message"):
            stored = await self._store.read_content(attempt_id=view["attempt_id"], field="message")
            if "attachment" in stored:
                entries = [decode_entry(await self._store.packer.unpack(stored["attachment"]))]
        status = _ENDINGS.get(view.get("status"), "waiting" if view.get("is_waiting") else "running")
        key = view.get("key", "").removeprefix(_SENT) or None
        return ConversationTurn.model_validate(view | {"status": status, "key": key, "entries": entries})


def _fitting(views: list[dict[str, Any]], length: int, before: int | None) -> list[dict[str, Any]]:
    """The latest of the views that fit in a page. Entries before any known turn come last, a page of them at a time."""
    placed = [view for view in views if "position" in view]
    if placed:
        oldest = min(placed[-1]["stop"] - PAGE_ENTRIES, placed[-1]["position"])
        return [view for view in views if view.get("position", oldest) >= oldest]
    if stop := length if before is None else min(before, length):
        return [{"turn_id": None, "position": max(stop - PAGE_ENTRIES, 0), "stop": stop}, *views]
    return views
