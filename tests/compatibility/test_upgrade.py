"""An upgrade from format 1, with real processes of the release that wrote it."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from tests.compatibility.dumps import PREFIX, dump
from tests.support.fleet import ROOT
from tests.support.waiting import PATIENCE, until

FIRST_RELEASE = "7d510095d4f35e7d418e4416bed660c6174fae42"
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which a process imports the first release."""
    folder = tmp_path_factory.mktemp("first-release")
    install = ["install", "--quiet", "--no-deps", "--target", folder, f"git+{ROOT.as_uri()}@{FIRST_RELEASE}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert (folder / "depute/store/signals.py").exists()
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def mark_of(fleet):
    return int(fleet.redis.client.hget(f"{PREFIX}meta", "format"))


@pytest.fixture
async def old_client(fleet, old):
    """Has a client of the first release delegate, wait, cancel, take a turn, read a record and delete a session."""
    fleet.load("upgrade", shutdown_grace_seconds=0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.apps.upgrade", cwd=fleet.folder, env=os.environ | old, **pipes
    )

    async def use(name, running):
        client.stdin.write(f"{name} {running.id}\n".encode())
        assert json.loads(await client.stdout.readline()) == [name, [["cancelled"]]]

    await fleet.until_marked("connected")
    yield use
    client.kill()
    await client.wait()


async def test_work_in_flight_is_finished_and_an_old_client_damages_nothing(fleet, old, old_client):
    old_beat, old_worker = fleet.spawn("-m", "depute", "-A", fleet.target, "beat", **old), await fleet.worker(**old)
    session = fleet.app.session("chat")
    attempt = await session.delegate("in_flight")
    await fleet.until_marked("halfway")
    await old_client("before", attempt)

    async def old_beat_ticks():
        return (await fleet.inspector.fleet()).beat_at

    await until(old_beat_ticks)
    new = [fleet.spawn("-m", "depute", "-A", fleet.target, role) for role in ("worker", "beat")]
    to_stop = f"(pid {old_worker.pid}), beat"
    await until(lambda: all(to_stop in process.log.read_text() for process in new), "their word on what to stop")
    assert await (await session.delegate("echo", "from a new client")).result(PATIENCE) == "from a new client"
    assert (mark_of(fleet), [one.pid for one in (await fleet.inspector.fleet()).workers]) == (1, [old_worker.pid])

    old_worker.terminate()
    await fleet.until_exited(old_worker)
    await until(lambda: "; stop beat" in new[0].log.read_text(), "the new worker's word on beat")
    assert (mark_of(fleet), fleet.count("halfway")) == (1, 1)

    old_beat.terminate()
    await fleet.until_marked("halfway", 2)
    assert mark_of(fleet) == 2
    fleet.redis.client.zadd(f"{PREFIX}timers-2", {"from_a_later_release:x": 0})
    await old_client("after", attempt)
    fleet.open_gate("upgraded")

    assert await attempt.result(PATIENCE) == [1, "child", 2, 2]
    assert (fleet.count("first"), fleet.count("second"), mark_of(fleet)) == (1, 1, 2)
    assert fleet.redis.client.zrange(f"{PREFIX}timers-2", 0, -1) == ["from_a_later_release:x"]
    records = [record async for record in fleet.app.attempts()]
    undelivered = [one.attempt_id for one in records if one.is_terminal and one.delivery_status == "undelivered"]
    assert [one.attempt_id async for one in fleet.app.attempts(status="undelivered")] == undelivered
    members = {
        one for row in dump(fleet.redis.url) if row["key"].startswith(f"{PREFIX}members:") for one in row["value"]
    }
    for row in dump(fleet.redis.url):
        kind, _, name = row["key"].removeprefix(PREFIX).partition(":")
        assert kind not in ("attempt", "content", "journal") or name in members, "a deleted session left a key"


async def test_the_first_release_cannot_start_again_once_the_mark_is_raised(fleet, old):
    fleet.load("upgrade")
    await fleet.worker()

    worker = fleet.spawn("-m", "depute", "-A", fleet.target, "worker", **old)

    assert await fleet.until_exited(worker) == 5
    assert "stored in format 2" in worker.log.read_text()
