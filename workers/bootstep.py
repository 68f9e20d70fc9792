"""Ties Depute into the life of a Celery worker, on any pool."""

import asyncio
import logging
import os
import signal
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ClassVar

from billiard.process import current_process
from celery import bootsteps, current_app, signals
from celery.concurrency.prefork import TaskPool as PreforkPool
from celery.concurrency.thread import TaskPool as ThreadPool
from celery.utils.functional import noop
from celery.worker import state
from kombu import Message

from depute.records.errors import InvalidInput
from depute.tasks.heartbeat import Heartbeat, Load
from depute.tasks.threads import background_loop, block_on
from depute.workers.node import DRAIN_SIGNAL, Node
from depute.workers.pool import AsyncioPool
from depute.workers.publisher import RUN_TASK, broker_queue, wakeup

log = logging.getLogger("depute")


def _node_of(celery: Any) -> Node | None:
    node: Node | None = celery.tasks[RUN_TASK].node if RUN_TASK in celery.tasks else None
    return node


class DeputeStep(bootsteps.StartStopStep):
    requires: ClassVar[set[str]] = {"celery.worker.components:Pool"}

    def __init__(self, worker: Any, **options: Any) -> None:
        self._worker, self._node = worker, worker.app.tasks[RUN_TASK].node
        self._beating: Future[None] | None = None
        self._is_draining = False
        for definition in self._node.runtime.definitions.values():
            definition._entry()  # a type that cannot be stored should stop the worker now, not fail each attempt
        queues = worker.app.amqp.queues
        if queues._consume_from is None:  # no -Q was given
            for name in self._node.runtime.default_queues():
                if name not in queues.consume_from and name not in (options.get("exclude_queues") or ()):
                    queues.select_add(broker_queue(worker.app, name))

    def start(self, worker: Any) -> None:
        node, pool = self._node, worker.pool
        if pool.is_green:
            raise InvalidInput("Depute does not run on gevent or eventlet; use `depute worker`, prefork or threads")
        if not isinstance(pool, PreforkPool):
            node.start(pool.limit).result()
        if isinstance(pool, ThreadPool):
            self._wake_hub_after_each_task(pool)
        if isinstance(pool, AsyncioPool):
            node.worker.on_room = pool.wake
        name = "asyncio" if isinstance(pool, AsyncioPool) else type(pool).__module__.rpartition(".")[2]
        self._heartbeat = Heartbeat(node.runtime, worker.hostname, name, self._load, self._wake)
        signals.worker_ready.connect(self._on_ready)
        signals.worker_shutting_down.connect(self._on_signal)

    def close(self, worker: Any) -> None:
        self._drain()

    def stop(self, worker: Any) -> None:
        self._drain()
        self._node.stop()
        if isinstance(worker.pool, PreforkPool):
            worker.pool.stop()  # the children drain in there, and the heartbeat should outlast them
        if self._beating:
            self._beating.cancel()
            block_on(background_loop("house"), self._heartbeat.leave())

    def terminate(self, worker: Any) -> None:
        self._node.hurry()
        self.stop(worker)

    def _on_ready(self, **_: Any) -> None:
        self._beating = asyncio.run_coroutine_threadsafe(self._heartbeat.run(), background_loop("house"))

    def _on_signal(self, how: str, **_: Any) -> None:
        self._drain()
        if how == "Cold":
            self._node.hurry()

    def _drain(self) -> None:
        if self._is_draining:
            return
        self._is_draining = True
        self._node.stop_soon()
        if isinstance(self._worker.pool, PreforkPool) and self._worker.pool._pool:
            for pid in self._worker.pool.info["processes"]:
                with suppress(ProcessLookupError):
                    os.kill(pid, DRAIN_SIGNAL)

    def _load(self) -> Load:
        worker = self._worker
        slots = worker.pool.limit if self._node.worker else worker.max_concurrency or worker.pool.limit
        busy = len(state.reserved_requests) + self._node.resumed
        return Load(list(worker.app.amqp.queues.consume_from), slots, busy, self._is_draining)

    def _wake(self, queue: str) -> None:
        """Hands this worker a wake-up directly. Through the broker it could reach one that lacks the definition."""
        consumer = self._worker.consumer

        def receive() -> None:
            if not self._is_draining and len(state.reserved_requests) < self._load().slots:
                message = Message(**wakeup(queue, woken=False), delivery_info={"routing_key": queue})
                consumer.strategies[RUN_TASK](message, None, noop, noop, consumer.on_task_message)

        consumer.call_soon(receive)

    def _wake_hub_after_each_task(self, pool: Any) -> None:
        """Without prefetch, nothing tells the hub that a thread is free until its next timer."""
        on_apply, hub = pool.on_apply, self._worker.hub

        def apply(*args: Any, **kwargs: Any) -> Any:
            result = on_apply(*args, **kwargs)
            result.f.add_done_callback(lambda _: hub.call_soon(noop))
            return result

        if hub is not None:
            pool.on_apply = apply


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _start_child(**_: Any) -> None:
    node = _node_of(current_app)
    # The solo pool sends this in the main process, where the step starts the node.
    if node is None or current_process().name == "MainProcess":
        return

    def stop_worker_on_failure(started: Future[None]) -> None:
        if error := started.exception():
            log.critical("a lifespan failed, so the worker stops", exc_info=error)
            os.kill(os.getppid(), signal.SIGTERM)

    signal.signal(DRAIN_SIGNAL, lambda *_: node.stop_soon())
    # Not awaited: Celery kills a child that takes four seconds to come up.
    node.start(1).add_done_callback(stop_worker_on_failure)


@signals.worker_process_shutdown.connect  # type: ignore[untyped-decorator]
def _stop_child(**_: Any) -> None:
    """Attempts that wait outlive their Celery task, and would be abandoned with the child."""
    if node := _node_of(current_app):
        node.stop()
