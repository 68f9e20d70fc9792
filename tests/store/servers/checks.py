"""What every set-up must do."""

import asyncio
import traceback
from contextlib import asynccontextmanager, suppress
from itertools import count

import pytest

from depute import Depute, StoreUnavailable
from depute.cli.diagnosis import diagnose
from depute.tasks.core.unwrapping import unwrap
from tests.store.servers.nodes import SECRET
from tests.support.waiting import PATIENCE, until

# No heartbeat makes up for a wake-up, and no slow timer for a signal, within SIGNALLED.
UNAIDED = {"lease_seconds": 600, "sweep_seconds": 600}
SIGNALLED = 25


async def run(module, subagent, value):
    attempt = await module.app.session("s").delegate(subagent, value)
    return await asyncio.wait_for(attempt.result(), SIGNALLED)


async def run_plain_task(fleet, module, name="plain"):
    fleet.open_gate(name)
    await asyncio.to_thread(module.plain.delay, name)
    await fleet.until_marked(name)


async def persisting(call):
    """What a caller does about a failover: it calls again."""

    async def answered():
        with suppress(StoreUnavailable):
            return [await call()]

    return (await until(answered, "an answer from the store"))[0]


class Load:
    def __init__(self):
        self.accepted, self.results = {}, {}

    async def until_more(self, amount=30):
        goal = len(self.results) + amount
        await until(lambda: len(self.results) >= goal, "more results")


@asynccontextmanager
async def nothing_lost_under_load(fleet, module):
    """Callers delegate throughout the block. Then all that they or the workers were told must still be true."""
    load, names, is_over = Load(), map(str, count()), False
    session = module.app.session("load")

    async def caller():
        while not is_over:
            name = next(names)
            attempt = await persisting(lambda name=name: session.delegate(module.drawing, name, key=name))
            load.accepted[name] = attempt.id
            load.results[name] = await attempt.result(PATIENCE)

    async with asyncio.TaskGroup() as callers:
        for _ in range(8):
            callers.create_task(caller())
        await load.until_more()
        yield load
        await load.until_more()
        is_over = True

    stored = await asyncio.gather(*(module.app.attempt(id).result(PATIENCE) for id in load.accepted.values()))
    assert dict(zip(load.accepted, stored, strict=True)) == load.results
    draws = {text for text, _ in fleet.marks() if " drew " in text}
    assert draws == {f"{name} drew {drawn}" for name, drawn in load.results.items()}


async def findings(url=None, **settings):
    """What `depute doctor` finds, by check."""
    app = Depute(url, **settings)
    try:
        found = await diagnose(app)
    finally:
        unwrap(app).link.close()
    assert SECRET not in repr(found)
    return {finding.check: f"{finding.level}: {finding.text}" for finding in found}


async def refusal(url, **settings):
    """The error of a first call."""
    app = Depute(url, **settings)
    try:
        with pytest.raises(StoreUnavailable) as raised:
            await app.questions()
    finally:
        unwrap(app).link.close()
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def assert_no_password_was_logged(fleet, caplog):
    assert SECRET not in "".join(process.log.read_text() for process in fleet.processes) + caplog.text
