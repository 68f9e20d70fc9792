"""An attempt as a document to replay."""

import asyncio

from fastapi import APIRouter, Response

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.exporting import Exporter
from depute.web.routes.parameters import App

router = APIRouter(tags=["attempts"])


@router.get("/attempts/{attempt_id}/export", response_model=dict[str, object])
async def export_attempt(app: App, attempt_id: str) -> Response:
    """Its record, input and journal, and all that a replay reads, as one document for `depute.testing.replay`."""
    document = await Exporter(unwrap(app), attempt_id).export()
    return Response(await asyncio.to_thread(document.model_dump_json), media_type="application/json")
