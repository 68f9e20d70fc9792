"""One app in whichever version RELEASE names."""

import os

from celery import signals

from depute import Depute
from tests.support.marks import mark

RELEASE = os.environ.get("RELEASE", "1")
app = Depute()


@app.subagent(version=RELEASE)
async def report(ctx) -> str:
    return RELEASE


@app.subagent(version=RELEASE)
async def approval(ctx) -> tuple[str, bool]:
    return RELEASE, await ctx.ask("Go on?")


if "RELEASE" in os.environ:
    signals.task_prerun.connect(lambda **_: mark(f"wake-up for {RELEASE}"), weak=False)
