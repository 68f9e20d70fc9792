import asyncio
import json

import pytest
from pydantic import BaseModel

from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until
from tests.tasks.commands.reading import client_of, until_execution, until_printed
from tests.tasks.commands.repositories import make_repo

HOSTILE = "\x1b[31mred\x1b[0m \x1b]0;title\x07[bold]text\x1b[2J\n"


@pytest.fixture(autouse=True)
def store_url(app, monkeypatch):
    monkeypatch.setenv("DEPUTE_REDIS_URL", unwrap(app).store.url)


async def test_stored_text_drives_no_terminal_unless_raw(app, depute):
    attempt = await app.session("s").delegate(app.command("say", ["printf", "%s", "{input}"]), HOSTILE)
    await attempt.result(30)

    assert (await depute("logs", attempt.id)).out == "red [bold]text\n"
    assert (await depute("logs", attempt.id, "--raw")).out == HOSTILE
    assert (await depute("logs", attempt.id, "--json")).json["text"] == HOSTILE
    listed = await depute("executions", "s")
    assert listed.row("exe_").split()[1:4] == [attempt.id, "exited", "0"] and "\x1b" not in listed.out
    assert (await depute("executions", "s", "--pending", "--json")).json == []
    assert (await depute("logs", attempt.id, "--screen")).refused(3, "has no screen")
    assert (await depute("logs", "nobody")).refused(3, "there is no attempt")


async def test_logs_shows_what_there_is_and_follows_to_the_end_on_request(app, depute):
    attempt = await app.session("s").delegate(app.command("ask", ["sh", "-c", "echo one; head -1"]))
    await until_printed(attempt, "one")
    assert (await depute("logs", attempt.id)).out == "one\n"

    following = asyncio.create_task(depute("logs", attempt.id, "-f"))
    await until(lambda: client_of(app).keys("*:listeners:output:*"), "the follower's wait")
    await attempt.steer("two")

    assert await following == (0, "one\ntwo\n", "")


async def test_logs_takes_a_runs_id_for_its_latest_occurrence(app, depute):
    class State(BaseModel):
        pass

    flow = app.workflow("flow", State)

    @flow.node()
    async def speak(ctx, state):
        await ctx.log("said\n")

    run = await app.session("s").start(flow)

    assert await depute("logs", run.id, "-f") == (0, "said\n", "")


async def test_the_screen_is_shown_as_rendered_and_followed_to_its_last_frame(app, depute):
    script = r"printf 'wrong\rright> '; read answer; printf '\033[H\033[2Jdone'"
    attempt = await app.session("s").delegate(app.command("draw", ["sh", "-c", script], pty=True))
    await until_execution(app.session("s"), turn_state="awaiting_input")
    assert (await depute("logs", attempt.id, "--screen")).out == "right>\n"
    assert "awaiting_input" in (await depute("executions", "s")).row("exe_")

    following = asyncio.create_task(depute("logs", attempt.id, "--screen", "-f", "--json"))
    await until(lambda: client_of(app).keys("*:listeners:executions:*"), "the follower's wait")
    await attempt.steer("go")

    frames = [json.loads(line)["text"] for line in (await following).out.splitlines()]
    assert (frames[0], frames[-1]) == ("right>", "done")


async def test_logs_of_a_tree_marks_each_line_and_follows_descendants_that_begin_later(app, depute):
    leaf = app.command("leaf", ["sh", "-c", r"printf '\033[31mle'; sleep 0.1; printf 'af\nno line end'"])

    @app.subagent()
    async def middle(ctx) -> str:
        await (child := await ctx.delegate(leaf)).result()
        return child.id

    @app.subagent()
    async def root(ctx) -> str:
        await ctx.log("root\n")
        await ctx.receive("go")
        return await (await ctx.delegate(middle)).result()

    attempt = await app.session("s").delegate(root)
    await (await app.session("s").delegate(leaf)).result(30)
    following = asyncio.create_task(depute("logs", attempt.id, "--tree", "-f"))
    await until(lambda: client_of(app).keys("*:listeners:output:*"), "the follower's wait")
    await attempt.signal("go")
    last = await attempt.result(30)

    expected = (0, f"root {attempt.id} | root\nleaf {last} | leaf\nleaf {last} | no line end\n", "")
    assert await following == expected
    assert await depute("logs", attempt.id, "--tree") == expected
    pages = (await depute("logs", attempt.id, "--tree", "--json")).out.splitlines()
    assert {json.loads(page)["attempt_id"] for page in pages} == {attempt.id, last}
    assert (await depute("logs", attempt.id, "--tree", "--screen")).refused(2, "--screen")


async def test_delegate_and_start_take_a_worktree_and_show_prints_it(app, depute, tmp_path, monkeypatch):
    class State(BaseModel):
        text: str = ""

    app.command("read", ["cat", "file"])
    app.workflow("flow", State).node(name="read")(lambda ctx, state: {"text": (ctx.workspace / "file").read_text()})
    monkeypatch.chdir(make_repo(tmp_path / "repo", {"file": "committed"}))
    (tmp_path / "repo/file").write_text("not committed")
    await until(lambda: client_of(app).hlen("depute:{default}:catalogue") == 2, "the catalogue")

    done = (await depute("delegate", "read", "", "--worktree", ".", "--snapshots", "--wait", "--json")).json
    started = (await depute("start", "flow", "--worktree", ".", "--ref", "main", "--wait", "--json")).json

    assert (done["result"], started["result"]) == ("committed", {"text": "committed"})
    shown, workspace = await depute("show", done["record"]["attempt_id"]), done["record"]["workspace"]
    assert workspace["path"] in shown.row("Worktree") and workspace["branch"] in shown.row("Branch")
    assert (await depute("delegate", "read", "--remote", "origin")).refused(2, "need --worktree")
