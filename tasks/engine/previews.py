"""A journal for people to read: the beginning of each entry, and what its stamp says."""

from datetime import UTC, datetime
from functools import partial

from pydantic_core import from_json

from depute.records.attempts import Usage
from depute.records.names import clip
from depute.records.overview import JournalEntry
from depute.records.settings import MIB
from depute.store.packer import all_of
from depute.store.packing import is_packed, size_of
from depute.store.reading import read_stored_journal
from depute.store.store import Store
from depute.tasks.journal.entries import preview
from depute.tasks.journal.scopes import is_step, path_of
from depute.tasks.journal.stamps import MARK, Stamp

_PAGE, _HEAD_BYTES = 200, 600
_MOST_TO_FETCH = 8 * MIB


async def read_previews(store: Store, attempt_id: str, position: int) -> tuple[list[JournalEntry], int, int]:
    """A page sorted by name, how many entries there are, and the position of the next page, which is 0 at the end."""
    if found := await store.read_steps(attempt_id=attempt_id, cursor=str(position)):
        rows, total, following = list(found["entries"]), found["total"], int(found["cursor"])
    else:
        fields = (await read_stored_journal(store, attempt_id, patience=0)).fields
        identities = [field for field in fields if not field.startswith(MARK)]
        total, following = len(identities), position + _PAGE if position + _PAGE < len(identities) else 0
        rows = [
            {
                "identity": one,
                "head": fields[one],
                "size_bytes": len(fields[one].encode()),
                "stamp": fields.get(MARK + one, "{}"),
            }
            for one in identities[position : position + _PAGE]
        ]
    entries = await all_of([partial(_unpacked_entry, store, **row) for row in rows])
    return sorted(entries, key=lambda entry: entry.path), total, following


async def _unpacked_entry(store: Store, identity: str, head: str, size_bytes: int, stamp: str = "{}") -> JournalEntry:
    if is_packed(head):
        size_bytes = size_of(head)
        head = await store.packer.unpack(head) if size_bytes <= _MOST_TO_FETCH else '{"value":'
    return _journal_entry(identity, clip(head[:_HEAD_BYTES], _HEAD_BYTES), size_bytes, stamp)


def _moment(milliseconds: int | None) -> datetime | None:
    return None if milliseconds is None else datetime.fromtimestamp(milliseconds / 1000, UTC)


def _journal_entry(identity: str, head: str, size_bytes: int, stamp: str) -> JournalEntry:
    facts: Stamp = from_json(stamp)
    text, failed = preview(head, is_whole=len(head.encode()) == size_bytes)
    if "/#callback_url:" in identity and not failed:  # whoever may only read must not be able to signal
        text = '"(a secret URL)"'
    return JournalEntry(
        identity=identity,
        path=path_of(identity),
        is_step=is_step(identity),
        failed=failed,
        preview=text,
        size_bytes=size_bytes,
        started_at=_moment(facts.get("started")),
        ended_at=_moment(facts.get("ended")),
        tries=facts.get("tries", 1),
        usage=Usage.model_validate(usage) if (usage := facts.get("spent") or facts.get("usage")) else None,
    )
