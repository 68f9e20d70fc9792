"""Budgets that hold: reservations, and budgets that ask."""

import asyncio
import json

import pytest

from depute import Budget, Conflict, NotFound
from depute.records.options import Policy
from depute.tasks.core.declarations import Published
from depute.tasks.core.unwrapping import unwrap
from depute.testing import replay as replay_export
from tests.support.limits import allowance, at_noon, limit_keys, until_lent
from tests.support.rig import UNLOAD, both_styles, ended, failure, questions, replay, until_unloaded
from tests.support.storage import until_nothing_is_left
from tests.support.waiting import until, until_record


def family(rig, spent, reserve=1000, **options):
    """A parent that returns how each of its children ended. Each child makes one call, once the gate is open."""

    @rig.subagent()
    async def child(ctx, number: int) -> None:
        async def ask_model():
            rig.mark(number)
            await rig.gate("go")
            if spent is not None:
                await ctx.spend(tokens=spent)

        await ctx.step("model", ask_model, reserve=Budget(tokens=reserve))

    @rig.subagent(**options)
    async def parent(ctx, count: int) -> list[str]:
        await ctx.delegate_many(child, range(count))
        return sorted(result.failure_category or result.status for result in await ctx.wait())

    return parent


def spender(rig, held_call=None, **options):
    @rig.subagent(**options)
    async def agent(ctx, calls: int) -> int:
        async def ask_model(number):
            if number == held_call:
                await rig.gate("go")
            await ctx.spend(tokens=60)
            return rig.mark(number)

        for number in range(calls):
            await ctx.step(f"model {number}", ask_model, number)
        return calls

    return agent


async def reserve(owner, name, tokens=None, around=None):
    """As a step of an owner that the test plays. Returns why it may not go on, if it may not."""
    amounts = tokens and {"tokens": tokens}
    return await owner.store.reserve(owner.fence, name=name, try_id=name, limits=None, amounts=amounts, around=around)


async def release(owner, name, **how):
    await owner.store.release_reservation(owner.fence, name=name, try_id=name, **how)


async def spend(owner, name, tokens):
    """Returns the meter that is now past its budget, if one is."""
    usage = {"turns": 0, "tokens": tokens, "cost": 0}
    return json.loads(await owner.store.spend(owner.fence, identity=name, usage=usage, reservations=[name]))["value"]


@pytest.mark.parametrize(("spent", "calls"), [(1000, 5), (500, 9), (None, 5)])
@pytest.mark.parametrize("unload_seconds", [UNLOAD, 300])
async def test_fifty_children_that_keep_within_their_reservations_keep_within_the_budget(
    rig, spent, calls, unload_seconds
):
    parent = family(rig, spent)
    attempt = await (await rig.start(unload_seconds=unload_seconds)).delegate(parent, 50, budget=Budget(tokens=5000))

    async def all_others_wait():
        return sum(record.waiting_reason == "budget" for record in await rig.records()) == 45

    await until(all_others_wait)
    assert len(rig.marks) == 5
    rig.open("go")

    assert await attempt.result() == ["budget"] * (50 - calls) + ["completed"] * calls
    assert (len(rig.marks), (await attempt.record()).usage.tokens) == (calls, calls * (spent or 0))
    await until(lambda: not limit_keys(rig))


async def test_a_step_that_waits_for_children_leaves_them_its_reservation(rig):
    parent = family(rig, 100)

    @rig.subagent(budget=Budget(tokens=1500))
    async def top(ctx) -> list[str]:
        async def oversee():
            return await ctx.step("inner", delegate, reserve=Budget(tokens=1000))

        async def delegate():
            return await (await ctx.delegate(parent, 2)).result()

        return await ctx.step("oversee", oversee, reserve=Budget(tokens=1000))

    rig.open("go")
    assert await (await (await rig.start()).delegate(top)).result() == ["completed"] * 2


@both_styles
async def test_a_budget_that_asks_pauses_is_granted_again_and_ends_at_a_no(rig):
    agent = spender(rig, held_call=2)
    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent, 10, budget=Budget(tokens=100, on_exceeded="ask"))

    (first,) = await questions(session)
    record = await until_unloaded(attempt)
    assert (rig.marks, record.waiting_reason, record.waiting_detail) == ([0, 1], "budget", "question")
    assert "spent 120 of 100 (agent 120)" in first.text and first.data["by_name"]["agent"]["tokens"] == 120
    await session.answer(first.id, True)
    await session.answer(first.id, True)
    rig.open("go")

    (second,) = await questions(session)
    with pytest.raises(NotFound):  # a budget keeps only its latest question
        await session.answer(first.id, True)
    assert (await until_unloaded(attempt)).budget == Budget(tokens=200, on_exceeded="ask")
    await session.answer(second.id, False)

    record = await failure(attempt)
    assert (record.failure_category, record.usage.tokens, rig.marks) == ("budget", 240, [0, 1, 2, 3])
    retry = await attempt.retry()
    await questions(session)
    assert (await retry.record()).budget == Budget(tokens=100, on_exceeded="ask")
    await retry.cancel()
    await ended(retry)
    assert await session.questions() == []
    await until_nothing_is_left(rig.app)


@pytest.mark.parametrize("answer", [True, False])
async def test_a_whole_tree_waits_on_one_question(rig, answer):
    parent = family(rig, 1000, budget=Budget(tokens=3000, on_exceeded="ask"))
    session = await rig.start(unload_seconds=UNLOAD)
    rig.open("go")
    attempt = await session.delegate(parent, 6)

    (question,) = await questions(session)

    async def the_rest_wait():
        return sum(record.waiting_reason == "budget" for record in await rig.records()) == 3

    await until(the_rest_wait)
    assert (question.attempt_id, len(rig.marks), len(await session.questions())) == (attempt.id, 3, 1)
    await session.answer(question.id, answer)

    if answer:
        assert await attempt.result() == ["completed"] * 6
    else:
        assert (await failure(attempt)).failure_category == "budget"
        children = [await ended(rig.app.attempt(record.attempt_id)) for record in (await rig.records())[1:]]
        assert sorted(child.execution_status for child in children) == ["cancelled"] * 3 + ["completed"] * 3
    await until_nothing_is_left(rig.app)


async def test_spending_outside_a_step_returns_only_once_it_is_granted(rig):
    @rig.subagent(budget=Budget(turns=1, on_exceeded="ask"))
    async def agent(ctx, rounds: int) -> str:
        await ctx.spend(turns=1)
        await ctx.step("note", rig.mark, rounds)
        return await ctx.continue_as_new(rounds - 1) if rounds else "done"

    session = await rig.start(unload_seconds=UNLOAD, strict_replay=True)
    attempt = await session.delegate(agent, 1)
    (question,) = await questions(session)
    await until_unloaded(attempt)
    assert rig.marks == [1]
    await session.answer(question.id, True)

    assert await attempt.result() == (await replay_export(rig.app, await attempt.export())).output == "done"
    with pytest.raises(Conflict):
        await session.answer(question.id, False)


async def test_a_definitions_hard_limit_still_fails(rig):
    agent = spender(rig, budget=Budget(tokens=150))
    session = await rig.start()
    attempt = await session.delegate(agent, 10, budget=Budget(tokens=100, on_exceeded="ask"))
    await session.answer((await questions(session))[0].id, True)

    record = await failure(attempt)
    assert (record.failure_category, record.usage.tokens, record.budget.tokens) == ("budget", 180, 150)


async def test_an_ancestors_hard_limit_still_fails(rig):
    agent = spender(rig, budget=Budget(tokens=100, on_exceeded="ask"))

    @rig.subagent(budget=Budget(tokens=110))
    async def parent(ctx) -> int:
        return await (await ctx.delegate(agent, 10)).result()

    session = await rig.start()
    attempt = await session.delegate(parent)

    assert (await failure(attempt)).failure_category == "budget"
    await until_record(rig.app.attempt((await rig.records())[1].attempt_id), execution_status="cancelled")
    async for event in session.events():
        assert event.type != "question"
        if event.type == "finished" and event.attempt_id == attempt.id:
            break


def test_the_catalogue_keeps_asking_out_of_the_policy_that_format_1_reads(rig):
    budget = Budget(tokens=5, on_exceeded="ask")
    entry = unwrap(spender(rig, budget=budget)).entry()

    assert "on_exceeded" not in entry.model_dump_json()
    assert Published(entry).policy == Policy(budget=budget)


async def test_a_step_that_has_spent_and_waited_has_the_rest_of_its_reservation_again(rig):
    rig.app.limit("api", tokens="1500/d")
    child = family(rig, 600, reserve=600)

    @rig.subagent(budget=Budget(tokens=1500))
    async def top(ctx) -> list[str]:
        async def two_calls():
            await ctx.spend(tokens=100)
            await ctx.ask("Go on?")
            started.append(await ctx.delegate(child, 1))
            await rig.gate("second call")
            await ctx.spend(tokens=900)

        started = []
        await ctx.step("model", two_calls, limits=["api"], reserve=Budget(tokens=1000))
        return await started[0].result()

    session = await rig.start()
    await at_noon(rig)
    attempt = await session.delegate(top)
    (question,) = await questions(session)
    await until_lent(rig, "api")
    assert (await allowance(rig, "api")).tokens.used == 1000
    await session.answer(question.id, True)

    async def child_waits():
        return any(record.waiting_reason == "budget" for record in await rig.records())

    await until(child_waits)
    rig.open("second call")
    assert (await attempt.result(), rig.marks) == (["budget"], [])


async def test_a_reservation_that_is_lent_is_not_forfeited_when_its_attempt_is_unloaded(rig):
    parent = family(rig, 1000)

    @rig.subagent(budget=Budget(tokens=2500))
    async def top(ctx) -> list[str]:
        async def oversee():
            await ctx.ask("Begin?")
            return await (await ctx.delegate(parent, 1)).result()

        return await ctx.step("oversee", oversee, reserve=Budget(tokens=1500))

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(top)
    await replay(session, attempt)
    await rig.until_marked(0)
    await until_unloaded(attempt)
    rig.open("go")

    assert await attempt.result() == ["completed"]


async def test_a_step_that_spent_before_it_was_unloaded_is_replayed_and_spends_again(rig):
    @rig.subagent()
    async def agent(ctx) -> None:
        async def ask_model():
            await ctx.spend(tokens=rig.mark(10))
            await asyncio.gather(ctx.ask("Go on?"), ctx.step("other", rig.mark, 0))

        await ctx.step("model", ask_model, reserve=Budget(tokens=100))

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)

    await attempt.result()
    assert (await attempt.record()).usage.tokens == sum(rig.marks) == 20


async def test_an_inner_step_reserves_the_meters_that_no_step_around_it_does(rig):
    @rig.subagent(budget=Budget(tokens=500, turns=5))
    async def agent(ctx) -> None:
        async def outer():
            await ctx.step("model", rig.mark, "called", reserve=Budget(tokens=1000))

        await ctx.step("outer", outer, reserve=Budget(turns=1))

    record = await failure(await (await rig.start()).delegate(agent))
    assert (record.failure_category, rig.marks) == ("budget", [])


async def test_a_branch_that_waits_to_come_back_is_not_refused_for_what_another_has_spent_since(engine):
    attempt, owner = await engine.start(budget=Budget(tokens=1000))
    await reserve(owner, "outer", 800)
    await release(owner, "outer", rests=True)
    await reserve(owner, "stranger", 800)
    assert all([await reserve(owner, branch, around=["outer"]) for branch in ("quick", "slow")])
    await release(owner, "stranger", is_unused=True)
    assert not await reserve(owner, "quick", around=["outer"])
    await spend(owner, "outer", 700)
    await reserve(owner, "bystander", 100)

    assert not await reserve(owner, "slow", around=["outer"])
    assert not (await attempt.record()).is_terminal


@pytest.mark.parametrize(
    ("ending", "is_spent"),
    [("crash", True), ("cancel", True), ("cancel of the step", True), ("unload", False), ("hand-over", False)],
)
async def test_a_reservation_that_is_lent_is_spent_by_a_crash_or_a_cancel(engine, ending, is_spent):
    top, parent = await engine.start(budget=Budget(tokens=1500))
    (attempt, lender), (_, borrower), (late, latecomer) = [await engine.start(parent.ctx) for _ in range(3)]
    await reserve(lender, "model", 1000)
    await release(lender, "model", rests=True)
    assert not await reserve(borrower, "model", 1000)

    if ending == "crash":
        await engine.lapse(sparing=[parent, borrower, latecomer])
    elif ending == "cancel of the step":
        await release(lender, "model")
    elif ending == "unload":
        await engine.store.unload(lender.fence, reason="sleep", attempts=[], questions=[], wake_at=None)
    else:
        if ending == "cancel":
            await attempt.cancel()
        await engine.store.hand_over(fences=[lender.fence])
    await engine.timers()

    assert await spend(borrower, "model", 1000) is None
    assert await reserve(latecomer, "model", 500) == ({"stop": True} if is_spent else None)
    assert (await late.record()).failure_category == ("budget" if is_spent else None)
    record = await top.record()
    assert (record.is_terminal, record.usage.tokens) == (False, 1000)


async def test_spending_that_was_not_reserved_meets_what_was_forfeited(engine):
    _, owner = await engine.start(budget=Budget(tokens=1500))
    await reserve(owner, "silent", 1000)
    await release(owner, "silent")
    await reserve(owner, "model", 100)

    assert await spend(owner, "model", 501) == "tokens"


async def test_a_question_before_any_spending_says_what_the_step_needs(rig):
    parent = family(rig, 100, reserve=500)
    session = await rig.start()
    await session.delegate(parent, 1, budget=Budget(tokens=300, on_exceeded="ask"))

    (question,) = await questions(session)

    assert "it has spent 0 of 300, and a step needs 500." in question.text
    assert (question.data["usage"]["tokens"], question.data["by_name"]) == (0, {})
