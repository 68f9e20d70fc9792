import os
import subprocess
import sys
from pathlib import Path

import pytest

from depute.workers.embedded import find_binary
from tests.support.fleet import ROOT
from tests.tasks.commands.repositories import git

TEST = "import unittest\n\nclass Test(unittest.TestCase):\n    def test(self):\n        self.assertTrue({})\n"


def test_the_example_tests_each_repository_in_a_worktree_and_reports(tmp_path, work_dir):
    folders = [tmp_path / name for name in ("broken", "plain", "sound")]
    for folder in folders:
        folder.mkdir()
        if folder.name != "plain":
            (folder / "test_it.py").write_text(TEST.format(folder.name == "sound"))
            for command in (["init"], ["add", "."], ["commit", "-m", "Add a test"]):
                git(folder, *command)
            (folder / "test_it.py").write_text("uncommitted work that is no Python")

    example = ROOT / "examples/repositories/check_repositories.py"
    done = subprocess.run([sys.executable, example, *folders], capture_output=True, text=True, check=True)

    began, broken, plain, sound = done.stdout.splitlines()
    assert began == "testing 3 repositories"
    assert broken == f"broken failed at {git(folders[0], 'rev-parse', '--short', 'HEAD')}: FAILED (failures=1)"
    assert plain.startswith("plain not tested") and "is no git repository" in plain
    assert sound.startswith("sound passed") and sound.endswith(": OK")
    assert list((work_dir / "worktrees").iterdir()) == []


@pytest.mark.heavy
@pytest.mark.timeout(240)
def test_the_example_loses_a_machine_in_mid_edit_and_merges_each_edit_once(tmp_path, monkeypatch):
    (tmp_path / "redis-server").symlink_to(Path(find_binary()))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    printed = subprocess.check_output([sys.executable, ROOT / "examples/fixers/fix_on_two_machines.py"], text=True)

    killed, finished, merged, *notes = printed.splitlines()
    assert {killed.split()[0], finished.split()[-1]} == {"north", "south"}
    assert notes == ["the shop", *(f"{merged.split()[1]}: edit {number}" for number in (1, 2, 3))]
