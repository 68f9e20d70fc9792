"""`depute dev --reload`."""

import os
import signal

import pytest

from tests.cli.leftovers import descendants, until_gone
from tests.support.waiting import until

APP = """
import asyncio

from depute import Depute
from tests.support.marks import mark
from wording import WORD

app = Depute()


async def work():
    mark(WORD)
    while WORD == "old":
        await asyncio.sleep(1)


@app.subagent()
async def job(ctx) -> list[str]:
    first = await ctx.step("first", lambda: WORD)
    await ctx.step("work", work)
    return [first, WORD]
"""


async def test_reload_needs_an_app_that_exists(depute, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (await depute("dev", "--reload")).refused(2, "--reload needs your app")
    assert (await depute("-A", "no_such_module", "dev", "--reload")).refused(2, "there is no module")


def test_only_the_projects_python_files_count_and_their_bytecode_goes(tmp_path, monkeypatch):
    from py_compile import compile as compile_file

    from depute.cli.reloading import watching

    monkeypatch.chdir(tmp_path)
    others = [tmp_path / name for name in ("notes.txt", ".depute/a.py", ".venv/b.py", "env/site-packages/c.py")]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "code.py").write_text("A = 1")
    bytecode = compile_file("code.py")
    with watching() as changes:
        for path in (*others, tmp_path / "code.py"):
            path.write_text("A = 2")
        assert next(filter(None, changes)) == ["code.py"]
    assert not os.path.exists(bytecode)


@pytest.mark.heavy
async def test_a_save_restarts_the_worker_on_the_same_redis_and_mends_a_syntax_error(fleet, depute, monkeypatch):
    monkeypatch.chdir(fleet.folder)
    (fleet.folder / "reloaded.py").write_text(APP)
    wording = fleet.folder / "wording.py"
    wording.write_text("WORD = (")

    async def until_said(text, times=1):
        await until(lambda: dev.poll() is not None or dev.log.read_text().count(text) >= times, text)
        assert dev.poll() is None

    def redis_pids():
        return [one.pid for one in descendants(dev) if "redis-server" in one.name()]

    async def is_served():
        return "job" in (await depute("workers")).out

    dev = fleet.spawn("-m", "depute", "-A", "reloaded:app", "dev", "--reload")
    await until_said("waiting for the next save")
    assert "SyntaxError" in dev.log.read_text()
    wording.write_text("WORD = 'old'")
    await until(is_served)
    attempt_id = (await depute("delegate", "job")).out.strip()
    old_worker, redis = await fleet.until_marked("old"), redis_pids()

    wording.write_text("\nWORD = = 1")
    await until_said("the worker exited with code 2; waiting for the next save")
    assert "SyntaxError: invalid syntax (wording.py, line 2)" in dev.log.read_text()
    wording.write_text("WORD = 'new'")
    assert await fleet.until_marked("new") != old_worker

    async def result():
        return (await depute("show", attempt_id, "--json")).json.get("result")

    assert await until(result) == ["old", "new"]
    assert redis_pids() == redis != []
    children = descendants(dev)
    dev.send_signal(signal.SIGINT)
    assert await fleet.until_exited(dev) == 0
    await until_gone(children)
