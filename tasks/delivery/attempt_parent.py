"""A running attempt as a parent: every call is fenced, and journaled with its effect."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from depute.records.errors import Conflict, LimitExceeded
from depute.records.results import StoredResult
from depute.records.values import ANY, codec_for
from depute.tasks.core.definitions import Definition
from depute.tasks.core.leases import pages, persist
from depute.tasks.delivery.inbox import Until, collect, until_ended, watch
from depute.tasks.delivery.parents import Effect, Observer, Parent, SessionParent, T, read_transcript
from depute.tasks.engine.owner import Run
from depute.tasks.engine.requests import Request
from depute.tasks.journal.journal import DEADLINE, value_entry

_CONSUMED_WITH_ENTRY = 50


class RunParent(Parent):
    def __init__(self, run: Run) -> None:
        super().__init__(run.runtime)
        self.run, self._store, self._journal, self._write = run, run.store, run.journal, run.lease.write
        self.session_id, self.profile = run.claim["session_id"], run.claim.get("profile", "default")
        self.traits = run.traits
        self._places = itertools.count()

    @property
    def heir(self) -> Observer:
        return SessionParent(self.runtime, self.session_id, self.profile) if self.run.has_ended else self

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self.run.lease.loop

    @property
    def key_scope(self) -> str:
        return "" if self.run.is_turn else self.run.origin_id + self.run.scope.path

    async def resolve(self, target: Definition | str) -> Definition:
        return await persist(self._store, partial(self.runtime.resolve, target))

    async def accept(self, request: Request) -> list[str]:
        run, options = self.run, request.options
        request.key_within(self.key_scope)
        for item, digest in zip(request.items, request.digests(), strict=True):
            # With the digest in its identity, a key that comes with another input reaches the store and conflicts.
            key = f"{item['key']}\0{digest}" if "key" in item else None
            item["identity"] = run.scope.call("delegate", [digest, options.agent_id, options.detach], key)
            item["awaited"] = options.notify != "none" and not options.detach
            item["place"] = next(self._places)
        known = [item for item in request.items if self._journal.get(item["identity"])]
        for item in known:
            self._journal.read(item["identity"])
        new = [item for item in request.items if not self._journal.get(item["identity"])]

        async def accept_page(items: list[Any], **arguments: Any) -> list[str]:
            staged = run.staged if request.inherits else None
            try:
                ids = await self._write(
                    self._store.accept, session_id=self.session_id, staged=staged, items=items, **arguments
                )
            except (Conflict, LimitExceeded) as error:
                if options.key is None:  # the same key may fairly be tried again
                    await self._journal.refuse(items[0]["identity"], error)
                raise
            for item, child in zip(items, ids, strict=True):
                entry = {"child": child, "awaited": item["awaited"], "place": item["place"]}
                self._journal.remember(item["identity"], to_json(entry).decode())
            return ids

        await request.send(accept_page, new)
        return [self._journal.read(item["identity"])["child"] for item in request.items]

    async def results(self, ids: Sequence[str], until: Until, timeout: float | None) -> list[StoredResult]:
        return await self._read(self.run.identify("wait", [ids, until, timeout]), ids, until, timeout)

    async def unread_results(self, until: Until, timeout: float | None) -> list[StoredResult]:
        return await self._read(self.run.identify("wait", [None, until, timeout]), None, until, timeout)

    def give_back(self, results: list[StoredResult]) -> None:
        self._journal.give_back(self._journal.reader_of([result.attempt_id for result in results]))

    async def _read(
        self, identity: str, ids: Sequence[str] | None, until: Until, timeout: float | None
    ) -> list[StoredResult]:
        journal = self._journal
        try:
            read = (await journal.once(identity, lambda: self._wait(identity, ids, until, timeout)))["read"]
            # Consuming is repeatable, so what a crash left undone of a long list is done by the replay.
            for page in pages(read[_CONSUMED_WITH_ENTRY:]):
                await self._write(self._store.consume, ids=page)
            results = await collect(self._store, read)
        except asyncio.CancelledError:
            if identity in journal.unreturned:  # an earlier run's wait did return, and its entry stands
                journal.give_back(identity)
            raise
        journal.unreturned.pop(identity, None)
        return results

    async def _wait(self, identity: str, ids: Sequence[str] | None, until: Until, timeout: float | None) -> str:
        deadline = await self.run.deadline(identity + DEADLINE, timeout)
        if ids is None:
            read, timed_out = await self._take_unread(identity, until, deadline)
        else:
            read, timed_out = await self._until_ended(ids, until, deadline)
        self._journal.reserve(identity, read)
        statuses = await watch(self._store, read)
        failed = timed_out or any(status != "completed" for status in statuses.values())
        entry = to_json({"read": read, "failed": failed}).decode()
        await self._write(self._store.consume, ids=read[:_CONSUMED_WITH_ENTRY], identity=identity, entry=entry)
        return entry

    async def _until_ended(self, ids: Sequence[str], until: Until, deadline: float) -> tuple[list[str], bool]:
        """Those that have ended, and whether time ran out."""
        async with self.run.activity.wait(self.run.scope, "children", deadline) as wait:
            ended = await until_ended(self._store, ids, until, deadline, on_block=wait.block, patient=True)
        return ended, len(ended) < (len(ids) if until == "all" else min(len(ids), 1))

    async def _unread(self) -> list[str]:
        if not self.run.is_turn:
            return self._journal.unread_children(self.run.scope)
        return list(dict.fromkeys(self._journal.unread_claims() + await persist(self._store, self.owed_to_session)))

    async def _take_unread(self, identity: str, until: Until, deadline: float) -> tuple[list[str], bool]:
        """A wait beside this one may be quicker to take a result, and in a turn so may one of the session's."""
        journal, passed_over = self._journal, set(self.run.excluded)
        while True:
            owed = [one for one in await self._unread() if one not in passed_over]
            ended, timed_out = await self._until_ended(owed, until, deadline)
            taken = journal.reserve(identity, journal.unread(ended))
            if taken and self.run.is_turn:
                await journal.note_claims(identity, taken)
                taken = [one for page in pages(taken) for one in await self._write(self._store.consume, ids=page)]
            if taken or not ended:
                return taken, timed_out
            passed_over.update(ended)

    async def observe(self, call: str, arguments: object, kind: type[T], read: Callable[[], Awaitable[T]]) -> T:
        identity, codec = self.run.identify(call, arguments), codec_for(kind)

        async def first_read() -> str:
            text = codec.dump(call, await persist(self._store, read), None)
            return await self._journal.write(identity, value_entry(text))

        value: T = codec.adapter.validate_python((await self._journal.once(identity, first_read))["value"])
        return value

    async def act(self, call: str, arguments: object, script: Effect) -> Any:
        identity = self.run.identify(call, arguments)
        return (await self._journal.once(identity, lambda: self._write(script, identity=identity)))["value"]

    async def transcript(self) -> list[Any]:
        run, identity = self.run, self.run.identify("transcript")
        staged = [ANY.decode("a transcript entry", entry["text"]) for entry in run.staged]
        entry = await self._journal.once(
            identity, lambda: self._write(self._store.append, identity=identity, entries=[])
        )
        agent_id = None if run.is_turn else run.claim["agent_id"]
        read = partial(read_transcript, self._store, self.session_id, stop=entry["value"], agent_id=agent_id)
        return await persist(self._store, read) + staged
