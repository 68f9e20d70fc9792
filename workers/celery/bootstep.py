"""Ties Depute into the life of a Celery worker, on any pool."""

import asyncio
import logging
from concurrent.futures import Future
from typing import Any, ClassVar

from celery import bootsteps, signals
from celery.concurrency.prefork import TaskPool as PreforkPool
from celery.concurrency.thread import TaskPool as ThreadPool
from celery.utils.functional import noop
from celery.utils.text import str_to_list
from celery.worker import state
from kombu import Message

from depute.records.errors import InvalidInput
from depute.tasks.core.threads import background_loop, block_on
from depute.tasks.engine.heartbeat import Heartbeat, Load
from depute.workers.celery import RUN_TASK, prefork
from depute.workers.celery.full_broker import tolerate_full_broker
from depute.workers.celery.intake import has_room
from depute.workers.celery.pool import AsyncioPool
from depute.workers.celery.publisher import broker_queue, wakeup

log = logging.getLogger("depute")


@signals.celeryd_init.connect  # type: ignore[untyped-decorator]
def _note_excluded_queues(instance: Any, options: dict[str, Any], **_: Any) -> None:
    """Keeps the queues of -X, which Celery applies and forgets before any step is made."""
    instance.excluded_queues = str_to_list(options.get("exclude_queues") or [])


def _until_started(starting: Future[None]) -> None:
    """Names the cause of a failure, whose traceback Celery then logs as an unrecoverable error."""
    if starting.exception() is not None:
        log.critical("a lifespan failed, so the worker stops")
    starting.result()


class DeputeStep(bootsteps.StartStopStep):
    requires: ClassVar[set[str]] = {"celery.worker.components:Pool"}

    def __init__(self, worker: Any, **options: Any) -> None:
        self._worker, self._node = worker, worker.app.tasks[RUN_TASK].node
        self._beating: Future[None] | None = None
        self._is_draining = False
        for declaration in self._node.runtime.declarations.values():
            declaration.entry()  # a type that cannot be stored should stop the worker now, not fail each attempt
        queues = worker.app.amqp.queues
        if queues._consume_from is None:  # no -Q was given
            for name in self._node.runtime.default_queues():
                if name not in queues.consume_from and name not in getattr(worker, "excluded_queues", ()):
                    queues.select_add(broker_queue(worker.app, name))
        if issubclass(worker.pool_cls, PreforkPool):
            prefork.stop_when_a_child_cannot_start()

    def start(self, worker: Any) -> None:
        node, pool = self._node, worker.pool
        if pool.is_green:
            raise InvalidInput("Depute does not run on gevent or eventlet; use `depute worker`, prefork or threads")
        if isinstance(pool, PreforkPool):
            prefork.lift_time_limits(pool)
        elif isinstance(pool, AsyncioPool):
            _until_started(node.start(pool.limit, on_room=pool.wake))
        else:
            _until_started(node.start(pool.limit))
        if isinstance(pool, ThreadPool):
            self._wake_hub_after_each_task(pool)
        name = "asyncio" if isinstance(pool, AsyncioPool) else type(pool).__module__.rpartition(".")[2]
        self._heartbeat = Heartbeat(node.runtime, node.registration, worker.hostname, name, self._load, self._wake)
        signals.task_received.connect(self._on_task)
        signals.worker_shutting_down.connect(self._on_signal)
        self._start_on_a_full_broker(worker.consumer)
        self._beat_once_ready(worker.consumer)
        self._hurry_in_a_cold_shutdown(worker)

    def close(self, worker: Any) -> None:
        self._drain()

    def stop(self, worker: Any) -> None:
        self._drain()
        try:
            self._node.stop()
        except NotImplementedError:
            # From the handler of a second Ctrl-C, which cannot cancel a task of the thread pool.
            self._node.stop()
            raise
        if isinstance(worker.pool, PreforkPool):
            worker.pool.stop()  # the children drain in there, and the heartbeat should outlast them
        if self._beating:
            self._beating.cancel()
            block_on(background_loop("maintenance"), self._heartbeat.leave())

    def terminate(self, worker: Any) -> None:
        self._hurry()
        self.stop(worker)

    @staticmethod
    def _start_on_a_full_broker(consumer: Any) -> None:
        connect = consumer.ensure_connected
        consumer.ensure_connected = lambda connection: tolerate_full_broker(connect(connection))

    def _beat_once_ready(self, consumer: Any) -> None:
        """Starts the heartbeat with the consumer. A worker that is embedded in a program never sends `worker_ready`."""
        announce = consumer.init_callback

        def announce_then_beat(consumer: Any) -> None:
            announce(consumer)
            self._beating = asyncio.run_coroutine_threadsafe(self._heartbeat.run(), background_loop("maintenance"))

        consumer.init_callback = announce_then_beat

    def _on_task(self, request: Any, **_: Any) -> None:
        if request.name == RUN_TASK and request.args[1:] == [True]:
            self._heartbeat.note_wakeup(request.args[0])

    def _on_signal(self, **_: Any) -> None:
        self._drain()
        if hub := self._worker.hub:
            # The hub would sleep on until its next timer. From another thread, since this one may hold its lock.
            background_loop("maintenance").call_soon_threadsafe(hub.call_soon, noop)

    def _drain(self) -> None:
        if not self._is_draining:
            self._is_draining = True
            self._node.stop_soon()
            prefork.tell_children(self._worker.pool, prefork.DRAIN)

    def _hurry(self) -> None:
        self._is_draining = True
        self._node.hurry()
        prefork.hurry_children(self._worker.pool)

    def _hurry_in_a_cold_shutdown(self, worker: Any) -> None:
        """Ends the grace period in a cold shutdown, which Celery announces only after the pool's tasks have ended."""
        wait = worker.wait_for_soft_shutdown

        def wait_then_hurry() -> None:
            self._drain()
            try:
                wait()
            finally:  # the handler of a further Ctrl-C may raise in there
                self._hurry()

        worker.wait_for_soft_shutdown = wait_then_hurry

    def _load(self) -> Load:
        worker = self._worker
        slots = worker.pool.limit if self._node.worker else worker.max_concurrency or worker.pool.limit
        busy = len(state.reserved_requests) + self._node.taskless
        return Load(list(worker.app.amqp.queues.consume_from), slots, busy, self._is_draining)

    def _wake(self, queue: str, count: int) -> None:
        """Starts slots in this very worker. Through the broker a wake-up could reach one that lacks the definition.

        Each child of a prefork pool needs a Celery task. On other pools one task will do, and none while Celery is
        reconnecting to its broker, when it runs no tasks.
        """
        consumer = self._worker.consumer

        def receive() -> None:
            if not self._is_draining and has_room(self._worker):
                message = Message(**wakeup(queue, woken=False), delivery_info={"routing_key": queue})
                consumer.strategies[RUN_TASK](message, None, noop, noop, consumer.on_task_message)

        is_consuming = consumer.blueprint.started >= len(consumer.steps)
        tasks = (1 if self._node.worker else count) if is_consuming else 0
        for _ in range(tasks):
            consumer.call_soon(receive)
        if self._node.worker and count > tasks:
            self._node.fill(queue, count - tasks)

    def _wake_hub_after_each_task(self, pool: Any) -> None:
        """Wakes the hub when a thread is free. Without prefetch, it would not look before its next timer."""
        on_apply, hub = pool.on_apply, self._worker.hub

        def apply(*args: Any, **kwargs: Any) -> Any:
            result = on_apply(*args, **kwargs)
            result.f.add_done_callback(lambda _: hub.call_soon(noop))
            return result

        if hub is not None:
            pool.on_apply = apply
