"""A worker as the first process of a PID namespace, as it is in a container."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.fleet import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
IMAGE = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.+)", IMAGE, re.MULTILINE)[1])
UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--pid", "--fork", "--kill-child"]


async def start(fleet, entrypoint):
    """Returns `unshare`, which exits as its child does, and that child."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    argv = [*UNSHARE, *entrypoint, "-A", fleet.target, "worker"]
    outer = fleet.spawn("-c", "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])", *argv, PATH=path)

    async def is_up():
        assert outer.poll() is None, outer.log.read_text()
        return (await fleet.inspector.fleet()).workers

    await until(is_up, "the worker's heartbeat")
    return outer, psutil.Process(outer.pid).children()[0]


@pytest.mark.parametrize("entrypoint", [["depute"], ENTRYPOINT], ids=["alone", "as in the image"])
async def test_orphans_are_reaped_and_exit_codes_and_sigterm_get_through(fleet, entrypoint):
    module = fleet.load("orphans", lease_seconds=10)
    outer, first = await start(fleet, entrypoint)

    for _ in range(3):
        assert await (await module.app.session("s").delegate(module.leave_orphans)).result(40) == [3, 4]

    await until(lambda: len(first.children(recursive=True)) == 2, "a worker and its keeper, and no other process")
    first.terminate()
    assert await fleet.until_exited(outer) == 0


async def test_the_first_process_exits_with_the_signal_that_killed_the_worker(fleet):
    fleet.load("orphans")
    outer, first = await start(fleet, ["depute"])

    (worker,) = first.children()
    worker.kill()

    assert await fleet.until_exited(outer) == 128 + signal.SIGKILL


def test_the_image_installs_its_init_and_git():
    assert {ENTRYPOINT[0], "git"} <= set(re.search(r"apt-get install (.+)", IMAGE)[1].split())


def test_one_ctrl_c_at_a_terminal_arrives_once():
    program = """
import os, signal
from depute.workers.reaping import fork_if_init
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
os.login_tty(0)
fork_if_init()
print("ready", flush=True)
signal.sigwait({signal.SIGINT})
os.kill(1, signal.SIGTERM)  # it comes back after any SIGINT that PID 1 passes on
signal.sigwait({signal.SIGTERM})
os._exit(7 if signal.SIGINT in signal.sigpending() else 0)
"""
    ours, theirs = os.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs) as stdin:
        process = subprocess.Popen([*UNSHARE, sys.executable, "-c", program], stdin=stdin)
        try:
            assert terminal.readline().strip() == b"ready"
            terminal.write(b"\x03")
            assert process.wait(45) == 0
        finally:
            process.kill()
