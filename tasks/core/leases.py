"""An owner's side of a lease, and the keeper that renews all of a process's leases."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Concatenate, NoReturn, ParamSpec, TypeVar

from depute.records.errors import Fenced, Stopping, StoreUnavailable
from depute.records.names import mint
from depute.store.bindings.attempts import Claim
from depute.store.bindings.binding import Fence
from depute.store.store import Store
from depute.tasks.core.threads import background_loop

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 0.1
log = logging.getLogger("depute")


def pages(items: Sequence[T], size: int = 50) -> Iterator[Sequence[T]]:
    """Shares small enough for one script."""
    return (items[start : start + size] for start in range(0, len(items), size))


async def persist(store: Store, call: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
    """Repeats a call through an outage of the store. A store that was never reached is an error at once."""
    while True:
        try:
            return await call()
        except StoreUnavailable:
            if not store.has_connected or store.is_closed or time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_SECONDS)


class Lease:
    """Made before the claim is sent, so that news which overtakes the reply finds it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self.token = mint("own")
        self.fence = Fence(attempt_id="", generation=0, token=self.token)
        self.is_lost = self.is_stopping = False
        self.on_news: Callable[[], None] | None = None
        self.writes_in_flight = 0
        self._clock_offset = 0.0

    def bind(self, claim: Claim) -> None:
        self.fence = Fence(attempt_id=claim["attempt_id"], generation=claim["generation"], token=self.token)
        self._clock_offset = claim["now"] / 1000 - time.monotonic()

    def store_time(self, monotonic: float) -> int:
        return math.ceil((monotonic + self._clock_offset) * 1000)

    def monotonic(self, store_time: int) -> float:
        return store_time / 1000 - self._clock_offset

    def hear(self, news: str) -> None:
        """Takes "stop" or "lost", each once."""
        if self.is_lost or (news == "stop" and self.is_stopping):
            return
        if news == "stop":
            self.is_stopping = True
        else:
            self.is_lost = True
        if self.on_news:
            self.on_news()

    async def write(
        self, script: Callable[Concatenate[Fence, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs a fenced script. It outlasts an outage, and raises `CancelledError` once the lease is lost."""
        while not self.is_lost:
            self.writes_in_flight += 1
            try:
                return await script(self.fence, *args, **kwargs)
            except StoreUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except (Fenced, Stopping) as refusal:
                await self.stop("lost" if isinstance(refusal, Fenced) else "stop")
            finally:
                self.writes_in_flight -= 1
        await self.stop("lost")

    async def stop(self, news: str) -> NoReturn:
        """Ends the caller's work, ahead of the signal that would."""
        self.hear(news)
        # The news may just have cancelled this very task, which must not be cancelled twice.
        await asyncio.sleep(0)
        raise asyncio.CancelledError


class Keeper:
    """Renews in batches on the house loop, so user code that blocks its own loop is not taken for dead."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._leases: dict[str, Lease] = {}
        self._is_renewing = False
        store.signals.on_news = self._tell

    def open(self) -> Lease:
        lease = Lease(self._store)
        self._leases[lease.token] = lease
        if not self._is_renewing:
            self._is_renewing = True
            self._store.signals.start(for_good=True)
            self._renewing = asyncio.run_coroutine_threadsafe(self._renew_forever(), background_loop("house"))
        return lease

    def close(self, lease: Lease) -> None:
        lease.is_lost, lease.on_news = True, None
        self._leases.pop(lease.token, None)

    def stop(self) -> None:
        if self._is_renewing:
            self._renewing.cancel()

    def _tell(self, news: str, token: str) -> None:
        if lease := self._leases.get(token):
            try:
                lease.loop.call_soon_threadsafe(lease.hear, news)
            except RuntimeError:
                self.close(lease)

    async def _renew_forever(self) -> None:
        interval = self._store.settings.lease_seconds / 3
        due_at = time.monotonic() + interval
        while True:
            await asyncio.sleep(due_at - time.monotonic())
            due_at = time.monotonic() + interval
            try:
                await self._renew()
            except Exception as error:
                due_at = time.monotonic() + min(RETRY_SECONDS, interval)
                if not isinstance(error, StoreUnavailable):
                    log.exception("leases could not be renewed")

    async def _renew(self) -> None:
        held = [lease for lease in list(self._leases.values()) if lease.fence["generation"]]
        for page in pages(held, 500):
            # A lease whose loop has closed has no owner any more, and must be left to lapse.
            tokens = {lease.token: lease.fence["attempt_id"] for lease in page if not lease.loop.is_closed()}
            for token, news in (await self._store.renew(leases=tokens)).items():
                self._tell(news, token)
