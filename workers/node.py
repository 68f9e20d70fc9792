"""Depute's part in a process that runs attempts: a worker's only process, or each child of a prefork pool."""

import asyncio
import logging
import os
import signal
import threading
import time
from concurrent.futures import Future

from depute.tasks.runtime import Runtime
from depute.tasks.threads import background_loop
from depute.tasks.worker import Worker

# How a prefork worker tells its children to drain. A child that is not listening yet ignores it.
DRAIN_SIGNAL = signal.SIGURG
_EXIT_STALLED = 70
log = logging.getLogger("depute")


class Node:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.worker: Worker | None = None
        self._stopping: Future[None] | None = None

    @property
    def resumed(self) -> int:
        return self.worker.resumed if self.worker else 0

    def start(self, slots: int) -> Future[None]:
        loop = background_loop("work")
        self.worker = Worker(self.runtime, slots, loop)
        threading.Thread(target=self._watch_for_stall, args=(loop,), name="depute-stall", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(self.worker.start(), loop)

    async def serve(self, queue: str, woken: bool) -> int:
        assert self.worker is not None
        return await self.worker.serve(queue, woken)

    def run(self, queue: str, woken: bool) -> int:
        """The Celery task, on a pool that gives it a thread or a process to block."""
        return asyncio.run_coroutine_threadsafe(self.serve(queue, woken), background_loop("work")).result()

    def stop_soon(self) -> None:
        """Safe in a signal handler."""
        if self.worker and not self._stopping:
            self.worker.is_draining = True
            grace = self.runtime.settings.shutdown_grace_seconds
            self._stopping = asyncio.run_coroutine_threadsafe(self.worker.stop(grace), self.worker.loop)

    def hurry(self) -> None:
        """Ends the grace period."""
        if self.worker:
            asyncio.run_coroutine_threadsafe(self.worker.drain(0), self.worker.loop)

    def stop(self) -> None:
        self.stop_soon()
        if self._stopping:
            self._stopping.result()

    def _watch_for_stall(self, loop: asyncio.AbstractEventLoop) -> None:
        """Leases are renewed off the loop, so a loop that is stuck would hold its attempts for ever."""
        limit = self.runtime.settings.stall_seconds
        while True:
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            # In slices, so that a pause of the whole process does not count as a stall of the loop.
            if not any(answered.wait(limit / 10) for _ in range(10)):
                log.critical("the event loop has been blocked for %g s (stall_seconds), so this worker exits", limit)
                os._exit(_EXIT_STALLED)
            time.sleep(limit / 10)
