"""A running attempt or a turn as a parent: every call is fenced, and journaled with its effect."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from depute.records.errors import Conflict, LimitExceeded
from depute.records.names import new_id
from depute.records.settings import Settings
from depute.records.values import codec_for
from depute.store.bindings.attempts import Item
from depute.store.bindings.binding import Fence
from depute.tasks.core.declarations import Declaration, Target
from depute.tasks.delivery.attempt_inbox import AttemptInbox
from depute.tasks.delivery.attempt_transcript import AttemptTranscript
from depute.tasks.delivery.parents import Observer, Parent, Script, SessionParent, T
from depute.tasks.engine.owner import Owner
from depute.tasks.engine.requests import Request
from depute.tasks.engine.room import adds_work, with_room
from depute.tasks.journal import entries
from depute.tasks.journal.calls import Call
from depute.tasks.journal.entries import Child, Refusal, Value
from depute.tasks.journal.inheritance import RETRY_OF, FailedChild
from depute.tasks.journal.journal import Effect


class AttemptParent(Parent):
    inbox: AttemptInbox

    def __init__(self, owner: Owner, inbox: AttemptInbox) -> None:
        super().__init__(owner.runtime, inbox)
        self.owner, self._store, self._journal = owner, owner.store, owner.journal
        self.session_id, self.profile = owner.assignment["session_id"], owner.assignment.get("profile", "default")
        self.traits, self.own_transcript = owner.traits, AttemptTranscript(owner)
        self._places = itertools.count()

    @property
    def current(self) -> Observer:
        return SessionParent(self.runtime, self.session_id, self.profile) if self.owner.has_ended else self

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self.owner.lease.loop

    @property
    def key_scope(self) -> str:
        return "" if self.owner.is_turn else self.owner.key_origin + self.owner.scope.path

    async def settings(self) -> Settings:
        """The worker's own settings, or those that an explicit turn was opened with."""
        return self.runtime.settings

    async def resolve(self, target: Target) -> Declaration:
        resolve = partial(self._store.persist, partial(self.runtime.resolve, target))
        if not isinstance(target, str) or target in self.runtime.named:
            return await resolve()
        return await self.owner.call(self.owner.scope.uncounted("find", target[:200]), lambda call: resolve())

    async def accept(self, request: Request) -> list[str]:
        options, known = request.options, self._journal.entries
        request.key_within(self.key_scope)
        for item, digest in zip(request.items, request.digests(), strict=True):
            # With the digest in its identity, a key that comes with another input reaches the store and conflicts.
            key = f"{item['key']}\0{digest}" if "key" in item else None
            item["identity"] = self.owner.scope.call("delegate", [digest, options.agent_id, options.detach], key)
            item["awaited"] = options.notify != "none" and not options.detach
            item["place"] = next(self._places)
            if isinstance(marker := known.get(item["identity"] + RETRY_OF), Value):
                failed = FailedChild(*marker.parsed())
                request.retry(item, failed.latest, failed.run_id)
                if failed.delay:
                    item["delay"] = failed.delay
        staged = self.own_transcript.lent(request.inherits) if request.inherits else None

        async def body(call: Call[list[str]]) -> list[str]:
            for item in request.items:
                if isinstance(entry := known.get(item["identity"]), Refusal):
                    raise entry.error()
            new = [item for item in request.items if item["identity"] not in known]
            await request.send(partial(self._accept_page, call, request, staged=staged), new)
            return [self._journal.of_kind(Child)[item["identity"]].child for item in request.items]

        return await self.owner.call(request.items[0]["identity"], body) if request.items else []

    async def _accept_page(self, call: Call[Any], request: Request, items: list[Item], **arguments: Any) -> list[str]:
        """Accepts and journals a page of items in one script. A refusal is journaled under the first of them."""

        async def accept(fence: Fence, identity: str) -> str:
            ids = await self._store.accept(fence, session_id=self.session_id, items=items, **arguments)
            for item, child in zip(items, ids, strict=True):
                self._journal.remember(item["identity"], Child(child, item["awaited"], item["place"]))
            return entries.dump(self._journal.entries[identity]).decode()

        refusals = (Conflict, LimitExceeded) if request.options.key is None else ()  # a key may fairly be tried again
        write = call.write if arguments["remaining"] == len(items) else None
        record = partial(self._journal.record, refusals=refusals, write=write)
        await with_room(self.owner, call, lambda: record(items[0]["identity"], Effect(adds_work(accept))))
        return [self._journal.of_kind(Child)[item["identity"]].child for item in items]

    async def retry_child(self, attempt_id: str) -> str:
        """Retries one of its own children, and returns the id of the retry, which is its child too."""
        identity, place = self.owner.identify("retry", attempt_id), next(self._places)
        effect = Effect(partial(self._store.retry_child, attempt_id=attempt_id, new_id=new_id("att"), place=place))
        await self.owner.call(identity, lambda call: call.record(effect))
        return self._journal.of_kind(Child)[identity].child

    async def observe(self, call: str, arguments: object, kind: type[T], read: Callable[[], Awaitable[T]]) -> T:
        identity, codec = self.owner.identify(call, arguments), codec_for(kind)

        async def first_read() -> Value:
            return Value(codec.dump(call, await self._store.persist(read), None))

        value: T = codec.adapter.validate_python(await self.owner.value(identity, first_read))
        return value

    async def act(self, call: str, arguments: object, script: Script) -> Any:
        def body(made: Call[Any]) -> Awaitable[Any]:
            return with_room(self.owner, made, lambda: made.value(Effect(adds_work(script))))

        return await self.owner.call(self.owner.identify(call, arguments), body)

    async def transcript(self, compacted: bool) -> list[Any]:
        return await self.own_transcript.read(compacted)
