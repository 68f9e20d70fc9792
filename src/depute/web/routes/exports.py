"""An attempt as a document to replay."""

import asyncio

from fastapi import APIRouter, HTTPException, Request, Response

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.exporting import Exporter
from depute.web.routes.parameters import App

router = APIRouter(tags=["attempts"])


@router.get("/attempts/{attempt_id}/export", response_model=dict[str, object])
async def export_attempt(app: App, request: Request, attempt_id: str) -> Response:
    """Its record, input and journal, and all that a replay reads, as one document for `depute.testing.replay`."""
    document = await Exporter(unwrap(app), attempt_id).export()
    if not request.state.may_write and any("/#callback_url:" in identity for identity in document.journal):
        raise HTTPException(403, "this token is read-only, and the export has a callback URL, which can send a signal")
    return Response(await asyncio.to_thread(document.model_dump_json), media_type="application/json")
