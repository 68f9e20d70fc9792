"""Following a session's event stream."""

from collections.abc import AsyncGenerator
from functools import partial

from depute.records.cursors import read_cursor, write_cursor
from depute.records.watching import Event
from depute.tasks.core.leases import persist
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.inbox import slow_timer
from depute.tasks.delivery.parents import read_transcript


def follow_events(runtime: Runtime, session_id: str, cursor: str | None) -> AsyncGenerator[Event, None]:
    """A bad cursor is refused here, and not at the first event."""
    scope = ("events", runtime.settings.namespace, session_id)
    incarnation, after = (0, 0) if cursor is None else read_cursor(scope, cursor, [2])
    return _follow(runtime, session_id, scope, incarnation, after)


async def _follow(
    runtime: Runtime, session_id: str, scope: tuple[str, ...], incarnation: int, after: int
) -> AsyncGenerator[Event, None]:
    store = runtime.store
    read = partial(store.read_events, session_id=session_id, host=store.host)
    with store.signals.listen([f"session:{session_id}"]) as listener:
        while True:
            page = await persist(store, partial(read, sid=f"s{incarnation}", after=after))
            if not page["events"]:
                await listener.next(slow_timer(store))
            for event in page["events"]:
                current, number = int(page["sid"].removeprefix("s")), event["number"]
                if (incarnation or current, after) != (current, number - 1):
                    yield Event(type="gap", at=event["at"], cursor=write_cursor(scope, current, number - 1))
                incarnation, after = current, number
                if event["type"] == "turn_committed":
                    span = event["first"], event["first"] + event["count"]
                    event["entries"] = await persist(store, partial(read_transcript, store, session_id, *span))
                derived = {"cursor": write_cursor(scope, current, number)}
                yield Event.model_validate({"agent_id": event.get("attempt_id")} | event | derived)
