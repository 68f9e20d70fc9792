"""Unloading at the worst moment."""

import asyncio
from contextvars import Context

import pytest

from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE


async def with_wait_for(waiting):
    await asyncio.wait_for(waiting, 0.3)


async def with_timeout(waiting):
    async with asyncio.timeout(0.3):
        await waiting


@pytest.mark.parametrize("bounded", [with_wait_for, with_timeout])
@pytest.mark.parametrize("is_in_step", [False, True])
async def test_an_attempt_is_not_unloaded_between_its_time_out_and_the_end_of_the_wait(rig, bounded, is_in_step):
    async def unload_at_every_turn(owner):
        while not (owner.lease.is_lost or rig.marks):
            await owner.activity.unload()
            await asyncio.sleep(0)

    @rig.subagent()
    async def impatient(ctx) -> None:
        unloading = Context().run(asyncio.ensure_future, unload_at_every_turn(unwrap(ctx).owner))
        with pytest.raises(TimeoutError):
            await bounded(ctx.step("ask", ctx.ask, "Go on?") if is_in_step else ctx.ask("Go on?"))
        rig.mark(unloading)

    await (await (await rig.start(unload_seconds=300)).delegate(impatient)).result(PATIENCE)
