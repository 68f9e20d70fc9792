"""The order of one scope: its code is handed one outcome at a time, and each only once all its tasks have blocked.

An outcome is stored with its position before it is handed over. A replay hands over the stored ones in the same order,
and only then lets new work begin. So both runs see the same things happen, in the same order.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import cached_property
from heapq import heappop, heappush
from typing import Any, Protocol
from weakref import WeakSet
from zlib import crc32

from depute.store.store import pages
from depute.tasks.core.event_loop import WATCHER, timeout_of
from depute.tasks.core.threads import spawn
from depute.tasks.journal.stamps import Stamp, Stamps
from depute.tasks.journal.timers import Timer, kind_of

# Code such as `while not task.done(): await asyncio.sleep(0)` never blocks.
_MOST_TURNS = 1000
# How long a replay waits for its code to ask for the next outcome. A step is more often different the second time.
PATIENCE_SECONDS, _STEP_PATIENCE_SECONDS = 5, 1


class Outcome(Protocol):
    """A call or a timer."""

    name: str
    recorded: Stamp | None
    """Its stamp, while it is being replayed."""
    is_ready: bool
    """Whether it has ended and is stored."""

    @property
    def is_as_recorded(self) -> bool: ...
    @property
    def earlier_position(self) -> int | None:
        """Where it stood before a retry, if it had finished and is kept."""

    def start(self) -> None: ...
    def hand_over(self) -> None: ...
    def let_go(self) -> None:
        """Called when its order has closed."""


class Order:
    """Hands a scope's outcomes to its code. Most steps never use theirs, so it is cheap to make and to close."""

    is_open = is_stirred = True
    _is_checking = _is_overdue = _has_given_up = False
    has_diverged = False
    _task_count = 0
    _has_other_callers = False
    _kept_in_hand: Outcome | None = None
    _interrupt: Callable[[], object] | None = None
    _stall: asyncio.TimerHandle | None = None

    def __init__(self, stamps: Stamps, path: str, limit: int, on_divergence: Callable[[str], None] | None) -> None:
        """A step has no `on_divergence`, and keeps no timers: its function does I/O, which sets timers of its own."""
        self.stamps, self.loop, self.path, self._on_divergence = stamps, stamps.lease.loop, path, on_divergence
        self.keeps_timers = on_divergence is not None
        self.timers: dict[Timer, None] = {}
        """Those that have neither fired nor been cancelled."""
        self._recorded = stamps.take_log(path)
        self.is_replaying = bool(self._recorded)
        self._asked: dict[str, Outcome] = {}
        self._counts: dict[str, int] = {}
        self._room = limit
        """How many more timers and repeats it may journal. The scope does not count those."""

    @cached_property
    def own_context(self) -> Context:
        """The context of its own callbacks, which must not count as its code's."""
        return Context()

    @cached_property
    def _log(self) -> deque[str]:
        """The stored outcomes that are still to be handed over."""
        return deque(self._recorded)

    @cached_property
    def _fresh(self) -> deque[Outcome]:
        """The new outcomes that have a position, and are still to be handed over."""
        return deque()

    @cached_property
    def _kept(self) -> list[tuple[int, str]]:
        """A heap of the calls that a retry has kept, and that the code has asked for."""
        return []

    @cached_property
    def _timeouts(self) -> WeakSet[asyncio.Timeout]:
        return WeakSet()

    @property
    def is_busy(self) -> bool:
        """Whether its code is about to go on."""
        return self.is_open and bool(self._is_checking or self._fresh or self._log or self._kept)

    @property
    def is_sequential(self) -> bool:
        """Whether a call made now is new work that nothing can run beside, and that its function cannot cancel."""
        is_alone = not (self._task_count or self._has_other_callers or self.timers or self.is_replaying or self._asked)
        return is_alone and self.keeps_timers and WATCHER.get() is self

    def next_task_hash(self) -> int:
        self._task_count += 1
        return crc32(f"{self.stamps.origin_id}{self.path}".encode()) + self._task_count

    def set_timer(self, delay: float, callback: Callable[..., Any], args: tuple[Any, ...], context: Context) -> Timer:
        stem = f"{self.path}/#timer:{kind_of(callback)}"
        self._counts[stem] = number = self._counts.get(stem, 0) + 1
        timeout = timeout_of(callback)
        is_rescheduled = timeout in self._timeouts
        if timeout:
            self._timeouts.add(timeout)
        return Timer(self, f"{stem}:{number}", delay, is_rescheduled, (callback, args, context))

    def name_for(self, identity: str) -> str | None:
        """Names a call's outcome, since calls with one key share an entry. None if there is no room for a repeat."""
        repeats = self._counts.get(identity, 0)
        if repeats and not self.take_room():
            return None
        self._counts[identity] = repeats + 1
        return f"{identity}~{repeats}" if repeats else identity

    def free_name(self, identity: str) -> None:
        """Undoes the last `name_for`."""
        self._counts[identity] -= 1

    def take_room(self) -> bool:
        self._room -= 1
        self.keeps_timers = self.keeps_timers and self._room > 0
        return self._room >= 0

    def recorded(self, name: str) -> Stamp | None:
        return self._recorded.get(name)

    def add(self, outcome: Outcome) -> None:
        """Notes that the code now waits for this outcome. New work starts once the replay has caught up."""
        self._asked[outcome.name] = outcome
        if not isinstance(outcome, Timer) and WATCHER.get() is not self:  # as from the threads of a pool
            self._has_other_callers = True
        if not self.is_replaying:
            self._start(outcome)
        self.review()

    def remove(self, outcome: Outcome) -> None:
        """Forgets a timer that was cancelled."""
        self._asked.pop(outcome.name, None)

    def place(self, outcome: Outcome | None) -> Stamp:
        """Gives a new outcome the next position. All behind it now wait until it is ready."""
        if outcome:
            self._fresh.append(outcome)
        return {"position": self.stamps.next_position(), "scope": len(self.path)}

    def unplace(self, outcome: Outcome) -> None:
        """Undoes `place`, which leaves a gap in the positions."""
        if outcome in self._fresh:
            self._fresh.remove(outcome)
            self.review()

    def interrupt(self, cancel: Callable[[], object]) -> None:
        """Passes on a cancel from outside. It is new to this scope, and so comes after what that is replaying."""
        if self.is_open and self.is_replaying:
            self._interrupt = cancel
            self.review()
        else:
            cancel()

    def on_ready(self, outcome: Outcome) -> None:
        if not self.is_open:
            outcome.hand_over()
        elif self.is_stirred or self._is_checking:
            self.review()
        else:
            self._advance()

    def review(self) -> None:
        """Goes on once the scope's tasks have all blocked."""
        if self.is_open and not self._is_checking:
            self._is_checking, self.is_stirred = True, False
            self.loop.call_soon(self._check, 1, context=self.own_context)

    def check_all_asked(self) -> None:
        """Reports a divergence if the function has returned without asking for a stored outcome."""
        for name in self._recorded if self.is_open else ():
            if name not in self._asked and "delay" not in self._recorded[name]:
                return self._diverge(name)

    def close(self) -> None:
        """Stops keeping order. Outcomes are now handed over as they come, and work that has not begun never does."""
        was_open, self.is_open, self.keeps_timers = self.is_open, False, False
        if was_open and (self._asked or self.is_replaying):
            self._end_stall()
            self._pass_interrupt()
            asked, self._asked = self._asked, {}
            for outcome in asked.values():
                outcome.let_go()

    def _check(self, turns: int) -> None:
        # The loop's queue is first in, first out. If nothing of ours has joined it since this did, all of ours has run.
        if self.is_stirred and turns < _MOST_TURNS:
            self.is_stirred = False
            self.loop.call_soon(self._check, turns + 1, context=self.own_context)
        else:
            self._is_checking = False
            self._advance()

    def _advance(self) -> None:
        if self.is_replaying and not self._replay():
            return
        if self.is_open and self._fresh and self._fresh[0].is_ready:
            self._hand_over(self._fresh.popleft())
        elif self.is_open and self._kept and not self._kept_in_hand:
            self._kept_in_hand = self._asked[heappop(self._kept)[1]]
            self._kept_in_hand.start()

    def _start(self, outcome: Outcome) -> None:
        """Starts new work. What a retry has kept starts one by one, in its old order as far as the code asks for it."""
        if (position := outcome.earlier_position) is None:
            outcome.start()
        else:
            heappush(self._kept, (position, outcome.name))

    def _hand_over(self, outcome: Outcome) -> None:
        self._asked.pop(outcome.name, None)
        outcome.hand_over()
        if outcome is self._kept_in_hand:
            self._kept_in_hand = None
        if self._fresh or self._kept or self.is_replaying:
            self.review()

    def _replay(self) -> bool:
        """Hands over the next stored outcome, if it can. Returns whether none is left."""
        skipped: dict[str, Stamp] = {}
        while self.is_open and self._log:
            name = self._log[0]
            outcome = self._asked.get(name)
            if outcome and outcome.is_as_recorded:
                self._end_stall()
                if outcome.is_ready:
                    del self._recorded[self._log.popleft()]
                    self._hand_over(outcome)
                break
            if not self._may_skip(name):
                break
            stamp = self._recorded.pop(self._log.popleft())
            if "delay" not in stamp:
                skipped[name] = stamp
            if outcome:
                outcome.recorded = None
        else:
            self._catch_up()
        for page in pages(list(skipped)) if self.is_open else ():
            spawn(self.stamps.write({name: _without_position(skipped[name]) for name in page}))
        return not self.is_replaying

    def _may_skip(self, name: str) -> bool:
        """Whether to skip a stored outcome that the code has blocked without asking for, as only faulty code does."""
        if self._interrupt:
            self._pass_interrupt()
            self.review()
            return False
        if not self._asked:  # it is busy with something that is not journaled, and nothing is being kept from it
            self._end_stall()
            return False
        if "delay" in self._recorded[name] or self._has_given_up:
            return True
        if all(isinstance(outcome, Timer) and not outcome.recorded for outcome in self._asked.values()):
            for timer in list(self._asked.values()):  # as in a loop that polls for longer than it did before
                self._hand_over(timer)
            return False
        # With one task, and that blocked, nobody is left to ask.
        if (self._task_count or self._has_other_callers) and not self._is_overdue:
            patience = PATIENCE_SECONDS if self._on_divergence else _STEP_PATIENCE_SECONDS
            self._stall = self._stall or self.loop.call_later(patience, self._lose_patience, context=self.own_context)
            return False
        self._has_given_up = True
        self._diverge(name)
        return self.is_open

    def _diverge(self, name: str) -> None:
        self.has_diverged = True
        if self._on_divergence:
            self._on_divergence(name)

    def _lose_patience(self) -> None:
        self._is_overdue = True
        self.review()

    def _end_stall(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._stall, self._is_overdue = None, False

    def _catch_up(self) -> None:
        self.is_replaying = False
        self._end_stall()
        self._pass_interrupt()
        for outcome in list(self._asked.values()):
            self._start(outcome)

    def _pass_interrupt(self) -> None:
        cancel, self._interrupt = self._interrupt, None
        if cancel:
            cancel()


def _without_position(stamp: Stamp) -> Stamp:
    """The stamp of a skipped outcome. It has no position, so that the next replay does not wait for it too."""
    rest = stamp.copy()
    del rest["position"], rest["scope"]
    return rest
