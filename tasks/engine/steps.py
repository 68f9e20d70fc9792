"""Steps: a function's result or failure, journaled so that it runs once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from depute.records.errors import RetryAfter, StepFailed, matches
from depute.records.options import StepPolicy, backoff
from depute.records.values import Codec
from depute.tasks.core.telemetry import span
from depute.tasks.core.threads import call
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.entries import Failure, Value


async def _call_within(timeout: float, function: Callable[[], Any]) -> Any:
    try:
        async with asyncio.timeout(timeout) as limit:
            return await call(function)  # a thread that may have to be left behind cannot be the caller's own
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"no result within {timeout} s") from None
        raise


class Steps:
    """Runs one owner's steps and workflow activations."""

    def __init__(self, owner: Owner, before_leaving: Callable[[], Awaitable[None]]) -> None:
        """`before_leaving` is awaited inside each try, as it ends."""
        self._owner, self._before_leaving = owner, before_leaving

    async def try_once(self, identity: str, function: Callable[[], Any], timeout: float | None) -> Any:
        """Calls the function in a scope of its own, and journals nothing."""
        self._owner.unstage(identity)
        async with self._owner.enter(identity):
            try:
                return await (call(function, borrow=True) if timeout is None else _call_within(timeout, function))
            finally:
                await self._before_leaving()

    async def try_with_retries(
        self,
        what: str,
        identity: str,
        function: Callable[[], Any],
        entry_of: Callable[[Any], Value],
        policy: StepPolicy,
    ) -> tuple[Value | Failure, BaseException | None]:
        """Runs a step or an activation. Returns its journal entry, unwritten, and the error if it failed."""
        owner, retries_used = self._owner, 0
        while True:
            try:
                with span(what), owner.activity.pinned(policy.timeout is not None):
                    value = await self.try_once(identity, function, policy.timeout)
                return entry_of(value), None
            except (asyncio.CancelledError, GeneratorExit, RetryAfter):
                raise
            except BaseException as error:
                if retries_used >= policy.retries or not matches(error, policy.retry_on):
                    return Failure.of(error), error
            with owner.activity.pinned():
                await owner.journal.forget_failures(identity)
                await asyncio.sleep(backoff(retries_used))
            retries_used += 1

    async def run(
        self, what: str, identity: str, function: Callable[[], Any], codec: Codec[Any], policy: StepPolicy
    ) -> Any:
        """Runs or replays a step. Even the first time it returns what it journaled, so that a replay cannot differ."""
        owner, cause = self._owner, None

        def entry_of(value: Any) -> Value:
            return Value(codec.encode(f"the result of {what}", value, owner.runtime.settings, source=function))

        async def work() -> Value | Failure:
            nonlocal cause
            entry, cause = await self.try_with_retries(what, identity, function, entry_of, policy)
            # What an earlier try of the step appended, and this one did not, must not come back in a replay.
            await owner.journal.forget([old for old in owner.staged_under(identity) if old not in owner.appends])
            return entry

        entry = await owner.journal.record(identity, work)
        owner.appends |= owner.staged_under(identity)
        if isinstance(entry, Failure):
            raise StepFailed(f"{what} failed: {entry.message}", entry.type, entry.lineage) from cause
        assert isinstance(entry, Value)
        return codec.decode(f"the journaled result of {what}", entry.text)
