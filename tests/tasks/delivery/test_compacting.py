import pytest

from depute import InvalidInput
from tests.support.chats import reply, said, user
from tests.support.rig import both_styles
from tests.support.storage import archived, until_nothing_is_left
from tests.support.waiting import PATIENCE

RULES, MORE_RULES = ({"role": "system", "content": text} for text in ("Be brief.", "Be kind."))


async def append(session, *entries):
    async with session.turn() as turn:
        await turn.append(*entries)


async def compact(session, *summary):
    async with session.turn() as turn:
        await turn.compact(summary)


@both_styles
async def test_the_summary_stands_for_the_history_in_the_models_view_alone(rig):
    session = await rig.start()
    await append(session, RULES, "a")

    async with session.turn() as turn:
        await turn.append("b", MORE_RULES)
        await turn.compact(["earlier"])
        await turn.compact([RULES, "summary", MORE_RULES])
        await turn.append("c")
        assert await turn.transcript(compacted=True) == [RULES, MORE_RULES, "summary", "c"]
        assert await turn.transcript() == [RULES, "a", "b", MORE_RULES, "c"]
        assert await session.transcript(compacted=True) == [RULES, "a"]
    await append(session, "d")

    assert await session.transcript(compacted=True) == [RULES, MORE_RULES, "summary", "c", "d"]
    assert await session.transcript() == [RULES, "a", "b", MORE_RULES, "c", "d"]


async def test_a_later_summary_replaces_an_earlier_one_even_a_system_one(rig):
    session = await rig.start()
    await append(session, RULES, "a")
    await compact(session, {"role": "system", "content": "Summary 1"})
    await compact(session, "x" * 9000, "summary 2")
    await archived(rig.app)
    assert await session.transcript(compacted=True) == [RULES, "x" * 9000, "summary 2"]

    await compact(session)

    assert await session.transcript(compacted=True) == [RULES]
    await until_nothing_is_left(rig.app)


async def test_a_turn_that_fails_compacts_nothing(rig):
    session = await rig.start()
    await append(session, "a")
    with pytest.raises(InvalidInput, match="list of entries"):
        async with session.turn() as turn:
            await turn.compact(["summary"])
            await turn.compact("summary")

    assert await session.transcript(compacted=True) == ["a"]


async def test_rewinding_past_a_compaction_undoes_it(rig):
    session = await rig.start()
    for number in range(3):
        async with session.turn() as turn:
            await turn.append(MORE_RULES if number == 1 else number)
            await turn.compact([f"up to {number}"])

    await session.rewind(2)
    assert await session.transcript(compacted=True) == [MORE_RULES, "up to 1"]
    await session.rewind(1)
    await append(session, "new")
    assert await session.transcript(compacted=True) == ["up to 0", "new"]
    await session.rewind(0)
    assert await session.transcript(compacted=True) == []


async def test_steering_that_comes_after_the_summary_was_made_is_not_covered_by_it(rig):
    session = await rig.start()
    await append(session, RULES, "a")
    async with session.turn() as turn:
        await turn.compact(["summary"])
        await session.send("faster", if_busy="steer")
        await turn.messages()
        await turn.append("b")
        seen = await turn.transcript(compacted=True)

    assert await session.transcript(compacted=True) == seen == [RULES, "summary", user("faster"), "b"]


@pytest.mark.parametrize("is_committed", [False, True])
async def test_children_inherit_the_models_view_and_keep_it(rig, is_committed):
    @rig.subagent(inherit="full")
    async def heir(ctx):
        await rig.gate("read")
        before = await ctx.transcript()
        await ctx.compact(["its own"])
        await ctx.append("last")
        return [before, await ctx.transcript(compacted=True)]

    session = await rig.start()
    await append(session, RULES, "a")
    async with session.turn() as turn:
        await turn.append("b", MORE_RULES)
        await turn.compact(["summary"])
        await turn.append("c")
        children = [] if is_committed else await turn.delegate_many(heir, [None, None], notify="none")
    children = children or [await session.delegate(heir, notify="none")]
    await compact(session, "later")
    rig.open("read")

    for child in children:
        assert await child.result(PATIENCE) == [
            [RULES, MORE_RULES, "summary", "c"],
            [RULES, MORE_RULES, "its own", "last"],
        ]
    await until_nothing_is_left(rig.app)


async def test_a_retry_from_a_step_undoes_an_agents_later_compactions(rig):
    @rig.subagent()
    async def agent(ctx):
        await ctx.append("a")
        await ctx.compact(["kept"])
        await ctx.append("b")
        await ctx.step("look", lambda: None)
        seen = await ctx.transcript(compacted=True)
        for summary in ("dropped", "dropped too"):
            await ctx.compact([summary])
        return seen

    session = await rig.start()
    first = await session.delegate(agent)
    assert await first.result(PATIENCE) == ["kept", "b"]

    assert await (await first.retry(from_step="look")).result(PATIENCE) == ["kept", "b"]


async def test_a_compaction_in_a_step_survives_the_death_of_the_turns_worker(fleet):
    session = fleet.load("chatting", lease_seconds=1).app.session("s")
    doomed = await fleet.worker()
    await said(session, "one")
    turn = await session.send("compact")
    await fleet.until_marked("replying")

    doomed.kill()
    assert len(await session.transcript(compacted=True)) == 3
    fleet.open_gate("reply")
    await fleet.worker()

    await turn.result(PATIENCE)
    assert await session.transcript(compacted=True) == ["summary", reply("compact")]


@pytest.mark.parametrize("reads_again", [False, True])
async def test_a_displaced_turns_summary_covers_only_what_it_has_read(rig, reads_again):
    @rig.continuation()
    async def answer(turn) -> None:
        history = await turn.transcript()
        rig.mark("read")
        await rig.gate("go")
        await turn.compact([f"a summary of {len(await turn.transcript() if reads_again else history)}"])

    session = await rig.start()
    sent = await session.send("hello")
    await rig.until_marked("read")
    async with session.turn(interrupt=True) as turn:
        await turn.append("explicit")
    rig.open("go")
    await sent.result(PATIENCE)

    expected = ["a summary of 2"] if reads_again else ["a summary of 1", "explicit"]
    assert await session.transcript(compacted=True) == expected
