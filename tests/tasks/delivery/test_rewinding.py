import asyncio

import pytest
from pydantic import BaseModel

from depute import Conflict, InvalidInput, NotFound, Sequence, TurnStopped
from tests.support.chats import answer, events_until, reply, said, user
from tests.support.rig import both_styles, ended, failure
from tests.support.storage import DAY, archived, pass_time, sizes, until_nothing_is_left
from tests.support.waiting import PATIENCE, until, until_record


def chat_of(*texts):
    return [entry for text in texts for entry in (user(text), reply(text))]


@both_styles
async def test_a_rewind_keeps_the_turns_before_it_and_positions_go_on_from_there(rig):
    answer(rig)
    session = await rig.start()
    await said(session, "one", "two", "three")

    await session.rewind(2)
    await said(session, "edited", "four")
    await session.rewind(4)
    last = await said(session, "five")

    assert await session.transcript() == chat_of("one", "edited", "five")
    shown = []
    for event in await events_until(session, lambda event: (event.type, event.attempt_id) == ("finished", last.id)):
        shown = shown[: event.position] if event.type == "rewound" else shown + event.entries
    assert shown == chat_of("one", "edited", "five")


async def test_any_other_position_is_refused_with_the_nearest(rig):
    answer(rig)
    session = await rig.start()
    await session.rewind(0)
    with pytest.raises(InvalidInput, match="nearest is 0"):
        await session.rewind(1)
    async with session.turn() as turn:
        await turn.append(*range(5))
    await session.send("hold")
    await rig.until_marked("hold")

    for to, nearest in [(1, 0), (4, 5), (6, 5), (99, 5)]:
        with pytest.raises(InvalidInput, match=f"position {to} .* nearest is {nearest}$"):
            await session.rewind(to)
    for to in (-1, True, "0", 0.0, None, 2**70):
        with pytest.raises(InvalidInput, match="position"):
            await session.rewind(to)
    rig.open("hold")
    await until(lambda: is_answered(session))
    assert await session.transcript() == [*range(5), *chat_of("hold")]


async def is_answered(session):
    return (await session.transcript())[-1] == reply("hold")


async def test_what_the_dropped_turns_started_is_cancelled_never_arrives_and_frees_its_keys(rig):
    answer(rig)
    session = await rig.start()
    await said(session, "start:kept")
    dropped = await session.send("start:live start:ended hold", key="message")
    await rig.until_marked("start:live start:ended hold")
    kept, live, finished = rig.children
    rig.open("ended")
    await ended(finished)

    await session.rewind(2)

    with pytest.raises(TurnStopped, match="rewound"):
        await dropped.result()
    assert (await ended(live)).cancellation_reason == "its turn was rewound"
    for attempt in (live, dropped):
        with pytest.raises(Conflict, match="rewound"):
            await attempt.retry()
    await session.wake()
    await rig.sweep()
    assert await session.wait(until="any", timeout=0) == []
    assert await session.transcript() == chat_of("start:kept")
    assert not (await kept.record()).is_terminal

    again = await session.send("start:live", key="message")
    assert await again.result(PATIENCE) == [reply("start:live")]
    assert rig.children[-1].id != live.id


async def test_earlier_results_that_dropped_turns_took_wait_for_the_next_turn_and_wake_none(rig):
    answer(rig)
    session = await rig.start()
    await said(session, "start:a start:b start:c")
    a, b, c = rig.children
    for name, child in (("a", a), ("b", b)):
        rig.open(name)
        await until_record(child, delivery_status="delivered")
    await session.send("hold")
    await rig.until_marked("hold")
    rig.open("c")
    await session.wait([c])

    await session.rewind(3)
    await rig.sweep()

    assert [(await child.record()).delivery_status for child in (a, b, c)] == ["delivered", "undelivered", "delivered"]
    assert len(await session.transcript()) == 3
    assert await (await session.send("next")).result(PATIENCE) == [reply("next b")]
    await session.rewind(2)
    assert await (await session.send("next")).result(PATIENCE) == [reply("next a b")]
    await session.rewind(0)
    assert await (await session.send("next")).result(PATIENCE) == [reply("next")]


async def test_a_key_makes_a_repeat_change_nothing(rig):
    answer(rig)
    session = await rig.start()
    await said(session, "one")
    await session.rewind(0, key="edit")
    await said(session, "edited")

    await session.rewind(0, key="edit")

    with pytest.raises(Conflict, match="already rewound the session to 0"):
        await session.rewind(2, key="edit")
    assert await session.transcript() == chat_of("edited")


async def test_a_key_is_remembered_even_if_the_session_had_nothing_yet(rig):
    answer(rig)
    session = await rig.start()
    await session.rewind(0, key="k")
    await said(session, "one")

    await session.rewind(0, key="k")

    assert await session.transcript() == chat_of("one")


async def test_a_failed_turn_that_a_rewind_makes_the_latest_can_be_retried(rig):
    answer(rig, retries=0)
    session = await rig.start()
    turn = await session.send("fail")
    await failure(turn)
    await said(session, "later")

    await session.rewind(1)
    rig.open("fail")
    await (await turn.retry()).result(PATIENCE)

    assert await session.transcript() == chat_of("fail")


async def test_a_rewind_never_parts_a_displaced_message_from_its_reply(rig):
    answer(rig)
    session = await rig.start()
    turn = await session.send("hold")
    await rig.until_marked("hold")
    async with session.turn(interrupt=True) as explicit:
        rig.open("hold")
        await explicit.append("one", "two")
    await turn.result(PATIENCE)

    with pytest.raises(InvalidInput, match="nearest is 0"):
        await session.rewind(1)
    assert await session.transcript() == [user("hold"), "one", "two", reply("hold")]


async def test_messages_that_wait_are_answered_after_a_rewind(rig):
    answer(rig)
    session = await rig.start()
    await session.send("hold")
    queued = await session.send("queued")

    await session.rewind(0)

    await queued.result(PATIENCE)
    assert await session.transcript() == chat_of("queued")


class Count(BaseModel):
    n: int = 0


async def test_detached_grandchildren_named_agents_and_runs_are_dropped_too(rig):
    held, flow = rig.held(), rig.app.workflow("flow", Count)

    @flow.node()
    async def slow(ctx, state):
        await rig.gate(rig.mark("node"))

    @rig.subagent()
    async def spawner(ctx):
        return (await ctx.delegate(held, "detached", detach=True)).id

    @rig.subagent()
    async def stubborn(ctx):
        try:
            await rig.gate(rig.mark("stubborn"))
        finally:
            await rig.gate("clean-up")

    session = await rig.start(cancel_grace_seconds=1000)
    async with session.turn(key="turn") as turn:
        await turn.append("a")
        detached = rig.app.attempt(await (await turn.delegate(spawner)).result())
        await turn.delegate(stubborn, agent_id="coder")
        run = await turn.start(flow, key="run")
        planned = await turn.restore(flow, run, checkpoint=Sequence(0), key="restored")
    for mark in ("stubborn", "node", "detached"):
        await rig.until_marked(mark)

    await session.rewind(0)

    async with session.turn(key="turn") as turn:
        assert turn.results == []
        await turn.delegate(stubborn, agent_id="coder")
        assert (await turn.start(flow, key="run")).id != run.id
    assert (await ended(detached)).execution_status == "cancelled"
    with pytest.raises(Conflict, match="rewound"):
        await run.resume(recover_uncertain=True)
    with pytest.raises(NotFound):
        await planned.status()
    rig.open("clean-up")


async def test_a_large_rewind_whose_caller_dies_is_finished_before_any_turn_and_shown_all_at_once(rig):
    held = answer(rig)
    session = await rig.start()
    await rig.store.pause(name="held", paused=True)
    async with session.turn() as turn:
        await turn.append("a")
        await turn.delegate_many(held, map(str, range(300)))

    # They travel together, so no timer comes between them.
    is_done, shown, sent = await asyncio.gather(
        rig.store.rewind(session_id="s", to=0, key="k"),
        rig.store.see_transcript(None, session_id="s"),
        session.send("m"),
    )

    assert not is_done
    assert "transcript:" in shown
    assert await sent.result(PATIENCE) == [reply("m")]
    assert await session.transcript() == chat_of("m")
    assert {record.execution_status for record in await rig.records(name="held")} == {"cancelled"}


async def test_a_retried_turn_is_rewound_with_its_message(rig):
    answer(rig, retries=0)
    session = await rig.start()
    turn = await session.send("start:child fail")
    await failure(turn)
    rig.open("start:child fail")
    await (await turn.retry()).result(PATIENCE)

    with pytest.raises(InvalidInput, match="nearest is 0"):
        await session.rewind(1)
    await session.rewind(0)

    assert (await ended(rig.children[0])).execution_status == "cancelled"


async def test_a_child_keeps_what_it_inherited_and_a_rewind_works_once_the_turns_have_expired(rig):
    answer(rig)

    @rig.subagent(inherit="full")
    async def heir(ctx):
        return await ctx.transcript()

    session = await rig.start()
    long = "x" * 5000
    await said(session, long, "two")
    await rig.store.pause(name="heir", paused=True)
    child = await session.delegate(heir, notify="none")
    await archived(rig.app)
    await pass_time(rig.app, 2 * DAY)
    await pass_time(rig.app, 8 * DAY)
    assert not any(name.startswith("by-turn") for name in sizes(rig.app))

    await session.rewind(2)

    await rig.store.pause(name="heir", paused=False)
    assert await child.result(PATIENCE) == chat_of(long, "two")
    assert await session.transcript() == chat_of(long)
    await until_nothing_is_left(rig.app)
