"""What a turn logs, as its session's followers get it."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from depute import InvalidInput, NotFound, StepFailed
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.events import end_cursor, text_so_far
from tests.support.following import shown, take, texts
from tests.support.rig import UNLOAD, both_styles, failure, questions, until_unloaded
from tests.support.waiting import until
from tests.tasks.commands.reading import client_of, text_of


async def say(session, *parts):
    """An explicit turn with a delta for each part."""
    async with session.turn() as turn:
        for number, part in enumerate(parts):
            await turn.step(str(number), turn.log, part)
    return turn.attempt_id


async def continued(rig, **settings):
    """Has the fleet run a turn, and returns all events up to its end."""
    echo = rig.echo()
    session = await rig.start(**settings)
    await session.delegate(echo, "go")
    return await take(session.events(text=True))


async def check_every_resume(session, events):
    for k in range(1, len(events)):
        async with aclosing(session.events(events[k - 1].cursor, text=True)) as rest:
            assert [await anext(rest) for _ in events[k:]] == events[k:], k


def text_keys(rig):
    return [key for name in ("deltas", "stretches", "draft") for key in client_of(rig.app).keys(f"*}}:{name}:*")]


@both_styles
async def test_a_follower_gets_a_turns_text_as_it_comes_and_in_order_with_its_events(rig):
    session = await rig.start()
    events = session.events(text=True)

    async with session.turn() as turn:
        await turn.log("Hel")
        first = await take(events, "delta")
        await turn.log("lo")
        await turn.append("Hello")
    rest = await take(events)

    kinds = [event.type for event in first + rest if event.type != "output"]
    assert kinds == ["started", "delta", "delta", "turn_committed", "finished"]
    assert texts(first + rest) == ["Hel", "lo"]
    assert (first[-1].attempt_id, first[-1].name, first[-1].kind) == (turn.attempt_id, "turn", "turn")
    assert await text_of(rig.app.attempt(turn.attempt_id)) == "Hello"
    assert await take(session.events()) == [event for event in first + rest if event.text is None]


async def test_a_cursor_is_good_with_and_without_text(rig):
    session = await rig.start()
    await say(session, "a", "b", "c")
    events = await take(session.events(text=True))
    started, *_ = plain = await take(session.events())
    second = [event for event in events if event.text][1]

    assert await take(session.events(started.cursor, text=True)) == events[1:]
    assert await take(session.events(second.cursor)) == [one for one in events[events.index(second) :] if one in plain]
    with pytest.raises(InvalidInput, match="True or False"):
        session.events(text="yes")


async def test_a_subagents_log_makes_no_deltas(rig):
    @rig.subagent()
    async def talker(ctx):
        await ctx.log("mine")

    session = await rig.start()
    await (await session.delegate(talker)).result()
    await say(session)

    assert texts(await take(session.events(text=True))) == []


@both_styles
async def test_a_steps_own_retry_withdraws_only_its_text(rig):
    @rig.continuation()
    async def wake(turn):
        async def flaky():
            await turn.log("two" if rig.marks else "tw-")
            assert rig.marks or not rig.mark("failed")

        async def one():
            await turn.log("one ")

        await turn.log("zero ")
        await turn.step("one", one)
        await turn.step("flaky", flaky, retries=1)

    events = await continued(rig)

    assert (texts(events, "reset"), shown(events)) == (["zero one "], "zero one two")


async def test_the_handlers_retry_keeps_the_text_of_finished_steps_beside_one_that_failed(rig):
    @rig.continuation()
    async def wake(turn):
        async def good():
            await turn.log("a")
            await rig.until_marked("bad")
            await turn.log("b")

        async def bad():
            await turn.log("X" if turn.generation == 1 else "c")
            rig.mark("bad")
            assert turn.generation > 1

        await turn.log("> ")
        await asyncio.gather(turn.step("good", good), turn.step("bad", bad))

    events = await continued(rig)

    assert (texts(events, "reset"), shown(events)) == (["> ab"], "> abc")


async def test_a_finished_step_keeps_its_place_inside_one_that_runs_again(rig):
    @rig.continuation()
    async def wake(turn):
        async def outer():
            await turn.log("A")
            assert len(rig.mark(rig.marks)) != 2
            await turn.step("inner", turn.log, "B")
            await turn.log("C")
            assert len(rig.marks) > 2

        await turn.step("outer", outer, retries=1)

    events = await continued(rig)

    assert shown(events) == "ABC" and texts(events, "reset") == ["", ""]


@pytest.mark.parametrize(
    ("again", "resets"),
    [(["He", "llo", " you"], []), (["Hel", "p"], ["Hel"]), (["He"], ["He"]), (["Bye"], [""]), ([], [""])],
)
async def test_text_from_outside_any_step_stays_as_far_as_a_retry_logs_the_same(rig, again, resets):
    @rig.continuation()
    async def wake(turn):
        for token in ["Hel", "lo"] if turn.generation == 1 else again:
            await turn.log(token)
        assert turn.generation > 1

    events = await continued(rig)

    assert (texts(events, "reset"), shown(events)) == (resets, "".join(again))


async def test_an_unload_withdraws_the_text_of_the_step_that_waited_and_no_other(rig):
    @rig.continuation()
    async def wake(turn):
        async def failing():
            await turn.log("failed ")
            raise ValueError

        async def endless():
            await turn.log("cancelled ")
            begun.set()
            await asyncio.Event().wait()

        async def asking():
            await turn.log("asking ")
            await turn.ask("Go on?")
            await turn.log("done")

        with suppress(StepFailed):
            await turn.step("failing", failing)
        task = asyncio.create_task(turn.step("endless", endless))
        await turn.step("begun", begun.wait)
        task.cancel()
        await asyncio.wait([task])
        await turn.step("asking", asking)

    echo, begun = rig.echo(), asyncio.Event()
    session = await rig.start(unload_seconds=UNLOAD)
    await session.delegate(echo, "go")
    (question,) = await questions(session)
    await until_unloaded(rig.app.attempt(question.attempt_id))
    await session.answer(question.id, True)
    events = await take(session.events(text=True))

    assert (texts(events, "reset"), shown(events)) == (["failed cancelled "], "failed cancelled asking done")


@pytest.mark.parametrize("retention", [0, 3600])
async def test_the_retry_of_a_sent_turn_begins_with_the_text_of_the_steps_that_it_keeps(rig, retention):
    @rig.continuation(retries=0)
    async def chat(turn):
        async def flaky():
            await turn.log("new" if rig.marks else "old")
            assert rig.marks or not rig.mark("failed")

        await turn.step("kept", turn.log, "kept ")
        await turn.step("flaky", flaky)
        await rig.gate("seen")

    session = await rig.start(delta_retention_seconds=retention)
    await failure(turn := await session.send("m"))
    await until(lambda: retention or not client_of(rig.app).keys("*:stretches:*"))

    retry = await turn.retry()

    events = await take(session.events(text=True), "delta", of=retry.id)
    assert (texts(events, "reset"), shown(events, retry.id)) == (["kept "], "kept new")
    rig.open("seen")


async def test_a_sent_turn_that_is_displaced_goes_on_from_its_whole_text(rig):
    @rig.continuation()
    async def chat(turn):
        await turn.step("first", turn.log, "first ")
        rig.mark("between")
        await rig.gate("rest")
        await turn.log("second")

    session = await rig.start()
    sent = await session.send("m")
    await rig.until_marked("between")
    async with session.turn(interrupt=True) as turn:
        await turn.log("other")
        rig.open("rest")

    events = await take(session.events(text=True), of=sent.id)

    assert (shown(events, sent.id), shown(events, turn.attempt_id)) == ("first second", "other")
    await check_every_resume(session, events)


@pytest.mark.parametrize("limits", [{}, {"max_deltas": 6}, {"max_events": 1}, {"max_deltas": 6, "max_events": 1}])
async def test_the_first_k_events_and_a_resume_from_there_equal_the_whole_stream(rig, limits):
    echo = rig.echo()
    session = await rig.start(**limits)
    await say(session, *"first")
    await say(session)
    async with session.turn() as turn:

        async def flaky():
            await turn.log("b" if rig.marks else "X")
            assert rig.marks or not rig.mark("failed")

        await turn.step("a", turn.log, "a")
        await turn.wait(await turn.delegate_many(echo, range(52 if "max_events" in limits else 2)))
        await turn.step("b", flaky, retries=1)
    last = await say(session, "y", "z")

    events = await take(session.events(text=True), of=last)

    assert [event.type == "gap" for event in events] == [bool(limits)] + [False] * (len(events) - 1)
    assert (shown(events, turn.attempt_id), shown(events, last), texts(events, "reset")[-1]) == ("ab", "yz", "a")
    await check_every_resume(session, events)


async def test_more_than_a_page_of_each_stream_comes_in_order(rig):
    echo = rig.echo()
    session = await rig.start()
    async with session.turn() as turn:
        await turn.log("before")
        await turn.wait(await turn.delegate_many(echo, range(110)))
        await turn.step("after", turn.log, "after")
    last = await say(session, *[f"{number} " for number in range(250)])

    events = await take(session.events(text=True), of=last)

    assert [event.at for event in events] == sorted(event.at for event in events)
    assert [event.type for event in events[-2:]] == ["turn_committed", "finished"]
    assert texts(events) == ["before", "after", *(f"{number} " for number in range(250))]
    assert [event for event in events if event.text is None] == await take(session.events(), of=last)


async def test_a_long_reply_is_batched_and_adds_only_two_events(rig):
    session = await rig.start(sweep_seconds=0.01)
    async with session.turn() as turn:
        for number in range(3000):
            await turn.log(f"{number} ")
            if number % 300 == 0:
                await rig.sweep()

    events = await take(session.events(text=True))

    assert shown(events) == "".join(f"{number} " for number in range(3000)) and len(texts(events)) < 300
    kinds = [event.type for event in events if event.type != "delta"]
    assert kinds == ["started", "output", "output", "turn_committed", "finished"]


async def test_a_follower_whose_deltas_were_dropped_gets_a_gap_and_then_the_whole_text(rig):
    session = await rig.start(max_deltas=4)
    async with session.turn() as turn:
        await turn.log(">")
        early = await take(session.events(text=True), "delta")
        for letter in "abcdefghij":
            await turn.step(letter, turn.log, letter)

    late = await take(session.events(early[-1].cursor, text=True))

    assert late[0].type == "gap" and shown(early + late) == shown(late) == ">abcdefghij"
    assert client_of(rig.app).xlen(*client_of(rig.app).keys("*}:deltas:*")) <= 4


async def test_past_its_bytes_a_session_drops_whole_turns_and_a_turn_stops_streaming(rig):
    session = await rig.start(max_delta_bytes=20)
    first, second = await say(session, "12345678", "9"), await say(session, "é" * 6, "much too long", "!")

    events = await take(session.events(text=True), of=second)

    assert [(event.type, event.attempt_id) for event in events if event.type in ("gap", "delta")] == [
        ("gap", None),
        ("delta", second),
        ("gap", second),
    ]
    assert (await text_so_far(unwrap(rig.app), "s", second)).is_cut
    assert (await text_so_far(unwrap(rig.app), "s", first)).text == ""
    assert await text_of(rig.app.attempt(second)) == "é" * 6 + "much too long!"


async def test_deltas_expire_but_not_while_their_turn_is_live(rig):
    session = await rig.start(delta_retention_seconds=0)
    async with session.turn() as turn:
        await turn.step("one", turn.log, "kept")
        await rig.sweep()
        assert (await take(session.events(text=True), "delta"))[-1].text == "kept"

    await until(lambda: not text_keys(rig))

    assert [event.type for event in await take(session.events(text=True))][:2] == ["gap", "started"]
    cursor = (await take(session.events()))[-1].cursor
    async with session.turn() as turn:
        await turn.log("new")
        assert [one.type for one in await take(session.events(cursor, text=True), "delta")] == ["started", "delta"]


async def test_deltas_go_with_their_session(rig):
    session = await rig.start()
    await say(session, "old")
    cursor = (await take(session.events(text=True), "delta"))[-1].cursor

    await session.delete()

    assert text_keys(rig) == [] and not client_of(rig.app).keys("*:timers-2")
    await say(session, "new")
    events = await take(session.events(cursor, text=True))
    assert events[0].type == "gap" and texts(events) == ["new"]


async def test_a_late_follower_gets_the_text_so_far_and_goes_on_from_there(rig):
    session = await rig.start()
    runtime = unwrap(rig.app)
    empty = await end_cursor(runtime, "s")
    assert await text_so_far(runtime, "s") == (None, "", empty, False, False)

    async with session.turn() as turn:
        await turn.step("one", turn.log, 'a "line"\n')
        await turn.step("two", turn.log, "and\u2028")
        so_far = await text_so_far(runtime, "s")
        assert so_far == (turn.attempt_id, 'a "line"\nand\u2028', await end_cursor(runtime, "s"), True, False)
        await turn.log("more")

    assert texts(await take(session.events(so_far.cursor, text=True))) == ["more"]
    events = await take(session.events(empty, text=True))
    assert events[0].type == "started" and await end_cursor(runtime, "s") == events[-1].cursor
    assert await text_so_far(runtime, "s", turn.attempt_id) == (turn.attempt_id, shown(events), events[-1].cursor, 0, 0)
    await say(rig.session("other"))
    with pytest.raises(NotFound, match="no turn"):
        await text_so_far(runtime, "other", turn.attempt_id)


async def test_deltas_take_any_text_and_redact_a_secret_that_comes_in_pieces(rig, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    session = await rig.start()
    async with session.turn() as turn:
        for token in ("a\0\ud800 sk", "-very", "-secret, as"):
            await turn.log(token)

    assert shown(await take(session.events(text=True))) == "a\0? [redacted], as"


async def test_a_turn_streams_even_with_no_room_for_its_output(rig):
    session = await rig.start(max_executions=1)
    await session.executions.record("t", execution_token="k")

    await say(session, "a", "b")

    assert texts(await take(session.events(text=True))) == ["a", "b"]


async def test_a_write_that_is_repeated_adds_its_text_once(rig, monkeypatch):
    session = await rig.start()
    write = rig.store.write_output

    async def twice(*args, **options):
        await write(*args, **options)
        return await write(*args, **options)

    monkeypatch.setattr(rig.store, "write_output", twice)
    turn_id = await say(session, "a", "b")

    assert texts(await take(session.events(text=True))) == ["a", "b"]
    assert (await text_so_far(unwrap(rig.app), "s", turn_id)).text == "ab"
