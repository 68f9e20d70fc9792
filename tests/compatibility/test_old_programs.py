"""The examples and the docs' snippets of the first release, run by its own tests against a wheel of this one."""

import re
import shutil

import pytest

from tests.compatibility.test_upgrade import FIRST_RELEASE
from tests.docs.samples import Samples, redis  # noqa: F401 (a fixture)
from tests.docs.shell import commands, shell_snippets
from tests.support.fleet import ROOT
from tests.support.wheels import Wheel, run

TESTS = [
    "tests/docs/test_first_steps.py",
    "tests/docs/test_snippets.py",
    "tests/agents/test_pages.py",
    "tests/agents/test_chat_example.py",
    "tests/commands/test_example.py",
    "tests/workflows/test_example.py",
    "tests/web/test_access.py::test_the_docs_example_of_a_mount_asks_for_its_token",
]
# That release had no test of this example.
USE_COMPOSE = """
import time
from agents import app

with app.sync.local():
    session = app.sync.session("s")
    session.delegate("count_words", "a b a")
    while not session.transcript():
        time.sleep(0.01)
    print(session.transcript())
"""


@pytest.fixture
def old(tmp_path):
    """Its docs, examples and tests, without its package."""
    folder = tmp_path / "first-release"
    folder.mkdir()
    wanted = "README.md", "docs", "examples", "tests", "pyproject.toml"
    run("git", "archive", "--output", folder / "all.tar", FIRST_RELEASE, *wanted, cwd=ROOT)
    run("tar", "-xf", "all.tar", cwd=folder)
    # These two use private names, which have moved since. None of the tests above needs the second.
    shutil.copy(ROOT / "tests/support/fleet.py", folder / "tests/support")
    (folder / "tests/workflows/conftest.py").unlink()
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return Wheel(tmp_path_factory.mktemp("wheel"))


@pytest.mark.heavy
@pytest.mark.timeout(600)
async def test_the_shell_snippets_of_the_first_release_still_run(old, wheel, fleet):
    """Its own tests run the tutorial's commands. The service `cli` of Compose is the `depute` command."""
    pages = [page for page in sorted(old.glob("docs/*.md")) if page.name != "tutorial.md"]
    lines = [line for page in pages for line in commands(*shell_snippets(page.read_text()))]
    exports = [line for line in lines if line.startswith("export")]
    runnable = [line for line in lines if line.startswith(("depute", "curl", "redis-cli", "docker compose run"))]
    *others, worker, beat = runnable
    assert (len(exports), len(runnable)) == (8, 16)

    samples = Samples(fleet, python=wheel.python)
    await samples.run(worker)
    await samples.run(beat)
    await samples.shell.until_healthy()
    printed = "".join([await samples.run(line) for line in others])

    assert [text for text in ("notes on fencing", "a drawing", "a review", '"to": 2') if text not in printed] == []
    wheel.run("-m", "tests.docs.exports", *exports, cwd=ROOT)  # it also fails if any of those ran another Depute


@pytest.mark.heavy
@pytest.mark.timeout(1800)
def test_every_example_and_snippet_of_the_first_release_still_runs(old, wheel):
    pages = old / "README.md", *old.glob("docs/*.md")
    programs = {str(path.relative_to(old)): path.read_text() for path in old.glob("examples/**/*.py")}
    for page in pages:
        snippets = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        programs |= {f"{page.name}, Python block {n}": text for n, text in enumerate(snippets, 1)}
    assert len(programs) == 38

    print(wheel.run("-m", "pytest", "-q", *TESTS, cwd=old))
    assert "count_words" in wheel.run("-c", USE_COMPOSE, cwd=old / "examples/compose")

    assert wheel.never_ran(programs, old / "tests") == []
