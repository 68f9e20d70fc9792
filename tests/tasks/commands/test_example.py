import subprocess
import sys

from tests.support.fleet import ROOT
from tests.tasks.commands.test_worktrees import git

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
