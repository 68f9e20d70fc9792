"""What a command's record says, and how long it lasts."""

import pytest

from depute import NotFound
from tests.support.waiting import PATIENCE, until
from tests.tasks.commands.reading import until_execution


async def test_a_record_and_its_output_outlast_the_attempt(local):
    app = await local(retention_seconds=0, record_retention_seconds=0, sweep_seconds=0.02)
    session = app.session("s")
    attempt = await session.delegate(app.command("greet", ["echo", "hello"]), "")
    await attempt.result(PATIENCE)

    async def is_gone():
        try:
            await attempt.record()
        except NotFound:
            return True

    await until(is_gone, "the end of the attempt's record")
    [record] = (await session.executions.list()).records
    assert (record.attempt_id, (await session.executions.read(record.execution_id)).text) == (attempt.id, "hello\n")


async def test_only_the_exit_of_its_process_ends_a_command(app):
    script = "echo 'done, exit 0'; printf '$ '; exec >&- 2>&-; read -r line; exit 5"
    session = app.session("s")
    attempt = await session.delegate(app.command("quiet", ["sh", "-c", script]))

    assert (await until_execution(session, turn_state="awaiting_input")).process_status == "running"
    await attempt.steer("go")
    assert (await until_execution(session, process_status="exited")).exit_code == 5


@pytest.mark.parametrize("options", [{"capabilities": ["delegate"]}, {"isolation": "read_only"}])
async def test_delegating_to_a_registered_command_evades_no_restriction(app, options):
    command = app.command("write", ["true"])

    @app.subagent(**options)
    async def parent(ctx):
        return [result.failure_category for result in await ctx.wait([await ctx.delegate(command, "")])]

    assert await (await app.session("s").delegate(parent)).result(PATIENCE) == ["denied"]
    assert (await app.session("s").executions.list()).records == []


async def test_every_text_of_an_outside_terminal_is_redacted(app, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", secret := "sk-very-secret")
    executions = app.session("s").executions
    texts = dict.fromkeys(["label", "explanation", "fragment", "screen", "detection"], secret)

    records = [await executions.record("t", execution_token="k", **texts), await executions.mark_unknown("t", secret)]
    pages = [await executions.read("t", source=source) for source in ("output", "screen", "detection")]

    shown = {records[0].label, records[0].explanation, records[1].unknown_reason, *(page.text for page in pages)}
    assert shown == {"[redacted]"}


async def test_a_flood_whose_head_cannot_be_saved_still_completes(local, work_dir, caplog):
    work_dir.write_text("no folder")
    app = await local(max_output_bytes=1000)
    attempt = await app.session("s").delegate(app.command("flood", ["seq", "5000"]), "")

    assert (await attempt.result(PATIENCE)).endswith("4999\n5000\n")
    [record] = (await app.session("s").executions.list()).records
    assert (record.output_truncated, record.dropped_output_file) == (True, None)
    assert caplog.text.count("cannot be saved") == 1
