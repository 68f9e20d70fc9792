"""An owner's side of a lease, and the renewal of all of a process's leases."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from depute.records.errors import DeputeError, Fenced, NewerFormat, Stopping, StoreUnavailable, WritesLost
from depute.records.names import new_id
from depute.store.bindings.attempts import Assignment
from depute.store.bindings.binding import Fence, Riders, Writes
from depute.store.retries import retry
from depute.store.store import Store, pages
from depute.tasks.core.threads import background_loop

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_SECONDS = 0.1
log = logging.getLogger("depute")


class Lease:
    """The right to write to one attempt.

    It is made before the dequeue is sent, so that news which overtakes the reply finds it.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self.token = new_id("own")
        self.fence = Fence(attempt_id="", generation=0, token=self.token)
        self.is_lost = self.is_stopping = False
        self._on_news: Callable[[], None] | None = None
        self.writes_in_flight = 0
        self._clock_offset = 0.0
        self._writes: Writes | None = None

    def bind(self, assignment: Assignment) -> None:
        self.fence = Fence(attempt_id=assignment["attempt_id"], generation=assignment["generation"], token=self.token)
        self._clock_offset = (assignment["now"] - self.store.clock_shift) / 1000 - time.monotonic()
        if "pending" not in assignment:  # an explicit turn cannot be replayed
            # From the clock, so that the numbers are past those of every earlier owner.
            self._writes = Writes(sent=assignment["now"] * 1000, acknowledged=0)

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
        """Takes "stop" or "lost", each once."""
        if self.is_lost or (news == "stop" and self.is_stopping):
            return
        if news == "stop":
            self.is_stopping = True
        else:
            self.is_lost = True
        if self._on_news:
            self._on_news()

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
        """With this one the store raises `WritesLost` if it lacks any write that it has acknowledged to this owner."""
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
    """Renews a process's leases in batches.

    It runs on the maintenance loop, so user code that blocks its own loop is not taken for dead.
    """

    def __init__(self, store: Store) -> None:
        self.by_token: dict[str, Lease] = {}
        self._store = store
        self._is_renewing = False

    def open(self) -> Lease:
        lease = Lease(self._store)
        self.by_token[lease.token] = lease
        if not self._is_renewing:
            self._is_renewing = True
            self._store.pubsub.start(for_good=True)
            self._renewing = asyncio.run_coroutine_threadsafe(self._renew_forever(), background_loop("maintenance"))
        return lease

    def close(self, lease: Lease) -> None:
        lease.end()
        self.by_token.pop(lease.token, None)

    def stop(self) -> None:
        if self._is_renewing:
            self._renewing.cancel()

    def tell(self, news: str, token: str) -> None:
        """Passes "stop" or "lost" to a lease. At "missed" it asks the store about them all. From any thread."""
        if news == "missed":
            if self.by_token:
                asyncio.run_coroutine_threadsafe(self._renew(news_only=True), background_loop("maintenance"))
        elif lease := self.by_token.get(token):
            try:
                lease.loop.call_soon_threadsafe(lease.hear, news)
            except RuntimeError:
                self.close(lease)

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

    async def _renew(self, news_only: bool = False) -> None:
        granted = [lease for lease in list(self.by_token.values()) if lease.fence["generation"]]
        for page in pages(granted, 500):
            # A lease whose loop has closed has no owner any more, and must be left to lapse.
            tokens = {lease.token: lease.fence["attempt_id"] for lease in page if not lease.loop.is_closed()}
            for token, news in (await self._store.renew(leases=tokens, news_only=news_only)).items():
                self.tell(news, token)
