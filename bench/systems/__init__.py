"""One module for each system that is compared. Each has

- `start(lab) -> url`, which starts its servers;
- `serve(url, *options)`, its worker, unless it runs in the caller;
- `connect(url, *options)`, an async context manager that yields a `Client`.

The job "echo" returns its argument. "waves" and "steps" count up to theirs, storing each count durably.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple


class Client(NamedTuple):
    submit: Callable[[str, int], Awaitable[Any]]
    result: Callable[[Any], Awaitable[int]]
    run_all: Callable[[range], Awaitable[list[int]]] | None = None
    """Its own way to echo many numbers at once."""
