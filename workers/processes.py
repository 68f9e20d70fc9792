"""Runs a worker or beat in this process, and starts children that cannot outlive it."""

import gc
import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# At Python's 700, a tenth of a busy worker's time goes on collections that find only attempts in flight.
_YOUNG_OBJECTS = 10_000
# The shell becomes the program, and leaves behind a watcher that ends it if the pipe closes with nothing said.
_TETHER = 'exec 3<&0; (read -r _ <&3 || kill $$) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class Tethered:
    """A child process that gets SIGTERM when this one dies, even by SIGKILL. Ctrl-C does not reach it."""

    def __init__(self, argv: Sequence[str], **popen: Any) -> None:
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *argv], stdin=subprocess.PIPE, start_new_session=True, **popen
        )

    def stop(self, grace: float = 10) -> None:
        self.process.terminate()
        try:
            self.process.wait(grace)
        except subprocess.TimeoutExpired:
            self.process.kill()
        with suppress(ValueError):  # stopped before
            self.process.communicate(b"\n")


def run_worker(
    celery: Any, *, slots: int, queues: Sequence[str] = (), loglevel: str = "WARNING", events: bool = False
) -> int:
    """Runs a Celery worker on the asyncio pool until it is told to stop. Returns its exit code."""
    from depute.workers.celery.pool import AsyncioPool

    worker = celery.Worker(
        hostname=f"depute-{os.getpid()}@{socket.gethostname()}",
        pool_cls=AsyncioPool,
        concurrency=slots,
        queues=list(queues) or None,
        loglevel=loglevel,
        task_events=events or None,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        redirect_stdouts=False,
    )
    # Python's collector would otherwise walk all that was imported, over and over.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    worker.start()
    return int(worker.exitcode or 0)


def run_beat(celery: Any, *, loglevel: str = "WARNING") -> None:
    celery.Beat(loglevel=loglevel, quiet=True, redirect_stdouts=False).run()
