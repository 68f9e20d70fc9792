"""What a retry keeps of the journal of the attempt before it. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from depute.records.errors import InvalidInput, suggest
from depute.tasks.journal.entries import FAILURES, Child, Entry, Read, Value
from depute.tasks.journal.scopes import DEADLINE, is_step, path_of
from depute.tasks.journal.stamps import Stamp

ORIGIN = "/#origin"
"""Follows the path of a step that was dropped. The entry has what its idempotency keys now begin with."""
RETRY_OF = "/#retry_of"
"""Follows the identity of a delegation whose child failed. The entry has that child, and its run if it has one."""
_LIKE_STEPS = ("#tool", "#unit", "#model")
_CHARGES = ("#spend", "#milestone")


def paths_around(identity: str) -> Iterator[str]:
    """The identity, and then those that it lies in, from the inside out."""
    while identity:
        yield identity
        identity = identity.rpartition("/")[0]


def has_failed(identity: str, entry: Entry, failed_children: Collection[str]) -> bool:
    match entry:
        case Child(child):
            return child in failed_children
        case Read(failed=failed):
            return failed
    return isinstance(entry, FAILURES) or identity.endswith(DEADLINE)


def is_inside_finished_step(identity: str, entries: Mapping[str, Entry]) -> bool:
    """Such a step never runs again, so its children and its reads stand, whatever became of them."""
    return any(isinstance(entries.get(path), Value) for path in paths_around(identity.rpartition("/")[0]))


def find_step(name: str, identities: Collection[str], stamps: Mapping[str, Stamp]) -> str:
    """The identity of the step that has that name, or that path of names with slashes between them."""
    paths = {identity: path_of(identity) for identity in identities if is_step(identity)}
    found = [identity for identity, path in paths.items() if "/".join(path) == name]
    found = found or [identity for identity, path in paths.items() if path[-1] == name]
    if not found:
        known = {path[-1] for path in paths.values()}
        hint = suggest(name, known) if known else "it has journaled none"
        raise InvalidInput(f"the attempt has no finished or failed step {name!r:.200}; {hint}")
    if len(found) > 1:
        choices = ", ".join(sorted(repr("/".join(paths[identity])) for identity in found)[:5])
        raise InvalidInput(f"{len(found)} steps are named {name!r:.200}; give the path of one, such as {choices}")
    if "ended" not in stamps.get(found[0], ()):
        raise InvalidInput("an older release ran that step, and kept no order; retry without from_step")
    return found[0]


@dataclass
class Inheritance:
    """Starts as the whole of the old journal."""

    entries: dict[str, Entry]
    stamps: Mapping[str, Stamp]
    freed: list[str] = field(default_factory=list)
    """Children whose keys must now start new ones."""
    unappended: list[range] = field(default_factory=list)
    """The places in the transcript of what the dropped calls appended."""

    def drop_from(self, step: str, origin_id: str) -> None:
        """Drops the step, all inside it, and all that finished after it."""
        if step not in self.entries:  # an earlier cut has taken it
            return
        ends, around = self._ends(), set(paths_around(step)) - {step}
        late = {identity for identity, end in ends.items() if end >= ends[step]}

        def is_dropped(identity: str) -> bool:
            if identity in late or any(path in late and path not in around for path in paths_around(identity)):
                return True
            # A call that never finished, such as a sleep that was cut short, has not finished before the step either.
            paths = takewhile(lambda path: path not in around, paths_around(identity))
            return not identity.endswith(ORIGIN) and not any(path in ends for path in paths)

        for identity in [identity for identity in self.entries if is_dropped(identity)]:
            entry = self.entries.pop(identity)
            if isinstance(entry, Child):
                self.freed.append(entry.child)
            elif isinstance(entry, Value) and (count := self.stamps.get(identity, {}).get("appended")):
                self.unappended.append(range(entry.parsed() - count, entry.parsed()))
        for identity in late:
            is_outermost = not any(path in late for path in paths_around(identity.rpartition("/")[0]))
            if is_outermost and (is_step(identity) or identity.rpartition("/")[2].startswith(_LIKE_STEPS)):
                self.entries[identity + ORIGIN] = Value.of(origin_id)

    def drop_failures(self, failed_children: Mapping[str, str | None]) -> None:
        """Drops what failed, and leaves word of each failed child, by which its delegation becomes a retry."""
        for identity, entry in list(self.entries.items()):
            own = identity.rpartition("/")[2]
            if own.startswith("#log:"):  # the retry has an output of its own
                del self.entries[identity]
            elif own.startswith(_CHARGES):  # the old budget may have been spent there
                self.entries[identity] = Value("null")
            elif has_failed(identity, entry, failed_children) and not is_inside_finished_step(identity, self.entries):
                del self.entries[identity]
                if isinstance(entry, Child):
                    self.freed.append(entry.child)
                    self.entries[identity + RETRY_OF] = Value.of([entry.child, failed_children[entry.child]])

    def stamp_of(self, identity: str) -> Stamp | None:
        """It keeps its times, and leaves the order."""
        stamp = self.stamps.get(identity)
        if stamp is None or "abandoned" in stamp:
            return None
        stamp = stamp.copy()
        stamp.pop("scope", None), stamp.pop("spent", None), stamp.pop("usage", None)
        return stamp

    def _ends(self) -> dict[str, tuple[int, int]]:
        """When each call finished. Positions break ties, and cannot do more, since a retry gives out new ones."""
        stamps = {identity: self.stamps.get(identity, Stamp()) for identity in self.entries}
        ends = {one: (stamp["ended"], stamp.get("position", 0)) for one, stamp in stamps.items() if "ended" in stamp}
        # Of the children of one `delegate_many`, only the first has a stamp.
        children = sorted((entry.place, one) for one, entry in self.entries.items() if isinstance(entry, Child))
        last: dict[str, tuple[int, int]] = {}
        for _, identity in children:
            scope = identity.rpartition("/")[0]
            if identity in ends or scope in last:
                last[scope] = ends.setdefault(identity, last.get(scope, (0, 0)))
        return ends
