import asyncio
import json

import pytest
from pydantic import BaseModel

from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until
from tests.tasks.commands.reading import client_of, until_execution, until_printed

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
