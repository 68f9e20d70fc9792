import asyncio
import sys
from collections import Counter
from contextlib import suppress

import pytest

from depute import AttemptFailed, Denied, Depute, StepFailed
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector


async def failure_of(attempt):
    with pytest.raises(AttemptFailed) as failure:
        await attempt.result()
    return failure.value.record


@pytest.mark.parametrize("is_blocking", [False, True])
async def test_a_traceback_and_that_of_its_cause_begin_in_the_users_code(is_blocking):
    app = Depute()

    def explode():
        raise KeyError("missing")

    async def job(ctx):
        await ctx.step("explode", explode)

    def blocking_job(ctx):
        ctx.step("explode", explode)

    async with app.local():
        attempt = await app.session("chat").delegate(app.subagent()(blocking_job if is_blocking else job))
        await failure_of(attempt)
        text = await Inspector(unwrap(app)).traceback(attempt.id)

    assert [part.split('"')[1] for part in text.split("Traceback")[1:]] == [__file__] * 2


async def test_an_error_is_stored_as_its_type_and_message_and_only_operators_see_the_traceback():
    app = Depute()

    @app.subagent()
    async def job(ctx):
        raise KeyError("missing")

    async with app.local():
        attempt = await app.session("chat").delegate(job)
        record = await failure_of(app.attempt(attempt.id))
        assert (record.failure_category, record.termination) == ("execution_error", "error")
        assert record.result_ref.error == "KeyError: 'missing'"
        assert __file__ in await Inspector(unwrap(app)).traceback(attempt.id)
        async with app.session("chat").turn() as turn:
            shown = turn.prompt + turn.results[0].model_dump_json() + record.model_dump_json()
            assert "KeyError" in turn.prompt
            assert __file__ not in shown


@pytest.mark.parametrize(
    ("error", "category"),
    [(SystemExit(3), "execution_error"), (asyncio.CancelledError(), "execution_error"), (Denied("no"), "denied")],
)
async def test_whatever_a_function_raises_fails_that_attempt_alone(error, category):
    app = Depute()

    @app.subagent()
    async def job(ctx, raises: bool):
        if raises:
            raise error
        return "fine"

    async with app.local():
        assert (await failure_of(await app.session("chat").delegate(job, True))).failure_category == category
        assert await (await app.session("chat").delegate(job, False)).result() == "fine"


async def test_an_exit_in_blocking_code_or_in_a_step_fails_the_attempt():
    app = Depute()
    app.subagent(name="direct")(lambda ctx: sys.exit(3))
    app.subagent(name="in_step")(lambda ctx: ctx.step("leave", sys.exit, 3))
    async with app.local():
        for name in ("direct", "in_step"):
            assert "SystemExit: 3" in (await failure_of(await app.session("chat").delegate(name))).result_ref.error


async def test_a_result_that_is_not_json_or_not_of_its_type_is_invalid_and_is_not_retried():
    app, bad = Depute(), ["not a list", [float("nan")], [iter("ab")], ["\ud800"], [object()], [10**5000]]

    @app.subagent(retries=3)
    async def job(ctx, index: int) -> list:
        return bad[index]

    async with app.local():
        for attempt in await app.session("chat").delegate_many(job, range(len(bad))):
            record = await failure_of(attempt)
            assert (record.failure_category, record.generation) == ("invalid_result", 1)


async def test_retries_run_out_and_cover_only_the_errors_asked_for():
    app = Depute()

    @app.subagent(retries=1, retry_on=ConnectionError)
    async def job(ctx, is_transient: bool):
        raise (ConnectionError if is_transient else ValueError)(f"run {ctx.generation}")

    async with app.local():
        transient, lasting = await app.session("chat").delegate_many(job, [True, False])
        assert (await failure_of(lasting)).result_ref.error == "ValueError: run 1"
        record = await failure_of(transient)
        assert (record.result_ref.error, record.retries_used) == ("ConnectionError: run 2", 1)
        retried, ran = [row.at for row in record.timeline[2:4]]
        assert (ran - retried).total_seconds() >= 0.25


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_retry_keeps_the_steps_and_children_that_succeeded_and_runs_the_failed_afresh(key):
    app, runs = Depute(), Counter()

    def work(name):
        runs[name] += 1
        if name.startswith("flaky") and runs[name] == 1:
            raise ConnectionError
        return name

    child = app.subagent(name="child")(lambda ctx, name: work(name))

    @app.subagent(retries=1)
    async def parent(ctx):
        done = []
        for kind in ("sound", "flaky"):
            with suppress(StepFailed):
                done.append(await ctx.step(kind, work, f"{kind} step"))
            with suppress(AttemptFailed):
                done.append(await (await ctx.delegate(child, f"{kind} child", key=key and kind)).result())
        assert len(done) == 4
        return done

    async with app.local():
        assert await (await app.session("chat").delegate(parent)).result() == list(runs)
    assert runs == {"sound step": 1, "sound child": 1, "flaky step": 2, "flaky child": 2}
