"""An owner's copy of its attempt's journal, and the one call that records an entry or replays it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from depute.records.errors import Conflict, Denied, LimitExceeded, NotFound
from depute.store.store import pages
from depute.tasks.core.leases import Lease
from depute.tasks.journal import entries
from depute.tasks.journal.entries import FAILURES, Child, Entry, Read, Refusal, Value
from depute.tasks.journal.scopes import DEADLINE
from depute.tasks.journal.stamps import MARK, Script, Stamps

E = TypeVar("E", bound=Entry)
Errors = tuple[type[Exception], ...]

_REFUSALS: Errors = (Conflict, Denied, LimitExceeded, NotFound)


@dataclass(frozen=True, slots=True)
class Effect:
    """A fenced script that has an effect and stores the call's entry with it, so that both happen or neither.

    It is passed the `identity`. It is passed the `entry` too if there is one here, and otherwise returns its own.
    """

    script: Callable[..., Awaitable[Any]]
    entry: Entry | None = None


Work = Entry | Effect | Callable[[], Awaitable[Entry | Effect | None]]


class Journal:
    def __init__(self, lease: Lease, origin_id: str) -> None:
        self.entries: dict[str, Entry] = {}
        """By identity."""
        self.stamps = Stamps(lease, origin_id)
        self._by_kind: dict[type, dict[str, Any]] = defaultdict(dict)
        self._lease, self._store, self._origin_id = lease, lease.store, origin_id

    async def load(self) -> None:
        read, cursor = partial(self._store.read_journal, origin_id=self._origin_id), "0"
        stamps: dict[str, str] = {}
        while True:
            page = await self._store.persist(partial(read, cursor=cursor))
            for field, text in page["entries"].items():
                if not field.startswith(MARK):
                    self.remember(field, entries.load(text))
                elif field.startswith(f"{MARK}/"):
                    stamps[field.removeprefix(MARK)] = text
            if (cursor := page["cursor"]) == "0":
                return self.stamps.load(stamps)

    async def record(
        self,
        identity: str,
        work: Work,
        *,
        replace: bool = False,
        refusals: Errors = _REFUSALS,
        write: Script | None = None,
    ) -> Entry | None:
        """Returns the entry of `identity`. If there is none, or with `replace`, it first does the work and stores that.

        The work is an entry, an effect, or a function that comes to one of those, or to None if there is nothing to
        store. One of the `refusals` that it raises is stored too, and is raised now and in every replay.
        `write` runs the script, where that is to carry a call's stamp.
        """
        if replace or identity not in self.entries:
            try:
                if outcome := await work() if callable(work) else work:
                    await self._write(identity, outcome, write)
            except refusals as error:
                await self._write(identity, Refusal.of(error), write)
        entry = self.entries.get(identity)
        if isinstance(entry, Refusal):
            raise entry.error()
        return entry

    async def value(self, identity: str, work: Work, *, replace: bool = False) -> Any:
        """`record`, for work whose entry is a plain value, which it returns."""
        entry = await self.record(identity, work, replace=replace)
        assert isinstance(entry, Value)
        return entry.parsed()

    async def _write(self, identity: str, outcome: Entry | Effect, write: Script | None) -> None:
        effect = outcome if isinstance(outcome, Effect) else Effect(self._store.write_entry, outcome)
        given = {"entry": entries.dump(effect.entry)} if effect.entry else {}
        reply = await (write or self._lease.write)(effect.script, identity=identity, **given)
        self.remember(identity, effect.entry or entries.load(reply))

    def of_kind(self, kind: type[E]) -> Mapping[str, E]:
        """The entries of one kind, by identity. Values are too many to be listed apart."""
        return self._by_kind[kind]

    def remember(self, identity: str, entry: Entry) -> None:
        """Notes an entry that the store has."""
        if type(self.entries.get(identity, entry)) is not type(entry):
            self.drop(identity)
        self.entries[identity] = entry
        if not isinstance(entry, Value):
            self._by_kind[type(entry)][identity] = entry

    def drop(self, identity: str) -> None:
        """Drops an entry from this copy alone."""
        if (entry := self.entries.pop(identity, None)) and not isinstance(entry, Value):
            del self._by_kind[type(entry)][identity]

    def clear(self) -> None:
        """Notes that the store has dropped every entry."""
        self.entries.clear()
        self._by_kind.clear()
        self.stamps.clear()

    async def forget(self, identities: Sequence[str], write: Script | None = None) -> None:
        """Drops entries, so that their calls are made afresh. `write` runs the first script, even with none to drop."""
        children = self.of_kind(Child)
        for page in pages(identities) if identities or not write else [identities]:
            freed = [children[identity].child for identity in page if identity in children]
            await (write or self._lease.write)(self._store.forget, identities=page, children=freed)
            write = None
            for identity in page:
                self.drop(identity)

    async def restart(self, path: str = "", retries_used: int = 0) -> None:
        """Prepares a retry of all under `path`: it runs afresh what failed, and in a new order."""
        under = {identity: entry for identity, entry in self.entries.items() if identity.startswith(f"{path}/")}
        failed_children: set[str] = set()
        for page in pages([entry.child for entry in under.values() if isinstance(entry, Child)]):
            ended = await self._store.persist(partial(self._store.collect, ids=page))
            failed_children.update(one["attempt_id"] for one in ended if one["status"] != "completed")

        def has_failed(identity: str, entry: Entry) -> bool:
            match entry:
                case Child(child):
                    return child in failed_children
                case Read(failed=failed):
                    return failed
            return isinstance(entry, FAILURES) or identity.endswith(DEADLINE)

        failures = (identity for identity, entry in under.items() if has_failed(identity, entry))
        afresh = [identity for identity in failures if not self._is_inside_finished_step(identity)]
        await self.forget(afresh, partial(self.stamps.write, self.stamps.restart(path, retries_used)))

    def _is_inside_finished_step(self, identity: str) -> bool:
        """Such a step never runs again, so its children and its reads stand, whatever became of them."""
        while identity := identity.rpartition("/")[0]:
            if isinstance(self.entries.get(identity), Value):
                return True
        return False
