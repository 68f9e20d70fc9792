"""A store that holds a little of everything and stands still, and the values to throw at it.

FUZZ_SCALE=20 gives each property twenty times its examples.
"""

import os
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

import redis
from hypothesis import strategies as st
from pydantic import BaseModel

from depute import Append, Depute, DeputeError, Goto
from depute.tasks.core.threads import background_loop, block_on
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.generated import json_values, seeded, texts
from tests.support.waiting import until, until_record

WAVES = 5
LOG = "aé🙂z\n" * 5

# Heartbeats, renewals and a waiter's slow timer all write, so none may come due. Nor is there a work_dir to tend.
app = Depute(lease_seconds=9000, sweep_seconds=9000, unload_seconds=0, work_dir=os.devnull, output_page_bytes=8)


class Notes(BaseModel):
    title: str = ""
    lines: Annotated[list[int], Append] = []


@app.subagent()
async def echo(ctx, value: Any) -> Any:
    return value


@app.subagent()
async def shout(ctx, text: str) -> str:
    return text.upper()


@app.subagent()
async def talk(ctx) -> None:
    await ctx.log(LOG)


@app.subagent()
async def approve(ctx) -> bool:
    return await ctx.ask("Ship it?")


notes = app.workflow("notes", Notes)


@notes.node()
async def write(ctx, state):
    update = {"lines": [len(state.lines)]}
    return Goto(write, update=update) if len(state.lines) < WAVES - 1 else update


class World:
    async def fill(self):
        self.session, self.inspector = app.session("chat"), Inspector(unwrap(app))
        self.client = redis.from_url(unwrap(app).store.url)
        self.run = await self.session.start(notes)
        self.talked = await self.session.delegate(talk)
        await self.session.wait([self.run, self.talked])
        self.execution_id = (await self.session.executions.list()).records[0].execution_id
        self.asking = await self.session.delegate(approve)
        await until(self.session.questions)
        await until_record(self.asking, execution_status="waiting", owner_lease=None)
        # Nothing that a test delegates will start, so the store changes only by that test's own calls.
        for definition in (echo, shout, talk, approve, notes):
            await unwrap(app).store.pause(name=definition.name, paused=True)
        unwrap(app).store.on_alarm = unwrap(app).store.on_wakeups = lambda _: None

    def call(self, coroutine):
        return block_on(background_loop("calls"), coroutine)

    def writes(self):
        self.call(self.inspector.fleet())  # it queues behind what a finished wait still has to let go of
        return self.client.info("persistence")["rdb_changes_since_last_save"]

    @contextmanager
    def answers_or_refuses(self):
        """The block ends well, or with a short error of Depute's and no write. It yields that error in a list."""
        before, refusals = self.writes(), []
        try:
            yield refusals
        except DeputeError as error:
            assert type(error) is not DeputeError, "a script crashed"
            assert 0 < len(str(error).encode()) < 2000
            assert self.writes() == before
            refusals.append(error)


def examples(count):
    return seeded(count * int(os.environ.get("FUZZ_SCALE", "1")))


ODD_TEXTS = ["", " ", "\0", "\ud800", "a\udcffb", "x" * 513, "x" * 100_000, "\x1b[2J", "٣", "²", "-1", "nan", "1_0"]
ODD_NUMBERS = [-1, 0, 1, 0.5, 1e-9, 1e9, 1e9 + 1, 2**31, 2**53 + 1, 2**64, 10**400, -(10**30), 1e308, -0.0]
ODD_OTHERS = [None, True, float("nan"), float("inf"), b"1", [], {}, ["a"], ("a", 1), {"a": 1}, {1: 2}, object()]
ODD = [*ODD_TEXTS, *ODD_NUMBERS, *ODD_OTHERS, timedelta(seconds=1), Decimal("1.5"), Decimal("NaN")]
anything = texts | json_values | st.floats() | st.binary(max_size=4) | st.text(st.characters(), max_size=5)
