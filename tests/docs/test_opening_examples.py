"""The examples that open the pages of concepts, reference and design print what their pages show."""

import runpy
import tempfile

import psutil
import pytest

from tests.docs.pages import PAGES, blocks
from tests.docs.shell import Shell, commands, shell_snippets
from tests.support.fleet import ROOT
from tests.support.waiting import until

REFERENCE = "chat dashboard-details delivery exports integrations limits object-storage redis replay retrying schedules"
PROGRAMS = [
    "docs/tutorial/concepts.md",
    *(f"docs/reference/{name}.md" for name in [*REFERENCE.split(), "values", "workflows", "worktrees"]),
    *(f"docs/design/{name}.md" for name in ["architecture", "delivery", "dispatch", "guarantees", "replay", "store"]),
]
LOST_WAKE_UP = "docs/reference/dispatch-and-leases.md"
FROZEN_WORKER = "docs/design/leases.md"


def test_every_page_has_an_example_in_python_or_in_a_shell():
    pages = [page for page in PAGES if page.startswith("docs/")]

    assert pages
    assert [page for page in pages if not blocks(page) and not shell_snippets((ROOT / page).read_text())] == []


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_program_that_opens_a_page_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    program, printed = (blocks(page, kind)[0].replace("/srv/shop", str(tmp_path)) for kind in ("python", "text"))
    (tmp_path / "example.py").write_text(program)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")

    assert capsys.readouterr().out == printed


@pytest.mark.heavy
async def test_work_that_is_delegated_with_no_broker_runs(fleet):
    (fleet.folder / "agents.py").write_text(*blocks("docs/reference/cli.md"))
    dev, delegate = commands(*blocks(LOST_WAKE_UP, "sh"))
    shell = Shell(fleet)
    await shell.start(dev)
    await shell.until_healthy()

    assert [await shell.run(f"{delegate} 2>remarks")] == blocks(LOST_WAKE_UP, "text")
    assert "the broker takes no wake-ups" in (fleet.folder / "remarks").read_text()


@pytest.mark.heavy
async def test_a_frozen_worker_loses_its_lease_and_the_result_is_the_second_workers(fleet):
    (fleet.folder / "agents.py").write_text(*blocks(FROZEN_WORKER))
    dev, delegate, worker = commands(*blocks(FROZEN_WORKER, "sh"))
    shell = Shell(fleet)
    first = await shell.start(dev)
    await shell.until_healthy()
    children = psutil.Process(first.pid).children(recursive=True)

    def is_frozen():
        return any(child.is_running() and child.status() == psutil.STATUS_STOPPED for child in children)

    waiting = shell.spawn(f"{delegate} 2>remarks")
    await until(is_frozen, "the first worker to freeze")
    await shell.start(worker)

    assert await fleet.until_exited(waiting) == 0
    assert [waiting.log.read_text()] == blocks(FROZEN_WORKER, "text")
    await until(lambda: "lost its lease" in first.log.read_text(), "the first worker's warning")
