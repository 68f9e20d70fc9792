import pytest

from depute import Denied, InvalidInput
from tests.support.rig import both_styles, failure


async def allowed(ctx):
    granted = []
    for capability in ("delegate", "read", "write", "deploy"):
        try:
            ctx.require(capability)
        except Denied:
            continue
        granted.append(capability)
    return granted


@both_styles
async def test_a_child_gets_its_parents_capabilities_narrowed_by_its_own(rig):
    plain = rig.subagent(name="plain")(allowed)
    listing = rig.subagent(name="listing", capabilities=["read", "deploy"])(allowed)

    @rig.subagent(capabilities=["delegate", "read", "write"])
    async def parent(ctx):
        await ctx.delegate(plain)
        await ctx.delegate(listing)
        await ctx.delegate(plain, capabilities=["write"])
        await ctx.delegate(plain, capabilities=[])
        return [result.output for result in await ctx.wait()]

    session = await rig.start()

    assert await (await session.delegate(plain)).result() == ["delegate", "read", "write", "deploy"]
    assert await (await session.delegate(parent)).result() == [["delegate", "read", "write"], ["read"], ["write"], []]


@both_styles
@pytest.mark.parametrize(("granted", "missing"), [(["delegate", "read"], "deploy"), (["read", "deploy"], "delegate")])
async def test_delegating_more_than_the_parent_has_is_denied_and_starts_nothing(rig, granted, missing):
    echo = rig.echo()

    @rig.subagent()
    async def parent(ctx):
        await ctx.delegate(echo, None, capabilities=["read", "deploy"])

    session = await rig.start()
    record = await failure(await session.delegate(parent, capabilities=granted))

    assert record.failure_category == "denied"
    assert missing in record.result_ref.error
    assert len(await rig.records()) == 1


async def test_a_denial_inside_a_step_is_still_a_denial(rig):
    @rig.subagent(capabilities=[])
    async def agent(ctx):
        await ctx.step("deploy", ctx.require, "deploy")

    session = await rig.start()

    assert (await failure(await session.delegate(agent))).failure_category == "denied"


async def test_read_only_passes_to_every_descendant(rig):
    @rig.subagent()
    async def chain(ctx, left: int):
        if left:
            await ctx.delegate("chain", left - 1)

    @rig.subagent(isolation="read_only")
    async def reviewer(ctx):
        await ctx.delegate(chain, 1)

    session = await rig.start()
    await (await session.delegate(reviewer)).result()

    assert [row.isolation for row in await session.processes()] == 3 * ["read_only"]


async def test_a_remote_subagent_cannot_be_on_the_default_queue(rig):
    with pytest.raises(InvalidInput, match="queue of its own"):
        rig.echo(isolation="remote", queue="depute")
