"""A worker's heartbeat. It publishes the catalogue, replaces lost wake-ups, and stands in for beat."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from depute.records.errors import DeputeError
from depute.records.fleet import CONTINUATION, WorkerInfo
from depute.records.options import rate_interval
from depute.store.store import present
from depute.tasks.core.declarations import Declaration
from depute.tasks.core.runtime import Runtime

log = logging.getLogger("depute")


class Load(NamedTuple):
    queues: Collection[str]
    slots: int
    busy: int
    is_draining: bool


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


class Heartbeat:
    def __init__(
        self, runtime: Runtime, node: str, pool: str, load: Callable[[], Load], wake: Callable[[str], None]
    ) -> None:
        """`wake` starts a slot for a queue in this very worker."""
        self._runtime, self._link = runtime, runtime.link
        self._node, self._pool, self._load, self._wake = node, pool, load, wake
        self._published: set[str] = set()
        self._fed: dict[str, int] = {}
        self._had_room = True

    def note_wakeup(self, queue: str) -> None:
        """The broker has brought this worker a wake-up. From any thread."""
        self._fed[queue] = 1

    async def run(self) -> None:
        is_down = False
        while True:
            began = time.monotonic()
            try:
                await self.beat()
            except Exception as error:
                if not is_down and not self._link.store.is_closed:
                    log.warning("no heartbeat: %s", error, exc_info=not isinstance(error, DeputeError))
                is_down = True
            else:
                if is_down:
                    log.warning("the heartbeat is back")
                is_down = False
            await asyncio.sleep(began + self._runtime.settings.sweep_seconds - time.monotonic())

    async def beat(self) -> None:
        store, load = self._link.store, self._load()
        served = [d for d in list(self._runtime.declarations.values()) if d.policy.queue in load.queues]
        served = [] if load.is_draining else served
        if new := [declaration for declaration in served if declaration.route not in self._published]:
            await store.register(definitions=[_publication(declaration) for declaration in new])
            self._published.update(declaration.route for declaration in new)
        info = WorkerInfo(
            host_instance_id=store.process_id,
            node=self._node,
            hostname=socket.gethostname(),
            pid=os.getpid(),
            pool=self._pool,
            slots=load.slots,
            busy=load.busy,
            queues=sorted(load.queues),
            routes=[declaration.route for declaration in served],
            draining=load.is_draining,
        )
        # Wake-ups count as lost only if none came during a whole beat with room. In the instant between two slots
        # they are merely still in the broker, and replacing them there would flood it.
        had_room, self._had_room = self._had_room, load.busy < load.slots
        fed, self._fed = self._fed, {}
        reply = await store.heartbeat(
            process=store.process_id,
            info=info.model_dump_json(),
            queues={queue: self._runtime.routes[queue] for queue in {d.policy.queue for d in served}},
            profiles=[d.name.removeprefix(CONTINUATION) for d in served if d.kind == "turn"],
            has_room=had_room and self._had_room,
            fed=dict(fed),
        )
        if reply.get("unregistered"):
            self._published.clear()
        for queue in reply["ready"]:
            self._wake(queue)
        if reply["sweep"]:
            self._link.sweeper.sweep_soon()

    async def leave(self) -> None:
        store = self._link.store
        with suppress(DeputeError):  # its entry then lapses
            await store.heartbeat(process=store.process_id, info=None, queues={}, profiles=[], has_room=False)
