"""Workflow runs: starting, history, resume and restore."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from depute.records.changes import ChangeSet
from depute.records.options import Notify
from depute.records.workflows import Checkpoint, HistoryPage, Position, RunStatus
from depute.tasks.client.workflow_run import WorkflowRun
from depute.tasks.core.telemetry import continuing
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.workflows.history import changes
from depute.tasks.workflows.restore import restore
from depute.web.routes.parameters import NO_REASON, App, Body, InSession, Key, Options, Reason

router = APIRouter(tags=["workflows"])


async def _run(app: App, run_id: str) -> WorkflowRun[Any]:
    return app.workflow_run(run_id)


OfRun = Annotated[WorkflowRun[Any], Depends(_run)]


class Start(Options):
    workflow: str
    state: dict[str, Any] | None = None


class Selector(Body):
    kind: Literal["latest", "sequence", "action"] = "latest"
    value: int | None = None


class Restore(Body):
    workflow: str
    source: str
    """The run to copy from."""
    checkpoint: Selector = Selector()
    position: Position = "after_completed"
    overrides: dict[str, Any] | None = None
    fallback: dict[str, Any] | None = None
    """The state to plan from if the source or the checkpoint is absent."""
    profile: str = "default"
    notify: Notify = "wake"
    """Who gets the result, once the copy has been resumed and has ended."""


class Resume(Body):
    recover_uncertain: bool = False


class Occurrence(BaseModel):
    attempt_id: str


class Changes(BaseModel):
    checkpoints: list[ChangeSet]
    next: str | None


@router.post("/sessions/{session_id}/runs", status_code=202)
async def start_run(app: App, session: InSession, request: Request, body: Start, key: Key = None) -> RunStatus:
    """Starts a workflow. Its result is that of the attempt in `attempt_id`."""
    with continuing(request.headers):
        run = await app.session(session.id, profile=body.profile).start(body.workflow, body.state, **body.options(key))
    return await run.status()


@router.post("/sessions/{session_id}/restores", status_code=201)
async def restore_run(app: App, session: InSession, body: Restore, key: Key = None) -> RunStatus:
    """Copies a checkpoint into a new run, which stays planned until it is resumed."""
    parent = unwrap(app.session(session.id, profile=body.profile))
    declaration = await parent.checked(body.workflow, lambda found: found)
    source, selector = unwrap(app).check_id("a run id", body.source), body.checkpoint.model_dump()
    how = (selector, body.position, body.overrides, body.fallback, key)
    return await app.workflow_run(await restore(parent, declaration, source, *how, notify=body.notify)).status()


@router.get("/runs/{run_id}")
async def read_run(run: OfRun) -> RunStatus:
    """Its lifecycle, outcome, graph, node states and exports."""
    return await run.status()


@router.get("/runs/{run_id}/history")
async def read_history(run: OfRun, cursor: str | None = None, limit: int = 100) -> HistoryPage:
    """Checkpoints with their whole states, from the first to the head as it stood at the first page."""
    return await run.history(cursor, limit)


@router.get("/runs/{run_id}/changes")
async def read_changes(app: App, run: OfRun, cursor: str | None = None) -> Changes:
    """What each checkpoint changed, in short, newest first."""
    found, more = await changes(unwrap(app).store, run.id, cursor)
    return Changes(checkpoints=found, next=more)


@router.get("/runs/{run_id}/checkpoint")
async def read_checkpoint(
    run: OfRun, kind: Literal["latest", "sequence", "action"] = "latest", value: int | None = None
) -> Checkpoint:
    """The head, or the checkpoint with this sequence number or action ordinal."""
    return await run.checkpoint({"kind": kind, "value": value})


@router.post("/runs/{run_id}/resume", status_code=202)
async def resume_run(run: OfRun, body: Resume | None = None) -> Occurrence:
    """Starts a planned run, or a new occurrence of an unsuccessful one."""
    return Occurrence(attempt_id=(await run.resume(recover_uncertain=bool(body and body.recover_uncertain))).id)


@router.post("/runs/{run_id}/cancel", status_code=204)
async def cancel_run(run: OfRun, body: Reason = NO_REASON) -> None:
    """Stops its nodes. Its checkpoints stay."""
    await run.cancel(body.reason)


@router.delete("/runs/{run_id}", status_code=204)
async def delete_run(run: OfRun) -> None:
    """Removes its checkpoints and node results. One that is under way must be cancelled first."""
    await run.delete()
