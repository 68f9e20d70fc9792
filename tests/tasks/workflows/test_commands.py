"""The commands know only the Redis URL, so all that they do goes through the catalogue."""

import asyncio
import os
import pty
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from depute import Goto, Sequence
from tests.tasks.workflows.conftest import failure


@pytest.fixture
def served(lab, monkeypatch, request):
    lab.add("plan", {"text": "red\x1b[31m [bold]", "table": {"k": 1}})
    lab.add("check", after="plan", each=lambda state: range(2))

    @lab.flow.node(after="check", name="end", when=lambda state, outcomes: True)
    async def judge(ctx, state):
        if state.n == 1:
            await ctx.ask("Ship it?")
        return Goto("check", update={"n": 0}) if state.n == 2 else None

    @lab.app.subagent()
    async def plain(ctx) -> None: ...

    @asynccontextmanager
    async def serving():
        async with lab.app.local():
            monkeypatch.setenv("DEPUTE_REDIS_URL", lab.store.url)
            yield request.getfixturevalue("depute")

    return serving()


async def test_start_prints_the_id_or_with_wait_the_progress_and_the_final_state(lab, served):
    async with served as cli:
        started = await cli("start", "flow", "--key", "k", "--session", "s")
        waited = await cli("start", "flow", "--key", "k", "--session", "s", "--wait")
        as_json = await cli("start", "flow", '{"total": 5}', "--wait", "--json")

        assert (started.code, waited.code, waited.json["log"]) == (0, 0, ["check0", "check1"])
        assert started.out.strip() in waited.err
        assert "end: success" in waited.err
        assert (as_json.json["result"]["total"], as_json.json["run"]["outcome"]) == (5, "success")
        assert [row.run_id for row in await lab.session.rail()] == [started.out.strip()]
        assert await lab.app.session("cli").rail() == []


async def test_a_wait_shows_what_the_run_waits_for_and_may_give_up(lab, served):
    async with served as cli:
        run = await lab.start({"n": 1}, key="k")
        question = await lab.question()

        waited = await cli("start", "flow", '{"n": 1}', "--key", "k", "--session", "s", "--max-wait", 0.3)

        assert (waited.code, waited.out) == (6, "")
        assert waited.err.count("end: running") == waited.err.count(f"Ship it? (depute answer {question.id}") == 1
        assert (await cli("resume", run.id)).refused(4, "under way")


async def test_on_a_terminal_the_nodes_are_a_table_that_is_redrawn(lab, served, monkeypatch):
    screen, terminal = pty.openpty()
    shown = bytearray()

    def read():
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown.extend(data)

    async with served as cli:
        reading = asyncio.create_task(asyncio.to_thread(read))
        with open(terminal, "w") as stderr, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stderr)
            patch.setenv("TERM", "xterm")
            waited = await cli("start", "flow", "--wait")
        await reading
        os.close(screen)

    assert waited.json["log"] == ["check0", "check1"]
    assert b"completed, success" in shown
    assert b"\x1b[2K" in shown


async def test_history_shows_what_each_checkpoint_changed(lab, served):
    async with served as cli:
        run_id = (await cli("start", "flow", '{"n": 2}', "--wait", "--json")).json["run"]["run_id"]
        shown, first = await cli("history", run_id), await cli("history", run_id, "-n", 2)
        rest = await cli("history", run_id, "--cursor", first.err.split()[-1], "--json")

    def row(sequence):
        return " ".join(shown.row(f"{sequence} ").split()[2:])

    assert row(1) == 'action plan #0 text = "red\\u001b[31m [bold]"; table.k = 1'
    assert row(3) == "action end #3 -> check n = 0"
    assert row(4) == 'action check #4-5 log += ["check0","check1"]'
    assert row(6) == "terminal success"
    assert [one["sequence"] for one in rest.json["checkpoints"]] == [2, 3, 4, 5, 6]


async def test_a_failed_run_is_resumed_or_restored(lab, served):
    lab.broken = {"check1"}
    async with served as cli:
        failed = await cli("start", "flow", "--wait", "--json")
        run_id, attempt_id = failed.json["run"]["run_id"], failed.json["run"]["attempt_id"]
        lab.broken = set()
        assert (failed.code, failed.json["result"]) == (1, None)
        assert f"depute resume {run_id}" in failed.err
        assert "check #1-2 (RuntimeError: check1 broke)" in (await cli("history", attempt_id)).row("2 ")

        planned = await cli("restore", run_id, "--action", 0, "--overrides", '{"log": ["mine"]}')
        assert (await lab.app.workflow_run(planned.out.strip()).status()).occurrence == 0
        assert (await cli("resume", planned.out.strip(), "--wait")).json["log"] == ["mine", "check0", "check1"]
        lab.calls.clear()
        await cli("restore", run_id, "--sequence", 1, "--position", "at_saved", "--wait")
        assert lab.calls == {"plan": 1, "check0": 1, "check1": 1}
        lab.calls.clear()
        assert (await cli("resume", attempt_id, "--wait")).code == 0
        assert lab.calls == {"check1": 1}
        assert await lab.app.session("cli").rail() == []


async def test_graph_prints_mermaid_and_for_a_run_its_states(lab, served):
    lab.broken = {"plan"}
    async with served as cli:
        await failure(run := await lab.start())

        assert (await cli("graph", "flow")).out.splitlines() == [
            "flowchart TD",
            '    n0["plan"]',
            '    n1[["check<br/>(each)"]]',
            '    n2["end<br/>(when)"]',
            "    n0 --> n1",
            "    n1 -.-> n2",
        ]
        assert 'n1[["check<br/>(each, blocked)"]]' in (await cli("graph", run.id)).out


async def test_bad_input_is_one_line_and_writes_nothing(lab, served):
    async with served as cli:
        run, attempt = await lab.start(), await lab.session.delegate("plain")
        await lab.session.wait()

        for arguments, code, cause in [
            (["start", "flwo"], 3, "did you mean 'flow'"),
            (["start", "plain"], 2, "not a workflow"),
            (["start", "flow", "[1]"], 2, "must be a JSON object"),
            (["start", "flow", '{"n": '], 2, "not valid JSON"),
            (["start", "flow", '{"n": "x"}'], 2, "n: 'x' is not of type"),
            (["start", "flow", '{"txet": ""}'], 2, "did you mean 'text'"),
            (["history", "run_gone"], 3, "no workflow run"),
            (["history", attempt.id], 2, "not of a workflow"),
            (["history", run.id, "--cursor", "x"], 2, "cursor is mangled"),
            (["resume", run.id], 4, "has succeeded"),
            (["restore", run.id, "--sequence", 1, "--action", 1], 2, "either"),
            (["restore", run.id, "--sequence", 99], 3, "no checkpoint with sequence 99"),
            (["restore", run.id, "--sequence", 99, "--overrides", '{"n": "x"}'], 2, "n: 'x' is not of type"),
            (["restore", run.id, "--position", "x"], 2, "at_saved"),
            (["graph", "plain"], 2, "not a workflow"),
        ]:
            assert (outcome := await cli(*arguments)).refused(code, cause), outcome
        assert await lab.app.session("cli").processes() == []


async def test_show_lists_the_nodes_and_like_cancel_takes_the_id_of_a_run(lab, served):
    async with served as cli:
        run = await lab.start({"n": 1})
        question = await lab.question()
        planned = await lab.restore("run_gone", fallback={})

        for id in (run.id, question.attempt_id):
            assert (await cli("show", id)).row("end ").split() == ["end", "running", "check"]
        assert (await cli("show", planned.id)).row("plan ").split() == ["plan", "pending"]
        assert (await cli("cancel", run.id)).code == 0
        await failure(run)
        assert (await cli("show", run.id, "--json")).json["run"]["outcome"] == "cancellation"
        await run.delete()
        assert (await cli("show", question.attempt_id, "--json")).json["run"] is None


async def test_ps_lists_a_restored_run_until_it_is_resumed_cancelled_or_deleted(lab, served):
    async def planned(*options):
        return [run["run_id"] for run in (await cli("ps", "--json", *options)).json["planned"]]

    async with served as cli:
        source = await lab.start(delay=1000)
        waiting, resumed, cancelled, deleted = [await lab.restore(source, checkpoint=Sequence(0)) for _ in range(4)]
        await resumed.resume(), await cancelled.cancel(), await deleted.delete()

        assert await planned() == await planned("-s", "s") == [waiting.id]
        assert await planned("-s", "other") == await planned("-n", "plain") == await planned("--status", "failed") == []
        assert "depute resume" in (await cli("ps")).row(waiting.id)
