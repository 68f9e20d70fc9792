"""What the routes share: dependencies, parameters and the bodies' common parts."""

import asyncio
from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from fastapi import Depends, Header, HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from depute.app import Depute
from depute.records.options import Budget, Capabilities, Notify
from depute.tasks.client.session import Session
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector

T = TypeVar("T")

# Longer waits are cut by proxies, so a client asks again.
MAX_WAIT_SECONDS = 55


async def _app(request: Request) -> Depute:
    app: Depute = request.app.state.depute
    return app


App = Annotated[Depute, Depends(_app)]


async def _inspector(app: App) -> Inspector:
    return Inspector(unwrap(app))


Inspect = Annotated[Inspector, Depends(_inspector)]


async def _session(app: App, session_id: str) -> Session:
    return app.session(unquote(session_id))


InSession = Annotated[Session, Depends(_session)]


async def _reach_store(inspector: Inspect) -> None:
    await inspector.fleet()


REACHABLE = [Depends(_reach_store)]
"""For routes whose calls would wait through an outage of the store, and must answer 503 instead."""


async def _resume_at(
    cursor: Annotated[str | None, Query(description="Where to start. By default, at the oldest that is kept.")] = None,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID", description="It wins over `cursor`.")] = None,
) -> str | None:
    return last_event_id or cursor


ResumeAt = Annotated[str | None, Depends(_resume_at)]
Key = Annotated[
    str | None, Header(alias="Idempotency-Key", description="A repeat with the same key has no second effect.")
]
WaitSeconds = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Reason(Body):
    reason: str | None = None


NO_REASON = Reason()


class Options(Body):
    """What a delegation and a workflow's start may say."""

    profile: str = "default"
    """Whose continuation the result wakes."""
    agent_id: str | None = None
    task_id: str | None = None
    metadata: dict[str, Any] | None = None
    priority: int = Field(0, ge=-1000, le=1000)
    delay: float | None = Field(None, ge=0, le=1e9)
    timeout: float | None = Field(None, gt=0, le=1e9)
    budget: Budget | None = None
    capabilities: Capabilities | None = None
    notify: Notify = "wake"

    def options(self, key: str | None) -> dict[str, Any]:
        given = (self.model_fields_set & Options.model_fields.keys()) - {"profile"}
        return {name: getattr(self, name) for name in given} | {"key": key}


async def while_connected(request: Request, wait: Coroutine[Any, Any, T]) -> T:
    """Gives a wait up when its client leaves, so that it takes no result or turn for nobody."""

    async def until_gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    waiting, gone = asyncio.create_task(wait), asyncio.create_task(until_gone())
    try:
        await asyncio.wait([waiting, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        waiting.cancel()
        await asyncio.gather(waiting, gone, return_exceptions=True)
    if waiting.cancelled():
        raise HTTPException(400, "the request was broken off")
    return waiting.result()
