"""How a sync wrapper runs the members of the async object that it wraps. `blocking.py` has the wrappers."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from depute.records.encoding.notices import blocked_callers
from depute.tasks.core.threads import background_loop, block_on

P = ParamSpec("P")
T = TypeVar("T")


class SyncWrapper:
    _async: Any

    def __unwrap__(self) -> Any:
        return self._async

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return background_loop("calls")

    def _block(self, coroutine: Coroutine[Any, Any, T]) -> T:
        frames = [inspect.currentframe()]
        token = blocked_callers.set(frames)
        try:
            return block_on(self._loop, coroutine)
        finally:
            blocked_callers.reset(token)
            frames.clear()  # tasks that the call started keep its context

    def _iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        async def following() -> list[T]:
            async for item in items:
                return [item]
            return []

        async def close() -> None:
            await items.aclose()

        try:
            while found := self._block(following()):
                yield found[0]
        finally:
            asyncio.run_coroutine_threadsafe(close(), self._loop)

    @contextmanager
    def _within(self, manager: AbstractAsyncContextManager[T, Any]) -> Iterator[T]:
        value = self._block(manager.__aenter__())
        try:
            yield value
        except BaseException as error:
            self._block(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        self._block(manager.__aexit__(None, None, None))


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[SyncWrapper, P], T]:
    """Makes the blocking form of a method that neither takes nor returns a handle."""

    @wraps(method)
    def wrapper(self: SyncWrapper, /, *args: P.args, **kwargs: P.kwargs) -> T:
        value: T = self._block(getattr(self._async, method.__name__)(*args, **kwargs))
        return value

    return wrapper
