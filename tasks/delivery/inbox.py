"""Waiting for attempts to end, and reading their results."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pydantic_core import to_json

from depute.records.attempts import Ending
from depute.records.errors import InvalidInput, ResultExpired
from depute.records.names import milliseconds
from depute.records.outcomes import TEXT, result_digest
from depute.records.results import Result, StoredResult
from depute.records.values import ANY, Codec
from depute.store.store import Store
from depute.tasks.core.leases import pages, persist
from depute.tasks.core.runtime import Runtime

Until = Literal["all", "any"]
_HOLD_SECONDS_EACH = 0.001


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def slow_timer(store: Store) -> float:
    """How long a waiter trusts its signals before it reads the store again."""
    return min(3 * store.settings.lease_seconds, 30)


def _hold_seconds(store: Store, count: int) -> float:
    """A lease, or longer for so many attempts that renewing their holds would take much of Redis's time."""
    return max(store.settings.lease_seconds, count * _HOLD_SECONDS_EACH)


def _interval(store: Store, holder: Mapping[str, str] | None, count: int = 1) -> float:
    """Between two reads, each of which renews the holds."""
    return min(_hold_seconds(store, count) / 3, slow_timer(store)) if holder else slow_timer(store)


async def watch(store: Store, ids: Sequence[str], deadline: float = math.inf, **args: Any) -> dict[str, Ending]:
    ended: dict[str, Ending] = {}
    for page in pages(ids):
        ended |= await persist(store, partial(store.watch, ids=page, **args), deadline)
    return ended


async def until_ended(
    store: Store,
    ids: Sequence[str],
    until: Until,
    deadline: float,
    holder: Mapping[str, str] | None = None,
    on_block: Callable[[Collection[str]], None] | None = None,
    patient: bool = False,
) -> list[str]:
    """Returns those that have ended. A `holder` keeps continuations off the results for as long as it waits.

    A store that is down at the deadline is an error, unless the waiter is `patient`.
    """
    args: dict[str, Any] = {"host": store.host, "hold": milliseconds(_hold_seconds(store, len(ids))), **(holder or {})}
    give_up_at = math.inf if patient else deadline
    pending, heard, read_at = dict.fromkeys(ids), set[str](), 0.0
    with store.signals.listen(ids) as listener:
        while True:
            if not heard or time.monotonic() >= read_at:
                read_at = time.monotonic() + _interval(store, holder, len(ids))
                heard |= set(await watch(store, ids if holder else list(pending), give_up_at, **args))
            for attempt_id in heard:
                pending.pop(attempt_id, None)
            if not pending or (until == "any" and len(pending) < len(ids)) or time.monotonic() >= deadline:
                return [attempt_id for attempt_id in ids if attempt_id not in pending]
            if on_block:
                # A wait for all cannot end before any one of them does, and the newest is likely the last.
                on_block(pending if until == "any" else [next(reversed(pending))])
            heard = await listener.next(min(read_at, deadline) - time.monotonic())


async def collect(store: Store, ids: Sequence[str], deadline: float = math.inf, **holder: str) -> list[StoredResult]:
    results: list[StoredResult] = []
    for page in pages(ids):
        found = await persist(store, partial(store.collect, ids=page, **holder), deadline)
        results += map(StoredResult.model_validate, found)
    return results


async def collect_when_ended(
    store: Store, attempt_id: str, deadline: float, holder: Mapping[str, str]
) -> list[StoredResult]:
    """A wait for a single attempt, which needs no script but the one that reads it."""
    with store.signals.listen([attempt_id]) as listener:
        while not (results := await collect(store, [attempt_id], deadline, host=store.host, **holder)):
            if (left := deadline - time.monotonic()) <= 0:
                break
            await listener.next(min(left, _interval(store, holder)))
    return results


async def text_of(store: Store, stored: StoredResult) -> str | None:
    """The whole content of a completed attempt."""
    if stored.has_artifact:
        read = partial(store.read_content, attempt_id=stored.attempt_id, field="artifact")
        text = (await persist(store, read)).get("attachment")
        if text is not None and await asyncio.to_thread(result_digest, text) != stored.digest:
            raise ResultExpired(f"the artifact of attempt {stored.attempt_id} is damaged: it does not match its digest")
    else:
        text = stored.content
    if stored.expired or (stored.has_artifact and text is None):
        raise ResultExpired(
            f"the result of attempt {stored.attempt_id} has expired ({stored.size_bytes:,} bytes, {stored.digest}); "
            "read results sooner, or raise retention_seconds"
        )
    return text


def _decode(codec: Codec[Any], stored: StoredResult, text: str | None) -> Any:
    if text is not None and stored.content_type == TEXT:
        text = to_json(text).decode()
    return codec.decode(f"the result of attempt {stored.attempt_id}", "null" if text is None else text)


async def output_of(runtime: Runtime, stored: StoredResult, codec: Codec[Any] | None = None) -> Any:
    """Typed if this app declares the version that ran, and otherwise plain JSON."""
    if codec is None:
        definition = runtime.declared(stored.name, stored.version)
        codec = definition._output if definition else ANY
    return _decode(codec, stored, await text_of(runtime.store, stored))


async def result_of(runtime: Runtime, stored: StoredResult) -> Result:
    """One result that cannot be read as its type must not keep a parent from the others."""
    if stored.status != "completed" or stored.expired:
        return Result._of(stored, None)
    try:
        return Result._of(stored, await output_of(runtime, stored))
    except InvalidInput:
        return Result._of(stored, await output_of(runtime, stored, ANY))
    except ResultExpired:
        return Result._of(stored.model_copy(update={"expired": True}), None)
