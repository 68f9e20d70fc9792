"""Output: a session's execution history, and an attempt's output as it comes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from depute.records.errors import NotFound
from depute.records.executions import ExecutionChanges, ExecutionList, ExecutionRecord, OutputPage, Source
from depute.web.routes.parameters import (
    MAX_WAIT_SECONDS,
    REACHABLE,
    App,
    InSession,
    Inspect,
    ResumeAt,
    while_connected,
)

router = APIRouter(tags=["output"])


@router.get("/sessions/{session_id}/executions")
async def list_executions(session: InSession) -> ExecutionList:
    """Its commands and logs, the latest to change first, and a cursor for changes."""
    return await session.executions.list()


@router.get("/sessions/{session_id}/execution-changes", dependencies=REACHABLE)
async def read_execution_changes(
    session: InSession,
    request: Request,
    cursor: str | None = None,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for a change.")] = 0,
) -> ExecutionChanges:
    """The execution records that changed since the cursor."""
    return await while_connected(request, session.executions.changes(cursor, timeout=wait))


@router.get("/sessions/{session_id}/executions/{execution_id}")
async def read_execution(session: InSession, execution_id: str) -> ExecutionRecord:
    """The record of one command or log."""
    return await session.executions.get(unquote(execution_id))


@router.get("/sessions/{session_id}/executions/{execution_id}/output")
async def read_execution_output(
    session: InSession,
    execution_id: str,
    cursor: str | None = None,
    source: Source = "output",
    limit: Annotated[int | None, Query(description="Bytes, from 4 to 65,536.")] = None,
) -> OutputPage:
    """A page of its output, or of its rendered screen."""
    return await session.executions.read(unquote(execution_id), cursor, source=source, limit=limit)


async def _pages(app: App, inspector: Inspect, attempt_id: str, cursor: ResumeAt) -> AsyncGenerator[OutputPage, None]:
    # A dependency, so that an unknown attempt or a bad cursor is refused before the stream begins.
    await inspector.record(attempt_id)
    return app.attempt(attempt_id).output(cursor)


@router.get("/attempts/{attempt_id}/output", response_class=EventSourceResponse)
async def follow_output(
    pages: Annotated[AsyncGenerator[OutputPage, None], Depends(_pages)],
) -> AsyncIterator[ServerSentEvent]:
    """What it logs and what its commands print, as `output` events, and then one `end` event."""
    with suppress(NotFound):  # its session was deleted meanwhile
        async with aclosing(pages):
            async for page in pages:
                yield ServerSentEvent(data=page, event="output", id=page.next_cursor)
    yield ServerSentEvent(data={}, event="end")
