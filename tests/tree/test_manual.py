import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from depute.testing import run

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)


async def execute(page):
    """Runs the page's declarations, and then the snippets that await, in order, on its app."""
    names = {"__name__": page}
    codes = [compile(text, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for text in snippets(page)]
    awaiting = [code for code in codes if code.co_flags & inspect.CO_COROUTINE]
    for code in codes:
        if code not in awaiting:
            exec(code, names)
    async with names["app"].local():
        for code in awaiting:
            await eval(code, names)
    return names


@pytest.mark.parametrize(("page", "printed"), [("delivery", "Look into fencing."), ("agents", "['Staging first.']")])
async def test_the_examples_of_a_page_run(page, printed, capsys):
    await execute(page)

    assert printed in capsys.readouterr().out


async def test_the_assertion_in_the_example_of_limits_holds():
    await execute("limits")


@pytest.mark.heavy
def test_the_example_tests_pass(tmp_path):
    app, alone, conftest, whole = snippets("testing")
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_example.py").write_text(app + alone + whole)

    argv = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert "2 passed" in done.stdout, done.stdout + done.stderr


async def test_the_examples_of_steps_survive_a_replay():
    names = await execute("steps")

    assert (await run(names["researcher"], "leases")).endswith(": 1 pages")
    assert await run(names["blocking_researcher"], "leases") == 1
    assert await run(names["summarise"], "One. Two.") == "One"
