"""The event loop's timers, as a function sets them outside its steps. One that fires is an outcome like any other."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, Protocol

from depute.tasks.core.threads import spawn
from depute.tasks.journal.stamps import Stamp, Stamps

Callback = tuple[Callable[..., Any], tuple[Any, ...], Context]
SLEEP = "sleep"
# asyncio's callbacks are private, and which of them a function such as `wait_for` uses differs between Pythons.
_ASYNCIO_KINDS = {
    "_set_result_unless_cancelled": SLEEP,
    **dict.fromkeys(("_on_timeout", "_handle_timeout", "_release_waiter"), "timeout"),
}


def kind_of(callback: Callable[..., Any]) -> str:
    """What the journal calls the timers of that callback."""
    name: str = getattr(callback, "__name__", type(callback).__name__)
    return _ASYNCIO_KINDS.get(name) or name.replace("/", "")


class TimerOrder(Protocol):
    """What a timer needs of its scope's order."""

    loop: asyncio.AbstractEventLoop
    stamps: Stamps
    timers: dict["Timer", None]
    is_open: bool

    def recorded(self, name: str) -> Stamp | None: ...
    def add(self, outcome: "Timer") -> None: ...
    def remove(self, outcome: "Timer") -> None: ...
    def place(self, outcome: "Timer") -> Stamp: ...
    def on_ready(self, outcome: "Timer") -> None: ...
    def take_room(self) -> bool: ...


class Timer:
    """Stands in for a `TimerHandle`. Its name is its kind, and how many of that kind the scope has set."""

    earlier_position = None

    def __init__(self, order: TimerOrder, name: str, delay: float, is_rescheduled: bool, call: Callback) -> None:
        """A time-out that `is_rescheduled` may count from its old deadline, and so have any delay in a replay."""
        self._order, self.name, self._delay, self._is_rescheduled = order, name, delay, is_rescheduled
        self._call: Callback | None = call
        self.recorded = self._if_alike(order.recorded(name))
        self.is_ready = self.recorded is not None
        self._is_due = self.is_cancelled = False
        if (unloaded := self._if_alike(order.stamps.get(name))) and "due" in unloaded and order.stamps.is_current(name):
            delay = order.stamps.lease.monotonic(unloaded["due"]) - time.monotonic()
        self.due_at, self._when = time.monotonic() + delay, order.loop.time() + delay
        self._handle = order.stamps.lease.store.call_later(order.loop, delay, self._fall_due)
        order.timers[self] = None
        if self.recorded:
            order.add(self)

    def _if_alike(self, stamp: Stamp | None) -> Stamp | None:
        """The stamp, if it has about this delay. Otherwise it is another timer's, as a library's in some runs only."""
        if stamp and not self._is_rescheduled and abs(stamp["delay"] - self._delay) > 0.1 + stamp["delay"] / 10:
            return None
        return stamp

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self.is_cancelled

    def cancel(self) -> None:
        self.is_cancelled, self._call = True, None
        self._handle.cancel()
        self._order.timers.pop(self, None)
        self._order.remove(self)

    def suspended(self) -> Stamp:
        """The stamp that lets the next owner go on with the timer, and not start it again."""
        stamps = self._order.stamps
        return Stamp(position=stamps.next_position(), delay=self._delay, due=stamps.lease.store_time(self.due_at))

    @property
    def is_as_recorded(self) -> bool:
        return self.recorded is not None

    def start(self) -> None:
        spawn(self._store(self._order.place(self)))

    def hand_over(self) -> None:
        if self._call:
            (callback, args, context), self._call = self._call, None
            self._handle.cancel()
            self._handle = self._order.loop.call_soon(callback, *args, context=context)
            self._order.timers.pop(self, None)
            self._order.take_room()

    def let_go(self) -> None:
        if self._is_due:
            self.hand_over()

    def _fall_due(self) -> None:
        self._is_due = True
        if not self._order.is_open:
            self.hand_over()
        elif not self.recorded:
            self._order.add(self)

    async def _store(self, stamp: Stamp) -> None:
        try:
            await self._order.stamps.write({self.name: stamp | Stamp(delay=self._delay)})
        finally:
            self.is_ready = True
            self._order.on_ready(self)
