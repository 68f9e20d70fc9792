"""A running function's journal: what identifies each thing that it does, and what a replay reads back.

An entry is a JSON object, whose first key says what it is:

- `value`: what a step or a call returned
- `error`: what a step raised
- `refused`: what any other call raised
- `child`: an attempt that was accepted, its `place` among them, and whether a `wait()` for all children covers it
- `staged`: what a turn appended from inside a step, and its `place` among all that the turn appended
- `read`: the attempts whose results a wait returned, and whether any `failed` or time ran out
- `claiming`: the results that a turn's `wait()` for all children set out to claim, and whether each is its own child
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from depute.records.errors import REFUSALS, Conflict, Denied, InvalidInput, LimitExceeded, NotFound
from depute.records.values import fingerprint
from depute.tasks.core.leases import Lease, pages, persist
from depute.tasks.core.threads import spawn

DEADLINE = "/#deadline"
_VALUE = '{"value":'
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "#": "%23"})
_RAISES: dict[str, type[Exception]] = {**REFUSALS, "TimeoutError": TimeoutError}


def value_entry(text: str) -> str:
    return f"{_VALUE}{text}}}"


def value_text(entry: str) -> str | None:
    """The JSON of a `value` entry, left unparsed for a typed decoder."""
    return entry[len(_VALUE) : -1] if entry.startswith(_VALUE) else None


def activation_identity(wave: int | str, node: str, index: int) -> str:
    return f"/{wave}:{node}:{index}"


def success_entry(update: dict[str, Any], goto: list[str]) -> str:
    """Of a workflow's activation."""
    return value_entry(to_json({"update": update, "goto": goto}).decode())


class Scope:
    """An attempt, a workflow activation or a step: names and counts are unique within it."""

    __slots__ = ("_counts", "_limit", "_size", "blocked", "is_open", "path")

    def __init__(self, path: str, limit: int) -> None:
        self.path, self._limit = path, limit
        self._counts: dict[str, int] = {}
        self._size = 0
        self.blocked = 0
        """How many of its own waits and steps are under way."""
        self.is_open = True

    def _count(self, name: str, repeats: bool) -> int:
        before = self._counts.get(name, 0)
        if repeats or not before:
            if self._size >= self._limit:
                raise LimitExceeded(
                    f"one scope may journal {self._limit:,} steps and calls (max_journal_entries); "
                    "group them inside steps, or split the work among children"
                )
            self._size += 1
        self._counts[name] = before + 1
        return before

    def step(self, name: str) -> str:
        identity = f"{self.path}/{name.translate(_ESCAPES)}"
        if self._count(identity, repeats=False):
            raise InvalidInput(
                f"the step name {name!r} was already used here; a name must be unique in its scope, "
                "so add what tells the calls apart, such as a loop's index"
            )
        return identity

    def call(self, call: str, arguments: object = None, key: str | None = None) -> str:
        """The same call with the same arguments is told apart by how often it came before."""
        if key is not None:
            identity = f"{self.path}/#{call}={key.translate(_ESCAPES)}"
            self._count(identity, repeats=False)
            return identity
        stem = f"{self.path}/#{call}:{fingerprint(arguments)}"
        return f"{stem}:{self._count(stem, repeats=True)}"

    def has_reached(self, identity: str) -> bool:
        """Whether this run has come to that call, or to the step around it. A retry's journal also holds later ones."""
        if not identity.startswith(f"{self.path}/"):
            return False
        own = f"{self.path}/{identity[len(self.path) + 1 :].partition('/')[0]}"
        stem, _, count = own.rpartition(":")
        return own in self._counts or (count.isdecimal() and int(count) < self._counts.get(stem, 0))


class Journal:
    def __init__(self, lease: Lease, origin_id: str) -> None:
        self._lease, self._store, self._origin_id = lease, lease.store, origin_id
        self._entries: dict[str, str] = {}
        self._children: dict[str, dict[str, Any]] = {}
        self._reads: dict[str, dict[str, Any]] = {}
        self._staged: dict[str, dict[str, Any]] = {}
        self._claiming: dict[str, bool] = {}
        self.unreturned: dict[str, list[str]] = {}
        """The results that each wait of this run has set out to consume, until it has returned them."""

    async def load(self) -> None:
        read, cursor = partial(self._store.read_journal, origin_id=self._origin_id), "0"
        while True:
            page = await persist(self._store, partial(read, cursor=cursor))
            for identity, entry in page["entries"].items():
                self.remember(identity, entry)
            if (cursor := page["cursor"]) == "0":
                return

    def clear(self) -> None:
        """Notes that the store has dropped every entry."""
        for entries in (self._entries, self._children, self._reads):
            entries.clear()

    def get(self, identity: str) -> str | None:
        return self._entries.get(identity)

    def remember(self, identity: str, entry: str) -> None:
        """Notes an entry that the store has."""
        self._entries[identity] = entry
        if not entry.startswith(_VALUE):
            parsed = from_json(entry)
            if "child" in parsed:
                self._children[identity] = parsed
            elif "read" in parsed:
                self._reads[identity] = parsed
            elif "staged" in parsed:
                self._staged[identity] = parsed
            elif "claiming" in parsed:
                self._claiming |= parsed["claiming"]

    async def write(self, identity: str, entry: str) -> str:
        await self._lease.write(self._store.write_entry, identity=identity, entry=entry.encode())
        self.remember(identity, entry)
        return entry

    async def refuse(self, identity: str, error: Exception) -> str:
        """A refusal is journaled too: code that caught it must take the same path in a replay."""
        return await self.write(identity, to_json({"refused": type(error).__name__, "message": str(error)}).decode())

    def read(self, identity: str) -> dict[str, Any]:
        entry: dict[str, Any] = from_json(self._entries[identity])
        if "refused" in entry:
            raise _RAISES[entry["refused"]](entry["message"])
        return entry

    async def once(self, identity: str, effect: Callable[[], Awaitable[str]]) -> dict[str, Any]:
        """The entry of `identity`. If there is none, `effect` has its effect, stores the entry and returns it."""
        if identity not in self._entries:
            try:
                self.remember(identity, await effect())
            except (Conflict, Denied, LimitExceeded, NotFound) as error:
                await self.refuse(identity, error)
        return self.read(identity)

    def _read_ids(self) -> set[str]:
        return {attempt_id for entry in self._reads.values() for attempt_id in entry["read"]}

    def unread(self, ids: list[str]) -> list[str]:
        read = self._read_ids()
        return [one for one in ids if one not in read]

    def reserve(self, identity: str, ids: list[str]) -> list[str]:
        """Counts them as read before the wait's entry is stored, so that no wait beside it takes them too."""
        self._reads[identity], self.unreturned[identity] = {"read": ids}, ids
        return ids

    def reader_of(self, ids: list[str]) -> str | None:
        return next((identity for identity in reversed(self._reads) if self._reads[identity]["read"] == ids), None)

    def give_back(self, identity: str | None) -> None:
        """Drops the entry of a wait that returned nothing, so that its results are unread again."""
        if identity in self._reads:
            self.unreturned[identity] = self._reads.pop(identity)["read"]
            self._entries.pop(identity, None)
            spawn(self._lease.write(self._store.forget, identities=[identity], children=[]))

    def unseen_claims(self) -> set[str]:
        """What a turn's waits may have claimed, and none has returned."""
        returned = (entry["read"] for identity, entry in self._reads.items() if identity not in self.unreturned)
        return set(self.unread_claims()).union(*self.unreturned.values()).difference(*returned)

    def _child_ids(self) -> set[str]:
        return {entry["child"] for entry in self._children.values()}

    async def note_claims(self, identity: str, ids: list[str]) -> None:
        """A claim outlasts the wait that made it, so a wait that runs afresh has to find it here."""
        own = self._child_ids()
        await self.write(f"{identity}/#claiming", to_json({"claiming": {one: one in own for one in ids}}).decode())

    def unread_claims(self) -> list[str]:
        """A child that a retry has forgotten is left out, as another takes its place."""
        read, own = self._read_ids(), self._child_ids()
        return [one for one, is_own in self._claiming.items() if one not in read and (one in own or not is_own)]

    def unread_children(self, scope: Scope) -> list[str]:
        read = self._read_ids()
        own = [entry for identity, entry in self._children.items() if scope.has_reached(identity)]
        own.sort(key=lambda entry: entry["place"])
        return list(dict.fromkeys(entry["child"] for entry in own if entry["awaited"] and entry["child"] not in read))

    def reads_ahead(self, scope: Scope, call: str) -> list[list[str]]:
        """What an earlier run read in each of the scope's calls of this kind that this run has not come to."""
        return [
            entry["read"]
            for identity, entry in self._reads.items()
            if identity.startswith(f"{scope.path}/#{call}") and not scope.has_reached(identity)
        ]

    def staged_under(self, path: str) -> dict[str, Any]:
        in_order = sorted(self._staged.items(), key=lambda pair: pair[1]["place"])
        return {identity: entry["staged"] for identity, entry in in_order if identity.startswith(f"{path}/")}

    def _is_inside_finished_step(self, identity: str) -> bool:
        """Such a step never runs again, so its children and its reads stand, whatever became of them."""
        while identity := identity.rpartition("/")[0]:
            if self._entries.get(identity, "").startswith(_VALUE):
                return True
        return False

    async def forget_failures(self, path: str = "") -> None:
        """Before a retry: drops what failed under `path`, so that it runs afresh."""
        under = {identity: entry for identity, entry in self._entries.items() if identity.startswith(f"{path}/")}
        children = {identity: self._children[identity]["child"] for identity in under if identity in self._children}
        failed: set[str] = set()
        for page in pages(list(children.values())):
            ended = await persist(self._store, partial(self._store.watch, ids=page))
            failed.update(attempt_id for attempt_id, status in ended.items() if status != "completed")
        dropped = [
            identity
            for identity, entry in under.items()
            if not self._is_inside_finished_step(identity)
            and (
                entry.startswith(('{"error"', '{"refused"'))
                or identity.endswith(DEADLINE)
                or children.get(identity) in failed
                or self._reads.get(identity, {}).get("failed")
            )
        ]
        await self.forget(dropped)

    async def forget(self, identities: list[str]) -> None:
        for page in pages(identities):
            freed = [self._children[identity]["child"] for identity in page if identity in self._children]
            await self._lease.write(self._store.forget, identities=page, children=freed)
            for identity in page:
                for entries in (self._entries, self._children, self._reads, self._staged):
                    entries.pop(identity, None)
