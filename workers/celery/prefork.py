"""Depute on Celery's prefork pool, where each child runs attempts and the parent only tells them when to stop."""

import logging
import os
import signal
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from billiard.process import current_process
from celery import current_app, signals
from celery.concurrency.prefork import TaskPool
from celery.worker import state

from depute.tasks.core.threads import background_loop
from depute.workers.celery import RUN_TASK
from depute.workers.node import Node

# Neither Celery nor billiard uses these two. A process that is not listening yet ignores the first.
DRAIN = signal.SIGURG
HURRY = signal.SIGIO
log = logging.getLogger("depute")


def tell_children(pool: Any, message: signal.Signals) -> bool:
    """Returns whether there is a prefork pool that has not stopped. From any thread."""
    running = pool._pool if isinstance(pool, TaskPool) else None
    for child in filter(None, [process._popen for process in running._pool] if running else ()):
        if child.returncode is None:  # the pool still lists those that it has reaped, whose ids may be in use again
            with suppress(ProcessLookupError):
                os.kill(child.pid, message)
    return bool(running)


def hurry_children(pool: Any) -> None:
    """Tells them every second, since Celery follows with a SIGTERM whose SystemExit can cut short their handler."""
    if tell_children(pool, HURRY):
        loop = background_loop("maintenance")
        loop.call_soon_threadsafe(loop.call_later, 1, hurry_children, pool)


def stop_when_a_child_cannot_start() -> None:
    """Has the worker exit with 1 at a child's signal. Celery would replace the child for ever, or exit 0 at SIGTERM."""
    with suppress(ValueError):  # a worker that is embedded in a thread has no signals
        signal.signal(DRAIN, lambda *_: setattr(state, "should_stop", 1))


def lift_time_limits(pool: Any) -> None:
    """Exempts Depute's task from the pool's time limits, with which billiard would kill a healthy attempt."""
    on_apply, processes = pool.on_apply, pool._pool

    def apply(target: Any, args: Any, kwargs: Any, **options: Any) -> Any:
        if args[0] != RUN_TASK:
            return on_apply(target, args, kwargs, **options)
        limits = processes.timeout, processes.soft_timeout
        processes.timeout = processes.soft_timeout = None
        try:
            return on_apply(target, args, kwargs, **options | {"timeout": None, "soft_timeout": None})
        finally:
            processes.timeout, processes.soft_timeout = limits

    pool.on_apply = apply


def _node_of_child() -> Node | None:
    # The solo pool sends a child's signals in the main process, where the step looks after the node.
    if current_process().name == "MainProcess" or RUN_TASK not in current_app.tasks:
        return None
    node: Node = current_app.tasks[RUN_TASK].node
    return node


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _start_child(**_: Any) -> None:
    def stop_worker_on_failure(started: Future[None]) -> None:
        if (error := started.exception()) is not None:
            log.critical("a lifespan failed, so the worker stops", exc_info=error)
            os.kill(os.getppid(), DRAIN)

    if node := _node_of_child():
        # Not awaited: Celery kills a child that takes four seconds to come up.
        node.start(1).add_done_callback(stop_worker_on_failure)
        signal.signal(DRAIN, lambda *_: node.stop_soon())
        signal.signal(HURRY, lambda *_: node.hurry())


@signals.worker_process_shutdown.connect  # type: ignore[untyped-decorator]
def _stop_child(**_: Any) -> None:
    """Stops the child's worker. Attempts that wait outlive their Celery task, and would be abandoned with the child."""
    if node := _node_of_child():
        node.stop()
