import asyncio
import json
import sys
from typing import NamedTuple

import pytest

from depute import cli
from tests.support.fleet import Fleet
from tests.support.rig import rig  # noqa: F401 (a fixture)
from tests.support.servers import RedisServer


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, first_cell):
        (row,) = [line for line in self.out.splitlines() if line.startswith(first_cell)]
        return row

    def refused(self, code, cause):
        return (self.code, self.out, self.err.count("\n")) == (code, "", 1) and cause in self.err


@pytest.fixture
def depute(monkeypatch, capsys):
    """Runs the command's entry point in this process, which spares each call a second of imports."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run():
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    async def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["depute", *map(str, arguments)])
        return await asyncio.to_thread(run)

    return call


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory):
    redis = RedisServer().start()
    with pytest.MonkeyPatch.context() as monkeypatch:
        fleet = Fleet(redis, tmp_path_factory.mktemp("fleet"), monkeypatch)
        try:
            fleet.load("cli", lease_seconds=10)
            fleet.process = asyncio.run(fleet.worker())
            yield fleet
        finally:
            fleet.close()
            redis.close()


@pytest.fixture
def served(shared_fleet, monkeypatch):
    """One real worker of tests/apps/cli.py for the whole module. The commands know only its Redis URL."""
    monkeypatch.setenv("DEPUTE_REDIS_URL", shared_fleet.redis.url)
    return shared_fleet
