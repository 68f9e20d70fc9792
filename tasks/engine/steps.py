"""Steps: a function's result or failure, journaled so that it runs once."""

import asyncio
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json, to_json

from depute.records.errors import RetryAfter, StepFailed, lineage, matches
from depute.records.options import StepPolicy, backoff
from depute.records.outcomes import describe
from depute.records.values import Codec
from depute.tasks.core.telemetry import span
from depute.tasks.core.threads import call
from depute.tasks.engine.owner import Run
from depute.tasks.journal.journal import value_entry, value_text


async def _call_within(timeout: float, function: Callable[[], Any]) -> Any:
    try:
        async with asyncio.timeout(timeout) as limit:
            return await call(function)  # a thread that may have to be left behind cannot be the caller's own
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"no result within {timeout} s") from None
        raise


async def _try(run: Run, identity: str, function: Callable[[], Any], timeout: float | None) -> Any:
    run.unstage(identity)
    async with run.enter(identity):
        try:
            return await (call(function, borrow=True) if timeout is None else _call_within(timeout, function))
        finally:
            if run.workbench:
                await run.workbench.leave_scope()


def error_entry(error: BaseException) -> str:
    kind = error.error_type if isinstance(error, StepFailed) else type(error).__name__
    return to_json({"error": {"type": kind, "message": describe(error), "lineage": lineage(error)}}).decode()


async def try_with_retries(
    run: Run, what: str, identity: str, function: Callable[[], Any], entry_of: Callable[[Any], str], policy: StepPolicy
) -> tuple[str, BaseException | None]:
    """Runs a step or an activation. Returns its journal entry, unwritten, and the error if it failed."""
    retries_used = 0
    while True:
        try:
            with span(what), run.activity.pinned(policy.timeout is not None):
                value = await _try(run, identity, function, policy.timeout)
            return entry_of(value), None
        except (asyncio.CancelledError, GeneratorExit, RetryAfter):
            raise
        except BaseException as error:
            if retries_used >= policy.retries or not matches(error, policy.retry_on):
                return error_entry(error), error
        with run.activity.pinned():
            await run.journal.forget_failures(identity)
            await asyncio.sleep(backoff(retries_used))
        retries_used += 1


async def run_step(
    run: Run, what: str, identity: str, function: Callable[[], Any], codec: Codec[Any], policy: StepPolicy
) -> Any:
    """A first run, too, returns what it journaled, so that a replay cannot differ from it."""

    def entry_of(value: Any) -> str:
        text = codec.encode(f"the result of {what}", value, run.runtime.settings)
        codec.decode(f"the stored result of {what}", text)
        return value_entry(text)

    entry, cause = run.journal.get(identity), None
    if entry is None:
        entry, cause = await try_with_retries(run, what, identity, function, entry_of, policy)
        # What an earlier run of the step appended, and this one did not, must not come back in a replay.
        await run.journal.forget([old for old in run.journal.staged_under(identity) if old not in run.appends])
        await run.journal.write(identity, entry)
    else:
        run.appends |= run.journal.staged_under(identity)
    if (text := value_text(entry)) is not None:
        return codec.decode(f"the journaled result of {what}", text)
    failure = from_json(entry)["error"]
    raise StepFailed(f"{what} failed: {failure['message']}", failure["type"], failure["lineage"]) from cause
