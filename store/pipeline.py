"""One connection for all of a process's script calls, from any thread or event loop.

A thread sends whatever has queued up in one write, so concurrent calls share a round trip, and Redis runs
them in the order in which they were submitted. A lone small call takes a shortcut on its own event loop.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby, islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import redis.exceptions as errors
from hiredis import pack_command

from depute.records.errors import DeputeError, StoreUnavailable
from depute.store.connections import await_replicas, connect, disconnect
from depute.store.failures import LOGIN_ERRORS, describe, is_passing, needs_new_connection
from depute.store.scripts import Script

_BATCH = 128
_CALLS_A_RUN = 32
# How long an event loop may block for a reply, and how long it then leaves a slower Redis to the thread.
_SHORTCUT_SECONDS, _SHORTCUT_PAUSE_SECONDS = 0.001, 0.02
_WRITE_BYTES = 2**18

Outcomes = list[tuple[asyncio.Future[Any], Any]]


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
    is_quick: bool
    """Whether its reply is sure to be short, too."""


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


def _resolve(outcomes: Outcomes) -> None:
    for future, outcome in outcomes:
        if not future.done():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)


def settle(outcomes: Iterable[tuple[asyncio.Future[Any], Any]]) -> None:
    """Resolves futures from another thread, waking each event loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, Outcomes] = {}
    for pair in outcomes:
        by_loop.setdefault(pair[0].get_loop(), []).append(pair)
    for loop, pairs in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(_resolve, pairs)


class Pipeline:
    def __init__(
        self, url: str, prefix: str, greet: Callable[[Any], None], read: Callable[[Any], list[Any]], replicas: int = 0
    ) -> None:
        """`greet` checks each new connection. `read` turns a reply into a value or an exception for each call."""
        self.has_connected = False
        self._url, self._prefix, self._greet, self._read = url, prefix, greet, read
        self._replicas = replicas
        """How many must have a batch before it is answered. No event loop may wait for them."""
        self._gathering: dict[asyncio.AbstractEventLoop, list[tuple[Call, asyncio.Future[Any]]]] = {}
        self._batches: SimpleQueue[list[_Command] | None] = SimpleQueue()
        self._backlog = 0
        """Batches that the thread has yet to finish. A shortcut must not overtake one."""
        self._unanswered: list[_Command] = []
        self._no_shortcut_until = math.inf if replicas else 0.0
        self._connection: Any = None
        self._loaded: set[str] = set()
        self.is_closed = False
        self._state, self._wire = threading.Lock(), threading.Lock()
        threading.Thread(target=self._serve, name="depute-store", daemon=True).start()

    def submit(self, call: Call) -> asyncio.Future[Any]:
        """The calls that one pass of an event loop makes leave together, in the next."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if loop not in self._gathering:
            self._gathering[loop] = []
            loop.call_soon(self._dispatch, loop)
        self._gathering[loop].append((call, future))
        return future

    def close(self) -> None:
        with self._state:
            self.is_closed = True
            self._batches.put(None)

    def _dispatch(self, loop: asyncio.AbstractEventLoop) -> None:
        submitted = self._gathering.pop(loop)
        batch, first = _commands(self._prefix, submitted), submitted[0][0]
        with self._state:
            if self.is_closed:
                return _resolve([(one, StoreUnavailable("the connection to Redis was closed")) for _, one in submitted])
            is_lone = len(submitted) == 1 and first.is_quick and not self._backlog and first.script.sha in self._loaded
            if not (is_lone and time.monotonic() > self._no_shortcut_until and self._wire.acquire(blocking=False)):
                self._backlog += 1
                return self._batches.put(batch)
        try:
            self._shortcut(batch)
        finally:
            self._wire.release()

    def _shortcut(self, batch: list[_Command]) -> None:
        """Waking the thread and being woken by it takes longer than a near Redis does to answer a lone call."""
        try:
            self._send(batch)
            is_answered = self._connection.can_read(_SHORTCUT_SECONDS)
        except Exception as error:
            return _resolve(self._fail(batch, error))
        if is_answered:
            return _resolve(self._run(batch, is_sent=True))
        self._unanswered, self._no_shortcut_until = batch, time.monotonic() + _SHORTCUT_PAUSE_SECONDS
        with self._state:
            self._backlog += 1
            self._batches.put([])

    def _serve(self) -> None:
        closed = False
        while not closed:
            taken = [self._batches.get()]
            taken += [self._batches.get() for _ in range(self._batches.qsize())]
            closed, commands = None in taken, [command for batch in taken for command in batch or ()]
            with self._wire:
                if self._unanswered:
                    settle(self._run(self._unanswered, is_sent=True))
                    self._unanswered = []
                for start in range(0, len(commands), _BATCH):
                    settle(self._run(commands[start : start + _BATCH]))
                if closed:
                    self._drop()
            with self._state:
                self._backlog -= len(taken)
            del taken, commands  # or the last arguments, however large, stay until the next call

    def _run(self, batch: list[_Command], is_sent: bool = False) -> Outcomes:
        try:
            new = set() if is_sent else self._send(batch)
            for reply in [self._reply() for _ in new]:
                if isinstance(reply, Exception):
                    raise reply
            self._loaded |= new
            replies = [self._reply() for _ in batch]
            if self._replicas:
                await_replicas(self._connection, self._prefix, self._replicas)
        except Exception as error:
            return self._fail(batch, error)
        if any(map(needs_new_connection, replies)):
            self._drop()
        return [pair for command, reply in zip(batch, replies, strict=True) for pair in self._outcomes(command, reply)]

    def _fail(self, batch: list[_Command], error: Exception) -> Outcomes:
        self._drop()
        return [pair for command in batch for pair in self._outcomes(command, error)]

    def _outcomes(self, command: _Command, reply: Any) -> Outcomes:
        if isinstance(reply, Exception):
            return [(future, self._explain(reply)) for future in command.futures]
        try:
            return list(zip(command.futures, self._read(reply), strict=True))
        except Exception as error:  # one bad reply must not end the thread
            return [(future, error) for future in command.futures]

    def _send(self, batch: list[_Command]) -> set[str]:
        """Returns the digests of the scripts that it had to load, whose replies come first."""
        if self._connection is None:
            self._connection = connect(self._url, self._prefix)
            self._greet(self._connection)
            if self._replicas:  # or claims that nobody hears of would lapse, and use up recoveries
                await_replicas(self._connection, self._prefix, self._replicas)
            self.has_connected = True
        new = {call.script for call in batch if call.script.sha not in self._loaded}
        commands: list[Any] = [("SCRIPT", "LOAD", script.source) for script in new]
        commands += [("EVALSHA", call.script.sha, 1, *call.argv) for call in batch]
        packed = memoryview(b"".join(map(pack_command, commands)))
        # The socket's timeout covers a whole write, which a large value on a slow link would never finish.
        writes = [packed[start : start + _WRITE_BYTES] for start in range(0, len(packed), _WRITE_BYTES)]
        self._connection.send_packed_command(writes, check_health=False)
        return {script.sha for script in new}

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
        if isinstance(error, DeputeError):
            return type(error)(*error.args)
        if isinstance(error, (errors.OutOfMemoryError, *LOGIN_ERRORS)):
            return StoreUnavailable(describe(error, self._url))
        return (Interrupted if is_passing(error) else DeputeError)(describe(error, self._url))
