"""The inbox: where every parent waits for results.

`Inbox` has the wait itself, and takes nothing, as suits an observer. Each kind of parent says only which results it
has yet to read, and what it means to take one: `SessionInbox` here, and `AttemptInbox` and `TurnInbox` beside it.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypeVar

from depute.records.attempts import Ending
from depute.records.errors import DeputeError
from depute.records.names import milliseconds, new_id
from depute.records.prompt import nameable
from depute.records.results import StoredResult
from depute.store.bindings.sessions import Watch
from depute.store.store import PAGE, Store, pages
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import background_loop, spawn
from depute.tasks.core.waiting import deadline_in, wait_until
from depute.tasks.engine.inspection import Inspector

T = TypeVar("T")
Until = Literal["all", "any"]
Reader = Callable[[list[StoredResult]], Awaitable[T]]
_HOLD_SECONDS_EACH = 0.001
_RELEASE_SECONDS = 1
_WATCHED_AT_ONCE = 3000


@dataclass
class Wait:
    """One call that waits for results."""

    id: str
    """What it takes them under: a claim id, or its identity in the journal."""
    ids: Sequence[str] | None
    """None stands for all whose results the parent has not had."""
    until: Until
    deadline: float
    for_prompt: bool
    """Whether it takes only as many results as one prompt can name."""
    touched: set[str] = field(default_factory=set)
    """Those on whose records it may have left a hold, or that it may have consumed."""
    watch: Watch | None = None
    """The watch of a wait for more than a page of attempts, until a read has ended it."""
    results: dict[str, StoredResult] = field(default_factory=dict)
    """Those that it has read so far."""
    gone: set[str] = field(default_factory=set)
    """Those that no longer exist, as when Redis has lost them. They count as ended, with nothing to take."""
    timed_out: bool = False


async def collect(
    store: Store, ids: Sequence[str], deadline: float = math.inf, ends_watch: Watch | None = None, **args: Any
) -> list[dict[str, Any]]:
    """Calls the script of that name a page at a time, and through an outage until the deadline."""
    found: list[dict[str, Any]] = []
    for number, page in enumerate(pages(ids), 1):
        ending = ends_watch if number * PAGE >= len(ids) else None
        found += await store.persist(partial(store.collect, ids=page, ends_watch=ending, **args), deadline)
    return found


async def read_results(store: Store, ids: Sequence[str], deadline: float = math.inf, **args: Any) -> list[StoredResult]:
    """The results of those that have ended."""
    return list(map(StoredResult.model_validate, await collect(store, ids, deadline, results=True, **args)))


async def as_stored(results: list[StoredResult]) -> list[StoredResult]:
    return results


async def read_statuses(store: Store, ids: Sequence[str]) -> list[Ending]:
    return [one["status"] for one in await collect(store, ids)]


async def owed_to_session(runtime: Runtime, session_id: str) -> list[str]:
    """The session's own attempts whose results nobody has taken, ended or not. The oldest comes first."""
    sequences, after = dict[str, int](), None
    while page := await runtime.store.read_owed(session_id=session_id, after=after):
        sequences.update(zip(page["ids"], map(int, page["sequences"]), strict=True))
        if not (after := page.get("after")):
            return sorted(sequences, key=sequences.__getitem__)
    own = (record for record, _ in await Inspector(runtime).outstanding(session_id) if not record.parent_attempt_id)
    return [record.attempt_id for record in own if record.delivery_status == "undelivered"]


class Inbox:
    _passes_over_gone = True
    """Whether a wait for unread results passes over an attempt that is gone. A wait that names one raises NotFound."""

    def __init__(self, runtime: Runtime, session_id: str | None = None) -> None:
        """`session_id` names the session that most of its attempts are in."""
        self._runtime, self._session_id = runtime, session_id

    async def unread(self) -> list[str]:
        """The attempts whose results the parent has not had."""
        return []

    async def wait(self, ids: Sequence[str] | None, until: Until, timeout: float | None) -> list[StoredResult]:
        """Waits for all or any of the attempts, or else of the unread ones. Returns those that have ended."""
        return await self.wait_and_read(ids, until, timeout, as_stored)

    async def wait_and_read(
        self,
        ids: Sequence[str] | None,
        until: Until,
        timeout: float | None,
        read: Reader[T],
        *,
        read_again: Reader[T] | None = None,
        for_prompt: bool = False,
    ) -> T:
        """Waits, and returns what `read` makes of the results. If that never reaches the caller, they stay unread.

        `read_again` takes the place of `read` where an earlier run of the function may have had the same results.
        """
        wait, taken = Wait(new_id("wait"), ids, until, deadline_in(timeout), for_prompt), list[str]()
        try:
            taken = await self._receive(wait, self.unread)
        finally:
            # Whoever named the attempts can ask for them again, and the holds lapse.
            self._release(wait.id, wait.touched.difference(taken), persists=ids is None)
        try:
            results = [wait.results[one] for one in taken]
            if self._consumer(wait):
                await self._runtime.on_read(self._runtime, results)
            return await read(results)
        except BaseException as error:
            release = self._release(wait.id, taken) if ids is None else None
            if release and isinstance(error, Exception):  # its caller may wait again at once
                await asyncio.wait([release], timeout=_RELEASE_SECONDS)
            raise

    async def _receive(self, wait: Wait, unread: Callable[[], Awaitable[list[str]]]) -> list[str]:
        """Waits, and returns the ids that it took. If a quicker wait has those, or they are gone, it goes on."""
        passed_over: set[str] = set()
        while True:
            wanted = [one for one in await unread() if one not in passed_over] if wait.ids is None else wait.ids
            session_id = self._session_id if len(wanted) > PAGE else None
            wait.watch = Watch(session_id=session_id, id=new_id("watch")) if session_id else None
            try:
                ended = await self._until_ended(wait, wanted)
                wait.timed_out = len(ended) < (len(wanted) if wait.until == "all" else min(len(wanted), 1))
                chosen = [one for one in ended if one not in wait.gone]
                if wait.for_prompt:
                    chosen = [result.attempt_id for result in nameable(await self._read_ended(wait, chosen))]
                taken = await self._take(wait, chosen)
            finally:
                if wait.watch:
                    _clean_up(partial(self._runtime.store.collect, ids=[], ends_watch=wait.watch))
            if taken or not ended:
                return taken
            passed_over.update(chosen, wait.gone)

    async def _until_ended(
        self, wait: Wait, ids: Sequence[str], on_block: Callable[[Collection[str]], None] | None = None
    ) -> list[str]:
        """Waits, and returns those that have ended. Each time it blocks, `on_block` is told whose end could end it."""
        store, consumer, pending = self._runtime.store, self._consumer(wait), dict.fromkeys(ids)
        # A lease, or longer for so many attempts that renewing their holds would take much of Redis's time.
        hold = max(store.settings.lease_seconds, len(ids) * _HOLD_SECONDS_EACH)
        # A lone result is read by the script that finds it, which saves a round trip.
        reads = len(ids) == 1 and not (wait.for_prompt or on_block)
        args: dict[str, Any] = {"process": store.process_id, "hold": milliseconds(hold), "results": reads, **consumer}

        async def is_over(heard: set[str]) -> bool | None:
            if reads or not heard:  # which also renews the holds
                rest, heard = ids if consumer else list(pending), set()
                if wait.watch:
                    rest, heard = await self._watch(wait, wait.watch, rest, hold)
                wait.touched.update(rest)
                found = await self._collect(wait, rest, **args)
                heard.update((one["attempt_id"] for one in found), wait.gone)
                wait.results |= {one["attempt_id"]: StoredResult.model_validate(one) for one in found if reads}
            for attempt_id in heard:
                pending.pop(attempt_id, None)
            if not pending or (wait.until == "any" and len(pending) < len(ids)):
                return True
            if on_block and time.monotonic() < wait.deadline:
                # A wait for all cannot end before any one of them does, and the newest is likely the last.
                on_block(pending if wait.until == "any" else [next(reversed(pending))])
            return None

        shift = store.clock_shift
        await wait_until(store, ids, is_over, wait.deadline, hold / 3 if consumer or wait.watch else math.inf)
        wait.deadline -= (store.clock_shift - shift) / 1000
        return [attempt_id for attempt_id in ids if attempt_id not in pending]

    async def _read_ended(self, wait: Wait, ids: Sequence[str], **args: Any) -> list[StoredResult]:
        """Reads attempts that were seen to end. If Redis has lost an ending since, it waits for that once more."""
        found, ended = dict[str, StoredResult](), ids
        while ended:
            read = await self._collect(wait, ended, results=True, **args)
            found |= {one["attempt_id"]: StoredResult.model_validate(one) for one in read}
            lost = [one for one in ids if one not in found and one not in wait.gone]
            ended = lost and await self._until_ended(replace(wait, watch=None), lost)
        return [found[one] for one in ids if one in found]

    async def _collect(self, wait: Wait, ids: Sequence[str], **args: Any) -> list[dict[str, Any]]:
        """Calls `collect` for the wait, and notes there which attempts are gone."""
        if wait.ids is None and self._passes_over_gone:
            args["reports_gone"] = True
        found = await collect(self._runtime.store, ids, self._gives_up_at(wait), **args)
        wait.gone.update(one["attempt_id"] for one in found if "is_gone" in one)
        return [one for one in found if "is_gone" not in one]

    async def _watch(self, wait: Wait, watch: Watch, ids: Sequence[str], seconds: float) -> tuple[list[str], set[str]]:
        """Starts or renews the watch. Returns the ids that it cannot take, and those of the rest that have ended."""
        store, others, ended = self._runtime.store, list[str](), set[str]()
        holds, duration = bool(self._consumer(wait)), milliseconds(seconds)
        call = partial(store.watch, watch=watch, process=store.process_id, duration=duration, holds=holds)
        for page in pages(ids, _WATCHED_AT_ONCE):
            found = await store.persist(partial(call, ids=page), self._gives_up_at(wait))
            others += found["others"] if found else page
            ended.update(found["ended"] if found else ())
        return others, ended

    async def _take(self, wait: Wait, ended: list[str]) -> list[str]:
        """Takes results that have ended, and returns the ids of those that this wait is to return."""
        if missing := [one for one in ended if one not in wait.results]:
            wait.touched.update(missing)
            results = await self._read_ended(wait, missing, ends_watch=wait.watch, **self._consumer(wait))
            wait.results |= {result.attempt_id: result for result in results}
            wait.watch = None  # ending it with the read has saved a call
        found = (wait.results[one] for one in ended if one in wait.results)
        return [one.attempt_id for one in found if wait.ids is not None or one.delivered_claim_id == wait.id]

    def _consumer(self, wait: Wait) -> dict[str, str]:
        """The arguments with which `collect` holds and consumes results for this parent."""
        return {}

    def _gives_up_at(self, wait: Wait) -> float:
        """When a store that is down becomes an error."""
        return wait.deadline

    def _release(self, claim_id: str, ids: Collection[str], persists: bool = True) -> asyncio.Task[None] | None:
        """Starts to undo what a wait did to the results that it does not return, by default through an outage."""
        return None


class SessionInbox(Inbox):
    """A session consumes its own results. While it waits for them it holds them, so no continuation takes one."""

    _session_id: str

    async def unread(self) -> list[str]:
        return await owed_to_session(self._runtime, self._session_id)

    def _consumer(self, wait: Wait) -> dict[str, str]:
        return {"session_id": self._session_id, "claim_id": wait.id}

    def _release(self, claim_id: str, ids: Collection[str], persists: bool = True) -> asyncio.Task[None] | None:
        store = self._runtime.store

        async def release() -> None:
            for page in pages(list(ids)):
                call = partial(store.release, None, ids=page, session_id=self._session_id, claim_id=claim_id)
                await (store.persist(call) if persists else call())

        return _clean_up(release) if ids else None


def _clean_up(undo: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
    """Cleans up after a wait without holding up its caller. It is on this loop, so it follows the wait's own calls."""

    async def run() -> None:
        with suppress(DeputeError):  # a hold or a watch then lapses by itself
            await undo()

    def run_elsewhere(task: asyncio.Task[None]) -> None:
        if task.cancelled():  # by the end of its loop
            asyncio.run_coroutine_threadsafe(run(), background_loop("maintenance"))

    task = spawn(run())
    task.add_done_callback(run_elsewhere)
    return task
