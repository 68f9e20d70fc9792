import asyncio
import re
import signal
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from depute import (
    AttemptCancelled,
    AttemptFailed,
    CommandFailed,
    Conflict,
    Depute,
    InvalidInput,
    LimitExceeded,
    NotFound,
    testing,
)
from depute.tasks.core.unwrapping import unwrap
from tests.apps.commands import STUBBORN
from tests.support.waiting import until, until_record
from tests.tasks.commands.reading import is_alive, text_of, until_execution, until_printed


def python(code):
    return [sys.executable, "-Suc", code]


async def run(app, function, **options):
    """The function's result as a subagent. Its own assertions come back as the attempt's error."""
    return await (await app.session("s").delegate(app.subagent(**options)(function))).result(60)


async def pids_of(attempt, families=1):
    async def printed():
        found = re.findall(r"pids (\d+) (\d+) end", await text_of(attempt, follow=False))
        return len(found) >= families and [int(pid) for pair in found for pid in pair]

    return await until(printed, "the pids")


async def until_dead(pids):
    await until(lambda: not any(map(is_alive, pids)), "the end of the process group")


async def test_a_command_gets_its_arguments_input_folder_and_environment(app, tmp_path, monkeypatch):
    monkeypatch.setenv("DROPPED", "here")
    script = 'cat; pwd; echo "$ADDED${DROPPED-} $1" >&2'

    async def body(ctx) -> str:
        argv = ["sh", "-c", script, "sh", "$(id); `x` *"]
        return (await ctx.exec(argv, input="in\n", cwd=tmp_path, env={"ADDED": "é", "DROPPED": None})).output

    assert await run(app, body) == f"in\n{tmp_path}\né $(id); `x` *\n"
    [record] = (await app.session("s").executions.list()).records
    assert (record.process_status, record.exit_code, record.cwd) == ("exited", 0, str(tmp_path))


async def test_a_failing_command_raises_unless_unchecked(app):
    async def body(ctx) -> None:
        with pytest.raises(CommandFailed, match=r"exited with code 3; its output ends:\nbroken") as raised:
            await ctx.exec(["sh", "-c", "echo broken; exit 3"])
        assert (raised.value.exit_code, raised.value.output) == (3, "broken\n")
        assert (await ctx.exec(["sh", "-c", "kill -9 $$"], check=False)).exit_code == -9

    await run(app, body)


async def test_bad_commands_are_refused_and_leave_no_record(app, tmp_path):
    async def body(ctx) -> None:
        for error, message, argv, options in [
            (NotFound, "no executable program 'no-such-program'", ["no-such-program"], {}),
            (NotFound, "no executable program", [tmp_path], {}),
            (NotFound, "no folder", ["true"], {"cwd": tmp_path / "gone"}),
            (InvalidInput, "no shell", "ls -l", {}),
            (InvalidInput, "argv", [], {}),
            (InvalidInput, "NUL", ["echo", "a\0"], {}),
            (InvalidInput, "argv", ["echo", "\ud800"], {}),
            (InvalidInput, "input", ["cat"], {"input": "\ud800"}),
            (InvalidInput, "env", ["true"], {"env": {"A=B": "c"}}),
            (InvalidInput, "did you mean 'timeout'", ["true"], {"timout": 1}),
            (InvalidInput, "regular expression", ["true"], {"detect": {"busy": "("}}),
        ]:
            with pytest.raises(error, match=message):
                await ctx.exec(argv, **options)

    await run(app, body)
    assert (await app.session("s").executions.list()).records == []


async def test_a_command_that_the_system_will_not_start_says_why_and_leaks_nothing(app):
    async def body(ctx) -> None:
        await ctx.exec(["true"], pty=True)
        before = psutil.Process().num_fds()
        for pty in (False, True):
            await ctx.exec(["true"], pty=pty, input="unread" * 100_000)
            with pytest.raises(LimitExceeded, match="too long"):
                await ctx.exec(["true", "x" * 3_000_000], pty=pty)
        await until(lambda: psutil.Process().num_fds() <= before, "the closing of its pipes")

    await run(app, body)
    assert await app.session("s").executions.pending() == []


async def test_split_characters_and_secrets_and_bytes_that_are_no_text_are_stored_safely(app):
    code = r"""
import os, sys
secret = os.environ["MY_TOKEN"].encode()
for piece in (b"\xff one \xf0\x9f", b"\x99\x82 two " + secret[:5], secret[5:] + b" \xe2"):
    os.write(1, piece)
    sys.stdin.readline()
"""

    async def body(ctx) -> str:
        execution = await ctx.exec([*python(code), "s3cr3t-value"], env={"MY_TOKEN": "s3cr3t-value"}, background=True)
        for word in ("one", "two"):
            await until(lambda word=word: word in execution.output)
            await execution.send("\n")
        await execution.wait()
        return execution.output

    assert await run(app, body) == "\ufffd one 🙂 two [redacted] \ufffd"
    [record] = (await app.session("s").executions.list()).records
    assert (await app.session("s").executions.read(record.execution_id)).text == "\ufffd one 🙂 two [redacted] \ufffd"
    assert record.prompt_receipt.number == 2


async def test_a_secret_in_the_arguments_is_not_in_the_label_or_the_error(app):
    async def body(ctx) -> None:
        await ctx.exec(["false", "--token=s3cr3t-value"], env={"MY_TOKEN": "s3cr3t-value"})

    with pytest.raises(AttemptFailed, match=re.escape("false --token=[redacted] exited")):
        await run(app, body)


@pytest.mark.parametrize("file_limit", [10**8, 5000])
async def test_a_flood_keeps_its_end_in_the_record_and_its_head_in_a_bounded_file(local, file_limit):
    app = await local(max_output_bytes=32_000, max_dropped_output_bytes=file_limit)
    whole = "".join(f"{number}\n" for number in range(1, 500_001))

    async def body(ctx) -> str:
        execution = await ctx.exec(["seq", "500000"])
        assert execution.output_truncated
        return execution.output

    assert await run(app, body) == whole[-16_384:]
    session = app.session("s")
    [record] = (await session.executions.list()).records
    assert (record.retained_end, record.output_coverage) == (len(whole), "partial")
    assert 28_000 <= record.retained_bytes <= 32_000
    assert (await session.executions.read(record.execution_id, limit=65_536)).text == whole[record.retained_start :]
    file = Path(record.dropped_output_file)
    assert file.read_text() == whole[: min(record.retained_start, file_limit)]
    assert (await anext(app.attempt(record.attempt_id).output())).gap

    await session.delete()
    await until(lambda: not file.exists(), "the removal of the file")


async def test_a_flood_is_not_held_in_the_workers_memory(local):
    app = await local(max_output_bytes=32_000, max_dropped_output_bytes=1000)
    size = 32 * 2**20

    async def peak(ctx):
        tracemalloc.start()
        try:
            await ctx.exec(["head", "-c", str(size), "/dev/zero"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    async def body(ctx) -> int:
        # The peak is the whole process's, so one allocation elsewhere can spoil a reading. A flood would be in both.
        return min(await peak(ctx), await peak(ctx))

    assert await run(app, body) < size / 16


@pytest.mark.parametrize("pty", [False, True])
async def test_other_attempts_finish_beside_an_endless_flood(local, pty):
    app = await local(max_dropped_output_bytes=1000)
    flood = await app.session("flood").delegate(app.command("flood", ["yes"], pty=pty))
    await until_execution(app.session("flood"), output_truncated=True)

    async def body(ctx) -> str:
        return (await ctx.exec(["echo", "calm"])).output

    assert await run(app, body) == "calm\n"
    assert (await flood.record()).generation == 1


async def test_output_puts_commands_between_the_lines_that_were_logged_around_them(app):
    @app.subagent()
    def body(ctx) -> None:
        ctx.exec(["echo", "one"])
        ctx.log("two\n")
        cat = ctx.exec(["cat"], background=True)
        cat.send("three\n")
        assert (cat.wait(), cat.output) == (0, "three\n")
        with pytest.raises(Conflict, match="closed"):
            cat.send("late")
        ctx.log("four\n")
        ctx.exec(["echo", "five"])
        ctx.log("six\n")

    attempt = await app.session("s").delegate(body)
    await attempt.result(30)

    pages = [page async for page in attempt.output()]
    assert "".join(page.text for page in pages) == "one\ntwo\nthree\nfour\nfive\nsix\n"
    for index, page in enumerate(pages):
        assert await text_of(attempt, cursor=page.next_cursor) == "".join(later.text for later in pages[index + 1 :])


async def test_a_retry_runs_the_failed_command_again_and_not_the_finished_one(app, tmp_path):
    async def body(ctx) -> str:
        await ctx.exec(["sh", "-c", "echo good >> runs"], cwd=tmp_path)
        await ctx.exec(["sh", "-c", "echo flaky >> runs; test $(wc -l < runs) -gt 2"], cwd=tmp_path)
        return (tmp_path / "runs").read_text()

    assert await run(app, body, retries=1) == "good\nflaky\nflaky\n"


async def test_a_workflows_nodes_run_commands_and_a_replay_repeats_none_of_their_lines(local):
    app = await local(unload_seconds=0)

    class State(BaseModel):
        said: str = ""

    flow = app.workflow("flow", State)

    @flow.node()
    async def speak(ctx, state):
        await ctx.log("log\n")
        execution = await ctx.exec(["echo", "command"])
        await ctx.ask("Go on?")
        return {"said": execution.output}

    session = app.session("s")
    started = await session.start(flow)
    attempt = app.attempt((await started.status()).attempt_id)
    await until_record(attempt, execution_status="waiting", owner_lease=None)
    await session.answer((await session.questions())[0].id, True)

    assert (await started.result(30)).said == "command\n"
    assert await text_of(attempt) == "log\ncommand\n"


async def test_a_continuation_logs_and_runs_commands_and_its_retry_repeats_neither(app):
    turns = asyncio.Queue()

    @app.continuation()
    async def wake(turn) -> None:
        await turn.log("log\n")
        await turn.exec(["echo", "command"])
        assert turn.generation > 1
        await turn.exec(["sleep", "600"], background=True)
        turns.put_nowait(turn.attempt_id)

    session = app.session("s")
    await session.delegate(app.command("child", ["true"]), "")

    assert await text_of(app.attempt(await turns.get())) == "log\ncommand\n"
    assert (await until_execution(session, label="sleep 600")).exit_code == -signal.SIGTERM


async def test_a_trial_run_replays_commands_without_running_them_again(tmp_path):
    @Depute().subagent()
    async def body(ctx) -> str:
        await ctx.log("log\n")
        await ctx.exec(["sh", "-c", "echo ran >> runs"], cwd=tmp_path)
        return (await ctx.exec(["sh", "-c", "echo $$"])).output

    assert int(await testing.run(body))
    assert (tmp_path / "runs").read_text() == "ran\n"


async def test_commands_need_their_capability_and_read_only_denies_those_that_write(app):
    async def lacking(ctx) -> None:
        await ctx.exec(["true"], writes=False)

    async def reader(ctx) -> None:
        await ctx.exec(["echo", "read"], writes=False)
        await ctx.exec(["true"])

    for function, options in ((lacking, {"capabilities": ["delegate"]}), (reader, {"isolation": "read_only"})):
        with pytest.raises(AttemptFailed, match=r"\(denied\)"):
            await run(app, function, **options)

    assert [record.label for record in (await app.session("s").executions.list()).records] == ["echo read"]


async def test_when_every_record_is_running_a_new_command_is_refused(local):
    async def body(ctx) -> None:
        server = await ctx.exec(["sleep", "600"], background=True)
        with pytest.raises(LimitExceeded, match="max_executions"):
            await ctx.exec(["true"])
        await server.kill()
        assert await server.wait() == -signal.SIGTERM
        await ctx.exec(["true"])

    await run(await local(max_executions=1), body)


async def test_a_live_command_keeps_its_attempt_running_and_in_memory(local):
    app = await local(unload_seconds=0)

    async def body(ctx) -> int:
        server = await ctx.exec(["cat"], background=True)
        await ctx.sleep(0.2)
        timeline = (await app.attempt(ctx.attempt_id).record()).timeline
        assert [transition.event for transition in timeline] == ["accepted", "running"]
        return await server.wait()

    assert await run(app, body) == 0


@pytest.mark.parametrize("pty", [False, True])
@pytest.mark.parametrize("cause", ["cancel", "own timeout", "step timeout", "deadline", "fence", "return"])
async def test_no_process_of_the_group_survives(local, cause, pty):
    app = await local(cancel_grace_seconds=0.4)
    go_on = asyncio.Event()

    @app.subagent(timeout=600)
    async def body(ctx) -> None:
        await ctx.exec(["true"], pty=pty)  # so that no first use eats into a timeout
        if cause == "return":
            await ctx.exec(STUBBORN, pty=pty, background=True)
            await go_on.wait()
        elif cause == "step timeout":
            await ctx.step("slow", lambda: ctx.exec(STUBBORN, pty=pty), timeout=2)
        else:
            await ctx.exec(STUBBORN, pty=pty, timeout=2 if cause == "own timeout" else None)

    attempt = await app.session("s").delegate(body)
    pids = await pids_of(attempt)
    go_on.set()
    if cause == "cancel":
        await attempt.cancel()
    elif cause == "deadline":
        unwrap(app).store.clock_shift = 601_000
    elif cause == "fence":
        await app.session("s").delete()

    await until_dead(pids)
    if cause == "return":
        await attempt.result(30)
        assert (await until_execution(app.session("s"), process_status="exited")).exit_code == -signal.SIGKILL
    elif cause != "fence":
        with pytest.raises(AttemptFailed, match="was cancelled" if cause == "cancel" else "TimeoutError"):
            await attempt.result(30)


async def test_a_cancelled_command_may_clean_up_and_its_exit_is_recorded(local):
    app = await local(cancel_grace_seconds=60)
    script = "trap 'echo cleaned; exit 7' TERM; echo ready; while :; do sleep 0.05; done"
    attempt = await app.session("s").delegate(app.command("tidy", ["sh", "-c", script]))
    await until_printed(attempt, "ready")

    await attempt.cancel()

    with pytest.raises(AttemptCancelled):
        await attempt.result(30)
    assert (await text_of(attempt)).endswith("cleaned\n")
    assert (await until_execution(app.session("s"), process_status="exited")).exit_code == 7


async def test_what_a_command_leaves_behind_ends_with_it_and_a_turn_ends_its_commands(app):
    async with app.session("s").turn() as turn:
        left = int((await turn.exec(["sh", "-c", "sleep 600 & echo $!"])).output)
        server = await turn.exec(["sh", "-c", "echo $$; exec sleep 600"], background=True)
        pid = int(await until(lambda: server.output))
        await until_dead([left])

    assert not is_alive(pid)
    assert (await app.session("s").executions.get(server.execution_id)).process_status == "exited"


@pytest.mark.parametrize("how", ["killed", pytest.param("frozen past its lease", marks=pytest.mark.heavy)])
async def test_a_lost_workers_commands_end_become_unknown_and_run_again(fleet, how):
    module = fleet.load("commands", cancel_grace_seconds=0.4)
    first = await fleet.worker()
    session = module.app.session("s")
    attempt = await session.delegate(module.family)
    pids = await pids_of(attempt, families=2)
    before = await text_of(attempt, follow=False)

    first.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
    if how == "killed":
        await until_dead(pids)
    await fleet.worker()

    assert before.startswith(await attempt.result(60))
    first.send_signal(signal.SIGCONT)
    await until_dead(pids)
    records = (await session.executions.list()).records
    states = sorted((record.command_generation, record.process_status) for record in records)
    assert states == [(1, "exited"), (1, "unknown"), (1, "unknown"), (2, "exited"), (2, "exited")]
    assert all(record.exit_code is None and "lost" in record.unknown_reason for record in records[2:4])
    assert sum([page.restarted async for page in attempt.output()]) == 1


async def test_a_background_command_ends_with_its_node_and_outlives_a_step(app):
    class State(BaseModel):
        rounds: int = 0

    flow = app.workflow("flow", State)

    @flow.node(each=lambda state: ["quick", "slow"])
    async def serve(ctx, state, item):
        async def start():
            await ctx.exec(["cat"], background=True, label=item)

        await ctx.step("start", start)
        if item == "slow":
            await until_execution(app.session("s"), label="quick", process_status="exited")
        assert [record.process_status for record in await records(item)] == ["running"]

    @flow.node(after=serve)
    async def check(ctx, state):
        assert {record.exit_code for record in await records("quick", "slow")} == {-signal.SIGTERM}

    async def records(*labels):
        return [record for record in (await app.session("s").executions.list()).records if record.label in labels]

    await (await app.session("s").start(flow)).result(60)
