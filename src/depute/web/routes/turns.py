"""A session's explicit turn, across requests."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from depute.records.errors import Conflict
from depute.records.results import Result
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery import remote_turns
from depute.tasks.delivery.remote_turns import RemoteTurn
from depute.web.routes.parameters import App, Body, InSession, Key, WaitSeconds, while_connected

router = APIRouter(tags=["turns"])


class Opening(Body):
    timeout: WaitSeconds = 30
    """How long to wait for an active turn to end."""
    interrupt: bool = False
    """Ends an active turn instead."""


class OpenTurn(BaseModel):
    turn_id: str
    token: str
    lease_seconds: float
    results: list[Result]
    prompt: str


class Holder(Body):
    token: str
    """What opening the turn returned."""


class Commit(Holder):
    entries: list[Any] = Field([], max_length=1000)
    """What to append to the session's transcript."""
    exclude: list[str] = Field([], max_length=1000)
    """More results to deliver with this turn, because they are already stored elsewhere."""


@router.post("/sessions/{session_id}/turns", status_code=201)
async def open_turn(
    app: App, session: InSession, request: Request, body: Opening | None = None, key: Key = None
) -> OpenTurn:
    """Takes the session's one turn, with the pending results. It lapses unless renewed within `lease_seconds`."""
    body = body or Opening()
    try:
        opened = await while_connected(
            request, remote_turns.open_turn(unwrap(session), key, body.timeout, body.interrupt)
        )
    except TimeoutError:
        raise Conflict("the session still has another turn; ask again, or set interrupt") from None
    return OpenTurn(**opened._asdict(), lease_seconds=unwrap(app).settings.lease_seconds)


@router.post("/turns/{turn_id}/renew", status_code=204)
async def renew_turn(app: App, turn_id: str, body: Holder) -> None:
    """Extends the lease. A 409 says that the turn is lost or cancelled, and that its work should stop."""
    await RemoteTurn(unwrap(app), turn_id, body.token).renew()


@router.post("/turns/{turn_id}/commit", status_code=204)
async def commit_turn(app: App, turn_id: str, body: Commit) -> None:
    """Stores the entries and marks the turn's results delivered, in one step. It is safe to repeat."""
    await RemoteTurn(unwrap(app), turn_id, body.token).commit(body.entries, body.exclude)


@router.post("/turns/{turn_id}/abort", status_code=204)
async def abort_turn(app: App, turn_id: str, body: Holder) -> None:
    """Stores nothing, and leaves the turn's results to a later one."""
    await RemoteTurn(unwrap(app), turn_id, body.token).abort()
