"""One process's way to a namespace in Redis."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from depute.records.attempts import SCHEMA_VERSION
from depute.records.errors import REFUSALS, StoreUnavailable
from depute.records.settings import Settings
from depute.store.bindings.attempts import AttemptBindings
from depute.store.bindings.fleet import FleetBindings
from depute.store.bindings.inspection import InspectionBindings
from depute.store.bindings.journal import JournalBindings
from depute.store.bindings.runs import RunBindings
from depute.store.bindings.sessions import SessionBindings
from depute.store.connections import check_server
from depute.store.pipeline import Call, Interrupted, Pipeline
from depute.store.pubsub import Signals
from depute.store.scripts import Script, build

# Long enough for a dropped connection or a quick restart, and short enough to count as a quick error.
_PATIENCE_SECONDS = 2
# Small calls of these come in crowds, and each does little work.
_FREQUENT = frozenset(
    {"accept", "checkpoint", "claim", "commit", "collect", "watch", "write_entry", "park", "resume", "consume"}
)
_LIGHT_BYTES = 2048
_REFUSALS = REFUSALS | {"Interrupted": Interrupted}


def key_prefix(namespace: str) -> str:
    """lua/lib/keys.lua names everything under it."""
    return f"depute:{{{namespace}}}:"


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None. In Lua a JSON null is true, so none may be sent."""
    return {name: value for name, value in fields.items() if value is not None}


class Store(AttemptBindings, JournalBindings, SessionBindings, RunBindings, FleetBindings, InspectionBindings):
    def __init__(self, settings: Settings, url: str) -> None:
        self.settings, self.url = settings, url
        self.host = f"{socket.gethostname()[:32]}:{os.getpid()}:{os.urandom(3).hex()}"
        """This process's `host_instance_id`."""
        self.clock_shift = 0
        """Milliseconds added to Redis's clock, so that tests need not wait for it."""
        self.on_wakeups: Callable[[Mapping[str, int]], None] = lambda wakeups: None
        self.on_alarm: Callable[[float], None] = lambda seconds: None
        self._prefix = key_prefix(settings.namespace)
        self._breaks = 0
        """How many calls were interrupted. Each fence carries it, so the store can refuse one that arrives late."""
        self._scripts: dict[str, Script] = {}
        self.signals = Signals(url, f"{self._prefix}signals:{self.host}", self._prefix, settings.min_replicas)
        self._pipeline = Pipeline(url, self._prefix, self._greet, self._read, settings.min_replicas)

    @property
    def has_connected(self) -> bool:
        return self._pipeline.has_connected

    @property
    def is_closed(self) -> bool:
        return self._pipeline.is_closed

    def close(self) -> None:
        self._pipeline.close()
        self.signals.close()

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        script = self._scripts.get(name) or self._scripts.setdefault(name, build(name, self.settings))
        small: dict[str, Any] = {}
        large: list[str | bytes] = []
        for argument, value in args.items():
            if isinstance(value, bytes) and len(value) < _LIGHT_BYTES:
                small[argument] = value.decode()
            elif isinstance(value, bytes):
                large += (argument, value)
            elif value is not None:
                small[argument] = value
        encoded = self._encode(small)
        is_light = (
            name in _FREQUENT
            and not large
            and len(encoded) < _LIGHT_BYTES
            and len(args.get("ids") or args.get("tokens", ())) < 4
        )
        give_up_at, pause = time.monotonic() + _PATIENCE_SECONDS, 0.0
        while True:
            answer = asyncio.get_running_loop().create_future()
            self._pipeline.submit(Call(script, encoded, (str(self.clock_shift), *large), is_light, answer))
            try:
                return await answer
            except Interrupted as error:
                self._breaks += 1
                if not self.has_connected or (pause and time.monotonic() > give_up_at):
                    raise StoreUnavailable(str(error)) from None
            await asyncio.sleep(pause)
            encoded, pause = self._encode(small), min(2 * pause + 0.02, 0.2)

    def _encode(self, args: dict[str, Any]) -> bytes:
        if self._breaks and "fence" in args:
            args["fence"] = args["fence"] | {"breaks": self._breaks}
        return to_json(args)

    def _greet(self, connection: Any) -> None:
        check_server(connection, self.url)
        hello = build("hello", self.settings).source
        connection.send_command("EVAL", hello, 1, self._prefix, to_json([{"format": SCHEMA_VERSION}]), 0)
        (stored,) = self._read(connection.read_response())
        if stored != SCHEMA_VERSION:
            raise StoreUnavailable(
                f"namespace {self.settings.namespace!r} is stored in format {stored}, and this release of Depute "
                f"reads format {SCHEMA_VERSION}; upgrade Depute"
            )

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
