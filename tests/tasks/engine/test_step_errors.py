"""Errors that hide: in a group, behind a false truth value, or after the function has done its work."""

import asyncio
from asyncio import gather

import pytest

from depute import Denied, RetryAfter, StepFailed
from tests.support.rig import both_styles, failure
from tests.support.waiting import PATIENCE


class Problems(Exception):
    def __len__(self):
        return 0


async def in_a_group(error):
    async def fail():
        raise error

    async with asyncio.TaskGroup() as outer:
        outer.create_task(fail())


async def test_a_result_that_cannot_be_stored_is_paid_for_once_whatever_is_retried_around_it(rig):
    @rig.subagent(retries=2)
    async def job(ctx):
        await ctx.step("outer", lambda: ctx.step("charge", lambda: rig.mark(object()), retries=3), retries=2)

    record = await failure(await (await rig.start()).delegate(job))

    assert len(rig.marks) == 1
    assert "the result of step 'charge'" in record.result_ref.error


@pytest.mark.parametrize("where", ["attempt", "step"])
@pytest.mark.parametrize("error", [ConnectionError("reset"), RetryAfter(0)], ids=["retry_on", "RetryAfter"])
async def test_a_retry_sees_through_a_task_group(rig, where, error):
    options = {"retries": int(not isinstance(error, RetryAfter)), "retry_on": ConnectionError}

    async def flaky():
        if rig.marks.count(rig.mark("try")) == 1:
            await in_a_group(error)
        return "page"

    @rig.subagent(**options if where == "attempt" else {})
    async def job(ctx):
        return await (flaky() if where == "attempt" else ctx.step("fetch", flaky, **options))

    assert await (await (await rig.start()).delegate(job)).result(PATIENCE) == "page"


async def test_a_denial_in_a_group_is_a_denial_and_the_error_names_it(rig):
    @rig.subagent()
    async def job(ctx):
        await ctx.step("send", in_a_group, Denied("no mail"))

    record = await failure(await (await rig.start()).delegate(job))

    assert (record.failure_category, "Denied: no mail" in record.result_ref.error) == ("denied", True)


@both_styles
@pytest.mark.parametrize("where", ["attempt", "step"])
async def test_an_exception_that_is_false_still_fails(rig, where):
    def fail():
        raise Problems

    @rig.subagent()
    async def job(ctx):
        fail() if where == "attempt" else await ctx.step("fail", fail)

    assert "Problems" in (await failure(await (await rig.start()).delegate(job))).result_ref.error


async def test_a_lambda_may_start_work_on_the_loop_and_a_plain_function_is_told_why_it_cannot(rig):
    async def name(text):
        return text

    def plain():
        return asyncio.get_running_loop()

    @rig.subagent()
    async def job(ctx):
        with pytest.raises(StepFailed, match=r"runs in a thread.*async def"):
            await ctx.step("plain", plain)
        return [
            await ctx.step("qualified", lambda: asyncio.gather(name("a"), name("b"))),
            await ctx.step("imported", lambda: gather(name("c"))),
            await ctx.step("on a loop of its own", lambda: asyncio.run(name("d"))),
        ]

    assert await (await (await rig.start()).delegate(job)).result(PATIENCE) == [["a", "b"], ["c"], "d"]
