"""The one lease under which a worker's process has all its attempts, and its watch for processes that have died."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from depute.records.errors import NewerFormat, StoreUnavailable
from depute.records.names import milliseconds
from depute.store.keeper import Keeper
from depute.store.store import Store
from depute.tasks.core.leases import LeaseRenewer
from depute.tasks.core.threads import background_loop

_SHORTEST_SECONDS = 0.05
_RETRY_SECONDS = 0.1
# A process is looked at once its renewal is this many intervals old.
_LATE = 1.2
log = logging.getLogger("depute")


class ProcessLease:
    """A renewal costs the same for any number of attempts. It runs on the maintenance loop, which no user code blocks.

    A process reports another's death only if it saw that one's subscription go while its own stayed. So a restart of
    Redis, a failover or a proxy that drops every connection leaves no witness, and the leases decide.
    """

    def __init__(self, store: Store, leases: LeaseRenewer, keeper: Keeper, sweep: Callable[[], None]) -> None:
        """`sweep` starts a sweep of leases."""
        self._store, self._leases, self._keeper, self._sweep = store, leases, keeper, sweep
        self._renewing: Future[None] | None = None
        self._wake: Callable[[], object] = lambda: None
        self._takeover = self._interval = 0.0
        self._renewed_at = math.inf
        self._grants = 0
        """How many leases had been opened and closed again by the last renewal."""
        self._subscription: int | None = None
        self._since: int | None = None
        """Redis's time of the first renewal during that subscription."""
        self._missing: dict[tuple[str, int], float] = {}
        """When this process first found each missing, by its id and when it was last seen."""

    async def start(self, is_alone: bool = False) -> None:
        """One that `is_alone` in its store has no keeper and no takeover, since it does all the sweeping itself."""
        store, settings = self._store, self._store.settings
        is_quick = not is_alone and settings.takeover_seconds < settings.lease_seconds
        self._takeover = settings.takeover_seconds if is_quick else 0
        self._interval = min(settings.lease_seconds / 3, max(self._takeover / 4, _SHORTEST_SECONDS))
        self._interval = self._interval if self._takeover else settings.lease_seconds / (3 if is_alone else 8)
        store.pubsub.start(for_good=True)
        self._renewing = asyncio.run_coroutine_threadsafe(self._renew_forever(), background_loop("maintenance"))
        if not is_alone:
            args = {"process": store.process_id, "takeover": bool(self._takeover), "by_keeper": True}
            self._keeper.repeat("renew_process", args)
            await self._keeper.start(min(self._interval, settings.lease_seconds / 8), self._takeover)

    def stop(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        self._keeper.stop()

    def renew_soon(self) -> None:
        """For a new subscription, which is no witness of anything until it has been seen. From any thread."""
        self._wake()

    async def _renew_forever(self) -> None:
        loop, is_due = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(is_due.set)
        while True:
            is_due.clear()
            next_at = loop.time() + self._interval
            try:
                await self._renew()
            except NewerFormat:  # the heartbeat reports that
                pass
            except Exception as error:
                if not isinstance(error, StoreUnavailable):
                    log.exception("this worker's lease could not be renewed")
                next_at = loop.time() + _RETRY_SECONDS
            self._keeper.pulse()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_at):
                    await is_due.wait()

    async def _renew(self) -> None:
        store, subscription = self._store, self._store.pubsub.subscription
        since = self._since if subscription == self._subscription else None
        reply = await store.renew_process(
            process=store.process_id,
            takeover=bool(self._takeover),
            since=since,
            late=milliseconds(self._interval * _LATE),
        )
        if not reply:
            return
        silence, self._renewed_at = time.monotonic() - self._renewed_at, time.monotonic()
        if reply["is_new"] and silence > 0:
            self._lost(silence, was_cut=since is None)
        self._grants = self._leases.opened - len(self._leases.by_token)
        is_witness = reply["is_subscribed"] and subscription is not None and subscription == store.pubsub.subscription
        self._subscription = subscription
        self._since = min(since or reply["now"], reply["now"]) if is_witness else None
        if await self._report_deaths(reply.get("missing", {}) if is_witness else {}) or reply["sweep"]:
            self._sweep()

    async def _report_deaths(self, missing: dict[str, Any]) -> bool:
        now = time.monotonic()
        self._missing = {one: self._missing.get(one, now) for one in missing.items()}
        dead = [one for one, since in self._missing.items() if now - since > self._takeover - self._interval / 2]
        await asyncio.gather(*(self._store.report_death(process=id, delay=0, seen_at=at) for id, at in dead))
        return bool(dead)

    def _lost(self, silence: float, was_cut: bool) -> None:
        if self._leases.opened == self._grants:  # it had nothing to lose
            return
        if silence < self._store.settings.lease_seconds and not (self._takeover and silence > self._takeover / 2):
            why = "Redis no longer has it, as after a loss of data or a jump of its clock"
        elif silence < self._store.settings.lease_seconds:
            why = f"its connections to Redis closed for {silence:.1f} s while others' stayed open (takeover_seconds)"
        elif was_cut:
            why = f"it could not reach Redis for {silence:.1f} s (lease_seconds)"
        else:
            why = (
                f"it did not renew it for {silence:.1f} s (lease_seconds), so it was frozen or cut off from Redis, "
                "or native code held the GIL past stall_seconds or with the keeper down"
            )
        log.warning("this worker lost its lease, and its attempts run again from their last finished steps: %s", why)
        self._leases.tell("missed", "")
