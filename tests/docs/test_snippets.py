"""The pages' Python snippets, run as they are printed. Those on agent libraries and HTTP are run by their own tests."""

import ast
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import AsyncMock

import pytest
from celery import Celery

import depute
from depute.testing import run
from tests.docs.pages import PAGES, blocks, execute
from tests.tasks.commands.repositories import git, make_repo

EXPORTS = {name: getattr(depute, name) for name in depute.__all__}


@asynccontextmanager
async def following(page):
    """Runs the page's first snippet, which declares its app, and gives its names and the other snippets."""
    first, *rest = blocks(f"docs/{page}.md")
    names = await execute([first], {})
    async with names["app"].local():
        yield names, rest


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_every_snippet_is_python_and_imports_only_what_is_exported(page):
    for snippet in blocks(page):
        compile(snippet, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for imported in re.findall(r"^from depute import (.+)", snippet, re.MULTILINE):
            assert set(imported.split(", ")) <= set(EXPORTS)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("delivery", "Look into fencing."),
        ("agents", "['Staging first.']"),
        ("limits", "Grant another 300?"),
        ("conversations", ""),
        ("named-limits", " acme 1200 0.012"),
        ("long-running", "7 by "),
    ],
)
async def test_the_examples_of_a_page_run(page, printed, capsys):
    async with following(page) as (names, rest):
        await execute(rest, names)

    assert printed in capsys.readouterr().out


async def test_the_examples_of_signals_ship_and_build(capsys):
    paying, building = blocks("docs/signals.md")[1:]
    names = await execute([blocks("docs/signals.md")[0], building], {})
    async with names["app"].local():
        await execute([paying], names)

    assert await run(names["build"], "main", signals={"built": {"passed": True}}) is True
    assert "Shipping a lamp, for 4200 cents.\nBuilding main" in capsys.readouterr().out


async def test_the_examples_of_schedules_run(capsys):
    async with following("schedules") as (names, rest):
        await execute(rest, names)

    assert capsys.readouterr().out.endswith(":30:00+00:00\n")


async def test_the_example_of_streaming_shows_its_reply(capsys):
    async with following("streaming") as (names, rest):
        await execute(rest, names)

    assert capsys.readouterr().out == "Leases expire.\n"


async def test_the_examples_of_values_come_back_whole_or_warn():
    async with following("values") as (names, (whole, changed, union)):
        await execute([whole], names)
        with pytest.warns(depute.ValueChanged, match="password"):
            await execute([changed], names)
        await execute([union], names)


def test_the_example_of_large_values_stores_an_object(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ran = subprocess.run([sys.executable, "-c", *blocks("docs/large-values.md")], capture_output=True, text=True)

    assert ran.stdout == "500000 characters in 1 object\n", ran.stderr


async def test_the_examples_of_steps_survive_a_replay():
    names = await execute(blocks("docs/steps.md"), {})

    assert (await run(names["researcher"], "leases")).endswith(": 1 pages")
    assert await run(names["blocking_researcher"], "leases") == 1
    assert await run(names["summarise"], "One. Two.") == "One"


async def test_the_example_of_a_replay_raises_what_production_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with following("checking-a-deploy") as (names, rest):
        attempt = await names["app"].session("s").delegate("researcher", "leases")
        with pytest.raises(depute.AttemptFailed):
            await attempt.result()
        (tmp_path / "failure.json").write_text(json.dumps(await attempt.export()))

    with pytest.raises(IndexError):
        (await execute(rest, names))["test_the_failure_of_friday"]()


async def test_the_examples_of_workflows_run_page_and_restore():
    async with following("workflows") as (names, rest):
        assert len((await names["main"]()).findings) == 4
        session = names["app"].session("s")
        source = await session.start(names["review"], {"files": ["a.py", "b.py", "c.py"]})
        await source.result()

        await execute(rest, EXPORTS | names | {"session": session, "run": source})


async def test_the_examples_of_workers_declare_what_they_say():
    app, pool, celery_class = depute.Depute(), AsyncMock(), partial(Celery, set_as_current=False)
    names = await execute(blocks("docs/workers.md"), EXPORTS | {"app": app, "pool": pool, "Celery": celery_class})

    async with app.local():
        attempts = [await app.session("s").delegate(name, "a") for name in ("transcribe", "deploy")]
        records = [await attempt.record() for attempt in attempts]

    assert [record.queue for record in records] == ["gpu", "depute.deploy"]
    assert [name for name, *_ in pool.mock_calls] == ["open", "close"]
    assert "depute.run" in names["celery"].tasks


@pytest.mark.heavy
async def test_the_examples_of_commands_run(tmp_path, capsys):
    (tmp_path / "test_shop.py").write_text("def test_shop(): pass")
    for command in ("init -b main", "add .", "-c user.name=a -c user.email=a@example.com commit -m shop"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    snippets = [snippet.replace("/srv/repos/shop", str(tmp_path)) for snippet in blocks("docs/commands.md")]
    app = depute.Depute()

    async with app.local():
        await execute(snippets, EXPORTS | {"app": app, "session": app.session("s"), "token": "t"})

    printed = capsys.readouterr().out
    assert "1 passed" in printed and "42" in printed and "got y" in printed


@pytest.mark.heavy
async def test_the_examples_of_worktrees_merge_a_fix(tmp_path, capsys):
    git(tmp_path, "clone", "--bare", make_repo(tmp_path / "first", {"README": ""}), "remote.git")
    git(tmp_path, "clone", "-c", "user.name=a", "-c", "user.email=a@example.com", "remote.git", "shop")

    async with following("worktrees") as (names, rest):
        await execute([snippet.replace("/srv/repos", str(tmp_path)) for snippet in rest], names)

    assert capsys.readouterr().out == "Fixed the cart.\n\n"


async def test_the_example_of_secrets_redacts_unless_told_not_to(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "")
    names = await execute(blocks("docs/secrets.md"), {})

    assert await run(names["read_code"]) == ["import [redacted]\n", "import postgres\n"]


@pytest.mark.heavy
def test_the_example_of_a_tracer_provider_prints_the_readmes_spans():
    program = blocks("docs/telemetry.md")[0] + blocks("README.md")[0]

    printed = subprocess.check_output([sys.executable, "-c", program], text=True)

    assert '"name": "subagent count_words"' in printed and "step 'split'" in printed


@pytest.mark.heavy
def test_the_example_tests_pass(tmp_path):
    app, alone, conftest, whole, advancing = blocks("docs/testing.md")
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_example.py").write_text(app + alone + whole + advancing)

    argv = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert "3 passed" in done.stdout, done.stdout + done.stderr
