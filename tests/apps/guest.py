"""Depute inside a user's Celery app, whose every setting is a hazard to long work."""

import asyncio
import os
import time

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

from depute import Depute
from depute.workers.celery.app import broker_url_for
from tests.support.marks import gate, mark

URL = broker_url_for(os.environ["DEPUTE_REDIS_URL"])
celery = Celery("shop", broker=URL, backend=URL, set_as_current=False)
celery.conf.update(
    task_acks_late=True,
    task_track_started=True,
    task_soft_time_limit=0.5,
    task_time_limit=1,
    task_default_rate_limit="1/h",
    broker_transport_options={"visibility_timeout": 2},
    worker_pool_start_method="spawn" if "SPAWN_CHILDREN" in os.environ else "fork",
)
app = Depute(celery=celery)
celery.conf.beat_schedule = {"theirs": {"task": "tick", "schedule": 0.2}}


@celery.task(name="tick", shared=False, rate_limit=0, ignore_result=True)
def tick():
    mark("tick")


@celery.task(name="slow", shared=False, time_limit=60)
def slow():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "limited"


@app.subagent()
async def long(ctx, seconds: float) -> int:
    async def work():
        mark("step")
        await asyncio.sleep(seconds)
        await gate("step")

    await ctx.step("work", work)
    return ctx.generation


@app.subagent(queue="aside")
async def aside(ctx) -> None:
    pass
