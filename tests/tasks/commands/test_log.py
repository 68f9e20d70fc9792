import asyncio

import pytest

from depute import InvalidInput, NotFound
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until, until_record
from tests.tasks.commands.reading import client_of, text_of, until_execution, until_printed


async def test_a_follower_gets_lines_as_they_come_and_reconnects_without_a_gap(app):
    go_on = asyncio.Event()

    @app.subagent()
    async def talker(ctx) -> None:
        await ctx.log("one\n")
        await go_on.wait()
        await ctx.log("two\n")

    attempt = await app.session("s").delegate(talker)
    first = await anext(attempt.output())
    go_on.set()

    assert first.text == "one\n"
    assert await text_of(app.attempt(attempt.id), cursor=first.next_cursor) == "two\n"
    [record] = (await app.session("s").executions.list()).records
    assert (record.attempt_id, record.process_status, record.output_coverage) == (attempt.id, "exited", "complete")


async def test_many_lines_share_few_writes_and_few_events(app):
    @app.subagent()
    async def talker(ctx) -> None:
        for number in range(3000):
            await ctx.log(f"{number}\n")

    session = app.session("s")
    attempt = await session.delegate(talker)

    assert await text_of(attempt) == "".join(f"{number}\n" for number in range(3000))
    [record] = (await session.executions.list()).records
    assert record.sequence < 1000
    events = []
    async for event in session.events():
        events.append((event.type, event.execution_id))
        if event.type == "finished":
            break
    assert set(events[1:-1]) == {("output", record.execution_id)}
    assert len(events) - 2 <= record.sequence


async def test_the_last_output_before_a_silence_is_announced(local):
    app = await local(sweep_seconds=0.2)
    session = app.session("s")
    await session.executions.record("t", execution_token="k", fragment="a")
    await session.executions.record("t", execution_token="k", fragment="b")

    events = session.events()

    assert [(await anext(events)).execution_id for _ in range(2)] == ["t", "t"]


async def test_a_retry_is_marked_and_repeats_only_the_lines_of_the_step_that_runs_again(app):
    @app.subagent(retries=1)
    async def flaky(ctx) -> None:
        async def second():
            await ctx.log("second\n")
            assert ctx.generation > 1

        await ctx.log("begin\n")
        await ctx.step("first", ctx.log, "first\n")
        await ctx.step("second", second)

    attempt = await app.session("s").delegate(flaky)

    pages = ["<restart>" if page.restarted else page.text async for page in attempt.output()]
    assert "".join(pages) == "begin\nfirst\nsecond\n<restart>second\n"


async def test_an_unloaded_attempt_leaves_a_complete_log(local):
    app = await local(unload_seconds=0)

    @app.subagent()
    async def asker(ctx) -> None:
        await ctx.log("before\n")
        await ctx.ask("Go on?")
        await ctx.log("after\n")

    session = app.session("s")
    attempt = await session.delegate(asker)
    await until_record(attempt, execution_status="waiting", owner_lease=None)
    await session.answer((await session.questions())[0].id, True)

    assert await text_of(attempt) == "before\nafter\n"
    assert [record.output_coverage for record in (await session.executions.list()).records] == ["complete"] * 2


async def test_a_fenced_owner_cannot_add_output(local):
    app = await local(cancel_grace_seconds=0)
    refused = asyncio.Event()

    @app.subagent()
    async def stubborn(ctx) -> None:
        await ctx.log("early\n")
        unwrap(ctx).owner.lease.hear = lambda news: None  # as if every notification were lost
        await until_record(app.attempt(ctx.attempt_id), execution_status="cancelled")
        try:
            await ctx.step("late", ctx.log, "late\n")
        except asyncio.CancelledError:
            refused.set()

    attempt = await app.session("s").delegate(stubborn)
    await until_printed(attempt, "early")
    await attempt.cancel()
    await refused.wait()

    assert await text_of(attempt) == "early\n"
    assert (await until_execution(app.session("s"), process_status="unknown")).exit_code is None


async def test_at_the_record_cap_log_drops_its_text_and_fails_nothing(local):
    app = await local(max_executions=1)

    @app.subagent()
    async def talker(ctx) -> str:
        await ctx.log("dropped")
        return "done"

    await app.session("s").executions.record("t", execution_token="k")
    attempt = await app.session("s").delegate(talker)

    assert await attempt.result(30) == "done"
    assert await text_of(attempt) == ""


async def test_log_uses_up_no_journal_entries_and_takes_any_text(local, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    app = await local(max_journal_entries=2)

    @app.subagent()
    async def talker(ctx) -> None:
        for text in ("a\0", "\ud800", "sk-very-secret", "z"):
            await ctx.log(text)
        await ctx.sleep(0)
        with pytest.raises(InvalidInput, match="takes text"):
            await ctx.log(b"bytes")

    attempt = await app.session("s").delegate(talker)

    await attempt.result(30)
    assert await text_of(attempt) == "a\0?[redacted]z"


async def test_a_secret_that_is_logged_in_pieces_is_redacted_and_a_false_start_is_kept(local, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    app = await local()
    go_on = asyncio.Event()

    @app.subagent()
    async def talker(ctx) -> None:
        for token in ("key sk", "-very", "-secret, as"):
            await ctx.log(token)
        await ctx.exec(["printf", "!"])
        await ctx.log(" it waits")
        await go_on.wait()
        await ctx.log(" and ends")

    attempt = await app.session("s").delegate(talker)
    await until_printed(attempt, "waits")
    go_on.set()

    assert await text_of(attempt) == "key [redacted], as! it waits and ends"


async def test_a_turn_and_blocking_code_log_and_read_too(app):
    @app.subagent()
    def talker(ctx) -> None:
        ctx.log("blocking\n")

    def read():
        session = app.sync.session("s")
        pages = list(session.delegate(talker).output())
        return pages[0].text, session.executions.read(pages[0].execution_id).text

    async with app.session("s").turn() as turn:
        await turn.log("turn\n")

    assert await text_of(app.attempt(turn.attempt_id)) == "turn\n"
    assert await asyncio.to_thread(read) == ("blocking\n", "blocking\n")


async def test_output_reports_a_record_that_has_expired_as_a_gap(local):
    app = await local(execution_retention_seconds=0)

    @app.subagent()
    async def talker(ctx) -> None:
        await ctx.log("gone")

    attempt = await app.session("s").delegate(talker)
    await attempt.result(30)
    await until(lambda: not client_of(app).keys("*:execution:*"))

    assert [(page.gap, page.text) async for page in attempt.output()] == [(True, "")]


async def test_output_refuses_a_foreign_cursor_and_an_unknown_attempt(app):
    @app.subagent()
    async def talker(ctx) -> None:
        await ctx.log("text")

    one, other = [await app.session(name).delegate(talker) for name in "ab"]

    with pytest.raises(InvalidInput, match="another listing"):
        other.output((await anext(one.output())).next_cursor)
    with pytest.raises(NotFound):
        await text_of(app.attempt("nobody"))


@pytest.mark.parametrize(("cut", "stored"), [(3, "key sk-[redacted]!"), (9, "key [redacted][redacted]!")])
async def test_a_secret_is_redacted_across_a_pause_of_any_length(local, monkeypatch, cut, stored):
    monkeypatch.setenv("SOME_API_KEY", secret := "sk-very-secret")
    monkeypatch.setattr("depute.tasks.commands.writers._PENDING_SECONDS", 0)
    app = await local()

    @app.subagent()
    async def talker(ctx) -> None:
        await ctx.log(f"key {secret[:cut]}")
        await until_printed(app.attempt(ctx.attempt_id), stored[:7])
        await ctx.log(f"{secret[cut:]}!")

    assert await text_of(await app.session("s").delegate(talker)) == stored


async def test_an_end_that_is_held_back_is_stored_before_its_attempt_is_unloaded(local, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    monkeypatch.setattr("depute.tasks.commands.writers._PENDING_SECONDS", 0.2)
    app = await local(unload_seconds=0)

    @app.subagent()
    async def asker(ctx) -> None:
        await ctx.log("it waits")
        await ctx.ask("Go on?")

    attempt = await app.session("s").delegate(asker)
    await until_record(attempt, execution_status="waiting", owner_lease=None)

    assert await text_of(attempt, follow=False) == "it waits"
