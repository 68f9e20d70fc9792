"""An owner's side of a lease, and the renewal of all of a process's leases."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from depute.records.errors import DeputeError, Fenced, NewerFormat, Stopping, StoreUnavailable, WritesLost
from depute.records.names import new_id
from depute.store.bindings.attempts import Assignment
from depute.store.bindings.binding import Fence, Riders, Writes
from depute.store.keeper import Keeper
from depute.store.retries import retry
from depute.store.store import Store, pages
from depute.tasks.core.threads import background_loop

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_SECONDS = 0.1
_CROWDED_SECONDS = 1
_CHECKED = 1000
log = logging.getLogger("depute")


class Lease:
    """The right to write to one attempt.

    It is made before the dequeue is sent, so that news which overtakes the reply finds it.
    """

    _early_news: tuple[tuple[str, str], ...] = ()

    def __init__(self, store: Store, peers: Sized = ()) -> None:
        """`peers` is all the leases of its process."""
        self.store, self._peers = store, peers
        self.loop = asyncio.get_running_loop()
        self.token = new_id("own")
        self.fence = Fence(attempt_id="", generation=0, token=self.token)
        self.is_lost = self.is_stopping = False
        self._on_news: Callable[[], None] | None = None
        self.writes_in_flight = 0
        self._made_at, self._clock_offset = time.monotonic(), 0.0
        self._writes: Writes | None = None

    @property
    def is_ending(self) -> bool:
        """Whether the function is not to go on, since its attempt was told to stop or the lease is lost."""
        return self.is_lost or self.is_stopping

    def bind(self, assignment: Assignment) -> None:
        self.fence = Fence(attempt_id=assignment["attempt_id"], generation=assignment["generation"], token=self.token)
        self._clock_offset = self.store.clock.observe(assignment["now"] - self.store.clock_shift, self._made_at)
        if "pending" not in assignment:  # an explicit turn cannot be replayed
            # From the clock, so that the numbers are past those of every earlier owner.
            self._writes = Writes(sent=assignment["now"] * 1000, acknowledged=0)
        for news, grant in self._early_news:
            self.hear_of(news, grant)

    def time_to_unload(self, usual: float) -> float:
        """How long its function may wait in memory. A crowded process still sees a short wait out."""
        return min(usual, _CROWDED_SECONDS) if len(self._peers) > self.store.settings.loaded_attempts else usual

    def store_time(self, monotonic: float) -> int:
        return math.ceil((monotonic + self._clock_offset) * 1000) + self.store.clock_shift

    def monotonic(self, store_time: int) -> float:
        return (store_time - self.store.clock_shift) / 1000 - self._clock_offset

    @contextmanager
    def watching(self, on_news: Callable[[], None]) -> Iterator[None]:
        """Calls `on_news` if the attempt is told to stop, or the lease is lost, during the block."""
        self._on_news = on_news
        try:
            yield
        finally:
            self._on_news = None

    def end(self) -> None:
        """Refuses all further writes, and tells nobody."""
        self.is_lost, self._on_news = True, None

    def hear(self, news: str) -> None:
        """Notes the news "stop" or "lost", and tells whoever is watching. A repeat does nothing."""
        if self.is_lost or (news == "stop" and self.is_stopping):
            return
        if news == "stop":
            self.is_stopping = True
        else:
            self.is_lost = True
        if self._on_news:
            self._on_news()

    def hear_of(self, news: str, grant: str) -> None:
        """Hears news, unless it names the grant of another attempt or generation that had this token before."""
        if grant and not self.fence["generation"]:
            self._early_news += ((news, grant),)
        elif grant in ("", f"{self.fence['attempt_id']}:{self.fence['generation']}"):
            self.hear(news)

    async def write(
        self, script: Callable[Concatenate[Fence, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs a fenced script. It outlasts an outage, and raises `CancelledError` once the lease is lost."""
        return await self.write_with({}, script, kwargs)

    async def write_with(self, riders: Riders, script: Callable[..., Awaitable[T]], args: Mapping[str, Any]) -> T:
        fence = self.counted_fence
        fence.update(riders)  # type: ignore[typeddict-item]

        def send() -> Awaitable[T]:
            if self.is_lost:
                raise Fenced
            return script(fence, **args)

        self.writes_in_flight += 1
        try:
            return await retry(send, StoreUnavailable)
        except (Fenced, NewerFormat, Stopping) as refusal:
            if isinstance(refusal, WritesLost):
                await self.give_up(refusal)
            await self.stop("stop" if isinstance(refusal, Stopping) else "lost")
        finally:
            self.writes_in_flight -= 1

    @property
    def counted_fence(self) -> Fence:
        """Its fence, with which the store raises `WritesLost` if it lacks a write that it has acknowledged."""
        return {**self.fence, "writes": self._writes} if self._writes else self.fence.copy()

    async def give_up(self, error: WritesLost) -> None:
        """Hands the attempt over, to be replayed from what the store still has."""
        if not self.is_lost:
            log.warning("%s, so it is replayed from what is left", error)
            with suppress(DeputeError):  # the lease then lapses
                await self.store.hand_over(fences=[self.fence])

    async def stop(self, news: str) -> NoReturn:
        """Ends the caller's work, ahead of the notification that would."""
        self.hear(news)
        # The news may just have cancelled this very task, which must not be cancelled twice.
        await asyncio.sleep(0)
        raise asyncio.CancelledError


class LeaseRenewer:
    """Knows a process's leases. It renews those of explicit turns; `ProcessLease` renews all the others at once.

    Those it only compares with the store's list, a page at each renewal and in full after a break in the subscription.
    It runs on the maintenance loop, so user code that blocks its own loop is not taken for dead.
    """

    def __init__(self, store: Store, keeper: Keeper) -> None:
        self.by_token: dict[str, Lease] = {}
        self.opened = 0
        self._store, self._keeper = store, keeper
        self._turns: dict[str, str] = {}
        """By token, the ids of the explicit turns."""
        self._is_renewing = self._has_dequeued = self._is_checking_all = self._has_missed = False
        self._unchecked: list[str] = []
        self._cursor = "0"

    def open(self, turn_id: str | None = None) -> Lease:
        """Makes a lease for a dequeue, or else for that explicit turn."""
        lease = Lease(self._store, self.by_token)
        self.by_token[lease.token] = lease
        self.opened += 1
        if turn_id:
            self._turns[lease.token] = turn_id
            self._tell_keeper()
        else:
            self._has_dequeued = True
        if not self._is_renewing:
            self._is_renewing = True
            self._store.pubsub.start(for_good=True)
            self._renewing = asyncio.run_coroutine_threadsafe(self._renew_forever(), background_loop("maintenance"))
        return lease

    def close(self, lease: Lease) -> None:
        """Ends the lease in this process. If the store still has it, it is left to lapse."""
        lease.end()
        self.by_token.pop(lease.token, None)
        if self._turns.pop(lease.token, None):
            self._tell_keeper()

    def stop(self) -> None:
        if self._is_renewing:
            self._renewing.cancel()

    def tell(self, news: str, token: str) -> None:
        """Passes "stop" or "lost" to a lease. At "missed" it asks the store about them all. From any thread."""
        token, _, grant = token.partition("\0")
        if news == "missed":
            if self.by_token or self._has_dequeued:
                asyncio.run_coroutine_threadsafe(self._check_all(), background_loop("maintenance"))
        elif lease := self.by_token.get(token):
            try:
                lease.loop.call_soon_threadsafe(lease.hear_of, news, grant)
            except RuntimeError:
                self.close(lease)

    def _tell_keeper(self) -> None:
        if self._keeper.is_running:
            turns = self._turns.copy()
            self._keeper.repeat("renew", {"leases": turns} if turns else None, self._store.settings.lease_seconds / 3)
            self._keeper.pulse()

    async def _renew_forever(self) -> None:
        interval, began = self._store.settings.lease_seconds / 3, time.monotonic()
        while True:
            await asyncio.sleep(began + interval - time.monotonic())
            began = time.monotonic()
            try:
                await retry(self._renew, StoreUnavailable)
            except NewerFormat:  # the heartbeat reports that
                for token in list(self.by_token):
                    self.tell("lost", token)
            except Exception:
                log.exception("leases could not be renewed")
                began = time.monotonic() - interval + _RETRY_SECONDS

    async def _renew(self) -> None:
        await self._ask(list(self._turns), news_only=False)
        if self._has_dequeued:
            self._unchecked = self._unchecked or list(self.by_token)
            await self._ask(self._unchecked[-_CHECKED:], news_only=True)
            del self._unchecked[-_CHECKED:]
            self._cursor = await self._let_strays_lapse(self._cursor)

    async def _check_all(self) -> None:
        """Compares all its leases with the store's. Checks that are asked for meanwhile share the next one."""
        self._has_missed = True
        if self._is_checking_all:
            return
        self._is_checking_all, persist = True, self._store.persist
        try:
            while self._has_missed:
                self._has_missed, cursor = False, None
                await persist(partial(self._ask, list(self.by_token), news_only=True))
                while self._has_dequeued and cursor != "0":
                    cursor = await persist(partial(self._let_strays_lapse, cursor or "0"))
        finally:
            self._is_checking_all = False

    def _is_live(self, token: str) -> bool:
        """Whether the lease has an owner here. One that was given up, or whose loop has closed, has none."""
        return (lease := self.by_token.get(token)) is not None and not (lease.is_lost or lease.loop.is_closed())

    async def _ask(self, tokens: list[str], news_only: bool) -> None:
        store = self._store
        for page in pages(tokens, 500):
            live = filter(None, (self.by_token.get(token) for token in page if self._is_live(token)))
            if granted := {lease.token: lease.fence["attempt_id"] for lease in live if lease.fence["generation"]}:
                answer = await store.renew(leases=granted, process=store.process_id, news_only=news_only)
                for token, news in answer.items():
                    self.tell(news, token)

    async def _let_strays_lapse(self, cursor: str) -> str:
        """Lets lapse the leases in one page of the store's list that nobody here holds. Returns the next cursor."""
        store = self._store
        page = await store.check_owned(process=store.process_id, cursor=cursor)
        for strays in pages([token for token in page["tokens"] if not self._is_live(token)]):
            await store.check_owned(process=store.process_id, strays=strays)
        return str(page["cursor"])
