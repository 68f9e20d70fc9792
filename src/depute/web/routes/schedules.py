"""Listing schedules, and pausing, resuming and triggering one."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel

from depute.records.schedules import Schedule
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.schedules.directing import PAGE, Schedules
from depute.web.routes.parameters import App, Key

router = APIRouter(prefix="/schedules", tags=["schedules"])


class SchedulePage(BaseModel):
    schedules: list[Schedule]
    next: str | None


class Triggered(BaseModel):
    attempt_id: str | None


async def _schedules(
    app: App,
    session: Annotated[str | None, Query(description="A session's id. A declared schedule needs none.")] = None,
) -> Schedules:
    return Schedules(unwrap(app), session)


Found = Annotated[Schedules, Depends(_schedules)]


@router.get("")
async def list_schedules(
    found: Found, cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=PAGE)] = PAGE
) -> SchedulePage:
    """The schedules with their next times, oldest first."""
    schedules, following = await found.page(cursor, limit)
    return SchedulePage(schedules=schedules, next=following)


@router.post("/{name}/pause")
async def pause_schedule(found: Found, name: str) -> Schedule:
    """Stops its ticks. The attempts that it has started go on."""
    return await found.set_paused(name, True)


@router.post("/{name}/resume")
async def resume_schedule(found: Found, name: str) -> Schedule:
    """Lets it tick again, with no catch-up."""
    return await found.set_paused(name, False)


@router.post("/{name}/trigger", status_code=202)
async def trigger_schedule(found: Found, name: str, key: Key = None) -> Triggered:
    """Fires one more tick now. It has no attempt yet if it is queued behind the last one."""
    return Triggered(attempt_id=await found.trigger(name, key))
