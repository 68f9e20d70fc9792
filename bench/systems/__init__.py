"""One module for each system that is compared. Each has

- `start(lab) -> url`, which starts its servers;
- `serve(url, *options)`, its worker, unless it runs in the caller;
- `connect(url, *options)`, an async context manager that yields a `Client`.

The job "echo" returns its argument. "waves" and "steps" count up to theirs, storing each count durably.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

IN_FLIGHT = 32


class Client(NamedTuple):
    submit: Callable[[str, int], Awaitable[Any]]
    result: Callable[[Any], Awaitable[int]]
    run_all: Callable[[range], Awaitable[list[int]]] | None = None
    """Its own way to echo many numbers at once."""


async def each(call: Callable[[Any], Awaitable[Any]], items: Any) -> list[Any]:
    in_flight = asyncio.Semaphore(IN_FLIGHT)

    async def one(item: Any) -> Any:
        async with in_flight:
            return await call(item)

    return await asyncio.gather(*map(one, items))
