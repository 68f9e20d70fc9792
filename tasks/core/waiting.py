"""Waiting for the store: a waiter listens, reads, and reads again when it is notified."""

import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import TypeVar

from depute.store.store import Store

T = TypeVar("T")


def deadline_in(seconds: float | None) -> float:
    """The time on the monotonic clock at which a time-out is over."""
    return math.inf if seconds is None else time.monotonic() + seconds


def slow_timer(store: Store) -> float:
    """How long a waiter trusts its notifications before it reads the store again."""
    return min(3 * store.settings.lease_seconds, 30)


async def wait_until(
    store: Store,
    topics: Iterable[str],
    read: Callable[[set[str]], Awaitable[T | None]],
    deadline: float = math.inf,
    interval: float = math.inf,
) -> T | None:
    """Returns the first value of `read` that is not None, or None at the deadline.

    `read` is called at once, at each notification, and at least every `interval` seconds. It is given the topics that
    were notified, or none if anything may have changed. Its script must ask for this process to be notified.

    If a test moves the store's clock meanwhile, the deadline comes that much sooner. Do not use it for a second wait.
    """
    interval, heard = min(interval, slow_timer(store)), set[str]()
    read_all_at = time.monotonic() + interval
    with store.pubsub.listen(topics) as listener:
        listener.deadline = deadline
        while (found := await read(heard)) is None and time.monotonic() < listener.deadline:
            heard = await listener.next(min(read_all_at, listener.deadline) - time.monotonic())
            if not heard or time.monotonic() >= read_all_at:
                heard, read_all_at = set(), time.monotonic() + interval
    return found


async def read_on(
    store: Store, topics: Iterable[str], read: Callable[[], Awaitable[tuple[T, bool]]]
) -> AsyncGenerator[T, None]:
    """Yields what `read` returns, for ever. It listens throughout, so each notification costs only one read.

    `read` also says whether it has caught up. Its script must then have asked for this process to be notified.
    """
    with store.pubsub.listen(topics) as listener:
        while True:
            read_again_at = time.monotonic() + slow_timer(store)
            value, is_caught_up = await read()
            yield value
            if is_caught_up:
                await listener.next(read_again_at - time.monotonic())
