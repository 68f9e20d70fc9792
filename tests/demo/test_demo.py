import os
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from functools import partial

import pytest

from depute.demo.analysis import analyse
from depute.demo.checks import Evidence, judge
from depute.demo.messages import ParentTurn
from depute.demo.sources import survey
from depute.records.attempts import AttemptRecord
from tests.cli.leftovers import descendants, until_gone
from tests.support.fleet import ROOT
from tests.support.waiting import until

SOURCE = """\
class Door:
    def open(self, key):
        def fits():
            return key and key.cut and not key.bent
        for pin in self.pins:
            if not fits():
                return False
        while self.stuck:
            self.push()
        return True if key else None
"""

# The demo, on a store that loses its journals as the worker dies.
FORGETFUL = """
import os, redis
from depute import cli
from depute.demo.run import Workers

def kill(self, pid, kill=Workers.kill):
    kill(self, pid)
    store = redis.from_url(os.environ["DEPUTE_REDIS_URL"])
    store.delete(*store.keys("depute:*journal*"))

Workers.kill = kill
cli.main()
"""


@pytest.fixture
def tree(tmp_path):
    files = {"doors/door.py": SOURCE, "doors/broken.py": "def (", "src/walls/wall.py": "", ".venv/other.py": SOURCE}
    for name, text in files.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(text)
    return tmp_path / "tree"


def test_a_branch_counts_for_the_innermost_function(tree):
    findings = analyse(str(tree), ["doors/door.py", "doors/broken.py"])

    measured = [(function.name, function.lines, function.branches) for function in findings.most_branching]
    assert measured == [("Door.open", 9, 4), ("Door.open.fits", 2, 2)]
    assert findings.unreadable == ["doors/broken.py"]


def test_a_tree_splits_into_packages_without_its_hidden_folders(tree):
    assert survey(tree).packages == {"doors": ["doors/broken.py", "doors/door.py"], "src/walls": ["src/walls/wall.py"]}


async def test_a_path_with_no_python_is_refused(depute, tmp_path):
    assert (await depute("demo", tmp_path)).refused(2, "holds no Python files")
    assert (await depute("demo", tmp_path / "none")).refused(2, "does not exist")


async def test_the_demo_survives_its_kill_and_touches_nothing_of_the_users(fleet, tree):
    demo = fleet.spawn("-m", "depute", "demo", tree, DEPUTE_REDIS_URL=fleet.redis.url, DEPUTE_MAX_VALUE_BYTES="1")
    await until(lambda: "are up" in demo.log.read_text() or demo.poll() is not None)
    children = descendants(demo)

    assert await fleet.until_exited(demo) == 0
    output = demo.log.read_text()
    assert "takes doors over, and keeps its 1 finished step" in output
    assert "each result reached the parent exactly once, in 2 turns" in output
    assert "doors/door.py:2" in output
    assert "\x1b" not in output
    assert fleet.redis.client.dbsize() == 0
    await until_gone(children)


@pytest.mark.heavy
async def test_the_demo_fails_if_a_finished_step_runs_again(fleet, tree):
    demo = fleet.spawn("-c", FORGETFUL, "demo", tree / "doors/door.py")

    assert await fleet.until_exited(demo) == 1
    assert "FAILED  step 1 of (top level) had finished, and ran again" in demo.log.read_text()


@pytest.mark.parametrize(("turns", "passes"), [([], False), (["t1"], True), (["t1", "t2"], False), (["t2"], False)])
def test_the_delivery_check_passes_only_for_one_arrival_that_the_record_confirms(turns, passes):
    record = AttemptRecord.model_construct(
        attempt_id="a", execution_status="completed", delivered_claim_id="t1", accepted_at=datetime.now(UTC)
    )
    evidence = Evidence({"doors": record}, [ParentTurn(turn_id=turn, reviews=[("a", None)]) for turn in turns])

    assert [check.passed for check in judge(evidence)] == [True, False, passes, False]


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.heavy)])
async def test_an_interrupted_demo_leaves_nothing_behind(fleet, tree, tmp_path, number):
    (temporary := tmp_path / "temporary").mkdir()
    demo = fleet.spawn("-m", "depute", "demo", tree, TMPDIR=str(temporary))
    await until(lambda: "are up" in demo.log.read_text() or demo.poll() is not None)
    children = descendants(demo)

    demo.send_signal(number)

    assert await fleet.until_exited(demo) == 130
    assert "Traceback" not in demo.log.read_text()
    assert not list(temporary.iterdir())
    await until_gone(children)


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_in_a_folder_with_its_own_tasks_module(tmp_path):
    source, project, programs = tmp_path / "source", tmp_path / "project", tmp_path / "venv/bin"
    source.mkdir()
    # Only what the image's build can see, so this also proves that .dockerignore lets enough through.
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            copy = partial(shutil.copytree, symlinks=True) if (ROOT / line[1:]).is_dir() else shutil.copy
            copy(ROOT / line[1:], source / line[1:])
    project.mkdir()
    for name in ("tasks", "workers", "store", "records", "api"):
        (project / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')\n")
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("depute-*.whl")
    subprocess.run([programs / "pip", "install", "--quiet", f"{wheel}[embedded]"], check=True)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([programs / "depute", "demo"], cwd=project, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "12 reviews completed" in done.stdout
