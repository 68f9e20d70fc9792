"""A fleet that has the apps, files and attempts which the docs' commands speak of."""

import contextlib
import re

import pytest

from depute import AttemptFailed
from tests.docs.shell import Shell
from tests.store.servers.nodes import HOST, free_port
from tests.support.servers import RedisServer
from tests.support.waiting import until_record

GOES_ON = r"\b(dev|worker|beat|serve|mcp)\b"


@pytest.fixture
def redis():
    """It has a port, which `redis-cli -u` needs."""
    port = free_port()
    server = RedisServer("--bind", HOST, "--port", str(port), "--repl-diskless-sync-delay", "0").start()
    server.url = f"redis://{HOST}:{port}/0"
    yield server
    server.close()


class Samples:
    def __init__(self, fleet, **options):
        self.fleet, self.shell, self.started = fleet, Shell(fleet, **options), {}
        self.app = fleet.load("documented", lease_seconds=10, public_url=f"http://{self.shell.address}").app
        for name in "agents.py", "shop.py":
            (fleet.folder / name).write_text("from tests.apps.documented import app\n")
        (fleet.folder / "topic.md").write_text("leases\n")

    async def ended(self, name, input=None, **options):
        attempt = await self.app.session("samples").delegate(name, input, **options)
        with contextlib.suppress(AttemptFailed):
            await attempt.result()
        return attempt.id

    async def waiting(self, signal):
        attempt = await self.app.session("samples").delegate("receive", signal)
        await until_record(attempt, waiting_reason="signal")
        return attempt.id

    async def filled_in(self, line):
        """Makes what the line's placeholder stands for, in the state that its command needs."""
        if "$URL" in line:
            await self.waiting("built")
            return line.replace("$URL", self.fleet.marks()[-1][0])
        if "RUN" in line:
            run = await self.app.session("samples").start("review", {})
            await run.result()
            return line.replace("RUN", run.id)
        if "ATTEMPT" in line:
            return line.replace("ATTEMPT", await self.ended("draw"))
        if "att_" in line:
            is_live = "signal" in line or "cancel" in line
            attempt = await (self.waiting("paid") if is_live else self.ended("researcher", "Error"))
            return re.sub(r"att_\w+", attempt, line)
        return line.replace("SESSION", "samples").replace("docker compose run --rm cli", "depute")

    async def run(self, line):
        """Returns what it printed. A command that goes on running is started only once."""
        if not re.search(GOES_ON, line):
            return await self.shell.run(await self.filled_in(line))
        if line not in self.started:
            self.started[line] = await self.shell.start(line)
        assert self.started[line].poll() is None
        return self.started[line].log.read_text()
