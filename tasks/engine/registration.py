"""Publishing a worker's definitions. Their limits exist only once they are published, so it takes no work before."""

from collections.abc import Sequence
from typing import Any

from depute.records.options import rate_interval
from depute.store.store import Store, present
from depute.tasks.core.declarations import Declaration
from depute.tasks.core.runtime import Runtime


def _publication(declaration: Declaration) -> dict[str, Any]:
    policy = declaration.policy
    return present(
        route=declaration.route,
        queue=policy.queue,
        name=declaration.name,
        entry=declaration.entry().model_dump_json(),
        concurrency=policy.concurrency,
        session_concurrency=policy.session_concurrency,
        interval=policy.rate and rate_interval(policy.rate) * 1000,
    )


class Registration:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._routes: set[str] = set()

    def covers(self, queue: str) -> bool:
        """Whether all that the app declares on the queue is published. From any thread."""
        return self._routes.issuperset(self._runtime.routes.get(queue, ()))

    async def publish(self, store: Store, declarations: Sequence[Declaration]) -> None:
        """Publishes the worker's settings, and those of the declarations that are new.

        A worker with no declaration on its queues runs only other Celery tasks, and follows the settings as callers do.
        """
        if declarations:
            store.become_worker()
        await store.sync_settings("worker")
        if new := [declaration for declaration in declarations if declaration.route not in self._routes]:
            definitions = [_publication(declaration) for declaration in new]
            await store.register(definitions=definitions, limits=self._runtime.limit_rules)
            self._routes.update(declaration.route for declaration in new)

    def forget(self) -> None:
        """Notes that the store has lost them."""
        self._routes = set()
