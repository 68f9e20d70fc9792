"""Makes Depute's own Celery app, or adds Depute to a user's."""

import logging
from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from celery import Celery, Task, signals
from celery.app.amqp import AMQP
from celery.app.utils import find_app
from celery.utils.imports import cwd_in_path

from depute.records.errors import InvalidInput
from depute.records.options import DEFAULT_QUEUE
from depute.tasks.core.runtime import Runtime
from depute.workers.amqp import amqp_settings
from depute.workers.brokers import broker_url_for, transport_options_for
from depute.workers.celery import RUN_TASK
from depute.workers.celery.beat import tick_in
from depute.workers.celery.bootstep import DeputeStep
from depute.workers.celery.dotted import celery_target
from depute.workers.celery.intake import IntakeStep
from depute.workers.celery.redis_broker import connection_class
from depute.workers.node import Node

SWEEP_TASK = "depute.sweep"

# With these a worker takes only what it has slots for, and comes back from any restart of its broker.
WORKER_SETTINGS = {
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    "worker_enable_prefetch_count_reduction": False,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "broker_channel_error_retry": True,
}


def own_configuration(url: str, namespace: str) -> dict[str, Any]:
    is_amqp = url.startswith(("amqp://", "amqps://", "pyamqp://"))
    broker_url, tls = amqp_settings(url) if is_amqp else (broker_url_for(url), False)
    # The read and write URLs outrank a CELERY_BROKER_URL that is meant for another app.
    return WORKER_SETTINGS | {
        "broker_url": broker_url,
        "broker_read_url": broker_url,
        "broker_write_url": broker_url,
        "broker_use_ssl": tls,
        "broker_transport_options": transport_options_for(url, namespace),
        "task_default_queue": DEFAULT_QUEUE,
        "beat_scheduler": "celery.beat:Scheduler",
        "worker_cancel_long_running_tasks_on_connection_loss": False,
    }


def _import_celery(target: str) -> Any:
    with cwd_in_path():
        return resolve_name(target) if ":" in target else find_app(target)


class OwnAMQP(AMQP):
    @cached_property
    def Connection(self) -> Any:
        return self.app.connection_class()


class OwnCelery(Celery):
    amqp_cls = OwnAMQP
    configuration: Callable[[], dict[str, Any]] = dict
    connection_class: Callable[[], Any] = staticmethod(lambda: AMQP.Connection)

    def _load_config(self) -> Any:
        """Makes the configuration now. Celery drops lazy defaults that raise, and then uses its default broker."""
        defaults = self.configuration()
        self._pending_defaults.appendleft(lambda: defaults)
        return super()._load_config()

    def __reduce__(self) -> Any:
        """Has a spawned prefork child, as on macOS, import the app. A copy of it would have no definitions."""
        return (_import_celery, (target,)) if (target := celery_target()) else super().__reduce__()


def celery_for(url: Callable[[], str], namespace: str) -> Any:
    """Makes Depute's own Celery app. It calls `url` when it first needs a setting, so no URL is needed at import."""
    celery = OwnCelery("depute", set_as_current=False)
    celery.configuration = lambda: own_configuration(url(), namespace)
    celery.connection_class = lambda: connection_class(url(), namespace)
    return celery


def read_queue(connection: Any, queue: str) -> None:
    """Raises if the user of a Redis broker may not read the queue. kombu has no public call that does only this."""
    connection.default_channel._size(queue)


def install(celery: Any, runtime: Runtime) -> None:
    """Adds the tasks, the worker step and beat's ticks. It changes no setting."""
    if DeputeStep in celery.steps["worker"]:
        raise InvalidInput("this Celery app already has a Depute app; give each its own")
    node = Node(runtime)

    class RunTask(Task):
        def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Any:
            """Drops the wake-ups of a queue whose limits are unpublished. The heartbeat then finds its work.

            This is the one place that sees a wake-up in the main process, on every pool.
            """
            receive = super().start_strategy(app, consumer, **options)

            def receive_if_published(message: Any, body: Any, ack: Any, *rest: Any, **more: Any) -> Any:
                match message.payload:
                    case [[str(queue), *_], *_] if not node.registration.covers(queue):
                        return ack(logging.getLogger("depute"), consumer.connection_errors)
                return receive(message, body, ack, *rest, **more)

            return receive_if_published

    class SweepTask(Task):
        def apply_async(self, *args: Any, **options: Any) -> None:
            """Sweeps in beat's own process. So a sweep needs no free slot, and no ticks pile up in the broker."""
            runtime.link.sweeper.sweep_soon(by_beat=True)

    def run(queue: str, woken: bool) -> int:
        return node.run(queue, woken)

    def sweep() -> None:
        runtime.link.sweeper.sweep_soon()

    # The store, not the broker, keeps an attempt safe, so the app's own acks and limits must not apply.
    options = {"shared": False, "ignore_result": True, "acks_late": False}
    celery.task(name=RUN_TASK, base=RunTask, node=node, rate_limit=0, **options)(run)
    celery.task(name=SWEEP_TASK, base=SweepTask, **options)(sweep)
    celery.steps["worker"].add(DeputeStep)
    celery.steps["consumer"].add(IntakeStep)

    def schedule(sender: Any, **_: Any) -> None:
        if sender.app is celery:
            tick_in(sender, celery.tasks[SWEEP_TASK], runtime.settings.sweep_seconds)

    signals.beat_init.connect(schedule, weak=False)
