"""The one loop that tries a call of the store again."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from depute.records.errors import NewerFormat, ObjectStoreUnavailable

T = TypeVar("T")

_PAUSES = (0, 0.02, 0.05, 0.1)


async def retry(
    call: Callable[[], Awaitable[T]],
    errors: type[Exception] | tuple[type[Exception], ...],
    goes_on: Callable[[int], bool] = lambda failures: True,
) -> T:
    """Repeats the call after those errors, for as long as `goes_on` says so. Then it raises the last of them.

    A newer stored format is never waited out. Nor is the object store, for which only `Packer` waits, and says why.
    """
    failures = count(1)
    while True:
        try:
            return await call()
        except errors as error:
            if isinstance(error, NewerFormat | ObjectStoreUnavailable) or not goes_on(number := next(failures)):
                raise
        await asyncio.sleep(_PAUSES[min(number, len(_PAUSES)) - 1])
