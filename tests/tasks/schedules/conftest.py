"""The real scripts and heartbeats, with a test that plays the workers and the sweeps."""

from contextlib import ExitStack
from datetime import datetime

import pytest

from depute.tasks.engine.heartbeat import Heartbeat, Load
from depute.tasks.engine.registration import Registration
from tests.support.engine import Engine


class Process(Engine):
    """A worker that runs nothing by itself. Its heartbeat lapses three leases after the last."""

    def __init__(self, server, **settings):
        super().__init__(server, **settings)
        self.is_draining, self.sweeper = False, self.runtime.link.sweeper
        self.sweeper.sweep_soon = self.sweeper.set_alarm = lambda *_, **__: None
        self.heartbeat = Heartbeat(
            self.runtime, Registration(self.runtime), "test", "test", self._load, lambda *_: None
        )

    def _load(self):
        return Load(list(self.runtime.routes), 1, 1, self.is_draining)

    async def wait(self, seconds=0):
        """Lets the time pass, with a heartbeat and a sweep at its end."""
        self.advance(seconds)
        await self.heartbeat.beat()
        await self.sweep()

    async def sweep(self):
        for _ in range(3):
            await self.sweeper.timers()

    async def started(self):
        """The records of all that schedules have started, oldest first."""
        return [record async for record in self.app.attempts() if "schedule" in record.metadata][::-1]

    async def finish(self, definition=None):
        await (await self.dequeue(definition)).succeed()


def nominal(record):
    return datetime.fromisoformat(record.metadata["scheduled_at"])


@pytest.fixture
def make_process(shared_redis):
    with ExitStack() as stack:

        def make(beside=None, **settings):
            """With `beside`, it has that process's namespace and clock."""
            shared = {"namespace": beside.runtime.settings.namespace} if beside else {}
            process = Process(shared_redis, **shared | settings)
            process.store.clock_shift = beside.store.clock_shift if beside else 0
            stack.callback(process.close)
            return process

        yield make


@pytest.fixture
async def process(make_process):
    process = make_process()
    await process.wait()
    return process
