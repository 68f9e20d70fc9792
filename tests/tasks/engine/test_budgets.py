import pytest

from depute import Budget, InvalidInput
from tests.support.rig import both_styles, failure


@both_styles
async def test_spending_charges_the_attempt_and_all_its_ancestors(rig):
    @rig.subagent()
    async def chain(ctx, left: int):
        await ctx.spend(turns=1, tokens=10, cost=0.25)
        if left:
            await ctx.delegate("chain", left - 1)

    session = await rig.start()
    await (await session.delegate(chain, 2)).result()

    usages = [(record.usage.turns, record.usage.tokens, record.usage.cost) for record in await rig.records()]
    assert usages == [(3, 30, 0.75), (2, 20, 0.5), (1, 10, 0.25)]


@both_styles
@pytest.mark.parametrize(
    ("meter", "each", "limit", "termination"),
    [("turns", 1, 3, "max_turns"), ("tokens", 10, 30, "token_budget"), ("cost", 0.1, 0.3, "token_budget")],
)
async def test_an_attempt_may_meet_its_budget_and_ends_once_past_it(rig, meter, each, limit, termination):
    @rig.subagent(budget=Budget(**{meter: limit}), retries=3)
    async def agent(ctx):
        while True:
            await ctx.spend(**{meter: each})
            rig.mark("went on")

    session = await rig.start()
    record = await failure(await session.delegate(agent))

    assert (record.failure_category, record.termination, record.generation) == ("budget", termination, 1)
    assert len(rig.marks) == 3


@both_styles
async def test_a_child_that_passes_an_ancestors_budget_ends_it_and_all_its_descendants(rig):
    @rig.subagent()
    async def child(ctx, tokens: int):
        await ctx.spend(tokens=tokens)
        await ctx.sleep(1000)

    @rig.subagent()
    async def parent(ctx):
        await ctx.delegate_many(child, [0, 60, 60])
        await ctx.wait()

    session = await rig.start()
    record = await failure(await session.delegate(parent, budget=Budget(tokens=100)))

    assert (record.termination, record.usage.tokens) == ("token_budget", 120)
    for child in await rig.records(name="child"):
        assert (await failure(rig.app.attempt(child.attempt_id))).execution_status == "cancelled"


async def test_a_delegation_can_lower_a_budget_and_never_raise_it(rig):
    echo = rig.echo(budget=Budget(turns=5, tokens=100))
    session = await rig.start()

    attempt = await session.delegate(echo, None, budget=Budget(turns=2, tokens=1000, cost=1))

    assert (await attempt.record()).budget == Budget(turns=2, tokens=100, cost=1)


async def test_a_detached_child_still_shares_its_parents_budget(rig):
    @rig.subagent()
    async def child(ctx):
        await rig.gate("spend")
        await ctx.spend(tokens=101)

    @rig.subagent(budget=Budget(tokens=100))
    async def parent(ctx):
        return (await ctx.delegate(child, detach=True)).id

    session = await rig.start()
    detached = rig.app.attempt(await (await session.delegate(parent)).result())
    rig.open("spend")

    assert (await failure(detached)).termination == "token_budget"


@both_styles
async def test_only_failed_milestones_count(rig):
    @rig.subagent(budget=Budget(milestone_failures=1))
    async def agent(ctx):
        for passed in (True, False, True, True, False, True):
            await ctx.milestone("tests", passed)
            rig.mark(passed)

    session = await rig.start()
    record = await failure(await session.delegate(agent))

    assert (record.termination, record.usage.milestone_failures) == ("milestone_exceeded", 2)
    assert rig.marks == [True, False, True, True]


async def test_spending_cannot_be_undone_with_a_negative_amount(rig):
    session = await rig.start()

    async with session.turn() as turn:
        with pytest.raises(InvalidInput, match="tokens"):
            await turn.spend(tokens=-1)
