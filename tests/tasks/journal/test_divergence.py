"""A replay that takes another path goes on and says so, or under `strict_replay` fails. It never hangs."""

import asyncio
from functools import partial

import pytest

from depute import AttemptFailed, Depute
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.journal import order
from depute.tasks.journal.arguments import digest_of
from depute.testing import depute_local, run  # noqa: F401
from tests.support.rig import UNLOAD, both_styles, failure, replay
from tests.support.waiting import PATIENCE
from tests.tasks.journal.programs import interrupt


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.2)


async def divergences(attempt):
    return [one.fencing_generation for one in (await attempt.record()).timeline if one.event == "diverged"]


@both_styles
async def test_a_step_with_other_arguments_gives_its_old_result_and_is_told_of_once(rig, caplog):
    @rig.subagent()
    async def job(ctx):
        values = [await ctx.step(name, str, {"run": [ctx.generation]}) for name in ("quote", "book")]
        await ctx.ask("Go on?")
        return values

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(job)
    await replay(session, attempt)

    assert await attempt.result(PATIENCE) == ["{'run': [1]}"] * 2
    assert await divergences(attempt) == [2]
    (warning,) = [record.getMessage() for record in caplog.records if "diverged" in record.getMessage()]
    assert "the step 'quote' with other arguments" in warning


@pytest.mark.parametrize("change", ["arguments", "renamed", "renamed among tasks", "dropped", "not cancelled"])
async def test_strict_replay_fails_the_attempt_before_any_new_work_and_names_the_step(rig, change):
    @rig.subagent(retries=3)
    async def job(ctx):
        is_first = ctx.generation == 1
        try:
            if change == "arguments":
                await ctx.step("quote", str, is_first)
            elif change == "renamed":
                await ctx.step("quote" if is_first else "other", str)
            elif change == "renamed among tasks":
                await asyncio.gather(ctx.step("quote" if is_first else "other", str))
            elif change == "not cancelled":
                task = asyncio.create_task(ctx.step("quote", asyncio.Event().wait))
                await asyncio.sleep(0)
                is_first and task.cancel()
                await asyncio.wait([task])
            elif is_first:
                await ctx.step("quote", str)
            else:
                return
        except BaseException:
            assert not is_first
        if is_first:
            interrupt(unwrap(ctx).owner)
            await asyncio.Event().wait()
        await ctx.step("pay", rig.mark, "paid")

    attempt = await (await rig.start(strict_replay=True)).delegate(job)
    record = await failure(attempt)

    assert "ReplayDiverged" in record.result_ref.error and "the step 'quote'" in record.result_ref.error
    assert (rig.marks, record.retries_used, await divergences(attempt)) == ([], 0, [2])


async def test_changed_code_goes_on_after_one_wait_and_its_next_replay_needs_none(rig):
    @rig.subagent()
    async def job(ctx):
        names = ["kept", "gone", "gone too"] if ctx.generation == 1 else ["new", "kept"]
        values = await asyncio.gather(*(ctx.step(name, rig.mark, name) for name in names))
        if ctx.generation < 3:
            interrupt(unwrap(ctx).owner)
            await asyncio.Event().wait()
        return values

    attempt = await (await rig.start()).delegate(job)

    assert await attempt.result(PATIENCE) == ["new", "kept"]
    assert (sorted(rig.marks), await divergences(attempt)) == (["gone", "gone too", "kept", "new"], [2])


@pytest.mark.parametrize("polls", [(1, 5), (5, 1)])
async def test_code_that_polls_more_or_less_often_than_before_has_not_diverged(rig, polls):
    @rig.subagent()
    async def job(ctx):
        for _ in range(polls[ctx.generation - 1]):
            await asyncio.sleep(0.001)
        await ctx.ask("Go on?")

    session = await rig.start(unload_seconds=UNLOAD, strict_replay=True)
    attempt = await session.delegate(job)
    await replay(session, attempt)

    assert await attempt.result(PATIENCE) is None


def swapping_app():
    app, runs = Depute(unload_seconds=UNLOAD), []

    @app.subagent()
    async def swapping(ctx):
        runs.append(None)
        for name in "ab" if len(runs) == 1 else "ba":
            await ctx.step(name, str)
        await ctx.sleep(1)

    return app, swapping


async def test_testing_run_is_strict_about_order():
    with pytest.raises(AssertionError, match="diverged: it never came to the step 'a'"):
        await run(swapping_app()[1])


def test_the_fixture_is_strict_about_order(depute_local):  # noqa: F811
    app, swapping = swapping_app()

    with pytest.raises(AttemptFailed, match="never came to the step 'a'"):
        depute_local(app).sync.session("s").delegate(swapping).result(PATIENCE)


def test_the_digest_of_arguments_covers_plain_data_and_nothing_else():
    different = [(), (1,), (True,), (1.0,), ("1",), (b"1",), (None,), ([1],), ([1, 2],), ({"a": 1},), ({"a": 2},)]
    different += [("x" * 5000,), ("x" * 5001,), ("x" * 4999 + "y",), (10**5000,)]
    assert len({digest_of(str, args) for args in different}) == len(different)
    assert digest_of(partial(str, a=1), ()) != digest_of(partial(str, a=2), ())
    assert digest_of(str, ({"a": 1, "b": 2}, object(), {1, 2})) == digest_of(str, ({"b": 2, "a": 1}, object(), {2, 1}))


def test_the_digest_looks_at_a_bounded_part_of_the_arguments():
    endless = []
    endless += [endless, endless]
    assert digest_of(str, (endless, [0] * 10**6)) == digest_of(str, (endless, [0] * (10**6 - 1) + [1]))
