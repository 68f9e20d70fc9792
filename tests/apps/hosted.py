"""An app with lifespans, a plain Celery task and Celery's signals."""

import asyncio
import os

from celery import signals

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()
opened = []


@app.lifespan
async def outer():
    mark("outer opened")
    opened.append(asyncio.get_running_loop())
    try:
        yield
    finally:
        mark("outer closed")


@app.lifespan
async def inner():
    if "BREAK_LIFESPAN" in os.environ:
        raise RuntimeError(f"the database is away, despite {os.environ.get('DB_TOKEN')}")
    yield
    mark("inner closed")


@app.subagent()
async def in_lifespan(ctx) -> bool:
    mark("attempt")
    await gate("attempt")
    mark("attempt ends")
    return opened == [asyncio.get_running_loop()]


@app.subagent()
async def brief(ctx) -> None:
    await asyncio.sleep(0.05)


@app.celery.task(name="plain", shared=False)
def plain():
    mark("plain")


@app.celery.task(name="plain_exit", shared=False)
def plain_exit():
    raise SystemExit(3)


def before(task, task_id, **_):
    mark(f"before {task.name} {task.request.id == task_id}")


def after(task, state, **_):
    mark(f"after {task.name} {state}")


signals.task_prerun.connect(before)
signals.task_postrun.connect(after)

if "SPAWN_CHILDREN" in os.environ:
    app.celery.conf.worker_pool_start_method = "spawn"
