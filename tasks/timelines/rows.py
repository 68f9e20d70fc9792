"""Turns the beginnings of a journal's entries, and its stamps, into rows. Nothing here does I/O."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json

from depute.records.attempts import AttemptRecord
from depute.records.timelines import Kind, State, TimelineRow
from depute.store.packing import is_packed
from depute.tasks.journal import entries
from depute.tasks.journal.entries import Child
from depute.tasks.journal.stamps import BEGUN, RESTART, Stamp, paths_above

SECRET_URL = "(a secret URL)"
HEAD_BYTES = 300
_WHOLE_BYTES = HEAD_BYTES - 4  # a cut also takes the character that it falls in
_PREVIEW_CHARACTERS = 120
_CALL = re.compile(r"#(\w+)(?:=(.*))?", re.DOTALL)
_KINDS: dict[str, Kind] = {
    "again": "question",
    "ask": "question",
    "exec": "command",
    "messages": "message",
    "model": "model",
    "receive": "signal",
    "sleep": "sleep",
    "tool": "tool",
    "unit": "tool",
    "wait": "wait",
}
_WAITS = ("question", "signal", "sleep", "wait")
# What the engine journals for itself. The function made no such call.
_UNSHOWN = re.compile(
    r"#(begun|carried|claiming|deadline|log|origin|replaced|restart|retry_of|snapshot|state|timer)\b|#.*~\d+$"
)
_STATES: dict[str, State] = {"accepted": "waiting", "starting": "running"}
_NO_STAMP = Stamp()


def milliseconds_of(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def call_in(identity: str) -> str | None:
    """The name of the context call, or None for a step."""
    match = _CALL.match(identity.rpartition("/")[2])
    return match[1] if match else None


@dataclass
class Heads:
    """A journal, with only the beginning of each entry."""

    entries: dict[str, str]
    stamps: dict[str, Stamp]

    def children(self) -> dict[str, Child]:
        loaded = {one: entries.load(head) for one, head in self.entries.items() if head.startswith('{"child"')}
        return {identity: entry for identity, entry in loaded.items() if isinstance(entry, Child)}


class Rows:
    def __init__(self, record: AttemptRecord, heads: Heads, outlines: Mapping[str, Any], now: int) -> None:
        """`outlines` are those of its children."""
        self._record, self._heads, self._stamps, self._now = record, heads.entries, heads.stamps, now
        self._outlines, self._children = outlines, heads.children()
        self._ended_at = milliseconds_of(record.terminal_at) if record.terminal_at else None
        self._rows: dict[str, TimelineRow] = {}
        self._inside: dict[str, list[TimelineRow]] = defaultdict(list)
        self._totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))

    def in_order(self) -> list[TimelineRow]:
        """Returns the rows, each followed by those inside it. Siblings go by their starts, then by journal order."""
        for identity in {*self._heads, *(name.removesuffix(BEGUN) for name in self._stamps)}:
            if row := self._row(identity):
                self._rows[identity] = row
        self._add_spending()
        for identity in list(self._rows):
            self._attach(identity)
        found: list[TimelineRow] = []
        self._settle("")
        self._walk("", 0, found)
        return found

    def _row(self, identity: str) -> TimelineRow | None:
        own, head = identity.rpartition("/")[2], self._heads.get(identity)
        stamp, begun = self._stamps.get(identity, _NO_STAMP), self._begun(identity)
        if _UNSHOWN.match(own) or not (head or begun or "ended" in stamp):
            return None
        row = self._blank(identity, stamp.get("label") or begun.get("label"))
        if row["kind"] == "call" and not (head or begun or "raised" in stamp):
            return None
        if started := begun.get("started") or stamp.get("started"):
            row["started_ms"] = started
        if begun and begun["resumed"] > stamp.get("ended", 0):  # it has none, or only that of an earlier try
            stamp = begun
        if ended := stamp.get("ended"):
            row["ended_ms"] = ended
        restart = self._stamps.get(identity + RESTART, _NO_STAMP)
        if (tries := stamp.get("tries") or (0 if ended else restart.get("tries", 0)) + 1) > 1:
            row["tries"] = tries
        _spend(row, stamp.get("spent") or stamp.get("usage"))
        if child := self._children.get(identity):
            self._show_child(row, child.child)
        else:
            row["state"] = self._outcome(row, head, stamp) or self._open_state(row, begun)
        return row

    def _begun(self, identity: str) -> Stamp:
        """Returns the call's `#begun` stamp if it is this attempt's. The occurrences of a run share a journal."""
        begun = self._stamps.get(identity + BEGUN, _NO_STAMP)
        return begun if begun.get("attempt") == self._record.attempt_id else _NO_STAMP

    def _blank(self, identity: str, label: str | None) -> TimelineRow:
        above, _, own = identity.rpartition("/")
        kind: Kind = "step"
        name = unquote(own)
        if call := _CALL.match(own):
            kind = _KINDS.get(call[1], "call")
            name = label or (f"{call[1]} {unquote(call[2])}" if call[2] and kind in ("call", "tool") else call[1])
        elif self._record.kind == "workflow" and not above:
            kind, name = "node", own.partition(":")[2].rpartition(":")[0]
        return TimelineRow(id=identity, kind=kind, name=name, state="completed", depth=0)

    def _outcome(self, row: TimelineRow, head: str | None, stamp: Stamp) -> State | None:
        """Returns how the call ended, or None. A sleep, a question and a signal have their entries before they end."""
        kind, text, has_failed = row["kind"], "", "failed" in stamp or "raised" in stamp
        if "raised" in stamp:
            text = ": ".join(map(str, stamp["raised"]))
        elif head and not is_packed(head):
            text, is_failure = entries.preview(head, is_whole=len(head.encode()) < _WHOLE_BYTES)
            has_failed = has_failed or is_failure
            text = text if is_failure else _summary(row, head, text)
        if text:
            row["preview"] = text[:_PREVIEW_CHARACTERS]
        if has_failed:
            return "failed"
        if "abandoned" in stamp and (kind in _WAITS or not head):
            return "cancelled"
        if "ended_ms" in row or (head and (kind not in _WAITS or text)):
            return "completed"
        if head and kind == "sleep" and (due := from_json(head)["value"]) <= (self._ended_at or self._now):
            row["ended_ms"] = due
            return "completed"
        return None

    def _open_state(self, row: TimelineRow, begun: Stamp) -> State:
        record = self._record
        if self._ended_at:
            row["ended_ms"] = self._ended_at
            return "cancelled" if row["kind"] in _WAITS else "interrupted"
        if row["kind"] in _WAITS:
            return "waiting"
        if record.owner_lease and begun.get("generation", record.generation) == record.generation:
            return "waiting" if record.execution_status == "waiting" else "running"
        return "waiting" if record.timeline[-1].event == "unloaded" else "interrupted"

    def _show_child(self, row: TimelineRow, attempt_id: str) -> None:
        row["kind"], row["attempt_id"], row["name"] = "child", attempt_id, attempt_id
        if outline := self._outlines.get(attempt_id):
            row["name"], row["state"] = outline["name"], _STATES.get(outline["status"], outline["status"])
            row.setdefault("started_ms", outline["accepted_at"])
            row.pop("ended_ms", None)
            if "terminal_at" in outline:
                row["ended_ms"] = outline["terminal_at"]
            if outline["tries"] > 1:
                row["tries"] = outline["tries"]
            _spend(row, outline.get("usage"))

    def _add_spending(self) -> None:
        """Adds what each call spent to the steps around it, whose own stamps have totals only once they have ended."""
        totals = self._totals
        for name, stamp in self._stamps.items():
            for path in paths_above(name) if "spent" in stamp else ():
                for meter, amount in stamp["spent"].items():
                    totals[path][meter] += amount
        for path, total in totals.items():
            if path in self._rows:
                _spend(self._rows[path], total)

    def _attach(self, identity: str) -> None:
        """Puts a row under its parent. It makes a row for a parent that has none: a group, or a step just begun."""
        above = identity.rpartition("/")[0]
        self._inside[above].append(self._rows[identity])
        if above and above not in self._rows:
            around = self._rows[above] = self._blank(above, None)
            around["kind"] = "group" if around["kind"] == "call" else around["kind"]
            _spend(around, self._totals.get(above))
            if around["kind"] != "group":
                around["state"] = self._open_state(around, _NO_STAMP)
            self._attach(above)

    def _settle(self, path: str) -> None:
        """Fills in what a row can only learn from those inside it, and they from it."""
        inside, around = self._inside[path], self._rows.get(path)
        for row in inside:
            is_left_open = row["state"] in ("running", "waiting") and row["kind"] != "child"
            if is_left_open and around and "ended_ms" in around:
                row["state"], row["ended_ms"] = "cancelled", around["ended_ms"]
            if row["id"] in self._inside:
                self._settle(row["id"])
        if around:
            cover(around, inside)

    def _walk(self, path: str, depth: int, found: list[TimelineRow]) -> None:
        for row in sorted(self._inside[path], key=self._place):
            row["depth"] = depth
            if "ended_ms" in row:  # the two times may come from different clocks
                row["ended_ms"] = max(row["ended_ms"], row.get("started_ms", 0))
            found.append(row)
            if row["id"] in self._inside:
                self._walk(row["id"], depth + 1, found)

    def _place(self, row: TimelineRow) -> tuple[float, float, int, int, str]:
        """The key to sort siblings by. A row with no start was stored by an older release, or has only just begun."""
        identity, child = row["id"], self._children.get(row["id"])
        start = row.get(
            "started_ms", 0 if row["state"] == "completed" and row["kind"] in ("step", "node") else math.inf
        )
        position = self._stamps.get(identity, _NO_STAMP).get("position", math.inf)
        return start, position, child.place if child else 0, len(identity), identity


def cover(around: TimelineRow, inside: list[TimelineRow]) -> None:
    """Gives a row the first start of those inside it, if it has none. A group also takes their end and their state."""
    starts = [row["started_ms"] for row in inside if "started_ms" in row]
    if starts and "started_ms" not in around:
        around["started_ms"] = min(starts)
    if around["kind"] == "group":
        states = {row["state"] for row in inside}
        order: tuple[State, ...] = ("running", "waiting", "interrupted", "failed", "cancelled", "completed")
        around["state"] = next(state for state in order if state in states)
        ends = [row["ended_ms"] for row in inside if "ended_ms" in row]
        if ends and not states & {"running", "waiting"}:
            around["ended_ms"] = max(ends)


def _spend(row: TimelineRow, usage: Mapping[str, float] | None) -> None:
    if usage and usage.get("tokens"):
        row["tokens"] = int(usage["tokens"])
    if usage and usage.get("cost"):
        row["cost"] = usage["cost"]


def _summary(row: TimelineRow, head: str, text: str) -> str:
    """What is worth showing of a call's entry that is no failure."""
    match row["kind"]:
        case "question" | "signal":
            return str(from_json(head, allow_partial="trailing-strings").get("value", {}).get("answer", ""))
        case "sleep":
            return ""
        case "wait":
            return "" if from_json(head, allow_partial=True).get("read") else "no result"
        case "command":
            ending = from_json(head, allow_partial="trailing-strings").get("value") or {}
            return str(ending.get("output", ""))
        case "message" if text in ("[]", "{}"):  # Lua writes an empty list as either
            row["kind"] = "call"
            return "[]"
        case "node":
            return text.removeprefix('{"update":').removesuffix(',"goto":[]}')
        case "call" if row["name"] == "callback_url":  # whoever may only read must not be able to signal
            return SECRET_URL
    return "" if text == "null" else text
