"""Retrying an attempt that has ended: the request, and the first thing that the retry's owner does."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from depute.records.attempts import AttemptRecord
from depute.records.errors import Conflict, InvalidInput, LimitExceeded, NotFound, ResultExpired, suggest
from depute.records.names import new_id
from depute.records.values import fingerprint
from depute.store.bindings.binding import Fence
from depute.store.packing import Bulk, bulky, is_packed
from depute.store.reading import read_stored_journal
from depute.store.store import pages
from depute.store.views import to_catalogue
from depute.tasks.core.declarations import Published
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.inbox import Inbox, collect
from depute.tasks.delivery.parents import Observer
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.room import adds_work, with_room
from depute.tasks.journal import entries
from depute.tasks.journal.entries import Value
from depute.tasks.journal.inheritance import REPLACED, Inheritance, find_step, is_inside_finished_step
from depute.tasks.journal.journal import parse_journal, read_journal

_PAGE, _PAGE_BYTES = 100, 2**20


class RetryRequest:
    """The options of a retry, for any number of attempts."""

    def __init__(self, runtime: Runtime, from_step: str | None, version: str | None, key: str | None) -> None:
        for what, given in (("from_step", from_step), ("version", version), ("key", key)):
            if given is not None:
                runtime.check_id(what, given)
        self._runtime, self._from_step, self._version, self._key = runtime, from_step, version, key
        self.digest = fingerprint([from_step, version])

    def script(self, attempt_id: str) -> partial[Any]:
        store = self._runtime.store
        return partial(
            store.retry_attempt, attempt_id=attempt_id, new_id=new_id("att"), key=self._key, digest=self.digest
        )

    async def check(self, attempt_id: str) -> tuple[str | None, dict[str, Any] | None]:
        """Raises what the retry would, and writes nothing. Returns the step's identity and what the version changes."""
        runtime, from_step, version = self._runtime, self._from_step, self._version
        step = spec = None
        source = await self._source(attempt_id)
        if source and from_step:
            step = find_step(from_step, *await read_journal(runtime.store, source["journal"], patience=0))
        if source and version:
            spec = await _spec_of(runtime, attempt_id, version)
        return step, spec

    async def has_retried(self, attempt_id: str) -> bool:
        """Whether a request with the same key and options has retried that attempt."""
        with suppress(Conflict, InvalidInput, LimitExceeded, NotFound, ResultExpired):
            return self._key is not None and not await self._source(attempt_id)
        return False

    async def _source(self, attempt_id: str) -> Any:
        spec: dict[str, Any] | None = {} if self._version else None
        return await self.script(attempt_id)(None, only_check=True, from_step=self._from_step, spec=spec)


async def retry(caller: Observer, attempt_id: str, from_step: str | None, version: str | None, key: str | None) -> str:
    """Returns the retry's id."""
    request = RetryRequest(caller.runtime, from_step, version, key)
    send = request.script(attempt_id)

    async def script(fence: Fence | None, identity: str | None) -> Any:
        step, spec = await request.check(attempt_id) if from_step or version else (None, None)
        return await send(fence, identity=identity, from_step=step, spec=spec)

    retry_id: str = await caller.act("retry", [attempt_id, request.digest, key], script)
    return retry_id


async def _spec_of(runtime: Runtime, attempt_id: str, version: str) -> dict[str, Any]:
    record = await Inspector(runtime).record(attempt_id)
    name, published = record.subagent_name, to_catalogue(await runtime.store.read_catalogue())
    known = [one for one in (*runtime.declarations.values(), *map(Published, published)) if one.name == name]
    if not (found := next((one for one in known if one.policy.version == version), None)):
        versions = {one.policy.version for one in known}
        raise NotFound(f"no worker has published version {version!r} of {name}; {suggest(version, versions)}")
    if found.kind != record.kind:
        raise InvalidInput(f"version {version!r} of {name} is a {found.kind}, and the attempt was a {record.kind}")
    return found.spec()


async def inherit(owner: Owner, source: Mapping[str, Any]) -> None:
    """Copies what a retry keeps into its own journal. A crash before the last page leaves all to be done again."""
    store, journal = owner.store, owner.journal
    stored = (await read_stored_journal(store, source["from"])).fields
    found, old_stamps = parse_journal(dict(zip(stored, await store.packer.unpack_all(stored.values()), strict=True)))
    kept = Inheritance(found.copy(), old_stamps)
    for step in source.get("steps", ()):
        kept.drop_from(step, owner.attempt_id)
    # An attempt that completed has dealt with its failures, and to run those again would undo that.
    if (await _record(owner, source["from"])).execution_status != "completed":
        kept.drop_failures()
        await _retry_children(owner, kept)
    kept.drop_logs_and_charges()
    for page in pages(kept.freed):
        await owner.lease.write(store.forget, identities=[], children=page)
    # An entry that is kept as it is shares its object with the old journal.
    as_stored = {
        identity: stored[identity] if entry is found.get(identity) else entries.dump(entry).decode()
        for identity, entry in kept.entries.items()
    }
    for texts in _pages(as_stored):
        stamps = {identity: stamp for identity in texts if (stamp := kept.stamp_of(identity))}
        await journal.stamps.write(stamps, store.inherit, entries=texts)
    first = min(kept.compactions, key=lambda compaction: compaction["order"], default=None)
    await owner.lease.write(store.inherit, entries={}, is_last=True, unappended=kept.unappended, uncompacted=first)


async def _record(owner: Owner, attempt_id: str) -> AttemptRecord:
    return await owner.store.persist(partial(Inspector(owner.runtime).record, attempt_id))


async def _retry_children(owner: Owner, kept: Inheritance) -> None:
    """Sees to each child that failed or was cancelled. Somebody may have retried or resumed it meanwhile."""
    children = kept.children()
    found = await collect(owner.store, [entry.child for entry in children.values()])
    stopped = [one["attempt_id"] for one in found if one["status"] != "completed"]
    # One that is being cancelled may yet finish a step.
    ended = await Inbox(owner.runtime).wait(stopped, "all", None) if stopped else []
    failed = {one.attempt_id for one in ended if one.status != "completed"}
    for identity, entry in children.items():
        is_in_step = entry.child in failed and is_inside_finished_step(identity, kept.entries)
        if entry.child not in failed or (is_in_step and not kept.is_unread(entry.child)):
            continue
        latest = await _latest(owner, entry.child)
        run_id = latest.child_run_id if latest.kind == "workflow" else None
        if latest.execution_status == "cancelled" and kept.is_cancelled_for_good(entry.child, run_id):
            continue
        if latest.execution_status not in ("failed", "cancelled"):
            if run_id and not is_in_step:  # the run's handle is made from this child's id, so that stays
                kept.entries[REPLACED + entry.child] = Value.of(latest.attempt_id)
                kept.look_again_at(run_id)
            else:
                kept.replace_child(identity, entry, latest.attempt_id)
        elif not is_in_step:
            kept.retry_when_delegated(identity, entry, latest.attempt_id, run_id)
        elif successor := await _retry_child(owner, latest.attempt_id):
            kept.replace_child(identity, entry, successor)


async def _retry_child(owner: Owner, attempt_id: str) -> str | None:
    script, retry_id = adds_work(owner.store.retry_child), new_id("att")
    return await with_room(owner, None, lambda: owner.lease.write(script, attempt_id=attempt_id, new_id=retry_id))


async def _latest(owner: Owner, attempt_id: str) -> AttemptRecord:
    """The last in the attempt's line of retries, or of its run's occurrences."""
    record = await _record(owner, attempt_id)
    while record.retried_by:
        record = await _record(owner, record.retried_by)
    if record.kind == "workflow" and record.child_run_id:
        with suppress(NotFound):
            run = await owner.store.persist(partial(owner.store.read_run, run_id=record.child_run_id))
            return await _record(owner, run["attempt_id"])
    return record


def _pages(journaled: Mapping[str, str]) -> Iterator[dict[str, str | Bulk]]:
    page: dict[str, str | Bulk] = {}
    size = 0
    for identity, text in journaled.items():
        if page and (len(page) == _PAGE or size + len(text) > _PAGE_BYTES):
            yield page
            page, size = {}, 0
        page[identity], size = text if is_packed(text) else bulky(text), size + len(text)
    if page:
        yield page
