"""The slots of one process. A Celery task is a slot: it claims and runs attempts until none is ready."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

from depute.records.attempts import Kind
from depute.records.errors import DeputeError, StoreUnavailable
from depute.store.bindings.attempts import Claim
from depute.tasks.leases import RETRY_SECONDS, Lease, pages
from depute.tasks.run import Run
from depute.tasks.runner import BODIES, Body, execute
from depute.tasks.runtime import Runtime
from depute.tasks.threads import spawn

# A task takes no new attempt after this long, or a backlog would starve the other Celery tasks of its worker.
_CHAIN_SECONDS = 0.2
log = logging.getLogger("depute")


class _Slot:
    """One attempt's share of the worker. The Celery task has it back for good once the attempt waits or ends."""

    __slots__ = ("_is_occupied", "_worker", "freed")

    def __init__(self, worker: "Worker") -> None:
        self._worker, self._is_occupied = worker, False
        self.freed = worker.loop.create_future()
        self.occupy()

    def occupy(self) -> None:
        self._is_occupied = True
        self._worker.busy += 1
        self._worker.resumed += self.freed.done()

    def vacate(self) -> None:
        if self._is_occupied:
            self._is_occupied = False
            self._worker.busy -= 1
            if self.freed.done():
                self._worker.resumed -= 1
                self._worker.on_room()
            else:
                self.freed.set_result(None)
            self._worker.changed.set()


class Worker:
    def __init__(
        self, runtime: Runtime, slots: int, loop: asyncio.AbstractEventLoop, bodies: Mapping[Kind, Body] = BODIES
    ) -> None:
        self.runtime, self.slots, self.loop, self._bodies = runtime, slots, loop, bodies
        self.busy = 0
        self.resumed = 0
        """Attempts that went on after a wait. They count against the slots, though no Celery task holds them."""
        self.on_room: Callable[[], None] = lambda: None
        """Called when one of those frees its slot."""
        self.changed = asyncio.Event()
        self.is_draining = False
        self._grace: asyncio.Timeout | None = None
        self._grace_is_over = False
        self._link = runtime.link
        self._runs: set[Run] = set()
        self._started, self._stopped = asyncio.Event(), asyncio.Event()

    async def _live(self, started: asyncio.Future[None]) -> None:
        """Holds the app's lifespans, in one task, from the start until the worker has drained."""
        async with AsyncExitStack() as stack:
            for lifespan in self.runtime.lifespans:
                await stack.enter_async_context(lifespan())
            self._started.set()
            started.set_result(None)
            await self._stopped.wait()

    async def start(self) -> None:
        started: asyncio.Future[None] = self.loop.create_future()
        self._life = spawn(self._live(started))
        await asyncio.wait([started, self._life], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            self.is_draining = True
            self._started.set()
            self._life.result()

    async def serve(self, queue: str, woken: bool) -> int:
        """Returns how many attempts it started. `woken` says that it answers a wake-up that the store counted."""
        await self._started.wait()
        count, stop_at = 0, time.monotonic() + _CHAIN_SECONDS
        while self.busy >= self.slots and not self.is_draining:
            self.changed.clear()
            await self.changed.wait()
        if self.is_draining and woken:
            self._link.store.on_wakeups({queue: 1})
        while not self.is_draining and self.busy < self.slots and (not count or time.monotonic() < stop_at):
            slot, lease = _Slot(self), self._link.keeper.open()
            claim = None
            try:
                claim = await self._claim(queue, lease, woken and not count)
            finally:
                if not claim:
                    self._link.keeper.close(lease)
                    slot.vacate()
            if not claim:
                break
            run = Run(self.runtime, lease, claim, slot)
            if self._grace_is_over:  # the claim was on its way during the hand-over
                await self._hand_over([run])
                self._link.keeper.close(lease)
                slot.vacate()
                break
            self._runs.add(run)
            spawn(self._execute(run, slot))
            count += 1
            await asyncio.shield(slot.freed)
        return count

    async def stop(self, grace: float) -> None:
        """Stops claiming, lets running work finish within `grace`, hands over the rest, and ends the lifespans."""
        self.is_draining = True
        self.changed.set()
        if grace and not self._grace_is_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(grace) as self._grace:
                    await self._let_finish()
        self._grace, self._grace_is_over = None, True
        await self._hand_over(list(self._runs))
        self._stopped.set()
        await asyncio.wait([self._life])
        if self._started.is_set() and not self._life.cancelled() and (error := self._life.exception()):
            log.error("a lifespan failed", exc_info=error)

    def hurry(self) -> None:
        """Ends the grace period, even one that has not begun."""
        self._grace_is_over = True
        if self._grace and not self._grace.expired():
            self._grace.reschedule(0)

    async def _let_finish(self) -> None:
        """Attempts that only wait are unloaded. Handed over, each would be replayed just to wait again."""
        while True:
            self.changed.clear()
            waiting = {run for run in self._runs if run.activity.is_parked and not run.activity.pins}
            if waiting:
                await asyncio.wait([spawn(run.activity.unload()) for run in waiting])
            if not self.busy and all(run in waiting and run.activity.is_parked for run in self._runs):
                return
            await self.changed.wait()

    async def _claim(self, queue: str, lease: Lease, woken: bool) -> Claim | None:
        store = self._link.store
        claim = partial(store.claim, queue=queue, host=store.host, token=lease.token, woken=woken)
        while not self.is_draining:
            try:
                return await claim(routes=self.runtime.routes.get(queue, {}))
            except StoreUnavailable:  # the claim may have run, and only the same token gets its attempt
                await asyncio.sleep(RETRY_SECONDS)
        return None

    async def _execute(self, run: Run, slot: _Slot) -> None:
        definition = self.runtime.definitions[run.claim["route"]]

        def vacate() -> None:
            slot.vacate()
            if run.lease.is_lost:  # code that ignores its cancel must not hold up a drain
                self._runs.discard(run)

        try:
            await execute(run, definition, self._bodies[definition.kind], vacate)
        except Exception:
            log.exception("attempt %s could not be stored, and runs again when its lease lapses", run.attempt_id)
        finally:
            self._link.keeper.close(run.lease)
            run.activity.abandon(spare=asyncio.current_task())
            vacate()
            self.changed.set()

    async def _hand_over(self, runs: list[Run]) -> None:
        for run in runs:
            run.lease.hear("lost")
            self._runs.discard(run)
        try:
            for page in pages(runs):
                await self._link.store.hand_over(fences=[run.lease.fence for run in page])
        except DeputeError as error:
            log.warning("attempts could not be handed over, and run again when their leases lapse: %s", error)
