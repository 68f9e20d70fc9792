"""Retrying an attempt that has ended: the request, and the first thing that the retry's owner does."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from depute.records.errors import InvalidInput, NotFound, suggest
from depute.records.names import new_id
from depute.records.values import fingerprint
from depute.store.bindings.binding import Fence
from depute.store.store import pages
from depute.store.views import to_catalogue
from depute.tasks.core.declarations import Published
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.inbox import Inbox, collect
from depute.tasks.delivery.parents import Observer
from depute.tasks.delivery.transcripts import read_transcript, transcript_entries
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.owner import Owner
from depute.tasks.journal import entries
from depute.tasks.journal.entries import Child, Entry
from depute.tasks.journal.inheritance import Inheritance, find_step
from depute.tasks.journal.journal import read_journal

_PAGE, _PAGE_BYTES = 100, 2**20


async def retry(caller: Observer, attempt_id: str, from_step: str | None, version: str | None, key: str | None) -> str:
    """Returns the retry's id."""
    runtime = caller.runtime
    for what, given in (("from_step", from_step), ("version", version), ("key", key)):
        if given is not None:
            runtime.check_id(what, given)
    digest = fingerprint([from_step, version])
    send = partial(runtime.store.retry_attempt, attempt_id=attempt_id, new_id=new_id("att"), key=key, digest=digest)

    async def script(fence: Fence | None, identity: str | None) -> Any:
        step = spec = None
        if from_step or version:
            source = await send(None, only_check=True, from_step=from_step, spec={} if version else None)
            if source and from_step:
                step = find_step(from_step, *await read_journal(runtime.store, source["journal"], patience=0))
            if source and version:
                spec = await _spec_of(runtime, attempt_id, version)
        return await send(fence, identity=identity, from_step=step, spec=spec)

    retry_id: str = await caller.act("retry", [attempt_id, digest, key], script)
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
    kept = Inheritance(*await read_journal(store, source["from"]))
    for step in source.get("steps", ()):
        kept.drop_from(step, owner.attempt_id)
    kept.drop_failures(await _failed_children(owner, kept.entries))
    for page in pages(kept.freed):
        await owner.lease.write(store.forget, identities=[], children=page)
    for texts in _pages(kept.entries):
        stamps = {identity: stamp for identity in texts if (stamp := kept.stamp_of(identity))}
        await journal.stamps.write(stamps, store.inherit, entries=texts)
    await owner.lease.write(store.inherit, entries={}, is_last=True, cut=await _cut(owner, kept.unappended))


async def _failed_children(owner: Owner, journaled: Mapping[str, Entry]) -> dict[str, str | None]:
    """Each with its run, if it has one. One that is being cancelled may yet finish a step, so this waits for it."""
    children = [entry.child for entry in journaled.values() if isinstance(entry, Child)]
    stopped = [one["attempt_id"] for one in await collect(owner.store, children) if one["status"] != "completed"]
    ended = await Inbox(owner.runtime).wait(stopped, "all", None) if stopped else []
    return {
        one.attempt_id: one.child_run_id if one.kind == "workflow" else None
        for one in ended
        if one.status != "completed"
    }


def _pages(journaled: Mapping[str, Entry]) -> Iterator[dict[str, str]]:
    page: dict[str, str] = {}
    size = 0
    for identity, entry in journaled.items():
        text = entries.dump(entry).decode()
        if page and (len(page) == _PAGE or size + len(text) > _PAGE_BYTES):
            yield page
            page, size = {}, 0
        page[identity], size = text, size + len(text)
    if page:
        yield page


async def _cut(owner: Owner, unappended: list[range]) -> dict[str, Any] | None:
    """How to take those places out of the agent's transcript. Concurrent code may have kept some that lie between."""
    if not unappended:
        return None
    start, gone = min(places.start for places in unappended), {place for places in unappended for place in places}
    read = partial(read_transcript, owner.store, owner.assignment["session_id"], start=start)
    values = await owner.store.persist(partial(read, agent_id=owner.assignment["agent_id"]))
    tail = [transcript_entries([value], owner.runtime.settings)[0] for value in values]
    kept = [entry for place, entry in enumerate(tail, start) if place not in gone]
    return {"length": start, "systems": sum(entry["system"] for entry in tail), "kept": kept}
