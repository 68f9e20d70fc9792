"""How an attempt that adds work waits while Redis is full."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from depute.records.errors import StoreFull
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.calls import Call

P = ParamSpec("P")
T = TypeVar("T")


class _NoRoom(Exception):
    """Carries `StoreFull` out of the lease's write, which would repeat it as in an outage, and keep the slot."""


def adds_work(script: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Marks a fenced script that a full Redis refuses. Use it inside `with_room`."""

    async def send(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await script(*args, **kwargs)
        except StoreFull as error:
            raise _NoRoom(str(error)) from None

    return send


async def with_room(owner: Owner, call: Call[Any] | None, work: Callable[[], Awaitable[T]]) -> T:
    """Does the work of a context call, and does it again once there is room if Redis was full.

    An explicit turn raises instead, as its session does. Its caller is waiting, and its claims hold up other turns.
    """
    while True:
        try:
            return await work()
        except _NoRoom as refusal:
            if owner.is_explicit_turn:
                raise StoreFull(str(refusal)) from None
        if call:
            await call.step_aside()
        await _until_room(owner)


async def _until_room(owner: Owner) -> None:
    store, scope = owner.store, owner.scope
    # Unloading would run a step or a node again, whose author had no wait to reckon with.
    with owner.activity.pinned(scope is not owner.root):
        async with owner.activity.wait(scope, "store_full") as wait:
            wait.block()
            while True:
                await asyncio.sleep(store.settings.sweep_seconds)
                if await store.persist(store.has_room):
                    return
