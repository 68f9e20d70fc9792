"""One process's way to a namespace in Redis."""

from __future__ import annotations

import asyncio
import contextvars
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json, to_json

from depute.records.errors import (
    REFUSALS,
    NewerFormat,
    OutputArchived,
    ResultExpired,
    StoreUnavailable,
    UpgradePending,
    UploadLapsed,
    WritesLost,
)
from depute.records.settings import SHARED, Settings
from depute.store.arguments import Arguments
from depute.store.bindings.attempts import AttemptBindings
from depute.store.bindings.executions import ExecutionBindings
from depute.store.bindings.fleet import FleetBindings, Role
from depute.store.bindings.inspection import InspectionBindings
from depute.store.bindings.journal import JournalBindings
from depute.store.bindings.limits import LimitBindings
from depute.store.bindings.objects import ObjectBindings
from depute.store.bindings.runs import RunBindings
from depute.store.bindings.schedules import ScheduleBindings
from depute.store.bindings.sessions import SessionBindings
from depute.store.clock import Clock
from depute.store.connections import check_server
from depute.store.fleet_settings import from_stored, to_stored
from depute.store.packer import Packer
from depute.store.pipeline import Call, Interrupted, Pipeline
from depute.store.pubsub import PubSub, resolve
from depute.store.retries import retry
from depute.store.scripts import Script, build

T = TypeVar("T")

PAGE = 50
_PAGE_BYTES = 2**20
# Long enough for a dropped connection or a quick restart, and short enough to count as a quick error.
_PATIENCE_SECONDS = 2
_REFUSALS = REFUSALS | {
    error.__name__: error
    for error in (Interrupted, NewerFormat, OutputArchived, ResultExpired, UpgradePending, UploadLapsed, WritesLost)
}


class Timer(Protocol):
    def cancel(self) -> None: ...


def key_prefix(namespace: str) -> str:
    """What every key of the namespace begins with. lua/lib/keys.lua names them."""
    return f"depute:{{{namespace}}}:"


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None. In Lua a JSON null is true, so none may be sent."""
    return {name: value for name, value in fields.items() if value is not None}


def pages(items: Sequence[T], size: int = PAGE) -> Iterator[Sequence[T]]:
    """Splits the items into pages that are small enough for one script."""
    return (items[start : start + size] for start in range(0, len(items), size))


def pages_by_bytes(items: Iterable[T], bytes_of: Callable[[T], int], size: int = PAGE) -> Iterator[list[T]]:
    """Splits items that may be large into pages of at most a megabyte. A larger item gets a page to itself."""
    page: list[T] = []
    total = 0
    for item in items:
        total += (length := bytes_of(item))
        if page and (len(page) == size or total > _PAGE_BYTES):
            yield page
            page, total = [], length
        page.append(item)
    if page:
        yield page


class Store(
    AttemptBindings,
    ScheduleBindings,
    JournalBindings,
    SessionBindings,
    ExecutionBindings,
    RunBindings,
    FleetBindings,
    InspectionBindings,
    ObjectBindings,
    LimitBindings,
):
    def __init__(
        self,
        settings: Settings,
        url: str,
        on_wakeups: Callable[[Mapping[str, int]], None],
        on_alarm: Callable[[float], None],
        on_lease_news: Callable[[str, str], None],
    ) -> None:
        """A script may owe wake-ups to queues, ask for the timers to be fired in some seconds, or stop an owner."""
        self.url, self._own_settings = url, settings
        self.settings = settings
        """Its own, and the last known of the published ones that it follows."""
        self._followed = set(SHARED) - settings.model_fields_set
        if "retention_seconds" in settings.model_fields_set:  # which then stands in for it
            self._followed.discard("failed_retention_seconds")
        self._is_worker = False
        self._since: int | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._stale_at = 0.0
        self.on_wakeups, self.on_alarm = on_wakeups, on_alarm
        self.process_id = f"{socket.gethostname()[:32]}:{os.getpid()}:{os.urandom(3).hex()}"
        """What records show as `host_instance_id`."""
        self.clock = Clock()
        self.clock_shift = 0
        """Milliseconds added to Redis's clock, so that tests need not wait for it."""
        self._prefix = key_prefix(settings.namespace)
        self._scripts: dict[str, Script] = {}
        self.packer = Packer(self, settings)
        channel = f"{self._prefix}signals:{self.process_id}"
        self.pubsub = PubSub(url, channel, self._prefix, settings.min_replicas, on_lease_news)
        self.pipeline = Pipeline(url, self._prefix, self.process_id, self._greet, self._read, settings.min_replicas)

    @property
    def has_connected(self) -> bool:
        return self.pipeline.has_connected

    @property
    def is_closed(self) -> bool:
        return self.pipeline.is_closed

    def close(self) -> None:
        self.pipeline.close()
        self.pubsub.close()

    def call_later(self, loop: asyncio.AbstractEventLoop, seconds: float, callback: Callable[[], object]) -> Timer:
        """Sets a timer that follows the store's clock, should a test move that. Its callback has an empty context."""
        return loop.call_later(seconds, callback, context=contextvars.Context())

    async def sleep(self, seconds: float) -> None:
        """Sleeps on the store's clock. A cancelled `asyncio.sleep` would keep its caller's context in memory."""
        over = asyncio.get_running_loop().create_future()
        timer = self.call_later(over.get_loop(), seconds, partial(resolve, over))
        try:
            await over
        finally:
            timer.cancel()

    def become_worker(self) -> None:
        """Stops following the published settings, and has it publish its own when it checks in."""
        if not self._is_worker:
            self._is_worker = True
            self.settings, self._followed, self._scripts = self._own_settings, set(), {}

    async def sync_settings(self, role: Role = "client") -> None:
        """Exchanges settings with the fleet. A worker or beat also upgrades the format, or gets `UpgradePending`."""
        own = to_stored(self._own_settings, [name for name in SHARED if name not in self._followed])
        publishes = self._is_worker and role == "worker"
        asked_at = time.monotonic()
        reply = await self.check_in(
            process=self.process_id, role=role, own=to_json(own).decode(), publishes=publishes, since=self._since
        )
        self.clock.observe(reply["now"] - self.clock_shift, asked_at)
        if publishes:
            self._since = self._since or reply["now"]
        followed = {name: value for name, value in from_stored(reply["published"]).items() if name in self._followed}
        self.settings = self._own_settings.model_copy(update=followed)
        self.packer.threshold, self.packer.is_allowed = self.settings.blob_threshold_bytes, reply["format"] > 1
        self._stale_at = time.monotonic() + self.settings.sweep_seconds

    async def fresh_settings(self) -> Settings:
        """Its settings, with published ones that are at most a sweep old. Use them to check a caller's values."""
        if not self._is_worker and time.monotonic() >= self._stale_at:
            # Concurrent callers share one call, and go on in the order in which they came.
            if not (syncing := self._syncing) or syncing.done() or syncing.get_loop() is not asyncio.get_running_loop():
                syncing = self._syncing = asyncio.create_task(self.sync_settings(), context=contextvars.Context())
                syncing.add_done_callback(lambda task: task.cancelled() or task.exception())  # if all have left
            await asyncio.shield(syncing)
        return self.settings

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        """Runs a script, once its large values are packed. If the connection breaks, it tries again for a moment."""
        script, arguments = self._scripts.get(name) or self._build(name), Arguments(args)

        def send() -> asyncio.Future[Any]:
            json, answer = arguments.next_json(), asyncio.get_running_loop().create_future()
            may_be_batched = arguments.may_be_batched(name, json)
            self.pipeline.submit(Call(script, json, str(self.clock_shift), arguments.large, may_be_batched, answer))
            return answer

        while True:
            if arguments.bulk:
                await self._pack(script, arguments)
            try:
                reply = await retry(send, Interrupted, partial(self._may_send_again, time.monotonic()))
            except Interrupted as error:
                raise StoreUnavailable(str(error)) from None
            except UploadLapsed:
                if not arguments.bulk:
                    raise
                self.packer.forget(arguments.bulk)
            else:
                arguments.acknowledge()
                return reply

    def command(self, name: str, args: dict[str, Any]) -> list[str]:
        """The Redis command that calls a script with small arguments, for another process to send."""
        script = self._scripts.get(name) or self._build(name)
        return ["EVAL", script.source, "1", self._prefix, to_json([present(**args)]).decode(), str(self.clock_shift)]

    async def persist(self, call: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        """Repeats a call through an outage. A store that was never reached is an error at once."""
        return await retry(
            call, StoreUnavailable, lambda _: self.has_connected and not self.is_closed and time.monotonic() < deadline
        )

    def _build(self, name: str) -> Script:
        return self._scripts.setdefault(name, build(name, self._own_settings, self._followed))

    async def _pack(self, script: Script, arguments: Arguments) -> None:
        if script.needs_room and any(map(self.packer.is_to_upload, arguments.bulk)):
            await self.check_room()  # or each refused call would leave an object, and its place in the index
        await self.packer.pack(arguments.bulk)
        arguments.use_packed()

    def _may_send_again(self, first_sent_at: float, failures: int) -> bool:
        return self.has_connected and (failures == 1 or time.monotonic() < first_sent_at + _PATIENCE_SECONDS)

    def _greet(self, connection: Any) -> None:
        check_server(connection, self.url)
        hello = build("hello", self.settings).source
        connection.send_command("EVAL", hello, 1, self._prefix, "[{}]", 0)
        (refusal,) = self._read(connection.read_response())
        if refusal:
            raise refusal

    def _read(self, reply: list[bytes]) -> list[Any]:
        """Passes on what the script owes, and returns the outcome of each call."""
        envelope = from_json(reply[0])
        if "wakeups" in envelope:
            self.on_wakeups(envelope["wakeups"])
        if "alarm" in envelope:
            self.on_alarm(envelope["alarm"] / 1000)
        return [_outcome(answer, reply) for answer in envelope["answers"]]


def _outcome(answer: dict[str, Any], reply: list[bytes]) -> Any:
    if "refused" in answer:
        return _REFUSALS[answer["refused"]](answer["message"])
    value = answer.get("value")
    if len(reply) > 1:
        for member in value if isinstance(value, list) else [value or {}]:
            if "attachment" in member:
                member["attachment"] = reply[member["attachment"]].decode(errors="replace")
    return value
