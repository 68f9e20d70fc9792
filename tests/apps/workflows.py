"""Workflows for real workers. REVISION picks a deploy, and STOPS lets a test stop the process at a write."""

import json
import os
import re
import signal
from collections import Counter
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, create_model

from depute import Append, Depute, Goto, Sum
from depute.store.store import Store
from depute.tasks.core.unwrapping import unwrap
from tests.support.marks import gate, mark

app = Depute()


class Tour(BaseModel):
    lap: Annotated[int, Sum] = 0
    log: Annotated[list[str], Append] = []


def done(name):
    mark(f"done {name}")
    return {"log": [name]}


tour, detour = app.workflow("tour", Tour), app.workflow("detour", Tour)


@detour.node()
async def inner(ctx, state):
    return done("inner")


# One at a time, so that only the last activation to end can be in doubt at a stop.
@tour.node(each=lambda state: ["a", "b"], concurrency=1)
async def fan(ctx, state, item):
    return done(f"{item}{state.lap}")


@tour.node(after=fan)
async def loop(ctx, state):
    update = done(f"loop{state.lap}") | {"lap": 1}
    return update if state.lap else Goto(fan, update=update)


@tour.node(after=loop)
async def parent(ctx, state):
    child = await (await ctx.start(detour)).result()
    return {"log": child.log + done("parent")["log"]}


def stopping(call, stop):
    """Wraps `Store.call`. The file `<marks>.stop` names the point at which to call `stop`, such as "after commit 2"."""
    counts = Counter()

    def reach(side, write):
        plan = Path(f"{os.environ['MARKS']}.stop")
        session, point = json.loads(plan.read_text()) if plan.exists() else (None, None)
        counts[session, side, write] += 1
        here = f"{side} {write} {counts[session, side, write]}"
        mark(here)
        if here == point:
            plan.unlink()
            mark(" ".join(["stopped", *unwrap(app).link.leases.by_token]))
            stop(write)

    async def wrapped(store, name, args):
        is_activation = name == "write_entry" and re.fullmatch(r"/\d+:[^/]*", args["identity"])
        write = "activation" if is_activation else name
        if args.get("fence"):
            reach("before", write)
        value = await call(store, name, args)
        if args.get("fence") or (name == "dequeue" and value):
            reach("after", write)
        return value

    return wrapped


if os.environ.get("STOPS"):
    Store.call = stopping(Store.call, lambda write: os.kill(os.getpid(), signal.SIGKILL))


ADDED = {"optional": {"note": (str, "added")}, "required": {"owner": (str, ...)}}.get(os.environ.get("REVISION"), {})
approval = app.workflow("approval", create_model("Approval", __base__=Tour, **ADDED))


@approval.node()
async def prepare(ctx, state):
    return done("prepare")


@approval.node(after=prepare)
async def approve(ctx, state):
    return {"log": [await ctx.ask("Who approves?", str), getattr(state, "note", "no note")]}


payout = app.workflow("payout", Tour)


@payout.node()
async def sibling(ctx, state):
    return done("sibling")


@payout.node(recoveries=0)
async def pay(ctx, state):
    mark("paying")
    await gate("pay")
    return done("pay")


@payout.node(after=pay)
async def receipt(ctx, state):
    return done("receipt")
