"""The README's example and the tutorial, run as they are printed."""

import json
import re
import signal

import pytest

from tests.docs.pages import blocks
from tests.docs.shell import Shell, commands

TUTORIAL = "docs/tutorial/first-chat.md"


async def test_the_readmes_assistant_replies_and_then_reports_its_research(fleet):
    process = fleet.spawn("-c", blocks("README.md", "python")[0])

    assert await fleet.until_exited(process) == 0
    assert [process.log.read_text()] == blocks("README.md", "text")


@pytest.fixture
def shell(fleet):
    for name, source in zip(("agents.py", "chat.py"), blocks(TUTORIAL), strict=True):
        (fleet.folder / name).write_text(source)
    return Shell(fleet)


@pytest.mark.heavy
async def test_the_tutorial_ends_with_a_woken_parent(fleet, shell):
    [start] = commands(blocks(TUTORIAL, "sh")[1])
    dev = await shell.start(start)

    for _ in range(2):
        assert [await shell.run("python chat.py volcanoes")] == blocks(TUTORIAL, "text")
    dev.send_signal(signal.SIGTERM)
    assert await fleet.until_exited(dev) == 0


@pytest.mark.heavy
async def test_the_tutorials_second_worker_repeats_only_the_source_in_flight_and_a_rewind_holds(shell):
    dev, two_workers, send, turns, rewind = commands(*blocks(TUTORIAL, "sh")[2:])
    await shell.start(dev)
    workers = await shell.start(two_workers)

    assert (await shell.run("python chat.py glaciers")).count("News") == 1
    _, *logs = workers.log.read_text().split("depute: worker with")
    assert [re.findall(r"reading source (\d)", log) for log in logs] == [["1", "2"], ["2", "3"]]
    assert "Killed" in logs[0]

    await shell.run(send)
    assert re.search(r"^3 .* deserts$", await shell.run(turns), re.MULTILINE)
    await shell.run(rewind)
    assert [len(turn["entries"]) for turn in json.loads(await shell.run(f"{turns} --json"))["turns"]] == [2, 1]
