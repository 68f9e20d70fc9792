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
from depute.tasks.core.leases import RETRY_SECONDS, pages
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import spawn
from depute.tasks.engine.owner import Run
from depute.tasks.engine.runner import BODIES, Body, execute

# A task takes no new attempt after this long, or a backlog would starve the other Celery tasks of its worker.
_CHAIN_SECONDS = 0.2
# The most that one claim takes, and how fast a worker works up to that.
_CLAIM_SIZE, _GROWTH = 32, 4
log = logging.getLogger("depute")


class _Slot:
    """One attempt's share of the worker. A Celery task that holds it has it back once the attempt waits or ends."""

    __slots__ = ("_holder", "_is_occupied", "_worker")

    def __init__(self, worker: "Worker", holder: asyncio.Event | None) -> None:
        self._worker, self._holder = worker, holder
        self.occupy()

    def occupy(self) -> None:
        self._is_occupied = True
        self._worker.busy += 1
        self._worker.unheld += not self._holder

    def vacate(self) -> None:
        if self._is_occupied:
            self._is_occupied = False
            self._worker.busy -= 1
            if self._holder:
                self._holder.set()
                self._holder = None
            else:
                self._worker.unheld -= 1
                self._worker.announce_room()
            self._worker.changed.set()


class Worker:
    def __init__(
        self, runtime: Runtime, slots: int, loop: asyncio.AbstractEventLoop, bodies: Mapping[Kind, Body] = BODIES
    ) -> None:
        self.runtime, self.slots, self.loop, self._bodies = runtime, slots, loop, bodies
        self.busy = 0
        self.unheld = 0
        """Attempts that count against the slots, though no Celery task holds them."""
        self.on_room: Callable[[], None] = lambda: None
        """Called when one of those frees its slot."""
        self.changed = asyncio.Event()
        self.is_draining = False
        self._grace: asyncio.Timeout | None = None
        self._grace_is_over = False
        self._link = runtime.link
        self._runs: set[Run] = set()
        self._earned: dict[str, int] = {}
        """By queue, how many the next claim may take. Only short attempts raise it, so long ones are not hoarded."""
        self._announcement: asyncio.Handle | None = None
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
            size, freed = min(self._earned.pop(queue, 1), self.slots - self.busy), asyncio.Event()
            if not (started := await self._start(queue, size, woken and not count, freed)):
                break
            count, began = count + started, time.monotonic()
            await freed.wait()
            if time.monotonic() < began + _CHAIN_SECONDS:
                self._earned[queue] = min(size * _GROWTH, _CLAIM_SIZE) if started == size else started
        return count

    def announce_room(self) -> None:
        """Calls `on_room` once for all the slots that one pass of the loop frees."""

        def announce() -> None:
            self._announcement = None
            self.on_room()

        self._announcement = self._announcement or self.loop.call_soon(announce)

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

    async def _start(self, queue: str, size: int, woken: bool, freed: asyncio.Event) -> int:
        """Claims up to `size` attempts and starts them. The caller holds the first one's slot until it is `freed`."""
        keeper = self._link.keeper
        leases = {lease.token: lease for lease in (keeper.open() for _ in range(size))}
        self.busy += size
        try:
            claims = await self._claim(queue, list(leases), woken)
            taken = [leases.pop(claim["token"]) for claim in claims]
        finally:
            self.busy -= size
            self.changed.set()
            for lease in leases.values():
                keeper.close(lease)
        runs: list[Run] = []
        for lease, claim in zip(taken, claims, strict=True):
            slot = _Slot(self, None if runs else freed)
            run = Run(self.runtime, lease, claim, slot)
            if runs:  # a pass later, so that Redis can work on the next claim while these run
                self.loop.call_soon(spawn, self._execute(run, slot))
            else:
                spawn(self._execute(run, slot))
            runs.append(run)
        self._runs.update(runs)
        if runs and self._grace_is_over:  # the claim was on its way during the hand-over
            await self._hand_over(runs)
        return len(runs)

    async def _claim(self, queue: str, tokens: list[str], woken: bool) -> list[Claim]:
        store = self._link.store
        spread = woken and len(tokens) == 1  # short attempts need no more Celery tasks
        claim = partial(store.claim, queue=queue, host=store.host, tokens=tokens, woken=woken, spread=spread)
        while not self.is_draining:
            try:
                return await claim(routes=self.runtime.routes.get(queue, {}))
            except StoreUnavailable:  # the claim may have run, and only the same tokens get its attempts
                await asyncio.sleep(RETRY_SECONDS)
        return []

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
