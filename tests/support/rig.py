"""An app on `app.local()`, whose test is written once and runs as async or as blocking code.

In blocking style a test's `async def` becomes a plain `def`. It gets the real `SyncContext` on its own thread, and
each `await` on that context is a blocking call. Sessions are likewise the real `SyncSession`, called from a thread.
"""

import asyncio
import inspect
import threading
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest

from depute import AttemptFailed, Depute, SyncAttempt
from depute.records.settings import load_settings
from depute.tasks.core.threads import call, running_loop
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import PATIENCE, pause, until

both_styles = pytest.mark.parametrize("rig", ["async", "blocking"], indirect=True)
# Short enough that any wait which a test lets last ends in a replay.
UNLOAD = 0.02


def _blocking(function, adapt=lambda *args: args):
    def plain(*args):
        try:
            function(*adapt(*args)).send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("blocking code awaited something of asyncio's")

    plain.__name__, plain.__signature__ = function.__name__, inspect.signature(function)
    plain.__annotations__ = function.__annotations__
    return plain


async def _here(function):
    return function()


class _Awaited:
    """A sync wrapper behind the async spelling."""

    def __init__(self, wrapper, cross):
        self._wrapper, self._cross = wrapper, cross

    def __getattr__(self, name):
        member = getattr(self._wrapper, name)
        return partial(self._call, member) if callable(member) and name not in ("require", "exclude") else member

    async def _call(self, method, *args, **options):
        return self._wrap(await self._cross(partial(method, *args, **options)))

    def _wrap(self, value):
        if isinstance(value, list):
            return [self._wrap(item) for item in value]
        return _Awaited(value, self._cross) if isinstance(value, SyncAttempt) else value

    async def step(self, name, fn, *args, **options):
        fn = _blocking(fn) if inspect.iscoroutinefunction(fn) else fn
        return await self._call(self._wrapper.step, name, fn, *args, **options)

    @asynccontextmanager
    async def turn(self, **options):
        manager = self._wrapper.turn(**options)
        turn = await self._cross(manager.__enter__)
        try:
            yield _Awaited(turn, self._cross)
        except BaseException as error:
            await self._cross(partial(manager.__exit__, type(error), error, error.__traceback__))
            raise
        await self._cross(partial(manager.__exit__, None, None, None))

    async def events(self, cursor=None, **options):
        events = self._wrapper.events(cursor, **options)
        while True:
            yield await self._cross(partial(next, events))


class Rig:
    def __init__(self, style):
        self.is_blocking = style == "blocking"
        self.app, self.stack = Depute(), AsyncExitStack()
        self.marks = []
        self._gates = {}

    def _styled(self, function):
        return _blocking(function, lambda ctx, *rest: (_Awaited(ctx, _here), *rest)) if self.is_blocking else function

    def subagent(self, **options):
        return lambda function: self.app.subagent(**options)(self._styled(function))

    def continuation(self, **options):
        return lambda function: self.app.continuation(**options)(self._styled(function))

    def echo(self, **options):
        """Declares a subagent that returns its input."""

        async def echo(ctx, value):
            return value

        return self.subagent(**options)(echo)

    def held(self, **options):
        """Declares a subagent that marks its input, and returns it once the gate of that name is open."""

        async def held(ctx, name: str = "held") -> str:
            self.mark(name)
            await self.gate(name)
            return name

        return self.subagent(**options)(held)

    async def start(self, **settings):
        """Starts the store and the worker, and returns a session."""
        unwrap(self.app).own_settings = load_settings(**{"sweep_seconds": 0.1, "coalesce_seconds": 0.01} | settings)
        await self.stack.enter_async_context(self.app.local())
        return self.session("s")

    def session(self, id, **options):
        if self.is_blocking:
            return _Awaited(self.app.sync.session(id, **options), call)
        return self.app.session(id, **options)

    @property
    def store(self):
        return unwrap(self.app).store

    @property
    def inspector(self):
        return Inspector(unwrap(self.app))

    async def records(self, **filters):
        """Oldest first."""
        return (await self.inspector.page(limit=1000, full=True, **filters)).records[::-1]

    async def turns(self):
        return [record for record in await self.records() if record.kind == "turn"]

    def mark(self, value):
        self.marks.append(value)
        return value

    async def until_marked(self, value, times=1):
        await until(lambda: self.marks.count(value) >= times, f"the mark {value!r} ({times} times)")

    def open(self, name):
        self._gates.setdefault(name, threading.Event()).set()

    def is_open(self, name):
        return name in self._gates and self._gates[name].is_set()

    async def gate(self, name):
        """Returns once the test has opened it. To the engine this is work, and no wait."""
        gate = self._gates.setdefault(name, threading.Event())
        while not gate.is_set():
            await self.breathe()

    async def breathe(self):
        if running_loop():
            await pause(0.005)
        else:
            time.sleep(0.005)

    async def sweep(self):
        """Fires what is due and admits every continuation that may start, so that a test can say none did."""
        await asyncio.sleep(2 * unwrap(self.app).settings.coalesce_seconds)
        await unwrap(self.app).link.sweeper.timers()

    async def close(self):
        await self.stack.aclose()
        for name in list(self._gates):
            self.open(name)


async def until_unloaded(attempt):
    async def check():
        record = await attempt.record()
        assert not record.is_terminal, record.result_ref
        return record.execution_status == "waiting" and record.timeline[-1].event == "unloaded" and record

    return await until(check, f"the unloading of {attempt.id}")


async def ended(attempt):
    """Its last record. This consumes nothing."""

    async def check():
        record = await attempt.record()
        return record.is_terminal and record

    return await until(check, f"the end of {attempt.id}")


async def failure(attempt):
    with pytest.raises(AttemptFailed) as caught:
        await attempt.result(PATIENCE)
    return caught.value.record


async def questions(session, count=1):
    async def check():
        asked = await session.questions()
        return len(asked) >= count and asked

    return await until(check, f"{count} open questions")


async def replay(session, attempt, answer=True):
    """Answers the attempt's question once it has been unloaded, so that it is replayed."""
    (question,) = await questions(session)
    await until_unloaded(attempt)
    await session.answer(question.id, answer)


@pytest.fixture
async def rig(request):
    rig = Rig(getattr(request, "param", "async"))
    yield rig
    await rig.close()
