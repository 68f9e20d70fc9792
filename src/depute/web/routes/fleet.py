"""The whole namespace: its load, its workers and its definitions."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from depute.records.fleet import CatalogueEntry
from depute.records.overview import Overview, Period
from depute.tasks.core.unwrapping import unwrap
from depute.web.routes.parameters import App, Inspect

router = APIRouter(tags=["fleet"])

_STEP_SECONDS = {"10m": 10, "1h": 60, "6h": 360}


class Caller(BaseModel):
    namespace: str
    may_write: bool


class Throughput(BaseModel):
    step_seconds: int
    periods: list[Period]


@router.get("/caller")
async def read_caller(app: App, request: Request) -> Caller:
    """What this caller may do."""
    return Caller(namespace=unwrap(app).settings.namespace, may_write=request.state.may_write)


@router.get("/overview")
async def read_overview(inspector: Inspect) -> Overview:
    """Workers, queues, sweeps, and what needs a person."""
    return await inspector.overview()


@router.get("/throughput")
async def read_throughput(inspector: Inspect, span: Literal["10m", "1h", "6h"] = "10m") -> Throughput:
    """How many jobs ended in each of sixty periods, oldest first. Turns are counted apart."""
    step = _STEP_SECONDS[span]
    return Throughput(step_seconds=step, periods=await inspector.throughput(step, 60))


@router.get("/definitions")
async def list_definitions(inspector: Inspect) -> list[CatalogueEntry]:
    """What workers have published, with the schemas of inputs and outputs."""
    return await inspector.catalogue()


@router.post("/definitions/{name}/pause", status_code=204)
async def pause(app: App, name: str) -> None:
    """Starts no more of its attempts. Those that run go on."""
    await unwrap(app).link.catalogue.set_paused(name, True)


@router.post("/definitions/{name}/unpause", status_code=204)
async def unpause(app: App, name: str) -> None:
    """Lets its attempts start again."""
    await unwrap(app).link.catalogue.set_paused(name, False)
