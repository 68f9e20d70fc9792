"""One connection for all of a process's script calls, from any thread or event loop.

A thread sends whatever has queued up in one write, so concurrent calls share a round trip, and Redis runs
them in the order in which they were submitted.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby, islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import redis.exceptions as errors
from hiredis import pack_command

from depute.records.errors import DeputeError, StoreUnavailable
from depute.records.settings import redact
from depute.store.connections import connect, disconnect
from depute.store.scripts import Script

_BATCH = 128
_CALLS_A_RUN = 32
_WRITE_BYTES = 2**18
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN")


class Interrupted(StoreUnavailable):
    """The call may or may not have run. Every script is safe to repeat."""


class Call(NamedTuple):
    script: Script
    args: bytes
    """As JSON."""
    rest: tuple[str | bytes | int, ...]
    """What follows them in ARGV."""
    is_light: bool
    """Whether it may share a run of its script with its neighbours."""


class _Command(NamedTuple):
    script: Script
    argv: tuple[str | bytes | int, ...]
    futures: list[asyncio.Future[Any]]


def _commands(prefix: str, submitted: list[tuple[Call, asyncio.Future[Any]]]) -> list[_Command]:
    commands = []
    for _, same in groupby(
        submitted, key=lambda pair: (pair[0].script.sha, pair[0].rest) if pair[0].is_light else id(pair[1])
    ):
        while share := list(islice(same, _CALLS_A_RUN)):
            first, args = share[0][0], b"[%b]" % b",".join(call.args for call, _ in share)
            commands.append(_Command(first.script, (prefix, args, *first.rest), [future for _, future in share]))
    return commands


def settle(outcomes: Iterable[tuple[asyncio.Future[Any], Any]]) -> None:
    """Resolves futures from another thread, waking each event loop once."""

    def resolve(pairs: list[tuple[asyncio.Future[Any], Any]]) -> None:
        for future, outcome in pairs:
            if not future.done():
                (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
    for pair in outcomes:
        by_loop.setdefault(pair[0].get_loop(), []).append(pair)
    for loop, pairs in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(resolve, pairs)


class Pipeline:
    def __init__(self, url: str, prefix: str, greet: Callable[[Any], None], read: Callable[[Any], list[Any]]) -> None:
        """`greet` checks each new connection. `read` turns a reply into a value or an exception for each call."""
        self.has_connected = False
        self._url, self._prefix, self._greet, self._read = url, prefix, greet, read
        self._calls: SimpleQueue[tuple[Call, asyncio.Future[Any]] | None] = SimpleQueue()
        self._connection: Any = None
        self._loaded: set[str] = set()
        self.is_closed = False
        self._closing = threading.Lock()
        threading.Thread(target=self._serve, name="depute-store", daemon=True).start()

    def submit(self, call: Call) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._closing:
            if self.is_closed:
                raise StoreUnavailable("the connection to Redis was closed")
            self._calls.put((call, future))
        return future

    def close(self) -> None:
        with self._closing:
            self.is_closed = True
            self._calls.put(None)

    def _serve(self) -> None:
        closed = False
        while not closed:
            taken = [self._calls.get()]
            taken += [self._calls.get() for _ in range(min(self._calls.qsize(), _BATCH))]
            batch, closed = _commands(self._prefix, [pair for pair in taken if pair]), None in taken
            if batch:
                settle(self._run(batch))
            del taken, batch  # or the last arguments, however large, stay until the next call
        self._drop()

    def _run(self, batch: list[_Command]) -> list[tuple[asyncio.Future[Any], Any]]:
        try:
            replies = self._exchange(batch)
        except Exception as error:
            self._drop()
            replies = [error] * len(batch)
        if any(isinstance(reply, errors.NoScriptError | errors.ReadOnlyError) for reply in replies):
            self._drop()
        return [pair for command, reply in zip(batch, replies, strict=True) for pair in self._outcomes(command, reply)]

    def _outcomes(self, command: _Command, reply: Any) -> list[tuple[asyncio.Future[Any], Any]]:
        if isinstance(reply, Exception):
            return [(future, self._explain(reply)) for future in command.futures]
        try:
            return list(zip(command.futures, self._read(reply), strict=True))
        except Exception as error:  # one bad reply must not end the thread
            return [(future, error) for future in command.futures]

    def _exchange(self, batch: list[_Command]) -> list[Any]:
        if self._connection is None:
            self._connection = connect(self._url)
            self._greet(self._connection)
            self.has_connected = True
        new = {call.script for call in batch if call.script.sha not in self._loaded}
        commands: list[Any] = [("SCRIPT", "LOAD", script.source) for script in new]
        commands += [("EVALSHA", call.script.sha, 1, *call.argv) for call in batch]
        packed = memoryview(b"".join(map(pack_command, commands)))
        # The socket's timeout covers a whole write, which a large value on a slow link would never finish.
        writes = [packed[start : start + _WRITE_BYTES] for start in range(0, len(packed), _WRITE_BYTES)]
        self._connection.send_packed_command(writes, check_health=False)
        replies = [self._reply() for _ in commands]
        for reply in replies[: len(new)]:
            if isinstance(reply, Exception):
                raise reply
        self._loaded.update(script.sha for script in new)
        return replies[len(new) :]

    def _reply(self) -> Any:
        try:
            return self._connection.read_response()
        except errors.ResponseError as error:
            return error

    def _drop(self) -> None:
        if self._connection is not None:
            disconnect(self._connection)
        self._connection = None
        self._loaded.clear()

    def _explain(self, error: Exception) -> Exception:
        redis = f"Redis at {redact(self._url)}"
        if isinstance(error, DeputeError):
            return type(error)(*error.args)
        if isinstance(error, errors.OutOfMemoryError):
            return StoreUnavailable(
                f"{redis} is out of memory (maxmemory), so nothing was written; raise the limit or shorten retention"
            )
        if isinstance(error, errors.AuthenticationError | errors.NoPermissionError):
            return StoreUnavailable(f"{redis} refused the user or password in the URL: {error}")
        passing = isinstance(error, errors.NoScriptError | errors.ReadOnlyError) or str(error).startswith(_PASSING)
        if isinstance(error, errors.ResponseError) and not passing:
            return DeputeError(f"{redis} answered with an error: {error}")
        return Interrupted(f"cannot use {redis} ({error}); check that it runs and that DEPUTE_REDIS_URL is right")
