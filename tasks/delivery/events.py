"""Following a session's event stream."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from depute.records.cursors import read_cursor, write_cursor
from depute.records.watching import Event
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.waiting import wait_until
from depute.tasks.delivery.transcripts import log_of, read_entries


def follow_events(runtime: Runtime, session_id: str, cursor: str | None) -> AsyncGenerator[Event, None]:
    """A bad cursor is refused here, and not at the first event."""
    scope = ("events", runtime.settings.namespace, session_id)
    incarnation, after = (0, 0) if cursor is None else read_cursor(scope, cursor, [2])
    return _follow(runtime, session_id, scope, incarnation, after)


async def _follow(
    runtime: Runtime, session_id: str, scope: tuple[str, ...], incarnation: int, after: int
) -> AsyncGenerator[Event, None]:
    store = runtime.store
    read = partial(store.read_events, session_id=session_id, process=store.process_id)

    async def next_page(heard: set[str]) -> dict[str, Any] | None:
        page = await store.persist(partial(read, sid=f"s{incarnation}", after=after))
        return page if page["events"] else None

    while page := await wait_until(store, [f"session:{session_id}"], next_page):
        for event in page["events"]:
            current, number = int(page["sid"].removeprefix("s")), event["number"]
            if (incarnation or current, after) != (current, number - 1):
                yield Event(type="gap", at=event["at"], cursor=write_cursor(scope, current, number - 1))
            incarnation, after = current, number
            if "count" in event:
                span = log_of(page["sid"]), event["first"], event["first"] + event["count"]
                event["entries"] = await store.persist(partial(read_entries, store, [span]))
            derived = {"cursor": write_cursor(scope, current, number)}
            yield Event.model_validate({"agent_id": event.get("attempt_id")} | event | derived)
