import asyncio
import threading
from datetime import date

from pydantic import BaseModel

from depute import InvalidInput, LimitExceeded, StepFailed
from tests.support.rig import UNLOAD, both_styles, failure, replay


class Page(BaseModel):
    title: str
    day: date


PAGE = Page(title="a", day=date(2020, 1, 2))


@both_styles
async def test_a_step_runs_once_and_a_replay_gets_the_same_typed_value(rig):
    seen = []

    def fetch(title) -> Page:
        rig.mark("fetch")
        return {"title": title, "day": "2020-01-02"}

    @rig.subagent()
    async def agent(ctx):
        annotated = await ctx.step("annotated", fetch, "a")
        given = await ctx.step("given", lambda: ["2020-01-02"], returns=tuple[date])
        untyped = await ctx.step("untyped", lambda: (PAGE, 1))
        seen.append((annotated, given, untyped))
        await ctx.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    assert seen == 2 * [(PAGE, (PAGE.day,), [{"title": "a", "day": "2020-01-02"}, 1])]
    assert rig.marks == ["fetch"]


async def test_either_kind_of_function_takes_either_kind_of_step(rig):
    async def on_loop() -> int:
        await asyncio.sleep(0)
        return threading.get_ident()

    @rig.app.subagent()
    async def asynchronous(ctx):
        return [threading.get_ident(), await ctx.step("a", on_loop), await ctx.step("b", threading.get_ident)]

    @rig.app.subagent()
    def blocking(ctx):
        return [threading.get_ident(), ctx.step("a", on_loop), ctx.step("b", threading.get_ident)]

    session, loop = await rig.start(), threading.get_ident()

    own, first, second = await (await session.delegate(asynchronous)).result()
    assert own == first == loop != second
    own, first, second = await (await session.delegate(blocking)).result()
    assert own == second != loop == first


@both_styles
async def test_a_failed_step_raises_the_same_in_a_replay_without_running_again(rig):
    seen = []

    def broken():
        raise KeyError(rig.mark("broken"))

    @rig.subagent()
    async def agent(ctx):
        try:
            await ctx.step("lookup", broken)
        except StepFailed as error:
            seen.append((error.error_type, str(error)))
        await ctx.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    assert seen == 2 * [("KeyError", "step 'lookup' failed: KeyError: 'broken'")]
    assert rig.marks == ["broken"]


@both_styles
async def test_a_repeated_step_name_is_refused_and_changes_nothing(rig):
    seen = []

    @rig.subagent()
    async def agent(ctx):
        seen.append(await ctx.step("fetch", rig.mark, "first"))
        try:
            await ctx.step("fetch", rig.mark, "second")
        except InvalidInput as error:
            seen.append(str(error))
        await ctx.ask("go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    assert "'fetch' was already used" in seen[1]
    assert seen == 2 * ["first", seen[1]]
    assert rig.marks == ["first"]


@both_styles
async def test_names_are_unique_only_in_their_scope_and_cannot_forge_another(rig):
    @rig.subagent()
    async def agent(ctx):
        async def outer(value):
            return await ctx.step("b", rig.mark, value)

        return [await ctx.step("a", outer, 1), await ctx.step("b", outer, 2), await ctx.step("a/b", rig.mark, 3)]

    session = await rig.start()

    assert await (await session.delegate(agent)).result() == rig.marks == [1, 2, 3]


@both_styles
async def test_a_step_in_flight_runs_again_under_the_same_idempotency_key(rig):
    keys = []

    @rig.subagent()
    async def agent(ctx):
        async def outer():
            keys.append(ctx.idempotency_key)
            await ctx.step("inner", lambda: rig.mark(ctx.idempotency_key))
            await ctx.ask("go on?")

        keys.append(ctx.idempotency_key)
        await ctx.step("outer", outer)

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await attempt.result()

    assert keys == 2 * keys[:2]
    assert len({*keys, *rig.marks}) == 3
    assert len(rig.marks) == 1


@both_styles
async def test_a_step_is_retried_only_for_the_errors_that_it_names(rig):
    def flaky(error):
        rig.mark(error.__name__)
        if rig.marks.count(error.__name__) == 1:
            raise error

    @rig.subagent()
    async def agent(ctx):
        await ctx.step("network", flaky, ConnectionError, retries=1, retry_on=OSError)
        await ctx.step("bug", flaky, KeyError, retries=1, retry_on=OSError)

    session = await rig.start()
    record = await failure(await session.delegate(agent))

    assert "step 'bug' failed: KeyError" in record.result_ref.error
    assert rig.marks == ["ConnectionError", "ConnectionError", "KeyError"]


@both_styles
async def test_a_step_that_hangs_fails_at_its_timeout(rig):
    async def hang():
        await rig.gate("never")

    @rig.subagent()
    async def agent(ctx):
        await ctx.step("model", hang, timeout=0.05)

    session = await rig.start()
    record = await failure(await session.delegate(agent))

    assert "step 'model' failed: TimeoutError: no result within 0.05 s" in record.result_ref.error


async def test_a_step_times_out_even_if_it_waits_past_the_time_to_unload(rig):
    @rig.subagent()
    async def agent(ctx):
        await ctx.step("approval", ctx.ask, "go on?", timeout=0.3)

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent, timeout=20)

    assert "no result within 0.3 s" in (await failure(attempt)).result_ref.error


async def test_a_step_is_retried_while_another_branch_waits(rig):
    def flaky():
        if rig.marks.count(rig.mark("try")) == 1:
            raise ConnectionError

    @rig.subagent()
    async def agent(ctx):
        await asyncio.gather(ctx.ask("never answered"), ctx.step("flaky", flaky, retries=1))

    session = await rig.start(unload_seconds=UNLOAD)
    await session.delegate(agent)

    await rig.until_marked("try", 2)


async def test_a_step_whose_result_is_not_json_fails_and_says_so(rig):
    @rig.subagent()
    async def agent(ctx):
        await ctx.step("read", lambda: {"raw": object()})

    session = await rig.start()

    assert "at raw, is not JSON" in (await failure(await session.delegate(agent))).result_ref.error


async def test_a_scope_journals_only_so_many_entries(rig):
    @rig.subagent()
    async def agent(ctx):
        try:
            for index in range(5):
                await ctx.step(f"step {index}", rig.mark, index)
        except LimitExceeded as error:
            return str(error)

    session = await rig.start(max_journal_entries=3)

    assert "max_journal_entries" in await (await session.delegate(agent)).result()
    assert rig.marks == [0, 1, 2]
